import asyncio
import os
import random
import sqlite3
import time
from contextlib import closing
from unittest.mock import AsyncMock

import pytest

from shadowpost.bots.store import Db, Store, StoreError, database
from shadowpost.bots.store.creation import get_marker_path
from shadowpost.bots.store.database import acquire_service_lock, is_service_running
from shadowpost.bots.store.master_key import MasterKey


@pytest.fixture
def open_store(tmp_path):
    return lambda: Store.open(tmp_path / "data" / "s.db", tmp_path / "master.key", time.time)


def read_disk_bytes(tmp_path):
    return b"".join(path.read_bytes() for path in (tmp_path / "data").iterdir() if path.suffix != ".lock")


async def test_new_store_has_private_files_and_wal_mode(open_store, tmp_path):
    async with open_store() as store:
        assert await store.reader.fetch_column("PRAGMA journal_mode") == ["wal"]
        files = [tmp_path / "master.key", *(tmp_path / "data").iterdir()]
        assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


async def test_open_rejects_invalid_master_key_and_never_replaces_it(open_store, tmp_path):
    async with open_store():
        pass
    path = tmp_path / "master.key"
    valid_key = path.read_text()
    for content, expected_error in [
        (None, "No such file"),
        ("ab" * 32, "not the master key of"),
        ("xyz", "not a master key"),
    ]:
        path.write_text(content) if content else path.unlink()
        with pytest.raises(StoreError, match=expected_error):
            await open_store().__aenter__()
        assert path.exists() == bool(content)
    path.write_bytes(b"\xef\xbb\xbf" + valid_key.strip().upper().encode() + b"\r\n")
    async with open_store():
        pass


async def test_migrations_keep_data_are_atomic_and_reject_downgrade(open_store, monkeypatch):
    released = database.MIGRATIONS
    async with open_store() as store, store.transaction() as db:
        await db.insert_row("people", name="Ada")
    addition = "ALTER TABLE people ADD note TEXT DEFAULT 'a;b';\n"
    monkeypatch.setattr(database, "MIGRATIONS", [*released, addition + "NOT SQL;\n"])
    with pytest.raises(StoreError, match="syntax error"):
        await open_store().__aenter__()
    monkeypatch.setattr(database, "MIGRATIONS", [*released, addition])
    async with open_store() as store:
        assert await store.reader.fetch_column("SELECT name || note FROM people") == ["Adaa;b"]
    monkeypatch.setattr(database, "MIGRATIONS", released)
    with pytest.raises(StoreError, match="later release"):
        await open_store().__aenter__()


async def test_open_rejects_foreign_file_without_changing_it(open_store, tmp_path):
    path = tmp_path / "data" / "s.db"
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE theirs (x)")
    for content, expected_error in [(path.read_bytes(), "another program's"), (b"a letter " * 100, "not a database")]:
        path.write_bytes(content)
        with pytest.raises(StoreError, match=expected_error):
            await open_store().__aenter__()
        assert path.read_bytes() == content


@pytest.mark.parametrize("code", [sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE])
async def test_open_reports_full_disk(open_store, monkeypatch, code):
    """SQLite gives these two on a full tmpfs: after a kill, and after a clean stop."""
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorcode = code
    monkeypatch.setattr(database, "_check_key_and_migrate", AsyncMock(side_effect=error))
    with pytest.raises(StoreError, match=r"The disk that holds .*s\.db is full"):
        await open_store().__aenter__()


async def test_failed_vacuum_still_clears_wal(open_store, tmp_path, monkeypatch):
    execute = Db.execute

    async def execute_with_failing_vacuum(db, sql, **values):
        await execute(db, "NOT SQL" if sql == "VACUUM" else sql, **values)

    async with open_store() as store:
        async with store.transaction() as db:
            await db.delete_row("people", await db.insert_row("people", name="Evangeline"))
        monkeypatch.setattr(Db, "execute", execute_with_failing_vacuum)
        with pytest.raises(sqlite3.OperationalError, match="syntax error"):
            await store.purge_deleted_data(vacuum=True)
        assert not any((tmp_path / "data" / "s.db-wal").read_bytes())


async def test_purge_removes_deleted_rows_from_disk(open_store, tmp_path):
    rng = random.Random(1)
    rows = {}
    async with open_store() as store:
        for _ in range(12):
            async with store.transaction() as db:
                for _ in range(40):
                    marker = rng.randbytes(12)
                    handle = marker * rng.choice([1, 5, 30, 600])
                    rows[await db.insert_row("deletions", bot="", handle=handle, due=0, expires=0)] = marker
                deleted = {id_: rows.pop(id_) for id_ in rng.sample(sorted(rows), 25)}
                for id_ in deleted:
                    await db.delete_row("deletions", id_)
            assert any(marker in read_disk_bytes(tmp_path) for marker in deleted.values()) or len(rows) == 15
            await store.purge_deleted_data(vacuum=True)
            content = read_disk_bytes(tmp_path)
            assert not [marker for marker in deleted.values() if marker in content]
            assert all(marker in content for marker in rows.values())


async def test_purge_blocked_by_reader_completes_on_next_call(open_store, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "PURGE_BUSY_TIMEOUT_MS", 1)
    async with open_store() as store:
        async with store.transaction() as db:
            id_ = await db.insert_row("people", name="Evangeline")
        with closing(sqlite3.connect(tmp_path / "data" / "s.db", isolation_level=None)) as backup:
            backup.execute("BEGIN")
            backup.execute("SELECT * FROM people").fetchall()
            async with store.transaction() as db:
                await db.delete_row("people", id_)
            await store.purge_deleted_data()
        await store.purge_deleted_data()
        assert b"Evangeline" not in read_disk_bytes(tmp_path)


