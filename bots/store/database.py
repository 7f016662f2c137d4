"""Connections, transactions, migrations, and purging of deleted data."""

import asyncio
import errno
import json
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import aiosqlite

from shadowpost.bots.store.creation import (
    APPLICATION_ID,
    LostDatabaseError,
    check_database_exists,
    create_database,
    mark_key_used,
)
from shadowpost.bots.store.master_key import MasterKey, StoreError, WrongMasterKeyError
from shadowpost.bots.store.reserve import WAL_RESERVE_BYTES, DiskReserve
from shadowpost.bots.store.write_lock import WriteLock, create_lock_file
from shadowpost.common import files

log = logging.getLogger(__name__)

BUSY_TIMEOUT_MS = 10_000
PURGE_BUSY_TIMEOUT_MS = 200
LOCK_WAIT_SECONDS = 0.2  # `is_service_running` holds the lock for a moment
DISK_FULL_MESSAGE = "The disk that holds the database is full."
MIGRATIONS = [path.read_text("utf-8") for path in sorted(Path(__file__).with_name("migrations").glob("*.sql"))]

Clock = Callable[[], float]
SqlValue = str | int | float | bytes | None


class DiskFullError(StoreError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"The disk that holds {path} is full.", "Nothing is lost. Make room there, and try again.")


def is_disk_full_error(error: Exception) -> bool:
    """Also matches the "disk I/O error" that SQLite reports, even for reads, if the WAL index cannot be allocated."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOSPC
    return getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


class Db:
    """Runs queries on one connection. The parameter `:now` is bound to the current time in every query."""

    def __init__(self, connection: aiosqlite.Connection, master_key: MasterKey, clock: Clock) -> None:
        self._connection = connection
        self.master_key = master_key
        self.now = clock
        self.needs_vacuum = False

    def request_vacuum(self) -> None:
        """Make the next `purge_deleted_data` run VACUUM, so that no copy of this transaction's deleted rows remains."""
        self.needs_vacuum = True

    async def fetch_all(self, sql: str, /, **values: SqlValue) -> list[sqlite3.Row]:
        return list(await self._connection.execute_fetchall(sql, {"now": self.now(), **values}))

    async def fetch_one(self, sql: str, /, **values: SqlValue) -> sqlite3.Row | None:
        return next(iter(await self.fetch_all(sql, **values)), None)

    async def fetch_column(self, sql: str, /, **values: SqlValue) -> list[Any]:
        return [row[0] for row in await self.fetch_all(sql, **values)]

    async def execute(self, sql: str, /, **values: SqlValue) -> None:
        await self.fetch_all(sql, **values)

    async def insert_row(self, table: str, /, **values: SqlValue) -> int:
        await self.execute(f"INSERT INTO {table} ({', '.join(values)}) VALUES (:{', :'.join(values)})", **values)
        return int((await self.fetch_column("SELECT last_insert_rowid()"))[0])

    async def update_row(self, table: str, id_: int, /, **values: SqlValue) -> None:
        assignments = ", ".join(f"{name} = :{name}" for name in values)
        await self.execute(f"UPDATE {table} SET {assignments} WHERE id = :id", id=id_, **values)

    async def delete_row(self, table: str, id_: int, /) -> None:
        await self.execute(f"DELETE FROM {table} WHERE id = :id", id=id_)

    def encrypt_json(self, purpose: str, value: object) -> bytes:
        return self.master_key.encrypt(purpose, json.dumps(value).encode())

    def decrypt_json(self, purpose: str, ciphertext: bytes) -> Any:
        return json.loads(self.master_key.decrypt(purpose, ciphertext))


