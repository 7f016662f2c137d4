"""One lock, across processes, around every write transaction and every checkpoint.

SQLite up to 3.51.2 can lose a commit that resets the write-ahead log while another connection starts a checkpoint. Its
own locks allow that: an automatic checkpoint takes no write lock, and the other kinds go on without it after their
busy timeout. The checkpoint of the last connection to close is safe, since it locks the whole database.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

import aiosqlite


def create_lock_file(database: Path, suffix: str) -> Path:
    """Create an empty private file beside `database`. One that root creates must not lock the service's user out."""
    path = database.with_name(database.name + suffix)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)
        if os.name == "posix" and os.geteuid() == 0 and database.exists():
            owner = database.stat()
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
    return path


class WriteLock:
    """SQLite's lock on an empty file. It is portable, takes no disk space, and is released when its process exits."""

    def __init__(self, connection: aiosqlite.Connection) -> None:
        self._connection = connection

    @classmethod
    @asynccontextmanager
    async def open(cls, database: Path, timeout_seconds: float) -> AsyncIterator[Self]:
        path = create_lock_file(database, ".write.lock")
        async with aiosqlite.connect(path, isolation_level=None, timeout=timeout_seconds) as connection:
            await connection.execute_fetchall("PRAGMA journal_mode = MEMORY")
            yield cls(connection)

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        """Hold the lock. It is not reentrant: the caller serialises the tasks of its own process."""
        try:
            await self._connection.execute_fetchall("BEGIN IMMEDIATE")
            yield
        finally:
            await self._connection.rollback()
