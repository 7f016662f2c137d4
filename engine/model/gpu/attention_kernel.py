"""Paged attention on the int8 tensor cores. Both products fit 32 bits, so a wrap-around on the way cancels out."""

# Triton reads a kernel's annotations as its own types, so pointers and tensors have none.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-untyped-decorators
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl

from shadowpost.engine.model import fixed_point
from shadowpost.engine.model.gpu.primitives import (
    columns,
    formulas,
    load_field,
    prefetch_lines,
    split_columns,
    wait_for_producer,
)

HEAD_DIM = tl.constexpr(fixed_point.HEAD_DIM)
SLOT_BYTES = tl.constexpr(2 * fixed_point.HEAD_DIM)  # of one head: its high plane, and then its low plane
MAX_POSITIONS = tl.constexpr(fixed_point.MAX_POSITIONS)
MIN_SCORE = tl.constexpr(-(2**31))  # below every attention score


@triton.jit
def _locate_block(base, slots, start, position, BLOCK: tl.constexpr):
    """Return the addresses of BLOCK slots from `start`, as a column. Those after `position` repeat its slot."""
    return (base + tl.load(slots + tl.minimum(start + tl.arange(0, BLOCK), position)) * SLOT_BYTES)[:, None]


@triton.jit
def _mask_block(start, position, BLOCK: tl.constexpr):
    return (start + tl.arange(0, BLOCK) <= position)[:, None]


@triton.jit
def _score_block(keys, slots, query_planes, start, position, BLOCK: tl.constexpr):
    """Return int32 [position, head], with MIN_SCORE after `position`."""
    scores = tl.full((BLOCK, query_planes.shape[1] // 2), MIN_SCORE, tl.int32)
    if start <= position:
        pointers = _locate_block(keys, slots, start, position, BLOCK) + tl.arange(0, HEAD_DIM)[None, :]
        high_keys, low_keys = tl.load(pointers), tl.load(pointers + HEAD_DIM)
        sums = tl.dot(high_keys, query_planes, out_dtype=tl.int32) * 128
        high, low = split_columns(tl.dot(low_keys, query_planes, sums, out_dtype=tl.int32))
        scores = tl.where(_mask_block(start, position, BLOCK), high * 128 + low, MIN_SCORE)
    return scores


@triton.jit
def _exponentiate_block(scores, max_scores, exponentials, start, position):
    weights = tl.zeros_like(scores)
    if start <= position:
        exp_indices = formulas.get_attention_exp_index(max_scores.to(tl.int64), scores.to(tl.int64)).to(tl.int32)
        weights = tl.load(exponentials + exp_indices, _mask_block(start, position, scores.shape[0]), 0)
    return weights


@triton.jit
def _add_values(sums, prob_sums, values, slots, weights, inverses, start, position):
    """Add one block to `sums`, [value plane and coordinate, head and probability plane], and to `prob_sums`."""
    BLOCK: tl.constexpr = weights.shape[0]
    if start <= position:
        pointers = _locate_block(values, slots, start, position, BLOCK) + tl.arange(0, SLOT_BYTES)[None, :]
        value_planes = tl.load(pointers)
        probs = formulas.normalize_attention_weight(weights.to(tl.int64), inverses).to(tl.int32)
        # A probability is low - 256 * high. The high plane is negated, because +128 does not fit int8.
        prob_planes = tl.interleave(-((probs + 128) >> 8), probs).to(tl.int8)
        sums = tl.dot(tl.trans(value_planes), prob_planes, sums, out_dtype=tl.int32)
        prob_sums += probs
    return sums, prob_sums


@triton.jit
def attend_heads(
    queries, cache, fields, slots, exponentials, output,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, CACHE_CELLS: tl.constexpr, GROUP_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr, PREFETCH: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Attend for the query heads of one row that share a key-value head. GROUP_BLOCK is at least their number."""
    GROUP: tl.constexpr = HEADS // KV_HEADS
    kv_head, row = tl.program_id(1), tl.program_id(0)
    position, slots = load_field(fields, row, columns.POSITION).to(tl.int32), slots + row * MAX_POSITIONS
    keys = cache + kv_head.to(tl.int64) * CACHE_CELLS * SLOT_BYTES
    values = keys + KV_HEADS * CACHE_CELLS * SLOT_BYTES
    if PDL and PREFETCH:
        prefetch_lines(_locate_block(keys, slots, 0, position, MAX_POSITIONS))
        prefetch_lines(_locate_block(values, slots, 0, position, MAX_POSITIONS))
    wait_for_producer(PDL)
    first_head, head_planes = row * HEADS + kv_head * GROUP, tl.arange(0, 2 * GROUP_BLOCK)[None, :]
    query_offsets = first_head * SLOT_BYTES + head_planes * HEAD_DIM + tl.arange(0, HEAD_DIM)[:, None]
    query_planes = tl.load(queries + query_offsets, head_planes < 2 * GROUP, 0)

    scores, max_scores = (), tl.full((BLOCK, GROUP_BLOCK), MIN_SCORE, tl.int32)
    for index in tl.static_range(MAX_POSITIONS // BLOCK):
        scores += (_score_block(keys, slots, query_planes, index * BLOCK, position, BLOCK),)
        max_scores = tl.maximum(max_scores, scores[index])
    max_score = tl.max(max_scores, 0, keep_dims=True)

    weights, totals = (), tl.zeros((BLOCK, GROUP_BLOCK), tl.int64)
    for index in tl.static_range(MAX_POSITIONS // BLOCK):
        weights += (_exponentiate_block(scores[index], max_score, exponentials, index * BLOCK, position),)
        totals += weights[index]
    inverses = formulas.invert_attention_sum(tl.sum(totals, 0, keep_dims=True))

    sums, prob_sums = tl.zeros((SLOT_BYTES, 2 * GROUP_BLOCK), tl.int32), tl.zeros((BLOCK, GROUP_BLOCK), tl.int32)
    for index in tl.static_range(MAX_POSITIONS // BLOCK):
        sums, prob_sums = _add_values(sums, prob_sums, values, slots, weights[index], inverses, index * BLOCK, position)
    high, low = split_columns(sums)
    by_value_plane = tl.reshape(low - 256 * high, (2, HEAD_DIM, GROUP_BLOCK))
    plane_factors = tl.where(tl.arange(0, 2) == 0, 256, 1)[:, None, None]
    result = tl.sum(by_value_plane * plane_factors, 0) + 128 * tl.sum(prob_sums, 0, keep_dims=True)
    heads = tl.arange(0, GROUP_BLOCK)[None, :]
    pointers = output + (first_head + heads) * HEAD_DIM + tl.arange(0, HEAD_DIM)[:, None]
    tl.store(pointers, formulas.rescale_attention(result.to(tl.int64)), heads < GROUP)
