"""Polynomials over a binary field of up to 256 elements, one polynomial per byte position."""

from collections.abc import Mapping, Sequence


class GaloisField:
    """A field given by the successive powers of a generator. Addition is XOR."""

    def __init__(self, powers: Sequence[int]) -> None:
        self._powers, self._order = powers, len(powers)
        self._logs = {value: log for log, value in enumerate(powers)}
        self._tables: dict[int, bytes] = {}

    def multiply(self, a: int, b: int) -> int:
        return a and b and self._powers[(self._logs[a] + self._logs[b]) % self._order]

    def divide(self, a: int, b: int) -> int:
        return a and self._powers[(self._logs[a] - self._logs[b]) % self._order]

    def scale_bytes(self, values: bytes, factor: int) -> bytes:
        """Multiply each byte of `values` by `factor`."""
        if factor not in self._tables:
            products = bytes(self.multiply(value, factor) for value in range(self._order + 1))
            self._tables[factor] = products.ljust(256, b"\0")
        return values.translate(self._tables[factor])

    def interpolate(self, points: Mapping[int, bytes], x: int) -> bytes:
        """Return the value at `x` of the polynomials of least degree through `points`, by Lagrange's formula."""
        if x in points:
            return points[x]
        total, logs = 0, self._logs
        for xi, values in points.items():
            log = sum(logs[x ^ xj] - logs[xi ^ xj] for xj in points if xj != xi)
            total ^= int.from_bytes(self.scale_bytes(values, self._powers[log % self._order]))
        return total.to_bytes(len(values))


_POWERS = [1]
for _ in range(254):  # 3 generates the field modulo x^8 + x^4 + x^3 + x + 1
    _POWERS.append(_POWERS[-1] ^ _POWERS[-1] << 1 ^ (0x11B if _POWERS[-1] & 0x80 else 0))

GF256 = GaloisField(_POWERS)
"""The field of AES."""

interpolate = GF256.interpolate
