"""Kernels that embed and quantise rows, and the matrix products with what follows each of them fused in.

The row count is a multiple of TILE_ROWS and the output count of TILE_OUTPUTS, so products need no output mask.
"""

# Triton reads a kernel's annotations as its own types, so pointers and tensors have none.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-untyped-decorators

import triton
import triton.language as tl

from shadowpost.engine.model import fixed_point
from shadowpost.engine.model.gpu.primitives import (
    columns,
    formulas,
    load_field,
    prefetch_lines,
    split_columns,
    store_planes,
    wait_for_producer,
)

HEAD_DIM = tl.constexpr(fixed_point.HEAD_DIM)
HALF_HEAD = tl.constexpr(fixed_point.HEAD_DIM // 2)


@triton.jit
def embed_tokens(weights, weight_scales, fields, residual, WIDTH: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr):
    row, indices = tl.program_id(0), tl.arange(0, BLOCK)
    wait_for_producer(PDL)
    token = load_field(fields, row, columns.TOKEN)
    weight = tl.load(weights + token * WIDTH + indices, indices < WIDTH, 0).to(tl.int64)
    tl.store(
        residual + row * WIDTH + indices,
        formulas.dequantize_embedding(weight, tl.load(weight_scales + token)),
        indices < WIDTH,
    )


@triton.jit
def quantize_rows(values, norm_weights, planes, scales, WIDTH: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr):
    """Quantise each row into two int8 planes and a scale. Apply RMS normalisation, unless `norm_weights` is None."""
    row, indices = tl.program_id(0), tl.arange(0, BLOCK)
    mask = indices < WIDTH
    if norm_weights is not None:
        norm_weight = tl.load(norm_weights + indices, mask, 0)
    wait_for_producer(PDL)
    x = tl.load(values + row * WIDTH + indices, mask, 0)
    if norm_weights is not None:
        square_sum = tl.sum(formulas.square_residual(x))
        x *= norm_weight
    scale = formulas.compute_scale(tl.max(tl.abs(x)))
    store_planes(
        planes + 2 * row * WIDTH + indices, formulas.quantize_activation(x, formulas.invert_scale(scale)), WIDTH, mask
    )
    if norm_weights is not None:
        scale = formulas.apply_rms_norm(scale, square_sum, WIDTH)
    tl.store(scales + row, scale)


@triton.jit
def _get_rows(TILE_ROWS: tl.constexpr):
    return (tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS))[None, :]


