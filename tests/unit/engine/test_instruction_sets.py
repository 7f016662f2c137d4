"""The CPU's kernels, cross-compiled for other processors: their assembly, and their results under qemu-user."""

import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest
from llvmlite import binding, ir

from shadowpost.engine.model import simd
from shadowpost.engine.model.fixed_point import HEAD_DIM, MAX_ACTIVATION, MAX_KEY, MAX_VALUE
from shadowpost.engine.model.instruction_sets import (
    I8,
    I16,
    I32,
    ArmDotProduct,
    Avx512Vnni,
    AvxVnni,
    CompileTarget,
    InstructionSet,
    Neon,
    select_instruction_set,
)
from shadowpost.engine.model.weights import LANES

binding.initialize_all_targets()
binding.initialize_all_asmprinters()

I64 = ir.IntType(64)
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
ARM_TOOLS = "qemu-aarch64", "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld"
# With no C library: run_cases(output), write(1, output, SIZE) and exit(0).
ARM_ENTRY_POINT = """
.comm output, SIZE, 16
.global _start
_start:
    ldr x0, =output; bl run_cases
    mov x0, 1; ldr x1, =output; ldr x2, =SIZE; mov x8, 64; svc 0
    mov x0, 0; mov x8, 93; svc 0
"""
# The target, its instruction set, its multiplication, and how many of those one row takes in a step.
TARGETS = [
    (CompileTarget(X86, "haswell"), InstructionSet, r"vpmaddwd\s.*%ymm", 2),
    (CompileTarget(X86, "znver3", "+avx2,-avxvnni,-avx512vnni"), InstructionSet, r"vpmaddwd\s.*%ymm", 2),
    (CompileTarget(X86, "alderlake", "+avxvnni,-avx512vnni"), AvxVnni, r"vpdpwssds\s.*%ymm", 2),
    (CompileTarget(X86, "cascadelake", "+avx512vnni"), Avx512Vnni, r"vpdpwssds\s.*%zmm", 2),
    (CompileTarget(X86, "sapphirerapids", "+avxvnni,+avx512vnni"), Avx512Vnni, r"vpdpwssds\s.*%zmm", 2),
    (CompileTarget(X86, "znver4", "+avx512vnni"), Avx512Vnni, r"vpdpwssds\s.*%zmm", 2),
    (CompileTarget(ARM, "cortex-a72"), Neon, r"smlal", 4),
    (CompileTarget(ARM, "neoverse-n1"), ArmDotProduct, r"sdot", 8),
    (CompileTarget(ARM, "neoverse-v2"), ArmDotProduct, r"sdot", 8),
    (CompileTarget("arm64-apple-darwin", "apple-m1"), ArmDotProduct, r"sdot", 8),
]
KERNELS = {
    "block": [I16.as_pointer(), I64, I64, I8.as_pointer(), I32.as_pointer(), I64, I64],
    "keys": [I16.as_pointer(), I16.as_pointer(), I32.as_pointer(), I64, I32.as_pointer()],
    "values": [I16.as_pointer(), I16.as_pointer(), I32.as_pointer(), I64, I32.as_pointer()],
}


def add_kernel(module, name, target):
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), KERNELS[name]), name)
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    if name == "block":
        simd.emit_block_product(builder, select_instruction_set(target), *function.args)
    else:
        {"keys": simd.emit_key_products, "values": simd.emit_value_sums}[name](builder, *function.args)
    builder.ret_void()
    return function


def optimise_module(module, target):
    machine, module.triple = target.create_machine(), target.triple
    module.data_layout = str(machine.target_data)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(parsed, passes)
    return parsed


def find_inner_loops(assembly):
    """Return the basic blocks that jump back to their own label."""
    blocks = re.findall(r"^(\.?LBB\w+):(.*?)(?=^\.?LBB\w+:|\Z)", assembly, re.MULTILINE | re.DOTALL)
    return [loop[0] for label, body in blocks if (loop := re.match(rf".*\s{re.escape(label)}\n", body, re.DOTALL))]


@pytest.mark.parametrize(
    ("target", "expected_type", "instruction", "count_per_row"), TARGETS, ids=[case[0].cpu_name for case in TARGETS]
)
def test_inner_loops_use_the_instruction_and_spill_no_vector(target, expected_type, instruction, count_per_row):
    isa = select_instruction_set(target)
    assert type(isa) is expected_type
    add_kernel(module := ir.Module(), "block", target)
    loops = find_inner_loops(target.create_machine().emit_assembly(optimise_module(module, target)))
    counts = {len(re.findall(instruction, loop)) for loop in loops}
    assert counts >= {count_per_row * row_count for row_count in range(1, isa.max_rows + 1)}
    assert min(counts) > 0
    for loop in loops:
        assert not re.findall(r".*(?:\(%rsp\).*mm\d|mm\d.*\(%rsp\)|\b[qd]\d+, \[sp).*", loop)
        assert expected_type is InstructionSet or "pmaddwd" not in loop


