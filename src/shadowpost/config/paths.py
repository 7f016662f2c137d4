"""Default paths. Separate from `models`, so that looking for a configuration file does not import pydantic."""

import os
import shlex
from pathlib import Path

from platformdirs import user_config_path, user_data_path

ENV_PREFIX = "SHADOWPOST_"
CONFIG_PATH_ENV_VAR = f"{ENV_PREFIX}CONFIG"


def get_default_config_path() -> Path:
    return user_config_path("shadowpost", appauthor=False) / "shadowpost.toml"


def get_default_master_key_path() -> Path:
    return get_default_config_path().with_name("master.key")


def get_default_database_path() -> Path:
    return user_data_path("shadowpost", appauthor=False) / "shadowpost.db"


def resolve_config_path(path: Path | None) -> Path:
    """Return `path`, else `SHADOWPOST_CONFIG`, else the default path, whether or not the file exists."""
    return find_config_path(path) or get_default_config_path()


def format_config_option(path: Path) -> str:
    """Return the `--config` option that a suggested command needs to use `path`, or "" if it needs none."""
    return "" if resolve_config_path(None) == path else f" --config {shlex.quote(str(path))}"


def find_config_path(path: Path | None) -> Path | None:
    """Return `path` or `SHADOWPOST_CONFIG`, even if missing. Otherwise return the default path if it exists."""
    if requested := path or os.environ.get(CONFIG_PATH_ENV_VAR):
        return Path(requested)
    return get_default_config_path() if get_default_config_path().exists() else None
