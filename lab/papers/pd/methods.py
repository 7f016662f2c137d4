"""The methods that the paper compares. Each is a pool and a code."""

from enum import StrEnum
from functools import cache

import numpy as np

from lab.papers.bins import select_best_per_bin
from shadowpost.common.errors import InputError
from shadowpost.engine.codecs import candidate_pools, prefix_codes
from shadowpost.engine.model.distribution import TokenDistribution


class StegoMethod(StrEnum):
    RNN_STEGA = "RNN-Stega"
    PD_HC = "PD-HC"
    AC_STEGA = "AC-Stega"
    PD_AC = "PD-AC"
    BINS = "Bins"
    FLC = "FLC"

    def build_code(self, distribution: TokenDistribution, pool_size: int, random_bytes: bytes) -> TokenDistribution:
        """Return the code over a pool of `pool_size` words. The keyed `random_bytes` selects PD-Stega's target."""
        match self:
            case StegoMethod.RNN_STEGA:
                return prefix_codes.build_huffman_code(candidate_pools.select_top_k(distribution, pool_size))
            case StegoMethod.PD_HC:
                return prefix_codes.build_huffman_code(
                    candidate_pools.select_by_difference(distribution, pool_size, random_bytes)
                )
            case StegoMethod.AC_STEGA:
                return prefix_codes.build_arithmetic_code(candidate_pools.select_top_k(distribution, pool_size))
            case StegoMethod.PD_AC:
                return prefix_codes.build_arithmetic_code(
                    candidate_pools.select_by_difference(distribution, pool_size, random_bytes)
                )
            case StegoMethod.BINS:
                return _build_tree(
                    select_best_per_bin(distribution, _assign_bins(len(distribution.tokens), pool_size)), pool_size
                )
            case StegoMethod.FLC:
                return _build_tree(candidate_pools.select_top_k(distribution, pool_size), pool_size)


def _build_tree(pool: TokenDistribution, pool_size: int) -> TokenDistribution:
    if pool_size.bit_count() != 1 or not (tree := prefix_codes.build_perfect_tree(pool, pool_size.bit_length() - 1)):
        raise InputError(f"Bins and FLC need a pool whose size is a power of two, not {pool_size}.")
    return tree


@cache
def _assign_bins(token_count: int, count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(token_count) % count
