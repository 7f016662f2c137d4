"""The Llama architecture, in terms of a backend's operations."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from shadowpost.engine.model.batch import (
    Array,
    Batch,
    OutputType,
    TokenInput,
    build_batch,
    build_token_input,
    pack_slot_mapping,
)
from shadowpost.engine.model.distribution import LogitBias, SamplingParams, TokenDistribution, TokenSpan
from shadowpost.engine.model.weights import ModelConfig, Weights

QuantizedRows = tuple[Array, Array]  # quantised activations, and each row's scale
TokenOutput = Any  # by the input's `OutputType`: a `TokenDistribution`, a `TokenSpan` or None
MAX_VOCABULARY_SIZE = 1 << 16  # a bias entry has 16 bits for its token


class Backend(Protocol):
    """Loops and reductions around the formulas in `fixed_point`. Residuals are Q16."""

    name: str
    max_batch_tokens: int  # the most that one step may hold
    cache_slot_count: int
    validation_interval_words: int  # how often a growing message is filtered: more often where tokens cost more
    batch_sizes: Sequence[int]  # the row counts that have kernels of their own, which the start-up test must all run
    needs_verification: bool  # whether its output is computed a second time before it is used

    def upload_array(self, values: np.ndarray) -> Array: ...
    def upload_matrix(self, blocks: np.ndarray, weight_scales: np.ndarray) -> Array: ...
    def allocate_cache(self, config: ModelConfig) -> Array:
        """Return zeros, indexed [layer, keys or values, head, slot, coordinate]."""

    def erase_slots(self, cache: Array, slots: np.ndarray) -> None:
        """Zero `slots`, and every buffer that outlives a step and holds anything of its tokens."""

    def embed_tokens(self, matrix: Array, batch: Batch) -> Array: ...
    def apply_rms_norm(self, residual: Array, norm_weight: Array) -> QuantizedRows: ...
    def apply_attention(
        self, rows: QuantizedRows, qkv: Array, cache: Array, batch: Batch, cos: Array, sin: Array, exp: Array
    ) -> QuantizedRows: ...
    def apply_swiglu(self, rows: QuantizedRows, gate_up: Array, sigmoid: Array) -> QuantizedRows: ...
    def add_linear(self, residual: Array, rows: QuantizedRows, matrix: Array) -> Array: ...
    def compute_distributions(
        self, rows: QuantizedRows, matrix: Array, batch: Batch, classes: Array, exp: Array
    ) -> Array:
        """Compute the logits, and apply each row's bias, sampling and query. `run_batch` reads the result."""

    def run_batch(self, forward: Callable[[Batch], Array], batch: Batch) -> Sequence[TokenDistribution | TokenSpan]:
        """Call `forward` for a `batch` that is on the host. Return its distributions, and then its spans."""


class LlamaModel:
    """Slot 0 of the KV cache is scratch: padding points to it."""

    def __init__(self, weights: Weights, backend: Backend, token_classes: np.ndarray) -> None:
        """`token_classes` has a number from 0 to 7 for each token, by which `LogitBias.allowed_classes` bans it."""
        if weights.config.vocab_size > MAX_VOCABULARY_SIZE:
            raise ValueError(f"vocab_size={weights.config.vocab_size} exceeds {MAX_VOCABULARY_SIZE}.")
        self.config, self.backend = weights.config, backend
        self.kv_cache = backend.allocate_cache(self.config)
        arrays = weights.arrays | {"classes": token_classes.astype(np.uint8)}
        self.weights = {
            n: backend.upload_matrix(arrays.pop(n), arrays.pop(f"{n}.steps")) for n, _, _ in self.config.iter_matrices()
        }
        self.weights |= {name: backend.upload_array(values) for name, values in arrays.items()}

    def forward(self, batch: Batch) -> Array:
        ops, w = self.backend, self.weights
        residual = ops.embed_tokens(w["embedding"], batch)
        for i in range(self.config.layer_count):
            rows = ops.apply_rms_norm(residual, w[f"{i}.attention_gain"])
            rows = ops.apply_attention(rows, w[f"{i}.qkv"], self.kv_cache[i], batch, w["cos"], w["sin"], w["exp"])
            residual = ops.add_linear(residual, rows, w[f"{i}.out"])
            rows = ops.apply_swiglu(ops.apply_rms_norm(residual, w[f"{i}.mlp_gain"]), w[f"{i}.gate_up"], w["sigmoid"])
            residual = ops.add_linear(residual, rows, w[f"{i}.down"])
        rows = ops.apply_rms_norm(residual, w["final_gain"])
        return ops.compute_distributions(rows, w["embedding"], batch, w["classes"], w["exp"])

    def run_step(self, inputs: Sequence[TokenInput]) -> list[TokenOutput]:
        """Feed 1 to `backend.max_batch_tokens` inputs, and return the output of each."""
        output_types = [token_input[0] for token_input in inputs]
        order = sorted(range(len(inputs)), key=output_types.__getitem__)
        results = self.backend.run_batch(self.forward, build_batch([inputs[index] for index in order]))
        outputs: list[TokenOutput] = [None] * len(inputs)
        for index, result in zip(order, results, strict=False):
            outputs[index] = result
        return outputs

    def run_steps(self, inputs: Sequence[TokenInput], step_size: int | None = None) -> list[TokenOutput]:
        """Feed any number of inputs in order, `step_size` at a time. The default is the device's largest step."""
        size = step_size or self.backend.max_batch_tokens
        return [
            output for start in range(0, len(inputs), size) for output in self.run_step(inputs[start : start + size])
        ]

    def prefill_cache(self, tokens: Sequence[int], slots: np.ndarray) -> None:
        """Store the keys and values of `tokens` in `slots`, one slot for each token."""
        self.run_steps(build_prefill_inputs(tokens, pack_slot_mapping(slots)))

    def erase_slots(self, slots: np.ndarray) -> None:
        self.backend.erase_slots(self.kv_cache, slots)


def build_prefill_inputs(tokens: Sequence[int], slot_mapping: bytes) -> list[TokenInput]:
    """Return inputs that put `tokens` in the cache from position 0, and have no output."""
    sampling, bias = SamplingParams(0, 0), LogitBias()
    return [
        build_token_input(token, position, slot_mapping, sampling, bias, OutputType.NONE)
        for position, token in enumerate(tokens)
    ]
