"""The tests that test_full_disk.py runs with their temporary directory on a small disk."""

import errno
import random
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from shadowpost.admin import backup
from shadowpost.bots.store import Store, StoreError
from tests.unit.admin.test_full_disk import DISK_BYTES
from tests.unit.bots.conftest import app, harness  # noqa: F401


@pytest.fixture
def fill_disk(tmp_path):
    """Return a function that fills every free block of the disk."""
    assert shutil.disk_usage(tmp_path).total == DISK_BYTES

    def fill_free_blocks():
        with (tmp_path / "filler").open("ab", buffering=0) as filler, pytest.raises(OSError) as caught:
            while True:
                filler.write(bytes(4096))
        assert caught.value.errno == errno.ENOSPC

    yield fill_free_blocks
    (tmp_path / "filler").unlink(missing_ok=True)


async def test_reveal_and_scheduled_deletion_work_on_full_disk(app, fill_disk, monkeypatch):  # noqa: F811
    original_transaction = Store.transaction
    await app.ada.send_secret("under the pot")
    await app.advance_clock(1)
    monkeypatch.setattr(Store, "transaction", lambda store: fill_disk() or original_transaction(store))
    assert await app.bo.collect_secret() == b"under the pot"
    assert len(app.query("SELECT id FROM deletions")) == 1
    assert "Opened by Bo" in await app.ada.run_command("status")
    await app.advance_clock(app.config.limits.reveal_seconds + 1)
    assert app.query("SELECT id FROM deletions") == []


async def test_store_writes_and_purges_on_full_disk(tmp_path, fill_disk):
    path, rng = tmp_path / "s.db", random.Random(0)
    log = tmp_path / "s.db-wal"

    async def insert_row(size):
        async with store.transaction() as db:
            return await db.insert_row("deletions", bot="", handle=marker * size, due=0, expires=0)

    async with Store.open(path, tmp_path / "s.key", time.time) as store:
        await store.purge_deleted_data()
        for round_number in range(100):  # several times what the log holds
            fill_disk()
            marker = rng.randbytes(12)
            row_id = await insert_row(1000)
            async with store.transaction() as db:
                await db.delete_row("deletions", row_id)
            await store.purge_deleted_data(vacuum=round_number % 10 == 0)
            assert marker not in log.read_bytes()
        with pytest.raises(StoreError, match="is full"):
            await insert_row(40_000)
        await insert_row(1)

        (tmp_path / "filler").unlink()
        for suffix in "", "-wal":  # what a kill would leave
            shutil.copy(f"{path}{suffix}", f"{tmp_path}/copy.db{suffix}")
        with closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
            assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert copy.execute("SELECT handle FROM deletions").fetchall() == [(marker,)]
        await insert_row(40_000)


@pytest.mark.parametrize("state", ["running", "stopped", "killed"])
async def test_backup_is_complete_on_full_disk(app, fill_disk, state):  # noqa: F811
    (config_path := app.directory / "s.toml").touch()
    async with app.service.context.store.transaction() as db:
        await db.insert_row("people", name="Evangeline")
    files = {path: path.read_bytes() for path in map(Path, (app.config.database, f"{app.config.database}-wal"))}
    if state != "running":
        await app.stop()
    if state == "killed":
        for path, data in files.items():
            path.write_bytes(data)
    fill_disk()
    assert b"Evangeline" in backup.collect_files(app.config, config_path)[backup.DATABASE_ENTRY]
