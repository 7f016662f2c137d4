"""Measures the product's versions of the papers' schemes. docs/research/papers.md covers their text quality."""

import random
from collections.abc import AsyncIterator
from statistics import fmean

from lab import corruptions, round_trip
from lab.bench.measurement import BenchmarkContext, Measurement, measure_time
from lab.bench.recovery import time_repair
from shadowpost import bags
from shadowpost.core.keys import Key
from shadowpost.core.schemes import MAX_SHORT_SECRET_BYTES, Scheme

ROUND_COUNT = 3


async def measure_schemes(context: BenchmarkContext) -> AsyncIterator[Measurement]:
    engine, key, rng = context.engine, Key.generate(), random.Random()
    sizes = {
        "a password": [round_trip.generate_password() for _ in range(ROUND_COUNT)],
        f"{MAX_SHORT_SECRET_BYTES} bytes": [rng.randbytes(MAX_SHORT_SECRET_BYTES)],
    }
    for scheme in Scheme.GTSS, Scheme.PD_HC, Scheme.PD_AC:
        messages = list[str]()
        for name, secrets in sizes.items():
            runs = []
            for secret in secrets:
                split_seconds, shadows = await measure_time(
                    engine.split_secret(secret, 3, rng.sample(bags.load_shipped_bags(), 5), key, scheme=scheme)
                )
                recover_seconds, actual = await measure_time(
                    round_trip.recover_secret(engine, round_trip.join_messages(shadows[2:]), key)
                )
                round_trip.check_secret(actual, secret)
                runs.append(
                    (split_seconds, recover_seconds, len(round_trip.join_messages(shadows).split()) / len(shadows))
                )
                messages += [shadow.messages[0] for shadow in shadows[:2]]
            split, recover, words = map(fmean, zip(*runs, strict=True))
            yield Measurement(f"{scheme}: split {name}", split, "s")
            yield Measurement("Recover it", recover, "s")
            yield Measurement("Words a shadow", words)
        repairs = [
            await time_repair(engine, message, rng.choice(list(corruptions.TYPOS.values())), key)
            for message in messages
        ]
        yield Measurement(f"Read after a slip, of {len(repairs)}", sum(found for _, found in repairs))
