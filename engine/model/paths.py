"""The directories of the model's files."""

import os
from pathlib import Path

from platformdirs import user_cache_path

MODEL_DIRECTORY_VARIABLE = "SHADOWPOST_MODEL_FOLDER"


def get_cache_directory() -> Path:
    """Return the directory of the quantised weights and compiled kernels. All of its files can be rebuilt."""
    return user_cache_path("shadowpost", appauthor=False)


def get_model_directory() -> Path | None:
    """Return the operator's model directory, if one is set. The model is then read from it, and never downloaded."""
    value = os.environ.get(MODEL_DIRECTORY_VARIABLE)
    return Path(value).expanduser() if value else None
