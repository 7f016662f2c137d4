"""Candidate pools: the tokens among which the bits select, in ranked order. The earlier token wins a tie."""

import numpy as np

from shadowpost.engine.model.distribution import TokenDistribution


def select_top_k(distribution: TokenDistribution, size: int) -> TokenDistribution:
    """Return up to `size` of the most probable tokens, with their weights unchanged."""
    weights = distribution.weights
    indices = _find_smallest(-weights, size)
    return TokenDistribution.from_weights(distribution.tokens[indices], weights[indices])


def select_by_difference(distribution: TokenDistribution, size: int, random_bytes: bytes) -> TokenDistribution:
    """Return PD-Stega's pool: the target token that `random_bytes` samples, and those nearest to it in probability.

    Each token's weight is its similarity to the target: one minus the difference of their probabilities.
    """
    weights, target = distribution.weights, distribution.find_index(random_bytes)
    differences = np.abs(weights - weights[target])
    indices = _find_smallest(differences - (np.arange(len(weights)) == target), size)
    similarities = distribution.cumulative_weights[-1] - differences[indices]
    return TokenDistribution.from_weights(distribution.tokens[indices], similarities)


def exclude_pool(distribution: TokenDistribution, pool: TokenDistribution) -> TokenDistribution | None:
    """Return the tokens outside `pool`, or None if there are none. Such a token marks the end of the bits."""
    is_outside = np.isin(distribution.tokens, pool.tokens, invert=True)
    if not is_outside.any():
        return None
    return TokenDistribution.from_weights(distribution.tokens[is_outside], distribution.weights[is_outside])


def _find_smallest(costs: np.ndarray, count: int) -> np.ndarray:
    keys = costs * len(costs) + np.arange(len(costs))  # unique, so that the sort's stability cannot matter
    count = min(count, len(keys))
    return np.asarray(np.sort(np.partition(keys, count - 1)[:count]) % len(costs))
