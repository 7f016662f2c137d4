"""Measures what one share of a (2, 3) set leaks, in GTSS as published and in the product's version.

Each secret repeats one value, so that a leak is detected at any offset in the share.
"""

import random
from itertools import combinations, product

import numpy as np
import pytest
from scipy.stats import entropy

from lab.papers.gtss.modular import build_modular_matrix
from lab.papers.gtss.scheme import GtssScheme
from shadowpost.core import sharing
from shadowpost.core.gtss.matrix import build_galois_matrix, unpack_values
from shadowpost.core.shares import DATA_KEY_BYTES
from shadowpost.engine.codecs import gtss

HEIGHT = 4
TOLERANCE_BITS = 0.06  # twice the estimator's bias on 6,000 independent pairs


def compute_mutual_information(pairs):
    """Return the mutual information of pairs of values, in bits."""
    counts = np.zeros((1 << HEIGHT,) * 2)
    np.add.at(counts, tuple(np.array(pairs).T), 1)
    return entropy(counts.sum(0), base=2) + entropy(counts.sum(1), base=2) - entropy(counts.ravel(), base=2)


def sample_pool_scores(rng):
    """Return three pools' log-probabilities, falling with rank as words' do."""
    return -np.log(np.arange(1, 1 + (1 << HEIGHT))) * np.array([[rng.uniform(0.8, 1.6)] for _ in range(3)])


def measure_row_leakage(matrix, is_optimized):
    """Return each row's mutual information with the secret."""
    rng, scheme, secrets = random.Random(0), GtssScheme(matrix, 1), [*range(1 << HEIGHT)] * 375
    shares = np.array(
        [scheme.share_values(np.array([s]), sample_pool_scores(rng) if is_optimized else None, rng) for s in secrets]
    )
    return [compute_mutual_information(list(zip(secrets, row, strict=True))) for row in shares.T]


def test_every_modular_matrix_has_row_that_leaks_low_bit():
    matrices = product(product((0, 1), repeat=2), repeat=3)  # only the entries' parity matters
    allowed = [rows for rows in matrices if all((a * d - b * c) % 2 for (a, b), (c, d) in combinations(rows, 2))]
    assert len(allowed) == 6 and all((1, 0) in rows for rows in allowed)
    assert max(measure_row_leakage(build_modular_matrix(2, 3, HEIGHT, random.Random(0)), is_optimized=False)) > 0.99


def test_goal_programme_leaks_through_galois_matrix():
    assert max(measure_row_leakage(build_galois_matrix(2, 3, HEIGHT), is_optimized=False)) < TOLERANCE_BITS
    assert min(measure_row_leakage(build_galois_matrix(2, 3, HEIGHT), is_optimized=True)) > 1


@pytest.mark.parametrize("is_optimized", [False, True])
def test_product_shares_leak_nothing(is_optimized):
    rng, seen = random.Random(0), {(index, kind): [] for index in range(3) for kind in ("key", "values")}
    for secret in [*range(1 << HEIGHT)] * 12:
        payload = bytes([17 * secret]) * 12
        shares = [share for (share,) in sharing.split_payload(payload, 2, 3, rng.randbytes, height=HEIGHT)]
        for position in range(32 if is_optimized else 0):
            shares = gtss.optimize_shares(shares, position, list(sample_pool_scores(rng)))
        assert sharing.combine_shares(shares[1:])[0] == payload
        for index, share in enumerate(shares):
            for kind, part in (("key", share.body[:DATA_KEY_BYTES]), ("values", share.body[DATA_KEY_BYTES:])):
                seen[index, kind] += [(secret, value) for value in unpack_values(part, HEIGHT)]
    assert max(map(compute_mutual_information, seen.values())) < TOLERANCE_BITS
    assert (np.mean([value == 0 for _, value in seen[0, "values"]]) > 0.15) == is_optimized
