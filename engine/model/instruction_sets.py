"""The inner step of the matrix product for each kind of processor, as LLVM IR.

Activations are int16 of at most `MAX_ACTIVATION` and weights are int8. `Weights.quantize_tensors` checks that no sum
can leave 32 bits, so every instruction set gives the same result.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import cgutils

from shadowpost.engine.model.weights import LANES

Value = Any  # an `ir.Value`
Builder = Any  # an `ir.IRBuilder`

I8, I16, I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)


class CompileTarget(NamedTuple):
    """What LLVM compiles for. `features` adds to those that `cpu_name` implies."""

    triple: str
    cpu_name: str
    features: str = ""

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def has_feature(self, name: str) -> bool:
        return f"+{name}" in self.features.split(",")

    def create_machine(self) -> Any:
        return binding.Target.from_triple(self.triple).create_target_machine(self.cpu_name, self.features, opt=3)


def load_vector(builder: Builder, pointer: Value, element: Any, count: int, offset: int = 0) -> Value:
    """Load `count` elements from `offset`, which is in units of the type that `pointer` points to."""
    address = builder.gep(pointer, [I32(offset)])
    return builder.load(builder.bitcast(address, ir.VectorType(element, count).as_pointer()), align=1)


def shuffle_vectors(builder: Builder, first: Value, second: Value, indices: Iterable[int]) -> Value:
    mask = list(indices)
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(mask))(mask))


def sign_extend(builder: Builder, vector: Value, element: Any) -> Value:
    return builder.sext(vector, ir.VectorType(element, vector.type.count))


def repeat_pair(builder: Builder, pointer: Value, count: int, offset: int = 0) -> Value:
    """Return `count` copies of the two int16 at `pointer` + `offset`."""
    pair = load_vector(builder, pointer, I32, 1, offset)
    return builder.bitcast(shuffle_vectors(builder, pair, pair, [0] * count), ir.VectorType(I16, 2 * count))


def add_shuffles(builder: Builder, first: Value, second: Value, left: Iterable[int], right: Iterable[int]) -> Value:
    return builder.add(shuffle_vectors(builder, first, second, left), shuffle_vectors(builder, first, second, right))


def multiply_pairs(builder: Builder, a: Value, b: Value) -> Value:
    """Return a[0]*b[0] + a[1]*b[1], a[2]*b[2] + a[3]*b[3], and so on, in 32 bits."""
    products, count = builder.mul(sign_extend(builder, a, I32), sign_extend(builder, b, I32)), a.type.count
    return add_shuffles(builder, products, products, range(0, count, 2), range(1, count, 2))


def call_intrinsic(builder: Builder, name: str, result_type: Any, *arguments: Value) -> Value:
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def concatenate_vectors(builder: Builder, first: Value, second: Value) -> Value:
    return shuffle_vectors(builder, first, second, range(2 * first.type.count))


class InstructionSet:
    """The portable form, which x86 without VNNI compiles to `pmaddwd`.

    One step multiplies `input_count` activations of each of `max_rows` rows by the weights of `output_count` outputs.
    The counts are the largest for which all accumulators stay in registers.
    """

    input_count, output_count, max_rows = 2, LANES, 6
    accumulator_count, accumulator_lanes = 1, LANES  # for each row

    def is_supported(self, target: CompileTarget) -> bool:
        return True

    def load_weights(self, builder: Builder, pointer: Value) -> list[Value]:
        """Load the weights of one step. `pointer` is in a block, at the step's first input and output."""
        offsets = range(0, self.input_count * LANES, 2 * LANES)
        return [sign_extend(builder, load_vector(builder, pointer, I8, 2 * LANES, offset), I16) for offset in offsets]

    def accumulate_products(self, builder: Builder, sums: list[Value], weights: list[Value], x: Value) -> list[Value]:
        """Return one row's accumulators after a step. `x` points to the step's activations."""
        return [builder.add(sums[0], multiply_pairs(builder, weights[0], repeat_pair(builder, x, LANES)))]

    def reduce_sums(self, builder: Builder, sums: list[Value]) -> Value:
        """Return the `output_count` results from one row's accumulators."""
        return sums[0]


def _call_vpdpwssds(builder: Builder, sums: Value, a: Value, b: Value) -> Value:
    """Use the saturating form: for Intel's processors, LLVM splits the other into `vpmaddwd` and `vpaddd` again."""
    # LLVM before 22 declares all operands as vectors of i32, and later versions still accept that.
    name = f"llvm.x86.avx512.vpdpwssds.{32 * sums.type.count}"
    return call_intrinsic(builder, name, sums.type, sums, builder.bitcast(a, sums.type), builder.bitcast(b, sums.type))


class Avx512Vnni(InstructionSet):
    """`vpdpwssds` on 512 bits. Each row has two accumulators, to hide the instruction's latency in a small batch."""

    input_count, max_rows, accumulator_count = 4, 12, 2

    def is_supported(self, target: CompileTarget) -> bool:
        return target.has_feature("avx512vnni")

    def accumulate_products(self, builder: Builder, sums: list[Value], weights: list[Value], x: Value) -> list[Value]:
        return [_call_vpdpwssds(builder, sums[i], weights[i], repeat_pair(builder, x, LANES, 2 * i)) for i in range(2)]

    def reduce_sums(self, builder: Builder, sums: list[Value]) -> Value:
        return builder.add(*sums)


