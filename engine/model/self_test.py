"""The start-up test. No device is used before its outputs for a fixed text match the suite's digests."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shadowpost.engine.model.batch import OutputType, TokenInput, build_token_input, pack_slot_mapping
from shadowpost.engine.model.distribution import (
    ALL_CLASSES,
    BIAS_ENTRY,
    MAX_BIAS_ENTRIES,
    LogitBias,
    SamplingParams,
    SpanQuery,
    TokenDistribution,
    TokenSpan,
)
from shadowpost.engine.model.errors import DeviceMismatchError
from shadowpost.engine.model.fixed_point import MAX_POSITIONS
from shadowpost.engine.model.llama import LlamaModel

SHORT_PROBE_TOKENS = 11
SHORT_PROBE_STEP_SIZE = 9  # more rows than one tile of the CPU has, and then fewer
DISTRIBUTION_INTERVAL = 5  # one position in this many returns a distribution, and the others a span


class SelfTestDigests(NamedTuple):
    """The expected digests of a model's outputs to the probe."""

    short: str  # of its first SHORT_PROBE_TOKENS positions
    full: str  # of all MAX_POSITIONS


class SelfTestProbe:
    """A fixed text, with another bias, sampling and query at each position. Its outputs depend on no batching."""

    def __init__(self, model: LlamaModel, token_count: int) -> None:
        self._model, self._token_count = model, token_count
        self._slots = np.arange(token_count, 0, -1, dtype=np.int32)

    def compute_outputs(self, step_size: int | None = None) -> list[bytes]:
        """Feed the whole text, and return a hash of the output at each position."""
        slot_mapping = pack_slot_mapping(self._slots)
        inputs = [self._build_input(position, slot_mapping) for position in range(self._token_count)]
        return list(map(_hash_output, self._model.run_steps(inputs, step_size)))

    def recompute_outputs(self, positions: Sequence[int]) -> list[bytes]:
        """After `compute_outputs`, feed the tokens at `positions` again in one step, each into an empty slot."""
        empty_slots = np.arange(len(positions), dtype=np.int32) + self._token_count + 1
        inputs = [
            self._build_input(position, pack_slot_mapping(np.append(self._slots[:position], slot)))
            for position, slot in zip(positions, empty_slots, strict=True)
        ]
        outputs = self._model.run_step(inputs)
        self._model.erase_slots(empty_slots)
        return list(map(_hash_output, outputs))

    def erase_slots(self) -> None:
        self._model.erase_slots(self._slots)

    def _build_input(self, position: int, slot_mapping: bytes) -> TokenInput:
        def get_token(index: int) -> int:
            return (7919 * index + 100) % self._model.config.vocab_size

        def pack_entries(first: int, count: int) -> bytes:
            tokens = map(get_token, range(first, first + count))
            return b"".join(BIAS_ENTRY.pack(token, (token + first) * 31 % 2048 - 1024) for token in tokens)

        boosts = pack_entries(position, (MAX_BIAS_ENTRIES, 0, 90)[position % 3])
        overrides = pack_entries(position + 40, (3, 0, 70, MAX_BIAS_ENTRIES)[position % 4])
        bias = LogitBias(ALL_CLASSES & ~(1 << position % 9), boosts, overrides)
        sampling = SamplingParams(240 + position % 64, 1024 - 9 * (position % 13))
        width = (1 << 63) | position * 0x9E3779B97F4A7C15 % (1 << 64)
        request: SpanQuery | OutputType = SpanQuery(0, width * (position * 37 % 101) // 101, width)
        if position % DISTRIBUTION_INTERVAL < 2:
            request = (
                SpanQuery(get_token(position + 1)) if position % DISTRIBUTION_INTERVAL else OutputType.DISTRIBUTION
            )
        return build_token_input(get_token(position), position, slot_mapping, sampling, bias, request)


def _hash_output(output: TokenDistribution | TokenSpan) -> bytes:
    return hashlib.sha256(b"".join(np.asarray(part, "<i8").tobytes() for part in output)).digest()


def compute_digest(outputs: Sequence[bytes]) -> str:
    return hashlib.sha256(b"".join(outputs)).hexdigest()


def compute_digests(model: LlamaModel) -> SelfTestDigests:
    """Return the digests that `model` gives. On the CPU, these define the expected ones."""
    probe = SelfTestProbe(model, MAX_POSITIONS)
    outputs = probe.compute_outputs()
    probe.erase_slots()
    return SelfTestDigests(compute_digest(outputs[:SHORT_PROBE_TOKENS]), compute_digest(outputs))


def run_self_test(model: LlamaModel, expected: SelfTestDigests) -> None:
    """Raise `DeviceMismatchError` unless `model` gives the `expected` outputs. Its cache must be unused.

    A device with kernels for several batch sizes runs each of them, at positions up to the longest context.
    """
    device = model.backend
    if not device.batch_sizes:
        probe = SelfTestProbe(model, SHORT_PROBE_TOKENS)
        outputs = probe.compute_outputs(SHORT_PROBE_STEP_SIZE)
        _require_equal(compute_digest(outputs) == expected.short, model, "the probe")
    else:
        probe = SelfTestProbe(model, MAX_POSITIONS)
        outputs = probe.compute_outputs()
        _require_equal(compute_digest(outputs) == expected.full, model, "the probe")
        for row_count in device.batch_sizes:
            positions = np.linspace(0, MAX_POSITIONS - 1, row_count, dtype=int).tolist()
            is_equal = probe.recompute_outputs(positions) == [outputs[position] for position in positions]
            _require_equal(is_equal, model, f"a batch of {row_count} rows")
    probe.erase_slots()


def _require_equal(is_equal: bool, model: LlamaModel, subject: str) -> None:
    if not is_equal:
        raise DeviceMismatchError(
            f"The device {model.backend.name} failed the model's known-answer test on {subject}, "
            "so no other machine could read what it writes.",
            "Please report it, with the versions of Numba, PyTorch and Triton.",
        )
