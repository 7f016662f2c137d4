"""Collects the files of a backup, and restores them."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shadowpost.admin import install
from shadowpost.bots.store import snapshots
from shadowpost.bots.store.creation import mark_key_used
from shadowpost.bots.store.database import acquire_service_lock
from shadowpost.bots.store.master_key import MasterKey
from shadowpost.common.errors import InputError
from shadowpost.config.loader import load_config, parse_config
from shadowpost.config.models import Config

CONFIG_ENTRY, MASTER_KEY_ENTRY, DATABASE_ENTRY = "shadowpost.toml", "master.key", "shadowpost.db"
TOPIC_ENTRY_PATTERN = re.compile(r"topics/([a-z0-9][a-z0-9.-]*\.toml)")
CONFLICT_HINT = "Move it away, or restore into an empty directory with --config DIR/shadowpost.toml."


def collect_files(config: Config, config_path: Path) -> dict[str, bytes]:
    """Return the backup's files by name. Topics are append-only and read last, so the snapshot's are included."""
    install.check_installed(config)
    key = MasterKey.load(config.master_key_file, create=False)
    files = {
        DATABASE_ENTRY: snapshots.create_snapshot(config.database, config.master_key_file, key),
        MASTER_KEY_ENTRY: key.dumps(),
        CONFIG_ENTRY: config_path.read_bytes(),
    }
    directory = config.topics_folder
    # Not `glob`, which silently returns nothing for an unreadable directory.
    topics = {f"topics/{path.name}": path for path in sorted(directory.iterdir() if directory.exists() else ())}
    return files | {name: path.read_bytes() for name, path in topics.items() if TOPIC_ENTRY_PATTERN.fullmatch(name)}


@dataclass(frozen=True)
class RestoreResult:
    config: Config
    has_existing_config: bool
    backup_config_path: Path | None  # set if the backup's bots, people or routes differ from the existing ones


def restore_files(files: Mapping[str, bytes], config_path: Path) -> RestoreResult:
    """Write the backup's `files`. Every path is checked before the first write, and the database is written last."""
    if missing := {CONFIG_ENTRY, MASTER_KEY_ENTRY, DATABASE_ENTRY} - files.keys():
        raise InputError(f"The backup lacks {', '.join(sorted(missing))}.", "Use another backup.")
    tables = install.build_config_tables(tomllib.loads(files[CONFIG_ENTRY].decode("utf-8-sig")), config_path)
    for bot in tables.get("bots", []):
        if "token_file" in bot:
            bot["token_file"] = install.get_token_path(bot["name"])
    backup_config = parse_config(tables, config_path)
    has_config = config_path.exists()
    config = load_config(config_path) if has_config else backup_config
    backup_config_path = (
        config_path.with_suffix(".restored.toml")
        if _get_synced_settings(config) != _get_synced_settings(backup_config)
        else None
    )

    outputs = {
        config.topics_folder / match[1]: data
        for name, data in files.items()
        if (match := TOPIC_ENTRY_PATTERN.fullmatch(name))
    }
    if backup_config_path or not has_config:
        outputs[backup_config_path or config_path] = install.dump_toml(tables)
    if not has_config:
        outputs |= {bot.token_file: b"" for bot in config.bots if bot.token_file and not bot.token_file.exists()}
    for path in (config.database, config.database.with_name(f"{config.database.name}-wal")):
        if path.exists():
            raise install.PathExistsError(path, CONFLICT_HINT)
    if not config.master_key_file.exists():
        outputs[config.master_key_file] = files[MASTER_KEY_ENTRY]
    elif _normalize_key_file(config.master_key_file.read_bytes()) != _normalize_key_file(files[MASTER_KEY_ENTRY]):
        raise install.PathExistsError(config.master_key_file, f"It is not the backup's master key. {CONFLICT_HINT}")
    for path, data in outputs.items():
        install.check_path_available(path, data)
    with acquire_service_lock(config.database):
        config.master_key_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        mark_key_used(config.master_key_file)  # an interrupted restore must not look like a new installation
        for path, data in (outputs | {config.database: snapshots.prepare_restore(files[DATABASE_ENTRY])}).items():
            install.create_file(path, data)
    return RestoreResult(config, has_config, backup_config_path)


def _get_synced_settings(config: Config) -> object:
    """Return the settings that the service synchronizes to the database at start-up."""
    bots = {(bot.name, bot.platform) for bot in config.bots}
    return bots, set(config.people), {(route.carrier, route.channel, route.thread) for route in config.routes}


def _normalize_key_file(key_file: bytes) -> list[str]:
    return key_file.decode("utf-8-sig", "replace").lower().split()
