"""Compiles the CPU's kernels with Numba, and stores them on disk.

Numba's own cache has no checksum, so a damaged file would raise an error or be run as code. It also notices edits to
one source file only, fails on a full disk, and imports the whole compiler before it loads anything.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime.nrt import rtsys
from numba.core.serialize import dumps

from shadowpost.engine.model.cache_files import read_entry, write_entry
from shadowpost.engine.model.paths import get_cache_directory

Kernel = Callable[..., Any]


def get_kernel_directory(*module_names: str) -> Path:
    """Return the directory for kernels that hold the code of these modules, under the installed compiler."""
    digest = hashlib.sha256(repr((sys.version, numba.__version__, llvmlite.__version__, np.__version__)).encode())
    for name in (__name__, *module_names):
        digest.update(Path(str(import_module(name).__file__)).read_bytes())
    return get_cache_directory() / "kernels" / digest.hexdigest()[:16]


class KernelCache(NullCache):
    """One file for each signature and processor of a function."""

    def __init__(self, directory: Path, name: str) -> None:
        self._directory, self._name = directory, name

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (data := read_entry(self._get_path(sig, target_context))) is None:
            return None
        rtsys.initialize(target_context)
        return CompileResult._rebuild(target_context, *pickle.loads(data))

    def save_overload(self, sig: Any, cres: Any) -> None:
        write_entry(self._get_path(sig, cres.target_context), dumps(cres._reduce()))

    def _get_path(self, signature: Any, target_context: Any) -> Path:
        key = repr((signature, target_context.codegen().magic_tuple()))
        return self._directory / f"{self._name}.{hashlib.sha256(key.encode()).hexdigest()[:16]}.kernel"


def create_compiler(directory: Path, **options: Any) -> Callable[[Kernel], Kernel]:
    """Return a decorator like `numba.njit(**options)`, whose kernels are cached in `directory`."""

    def compile_kernel(function: Kernel) -> Kernel:
        dispatcher: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
        dispatcher._cache = KernelCache(directory, function.__name__)
        kernel: Kernel = dispatcher
        return kernel

    return compile_kernel
