"""Shared by all experiments: directories, sizes, resumable results, confidence intervals and tables."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import typer
from rich.console import Console
from rich.progress import track
from scipy import stats


@dataclass(frozen=True)
class Study:
    """The options common to all experiments, passed to commands in `context.obj`."""

    data_directory: Path
    output_directory: Path
    is_quick: bool = False

    def select_size(self, full: int, quick: int) -> int:
        return quick if self.is_quick else full

    def read_lines(self, name: str) -> list[str]:
        """Return the stripped, non-empty lines of `name` in `data_directory`."""
        try:
            return [
                line
                for line in map(str.strip, (self.data_directory / name).read_text("utf-8-sig").splitlines())
                if line
            ]
        except OSError as error:
            raise typer.BadParameter(f"{error.filename}: {error.strerror}.", param_hint="--data") from None

    def get_result_path(self, name: str) -> Path:
        """Return the path for result `name`. Quick results have their own directory, apart from full ones."""
        path = self.output_directory / ("quick" if self.is_quick else "") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def load_results(self, name: str, count: int, generate: Callable[[int], Iterable[Any]]) -> list[Any]:
        """Return the first `count` results, cached in `name`.jsonl. `generate(done_count)` yields the missing ones."""
        with self.get_result_path(f"{name}.jsonl").open("a+b") as file:
            file.seek(0)
            lines = [line for line in file if line.endswith(b"\n")]
            if len(lines) < count:
                file.truncate(sum(map(len, lines)))  # an interruption may have truncated the last line
                new_results = zip(range(count - len(lines)), generate(len(lines)), strict=False)
                for _, result in track_progress(new_results, name, count - len(lines)):
                    lines.append(json.dumps(result).encode() + b"\n")
                    file.write(lines[-1])
                    file.flush()
        return [json.loads(line) for line in lines[:count]]

    def write_report(self, name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Print a Markdown table, and keep it as NAME.md."""
        text = "".join(f"| {' | '.join(map(str, row))} |\n" for row in [header, ["---"] * len(header), *rows])
        self.get_result_path(f"{name}.md").write_text(text, "utf-8")
        typer.echo(text)


def track_progress[T](steps: Iterable[T], label: str, count: int) -> Iterable[T]:
    """Iterate over `steps` with a progress bar on standard error."""
    return track(steps, label, count, console=Console(stderr=True))


class Estimate(NamedTuple):
    """A value, and half the width of its 95% interval. It accepts a float's format spec."""

    value: float
    margin: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ± {self.margin:{spec}}"

    def scale_by(self, factor: float) -> Estimate:
        return Estimate(factor * self.value, factor * self.margin)


def estimate_mean(values: Sequence[float]) -> Estimate:
    """Return the mean, with Student's t interval."""
    margin = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1) if len(values) > 1 else float("nan")
    return Estimate(fmean(values), float(margin))


def estimate_proportion(hits: int, trials: int) -> Estimate:
    """Return `hits` / `trials`, with the wider side of the Wilson interval as its margin."""
    low, high = stats.binomtest(hits, trials).proportion_ci(method="wilson")
    return Estimate(hits / trials, float(max(hits / trials - low, high - hits / trials)))
