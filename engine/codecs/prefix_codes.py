"""Codes that assign a bit string to each token of a pool.

A codeword is the interval of the fractions that start with it. So each code is a `TokenDistribution`, and
the arithmetic coder handles all of them.
"""

import heapq

import numpy as np

from shadowpost.engine.model.distribution import TokenDistribution


def build_perfect_tree(pool: TokenDistribution, height: int) -> TokenDistribution | None:
    """Return the code in which token i has the `height`-bit codeword i, or None if `pool` has too few tokens."""
    if len(pool.tokens) < (leaf_count := 1 << height):
        return None
    return TokenDistribution(pool.tokens[:leaf_count], np.arange(leaf_count + 1))


def build_huffman_code(pool: TokenDistribution) -> TokenDistribution:
    """Return the Huffman code. In each merge the lower weight gets bit 0, and the older tree wins a tie."""
    trees = [(weight, index, [(index, 0)]) for index, weight in enumerate(pool.weights.tolist())]
    heapq.heapify(trees)
    for node_id in range(len(trees), 2 * len(trees) - 1):
        left, right = heapq.heappop(trees), heapq.heappop(trees)
        leaves = [(index, depth + 1) for index, depth in left[2] + right[2]]
        heapq.heappush(trees, (left[0] + right[0], node_id, leaves))
    indices, depths = np.array(trees[0][2]).T
    return TokenDistribution.from_weights(pool.tokens[indices], 1 << depths.max() - depths)


def build_arithmetic_code(pool: TokenDistribution) -> TokenDistribution:
    """Return the code in which each token's interval is proportional to its weight."""
    return pool
