"""Disk space that the database keeps allocated, so that it can still commit when something else fills the disk.

A commit needs space in the write-ahead log, and its checkpoint needs it in the database. So the log is preallocated
and the database keeps free pages. On a full disk neither file is shrunk, since the space might never come back.
"""

import os
import shutil
import sqlite3
import sys
from contextlib import suppress
from pathlib import Path

import aiosqlite

WAL_RESERVE_BYTES = 2**20
RESERVE_PAGES = 64
LOW_DISK_BYTES = 4 * WAL_RESERVE_BYTES
UNLIMITED_PAGES = 2**30

# From SQLite's file format: the log's header, and each frame's.
WAL_HEADER_BYTES, WAL_PAGE_SIZE_SLICE, WAL_SALTS_SLICE = 32, slice(8, 12), slice(16, 24)
FRAME_HEADER_BYTES, FRAME_SALTS_SLICE = 24, slice(8, 16)


class DiskReserve:
    """The caller must hold the write lock for every method."""

    def __init__(self, database: Path, connection: aiosqlite.Connection) -> None:
        self._database, self._connection = database, connection
        self._wal_path = database.with_name(f"{database.name}-wal")
        self._is_growth_limited = False

    def is_disk_low(self) -> bool:
        return shutil.disk_usage(self._database.parent).free < LOW_DISK_BYTES

    async def limit_growth(self) -> None:
        """Limit `max_page_count` to the available space, because a failed checkpoint would let the log fill up."""
        if (is_low := self.is_disk_low()) or self._is_growth_limited:
            available_bytes = self._database.stat().st_size + shutil.disk_usage(self._database.parent).free
            limit = available_bytes // await self._read_pragma("page_size") if is_low else UNLIMITED_PAGES
            await self._read_pragma(f"max_page_count = {limit}")
            self._is_growth_limited = is_low

    async def allocate_pages(self) -> None:
        """Refill the free list once half of it is used, or after a VACUUM, as far as disk space allows."""
        free_pages = await self._read_pragma("freelist_count")
        if free_pages >= RESERVE_PAGES // 2:
            return
        available_pages = await self._read_pragma("max_page_count") - await self._read_pragma("page_count")
        # the table needs a root page, and each page a header
        blob_pages = min(RESERVE_PAGES, free_pages + available_pages - 2)
        if blob_pages > free_pages:
            blob_bytes = blob_pages * await self._read_pragma("page_size")
            try:
                await self._connection.executescript(
                    f"BEGIN; CREATE TABLE reserve AS SELECT zeroblob({blob_bytes}); DROP TABLE reserve; COMMIT"
                )
            except sqlite3.OperationalError as error:
                await self._connection.rollback()
                if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                    raise

    def allocate_wal(self) -> None:
        """Preallocate the log. SQLite ignores the appended zeros, and holds no lock that closing the file releases."""
        if sys.platform == "linux":
            # A failure is tolerable: the reserve matters only on a full disk.
            with suppress(OSError), self._wal_path.open("r+b") as wal_file:
                os.posix_fallocate(wal_file.fileno(), 0, WAL_RESERVE_BYTES)

    def zero_stale_frames(self) -> None:
        """Overwrite the frames from before the log's last restart. Call this within a write transaction.

        A restart changes the header's salts, and SQLite reads no frame from the first one with other salts on.
        """
        with self._wal_path.open("r+b") as wal_file:
            data = wal_file.read()
            frame_bytes = FRAME_HEADER_BYTES + int.from_bytes(data[WAL_PAGE_SIZE_SLICE])
            for offset in range(WAL_HEADER_BYTES, len(data), frame_bytes):
                if data[offset : offset + FRAME_HEADER_BYTES][FRAME_SALTS_SLICE] != data[WAL_SALTS_SLICE]:
                    wal_file.seek(offset)
                    wal_file.write(bytes(len(data[offset:].rstrip(b"\0"))))
                    wal_file.flush()
                    os.fsync(wal_file.fileno())
                    return

    async def _read_pragma(self, pragma: str) -> int:
        return int(next(iter(await self._connection.execute_fetchall(f"PRAGMA {pragma}")))[0])
