"""What all kernels share: the suite's formulas, the batch's layout, and the ordering between kernels.

In a kernel's signature, lower-case parameters are pointers and upper-case ones are compile-time constants.
"""

# Triton reads a kernel's annotations as its own types, so pointers and tensors have none.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-untyped-decorators

import inspect
from types import FunctionType, ModuleType
from typing import Any

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from shadowpost.engine.model import batch, fixed_point

IS_INTERPRETED: bool = triton.knobs.runtime.interpret


@triton.jit
def _clip_values(x, low, high):
    return tl.minimum(tl.maximum(x, low), high)


@triton.jit
def _estimate_sqrt(n):
    return tl.sqrt(n.to(tl.float64)).to(tl.int64)


def _export_to_triton(source: ModuleType, formula_names: list[str]) -> Any:
    """Return a module with the integers of `source` as constants, and the named functions as Triton functions."""
    module = ModuleType(f"{source.__name__}_triton")
    namespace = vars(module)
    for name, value in vars(source).items():
        if isinstance(value, int):
            namespace[name] = value if IS_INTERPRETED else tl.constexpr(value)
    namespace |= {name: triton.jit(FunctionType(getattr(source, name).__code__, namespace)) for name in formula_names}
    namespace.update(tl=tl, Int=tl.tensor, clip=_clip_values, estimate_sqrt=_estimate_sqrt)
    return module


# Triton's // truncates and Python's floors. They agree here, because no formula divides a negative value.
formulas = _export_to_triton(
    fixed_point,
    [
        name
        for name, function in inspect.getmembers(fixed_point, inspect.isfunction)
        if function.__annotations__.get("return") is fixed_point.Int
    ],
)
columns = _export_to_triton(batch, [])


@triton.jit
def load_field(fields, row, COLUMN: tl.constexpr):
    return tl.load(fields + row * columns.FIELD_COUNT + COLUMN)


@triton.jit
def wait_for_producer(PDL: tl.constexpr):
    """Wait for the previous kernel. With programmatic dependent launch (PDL), a kernel starts before that one ends.

    Before this call a kernel may only prefetch, and read the weights and the batch.
    """
    if PDL:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def prefetch_lines(pointers):
    """Move the 128-byte lines at `pointers` into the L2 cache."""
    tl.inline_asm_elementwise("prefetch.global.L2 [$1]; mov.b32 $0, 0;", "=r,l", [pointers], tl.int32, False, 1)


@triton.jit
def store_planes(pointers, values, STRIDE: tl.constexpr, mask):
    """Store 14-bit `values` as 128 * high + low for the int8 tensor cores, with the low plane STRIDE bytes later."""
    tl.store(pointers, (values >> 7).to(tl.int8), mask)
    tl.store(pointers + STRIDE, (values & 127).to(tl.int8), mask)


@triton.jit
def split_columns(tile):
    """Return the even and the odd columns of a two-dimensional `tile`."""
    return tl.split(tl.reshape(tile, (tile.shape[0], tile.shape[1] // 2, 2)))
