"""Measures durable shadows: length, fluency, scan time and tolerance of edits."""

import asyncio
import random
import time
import tracemalloc
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import chain
from statistics import fmean, median

from lab import corruptions, quality, round_trip
from lab.bench.measurement import BenchmarkContext, Measurement
from shadowpost.core.durable.scanner import scan_durable
from shadowpost.core.keys import NO_KEY
from shadowpost.core.schemes import Scheme
from shadowpost.core.sealing import get_sealed_size
from shadowpost.core.shares import Share

SECRET_COUNT, CONCURRENCY = 60, 4  # of five shadows each
# The edit count, whether edits target words that encode digits, and the target success rate in percent.
EDIT_CASES = (1, False, 99), (3, False, 95), (5, False, 85), (8, False, None), (3, True, None), (5, True, None)
MAX_REPAIR_SECONDS = 5


def _time_scan(text: str) -> tuple[float, list[Share]]:
    """Scan `text` without the model, and return the CPU seconds and the shares."""
    start = time.process_time()
    scan_result = scan_durable(text, [NO_KEY]).result
    return time.process_time() - start, [found.share for found in scan_result.messages]


def _measure_scans(samples: Sequence[quality.TextSample]) -> Iterator[Measurement]:
    texts, rng = [sample.text for sample in samples], random.Random()
    clean = [_time_scan(text) for text in texts]
    shares = [share for _, (share,) in clean]
    word_count = sum(sample.word_count for sample in samples)
    yield Measurement(f"Words a shadow, a random 16-character password ({len(texts)})", word_count / len(texts))
    yield Measurement(
        "Bits of sealed share a word", 8 * sum(get_sealed_size(s.set_id) for s in shares) / word_count, minimum=1.25
    )
    yield Measurement("Reading a clean text, median", 1e3 * median(seconds for seconds, _ in clean), "ms")
    yield Measurement("Reading a clean text, longest", 1e3 * max(seconds for seconds, _ in clean), "ms", maximum=50)
    wrong_count, slowest = 0, (0.0, "")
    for count, targeted, target in EDIT_CASES:
        repaired, times = [], []
        for text, share in zip(texts, shares, strict=True):
            seconds, found = _time_scan(damaged := corruptions.apply_edits(text, count, rng, targeted))
            repaired.append(found == [share] and seconds <= MAX_REPAIR_SECONDS)
            wrong_count += sum(other != share for other in found)
            times.append(seconds)
            slowest = max(slowest, (seconds, damaged))
        name = f"{count} edit{'s' * (count > 1)}{' of words that spell digits' * targeted}"
        yield Measurement(f"Read after {name}", 100 * fmean(repaired), "%", minimum=target)
        yield Measurement("Median time", 1e3 * median(times), "ms")
        yield Measurement("Longest time", max(times), "s", maximum=MAX_REPAIR_SECONDS)
    yield Measurement("Wrong shares", wrong_count, maximum=0)
    tracemalloc.start()
    _time_scan(slowest[1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Measurement("Memory taken by the longest of those readings", peak / 1e9, "GB", maximum=1)


async def measure_durable(context: BenchmarkContext) -> AsyncIterator[Measurement]:
    engine, samples, start = context.engine, list[quality.TextSample](), time.process_time()
    for first in range(0, SECRET_COUNT, CONCURRENCY):
        batch = (
            quality.generate_samples(engine, first + i, round_trip.generate_password(), NO_KEY, Scheme.DURABLE)
            for i in range(CONCURRENCY)
        )
        samples += chain.from_iterable(await asyncio.gather(*batch))
    yield Measurement("Processor time to write a shadow", (time.process_time() - start) / len(samples), "s")
    yield Measurement("Perplexity after the prompt", await quality.measure_perplexity(engine, samples), maximum=25)
    yield Measurement("On topic", 100 * quality.TopicClassifier().measure_accuracy(samples), "%", minimum=93)
    for measurement in _measure_scans(samples):
        yield measurement
