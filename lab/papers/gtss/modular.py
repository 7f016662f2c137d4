"""The paper's own ring and matrices. They leak, so the product shares over a Galois field."""

import random
from itertools import count

import numpy as np

from shadowpost.core.gtss.matrix import Ring, SharingMatrix


class ModularRing(Ring):
    """Modulo 2**height."""

    def multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.asarray(a * b % self.size)

    def subtract(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.asarray((a - b) % self.size)

    def sum_terms(self, terms: np.ndarray) -> np.ndarray:
        return np.asarray(terms.sum(-1) % self.size)


def build_modular_matrix(k: int, n: int, height: int, rng: random.Random) -> SharingMatrix:
    """Return a random matrix whose k-by-k determinants are all odd. None exists with more than k + 1 rows."""
    if not 2 <= k <= n <= k + 1:
        raise ValueError(f"Modulo a power of two, the threshold is k of k or k of k + 1, not {k} of {n}.")
    ring = ModularRing(height)
    squares = (np.array(rng.choices(range(ring.size), k=k * k)).reshape(k, k) for _ in count())
    square = next(square for square in squares if ring.invert_matrix(square) is not None)
    extra_row = ring.apply_matrix(square.T, np.array(rng.choices(range(1, ring.size, 2), k=k)))
    return SharingMatrix(ring, np.vstack([square, extra_row])[:n])
