"""GTSS's sharing. A vector of k values of h bits, the secret ones first, times an n-by-k matrix gives n values."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from itertools import count

import numpy as np


class Ring(ABC):
    """Arithmetic on arrays of values below 2**height."""

    def __init__(self, height: int) -> None:
        self.height, self.size = height, 1 << height

    @abstractmethod
    def multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray: ...
    @abstractmethod
    def subtract(self, a: np.ndarray, b: np.ndarray) -> np.ndarray: ...
    @abstractmethod
    def sum_terms(self, terms: np.ndarray) -> np.ndarray:
        """Sum along the last axis."""

    def apply_matrix(self, matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Multiply `matrix` by each vector along the last axis of `vectors`."""
        return self.sum_terms(self.multiply(matrix, vectors[..., None, :]))

    def invert_matrix(self, matrix: np.ndarray) -> np.ndarray | None:
        """Return the inverse by Gauss-Jordan elimination, or None if `matrix` is singular."""
        k, values = len(matrix), np.arange(self.size)
        rows = np.hstack([matrix, np.eye(k, dtype=np.int64)])
        for column in range(k):
            pivots, reciprocals = np.nonzero(self.multiply(rows[column:, column, None], values) == 1)
            if not len(pivots):
                return None
            pivot = self.multiply(rows[column + pivots[0]], reciprocals[0])
            rows[column + pivots[0]] = rows[column]
            rows = self.subtract(rows, self.multiply(rows[:, column, None], pivot))
            rows[column] = pivot
        return rows[:, k:]


class GaloisRing(Ring):
    """GF(2**height), modulo the smallest primitive polynomial."""

    def __init__(self, height: int) -> None:
        super().__init__(height)
        cycles = (self._list_powers(modulus) for modulus in count(self.size + 1, 2))
        self._powers = np.array(next(cycle for cycle in cycles if len(set(cycle)) == self.size - 1))
        self._logs = np.zeros(self.size, np.int64)
        self._logs[self._powers] = np.arange(self.size - 1)

    def multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(a * b, self._powers[(self._logs[a] + self._logs[b]) % (self.size - 1)], 0)

    def subtract(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.asarray(a ^ b)

    def sum_terms(self, terms: np.ndarray) -> np.ndarray:
        return np.asarray(np.bitwise_xor.reduce(terms, -1))

    def _list_powers(self, modulus: int) -> list[int]:
        powers = [1]
        while len(powers) < self.size - 1:
            powers.append(min(2 * powers[-1], 2 * powers[-1] ^ modulus))
        return powers


class SharingMatrix:
    """Any k of its rows can be inverted. Rows count from 0."""

    def __init__(self, ring: Ring, rows: np.ndarray) -> None:
        self.ring, self.rows = ring, rows
        self.n, self.k = rows.shape

    def encode_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Map vectors of shape [..., k] to values of shape [..., n]."""
        return self.ring.apply_matrix(self.rows, vectors)

    def solve_vectors(self, rows: Sequence[int], values: np.ndarray) -> np.ndarray:
        """Return the vectors that give `values`, of shape [..., k], in `rows`."""
        inverse = self.ring.invert_matrix(self.rows[list(rows)]) if len(rows) == self.k else None
        if inverse is None:
            raise ValueError(f"Solving needs {self.k} different rows.")
        return self.ring.apply_matrix(inverse, values)

    def optimize_values(self, secret: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Solve the goal programme: return the n values of the best-scoring vector that starts with `secret`.

        scores[i, value] is the log-probability of the word that stands for that value in shadow i.
        """
        free_count = self.k - len(secret)
        choices = np.indices((self.ring.size,) * free_count).reshape(free_count, self.ring.size**free_count).T
        values = self.encode_vectors(np.hstack([np.tile(secret, (len(choices), 1)), choices]))
        return np.asarray(values[scores[np.arange(self.n), values].sum(1).argmax()])


@cache
def build_galois_matrix(k: int, n: int, height: int) -> SharingMatrix:
    """Row x is x**(k - 1), ..., x, 1. A vector's last value thus affects every row, and k - 1 rows hide its first."""
    if not 2 <= k <= n <= 1 << height:
        raise ValueError(f"GF(2^{height}) allows 2 <= k <= n <= {1 << height}, not {k} of {n}.")
    ring, columns = GaloisRing(height), [np.ones(n, np.int64)]
    while len(columns) < k:
        columns.insert(0, ring.multiply(columns[0], np.arange(n)))
    return SharingMatrix(ring, np.stack(columns, 1))


def unpack_values(data: bytes, height: int) -> np.ndarray:
    """Return the complete `height`-bit values in `data`, most significant bit first."""
    bits = np.unpackbits(np.frombuffer(data, np.uint8))
    return np.asarray(bits[: len(bits) // height * height].reshape(-1, height) @ (1 << np.arange(height)[::-1]))


def pack_values(values: np.ndarray, height: int) -> bytes:
    """Pack `height`-bit values into bytes, padding the last byte with zero bits."""
    return np.packbits(values.reshape(-1, 1) >> np.arange(height)[::-1] & 1).tobytes()
