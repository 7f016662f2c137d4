"""Compiles every kernel variant ahead of time, with no GPU: `python -m tests.unit.engine.gpu.compilation 80 90`.

It prints one JSON line for each. Triton must not be in its interpreter, so the tests run this in a subprocess.
"""

import json
import sys
from dataclasses import replace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from shadowpost.engine.model.batch import FIELD_COUNT, Batch
from shadowpost.engine.model.fixed_point import MAX_POSITIONS
from shadowpost.engine.model.gpu.device import PDL_CAPABILITY, TritonBackend
from shadowpost.engine.model.llama import LlamaModel
from shadowpost.engine.model.synthetic import MODEL_CONFIG
from shadowpost.engine.model.weights import Weights


class CompilingBackend(TritonBackend):
    """Compiles each kernel in place of launching it. Meta tensors take no memory."""

    def __init__(self, capability):
        super().__init__(torch.device("meta"), "compiler", 65536, divmod(capability, 10) >= PDL_CAPABILITY)
        self.target, self.binaries = GPUTarget("cuda", capability, 32), {}

    def launch_kernel(self, kernel, grid, *arguments, **options):
        values = dict(zip(kernel.arg_names, arguments, strict=False)) | options | {"PDL": self._uses_pdl}
        constants = {name: value for name, value in values.items() if name.isupper() or value is None}
        signature = {name: "constexpr" if name in constants else mangle_type(values[name]) for name in kernel.arg_names}
        alignments = {(i,): [["tt.divisibility", 16]] for i, value in enumerate(arguments) if value is not None}
        settings = {name: value for name, value in options.items() if name.islower()} | {"launch_pdl": self._uses_pdl}
        if (key := repr((kernel.__name__, constants, settings))) not in self.binaries:
            self.binaries[key] = triton.compile(
                ASTSource(kernel, signature, constants, alignments), self.target, settings
            )


def compile_kernels(capability):
    device = CompilingBackend(capability)
    model = LlamaModel(Weights(replace(MODEL_CONFIG, layer_count=1)), device, np.zeros(MODEL_CONFIG.vocab_size))
    for row_count in device.batch_sizes:
        fields = torch.empty(row_count, FIELD_COUNT, dtype=torch.int64, device="meta")
        slots = torch.empty(row_count, MAX_POSITIONS, dtype=torch.int32, device="meta")
        model.forward(Batch(fields, slots, slots, 0, 0))
    return list(device.binaries.values())


if __name__ == "__main__":
    for capability in map(int, sys.argv[1:]):
        for binary in compile_kernels(capability):
            has_int8_mma = ".s32.s8.s8" in binary.asm["ptx"]
            print(json.dumps([capability, binary.name, binary.metadata.shared, has_int8_mma]))