@triton.jit
def _multiply_tile(
    planes, scales, weights, weight_scales, outputs, INPUTS: tl.constexpr, PREFETCH_LINES: tl.constexpr,
    TILE_ROWS: tl.constexpr, TILE_INPUTS: tl.constexpr, SPLITS: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Wait for the previous kernel, and return the rescaled product as int64 [output, row].

    Each plane's int32 sum is exact for INPUTS up to 133,000.
    """
    if PDL and PREFETCH_LINES > 0:
        lines = tl.minimum(tl.arange(0, PREFETCH_LINES) * 128, INPUTS - 1)
        prefetch_lines(weights + outputs[:, None] * INPUTS + lines[None, :])
    weight_scale = tl.load(weight_scales + outputs)
    wait_for_producer(PDL)
    scale = tl.load(scales + _get_rows(TILE_ROWS))
    row_planes = tl.program_id(0) * 2 * TILE_ROWS + tl.arange(0, 2 * TILE_ROWS)  # 2 * row + plane
    if SPLITS == 1:
        sums = tl.zeros((outputs.shape[0], 2 * TILE_ROWS), tl.int32)
        for start in range(0, INPUTS, TILE_INPUTS):
            inputs = start + tl.arange(0, TILE_INPUTS)
            left = tl.load(weights + outputs[:, None] * INPUTS + inputs[None, :], inputs[None, :] < INPUTS, 0)
            right = tl.load(planes + row_planes[None, :] * INPUTS + inputs[:, None], inputs[:, None] < INPUTS, 0)
            sums = tl.dot(left, right, sums, out_dtype=tl.int32)
    else:  # the warps of one program share the inputs, which shortens the dependency chain at small row counts
        partial_sums = tl.zeros((SPLITS, outputs.shape[0], 2 * TILE_ROWS), tl.int32)
        for start in range(0, INPUTS, SPLITS * TILE_INPUTS):
            split_starts = start + tl.arange(0, SPLITS)[:, None, None] * TILE_INPUTS
            left_inputs = split_starts + tl.arange(0, TILE_INPUTS)[None, None, :]
            right_inputs = split_starts + tl.arange(0, TILE_INPUTS)[None, :, None]
            left = tl.load(weights + outputs[None, :, None] * INPUTS + left_inputs, left_inputs < INPUTS, 0)
            right = tl.load(planes + row_planes[None, None, :] * INPUTS + right_inputs, right_inputs < INPUTS, 0)
            partial_sums = tl.dot(left, right, partial_sums, out_dtype=tl.int32)
        sums = tl.sum(partial_sums, 0)
    high, low = split_columns(sums)
    # `Weights` guarantees that the whole sum fits 32 bits, so a wrap-around on the way cancels out.
    return formulas.rescale_sum((high * 128 + low).to(tl.int64), weight_scale[:, None], scale)


@triton.jit
def _index_pairs(TILE_OUTPUTS: tl.constexpr):
    """Return each tile output's pair index and member (0 or 1). Members are 8 apart, so one thread holds both."""
    indices = tl.arange(0, TILE_OUTPUTS)
    return tl.program_id(1) * (TILE_OUTPUTS // 2) + indices // 16 * 8 + indices % 8, indices // 8 % 2


@triton.jit
def _split_pairs(tile):
    members_last = tl.permute(tl.reshape(tile, (tile.shape[0] // 16, 2, 8, tile.shape[1])), (0, 2, 3, 1))
    return tl.split(tl.reshape(members_last, (tile.shape[0] // 2, tile.shape[1], 2)))


@triton.jit
def add_product(
    planes, scales, weights, weight_scales, residual,
    OUTPUTS: tl.constexpr, INPUTS: tl.constexpr, PREFETCH_LINES: tl.constexpr, TILE_OUTPUTS: tl.constexpr,
    TILE_ROWS: tl.constexpr, TILE_INPUTS: tl.constexpr, SPLITS: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    outputs = tl.program_id(1) * TILE_OUTPUTS + tl.arange(0, TILE_OUTPUTS)
    y = _multiply_tile(
        planes, scales, weights, weight_scales, outputs, INPUTS, PREFETCH_LINES, TILE_ROWS, TILE_INPUTS, SPLITS, PDL
    )
    pointers = residual + _get_rows(TILE_ROWS) * OUTPUTS + outputs[:, None]
    tl.store(pointers, formulas.add_residual(tl.load(pointers), y))


@triton.jit
def project_heads(
    planes, scales, weights, weight_scales, fields, slots, cosines, sines, queries, cache,
    KV_HEADS: tl.constexpr, CACHE_CELLS: tl.constexpr,
    OUTPUTS: tl.constexpr, INPUTS: tl.constexpr, PREFETCH_LINES: tl.constexpr, TILE_OUTPUTS: tl.constexpr,
    TILE_ROWS: tl.constexpr, TILE_INPUTS: tl.constexpr, SPLITS: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Compute queries, keys and values, rotate the first two, and store each head as two int8 planes.

    A tile lies within one head. A value needs 16 bits, so it is stored as 256 * high + low + 128.
    """
    HEADS: tl.constexpr = OUTPUTS // HEAD_DIM - 2 * KV_HEADS
    rows, head = _get_rows(TILE_ROWS), tl.program_id(1) * TILE_OUTPUTS // HEAD_DIM
    pairs, members = _index_pairs(TILE_OUTPUTS)
    outputs = head * HEAD_DIM + members * HALF_HEAD + pairs % HALF_HEAD
    coordinates = (tl.program_id(1) * (TILE_OUTPUTS // 2) % HALF_HEAD + tl.arange(0, TILE_OUTPUTS // 2))[:, None]
    position = load_field(fields, rows, columns.POSITION).to(tl.int32)
    slot = tl.load(slots + rows * formulas.MAX_POSITIONS + position)
    cos = tl.load(cosines + position * HALF_HEAD + coordinates)
    sin = tl.load(sines + position * HALF_HEAD + coordinates)
    y = _multiply_tile(
        planes, scales, weights, weight_scales, outputs, INPUTS, PREFETCH_LINES, TILE_ROWS, TILE_INPUTS, SPLITS, PDL
    )
    first, second = _split_pairs(y)
    if head < HEADS:
        pointers = queries + (rows * HEADS + head) * 2 * HEAD_DIM + coordinates
    else:
        pointers = cache + ((head - HEADS).to(tl.int64) * CACHE_CELLS + slot) * 2 * HEAD_DIM + coordinates
    if head < HEADS + KV_HEADS:
        store_planes(pointers, formulas.apply_rope(first, -second, cos, sin).to(tl.int32), HEAD_DIM, None)
        store_planes(pointers + HALF_HEAD, formulas.apply_rope(second, first, cos, sin).to(tl.int32), HEAD_DIM, None)
    else:
        _store_value_planes(pointers, formulas.quantize_value(first).to(tl.int32))
        _store_value_planes(pointers + HALF_HEAD, formulas.quantize_value(second).to(tl.int32))


@triton.jit
def _store_value_planes(pointers, values):
    tl.store(pointers, (values >> 8).to(tl.int8))
    tl.store(pointers + HEAD_DIM, ((values & 255) - 128).to(tl.int8))


@triton.jit
def project_gate(
    planes, scales, weights, weight_scales, sigmoids, output,
    OUTPUTS: tl.constexpr, INPUTS: tl.constexpr, PREFETCH_LINES: tl.constexpr, TILE_OUTPUTS: tl.constexpr,
    TILE_ROWS: tl.constexpr, TILE_INPUTS: tl.constexpr, SPLITS: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Compute the gate and up products, and apply SwiGLU."""
    pairs, members = _index_pairs(TILE_OUTPUTS)
    outputs = members * (OUTPUTS // 2) + pairs
    y = _multiply_tile(
        planes, scales, weights, weight_scales, outputs, INPUTS, PREFETCH_LINES, TILE_ROWS, TILE_INPUTS, SPLITS, PDL
    )
    gate, up = _split_pairs(y)
    sigmoid = tl.load(sigmoids + formulas.get_sigmoid_index(gate).to(tl.int32))
    indices = (tl.program_id(1) * (TILE_OUTPUTS // 2) + tl.arange(0, TILE_OUTPUTS // 2))[:, None]
    tl.store(output + _get_rows(TILE_ROWS) * (OUTPUTS // 2) + indices, formulas.apply_swiglu(gate, sigmoid, up))


@triton.jit
def score_tokens(
    planes, scales, weights, weight_scales, biases, scores, max_scores,
    OUTPUTS: tl.constexpr, INPUTS: tl.constexpr, PREFETCH_LINES: tl.constexpr, TILE_OUTPUTS: tl.constexpr,
    TILE_ROWS: tl.constexpr, TILE_INPUTS: tl.constexpr, SPLITS: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Compute the biased logits, and each row's maximum of them."""
    outputs, rows = tl.program_id(1) * TILE_OUTPUTS + tl.arange(0, TILE_OUTPUTS), _get_rows(TILE_ROWS)
    logits = _multiply_tile(
        planes, scales, weights, weight_scales, outputs, INPUTS, PREFETCH_LINES, TILE_ROWS, TILE_INPUTS, SPLITS, PDL
    )
    offsets = rows * OUTPUTS + outputs[:, None]
    score = formulas.add_bias(logits, tl.load(biases + offsets).to(tl.int64))
    tl.store(scores + offsets, score)
    tl.atomic_max(max_scores + rows, tl.max(score, 0, keep_dims=True), sem="relaxed")
