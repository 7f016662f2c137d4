"""`make trials`: randomized runs that are too long for the tests. A wrong or lost secret raises an error.

Splitting cannot be seeded, so a failing set of shares is printed in full.
"""

import argparse
import asyncio
import random
from dataclasses import astuple, replace

from lab import round_trip
from shadowpost import bags
from shadowpost.common.errors import RecoveryError
from shadowpost.core.keys import Key
from shadowpost.core.schemes import Scheme
from shadowpost.core.shares import MAX_SHADOWS, Share
from shadowpost.core.sharing import combine_shares
from shadowpost.engine.codecs.registry import split_for_scheme
from shadowpost.engine.local_engine import LocalEngine

CONCURRENCY = 8


async def run_split_trials(count: int, scheme: Scheme, rng: random.Random) -> None:
    """Split `count` random secrets of 1 to 64 bytes, with n up to 8, and recover each from k shadows."""
    engine, key = LocalEngine(), Key.generate()

    async def run_trial(secret: bytes, n: int) -> None:
        k = rng.randint(2, n)
        shadows = await engine.split_secret(secret, k, rng.choices(bags.load_shipped_bags(), k=n), key, scheme=scheme)
        round_trip.check_secret(
            await round_trip.recover_secret(engine, round_trip.join_messages(rng.sample(shadows, k)), key), secret
        )

    for start in range(0, count, CONCURRENCY):
        batch = range(start, min(start + CONCURRENCY, count))
        await asyncio.gather(*(run_trial(rng.randbytes(rng.randint(1, 64)), rng.randint(2, 8)) for _ in batch))
        print(f"{batch.stop} of {count} splits recovered", flush=True)


def _mutate_share(share: Share, other: Share, rng: random.Random) -> Share:
    """Return a forgery of `share` that somebody with the key could seal."""
    size = len(share.body)
    match rng.randrange(5):
        case 0:
            return replace(share, body=(int.from_bytes(share.body) ^ 1 << rng.randrange(8 * size)).to_bytes(size))
        case 1:
            return replace(share, body=rng.randbytes(size))
        case 2:
            max_index = 1 << share.set_id.height if share.set_id.height else MAX_SHADOWS  # the header's limit
            return replace(share, index=rng.choice([i for i in range(1, max_index + 1) if i != share.index]))
        case 3:
            return replace(share, body=bytes(size))
        case _:
            return replace(share, body=other.body)


def _run_mutation_trial(scheme: Scheme, rng: random.Random) -> bool:
    """Mutate one or two shares, and return whether recovery succeeded. It must, if k shadows are intact."""
    k, payload = rng.randint(2, 4), b"\1" + rng.randbytes(rng.choice((1, 7, 15, 31, 99)))
    original, others = (split_for_scheme(scheme, data, k, k + 2) for data in (payload, rng.randbytes(len(payload))))
    indices = rng.sample(range(k + 2), rng.randint(k, k + 2))
    pairs = [pair for i in indices for pair in zip(original[i], others[i], strict=True)]
    changed = rng.sample(range(len(pairs)), rng.randint(1, 2))
    shares = [_mutate_share(*pair, rng) if i in changed else pair[0] for i, pair in enumerate(pairs)]
    try:
        if combine_shares(shares)[0].lstrip(b"\0") == payload:
            return True
        reason = "The wrong secret was recovered"
    except RecoveryError:
        if len(indices) - len({pairs[i][0].index for i in changed}) < k:
            return False
        reason = "The secret was not recovered"
    raise RuntimeError(f"{reason}. It was {payload!r}, and the shares were {list(map(astuple, shares))}.")


def run_mutation_trials(count: int, scheme: Scheme, rng: random.Random) -> None:
    recovered_count = sum(_run_mutation_trial(scheme, rng) for _ in range(count))
    print(
        f"{count:,} mutated share sets gave the right secret {recovered_count:,} times and an error "
        f"{count - recovered_count:,} times"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m lab.trials")
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--mutations", type=int, default=1_000_000)
    parser.add_argument("--scheme", type=Scheme, choices=list(Scheme), default=Scheme.COMPACT)
    arguments = parser.parse_args()
    asyncio.run(run_split_trials(arguments.splits, arguments.scheme, random.Random()))
    run_mutation_trials(arguments.mutations, arguments.scheme, random.Random())