class Store:
    """The open database, which other processes may share. `reader` sees committed data and never blocks on writes."""

    def __init__(
        self,
        writer: aiosqlite.Connection,
        reader: aiosqlite.Connection,
        write_lock: WriteLock,
        reserve: DiskReserve,
        key: MasterKey,
        clock: Clock,
    ) -> None:
        self._connection, self._write_lock, self._reserve = writer, write_lock, reserve
        self._writer = Db(writer, key, clock)
        self._lock = asyncio.Lock()
        self._purged_change_count = self._vacuumed_change_count = -1
        self.reader = Db(reader, key, clock)
        self.on_commit: Callable[[], None] = lambda: None

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path, key_file: Path, clock: Clock) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            with _translate_errors(path):
                real_path = await asyncio.to_thread(_ensure_database, path, key_file)
                write_lock = await stack.enter_async_context(WriteLock.open(real_path, BUSY_TIMEOUT_MS / 1000))
                writer = await _open_connection(stack, path)
                reserve = DiskReserve(real_path, writer)
                async with write_lock.hold():
                    key = await _check_key_and_migrate(writer, path, key_file, MIGRATIONS)
                    reserve.allocate_wal()
                await asyncio.to_thread(mark_key_used, key_file)
                reader = await _open_connection(stack, path)
                await reader.execute_fetchall("PRAGMA query_only = ON")
            yield cls(writer, reader, write_lock, reserve, key, clock)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Db]:
        """Run a write transaction that is durable on exit. Do not await a platform or the engine inside it."""
        try:
            async with self._lock, self._write_lock.hold(), _begin_transaction(self._connection):
                await self._reserve.limit_growth()
                if await self._writer.fetch_column("SELECT key_check FROM installation") != [
                    self._writer.master_key.fingerprint
                ]:
                    raise StoreError("The master key was changed meanwhile, so nothing was stored.", "Try again.")
                yield self._writer
        except sqlite3.OperationalError as error:
            if not is_disk_full_error(error):
                raise
            log.error(DISK_FULL_MESSAGE)
            raise StoreError(DISK_FULL_MESSAGE, "Try again once the operator has made room.") from None
        self.on_commit()

    async def purge_deleted_data(self, *, vacuum: bool = False) -> None:
        """Remove deleted rows from the disk.

        `secure_delete` zeroes them in their pages, but the log keeps earlier versions until it is emptied, and a
        page that was rebalanced can keep a stale copy until VACUUM runs.
        """
        async with self._lock:
            change_count = self._connection.total_changes
            vacuum = (vacuum or self._writer.needs_vacuum) and self._vacuumed_change_count != change_count
            if not vacuum and self._purged_change_count == change_count:
                return
            async with self._write_lock.hold():
                self._purged_change_count = -1
                try:
                    await self._reserve.limit_growth()
                    if vacuum:
                        await self._writer.execute("VACUUM")
                        self._vacuumed_change_count, self._writer.needs_vacuum = self._connection.total_changes, False
                    await self._reserve.allocate_pages()
                finally:  # a VACUUM that runs out of space leaves a log that fills the disk
                    await self._clear_wal()

    async def _clear_wal(self) -> None:
        """Checkpoint and empty the log. If a reader such as a backup blocks that, leave it to the next purge."""
        keep_space = self._reserve.is_disk_low()
        await self._writer.execute(f"PRAGMA busy_timeout = {PURGE_BUSY_TIMEOUT_MS}")
        try:
            (is_blocked,) = await self._writer.fetch_column(
                f"PRAGMA wal_checkpoint({'RESTART' if keep_space else 'TRUNCATE'})"
            )
        finally:
            await self._writer.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_MS}")
        if is_blocked:
            return
        if keep_space:
            async with _begin_transaction(self._connection):  # any commit restarts the log, truncated to its reserve
                await self._writer.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            async with _begin_transaction(self._connection):
                self._reserve.zero_stale_frames()
        self._reserve.allocate_wal()
        self._purged_change_count = self._connection.total_changes


