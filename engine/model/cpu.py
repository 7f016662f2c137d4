"""The model's operations as loops, which Numba compiles on first use and keeps on disk."""

import math
import mmap
import os
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba import int64, prange
from numpy import ndarray

from shadowpost.engine.model import fixed_point as a
from shadowpost.engine.model.batch import (
    ALLOWED_CLASSES,
    BOOST_COUNT,
    FIRST_ENTRY,
    INVERSE_TEMPERATURE,
    OVERRIDE_COUNT,
    POSITION,
    QUERY_TOKEN,
    QUERY_WIDTH,
    TOKEN,
    TOP_P,
    Batch,
)
from shadowpost.engine.model.distribution import SpanQuery, TokenDistribution, TokenSpan
from shadowpost.engine.model.fixed_point import EXP_TABLE_SIZE, HEAD_DIM
from shadowpost.engine.model.kernel_cache import create_compiler, get_kernel_directory
from shadowpost.engine.model.llama import QuantizedRows
from shadowpost.engine.model.simd import PANEL_WIDTH, SLOT_STRIDE, multiply_block, multiply_keys, multiply_values
from shadowpost.engine.model.weights import LANES, ModelConfig

# By default GNU OpenMP's idle threads spin for milliseconds, and beside a busy process a step can take a second.
os.environ.setdefault("GOMP_SPINCOUNT", "700")

_SOURCE_MODULES = "fixed_point", "batch", "cpu", "instruction_sets", "simd", "weights"
KERNEL_DIRECTORY = get_kernel_directory(*(f"shadowpost.engine.model.{name}" for name in _SOURCE_MODULES))
_jit_serial = create_compiler(KERNEL_DIRECTORY)
_jit_parallel = create_compiler(KERNEL_DIRECTORY, parallel={"prange": True, "numpy": False, "setitem": False})


@_jit_serial
def _quantize_row(x: ndarray, out: ndarray) -> Any:
    max_abs = 0
    for i in range(len(x)):
        max_abs = max(max_abs, abs(x[i]))
    scale = a.compute_scale(max_abs)
    inverse = a.invert_scale(scale)
    for i in range(len(x)):
        out[i] = a.quantize_activation(x[i], inverse)
    return scale


