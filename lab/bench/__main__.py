"""Runs the sections, and prints each as a Markdown table."""

import argparse
import asyncio
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from lab.bench import bots, commands, durable, recovery, schemes, speed, text
from lab.bench.measurement import BenchmarkContext, Measurement
from shadowpost.engine.local_engine import LocalEngine

SECTIONS: dict[str, Callable[[BenchmarkContext], AsyncIterator[Measurement]]] = {
    "peers": speed.compare_with_peers,
    "step": speed.measure_step,
    "commands": commands.measure_cold_start,
    "sizes": commands.measure_secret_sizes,
    "ssh": commands.measure_ssh_key,
    "http": commands.measure_http,
    "text": text.measure_text_quality,
    "repair": recovery.measure_repair,
    "scan": recovery.measure_scan,
    "schemes": schemes.measure_schemes,
    "durable": durable.measure_durable,
    "bots": bots.measure_bots,
}


async def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lab.bench")
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="see docs/research/benchmarks.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    context = BenchmarkContext(LocalEngine(), arguments.data)
    await context.engine.start()
    for name in arguments.sections or SECTIONS:
        print(f"\n| {name} | Measured | Target |\n|---|---|---|")
        async for measurement in SECTIONS[name](context):
            print(measurement.format_row(), flush=True)
    await context.engine.close()


if __name__ == "__main__":
    asyncio.run(main())
