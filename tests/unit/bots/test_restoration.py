"""A restore must not give a removed member any later secret."""

import sqlite3
from contextlib import closing

import pytest

from shadowpost.admin import backup
from shadowpost.admin.local_send import open_local_sender
from shadowpost.bots.platforms.base import TransientError
from shadowpost.bots.services import restoration
from shadowpost.bots.store import snapshots
from shadowpost.core.key_file import KeyFile
from tests.support.vault_driver import BAG, count_messages

UNCONFIRMED_ERROR = "must first confirm its members"


def create_backup(harness):
    (path := harness.directory / "s.toml").touch()
    return backup.collect_files(harness.config, path)[backup.DATABASE_ENTRY]


async def write_backup(harness, database):
    """Stop where a crash could stop `shadowpost restore`: the file is written, and nothing has opened it."""
    await harness.stop()
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
        copy.deserialize(database)
        snapshots.mark_restored(copy)
        harness.config.database.write_bytes(copy.serialize())


async def restore_backup(harness, database):
    await write_backup(harness, database)
    await harness.restart()


async def test_member_removed_after_backup_cannot_open_later_secrets(app):
    eve = app.create_user("Eve")
    await app.ada.create_circle("Club", app.bo, eve)
    await app.ada.send_secret("earlier", "Club")
    earlier_posts, unused_code = app.posts[:], await app.ada.create_invitation("Club")
    exported = KeyFile.parse(await eve.export_key_file("Club"))
    database = create_backup(app)
    await app.ada.remove_member("Eve", "Club")
    await restore_backup(app, database)

    assert "used or expired" in await app.create_user("Mal").run_command("join", unused_code)
    for sender in app.ada, app.bo:
        await sender.run_command("send")
        assert f"Its owner, Ada, {UNCONFIRMED_ERROR}" in await sender.press_button("Club")
    assert UNCONFIRMED_ERROR in await eve.press_action("export:2:1")
    await app.bo.forward_posts(*earlier_posts)
    assert await app.bo.reveal_secret() == b"earlier"

    await app.ada.open_circle("Club")
    assert "Eve on Telegram" in await app.ada.press_button("Confirm the members")
    stale_confirmation = app.ada.find_button("These members are right")[0]
    assert "Only the circle's owner" in await eve.press_action(stale_confirmation)
    await app.ada.remove_member("Eve", "Club")
    assert "members have changed" in await app.ada.press_action(stale_confirmation)
    await app.ada.run_command("circle")
    assert "Eve" not in await app.ada.press_button("Confirm: Club")
    await app.ada.press_button("These members are right")
    await app.restart()
    await app.bo.send_secret("later", "Club")
    later_posts = app.posts[3:]
    assert await app.ada.collect_secret() == b"later"
    assert "no shadows" in await eve.forward_posts(*later_posts)
    assert not (await app.engine.scan_text("\n".join(post.text for post in later_posts), exported.keys)).messages


async def test_restore_rotates_keys_once_and_skips_review_of_single_member(app):
    await app.ada.create_circle("Alone")
    key_before = KeyFile.parse(await app.ada.export_key_file("Alone")).key
    await restore_backup(app, create_backup(app))
    await app.restart()
    assert KeyFile.parse(await app.ada.export_key_file("Alone")).keys[1].words == key_before.words
    assert count_messages(app.bo, "I was restored from a backup") == 1
    assert "Preview" in await app.ada.create_draft("mine", "Alone")


async def test_configured_circle_needs_operator_confirmation_before_sending(app):
    await write_backup(app, create_backup(app))
    async with open_local_sender(app.config, app.engine) as sender:
        with pytest.raises(restoration.UnconfirmedCircleError, match="restored from a backup"):
            await sender.create_draft(b"from the command line")
    await app.restart()
    assert f"The operator {UNCONFIRMED_ERROR}" in await app.bo.press_action("to:1:0:0")
    assert "Only the circle's owner" in await app.bo.press_action("review:1")
    await app.ada.run_command("circle")
    await app.ada.press_button("Confirm: Home")
    await app.ada.press_button("These members are right")
    await app.bo.send_secret("confirmed")
    assert await app.ada.collect_secret() == b"confirmed"


async def test_restore_stops_queued_shadows_until_sender_resumes(app):
    app.platforms.inject_fault("create_post", TransientError())
    await app.ada.send_secret("perhaps retracted")
    database = create_backup(app)
    app.platforms.clear_faults()
    await restore_backup(app, database)
    await app.advance_clock(600)
    assert not app.posts and count_messages(app.ada, restoration.STOPPED_CAUSE)
    await app.ada.press_button("Try the rest again")
    assert await app.bo.collect_secret() == b"perhaps retracted"


async def test_secret_retracted_after_backup_is_not_collectable(app):
    await app.ada.send_secret("a mistake")
    database = create_backup(app)
    await app.ada.press_action("retract:1:1")
    await restore_backup(app, database)
    await app.bo.press_button("Collect")
    assert not app.bo.find_button("Reveal")


async def test_manually_posted_shadows_stay_collectable_after_restore(app):
    key = KeyFile.parse(await app.ada.export_key_file()).key
    for shadow in await app.engine.split_secret(b"posted by hand", 2, [BAG] * 2, key):
        await app.post_as_user(app.channels[0], shadow.messages[0])
    await restore_backup(app, create_backup(app))
    assert await app.bo.collect_secret() == b"posted by hand"
