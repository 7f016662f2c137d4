"""Injects restarts, outages and a full disk, each triggered by a bot message that marks a critical moment."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from lab.bots import BotEnvironment
from lab.soak.processes import POLL_SECONDS, ManagedProcess, TmpfsDisk
from lab.soak.recorder import StepRecorder
from shadowpost.bots.platforms.base import Platform
from shadowpost.sandbox.user import SimulatedUser

FAULT_SECONDS = 40  # longer than the engine client's `retry_seconds`
RESTARTS_END, FAULTS_END = 0.3, 0.7  # fractions of the run's duration
WRITING_TRIGGER, POSTING_TRIGGER, CHECKING_TRIGGER = "^Writing", "^Confirmed. I am posting", "^Checking the card"

Fault = tuple[str, Callable[[], Awaitable[None]]]  # the trigger's pattern, and the action


@dataclass
class FaultInjector:
    environment: BotEnvironment
    users: Sequence[SimulatedUser]
    service: ManagedProcess
    engine: ManagedProcess
    disk: TmpfsDisk
    recorder: StepRecorder
    duration_seconds: float
    is_active: bool = False  # while a fault awaits its trigger or is in progress

    async def inject_faults(self) -> None:
        """Inject every fault. Restarts come first, so that the processes then have a long uptime to measure."""
        restarts: list[Fault] = [
            (POSTING_TRIGGER, partial(self._restart_process, self.service, signal.SIGKILL)),
            (WRITING_TRIGGER, partial(self._restart_process, self.engine, signal.SIGKILL)),
            (WRITING_TRIGGER, partial(self._restart_process, self.service, signal.SIGTERM)),
            (WRITING_TRIGGER, partial(self._restart_process, self.engine, signal.SIGTERM)),
            (CHECKING_TRIGGER, partial(self._restart_process, self.service, signal.SIGKILL)),
            (POSTING_TRIGGER, self._restart_on_full_disk),
        ]
        others: list[Fault] = [
            (POSTING_TRIGGER, self._fill_disk),
            (POSTING_TRIGGER, partial(self._simulate_outage, Platform.TELEGRAM)),
            (CHECKING_TRIGGER, self._fill_disk),
            (POSTING_TRIGGER, partial(self._simulate_outage, Platform.DISCORD)),
        ]
        for faults, start, end in ((restarts, 0.0, RESTARTS_END), (others, RESTARTS_END, FAULTS_END)):
            for number, (trigger, fault) in enumerate(faults, 1):
                await asyncio.sleep(
                    (start + (end - start) * number / len(faults)) * self.duration_seconds
                    - self.recorder.elapsed_seconds
                )
                self.is_active = True
                if await self._wait_for_trigger(trigger):
                    await fault()
                self.is_active = False
        if missed := len(restarts + others) - self.recorder.counts["faults"]:
            self.recorder.log_message(f"The run was too short for {missed} of its faults.")

    async def _wait_for_trigger(self, pattern: str) -> bool:
        history_lengths = {user: len(user.history) for user in self.users}
        while self.recorder.elapsed_seconds < self.duration_seconds:
            if any(
                message.matches(pattern) for user, count in history_lengths.items() for message in user.history[count:]
            ):
                return True
            await asyncio.sleep(POLL_SECONDS / 20)
        return False

    async def _restart_process(self, process: ManagedProcess, stop_signal: signal.Signals) -> None:
        with self.recorder.track_fault(
            f"{stop_signal.name} to `{process.command}`", is_unreachable=process is self.service
        ):
            await process.stop(stop_signal)
            if process is self.engine and stop_signal is signal.SIGKILL:
                await asyncio.sleep(FAULT_SECONDS)
            await process.start()

    async def _restart_on_full_disk(self) -> None:
        with self.recorder.track_fault(
            "a full disk, SIGKILL to `serve`, and a start on that disk", is_unreachable=True
        ):
            async with self.disk.hold_full():
                await self.service.stop(signal.SIGKILL)
                self.service.spawn_process()
                await asyncio.sleep(FAULT_SECONDS / 2)
            if not self.service.is_running:
                self.recorder.log_message("It refused to start.")
                await self.service.start()

    async def _fill_disk(self) -> None:
        with self.recorder.track_fault("a full disk", is_unreachable=False):
            async with self.disk.hold_full():
                await asyncio.sleep(FAULT_SECONDS)

    async def _simulate_outage(self, platform: Platform) -> None:
        with self.recorder.track_fault(f"{platform.title()} is down", is_unreachable=True):
            self.environment.sandbox.servers[platform].set_outage(True)
            if platform is Platform.DISCORD:
                await self.environment.discord.drop_connections()
            await asyncio.sleep(FAULT_SECONDS)
            self.environment.sandbox.servers[platform].set_outage(False)
