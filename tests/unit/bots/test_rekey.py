"""`shadowpost rekey`."""

import errno
import itertools
import os
import sqlite3
import time
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from shadowpost.admin import rekey
from shadowpost.bots.platforms.base import TransientError
from shadowpost.bots.store import Store, StoreError
from shadowpost.bots.store.master_key import MasterKey, WrongMasterKeyError
from shadowpost.bots.store.reencryption import ENCRYPTED_COLUMNS
from shadowpost.core.key_file import KeyFile
from tests.fakes.platform import extract_code
from tests.support.vault_driver import SECRET, WAIT_SECONDS, count_messages


@pytest.fixture(autouse=True)
def shared_clock(harness, monkeypatch):
    monkeypatch.setattr(rekey, "time", SimpleNamespace(time=lambda: harness.now))


def list_key_files(harness):
    return [path for path in harness.directory.glob("master*") if path.name != "master.key.used"]


def read_encrypted_columns(harness):
    return {
        (table, column): harness.query(f"SELECT {column} FROM {table} WHERE {column} NOT NULL")
        for table, column in ENCRYPTED_COLUMNS
    }


async def test_encrypted_columns_cover_every_blob_in_schema(app):
    sql = "SELECT t.name || ' ' || c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE c.type = 'BLOB'"
    digests = {"installation key_check", "invitations digest"}
    assert set(app.query(sql)) == digests | set(map(" ".join, ENCRYPTED_COLUMNS))


async def test_rekey_keeps_all_state_and_invalidates_old_keys(vault):
    harness, ada, bo = vault.harness, vault.owner, vault.bo
    await bo.create_circle("Club", ada)
    harness.channels[1].admins.add(bo.user.id)
    await bo.run_command("route", channel=harness.channels[1])
    await bo.press_button("Opt in for Club")
    await bo.send_secret("before", "Club", "2 of 7")
    exported, code = KeyFile.parse(await ada.export_key_file("Club")), await bo.create_invitation("Club")
    await vault.request_and_approve(vault.di)
    await vault.navigate(ada, "Reshare")
    harness.platforms.inject_fault("send_direct_message", TransientError())
    await vault.deal_cards()
    harness.platforms.inject_fault("create_post", TransientError())
    await ada.send_secret("under way")
    with pytest.raises(StoreError, match="Another service"):
        await rekey.rotate_master_key(harness.config)
    await harness.stop()
    old, before = MasterKey.load(harness.config.master_key_file, create=False), read_encrypted_columns(harness)
    assert all(before.values())

    await rekey.rotate_master_key(harness.config)
    assert vault.is_erased([*itertools.chain(*before.values())])
    assert [path.stat().st_mode & 0o777 for path in list_key_files(harness)] == [0o600]
    for column, stored in read_encrypted_columns(harness).items():
        with pytest.raises(StoreError, match="is damaged"):
            old.decrypt(ENCRYPTED_COLUMNS[column], stored[-1])
    harness.platforms.clear_faults()
    await harness.restart()
    await harness.advance_clock(60)
    assert count_messages(vault.cy, "changed my keys") == 1
    assert "used or expired" in await vault.cy.run_command("join", code)
    assert await bo.collect_secret() == b"under way"
    assert await ada.collect_secret() == b"before"
    harness.posts.clear()
    await bo.send_secret("after", "Club")
    assert not (await harness.engine.scan_text("\n".join(post.text for post in harness.posts), exported.keys)).messages
    await harness.advance_clock(WAIT_SECONDS)
    assert await vault.di.reveal_secret() == SECRET.encode()


@pytest.mark.parametrize("crash_step", ["commit", "renaming", "erasure"])
async def test_rekey_completes_on_rerun_after_crash_at_any_step(app, monkeypatch, crash_step):
    transaction, replace = Store.transaction, Path.replace

    def crash(*_, **__):
        raise InterruptedError("simulated crash")

    @asynccontextmanager
    async def crashing_transaction(store):
        async with transaction(store) as db:
            yield db
            crash()

    def crash_with_the_new_key(path, target):
        return replace(path, target) if path.read_text() == old else crash()

    await app.ada.send_secret("kept")
    await app.stop()
    old = app.config.master_key_file.read_text()
    with monkeypatch.context() as patch:
        faults = {
            "commit": (Store, "transaction", crashing_transaction),
            "renaming": (Path, "replace", crash_with_the_new_key),
            "erasure": (Store, "purge_deleted_data", crash),
        }
        patch.setattr(*faults[crash_step])
        with pytest.raises(InterruptedError, match="simulated crash"):
            await rekey.rotate_master_key(app.config)
    if crash_step == "renaming":
        with pytest.raises(WrongMasterKeyError) as caught:
            await app.start()
        assert "`shadowpost rekey` again" in caught.value.hint
    else:
        await app.start()
        await app.stop()
    await rekey.rotate_master_key(app.config)
    assert [path.read_text() != old for path in list_key_files(app)] == [True]
    await app.start()
    assert await app.bo.collect_secret() == b"kept"


async def test_transaction_with_old_master_key_is_rejected(app):
    await app.stop()
    async with Store.open(app.config.database, app.config.master_key_file, time.time) as store:
        await rekey.rotate_master_key(app.config)
        with pytest.raises(StoreError, match="changed meanwhile"):
            await store.transaction().__aenter__()


@pytest.mark.parametrize("cause", ["busy", "read-only", "another user"])
async def test_rekey_changes_nothing_if_key_file_cannot_be_replaced(app, monkeypatch, cause):
    await app.ada.send_secret("kept")
    await app.stop()
    key_file, stat = app.config.master_key_file, Path.stat
    old = key_file.read_text()

    def stat_with_other_owner(path, **options):
        status = stat(path, **options)
        return os.stat_result((*status[:4], status.st_uid + (path.name == key_file.name), *status[5:]))

    with monkeypatch.context() as patch:
        if cause == "busy":  # as for a bind-mounted file
            patch.setattr(Path, "replace", Mock(side_effect=OSError(errno.EBUSY, "it is busy")))
        elif cause == "another user":
            patch.setattr(Path, "stat", stat_with_other_owner)
        else:
            key_file.chmod(0o400)
        with pytest.raises(StoreError, match=f"{cause}. Nothing was changed"):
            await rekey.rotate_master_key(app.config)
    assert [path.read_text() for path in list_key_files(app)] == [old]
    await app.start()
    assert await app.bo.collect_secret() == b"kept"


async def test_rekey_failure_after_commit_reports_new_key(app, monkeypatch):
    await app.stop()
    monkeypatch.setattr(
        Store, "purge_deleted_data", AsyncMock(side_effect=sqlite3.OperationalError("database or disk is full"))
    )
    with pytest.raises(StoreError, match=r"holds a new master key.*disk is full"):
        await rekey.rotate_master_key(app.config)


async def test_rekey_rotates_key_of_open_pair_and_keeps_its_secret(app):
    await app.ada.send_secret("not yet accepted", "One person")
    await app.stop()
    (leaked,) = app.query("SELECT max(id) FROM keys")
    await rekey.rotate_master_key(app.config)
    assert app.query(f"SELECT id FROM circles EXCEPT SELECT circle_id FROM keys WHERE id > {leaked}") == []
    await app.start()
    guest = app.create_user("Guest")
    await guest.run_command("join", extract_code(await app.ada.press_button("New invitation")))
    assert await guest.reveal_secret() == b"not yet accepted"