@_jit_serial
def _embed_tokens(blocks: ndarray, weight_scales: ndarray, tokens: ndarray, out: ndarray) -> None:
    for row, token in enumerate(tokens):
        for i in range(out.shape[1]):
            out[row, i] = a.dequantize_embedding(
                blocks[token // LANES, i // 2, token % LANES, i % 2], weight_scales[token]
            )


@_jit_serial
def _normalize_row(residual: ndarray, norm_weight: ndarray, out: ndarray) -> Any:
    x, square_sum = np.empty(len(norm_weight), np.int64), 0
    for i in range(len(x)):
        x[i] = residual[i] * norm_weight[i]
        square_sum += a.square_residual(residual[i])
    return a.apply_rms_norm(_quantize_row(x, out), square_sum, len(x))


@_jit_parallel
def _normalize_rows(residual: ndarray, norm_weight: ndarray, out: ndarray, scales: ndarray) -> None:
    for row in prange(len(residual)):
        scales[row] = _normalize_row(residual[row], norm_weight, out[row])


@_jit_serial
def _rescale_row(sums: ndarray, weight_scales: ndarray, scale: int, out: ndarray, accumulate: bool) -> None:
    for i in range(len(out)):
        y = a.rescale_sum(sums[i], weight_scales[i], scale)
        out[i] = a.add_residual(out[i], y) if accumulate else y


@_jit_serial
def _multiply_blocks(
    x: ndarray,
    scales: ndarray,
    blocks: ndarray,
    weight_scales: ndarray,
    out: ndarray,
    accumulate: bool,
    first: int,
    last: int,
) -> None:
    """Multiply by blocks `first` to `last` of each half of the matrix.

    A core reads two distant streams of memory a third faster than one. So the halves alternate, and the next block
    of both is prefetched throughout.
    """
    sums, half, size = np.empty((2, len(x) * PANEL_WIDTH), np.int32), len(blocks) // 2, blocks[0].size
    for start in range(first, last, PANEL_WIDTH // LANES):
        stop = min(start + PANEL_WIDTH // LANES, last)
        for i in range(start, stop):
            column, middle = (i - start) * LANES, size + size // 2
            multiply_block(x, blocks[i], sums[0, column:], size, size + half * size)
            multiply_block(x, blocks[half + i], sums[1, column:], middle, middle - half * size)
        for side in range(2):
            left, right = (side * half + start) * LANES, (side * half + stop) * LANES
            for row in range(len(x)):
                _rescale_row(
                    sums[side, row * PANEL_WIDTH :],
                    weight_scales[left:right],
                    scales[row],
                    out[row, left:right],
                    accumulate,
                )


@_jit_parallel
def _multiply_matrix(
    x: ndarray,
    scales: ndarray,
    blocks: ndarray,
    weight_scales: ndarray,
    out: ndarray,
    accumulate: bool,
    thread_count: int,
) -> None:
    half = len(blocks) // 2
    for thread in prange(thread_count):
        first, last = half * int64(thread) // thread_count, half * (int64(thread) + 1) // thread_count
        _multiply_blocks(x, scales, blocks, weight_scales, out, accumulate, first, last)


@_jit_serial
def _rotate_head(x: ndarray, cos: ndarray, sin: ndarray, out: ndarray) -> None:
    half = HEAD_DIM // 2
    for i in range(half):
        out[i] = a.apply_rope(x[i], -x[half + i], cos[i], sin[i])
        out[half + i] = a.apply_rope(x[half + i], x[i], cos[i], sin[i])


@_jit_serial
def _store_kv(qkv: ndarray, cache: ndarray, slot: int, cos: ndarray, sin: ndarray) -> None:
    kv_heads = cache.shape[1]
    for head in range(kv_heads):
        _rotate_head(qkv[head - 2 * kv_heads], cos, sin, cache[0, head, slot])
        for i in range(HEAD_DIM):
            cache[1, head, slot, i] = a.quantize_value(qkv[head - kv_heads, i])


@_jit_serial
def _attend_group(
    queries: ndarray, keys: ndarray, values: ndarray, slots: ndarray, position: int, lookup_tables: Any, out: ndarray
) -> None:
    """Compute attention for the heads of one token that share keys and values."""
    cos, sin, exp = lookup_tables
    slots = slots[: (position // SLOT_STRIDE + 1) * SLOT_STRIDE]
    query, sums = np.empty(HEAD_DIM, np.int16), np.empty(HEAD_DIM, np.int32)
    scores, probabilities = np.empty(len(slots), np.int32), np.zeros(len(slots), np.int16)
    for head in range(len(queries)):
        _rotate_head(queries[head], cos[position], sin[position], query)
        multiply_keys(query, keys, slots, scores)
        max_score, total = scores[0], 0
        for t in range(position + 1):
            max_score = max(max_score, scores[t])
        for t in range(position + 1):
            scores[t] = a.get_attention_exp_index(max_score, scores[t])
        for t in range(position + 1):
            scores[t] = exp[np.uint32(scores[t])]
            total += scores[t]
        inverse = np.int32(a.invert_attention_sum(total))
        for t in range(position + 1):
            probabilities[t] = a.normalize_attention_weight(scores[t], inverse)
        multiply_values(probabilities, values, slots, sums)
        for i in range(HEAD_DIM):
            out[head, i] = a.rescale_attention(int64(sums[i]))


@_jit_parallel
def _attend_rows(
    qkv: ndarray, cache: ndarray, positions: ndarray, slots: ndarray, cos: ndarray, sin: ndarray, exp: ndarray,
    out: ndarray, scales: ndarray,
) -> None:  # fmt: skip
    row_count, kv_heads = len(qkv), cache.shape[1]
    group_size = qkv.shape[1] // kv_heads - 2
    attention_output = np.empty((row_count, kv_heads, group_size, HEAD_DIM), np.int64)
    for row in prange(row_count):
        _store_kv(qkv[row], cache, slots[row, positions[row]], cos[positions[row]], sin[positions[row]])
    for task in prange(row_count * kv_heads):
        head, r = int64(task) // row_count, int64(task) % row_count
        queries, keys, values = qkv[r, head * group_size : (head + 1) * group_size], cache[0, head], cache[1, head]
        _attend_group(queries, keys, values, slots[r], positions[r], (cos, sin, exp), attention_output[r, head])
    for row in prange(row_count):
        scales[row] = _quantize_row(attention_output[row].reshape(-1), out[row])


@_jit_serial
def _swiglu_row(gate: ndarray, up: ndarray, sigmoid: ndarray, out: ndarray) -> Any:
    x = np.empty(len(gate), np.int64)
    for i in range(len(x)):
        x[i] = a.get_sigmoid_index(gate[i])
    for i in range(len(x)):
        x[i] = a.apply_swiglu(gate[i], sigmoid[np.uint64(x[i])], up[i])
    return _quantize_row(x, out)


@_jit_parallel
def _swiglu_rows(gate_up: ndarray, sigmoid: ndarray, out: ndarray, scales: ndarray) -> None:
    for row in prange(len(out)):
        scales[row] = _swiglu_row(gate_up[row, : out.shape[1]], gate_up[row, out.shape[1] :], sigmoid, out[row])


@_jit_serial
def _expand_bias(fields: ndarray, entries: ndarray, classes: ndarray) -> ndarray:
    bias, allowed_classes = np.empty(len(classes), np.int16), np.uint8(fields[ALLOWED_CLASSES])
    for i in range(len(bias)):
        bias[i] = 0 if a.is_allowed(allowed_classes, classes[i]) else a.BANNED_BIAS
    for i in range(fields[FIRST_ENTRY], fields[FIRST_ENTRY] + fields[BOOST_COUNT] + fields[OVERRIDE_COUNT]):
        token = np.uint16(entries[i, 0])
        if bias[token] != a.BANNED_BIAS:
            bias[token] = entries[i, 1]
    return bias


@_jit_serial
def _build_distribution(
    logits: ndarray, bias: ndarray, fields: ndarray, exp: ndarray, tokens: ndarray, cdf: ndarray
) -> int:
    max_score, inverse_temperature, top_p = a.MASKED_SCORE, fields[INVERSE_TEMPERATURE], fields[TOP_P]
    for i in range(len(logits)):
        max_score = max(max_score, a.add_bias(logits[i], bias[i]))
    exp_indices, counts = np.empty(len(logits), np.uint16), np.zeros(EXP_TABLE_SIZE + 1, np.int32)
    for i in range(len(logits)):
        exp_index = a.get_token_exp_index(max_score, a.add_bias(logits[i], bias[i]), inverse_temperature)
        exp_indices[i] = EXP_TABLE_SIZE if bias[i] == a.BANNED_BIAS else exp_index
    for i in range(len(logits)):
        counts[exp_indices[i]] += 1
    total = mass_above = kept_count = size = cdf[0] = 0
    for exp_index in range(EXP_TABLE_SIZE):
        total += counts[exp_index] * exp[exp_index]
    while kept_count < EXP_TABLE_SIZE and a.is_within_top_p(mass_above, total, top_p):
        mass_above += counts[kept_count] * exp[kept_count]
        kept_count += 1
    for i in range(len(logits)):
        if exp_indices[i] < kept_count:
            tokens[size], cdf[size + 1] = i, cdf[size] + exp[exp_indices[i]]
            size += 1
    return size


@_jit_parallel
def _build_distributions(
    logits: ndarray, fields: ndarray, entries: ndarray, classes: ndarray, exp: ndarray,
    tokens: ndarray, cdf: ndarray, sizes: ndarray,
) -> None:  # fmt: skip
    for row in prange(len(logits)):
        bias = _expand_bias(fields[row], entries, classes)
        sizes[row] = _build_distribution(logits[row], bias, fields[row], exp, tokens[row], cdf[row])


def _allocate_rows(count: int, width: int) -> QuantizedRows:
    return np.empty((count, width), np.int16), np.empty(count, np.int64)


BlockMatrix = tuple[ndarray, ndarray]  # the blocks of `weights`, and each output's scale


class NumbaBackend:
    name = "cpu"
    max_batch_tokens = 48
    cache_slot_count = 12288
    validation_interval_words = 4
    batch_sizes: Sequence[int] = ()
    needs_verification = False

    def __init__(self) -> None:
        self._thread_count = numba.get_num_threads()

    def upload_array(self, values: ndarray) -> ndarray:
        return values

    def upload_matrix(self, blocks: ndarray, weight_scales: ndarray) -> BlockMatrix:
        if len(blocks) % 2:
            raise ValueError(f"A matrix has {len(weight_scales)} outputs, which is not a multiple of {2 * LANES}.")
        return blocks, weight_scales

    def allocate_cache(self, config: ModelConfig) -> ndarray:
        dims = config.layer_count, 2, config.kv_head_count, self.cache_slot_count, HEAD_DIM
        # NumPy would ask for huge pages, and so commit the whole cache as soon as one slot is used.
        return np.frombuffer(mmap.mmap(-1, 2 * math.prod(dims)), np.int16).reshape(dims)

    def erase_slots(self, cache: ndarray, slots: ndarray) -> None:
        cache[:, :, :, slots] = 0

    def embed_tokens(self, matrix: BlockMatrix, batch: Batch) -> ndarray:
        out = np.empty((len(batch.fields), 2 * matrix[0].shape[1]), np.int64)
        _embed_tokens(*matrix, batch.fields[:, TOKEN].copy(), out)
        return out

    def apply_rms_norm(self, residual: ndarray, norm_weight: ndarray) -> QuantizedRows:
        rows = _allocate_rows(*residual.shape)
        _normalize_rows(residual, norm_weight, *rows)
        return rows

    def apply_linear(self, rows: QuantizedRows, matrix: BlockMatrix) -> ndarray:
        out = np.empty((len(rows[0]), len(matrix[1])), np.int64)
        _multiply_matrix(*rows, *matrix, out, False, self._thread_count)
        return out

    def add_linear(self, residual: ndarray, rows: QuantizedRows, matrix: BlockMatrix) -> ndarray:
        _multiply_matrix(*rows, *matrix, residual, True, self._thread_count)
        return residual

    def apply_attention(
        self,
        rows: QuantizedRows,
        qkv: BlockMatrix,
        cache: ndarray,
        batch: Batch,
        cos: ndarray,
        sin: ndarray,
        exp: ndarray,
    ) -> QuantizedRows:
        heads = self.apply_linear(rows, qkv).reshape(len(rows[0]), -1, HEAD_DIM)
        out = _allocate_rows(*rows[0].shape)
        _attend_rows(heads, cache, batch.fields[:, POSITION].copy(), batch.slot_mapping, cos, sin, exp, *out)
        return out

    def apply_swiglu(self, rows: QuantizedRows, gate_up: BlockMatrix, sigmoid: ndarray) -> QuantizedRows:
        out = _allocate_rows(len(rows[0]), len(gate_up[1]) // 2)
        _swiglu_rows(self.apply_linear(rows, gate_up), sigmoid, *out)
        return out

    def compute_distributions(
        self, rows: QuantizedRows, matrix: BlockMatrix, batch: Batch, classes: ndarray, exp: ndarray
    ) -> list[TokenDistribution]:
        """Return the distributions as views of one array for the whole step."""
        if not (count := batch.distribution_count + batch.span_count):
            return []
        logits, width = self.apply_linear((rows[0][:count], rows[1][:count]), matrix), len(classes)
        tokens, cdf = np.empty((count, width), np.int32), np.empty((count, width + 1), np.int64)
        _build_distributions(
            logits, batch.fields, batch.bias_entries, classes, exp, tokens, cdf, sizes := np.empty(count, np.int64)
        )
        return [TokenDistribution(tokens[i, :size], cdf[i, : size + 1]) for i, size in enumerate(sizes)]

    def run_batch(
        self, forward: Callable[[Batch], list[TokenDistribution]], batch: Batch
    ) -> list[TokenDistribution | TokenSpan]:
        queries = batch.fields.view(np.uint64)[:, QUERY_TOKEN : QUERY_WIDTH + 1].tolist()
        return [
            distribution.find_span(SpanQuery(*queries[row]))
            if row >= batch.distribution_count
            else TokenDistribution(distribution.tokens.copy(), distribution.cumulative_weights.copy())
            for row, distribution in enumerate(forward(batch))
        ]
