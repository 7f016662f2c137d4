"""One measurement, and the context that each benchmark section receives."""

import time
from collections.abc import Awaitable
from dataclasses import dataclass
from pathlib import Path

from shadowpost.engine.local_engine import LocalEngine


@dataclass(frozen=True)
class Measurement:
    name: str
    value: float
    unit: str = ""
    minimum: float | None = None
    maximum: float | None = None

    def format_row(self) -> str:
        """Return a Markdown table row."""
        target = ""
        if self.minimum is not None:
            target = f"at least {self.minimum:g}" + ", **missed**" * (self.value < self.minimum)
        if self.maximum is not None:
            target = f"at most {self.maximum:g}" + ", **missed**" * (self.value > self.maximum)
        value = f"{self.value:.3g}" if abs(self.value) < 100 else f"{self.value:,.0f}"
        return f"| {self.name} | {f'{value} {self.unit}'.strip()} | {target} |"


@dataclass(frozen=True)
class BenchmarkContext:
    engine: LocalEngine
    data_directory: Path

    def read_lines(self, name: str) -> list[str]:
        """Return the lines of `name` in `data_directory`, or [] with a notice if it is missing."""
        if not (path := self.data_directory / name).exists():
            print(f"| Skipped: {path} is missing | | |")
            return []
        return path.read_text("utf-8").splitlines()


async def measure_time[T](awaitable: Awaitable[T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = await awaitable
    return time.perf_counter() - start, result
