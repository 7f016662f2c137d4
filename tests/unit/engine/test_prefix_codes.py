"""The papers' pools, codes and matrices, against their plain definitions."""

import random
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.papers.bins import select_best_per_bin
from lab.papers.gtss.modular import build_modular_matrix
from shadowpost.core.gtss import matrix
from shadowpost.engine.codecs import candidate_pools, prefix_codes
from shadowpost.engine.model.arithmetic_coder import Interval
from shadowpost.engine.model.distribution import TokenDistribution

weight_lists = st.lists(st.integers(1, 12) | st.integers(1, 2**30), min_size=1, max_size=40)
sizes = st.sampled_from([1, 2, 8, 16])


def build_distribution(weights):
    return TokenDistribution.from_weights(np.arange(len(weights)), np.array(weights))


@given(weight_lists, sizes)
def test_select_top_k_orders_by_weight_and_then_by_index(weights, size):
    expected = sorted(range(len(weights)), key=lambda token: -weights[token])[:size]
    pool = candidate_pools.select_top_k(build_distribution(weights), size)
    assert pool.tokens.tolist() == expected
    assert pool.weights.tolist() == [weights[token] for token in expected]


@given(weight_lists, sizes, st.binary(min_size=8, max_size=8))
def test_select_by_difference_returns_the_tokens_nearest_to_the_sample(weights, size, random_bytes):
    distribution = build_distribution(weights)
    target, _ = distribution.select_token(Interval(), random_bytes)
    differences = [abs(weight - weights[target]) for weight in weights]
    expected = sorted(range(len(weights)), key=lambda token: (token != target, differences[token]))[:size]
    pool = candidate_pools.select_by_difference(distribution, size, random_bytes)
    assert pool.tokens.tolist() == expected
    assert pool.weights.tolist() == [sum(weights) - differences[token] for token in expected]
    rest = candidate_pools.exclude_pool(distribution, pool)
    assert sorted([*expected, *(rest.tokens if rest else ())]) == list(range(len(weights)))


def test_select_best_per_bin_returns_the_most_probable_token_of_each():
    assert select_best_per_bin(
        build_distribution([5, 1, 9, 9, 2, 4]), np.array([3, 0, 3, 1, 0, 1])
    ).tokens.tolist() == [4, 3, 2]


def test_build_perfect_tree_numbers_its_leaves_in_pool_order():
    pool = candidate_pools.select_top_k(build_distribution([1, 5, 3, 9, 7]), 4)
    tree = prefix_codes.build_perfect_tree(pool, 2)
    assert [tree.select_token(Interval(), bytes([i << 6]))[0] for i in range(4)] == [3, 4, 1, 2]


def test_build_perfect_tree_returns_none_for_a_small_pool():
    pool = candidate_pools.select_top_k(build_distribution([1, 5, 3, 9, 7]), 4)
    assert prefix_codes.build_perfect_tree(pool, 3) is None


@given(st.lists(st.integers(1, 50), min_size=1, max_size=5))
def test_build_huffman_code_returns_an_optimal_prefix_code(weights):
    code = prefix_codes.build_huffman_code(build_distribution(weights))
    length = sum(weight * code.get_surprisal(token) for token, weight in enumerate(weights))
    alternatives = (lengths for lengths in product(range(5), repeat=len(weights)) if sum(0.5**n for n in lengths) <= 1)
    assert length == min(np.dot(lengths, weights) for lengths in alternatives)
    assert not (code.cumulative_weights[:-1] % code.weights).any()  # each interval is one codeword's


@pytest.mark.parametrize("height", [1, 2, 3, 4, 5, 8])
def test_galois_ring_multiplication_is_invertible_and_distributive(height):
    ring, rng = matrix.GaloisRing(height), np.random.default_rng(1)
    values = np.arange(1, ring.size)
    assert (np.sort(ring.multiply(values[:, None], values)) == values).all()
    a, b, c = rng.integers(0, ring.size, (3, 500))
    assert (ring.multiply(a, b ^ c) == ring.multiply(a, b) ^ ring.multiply(a, c)).all()


@pytest.mark.parametrize(("k", "n", "height"), [(2, 2, 1), (2, 3, 3), (3, 4, 3), (6, 6, 4), (5, 6, 10)])
def test_build_modular_matrix_has_only_odd_determinants(k, n, height):
    rows = build_modular_matrix(k, n, height, random.Random(1)).rows
    assert all(round(np.linalg.det(rows[list(subset)] % 2)) % 2 for subset in combinations(range(n), k))


@pytest.mark.parametrize(
    "sharing",
    [
        build_modular_matrix(3, 4, 3, random.Random(1)),
        matrix.build_galois_matrix(3, 8, 3),
        matrix.build_galois_matrix(2, 32, 5),
    ],
    ids=["modular", "Galois", "Galois, wide"],
)
def test_solve_vectors_needs_any_k_different_rows(sharing):
    vectors = np.random.default_rng(1).integers(0, sharing.ring.size, (9, sharing.k))
    values = sharing.encode_vectors(vectors)
    for rows in combinations(range(sharing.n), sharing.k):
        assert (sharing.solve_vectors(rows, values[:, rows]) == vectors).all()
    with pytest.raises(ValueError, match="different rows"):
        sharing.solve_vectors([0] * sharing.k, values[:, : sharing.k])


def test_matrix_builders_reject_unsupported_thresholds():
    with pytest.raises(ValueError, match="not 2 of 4"):
        build_modular_matrix(2, 4, 3, random.Random(1))
    with pytest.raises(ValueError, match="not 2 of 9"):
        matrix.build_galois_matrix(2, 9, 3)


@pytest.mark.parametrize("secret", [(5,), (5, 2), (5, 2, 7)])
def test_optimize_values_returns_the_best_sharing_of_the_secret(secret):
    sharing, scores = matrix.build_galois_matrix(3, 5, 3), np.random.default_rng(1).random((5, 8))
    sharings = [
        sharing.encode_vectors(np.array([*secret, *free])) for free in product(range(8), repeat=3 - len(secret))
    ]
    best = max(sharings, key=lambda values: sum(scores[i, value] for i, value in enumerate(values)))
    assert (sharing.optimize_values(np.array(secret), scores) == best).all()
