"""The distribution of the next token: its parameters, and the two forms in which a device returns it."""

import math
import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shadowpost.engine.model.arithmetic_coder import Interval

FULL_INTERVAL = Interval()
ALL_CLASSES = 0xFF
BIAS_ENTRY = struct.Struct("<Hh")  # a token and its Q8 bias
MAX_BIAS_ENTRIES = 512  # in `LogitBias.boosts`, and in `LogitBias.overrides`


class SamplingParams(NamedTuple):
    inverse_temperature: int  # Q8
    top_p: int  # Q10


@dataclass(slots=True)
class LogitBias:
    """A sparse logit bias. A token with no entry has bias 0. Within one list, a token's entries must be equal."""

    allowed_classes: int = ALL_CLASSES  # bit c is set if tokens of class c may come next; the others are banned
    boosts: bytes = b""  # packed `BIAS_ENTRY` values
    overrides: bytes = b""  # the same, and they replace the boost of the same token

    def get_values(self, tokens: np.ndarray) -> np.ndarray:
        """Return the bias of each of `tokens`, which must not be banned."""
        values = dict(BIAS_ENTRY.iter_unpack(self.boosts + self.overrides))
        return np.array([values.get(token, 0) for token in tokens.tolist()])


class SpanQuery(NamedTuple):
    """Selects `token` if `width` is 0, and otherwise the token that owns `offset` in an interval of `width`."""

    token: int = 0
    offset: int = 0
    width: int = 0


class TokenSpan(NamedTuple):
    """The token's range of cumulative weight. `start` equals `stop` if the token may not come next."""

    token: int
    start: int
    stop: int
    total: int


class TokenDistribution(NamedTuple):
    """The tokens that may come next, by id unless it is a pool. Token i spans `cumulative_weights[i : i + 2]`."""

    tokens: np.ndarray
    cumulative_weights: np.ndarray

    @classmethod
    def from_weights(cls, tokens: np.ndarray, weights: np.ndarray) -> "TokenDistribution":
        """Build a distribution from positive integer `weights`, whose sum must be below 2**46."""
        return cls(tokens, np.concatenate([[0], weights.cumsum(dtype=np.int64)]))

    @property
    def weights(self) -> np.ndarray:
        return np.diff(self.cumulative_weights)

    def find_span(self, query: SpanQuery) -> TokenSpan:
        """Answer `query`. A token that is not in `tokens` gets the span 0..0."""
        token, offset, width = query
        total = self.cumulative_weights.item(-1)
        if width:
            index = self._locate_offset(offset, width)
        elif self.tokens[index := int((self.tokens == token).argmax())] != token:
            return TokenSpan(token, 0, 0, total)
        return TokenSpan(
            self.tokens.item(index), self.cumulative_weights.item(index), self.cumulative_weights.item(index + 1), total
        )

    def narrow_interval(self, interval: Interval, token: int) -> Interval | None:
        """Return the subinterval of `token`, or None if it may not come next."""
        _, start, stop, total = self.find_span(SpanQuery(token))
        return interval.narrow(start, stop, total) if stop else None

    def select_token(self, interval: Interval, stream: bytes) -> tuple[int, Interval]:
        """Return the token whose subinterval contains the fraction 0.stream, and that subinterval."""
        token, start, stop, total = self.find_span(build_stream_query(interval, stream))
        return token, interval.narrow(start, stop, total)

    def find_index(self, stream: bytes) -> int:
        """Return the index of the token that owns the fraction 0.stream."""
        return self._locate_offset(FULL_INTERVAL.get_offset(stream), FULL_INTERVAL.width)

    def get_surprisal(self, token: int) -> float | None:
        """Return -log2 of the probability of `token`, or None if it is 0. The format must not depend on a float."""
        _, start, stop, total = self.find_span(SpanQuery(token))
        return math.log2(total / (stop - start)) if stop else None

    def _locate_offset(self, offset: int, width: int) -> int:
        """Return the index of the token that owns `offset` in an interval of `width`."""
        weight = ((offset + 1) * self.cumulative_weights.item(-1) - 1) // width
        return int(self.cumulative_weights.searchsorted(weight, "right")) - 1


def build_stream_query(interval: Interval, stream: bytes) -> SpanQuery:
    """Return the query for the token whose part of `interval` holds the fraction 0.stream."""
    return SpanQuery(0, interval.get_offset(stream), interval.width)
