"""Serialized copies of the database, for backup and restore."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from shadowpost.bots.store.database import BUSY_TIMEOUT_MS, DiskFullError, is_disk_full_error
from shadowpost.bots.store.master_key import MasterKey, StoreError, WrongMasterKeyError

RESTORE_MARKER_TABLE = "pending_restore"

# Backups are kept for years, so they exclude every card (dealt, returned or pasted) and every draft, which its sender
# may still cancel. They exclude requests because restoring one would undo a later veto.
_EXCLUDE_SQL = """
PRAGMA foreign_keys = ON;
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
DELETE FROM notices WHERE request_id IS NOT NULL;
DELETE FROM requests;
UPDATE seats SET card = NULL;
DELETE FROM piles WHERE key_id IS NULL;
DELETE FROM sends WHERE state = 'draft';
VACUUM;
"""


def create_snapshot(path: Path, key_file: Path, key: MasterKey) -> bytes:
    """Return a consistent, unmigrated copy of the database at `path`, made in memory. The service may be running."""
    try:
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
            try:
                _copy_database(path, copy, "NORMAL")
            except sqlite3.OperationalError as error:
                if not is_disk_full_error(error):
                    raise
                _copy_database(path, copy, "EXCLUSIVE")
            if copy.execute("PRAGMA integrity_check").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it is damaged")
            if copy.execute("SELECT key_check FROM installation").fetchone() != (key.fingerprint,):
                raise WrongMasterKeyError(key_file, path)
            copy.executescript(_EXCLUDE_SQL)
            return copy.serialize()
    except sqlite3.Error as error:
        if is_disk_full_error(error):
            raise DiskFullError(path) from None
        raise StoreError(f"The database at {path} cannot be backed up: {error}.", "Keep your older backups.") from None


def _copy_database(path: Path, target: sqlite3.Connection, locking_mode: str) -> None:
    """Copy `path` into `target`. EXCLUSIVE mode keeps the WAL index in memory, but needs the service stopped."""
    with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_MS / 1000)) as source:
        source.execute(f"PRAGMA locking_mode = {locking_mode}")
        source.execute("BEGIN")
        source.execute("SELECT count(*) FROM sqlite_master").fetchall()
        source.backup(target)


def mark_restored(connection: sqlite3.Connection) -> None:
    """Mark a snapshot of any schema version before it is written, so that no crash can skip `complete_restore`."""
    connection.execute(f"CREATE TABLE IF NOT EXISTS {RESTORE_MARKER_TABLE} (unused)")


def prepare_restore(snapshot: bytes) -> bytes:
    """Return `snapshot` marked as restored, with its id sequences advanced past the ids used since the backup.

    Buttons with those ids are still in users' chats. An old Waive button must not match a new request.
    """
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
        copy.deserialize(snapshot)
        mark_restored(copy)
        for table in "requests", "sends":
            (last_id,) = copy.execute(
                "SELECT ifnull(max(seq), 0) FROM sqlite_sequence WHERE name = ?", [table]
            ).fetchone()
            copy.execute("DELETE FROM sqlite_sequence WHERE name = ?", [table])
            copy.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", [table, max(last_id, int(time.time()))])
        return copy.serialize()
