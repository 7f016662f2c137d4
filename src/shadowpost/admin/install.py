"""Creates an installation's files. Each is private, is written atomically, and never overwrites another."""

import os
from pathlib import Path
from typing import Any

import tomli_w

from shadowpost.bots.platforms.base import Platform
from shadowpost.bots.store.creation import check_database_exists
from shadowpost.common import files
from shadowpost.common.errors import InputError
from shadowpost.config import paths
from shadowpost.config.loader import parse_config
from shadowpost.config.models import Config

RELATIVE_PATHS = {"database": "shadowpost.db", "master_key_file": "master.key", "topics_folder": "topics"}
CONFIG_HEADER = "# Shadowpost's configuration. After a change, run `shadowpost doctor`, then restart the service.\n"


class PathExistsError(InputError):
    def __init__(self, path: Path, hint: str = "Move it away, or choose another path.") -> None:
        super().__init__(f"{path} is already there, and is left as it is.", hint)


def build_config_tables(tables: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the tables of a new configuration at `path`.

    The default configuration uses the default data directories. Any other keeps its data in `path.parent`, so that two
    never share a database. Paths and URLs from the environment are written to the tables, so that the file means the
    same without them.
    """
    data_paths = {} if path.resolve() == paths.get_default_config_path().resolve() else dict(RELATIVE_PATHS)
    data_paths |= {
        name: override for name in RELATIVE_PATHS if (override := os.environ.get(paths.ENV_PREFIX + name.upper()))
    }
    tables = data_paths | {name: value for name, value in tables.items() if name not in RELATIVE_PATHS}
    config = parse_config(tables, path)
    endpoints = {platform.value: getattr(config, platform).model_dump(exclude_unset=True) for platform in Platform}
    return tables | {name: table for name, table in endpoints.items() if table}


def check_installed(config: Config) -> None:
    """Raise if there is no database, so that a wrong path does not create a new installation."""
    if not check_database_exists(config.database, config.master_key_file):
        hint = "Run this as the service's user, with its --config."
        raise InputError(f"There is no database at {config.database}.", hint)


def get_token_path(bot_name: str) -> str:
    """Return the path of the bot's token file, relative to the configuration's directory."""
    return f"tokens/{bot_name}"


def dump_toml(tables: dict[str, Any]) -> bytes:
    """Serialize `tables` with `[[name]]` headers. tomli-w would inline short lists, which `[[bots]]` cannot extend."""
    lists = {name: value for name, value in tables.items() if isinstance(value, list)}
    other_tables = tomli_w.dumps({name: value for name, value in tables.items() if name not in lists})
    entries = [f"[[{name}]]\n{tomli_w.dumps(entry)}" for name, entries in lists.items() for entry in entries]
    return "\n".join(filter(None, [CONFIG_HEADER, other_tables, *entries])).encode()


def check_path_available(path: Path, data: bytes) -> None:
    """Raise if `path` exists with content other than `data`. Equal content lets an interrupted command rerun."""
    if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == data):
        raise PathExistsError(path)


def create_file(path: Path, data: bytes) -> None:
    check_path_available(path, data)
    for directory in reversed(path.parents):
        if not directory.exists():
            directory.mkdir(mode=0o700, exist_ok=True)
    if not path.exists() and not files.create_private_file(path, data):
        raise PathExistsError(path)
