"""Retries users' steps until they succeed, and records every failure."""

import asyncio
import math
import textwrap
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from lab.soak.steps import InvariantError, SoakStep, UnexpectedReplyError

RECOVERY_GRACE_SECONDS = 60  # for logins, pauses before retries, and late answers
RETRY_SECONDS = 8
STEP_TIMEOUT_SECONDS = 600
MAX_LOG_CHARS = 140


class StepRecorder:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.errors: list[str] = []
        self._fault_until = self._unreachable_until = -math.inf
        self.reset_clock()

    def reset_clock(self) -> None:
        self._started_at = time.monotonic()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started_at

    def log_message(self, text: str) -> None:
        print(f"{self.elapsed_seconds:5.0f} s  {text}")

    def record_error(self, text: str) -> None:
        self.errors.append(text)
        self.log_message(f"ERROR: {text}")

    @contextmanager
    def track_fault(self, name: str, *, is_unreachable: bool) -> Iterator[None]:
        """Mark a fault as active for the block. `is_unreachable` means that the bot or a platform is down."""
        self.log_message(f"Fault: {name}")
        self.counts["faults"] += 1
        self._fault_until = math.inf
        if is_unreachable:
            self._unreachable_until = math.inf
        yield
        self._fault_until = self.elapsed_seconds + RECOVERY_GRACE_SECONDS
        if is_unreachable:
            self._unreachable_until = self.elapsed_seconds
        self.log_message("Fault ended")

    async def run_step(self, step: SoakStep) -> None:
        first_started_at, is_retry = self.elapsed_seconds, False
        while (started_at := self.elapsed_seconds) < first_started_at + STEP_TIMEOUT_SECONDS:
            try:
                if is_retry and await step.has_applied():
                    self.counts["steps applied without an acknowledgement"] += 1
                else:
                    await step.action()
            except UnexpectedReplyError as error:
                self._record_failure("failures with an answer", f"{step.name}: {error}", started_at < self._fault_until)
            except TimeoutError as error:
                self._record_failure(
                    "failures without an answer", f"{step.name}: {error}", started_at < self._unreachable_until
                )
            else:
                self.counts["steps"] += 1
                self.log_message(step.name)
                return
            is_retry = True
            await asyncio.sleep(RETRY_SECONDS)
        raise InvariantError(f"{step.name}: still failing after {STEP_TIMEOUT_SECONDS} seconds of retries.")

    def _record_failure(self, kind: str, text: str, is_expected: bool) -> None:
        self.counts[kind] += 1
        if is_expected:
            self.log_message(f"Failed: {textwrap.shorten(text, MAX_LOG_CHARS)}")
        else:
            self.record_error(text)
