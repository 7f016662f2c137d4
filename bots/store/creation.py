"""Creates a database atomically, and distinguishes a new installation from one whose database was lost."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from shadowpost.bots.store.master_key import PENDING_KEY_SUFFIX, MasterKey, StoreError
from shadowpost.common import files

APPLICATION_ID = int.from_bytes(b"Shdw")
MIN_DATABASE_BYTES = 512  # SQLite's smallest page


class LostDatabaseError(StoreError):
    def __init__(self, database: Path, key_file: Path, cause: str) -> None:
        super().__init__(
            f"The database at {database} {cause}.",
            "Check the path and its disk, or move away what is left of it and run `shadowpost restore`. "
            f"To start a new installation instead, also move {get_marker_path(key_file)} away, if it exists.",
        )


def get_marker_path(key_file: Path) -> Path:
    """Return the path of the empty file which records that the master key has had a database."""
    real_path = key_file.resolve()
    return real_path.with_name(f"{real_path.name.removesuffix(PENDING_KEY_SUFFIX)}.used")


def mark_key_used(key_file: Path) -> None:
    with suppress(OSError):  # a secret store's directory is read-only
        get_marker_path(key_file).touch(0o600, exist_ok=False)


def check_database_exists(database: Path, key_file: Path) -> bool:
    """Return False for a new installation, and raise if its database was lost.

    Call this before connecting: SQLite treats an empty file as a new database, and deletes its write-ahead log.
    """
    was_used = key_file.exists() and get_marker_path(key_file).exists()
    real_path = database.resolve()
    has_wal = real_path.with_name(f"{real_path.name}-wal").exists()
    if database.exists():
        if database.is_file() and database.stat().st_size < MIN_DATABASE_BYTES:
            raise LostDatabaseError(database, key_file, "is empty or cut off")
        return True
    if has_wal:
        raise LostDatabaseError(database, key_file, "is missing, although its write-ahead log is there")
    if was_used:
        raise LostDatabaseError(database, key_file, f"is missing, although the master key {key_file} has had one")
    return False


def create_database(database: Path, key_file: Path, migrations: Sequence[str]) -> None:
    """Create the master key if needed, and then the database atomically, so that no crash leaves an empty one."""
    key = MasterKey.load(key_file, create=True)
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        connection.executescript("".join(migrations))
        connection.execute("INSERT INTO installation (key_check) VALUES (?)", [key.fingerprint])
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {len(migrations)}")
        files.create_private_file(database.resolve(), connection.serialize())
