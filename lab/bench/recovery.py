"""Recovery from damaged shadows, and from shadows among people's messages."""

import random
from collections.abc import AsyncIterator
from statistics import fmean, median

from lab import corruptions, round_trip
from lab.bench.measurement import BenchmarkContext, Measurement, measure_time
from shadowpost.client.engine_protocol import Engine
from shadowpost.core.keys import Key

MAX_REPAIR_SECONDS = 30
SECRET_COUNT = 10  # five shadows each; every kind of typo is applied to each shadow


async def time_repair(engine: Engine, message: str, typo: corruptions.TypoFunction, key: Key) -> tuple[float, bool]:
    """Return the seconds to scan `message` after `typo`, and whether its share was recovered."""
    (clean,) = (await engine.scan_text(message, [key])).messages
    seconds, scan_result = await measure_time(engine.scan_text(typo(message, random.Random()), [key]))
    if any(found.share != clean.share for found in scan_result.messages):
        raise RuntimeError("A repair gave another share.")
    return seconds, bool(scan_result.messages)


async def measure_repair(context: BenchmarkContext) -> AsyncIterator[Measurement]:
    engine, key = context.engine, Key.generate()
    texts = [
        shadow.messages[0]
        for _ in range(SECRET_COUNT)
        for shadow in await round_trip.split_secret(engine, round_trip.generate_password(), key)
    ]
    for name, typo in corruptions.TYPOS.items():
        runs = [await time_repair(engine, text, typo, key) for text in texts]
        times = [seconds for seconds, _ in runs]
        success_rate = fmean(found and seconds <= MAX_REPAIR_SECONDS for seconds, found in runs)
        yield Measurement(
            f"Read within {MAX_REPAIR_SECONDS} s after {name} ({len(texts)})", 100 * success_rate, "%", minimum=90
        )
        yield Measurement("Median time", median(times), "s")
        yield Measurement("Longest time", max(times), "s")


async def measure_scan(context: BenchmarkContext) -> AsyncIterator[Measurement]:
    if not (chat := context.read_lines("human/topical_chat.txt")):
        return
    key, times = Key.generate(), []
    for count in 10_000, 100_000:  # beyond the file's 19,016, messages repeat; the scan is no faster for it
        shadows = [
            shadow.messages[0]
            for shadow in await round_trip.split_secret(context.engine, round_trip.generate_password(), key)
        ]
        seconds, scan_result = await measure_time(
            context.engine.scan_text(corruptions.embed_in_chat(shadows, chat, count, random.Random()), [key])
        )
        true_positives = sum(any(text.startswith(found.prefix) for text in shadows) for found in scan_result.messages)
        times.append(seconds)
        yield Measurement(f"Scan of {count:,} messages", seconds, "s", maximum=60 if count == 10_000 else None)
        yield Measurement("Found, of five shadows", true_positives, minimum=5)
        yield Measurement("False finds", len(scan_result.messages) - true_positives, maximum=0)
        yield Measurement("Messages taken for damaged shadows", len(scan_result.failures))
    yield Measurement("Time, the one against the other", times[1] / times[0], "x", maximum=10)
