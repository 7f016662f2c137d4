"""Compares the warm engine with its peers, and a model step with its matrix products."""

import asyncio
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from lab import round_trip
from lab.bench import peers
from lab.bench.measurement import BenchmarkContext, Measurement, measure_time
from shadowpost.core.keys import Key
from shadowpost.core.sealing import get_sealed_size
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.local_engine import LocalEngine
from shadowpost.engine.model import device_check, loader
from shadowpost.engine.model.cpu import NumbaBackend
from shadowpost.engine.model.llama import LlamaModel
from shadowpost.engine.model.scheduler import RequestUsage
from shadowpost.engine.runtime import ModelRuntime

ROUND_COUNT = 20
SSE42_ENVIRONMENT = {"NUMBA_CPU_NAME": "x86-64-v2", "NUMBA_CPU_FEATURES": ""}  # SSE4.2, and no AVX


class WarmTimings(NamedTuple):
    """Means rather than medians, so that splits that regenerate a rejected message count in full."""

    split_seconds: float
    recover_seconds: float
    token_count: float  # per split, including rejected messages
    share_bytes: int


async def measure_warm_engine(engine: LocalEngine, round_count: int = ROUND_COUNT) -> WarmTimings:
    key, runs = Key.generate(), []
    for _ in range(round_count + 1):
        secret, before = round_trip.generate_password(), engine.get_stats()["tokens_total"]
        split_seconds, shadows = await measure_time(round_trip.split_secret(engine, secret, key))
        tokens = engine.get_stats()["tokens_total"] - before
        recover_seconds, actual = await measure_time(
            round_trip.recover_secret(engine, round_trip.join_messages(shadows[:3]), key)
        )
        round_trip.check_secret(actual, secret)
        runs.append((split_seconds, recover_seconds, tokens))
    split, recover, tokens = map(fmean, zip(*runs[1:], strict=True))
    return WarmTimings(split, recover, tokens, get_sealed_size(shadows[0].set_id))


async def compare_with_peers(context: BenchmarkContext) -> AsyncIterator[Measurement]:
    timings = await measure_warm_engine(context.engine)
    yield Measurement("Split a 16-character password, 3 of 5", timings.split_seconds, "s")
    yield Measurement("Recover it from three", timings.recover_seconds, "s")
    yield Measurement("Tokens a second in that split", rate := timings.token_count / timings.split_seconds)
    if llama := peers.measure_llama_throughput():
        yield Measurement("llama.cpp Q8_0, one stream, tokens a second", llama)
        yield Measurement("Tokens a second, against llama.cpp", rate / llama, "x", minimum=3.5)
    sse42_seconds = _time_sse42_split()
    yield Measurement(
        "The split with SSE4.2 only, against the default", sse42_seconds / timings.split_seconds, "x slower", maximum=4
    )
    for name, dtype in ("its defaults", None), ("float32", "float32"):
        write, read = peers.measure_subtext(timings.share_bytes, dtype)
        yield Measurement(f"subtext-codec with {name} writes five", write, "s")
        yield Measurement(f"subtext-codec with {name} reads three", read, "s")
        yield Measurement("Split, against that", write / timings.split_seconds, "x", minimum=None if dtype else 16)
        yield Measurement("Recovery, against that", read / timings.recover_seconds, "x", minimum=None if dtype else 30)
        yield Measurement(
            "The split with SSE4.2 only, against that", write / sse42_seconds, "x", minimum=None if dtype else 2.5
        )


def _time_sse42_split() -> float:
    command = [sys.executable, "-m", __name__]
    return float(subprocess.run(command, env=os.environ | SSE42_ENVIRONMENT, capture_output=True, check=True).stdout)


async def measure_step(context: BenchmarkContext) -> AsyncIterator[Measurement]:
    async def time_steps(runtime: ModelRuntime, usage: RequestUsage) -> list[float]:
        model = LlamaModel(loader.load_model(DEFAULT_SUITE)[0], cpu := NumbaBackend(), runtime.vocabulary.token_classes)
        device_check.fill_contexts(model)
        matrices = [(n, inputs) for n, inputs, _ in model.config.iter_matrices()]
        ones = {inputs: np.ones((5, inputs), np.int64) for _, inputs in matrices}
        rows = {inputs: cpu.apply_rms_norm(x, x[0].astype(np.int32)) for inputs, x in ones.items()}

        def run_products() -> None:
            for name, inputs in matrices:
                cpu.apply_linear(rows[inputs], model.weights[name])

        runs = [*(device_check.prepare_step(model, count) for count in (1, 5, 40)), run_products]
        samples = [[device_check.measure_seconds(run) for run in runs] for _ in range(9)]
        return [1e3 * median(times) for times in zip(*samples, strict=True)]

    one, five, forty, products = await context.engine.run_with_model(time_steps)
    yield Measurement("One step of 1 row", one, "ms")
    yield Measurement("One step of 5 rows", five, "ms")
    yield Measurement("One step of 40 rows", forty, "ms")
    yield Measurement("The matrix products of 5 rows alone", products, "ms")
    yield Measurement("The step of 5 rows, against its products", five / products, "x", maximum=1.35)


if __name__ == "__main__":
    print(asyncio.run(measure_warm_engine(LocalEngine("cpu"), ROUND_COUNT // 2)).split_seconds)