async def test_cancelled_transaction_is_rolled_back_and_never_visible(open_store):
    in_transaction = asyncio.Event()

    async def write():
        async with store.transaction() as db:
            await db.insert_row("people", name="Ada")
            in_transaction.set()
            await asyncio.Event().wait()

    async with open_store() as store:
        task = asyncio.create_task(write())
        await in_transaction.wait()
        assert not await store.reader.fetch_all("SELECT * FROM people")
        task.cancel()
        async with store.transaction() as db:
            assert not await db.fetch_all("SELECT * FROM people")


def test_decrypt_rejects_wrong_purpose_or_altered_ciphertext():
    key = MasterKey(bytes(32))
    stored = key.encrypt("key", b"value")
    assert key.decrypt("key", stored) == b"value"
    assert stored != key.encrypt("key", b"value")
    for purpose, blob in [("pile", stored), ("key", stored[:-1]), ("key", b""), ("key", b"\2" + stored[1:])]:
        with pytest.raises(StoreError, match="damaged"):
            key.decrypt(purpose, blob)


def test_service_lock_is_exclusive(tmp_path):
    path = tmp_path / "s.db"
    with acquire_service_lock(path):
        assert is_service_running(path)
        with pytest.raises(StoreError, match="Another service"), acquire_service_lock(path):
            pass
    assert not is_service_running(path)


def truncate_database(path):
    path.write_bytes(b"")


def replace_with_empty_database(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")


@pytest.mark.parametrize(
    ("damage", "expected_error"),
    [(truncate_database, "is empty"), (replace_with_empty_database, "has no tables"), (os.unlink, "is missing")],
)
async def test_open_rejects_lost_database(open_store, tmp_path, damage, expected_error):
    async with open_store():
        pass
    damage(path := tmp_path / "data" / "s.db")
    before = path.exists() and path.read_bytes()
    with pytest.raises(StoreError, match=expected_error):
        await open_store().__aenter__()
    assert (path.exists() and path.read_bytes()) == before

    path.unlink(missing_ok=True)
    get_marker_path(tmp_path / "master.key").unlink()  # as the hint says; a key from a secret store starts like this
    async with open_store() as store:
        assert await store.reader.fetch_column("SELECT count(*) FROM people") == [0]


@pytest.mark.parametrize("database_exists", [True, False])
async def test_open_keeps_wal_of_lost_database(open_store, tmp_path, database_exists):
    (log := tmp_path / "data" / "s.db-wal").parent.mkdir()
    log.write_bytes(b"the last commits")
    if database_exists:
        (tmp_path / "data" / "s.db").touch()
    with pytest.raises(StoreError, match=r"is empty|log is there"):
        await open_store().__aenter__()
    assert (log.read_bytes(), (tmp_path / "master.key").exists()) == (b"the last commits", False)


async def test_failed_first_open_leaves_no_database(open_store, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="syntax error"):
        patch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, "NOT SQL;\n"])
        await open_store().__aenter__()
    assert not (tmp_path / "data" / "s.db").exists()
    async with open_store():
        pass


async def test_checkpoint_is_excluded_during_another_connections_write(open_store, tmp_path, monkeypatch):
    """Left to SQLite, the checkpoint would time out on the write lock and then copy pages without it."""
    monkeypatch.setattr(database, "BUSY_TIMEOUT_MS", 20)
    monkeypatch.setattr(database, "PURGE_BUSY_TIMEOUT_MS", 1)
    async with open_store() as service, open_store() as command:
        async with service.transaction() as db:
            await db.insert_row("people", name="Evangeline")
        async with command.transaction() as db:
            await db.insert_row("people", name="Ada")
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                await service.purge_deleted_data()
            assert b"Evangeline" not in (tmp_path / "data" / "s.db").read_bytes()
        await service.purge_deleted_data()
        assert b"Evangeline" in (tmp_path / "data" / "s.db").read_bytes()


async def test_write_is_excluded_during_another_connections_checkpoint(open_store, monkeypatch):
    fetch_column, lock_errors = Db.fetch_column, []

    async def write_before_checkpoint(db, sql, **values):
        if "wal_checkpoint" in sql:
            with pytest.raises(sqlite3.OperationalError, match="locked") as caught:
                await command.transaction().__aenter__()
            lock_errors.append(caught.value)
        return await fetch_column(db, sql, **values)

    monkeypatch.setattr(database, "BUSY_TIMEOUT_MS", 20)
    monkeypatch.setattr(Db, "fetch_column", write_before_checkpoint)
    async with open_store() as service, open_store() as command:
        await service.purge_deleted_data()
        async with command.transaction() as db:
            await db.insert_row("people", name="Ada")
    assert len(lock_errors) == 1


async def test_cancelled_waiter_does_not_keep_write_lock(open_store):
    async def write_nothing(store):
        async with store.transaction():
            pass

    async with open_store() as service, open_store() as command:
        async with command.transaction():
            waiting = asyncio.create_task(write_nothing(service))
            await asyncio.sleep(0)
            waiting.cancel()
        await asyncio.wait([waiting])
        await write_nothing(command)
    assert waiting.cancelled()