@contextmanager
def acquire_service_lock(path: Path) -> Iterator[None]:
    """Hold the lock that admits one service per database. A second service would post everything twice."""
    with _try_lock(path, LOCK_WAIT_SECONDS) as is_acquired:
        if not is_acquired:
            raise StoreError(f"Another service is already using {path}.", "Stop it first.")
        yield


def is_service_running(path: Path) -> bool:
    with _try_lock(path, 0) as is_acquired:
        return not is_acquired


@contextmanager
def _try_lock(database: Path, wait_seconds: float) -> Iterator[bool]:
    """Yield whether SQLite's lock on the `.lock` file was acquired. It is portable, and released on process exit."""
    with _translate_errors(database):
        path = create_lock_file(database, ".lock")
        connection = sqlite3.connect(path, timeout=wait_seconds, isolation_level=None)
    with closing(connection):
        with suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN EXCLUSIVE")
        yield connection.in_transaction


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        if is_disk_full_error(error):
            raise DiskFullError(path) from None
        cause = error.strerror if isinstance(error, OSError) else error
        raise StoreError(f"The database at {path} cannot be opened: {cause}.") from None


def _ensure_database(path: Path, key_file: Path) -> Path:
    """Create the database if it is new. Return its resolved path, beside which SQLite keeps the log."""
    if not check_database_exists(path, key_file):
        create_database(path, key_file, MIGRATIONS)
    for file in filter(Path.exists, (path.resolve(), key_file)):
        files.remove_partial_files(file)
    return path.resolve()


async def _open_connection(stack: AsyncExitStack, path: Path) -> aiosqlite.Connection:
    connection = await stack.enter_async_context(
        aiosqlite.connect(path, isolation_level=None, timeout=BUSY_TIMEOUT_MS / 1000)
    )
    connection.row_factory = sqlite3.Row
    wal_limit = f"journal_size_limit = {WAL_RESERVE_BYTES}"
    for pragma in ("synchronous = FULL", "secure_delete = ON", "temp_store = MEMORY", wal_limit):
        await connection.execute_fetchall(f"PRAGMA {pragma}")
    return connection


@asynccontextmanager
async def _begin_transaction(connection: aiosqlite.Connection) -> AsyncIterator[None]:
    try:
        await connection.execute_fetchall("BEGIN IMMEDIATE")
        yield
        await connection.commit()
    except BaseException:
        await connection.rollback()
        raise


async def _check_key_and_migrate(
    connection: aiosqlite.Connection, path: Path, key_file: Path, scripts: Sequence[str]
) -> MasterKey:
    """Verify the master key, apply the pending `scripts` in one transaction, and return the key."""

    async def fetch_value(sql: str) -> Any:
        return next(iter(await connection.execute_fetchall(sql)))[0]

    if not await fetch_value("SELECT count(*) FROM sqlite_master"):
        raise LostDatabaseError(path, key_file, "has no tables")
    if await fetch_value("PRAGMA application_id") != APPLICATION_ID:
        raise StoreError(f"{path} is another program's database.", "Set `database` to another path.")
    await fetch_value("PRAGMA journal_mode = WAL")
    async with _begin_transaction(connection):
        version = await fetch_value("PRAGMA user_version")
        if version > len(scripts):
            raise StoreError(f"{path} was written by a later release of Shadowpost.", "Upgrade Shadowpost.")
        key = MasterKey.load(key_file, create=False)
        if await fetch_value("SELECT key_check FROM installation") != key.fingerprint:
            raise WrongMasterKeyError(key_file, path)
        for script in scripts[version:]:
            # Not `executescript`, which would commit.
            for statement in _split_statements(script):
                await connection.execute_fetchall(statement)
        if version < len(scripts):
            await connection.execute_fetchall(f"PRAGMA user_version = {len(scripts)}")
    # Enabled last, so that a migration can rebuild a table without DROP TABLE cascading.
    await connection.execute_fetchall("PRAGMA foreign_keys = ON")
    return key


def _split_statements(script: str) -> Iterator[str]:
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
