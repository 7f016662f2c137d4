"""Kernels that turn sparse biases into dense ones, and scores into top-p distributions and the spans in them.

A program covers CHUNK tokens of one row, or one whole row. A token's level is its index into the exp table.
"""

# Triton reads a kernel's annotations as its own types, so pointers and tensors have none.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-untyped-decorators

import triton
import triton.language as tl

from shadowpost.engine.model import distribution, fixed_point
from shadowpost.engine.model.gpu.primitives import columns, formulas, load_field, wait_for_producer

EXP_TABLE_SIZE = tl.constexpr(fixed_point.EXP_TABLE_SIZE)  # also the level of a banned token
LEVEL_BLOCK = tl.constexpr(triton.next_power_of_2(fixed_point.EXP_TABLE_SIZE))
BANNED_BIAS = tl.constexpr(fixed_point.BANNED_BIAS)
MASKED_SCORE = tl.constexpr(fixed_point.MASKED_SCORE)
MAX_BIAS_ENTRIES = tl.constexpr(distribution.MAX_BIAS_ENTRIES)
RESULT_WIDTH = tl.constexpr(5)  # the four fields of a `TokenSpan`, and how many levels top-p keeps


@triton.jit
def _store_entries(biases, entries, count, classes, allowed_classes, CHUNK: tl.constexpr):
    """Store those of `count` entries that are in this program's chunk and not banned, after all earlier stores."""
    indices = tl.arange(0, MAX_BIAS_ENTRIES)
    packed = tl.load(entries + indices, indices < count, 0)
    tokens = packed & 0xFFFF
    mask = (indices < count) & (tokens // CHUNK == tl.program_id(1))
    mask &= formulas.is_allowed(allowed_classes, tl.load(classes + tokens, mask, 0).to(tl.int32))
    tl.debug_barrier()
    tl.store(biases + tokens, (packed >> 16).to(tl.int16), mask)


@triton.jit
def expand_biases(
    fields, entries, classes, biases, max_scores, histograms,
    VOCABULARY: tl.constexpr, CHUNK: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Write each row's dense bias, and reset the maximum and the histogram that later kernels accumulate."""
    row, tokens = tl.program_id(0), tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)
    biases, entries = biases + row * VOCABULARY, entries + load_field(fields, row, columns.FIRST_ENTRY)
    allowed_classes = load_field(fields, row, columns.ALLOWED_CLASSES).to(tl.int32)
    boost_count = load_field(fields, row, columns.BOOST_COUNT)
    override_count = load_field(fields, row, columns.OVERRIDE_COUNT)
    is_allowed = formulas.is_allowed(allowed_classes, tl.load(classes + tokens).to(tl.int32))
    wait_for_producer(PDL)
    tl.store(biases + tokens, tl.where(is_allowed, 0, BANNED_BIAS).to(tl.int16))
    _store_entries(biases, entries, boost_count, classes, allowed_classes, CHUNK)
    _store_entries(biases, entries + boost_count, override_count, classes, allowed_classes, CHUNK)
    if tl.program_id(1) == 0:
        levels = tl.arange(0, LEVEL_BLOCK)
        tl.store(histograms + row * EXP_TABLE_SIZE + levels, 0, levels < EXP_TABLE_SIZE)
        tl.store(max_scores + row, MASKED_SCORE)


@triton.jit
def count_levels(
    scores, max_scores, biases, fields, levels, histograms,
    VOCABULARY: tl.constexpr, CHUNK: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Compute each token's level, and each row's histogram of levels."""
    row = tl.program_id(0)
    offsets = row * VOCABULARY + tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)
    inverse_temperature = load_field(fields, row, columns.INVERSE_TEMPERATURE)
    wait_for_producer(PDL)
    level = formulas.get_token_exp_index(tl.load(max_scores + row), tl.load(scores + offsets), inverse_temperature).to(
        tl.int32
    )
    level = tl.where(tl.load(biases + offsets) == BANNED_BIAS, EXP_TABLE_SIZE, level)
    tl.store(levels + offsets, level.to(tl.int16))
    histogram = histograms + row * EXP_TABLE_SIZE
    tl.atomic_add(histogram + level, tl.full((CHUNK,), 1, tl.int32), level < EXP_TABLE_SIZE - 1, sem="relaxed")
    # The clipped last level can hold most tokens, so it gets one atomic operation for the whole chunk.
    tl.atomic_add(histogram + EXP_TABLE_SIZE - 1, tl.sum((level == EXP_TABLE_SIZE - 1).to(tl.int32)), sem="relaxed")


@triton.jit
def count_kept_levels(histograms, fields, exponentials, results, PDL: tl.constexpr):
    """Apply top-p."""
    row, levels = tl.program_id(0), tl.arange(0, LEVEL_BLOCK)
    mask, top_p = levels < EXP_TABLE_SIZE, load_field(fields, row, columns.TOP_P)
    weights = tl.load(exponentials + levels, mask, 0).to(tl.int64)
    wait_for_producer(PDL)
    masses = weights * tl.load(histograms + row * EXP_TABLE_SIZE + levels, mask, 0)
    is_kept = formulas.is_within_top_p(tl.cumsum(masses, 0) - masses, tl.sum(masses), top_p)
    tl.store(results + (row + 1) * RESULT_WIDTH - 1, tl.sum((is_kept & mask).to(tl.int64)))


@triton.jit
def _load_weights(levels, results, exponentials, row, chunk, VOCABULARY: tl.constexpr, CHUNK: tl.constexpr):
    """Return the weights of a chunk's tokens. They are positive in the distribution, and zero outside it."""
    level = tl.load(levels + row * VOCABULARY + chunk * CHUNK + tl.arange(0, CHUNK)).to(tl.int32)
    kept_count = tl.load(results + (row + 1) * RESULT_WIDTH - 1).to(tl.int32)
    return tl.load(exponentials + level, level < kept_count, 0).to(tl.int64)


@triton.jit
def sum_chunks(
    levels, results, exponentials, chunk_masses, VOCABULARY: tl.constexpr, CHUNK: tl.constexpr, PDL: tl.constexpr
):
    row, chunk = tl.program_id(0), tl.program_id(1)
    wait_for_producer(PDL)
    weights = _load_weights(levels, results, exponentials, row, chunk, VOCABULARY, CHUNK)
    tl.store(chunk_masses + row * (VOCABULARY // CHUNK) + chunk, tl.sum(weights))


@triton.jit
def _count_preceding(ends, total, offset, width):
    """Return how many of `ends` satisfy end * width < (offset + 1) * total, which is compared in 128 bits."""
    left, right, factor = ends.to(tl.uint64), total.to(tl.uint64), offset + 1
    left_high, right_high = tl.umulhi(left, tl.broadcast_to(width, left.shape)), tl.umulhi(right, factor)
    is_less = (left_high < right_high) | ((left_high == right_high) & (left * width < right * factor))
    return tl.sum(is_less.to(tl.int32))


@triton.jit
def find_spans(
    levels, results, exponentials, chunk_masses, fields,
    VOCABULARY: tl.constexpr, CHUNK: tl.constexpr, CHUNK_BLOCK: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Answer each row's `SpanQuery` as `TokenDistribution.find_span` does: find the chunk, and then the token."""
    row, chunks, indices = tl.program_id(0), tl.arange(0, CHUNK_BLOCK), tl.arange(0, CHUNK)
    token = load_field(fields, row, columns.QUERY_TOKEN).to(tl.int32)
    offset = load_field(fields, row, columns.QUERY_OFFSET).to(tl.uint64, bitcast=True)
    width = load_field(fields, row, columns.QUERY_WIDTH).to(tl.uint64, bitcast=True)
    wait_for_producer(PDL)
    masses = tl.load(chunk_masses + row * (VOCABULARY // CHUNK) + chunks, chunks < VOCABULARY // CHUNK, 0)
    total = tl.sum(masses)
    chunk = tl.where(width == 0, token // CHUNK, _count_preceding(tl.cumsum(masses, 0), total, offset, width))
    chunk = tl.minimum(chunk, VOCABULARY // CHUNK - 1)  # keeps the loads in bounds for an invalid query
    mass_before = tl.sum(tl.where(chunks < chunk, masses, 0))
    weights = _load_weights(levels, results, exponentials, row, chunk, VOCABULARY, CHUNK)
    ends = mass_before + tl.cumsum(weights, 0)
    index = tl.where(width == 0, token - chunk * CHUNK, _count_preceding(ends, total, offset, width))
    weight = tl.sum(tl.where(indices == index, weights, 0))
    stop = tl.sum(tl.where((indices == index) & (weights > 0), ends, 0))
    tl.store(results + row * RESULT_WIDTH, chunk * CHUNK + index)
    tl.store(results + row * RESULT_WIDTH + 1, stop - weight)
    tl.store(results + row * RESULT_WIDTH + 2, stop)
    tl.store(results + row * RESULT_WIDTH + 3, total)
