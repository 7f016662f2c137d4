"""Several engine processes on this machine. One Python process cannot keep a GPU busy."""

import asyncio
import logging
import pickle
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import partial

import psutil
from pydantic import BaseModel

from shadowpost.client.engine_protocol import ProgressCallback
from shadowpost.client.requests import EngineRequest
from shadowpost.common.errors import ShadowpostError, UnavailableError
from shadowpost.common.retry import RetryPolicy
from shadowpost.engine.server.backend import ServedEngine
from shadowpost.engine.server.relay import RelayCipher, relay_call
from shadowpost.engine.server.worker_process import WorkerProcess

STATS_TIMEOUT_SECONDS = 2.0
RESTART_POLICY = RetryPolicy(max_delay_seconds=60)

log = logging.getLogger(__name__)


class ProcessPool:
    """A `ServerBackend`. Each worker calls `engine_factory`, which must be picklable, to construct its engine."""

    def __init__(self, process_count: int, engine_factory: Callable[[], ServedEngine]) -> None:
        self._cipher = RelayCipher()
        thread_count = max(1, _count_cpus() // process_count)
        self._create_worker = partial(WorkerProcess, pickle.dumps(engine_factory), self._cipher, thread_count)
        self._process_count = process_count
        self._workers: list[WorkerProcess] = []
        self._restart_counts = [0] * process_count
        self._supervisors: list[asyncio.Task[None]] = []
        self._worker_restarted = asyncio.Event()

    async def start(self) -> None:
        """Start the first worker alone: it fills the caches of weights, prompts and kernels that the others read."""
        await self._add_worker()
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(1, self._process_count):
                    group.create_task(self._add_worker())
        except* ShadowpostError as errors:
            raise UnavailableError(
                f"One engine process started, but not all {self._process_count}. {errors.exceptions[0]}",
                "Set processes to a smaller number.",
            ) from None

    async def run_call(self, call: EngineRequest, progress: ProgressCallback) -> BaseModel:
        return await relay_call(self._dispatch_call, self._cipher, call, progress)

    async def is_ready(self) -> bool:
        return any(worker.is_ready for worker in self._workers)

    async def get_stats(self) -> dict[str, dict[str, float]]:
        stats: dict[str, dict[str, float]] = {}

        async def collect_stats(index: int, worker: WorkerProcess) -> None:
            with suppress(ConnectionError, TimeoutError):
                engine_stats = await worker.get_stats(STATS_TIMEOUT_SECONDS)
                stats[f"worker-{index}"] = engine_stats | {"restarts_total": self._restart_counts[index]}

        await asyncio.gather(*(collect_stats(index, worker) for index, worker in enumerate(self._workers)))
        return stats

    async def close(self) -> None:
        for supervisor in self._supervisors:
            supervisor.cancel()
        await asyncio.gather(*self._supervisors, return_exceptions=True)
        await asyncio.gather(*(worker.stop() for worker in self._workers))

    async def _add_worker(self) -> None:
        index = len(self._workers)
        self._workers.append(self._create_worker())
        await self._workers[index].start()
        self._supervisors.append(asyncio.create_task(self._supervise_worker(index)))

    async def _supervise_worker(self, index: int) -> None:
        while True:
            await self._workers[index].wait_until_lost()
            exit_code = await self._workers[index].stop()
            log.warning("Engine process %d exited with code %s, and is being restarted.", index, exit_code)
            await self._restart_worker(index)
            self._restart_counts[index] += 1
            self._worker_restarted.set()

    async def _restart_worker(self, index: int) -> None:
        async def start_worker() -> None:
            try:
                self._workers[index] = self._create_worker()
                await self._workers[index].start()
            except (ShadowpostError, OSError):
                await self._workers[index].stop()
                raise

        def log_failure(error: BaseException, delay: float) -> None:
            log.warning("Engine process %d did not start, and is tried again in %g s. %s", index, delay, error)

        await RESTART_POLICY.call_with_retry(start_worker, (ShadowpostError, OSError), on_retry=log_failure)

    async def _dispatch_call(self, name: str, ciphertext: bytes) -> AsyncGenerator[bytes, None]:
        """Use the ready worker with the fewest open calls, and the lowest index on a tie."""
        while not (ready_workers := [worker for worker in self._workers if worker.is_ready]):
            self._worker_restarted.clear()
            await self._worker_restarted.wait()
        worker = min(ready_workers, key=lambda worker: worker.open_call_count)
        async with aclosing(worker.run_call(name, ciphertext)) as events:
            async for event in events:
                yield event


def _count_cpus() -> int:
    """Count the CPUs that this process may use. macOS has no affinity mask."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
