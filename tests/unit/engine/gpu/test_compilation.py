"""Every kernel variant compiles ahead of time, in the suite's dimensions."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton", reason="Triton is built for Linux only")

MAX_SHARED_BYTES = 99 * 1024  # what a block may use on compute capabilities 8.6 and 8.9
PRODUCT_KERNELS = {"project_heads", "attend_heads", "add_product", "project_gate", "score_tokens"}


@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile_to_int8_tensor_core_code_that_fits_shared_memory(capability):
    command = [sys.executable, "-m", "tests.unit.engine.gpu.compilation", str(capability)]
    process = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    binaries = [json.loads(line) for line in process.stdout.splitlines()]
    assert {name for _, name, _, _ in binaries} > PRODUCT_KERNELS
    for _, name, shared_bytes, has_int8_mma in binaries:
        assert has_int8_mma == (name in PRODUCT_KERNELS), name
        assert shared_bytes <= MAX_SHARED_BYTES, name
