"""The in-process `Engine`. It loads the model on first use. Decoding durable shadows does not need the model."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING

from shadowpost.bags import Bag
from shadowpost.client.engine_protocol import ProgressCallback, validate_text
from shadowpost.common.errors import UnavailableError
from shadowpost.common.extras import require_extra
from shadowpost.core.durable.scanner import may_contain_damaged_message, scan_durable, scan_durable_async
from shadowpost.core.keys import Key
from shadowpost.core.normalization import NormalizedText, iter_lines
from shadowpost.core.packing import unpack_secret
from shadowpost.core.results import RecoveryResult, ScanResult, Shadow
from shadowpost.core.schemes import Objective, Scheme, SplitOptions, validate_split
from shadowpost.core.shares import Share
from shadowpost.core.sharing import combine_shares
from shadowpost.core.suites import DEFAULT_SUITE, SuiteSpec
from shadowpost.engine.model.errors import DeviceMismatchError
from shadowpost.engine.thread import EngineThread

if TYPE_CHECKING:
    from shadowpost.engine.model.scheduler import RequestUsage
    from shadowpost.engine.model.source import ModelSource
    from shadowpost.engine.runtime import ModelRuntime

MAX_PASTE_CHARS = 32_000  # above this length, the model's scan is much slower than the durable scan

log = logging.getLogger(__name__)


class LocalEngine:
    def __init__(
        self, device: str = "auto", source: ModelSource | None = None, suite: SuiteSpec = DEFAULT_SUITE
    ) -> None:
        """`source` replaces the suite's model, for measurements that must not download it."""
        self._device, self._source, self._suite = device, source, suite
        self._runtime: ModelRuntime | None = None
        self._thread = EngineThread(on_exit=self._unload_model)

    async def start(self) -> None:
        """Load the model, test the device and commit the KV cache's memory, so that a server does not under load."""

        async def operation(runtime: ModelRuntime, usage: RequestUsage) -> None:
            runtime.scheduler.commit_cache()

        await self.run_with_model(operation)

    async def split_secret(
        self,
        secret: bytes,
        k: int,
        bags: Sequence[Bag],
        key: Key,
        *,
        scheme: Scheme = Scheme.COMPACT,
        goal: Objective | None = None,
        pad_to: int = 0,
        progress: ProgressCallback | None = None,
    ) -> list[Shadow]:
        validate_split(secret, k, len(bags), pad_to, scheme)
        options = SplitOptions(scheme, goal, pad_to)
        return await self._run_verified(
            lambda progress: self._get_runtime().split_secret(secret, k, bags, key, options, progress), progress
        )

    async def rewrite_shadow(
        self, shares: Sequence[Share], bag: Bag, key: Key, *, scheme: Scheme = Scheme.COMPACT
    ) -> Shadow:
        return await self._run_verified(lambda _: self._get_runtime().rewrite_shadow(shares, bag, key, scheme), None)

    async def scan_text(
        self,
        text: str,
        keys: Sequence[Key],
        bags: Sequence[Bag] = (),
        *,
        repair: bool = True,
        progress: ProgressCallback | None = None,
    ) -> ScanResult:
        validate_text(text)

        async def operation(progress: ProgressCallback | None) -> ScanResult:
            scanner = None
            # Durable repair is slower than a whole recovery on a GPU, so skip it if no remaining text could need it.
            if (
                repair
                and self._runtime
                and len(text) <= MAX_PASTE_CHARS
                and not scan_durable(text, keys, repair=False).has_shadows
            ):
                scanner = await self._runtime.create_scanner(text, keys, bags)
                if not any(map(may_contain_damaged_message, await scanner.scan_paragraph_starts(progress))):
                    return await scanner.scan_all(repair, progress)
            durable = await scan_durable_async(text, keys, repair)
            runtime = self._get_cached_runtime(durable.remaining_text) if durable.has_shadows else self._get_runtime()
            if not runtime:
                return durable.result
            if durable.has_shadows or not scanner:
                scanner = await runtime.create_scanner(durable.remaining_text, keys, bags)
            # The remains of a damaged durable shadow would waste the token budget of the model's repair.
            remainder = await scanner.scan_all(repair and not durable.has_shadows, progress)
            messages = durable.result.messages + remainder.messages
            return ScanResult(messages, durable.result.failures + remainder.failures)

        return await self._run_verified(operation, progress, len(text))

    async def recover_secret(
        self, shares: Sequence[Share], *, progress: ProgressCallback | None = None
    ) -> RecoveryResult:
        async def operation(progress: ProgressCallback | None) -> RecoveryResult:
            payload, invalid_shares = await asyncio.to_thread(combine_shares, shares)
            secret = await unpack_secret(payload, lambda value: self._get_runtime().decompress_text(value, progress))
            return RecoveryResult(secret, invalid_shares)

        return await self._run_verified(operation, progress)

    def get_stats(self) -> dict[str, float]:
        scheduler = self._runtime and self._runtime.scheduler
        return {
            "requests": self._thread.request_count,
            "rows": scheduler.sequence_count if scheduler else 0,
            "cache_fill": scheduler.cache_utilization if scheduler else 0,
            "steps_total": scheduler.step_count if scheduler else 0,
            "tokens_total": scheduler.token_count if scheduler else 0,
        }

    async def close(self) -> None:
        self._thread.close()

    async def run_with_model[T](self, operation: Callable[[ModelRuntime, RequestUsage], Awaitable[T]]) -> T:
        """Run `operation` with the model, on the engine's thread."""
        with _require_engine_extra():
            from shadowpost.engine.model.scheduler import RequestUsage

        return await self._thread.run_request(lambda _: operation(self._get_runtime(), RequestUsage()), None)

    async def _run_verified[T](
        self,
        operation: Callable[[ProgressCallback | None], Awaitable[T]],
        progress: ProgressCallback | None,
        char_count: int = 0,
    ) -> T:
        """Run `operation` on the engine's thread.

        If the GPU fails a verification in any concurrent call, switch to the CPU and run `operation` again.
        """

        async def run_with_fallback(progress: ProgressCallback | None) -> T:
            initial_device = self._device
            try:
                result = await operation(progress)
                if self._device == initial_device:
                    return result
            except DeviceMismatchError as error:
                if self._device == initial_device:
                    if not (self._runtime and self._runtime.scheduler.model.backend.needs_verification):
                        raise
                    log.error("Using the CPU from now on, because the GPU gave wrong bits. %s", error.message)
                    self._device, self._runtime = "cpu", None
            return await operation(progress)

        return await self._thread.run_request(run_with_fallback, progress, char_count)

    def _get_runtime(self) -> ModelRuntime:
        if not self._runtime:
            with _require_engine_extra():
                from shadowpost.engine.runtime import ModelRuntime
            self._runtime = ModelRuntime(self._device, self._suite, self._source)
        return self._runtime

    def _get_cached_runtime(self, remainder: str) -> ModelRuntime | None:
        """Return the runtime for the text around durable shadows, or None if it needs a download or fails to load."""
        if not self._runtime and _may_contain_message(remainder):
            with suppress(UnavailableError), _require_engine_extra():
                from shadowpost.engine.model import loader

                if loader.is_cached(self._suite):
                    self._get_runtime()
        return self._runtime

    def _unload_model(self) -> None:
        self._runtime = None


def _require_engine_extra() -> AbstractContextManager[None]:
    return require_extra("engine", "Running the model here", "Or set the engine's URL to use one elsewhere.")


def _may_contain_message(text: str) -> bool:
    normalized = NormalizedText()
    for line in iter_lines(text):
        normalized.add_line(line)
    return any(normalized.match_message(boundary.offset) for boundary in normalized.iter_boundaries())
