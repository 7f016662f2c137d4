"""Generates shadows concurrently, and caches them."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lab.papers.ours.baselines import PLAIN
from lab.papers.study import Study
from lab.quality import select_bags
from shadowpost.bags import Bag
from shadowpost.core.keys import Key
from shadowpost.engine.local_engine import LocalEngine

CONCURRENT_SEQUENCES = 45  # written at once, so that the model's steps are full
PIN_COUNT, QUICK_PIN_COUNT = 442, 3

ShadowGenerator = Callable[[LocalEngine, bytes, int, Sequence[Bag]], Awaitable[list[list[str]]]]
"""Returns each bag's shadow, as its messages."""


@dataclass(frozen=True)
class SecretSet:
    """Secrets to split `k` of `n`, cycling through the shipped bags."""

    name: str
    values: Sequence[bytes]
    k: int
    n: int

    def get_bags(self, number: int) -> list[Bag]:
        return select_bags(number, self.n)


def create_engine_generator(**options: Any) -> ShadowGenerator:
    async def generate_shadows(engine: LocalEngine, secret: bytes, k: int, topics: Sequence[Bag]) -> list[list[str]]:
        return [
            list(shadow.messages) for shadow in await engine.split_secret(secret, k, topics, Key.generate(), **options)
        ]

    return generate_shadows


@dataclass(frozen=True)
class SchemeExperiment:
    """The model loads only when a result is missing."""

    study: Study
    engine: LocalEngine

    def load_splits(
        self, name: str, generator: ShadowGenerator, secrets: SecretSet
    ) -> tuple[list[list[list[str]]], float]:
        """Return each secret's shadows, and the total CPU seconds."""
        return self.map_secrets(
            name, secrets, lambda i: generator(self.engine, secrets.values[i], secrets.k, secrets.get_bags(i))
        )

    def load_pin_shadows(self, name: str, generator: ShadowGenerator, count: int = PIN_COUNT) -> list[str]:
        """Return five shadows for each of `count` PINs, which are the cheapest secrets to encode."""
        values = [
            b"%04d" % random.Random(i).randrange(10_000) for i in range(self.study.select_size(count, QUICK_PIN_COUNT))
        ]
        splits, _ = self.load_splits(name, generator, SecretSet("pins", values, 3, 5))
        return [" ".join(shadow) for split in splits for shadow in split]

    def load_plain_shadows(self) -> list[str]:
        return self.load_pin_shadows("plain", PLAIN)

    def map_secrets(
        self, name: str, secrets: SecretSet, operation: Callable[[int], Awaitable[Any]]
    ) -> tuple[list[Any], float]:
        """Return the cached result of `operation` for each secret's index, and the total CPU seconds."""

        def generate_missing(done_count: int) -> Iterator[Any]:
            semaphore = asyncio.Semaphore(CONCURRENT_SEQUENCES // secrets.n)

            async def run_one(number: int) -> Any:
                async with semaphore:
                    return await operation(number)

            with asyncio.Runner() as runner:
                runner.run(self.engine.start())
                loop, before = runner.get_loop(), time.process_time()
                for task in [loop.create_task(run_one(number)) for number in range(done_count, len(secrets.values))]:
                    value, now = loop.run_until_complete(task), time.process_time()
                    yield {"value": value, "seconds": now - before}
                    before = now

        results = self.study.load_results(f"ours/{secrets.name}/{name}", len(secrets.values), generate_missing)
        return [result["value"] for result in results], sum(result["seconds"] for result in results)
