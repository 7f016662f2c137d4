"""Measures the bots' overhead, and their acknowledgement latency for concurrent users while the engine is busy.

The real service and libraries use the fake servers, with rate limits. All share one event loop, so the measurements
include the fake servers' work, and no network delay.
"""

import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from lab import round_trip
from lab.bench.measurement import BenchmarkContext, Measurement
from lab.bots import (
    CONCURRENT_USERS,
    TOPICS,
    BotEnvironment,
    K,
    begin_send,
    measure_concurrent_acks,
    open_environment,
    reveal_secret,
    submit_secret,
)
from shadowpost import bags
from shadowpost.bots.platforms.base import Platform
from shadowpost.client.engine_protocol import Engine
from shadowpost.core.keys import Key
from shadowpost.sandbox.user import SimulatedUser

SMALL_CHARS = 16
LARGE_BYTES = 1024
TIMEOUT_SECONDS = 1800


@contextmanager
def _record_duration(durations: dict[str, float], name: str) -> Iterator[None]:
    started_at = time.perf_counter()
    yield
    durations[f"{name}_seconds"] = time.perf_counter() - started_at


@asynccontextmanager
async def _start_service(
    engine: Engine, platform: Platform, count: int
) -> AsyncIterator[tuple[BotEnvironment, list[SimulatedUser]]]:
    with TemporaryDirectory(prefix="shadowpost-bench-") as directory:
        async with open_environment(engine, Path(directory)) as environment:
            environment.telegram.http.flood.seconds_per_action = 0
            users = [environment.add_member(platform, f"Member {number}") for number in range(count)]
            for user in users:
                user.timeout_seconds = TIMEOUT_SECONDS
            for topic in TOPICS:
                environment.add_route(topic, *users)
            await environment.sandbox.start()
            yield environment, users


def _to_bytes(secret: str | bytes) -> bytes:
    return secret.encode() if isinstance(secret, str) else secret


async def _measure_engine(engine: Engine, size: str, secret: str | bytes) -> dict[str, float]:
    durations: dict[str, float] = {}
    key, topics = Key.generate(), [bags.BagLibrary().get_bag(topic) for topic in TOPICS]
    with _record_duration(durations, f"engine_{size}_send"):
        shadows = await engine.split_secret(_to_bytes(secret), K, topics, key)
    with _record_duration(durations, f"engine_{size}_recover"):
        recovered = await round_trip.recover_secret(engine, round_trip.join_messages(shadows[:K]), key)
    round_trip.check_secret(recovered, _to_bytes(secret))
    return durations


async def _measure_service(engine: Engine, platform: Platform, size: str, secret: str | bytes) -> dict[str, float]:
    """Time a send (from the secret's submission to the receipt) and a recovery (from the paste to the reveal)."""
    durations: dict[str, float] = {}
    async with _start_service(engine, platform, 2) as (environment, (sender, recipient)):
        await begin_send(sender)
        with _record_duration(durations, f"{platform}_{size}_send"):
            await sender.press_button("Post", await submit_secret(sender, secret))
            await sender.wait_for_reply("^Posted for")
        await environment.sandbox.advance_clock()
        pasted = "\n".join(post.text for post in environment.list_posts() if post.channel.name in TOPICS[:K])
        with _record_duration(durations, f"{platform}_{size}_recover"):
            await recipient.send_text(pasted)
            recovered = await reveal_secret(recipient)
    round_trip.check_secret(recovered, _to_bytes(secret))
    return durations


async def measure_bots(context: BenchmarkContext) -> AsyncIterator[Measurement]:
    """Measure 3-of-5 splits of a 16-character password and of 1 KiB of random bytes."""
    engine, password = context.engine, secrets.token_urlsafe(SMALL_CHARS)[:SMALL_CHARS]
    await _measure_engine(engine, "warm-up", password)
    sizes: dict[str, str | bytes] = {"small": password, "large": secrets.token_bytes(LARGE_BYTES)}
    for size, secret in sizes.items():
        durations = await _measure_engine(engine, size, secret)
        for platform in Platform:
            durations |= await _measure_service(engine, platform, size, secret)
        for name, seconds in durations.items():
            yield Measurement(name.removesuffix("_seconds").replace("_", " "), seconds, "s")
    for platform in Platform:
        async with _start_service(engine, platform, CONCURRENT_USERS) as (environment, users):
            latencies = await measure_concurrent_acks(environment, users)
            if all(any(message.text.startswith("Preview") for message in user.history) for user in users):
                raise RuntimeError("The engine became idle before the concurrent users finished.")
        yield Measurement(f"{platform} crowd median", median(latencies), "s")
        yield Measurement(f"{platform} crowd worst", max(latencies), "s", maximum=1)