def build_cases():
    """Return kernel names, their arguments with None for the output, and the expected outputs."""
    random, cases = np.random.default_rng(0), []

    def sample_array(limit, shape, dtype, is_extreme, special=()):
        values = [-limit, limit, *special] if is_extreme else np.arange(-limit, limit + 1)
        return random.choice(values, shape).astype(dtype)

    def add_block_case(x, block):
        expected = np.zeros((len(x), simd.PANEL_WIDTH), np.int64)
        expected[:, :LANES] = x.astype(np.int64) @ block.transpose(0, 2, 1).reshape(-1, LANES)
        cases.append(("block", [x, *x.shape, block, None, block.size, -block.size], expected))

    for row_count in range(1, 27):
        for width, is_extreme in (64, False), (320, True):
            x = sample_array(
                MAX_ACTIVATION, (row_count, width), np.int16, is_extreme, (-129, -128, -1, 0, 127, 128, 255, 256)
            )
            add_block_case(x, sample_array(127, (width // 2, LANES, 2), np.int8, is_extreme, [-128]))
    for weight in -128, 127:  # the sums come within 0.02% of 2**31
        x = np.repeat(np.array([[-MAX_ACTIVATION], [MAX_ACTIVATION]], np.int16), 2048, 1)
        add_block_case(x, np.full((1024, LANES, 2), weight, np.int8))
    for count, is_extreme in (8, False), (200, False), (512, True):
        slots = random.permutation(600)[:count].astype(np.int32)
        keys, values = (sample_array(limit, (600, HEAD_DIM), np.int16, is_extreme) for limit in (MAX_KEY, MAX_VALUE))
        query, attention_weights = (
            keys[slots[0]],
            random.multinomial(MAX_VALUE, random.dirichlet([0.1] * count)).astype(np.int16),
        )
        cases.append(("keys", [query, keys, slots, count, None], keys[slots].astype(np.int64) @ query))
        cases.append(
            (
                "values",
                [attention_weights, values, slots, count, None],
                attention_weights.astype(np.int64) @ values[slots],
            )
        )
    return cases


def build_driver(cases, target):
    """Return a module whose `run_cases(output)` runs each case, and the expected output."""
    module = ir.Module()
    kernels = {name: add_kernel(module, name, target) for name in KERNELS}
    driver = ir.Function(module, ir.FunctionType(ir.VoidType(), [I32.as_pointer()]), "run_cases")
    builder, offset = ir.IRBuilder(driver.append_basic_block()), 0

    def convert_argument(value, argument_type):
        if value is None:
            return builder.gep(driver.args[0], [I64(offset)])
        if isinstance(value, int):
            return I64(value)
        data = ir.GlobalVariable(module, ir.ArrayType(I8, value.nbytes), module.get_unique_name("data"))
        data.initializer, data.align, data.linkage = data.value_type(bytearray(value.tobytes())), 4, "internal"
        return builder.bitcast(data, argument_type)

    for name, arguments, expected in cases:
        builder.call(kernels[name], list(map(convert_argument, arguments, KERNELS[name], strict=True)))
        offset += expected.size
    builder.ret_void()
    return module, np.concatenate([expected.ravel() for _, _, expected in cases])


@pytest.mark.skipif(
    not all(map(shutil.which, ARM_TOOLS)), reason="needs Debian's qemu-user and binutils-aarch64-linux-gnu"
)
@pytest.mark.parametrize(
    ("cpu_name", "emulated_cpu"), [("cortex-a72", "cortex-a72"), ("neoverse-n1", "neoverse-n1"), ("neoverse-v2", "max")]
)
def test_arm_kernels_give_the_expected_sums(cpu_name, emulated_cpu, tmp_path):
    target = CompileTarget(ARM, cpu_name)
    module, expected = build_driver(build_cases(), target)
    (tmp_path / "start.s").write_text(ARM_ENTRY_POINT.replace("SIZE", str(4 * len(expected))))
    (tmp_path / "kernels.o").write_bytes(target.create_machine().emit_object(optimise_module(module, target)))
    subprocess.run(["aarch64-linux-gnu-as", "start.s", "-o", "start.o"], cwd=tmp_path, check=True)
    subprocess.run(["aarch64-linux-gnu-ld", "start.o", "kernels.o", "-o", "kernels"], cwd=tmp_path, check=True)
    command = ["qemu-aarch64", "-cpu", emulated_cpu, "./kernels"]
    output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout
    np.testing.assert_array_equal(np.frombuffer(output, "<i4"), expected)


def test_host_kernels_give_the_expected_sums():
    target = CompileTarget(
        binding.get_process_triple(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    )
    module, expected = build_driver(build_cases(), target)
    output = np.zeros(len(expected), np.int32)
    with binding.create_mcjit_compiler(optimise_module(module, target), target.create_machine()) as compiler:
        compiler.finalize_object()
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compiler.get_function_address("run_cases"))(output.ctypes.data)
    np.testing.assert_array_equal(output, expected)
