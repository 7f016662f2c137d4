"""The input of one step of the model, packed so that the host does little work for each token."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from shadowpost.engine.model.distribution import BIAS_ENTRY, LogitBias, SamplingParams, SpanQuery
from shadowpost.engine.model.fixed_point import MAX_POSITIONS

Array = Any  # a NumPy array on the host, or a device's own type

# The columns of `Batch.fields`. The query's offset and width are unsigned.
TOKEN, POSITION, INVERSE_TEMPERATURE, TOP_P, ALLOWED_CLASSES, BOOST_COUNT, OVERRIDE_COUNT = range(7)
QUERY_TOKEN, QUERY_OFFSET, QUERY_WIDTH, FIRST_ENTRY, FIELD_COUNT = range(7, 12)

_pack_fields = struct.Struct("=8q2Q8x").pack
_ENTRY_BYTES = BIAS_ENTRY.size


class OutputType(IntEnum):
    """What a `TokenInput` returns about the next token. A batch is sorted in this order."""

    DISTRIBUTION = 0
    SPAN = 1
    NONE = 2


_SPAN = OutputType.SPAN  # an enum's attributes are slow to read

TokenInput = tuple[OutputType, bytes, bytes, bytes]
"""One token to feed, from `build_token_input`: its output type, packed fields, slot mapping and bias entries."""


class Batch(NamedTuple):
    """Tokens of any sequences, at any positions. A slot of the cache holds one token's keys and values."""

    fields: Array  # int64 [row, FIELD_COUNT]
    slot_mapping: Array  # int32 [row, MAX_POSITIONS]: the slot of each position of the row's sequence
    bias_entries: Array  # int16 [entry, 2]: for each row, its boosts and then its overrides
    distribution_count: int  # the first rows return distributions
    span_count: int  # the next rows return spans


def pack_slot_mapping(slots: np.ndarray) -> bytes:
    """Pack the slot of each position of a sequence. Unused positions point to the scratch slot, 0."""
    return slots[:MAX_POSITIONS].astype(np.int32).tobytes().ljust(4 * MAX_POSITIONS, b"\0")


def build_token_input(
    token: int,
    position: int,
    slot_mapping: bytes,
    sampling: SamplingParams,
    bias: LogitBias,
    request: SpanQuery | OutputType,
) -> TokenInput:
    """Feed `token` at `position` of `slot_mapping`. A `SpanQuery` as the `request` returns a span."""
    if isinstance(request, SpanQuery):
        output_type, (query_token, offset, width) = _SPAN, request
    else:
        output_type, query_token, offset, width = request, 0, 0, 0
    boosts, overrides, (inverse_temperature, top_p) = bias.boosts, bias.overrides, sampling
    fields = _pack_fields(
        token, position, inverse_temperature, top_p, bias.allowed_classes,
        len(boosts) // _ENTRY_BYTES, len(overrides) // _ENTRY_BYTES, query_token, offset, width,
    )  # fmt: skip
    return output_type, fields, slot_mapping, boosts + overrides


def build_batch(inputs: Sequence[TokenInput]) -> Batch:
    """Join `inputs`, which must be sorted by output type."""
    output_types, *parts = zip(*inputs, strict=True)
    packed_fields, slot_mappings, entries = map(bytearray().join, parts)
    fields = np.frombuffer(packed_fields, np.int64).reshape(-1, FIELD_COUNT)
    fields[1:, FIRST_ENTRY] = (fields[:-1, BOOST_COUNT] + fields[:-1, OVERRIDE_COUNT]).cumsum()
    return Batch(
        fields,
        np.frombuffer(slot_mappings, np.int32).reshape(-1, MAX_POSITIONS),
        np.frombuffer(entries, np.int16).reshape(-1, 2),
        output_types.count(OutputType.DISTRIBUTION),
        output_types.count(OutputType.SPAN),
    )