class AvxVnni(InstructionSet):
    """`vpdpwssds` on 256 bits."""

    accumulator_count, accumulator_lanes = 2, LANES // 2

    def is_supported(self, target: CompileTarget) -> bool:
        return target.has_feature("avxvnni")

    def load_weights(self, builder: Builder, pointer: Value) -> list[Value]:
        return [sign_extend(builder, load_vector(builder, pointer, I8, LANES, offset), I16) for offset in (0, LANES)]

    def accumulate_products(self, builder: Builder, sums: list[Value], weights: list[Value], x: Value) -> list[Value]:
        pairs = repeat_pair(builder, x, self.accumulator_lanes)
        return [_call_vpdpwssds(builder, sums[i], weights[i], pairs) for i in range(2)]

    def reduce_sums(self, builder: Builder, sums: list[Value]) -> Value:
        return concatenate_vectors(builder, *sums)


class Neon(InstructionSet):
    """`smlal`, which every 64-bit Arm has. The portable form would take twice as many instructions."""

    output_count, accumulator_count, accumulator_lanes = LANES // 2, 2, LANES // 2

    def is_supported(self, target: CompileTarget) -> bool:
        return target.is_arm

    def load_weights(self, builder: Builder, pointer: Value) -> list[Value]:
        pairs = load_vector(builder, pointer, I8, 2 * self.output_count)
        return [
            sign_extend(builder, shuffle_vectors(builder, pairs, pairs, range(i, pairs.type.count, 2)), I32)
            for i in range(2)
        ]

    def accumulate_products(self, builder: Builder, sums: list[Value], weights: list[Value], x: Value) -> list[Value]:
        pair = load_vector(builder, x, I16, 2)
        factors = [
            sign_extend(builder, shuffle_vectors(builder, pair, pair, [i] * self.output_count), I32) for i in range(2)
        ]
        return [builder.add(sums[i], builder.mul(weights[i], factors[i])) for i in range(2)]

    def reduce_sums(self, builder: Builder, sums: list[Value]) -> Value:
        return builder.add(*sums)


_SDOT_PROBE = """
define i32 @probe(<16 x i8> %a, <16 x i8> %b) {
  %wide_a = sext <16 x i8> %a to <16 x i32>
  %wide_b = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %wide_a, %wide_b
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
"""


class ArmDotProduct(InstructionSet):
    """`sdot`, which multiplies int8 in fours. An activation is split as 256 * high + low, with both bytes signed."""

    input_count, output_count, max_rows = 8, LANES // 2, 5
    accumulator_count, accumulator_lanes = 4, 4  # the low and the high sums of four outputs, and then of four more

    def is_supported(self, target: CompileTarget) -> bool:
        """Ask the code generator: on Arm, LLVM infers this feature from the processor's name, and does not list it."""
        return target.is_arm and "sdot" in target.create_machine().emit_assembly(binding.parse_assembly(_SDOT_PROBE))

    def load_weights(self, builder: Builder, pointer: Value) -> list[Value]:
        """Interleave consecutive pairs, so that each output has four weights side by side."""
        pairs = [load_vector(builder, pointer, I16, self.output_count, 2 * LANES * i) for i in range(4)]
        return [
            shuffle_vectors(
                builder, pairs[i], pairs[i + 1], (first + j + k for j in range(4) for k in (0, self.output_count))
            )
            for i in (0, 2)
            for first in (0, 4)
        ]

    def accumulate_products(self, builder: Builder, sums: list[Value], weights: list[Value], x: Value) -> list[Value]:
        activations, byte_type = load_vector(builder, x, I16, 8), ir.VectorType(I8, 16)
        high = builder.lshr(builder.add(activations, activations.type([128] * 8)), activations.type([8] * 8))
        halves = (builder.trunc(half, ir.VectorType(I8, 8)) for half in (activations, high))
        quads, sums = builder.bitcast(concatenate_vectors(builder, *halves), sums[0].type), sums.copy()
        for index, weight in enumerate(weights):
            input_half, output_half = divmod(index, 2)
            for byte in range(2):
                quad, i = shuffle_vectors(builder, quads, quads, [2 * byte + input_half] * 4), 2 * output_half + byte
                operands = (builder.bitcast(operand, byte_type) for operand in (weight, quad))
                sums[i] = call_intrinsic(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", quads.type, sums[i], *operands)
        return sums

    def reduce_sums(self, builder: Builder, sums: list[Value]) -> Value:
        low, high = concatenate_vectors(builder, *sums[::2]), concatenate_vectors(builder, *sums[1::2])
        return builder.add(low, builder.shl(high, high.type([8] * self.output_count)))


def select_instruction_set(target: CompileTarget) -> InstructionSet:
    """Return the fastest instruction set that `target` has."""
    candidates = Avx512Vnni(), AvxVnni(), ArmDotProduct(), Neon(), InstructionSet()
    return next(candidate for candidate in candidates if candidate.is_supported(target))
