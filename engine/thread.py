"""The engine's own thread and event loop, so that the model never blocks the caller's event loop."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable

from shadowpost.client.engine_protocol import ProgressCallback
from shadowpost.common.errors import BusyError, UnavailableError

MAX_REQUESTS = 64
MAX_PENDING_CHARS = 48_000_000  # the total length of the texts being scanned
PROGRESS_INTERVAL_SECONDS = 0.1  # between reports, each of which wakes the caller's thread


class EngineThread:
    """The thread starts with the first request, and calls `on_exit` after its event loop has closed."""

    def __init__(self, on_exit: Callable[[], None]) -> None:
        self._on_exit = on_exit
        self._lock = threading.Lock()
        self.request_count = self._char_count = 0
        self._is_closed = False
        self._loop: asyncio.AbstractEventLoop | None = None

    async def run_request[T](
        self,
        operation: Callable[[ProgressCallback | None], Awaitable[T]],
        progress: ProgressCallback | None,
        char_count: int = 0,
    ) -> T:
        """Run `operation` on the engine's thread. `progress` gets increasing fractions, on the caller's thread."""
        caller_loop, last_fraction, is_waiting = asyncio.get_running_loop(), 0.0, True
        reported_at = time.monotonic()

        def call_progress(fraction: float) -> None:
            if progress and is_waiting:
                progress(fraction)

        def report_progress(fraction: float) -> None:
            nonlocal last_fraction, reported_at
            if (
                is_waiting
                and fraction >= last_fraction + 0.01
                and (now := time.monotonic()) >= reported_at + PROGRESS_INTERVAL_SECONDS
            ):
                reported_at = now
                caller_loop.call_soon_threadsafe(call_progress, last_fraction := min(fraction, 1))

        async def run_task() -> T:
            return await operation(report_progress if progress else None)

        with self._lock:
            if self._is_closed:
                raise UnavailableError("The engine was closed.")
            if self.request_count >= MAX_REQUESTS or self._char_count + char_count > MAX_PENDING_CHARS:
                raise BusyError("The engine is busy.", "Try again in a minute.")
            self.request_count, self._char_count = self.request_count + 1, self._char_count + char_count
            loop = self._loop = self._loop or self._start_loop()
        try:
            result = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run_task(), loop))
            call_progress(1.0)
            return result
        finally:
            with self._lock:
                is_waiting = False
                self.request_count -= 1
                self._char_count -= char_count

    def close(self) -> None:
        """Cancel every request, and reject later ones. A running step or download finishes in the background."""
        with self._lock:
            loop, self._loop, self._is_closed = self._loop, None, True
        if loop:
            loop.call_soon_threadsafe(loop.stop)

    def _start_loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()

        def run_loop() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:  # which cancels the remaining tasks on exit
                runner.get_loop().run_forever()
            self._on_exit()

        threading.Thread(target=run_loop, name="engine", daemon=True).start()
        return loop
