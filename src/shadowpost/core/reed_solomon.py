"""Error location in interleaved Reed-Solomon codes: each column of the rows is one polynomial of degree below k.

Nothing here evaluates a payload's tag, so none of it raises the odds of a wrong secret.
"""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate, repeat
from math import comb
from operator import xor

from shadowpost.core.galois_field import GaloisField

MAX_GROUPS = 16  # 32 indices hold no more disjoint ones


@dataclass(frozen=True)
class ReceivedWord:
    """Row i holds the polynomials' claimed values at `xs[i]`. Several rows may claim one x."""

    galois_field: GaloisField
    k: int
    xs: Sequence[int]
    rows: Sequence[bytes] = field(repr=False)

    def count_errors(self) -> Counter[int]:
        """Return, by row, the number of columns whose decoding locates an error in it.

        The count is exact if each column has at least k more right rows than wrong ones, which is the unique decoding
        bound. Rows that share an x are erasures, and get no count.
        """
        multiplicity, multiply = Counter(self.xs), self.galois_field.multiply
        usable = {x: row for row, x in enumerate(self.xs) if multiplicity[x] == 1}
        syndromes = [0] * (len(usable) - self.k)
        for x, row in usable.items():
            weight = self.galois_field.divide(1, reduce(multiply, (x ^ other for other in usable if other != x), 1))
            for degree, power in enumerate(self._get_powers(x, len(syndromes))):
                syndromes[degree] ^= int.from_bytes(
                    self.galois_field.scale_bytes(self.rows[row], multiply(weight, power))
                )
        error_counts = Counter[int]()
        for column in zip(*(syndrome.to_bytes(len(self.rows[0])) for syndrome in syndromes), strict=True):
            locator = self._find_locator(column)
            roots = [row for x, row in usable.items() if not self._evaluate_polynomial(locator, x)]
            if len(roots) == len(locator) - 1 <= len(column) // 2:
                error_counts.update(roots)
        return error_counts

    def find_groups(self, order: Sequence[int], round_count: int) -> list[frozenset[int]]:
        """Return sets of more than k rows on the same polynomials. Tries `order`, and then random orders."""
        order, rng, groups = list(order), random.Random(0), list[frozenset[int]]()
        for _ in range(min(round_count, comb(len(order), self.k + 1))):
            for circuit in self._find_circuits(order):
                if len(groups) < MAX_GROUPS and not any(circuit <= group for group in groups):
                    groups.append(self.get_agreeing_rows(sorted(circuit)[: self.k]))
            if len(set(order).difference(*groups)) <= self.k:
                break
            rng.shuffle(order)
        return groups

    def _find_circuits(self, order: Iterable[int]) -> Iterator[frozenset[int]]:
        """Yield sets of k + 1 rows that lie on the same polynomials, by Gaussian elimination in the given order.

        Rows with linearly independent errors take part in no dependency (Metzner and Kapturowski). So with enough
        columns, k + 1 right rows are found among any number of wrong ones, far beyond the unique decoding bound.
        """
        scale, width = self.galois_field.scale_bytes, self.k + len(self.rows[0])
        basis: list[tuple[int, bytes]] = []  # each vector with its pivot column, in which it has a 1
        basis_rows: list[int] = []
        for row in order:
            # The last `width + 1` entries record which combination of rows the vector is.
            unit = (bytes(len(basis)) + b"\1").ljust(width + 1, b"\0")
            vector = self._get_powers(self.xs[row], self.k) + self.rows[row] + unit
            for pivot, other in basis:
                if vector[pivot]:
                    total = int.from_bytes(vector) ^ int.from_bytes(scale(other, vector[pivot]))
                    vector = total.to_bytes(len(vector))
            pivot = len(vector) - len(vector.lstrip(b"\0"))
            if pivot < width:
                basis.append((pivot, scale(vector, self.galois_field.divide(1, vector[pivot]))))
                basis_rows.append(row)
                continue
            circuit = [row, *(other for other, factor in zip(basis_rows, vector[width:], strict=False) if factor)]
            if len(circuit) == len({self.xs[member] for member in circuit}) == self.k + 1:
                yield frozenset(circuit)

    def get_agreeing_rows(self, selected: Iterable[int]) -> frozenset[int]:
        """Return the rows on the polynomials through the k `selected` rows, which must have different xs."""
        points = {self.xs[row]: self.rows[row] for row in selected}
        expected = {x: self.galois_field.interpolate(points, x) for x in set(self.xs)}
        return frozenset(row for row, x in enumerate(self.xs) if self.rows[row] == expected[x])

    def _get_powers(self, x: int, count: int) -> bytes:
        powers = accumulate(repeat(x, count), self.galois_field.multiply, initial=1)
        return bytes(powers)[:-1]

    def _evaluate_polynomial(self, coefficients: Sequence[int], x: int) -> int:
        return reduce(lambda total, term: self.galois_field.multiply(total, x) ^ term, coefficients)

    def _find_locator(self, syndromes: Sequence[int]) -> list[int]:
        """Return the polynomial whose roots are the errors' xs, highest degree first, by Berlekamp and Massey."""
        multiply = self.galois_field.multiply
        current = previous = [1] + [0] * len(syndromes)
        length, previous_discrepancy = 0, 1
        for step in range(len(syndromes)):
            previous = [0, *previous[:-1]]
            if discrepancy := reduce(xor, map(multiply, current[: length + 1], syndromes[step::-1])):
                factor = self.galois_field.divide(discrepancy, previous_discrepancy)
                corrected = [a ^ multiply(factor, b) for a, b in zip(current, previous, strict=True)]
                if 2 * length <= step:
                    length, previous, previous_discrepancy = step + 1 - length, current, discrepancy
                current = corrected
        return current[: length + 1]
