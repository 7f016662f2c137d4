"""The processes under test and the small disk that holds their database."""

import asyncio
import errno
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from lab.soak.steps import InvariantError

DISK_BYTES = 16 * 2**20
PAGE_BYTES = 4096
START_TIMEOUT_SECONDS = 180
STOP_TIMEOUT_SECONDS = 30
POLL_SECONDS = 0.2


class ResourceSample(NamedTuple):
    resident_mb: float
    file_count: float
    thread_count: float

    def __str__(self) -> str:
        return f"{self.resident_mb:.1f} MB, {self.file_count:g} files, {self.thread_count:g} threads"


class ManagedProcess:
    """One `shadowpost` command as a process."""

    def __init__(self, command: str, config: Path, is_ready: Callable[[], bool]) -> None:
        self.command = command
        self.samples: list[ResourceSample] = []  # since its last start
        self.started_at = 0.0
        self._config = config
        self._is_ready = is_ready
        self._process: subprocess.Popen[bytes]

    def spawn_process(self) -> None:
        with self._config.with_name(f"{self.command}.log").open("ab") as log:
            arguments = [sys.executable, "-m", "shadowpost", self.command, "--config", str(self._config)]
            self._process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.samples, self.started_at = [], time.monotonic()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    async def start(self) -> None:
        self.spawn_process()
        async with asyncio.timeout(START_TIMEOUT_SECONDS):
            while not await asyncio.to_thread(self._is_ready):
                if not self.is_running:
                    raise InvariantError(f"`{self.command}` did not start.")
                await asyncio.sleep(POLL_SECONDS)

    async def stop(self, stop_signal: signal.Signals) -> None:
        if not self.is_running:
            raise InvariantError(f"`{self.command}` exited unexpectedly.")
        self._process.send_signal(stop_signal)
        status = await asyncio.to_thread(self._process.wait, STOP_TIMEOUT_SECONDS)
        if status and stop_signal is signal.SIGTERM:
            raise InvariantError(f"`{self.command}` answered SIGTERM with status {status}.")

    def sample_resources(self) -> None:
        if self.is_running:
            process = psutil.Process(self._process.pid)
            self.samples.append(
                ResourceSample(process.memory_info().rss / 1e6, process.num_fds(), process.num_threads())
            )

    def get_quarter_medians(self) -> list[ResourceSample]:
        """Return the median sample of each quarter of the time since the last start."""
        count = len(self.samples)
        quarters = [self.samples[count * number // 4 : count * (number + 1) // 4] for number in range(4)]
        return [ResourceSample(*map(statistics.median, zip(*quarter, strict=True))) for quarter in quarters if quarter]


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its children, running or exited."""
    current = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (current, *current.children()))


class TmpfsDisk:
    """A tmpfs, so that filling it touches no real disk."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "soak", directory], check=True)
        self.directory = directory
        self._filler = directory / "filler"

    @asynccontextmanager
    async def hold_full(self) -> AsyncIterator[None]:
        async def keep_full() -> None:
            while True:  # the service frees its WAL's pages
                await asyncio.sleep(POLL_SECONDS)
                self._write_filler()

        self._write_filler()
        task = asyncio.create_task(keep_full())
        try:
            yield
        finally:
            task.cancel()
            self._filler.unlink()

    def _write_filler(self) -> None:
        with self._filler.open("ab", buffering=0) as filler:
            try:
                while filler.tell() <= DISK_BYTES:
                    filler.write(bytes(PAGE_BYTES))
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    return
                raise
        raise RuntimeError(f"{self.directory} holds more than {DISK_BYTES} bytes, so it is not the tmpfs.")
