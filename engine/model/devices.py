"""Selects a device. Importing this loads no model library."""

import importlib.util
import logging
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from shadowpost.common.errors import UnavailableError
from shadowpost.engine.model.gpu import MIN_CAPABILITY_MAJOR

if TYPE_CHECKING:
    from shadowpost.engine.model.llama import Backend, LlamaModel

MAX_GPU_PROCESSES = 4
GPU_MIB_PER_PROCESS = 6144  # 1.5 times what one process uses
CORES_PER_GPU_PROCESS = 2

log = logging.getLogger(__name__)


def create_cpu_backend() -> "Backend":
    from shadowpost.engine.model.cpu import NumbaBackend

    return NumbaBackend()


def create_cuda_backend() -> "Backend":
    """Return the GPU's backend, or raise `UnavailableError`."""
    if not has_gpu_libraries():
        raise UnavailableError("A GPU needs PyTorch and Triton.", "On Linux, install Shadowpost with its gpu extra.")
    from shadowpost.engine.model.gpu.device import TritonBackend

    return TritonBackend.open_cuda()


def has_gpu_libraries() -> bool:
    return all(map(importlib.util.find_spec, ("torch", "triton")))


def has_nvidia_driver() -> bool:
    """Check for the driver's device file. This avoids importing PyTorch, which takes seconds."""
    return Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()


def get_default_process_count(device: str) -> int:
    """Return how many engine processes a server runs. One process cannot keep a GPU busy, but fills every CPU core."""
    if device == "cpu" or not (has_nvidia_driver() and has_gpu_libraries()):
        return 1
    command = ["nvidia-smi", "--query-gpu=memory.free,compute_cap", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(command, capture_output=True, check=True, timeout=10).stdout.splitlines()
        free_mib, capability = (
            min(map(float, column)) for column in zip(*(line.split(b",") for line in lines), strict=True)
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return 1
    if capability < MIN_CAPABILITY_MAJOR:
        return 1
    core_count = len(os.sched_getaffinity(0))
    return max(min(MAX_GPU_PROCESSES, int(free_mib) // GPU_MIB_PER_PROCESS, core_count // CORES_PER_GPU_PROCESS), 1)


@contextmanager
def explain_gpu_errors() -> Iterator[None]:
    """Raise any error as `UnavailableError`. PyTorch, Triton and the C compiler that it calls have no common type."""
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise UnavailableError(f"The GPU cannot be used. {cause}", "Set the device to auto or cpu.") from error


def build_on_device(build_model: "Callable[[Backend], LlamaModel]", device_name: str) -> "LlamaModel":
    """`device_name` is "cpu", "cuda", or "auto": the GPU if there is one and `build_model` succeeds, else the CPU."""
    if device_name == "cuda" or (device_name == "auto" and has_nvidia_driver()):
        try:
            with explain_gpu_errors():
                return build_model(create_cuda_backend())
        except UnavailableError as error:
            if device_name == "cuda":
                raise
            log.warning("Using the CPU. %s", error.message)
    return build_model(create_cpu_backend())
