"""The CPU's integer products, as vector instructions that LLVM compiles for the host processor.

Numba's own loops reach less than half of this speed: they multiply in 32 bits, where processors can multiply smaller
numbers and add them in one instruction. The `emit_` functions take plain pointers, so tests compile them for other
processors too.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic

from shadowpost.engine.model.fixed_point import HEAD_DIM
from shadowpost.engine.model.instruction_sets import (
    I16,
    I32,
    Builder,
    CompileTarget,
    InstructionSet,
    Value,
    add_shuffles,
    call_intrinsic,
    load_vector,
    multiply_pairs,
    repeat_pair,
    select_instruction_set,
    shuffle_vectors,
)
from shadowpost.engine.model.weights import LANES

SLOT_STRIDE = 8  # keys that are multiplied together
PANEL_WIDTH = 16 * LANES  # outputs that are rescaled together, in a loop long enough for vector instructions

intrinsic: Callable[[Callable[..., Any]], Callable[..., None]] = _intrinsic  # callers leave out the first argument


def _get_slot_pointer(builder: Builder, cache: Value, slots: Value, index: Value) -> Value:
    slot = builder.sext(builder.load(builder.gep(slots, [index])), index.type)
    return builder.gep(cache, [builder.mul(slot, index.type(HEAD_DIM))])


def _store_vector(builder: Builder, vector: Value, pointer: Value) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def _emit_prefetch(builder: Builder, pointer: Value) -> None:
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


def _emit_tile(
    builder: Builder, isa: InstructionSet, x: Value, row_count: int, width: Value, block: Value, sums: Value,
    prefetch_pointers: Sequence[Value], prefetch_stride: Value,
) -> None:  # fmt: skip
    """Multiply `row_count` rows by `isa.output_count` outputs, with all accumulators in registers."""
    index, zeros = width.type, ir.VectorType(I32, isa.accumulator_lanes)(None)
    rows = [[cgutils.alloca_once_value(builder, zeros) for _ in range(isa.accumulator_count)] for _ in range(row_count)]
    with cgutils.for_range_slice(builder, index(0), width, index(isa.input_count)) as (i, _):
        for pointer in prefetch_pointers:
            _emit_prefetch(builder, builder.gep(pointer, [builder.mul(i, prefetch_stride)]))
        weights = isa.load_weights(builder, builder.gep(block, [builder.mul(i, index(LANES))]))
        for row, accumulators in enumerate(rows):
            activations = builder.gep(x, [builder.add(builder.mul(width, index(row)), i)])
            totals = isa.accumulate_products(builder, list(map(builder.load, accumulators)), weights, activations)
            for total, accumulator in zip(totals, accumulators, strict=True):
                builder.store(total, accumulator)
    for row, accumulators in enumerate(rows):
        _store_vector(
            builder,
            isa.reduce_sums(builder, list(map(builder.load, accumulators))),
            builder.gep(sums, [index(row * PANEL_WIDTH)]),
        )


def emit_block_product(
    builder: Builder, isa: InstructionSet, x: Value, height: Value, width: Value, block: Value, sums: Value,
    *prefetch_offsets: Value,
) -> None:  # fmt: skip
    """sums[r * PANEL_WIDTH + c] = the sum over i of x[r, i] * block[i // 2, c, i % 2]. `width` is a multiple of 8.

    Meanwhile, at an even rate, prefetch half a block from each of `prefetch_offsets`, in bytes from `block`.
    """
    index = width.type

    def divide_rounding_up(dividend: Value, divisor: Value) -> Value:
        return builder.udiv(builder.add(dividend, builder.sub(divisor, index(1))), divisor)

    stride = divide_rounding_up(index(LANES // 2), divide_rounding_up(height, index(isa.max_rows)))
    with (
        cgutils.for_range_slice(builder, index(0), height, index(isa.max_rows)) as (first_row, tile),
        cgutils.for_range_slice(builder, index(0), index(LANES), index(isa.output_count)) as (column, _),
    ):
        tile_x = builder.gep(x, [builder.mul(first_row, width)])
        tile_block = builder.gep(block, [builder.mul(column, index(2))])
        tile_sums = builder.gep(sums, [builder.add(builder.mul(first_row, index(PANEL_WIDTH)), column)])
        prefetched_bytes = builder.mul(tile, builder.mul(stride, width))
        pointers = [builder.gep(block, [builder.add(offset, prefetched_bytes)]) for offset in prefetch_offsets]
        *cases, done = (builder.append_basic_block() for _ in range(isa.max_rows + 1))
        switch = builder.switch(builder.sub(height, first_row), cases[-1])
        for row_count, case in enumerate(cases, 1):
            switch.add_case(index(row_count), case)
            builder.position_at_end(case)
            _emit_tile(builder, isa, tile_x, row_count, width, tile_block, tile_sums, pointers, stride)
            builder.branch(done)
        builder.position_at_end(done)


def _sum_each_vector(builder: Builder, vectors: list[Value]) -> Value:
    """Return the sums of 8 vectors of 8 lanes, as one vector. Each shuffle is one fast instruction on x86."""
    for left in [0, 8, 1, 9, 4, 12, 5, 13], [0, 1, 8, 9, 4, 5, 12, 13], [0, 1, 2, 3, 8, 9, 10, 11]:
        right = [i + (2 if len(vectors) > 2 else 4) for i in left]
        vectors = [add_shuffles(builder, a, b, left, right) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


def emit_key_products(builder: Builder, query: Value, keys: Value, slots: Value, count: Value, scores: Value) -> None:
    """scores[t] = the sum over i of query[i] * keys[slots[t], i]. `count` is a multiple of SLOT_STRIDE."""
    index, vector = count.type, load_vector(builder, query, I16, HEAD_DIM)
    with cgutils.for_range_slice(builder, index(0), count, index(SLOT_STRIDE)) as (t, _):
        pointers = (_get_slot_pointer(builder, keys, slots, builder.add(t, index(j))) for j in range(SLOT_STRIDE))
        sums = [multiply_pairs(builder, vector, load_vector(builder, key, I16, HEAD_DIM)) for key in pointers]
        while (lanes := sums[0].type.count) > SLOT_STRIDE:
            sums = [add_shuffles(builder, row, row, range(lanes // 2), range(lanes // 2, lanes)) for row in sums]
        _store_vector(builder, _sum_each_vector(builder, sums), builder.gep(scores, [t]))


def emit_value_sums(builder: Builder, probs: Value, values: Value, slots: Value, count: Value, sums: Value) -> None:
    """sums[i] = the sum over t of probs[t] * values[slots[t], i]. `count` is even."""
    # x86 interleaves two vectors in one instruction only in this order, which the last step undoes.
    order, offsets = [first + i for first in (0, 8, 4, 12) for i in range(4)], range(0, HEAD_DIM, 16)
    index, accumulators = (
        count.type,
        [cgutils.alloca_once_value(builder, ir.VectorType(I32, 16)(None)) for _ in offsets],
    )
    with cgutils.for_range_slice(builder, index(0), count, index(2)) as (t, _):
        pointers = [_get_slot_pointer(builder, values, slots, builder.add(t, index(j))) for j in range(2)]
        pair = repeat_pair(builder, builder.gep(probs, [t]), 16)
        for offset, accumulator in zip(offsets, accumulators, strict=True):
            a, b = (load_vector(builder, pointer, I16, 16, offset) for pointer in pointers)
            products = multiply_pairs(
                builder, shuffle_vectors(builder, a, b, (i + j for i in order for j in (0, 16))), pair
            )
            builder.store(builder.add(builder.load(accumulator), products), accumulator)
    for offset, total in zip(offsets, map(builder.load, accumulators), strict=True):
        _store_vector(
            builder,
            shuffle_vectors(builder, total, total, map(order.index, range(16))),
            builder.gep(sums, [index(offset)]),
        )


def _unpack_arrays(context: Any, builder: Builder, signature: Any, args: Any) -> list[Any]:
    return [context.make_array(kind)(context, builder, arg) for kind, arg in zip(signature.args, args, strict=False)]


@intrinsic
def multiply_block(_: Any, x: Any, block: Any, sums: Any, offset: Any, other_offset: Any) -> tuple[Any, Any]:
    def codegen(context: Any, builder: Builder, signature: Any, args: Any) -> None:
        x, block, sums = _unpack_arrays(context, builder, signature, args[:3])
        isa = select_instruction_set(CompileTarget(*context.codegen().magic_tuple()))
        height, width = cgutils.unpack_tuple(builder, x.shape)
        emit_block_product(builder, isa, x.data, height, width, block.data, sums.data, *args[3:])

    return types.void(x, block, sums, types.int64, types.int64), codegen


@intrinsic
def multiply_keys(_: Any, query: Any, keys: Any, slots: Any, scores: Any) -> tuple[Any, Callable[..., None]]:
    def codegen(context: Any, builder: Builder, signature: Any, args: Any) -> None:
        query, keys, slots, scores = _unpack_arrays(context, builder, signature, args)
        emit_key_products(builder, query.data, keys.data, slots.data, slots.nitems, scores.data)

    return types.void(query, keys, slots, scores), codegen


@intrinsic
def multiply_values(_: Any, probs: Any, values: Any, slots: Any, sums: Any) -> tuple[Any, Callable[..., None]]:
    def codegen(context: Any, builder: Builder, signature: Any, args: Any) -> None:
        probs, values, slots, sums = _unpack_arrays(context, builder, signature, args)
        emit_value_sums(builder, probs.data, values.data, slots.data, slots.nitems, sums.data)

    return types.void(probs, values, slots, sums), codegen
