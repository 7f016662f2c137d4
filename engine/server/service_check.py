"""Timing the whole service on the synthetic model: a real server, its engine processes and a client, on loopback."""

import asyncio
import random
import secrets
import string
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

from shadowpost.bags import Bag
from shadowpost.client.engine_protocol import Engine
from shadowpost.client.http_engine import HttpEngine
from shadowpost.client.settings import DeviceName, EngineSettings
from shadowpost.common.concurrency import run_concurrently
from shadowpost.core.keys import Key
from shadowpost.engine.local_engine import LocalEngine
from shadowpost.engine.model.errors import DeviceMismatchError
from shadowpost.engine.model.synthetic import get_synthetic_source, get_synthetic_topics
from shadowpost.engine.server.backend import ServerBackend
from shadowpost.engine.server.serve import create_backend
from shadowpost.engine.server.server import EngineServer

PASSWORD_SYMBOLS = string.ascii_letters + string.digits + string.punctuation
PASSWORD_LENGTH, THRESHOLD, SHADOW_COUNT = 16, 3, 5
PHASE_SECONDS = 8.0  # the latencies and the throughput are each measured for at least this long
CPU_CONCURRENCY, GPU_CONCURRENCY_PER_PROCESS = 8, 60
H100_TARGETS = {"split_seconds": 0.15, "recovery_seconds": 0.05, "splits_per_second": 150}


@dataclass(frozen=True)
class ServiceTimings:
    """The latencies and token counts are means over `sample_count` passwords, one at a time."""

    process_count: int
    sample_count: int
    split_seconds: float
    recovery_seconds: float
    tokens_per_split: float  # through the model, with rejected variants and verification
    steps_per_split: float
    concurrency: int
    splits_per_second: float


async def time_service(device: DeviceName, process_count: int | None = None) -> ServiceTimings:
    """Serve on `device`, and time 3-of-5 splits of 16-character passwords and their recoveries."""
    key, durations, token_count, step_count = Key.generate(), list[tuple[float, float]](), 0.0, 0.0
    topics = get_synthetic_topics()
    async with _serve_synthetic_model(device, process_count) as (client, backend):
        await client.split_secret(b"warm-up", THRESHOLD, topics, key)
        deadline = time.perf_counter() + PHASE_SECONDS
        while time.perf_counter() < deadline:
            before, start = await _sum_counters(backend), time.perf_counter()
            secret, text = await _split_password(client, key, topics)
            split_seconds, after = time.perf_counter() - start, await _sum_counters(backend)
            token_count, step_count = token_count + after[0] - before[0], step_count + after[1] - before[1]
            durations.append((split_seconds, await _time_recovery(client, key, text, secret)))
        process_count = len(await backend.get_stats())
        concurrency = CPU_CONCURRENCY if device == "cpu" else GPU_CONCURRENCY_PER_PROCESS * process_count
        rate = await _measure_split_rate(client, key, topics, concurrency)
    split_seconds, recovery_seconds = map(fmean, zip(*durations, strict=True))
    count = len(durations)
    return ServiceTimings(
        process_count,
        count,
        split_seconds,
        recovery_seconds,
        token_count / count,
        step_count / count,
        concurrency,
        rate,
    )


@asynccontextmanager
async def _serve_synthetic_model(
    device: DeviceName, process_count: int | None
) -> AsyncIterator[tuple[Engine, ServerBackend]]:
    with tempfile.TemporaryDirectory() as directory:
        token_file = Path(directory, "token")
        settings = EngineSettings(port=0, token_file=token_file, device=device, processes=process_count)
        backend = create_backend(settings, partial(LocalEngine, device, get_synthetic_source()))
        server = EngineServer(settings, backend)
        serving, starting = (
            asyncio.create_task(server.run_until_stopped()),
            asyncio.create_task(server.ready_event.wait()),
        )
        client = HttpEngine(EngineSettings(url=server.url, token_file=token_file))
        try:
            await asyncio.wait([serving, starting], return_when=asyncio.FIRST_COMPLETED)
            if not server.ready_event.is_set():
                await serving  # raises the reason
                raise KeyboardInterrupt
            yield client, backend
        finally:
            starting.cancel()
            await client.close()
            server.should_exit = True
            await serving


async def _sum_counters(backend: ServerBackend) -> tuple[float, float]:
    """Return the tokens and the steps of all engine processes."""
    stats = (await backend.get_stats()).values()
    return sum(counters["tokens_total"] for counters in stats), sum(counters["steps_total"] for counters in stats)


async def _split_password(client: Engine, key: Key, topics: Sequence[Bag]) -> tuple[bytes, str]:
    """Return a new password, and the text of THRESHOLD of its shadows."""
    secret = "".join(secrets.choice(PASSWORD_SYMBOLS) for _ in range(PASSWORD_LENGTH)).encode()
    shadows = await client.split_secret(secret, THRESHOLD, random.sample(topics, SHADOW_COUNT), key)
    return secret, "\n".join(message for shadow in shadows[:THRESHOLD] for message in shadow.messages)


async def _time_recovery(client: Engine, key: Key, text: str, expected_secret: bytes) -> float:
    start = time.perf_counter()
    shares = [found.share for found in (await client.scan_text(text, [key])).messages]
    if len(shares) < THRESHOLD or (await client.recover_secret(shares)).secret != expected_secret:
        raise DeviceMismatchError("A password was not recovered from its shadows.", "Please report it.")
    return time.perf_counter() - start


async def _measure_split_rate(client: Engine, key: Key, topics: Sequence[Bag], concurrency: int) -> float:
    """Keep `concurrency` splits open for PHASE_SECONDS, and count until the last of them ends."""
    start, split_count = time.perf_counter(), 0

    async def split_repeatedly(_: int) -> None:
        nonlocal split_count
        while time.perf_counter() < start + PHASE_SECONDS:
            await _split_password(client, key, topics)
            split_count += 1

    await run_concurrently(range(concurrency), split_repeatedly, concurrency)
    return split_count / (time.perf_counter() - start)
