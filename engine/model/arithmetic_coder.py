"""Arithmetic coding on arbitrary-precision integers, so that there are no carries to handle."""

from typing import NamedTuple

PRECISION_BITS = 64


class Interval(NamedTuple):
    """The fractions from low / 2**bits up to, but not including, (low + width) / 2**bits."""

    low: int = 0
    width: int = 1 << PRECISION_BITS - 1
    bits: int = PRECISION_BITS - 1

    def narrow(self, start: int, stop: int, total: int) -> "Interval":
        """Return the subinterval of the symbol that spans `start` to `stop` out of `total`."""
        low, width, bits = self
        offset = width * start // total
        width = width * stop // total - offset
        shift = PRECISION_BITS - width.bit_length()
        return Interval(low + offset << shift, width << shift, bits + shift)

    def get_offset(self, stream: bytes) -> int:
        """Return how far above `low` the fraction 0.stream lies, rounded down. Zeros follow the stream."""
        head = stream[: self.bits // 8 + 1]
        return (int.from_bytes(head) << self.bits >> 8 * len(head)) - self.low

    @property
    def bit_count(self) -> int:
        """The number of bits encoded so far, rounded up."""
        return self.bits - PRECISION_BITS + 1

    @property
    def determined_bytes(self) -> bytes:
        """The whole bytes that every fraction in the interval starts with."""
        count = (self.bits - (self.low ^ self.low + self.width - 1).bit_length()) // 8
        return (self.low >> self.bits - 8 * count).to_bytes(count)

    @property
    def shortest_fraction(self) -> str:
        """The binary digits of the shortest fraction in the interval, without trailing zeros."""
        if not self.low:
            return ""
        high = self.low + self.width - 1
        free_bits = (self.low - 1 ^ high).bit_length() - 1
        return f"{high >> free_bits:0{self.bits - free_bits}b}"
