"""Loads a suite's model. It is downloaded and quantised once, and checked for damage at every start."""

import hashlib
import logging
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock

from shadowpost.common.errors import UnavailableError
from shadowpost.core.suites import SuiteSpec
from shadowpost.engine.model.cache_files import read_with_checksum, write_atomically
from shadowpost.engine.model.paths import get_cache_directory, get_model_directory
from shadowpost.engine.model.weights import ModelConfig, Weights

TOKENIZER_FILE, WEIGHTS_FILE = "tokenizer.json", "weights.bin"
FETCH_HINT = "On a machine with a network, run `shadowpost model fetch --to FOLDER`, and bring that folder here."

log = logging.getLogger(__name__)


def get_model_config(suite: SuiteSpec) -> ModelConfig:
    return ModelConfig(*suite.dimensions)


def get_suite_directory(suite: SuiteSpec) -> Path:
    return get_cache_directory() / suite.weights_sha256[:16]


def is_cached(suite: SuiteSpec) -> bool:
    """Return whether `load_model` needs no download. This checks that the files exist, but not their contents."""
    return bool(get_model_directory()) or all(
        (get_suite_directory(suite) / name).exists() for name in (TOKENIZER_FILE, WEIGHTS_FILE)
    )


def load_model(suite: SuiteSpec, source: Path | None = None) -> tuple[Weights, str]:
    """Return the weights and the tokenizer's definition, and rebuild any missing or damaged file in the cache.

    Files come from `source` or `get_model_directory()`, which are only read. With neither, they are downloaded.
    """
    source = source or get_model_directory()
    fetch_file = partial(_find_file, source) if source else partial(_download_file, suite)
    directory, weights = get_suite_directory(suite), Weights(get_model_config(suite))
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / "lock"):
            tokenizer_path, weights_path = directory / TOKENIZER_FILE, directory / WEIGHTS_FILE
            if not tokenizer_path.exists() or _hash_file(tokenizer_path) != suite.tokenizer_sha256:
                write_atomically(tokenizer_path, fetch_file(TOKENIZER_FILE, suite.tokenizer_sha256).read_bytes())
            if (
                not weights_path.exists()
                or read_with_checksum(weights_path, weights.buffer.data).hex() != suite.weights_checksum
            ):
                if source and (source / WEIGHTS_FILE).exists():
                    read_with_checksum(source / WEIGHTS_FILE, weights.buffer.data)
                    # Compare the SHA-256 digest, because a checksum could be forged.
                    _require_match(source / WEIGHTS_FILE, weights.compute_digest() == suite.weights_sha256)
                else:
                    weights = _quantize_checkpoint(suite, fetch_file("model.safetensors", suite.safetensors_sha256))
                write_atomically(weights_path, weights.buffer.data)
            return weights, tokenizer_path.read_text("utf-8")
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        if source and error.filename and Path(error.filename).parent == source:
            raise UnavailableError(f"{error.filename} cannot be read: {reason}.", FETCH_HINT) from error
        raise UnavailableError(
            f"The model cannot be kept in {directory}: {reason}.",
            "It needs 1.3 GB. Free some space there. On Linux, XDG_CACHE_HOME names another folder.",
        ) from error


def export_model(suite: SuiteSpec, directory: Path) -> None:
    """Copy the cached model into `directory`, for use as the `source` of `load_model` on another machine."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in (TOKENIZER_FILE, WEIGHTS_FILE):
        shutil.copyfile(get_suite_directory(suite) / name, directory / name)


def _find_file(source: Path, name: str, sha256: str) -> Path:
    if not (source / name).exists():
        raise UnavailableError(f"{source} does not hold the model.", FETCH_HINT)
    return _require_match(source / name, _hash_file(source / name) == sha256)


def _require_match(path: Path, matches: bool) -> Path:
    if not matches:
        raise UnavailableError(f"{path} is damaged, cut off or of another model.", FETCH_HINT)
    return path


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download_file(suite: SuiteSpec, name: str, sha256: str) -> Path:
    from huggingface_hub import hf_hub_download  # slow to import, and needed once

    for force in (False, True):
        try:
            path = Path(hf_hub_download(suite.repository, name, revision=suite.revision, force_download=force))
        except Exception as error:  # the hub's client raises its own errors and those of its transport
            raise UnavailableError(
                f"{name} of {suite.repository} could not be downloaded ({type(error).__name__}).",
                "It needs huggingface.co and 1.3 GB of disk, once. With no network, see `shadowpost model fetch -h`.",
            ) from error
        if _hash_file(path) == sha256:
            return path
    raise UnavailableError(
        f"The downloaded {name} does not match its digest.", "Something between you and huggingface.co altered it."
    )


def _quantize_checkpoint(suite: SuiteSpec, checkpoint_path: Path) -> Weights:
    import ml_dtypes  # noqa: F401  (registers bfloat16 with NumPy)
    from safetensors import safe_open

    def read_rows(name: str, start: int, stop: int) -> np.ndarray:
        with safe_open(checkpoint_path, "np") as file:  # reopened each time, to release the mapped pages
            rows: np.ndarray = np.rint(file.get_slice(name)[start:stop].astype(np.float32) * 2**24)
        return rows.astype(np.int32)

    log.warning("Preparing the model. This happens once, and takes about half a minute.")
    weights = Weights(get_model_config(suite))
    weights.quantize_tensors(read_rows)
    if weights.compute_digest() != suite.weights_sha256:
        raise UnavailableError("The model that this machine prepared does not match its digest.", "Please report it.")
    return weights
