"""`shadowpost people`, run while the service is running."""

import asyncio
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from shadowpost.bots.platforms.base import TransientError
from shadowpost.cli.commands import people
from shadowpost.common.errors import InputError
from shadowpost.core.key_file import KeyFile
from tests.support.vault_driver import SECRET, WAIT_SECONDS, count_messages


@pytest.fixture
def run_command(harness, monkeypatch, capfd):
    """Return a function that runs a command and returns its output."""
    monkeypatch.setattr(people, "load_config", lambda _: harness.config)
    monkeypatch.setattr(people, "time", SimpleNamespace(time=lambda: harness.now))

    async def run_command(command, person=None):
        arguments = [f"{person.user.platform}:{person.user.id}"] if person else []
        await asyncio.to_thread(command, *arguments, None)
        await harness.advance_clock()
        return "".join(capfd.readouterr())

    return run_command


@pytest.fixture
async def eve(app):
    eve = app.create_user("Eve")
    await app.ada.create_circle("Club", eve)
    await app.promote_guest(eve)
    return eve


async def test_block_denies_both_accounts_until_unblocked(app, eve, run_command):
    second, guest = app.create_user("Eve too", "discord"), app.create_user("Guest")
    await second.link_account(eve)
    await eve.create_circle("Hers")
    eve_code = await eve.create_invitation("Hers")
    assert f"telegram:{eve.user.id} discord:{second.user.id}  member      Eve   Club and Hers" in await run_command(
        people.list_people
    )
    assert "Eve is blocked" in await run_command(people.block_person, eve)
    assert "used or expired" in await guest.run_command("join", eve_code)
    code = await app.ada.create_invitation("Club")
    for erased in False, True:
        for account in eve, second:
            assert "invitation only" in await account.run_command("send")
            assert "has blocked" in await account.run_command("join", code)
        assert "has blocked" in await second.link_account(app.ada)
        assert ("keep your account ids" if erased else "can erase nothing") in await eve.run_command("forget")
        assert (await run_command(people.list_people)).count("blocked") == 1 + erased
        if not erased:
            assert "Eve is erased" in await run_command(people.forget_person, eve)
            await app.restart()
    assert "can be invited again" in await run_command(people.unblock_person, eve)
    assert "You have joined" in await eve.run_command("join", code)


async def test_block_transfers_shared_circles_and_keeps_private_ones(app, eve, run_command):
    await eve.create_circle("Shared", app.bo)
    await eve.create_circle("Alone")
    await eve.send_secret("for myself", "Alone")
    exported, own_posts = KeyFile.parse(await eve.export_key_file("Shared")), app.posts[:]
    await run_command(people.block_person, eve)
    assert count_messages(
        app.bo, "The operator blocked Eve, who is now out of Shared. It has a new key. You are its owner now."
    )
    await app.bo.send_secret("later", "Shared")
    assert not (await app.engine.scan_text("\n".join(post.text for post in app.posts), exported.keys)).messages
    assert "served again" in await run_command(people.unblock_person, eve)
    await eve.forward_posts(*own_posts)
    assert await eve.reveal_secret() == b"for myself"


async def test_block_stops_pending_posts_and_deletes_opt_ins(app, eve, run_command):
    await eve.run_command("route", channel=app.add_channel("music", admin=eve))
    await eve.press_button("everything you send")
    app.platforms.inject_fault("create_post", TransientError())
    await eve.send_secret("a flood", "Club")
    await run_command(people.block_person, eve)
    app.platforms.clear_faults()
    await app.advance_clock(600)
    assert not app.posts
    assert not app.query("SELECT 1 FROM offers WHERE person_id")


async def test_block_keeps_vault_seat_but_ends_requests_and_approvals(vault, run_command):
    await vault.request_and_approve(vault.cy, vault.bo)
    await vault.request_and_approve(vault.di, vault.cy)
    await run_command(people.block_person, vault.cy)
    assert count_messages(vault.owner, "The operator has blocked Cy")
    assert len(vault.request_ids) == 1 and not vault.stored_blobs
    overview = await vault.navigate(vault.owner)
    assert "I no longer serve Cy" in overview and "direct messages" not in overview
    assert "invitation only" in await vault.cy.press_action(f"vapprove:{vault.request_ids[0]}")
    await run_command(people.unblock_person, vault.cy)
    await vault.approve(vault.cy, vault.di)
    await vault.harness.advance_clock(WAIT_SECONDS)
    assert await vault.di.reveal_secret() == SECRET.encode()


async def test_block_erases_shares_of_ended_approvals_from_disk(vault, run_command):
    await vault.request_and_approve(vault.cy, vault.bo)
    stored_shares, account = vault.harness.query("SELECT shares FROM approvals"), vault.cy.user
    await vault.harness.stop()
    # Keep a second connection open, since closing the last one would empty the write-ahead log.
    with closing(sqlite3.connect(vault.harness.config.database)) as other:
        other.execute("SELECT * FROM people").fetchall()
        await asyncio.to_thread(people.block_person, f"{account.platform}:{account.id}", None)
        assert stored_shares and vault.is_erased(stored_shares)


async def test_holders_can_replace_blocked_vault_owner(vault, run_command):
    harness = vault.harness
    with pytest.raises(InputError, match="named in the configuration"):
        await run_command(people.block_person, vault.owner)
    del harness.people[0]
    await harness.restart()
    await run_command(people.block_person, vault.owner)
    await vault.navigate(vault.bo, "Succession", "Make me the owner")
    await vault.approve(vault.bo, vault.cy)
    await harness.advance_clock(WAIT_SECONDS)
    assert "Owner: Bo" in await vault.navigate(vault.di)


async def test_blocking_operator_issues_new_claim_code(harness, run_command):
    thief, ada = harness.create_user("Thief"), harness.create_user("Ada")
    await harness.start()
    await thief.send_text(harness.service.claim_code)
    assert "new claim code" in await run_command(people.block_person, thief)
    await harness.restart()
    assert "has blocked" in await thief.send_text(harness.service.claim_code)
    assert "now this bot's operator" in await ada.send_text(harness.service.claim_code)


async def test_block_and_unblock_reject_invalid_targets(app, eve, run_command):
    for command, person, expected_error in (
        (people.block_person, app.create_user("Nobody"), "Nobody here"),
        (people.unblock_person, eve, "not"),
    ):
        with pytest.raises(InputError, match=expected_error):
            await run_command(command, person)
    with pytest.raises(InputError, match="telegram:ID"):
        people.block_person("Eve", None)
    await run_command(people.block_person, eve)
    with pytest.raises(InputError, match="blocked already"):
        await run_command(people.block_person, eve)


async def test_naming_blocked_person_in_config_unblocks_them(app, eve, run_command):
    await run_command(people.block_person, eve)
    app.people.append({"name": "Eve", "telegram": eve.user.id})
    await app.restart()
    assert "Members: Ada (owner) and Eve\n" in await eve.open_circle("Club") + "\n"


async def test_unblocked_person_cannot_open_secrets_sent_while_blocked(app, eve, run_command):
    async def send_to_club(secret):
        await app.ada.send_secret(secret, "Club")
        return app.posts[-3:]

    earlier_posts = await send_to_club("earlier")
    await run_command(people.block_person, eve)
    assert "Eve (blocked)" in await app.ada.open_circle("Club")
    assert "Only you can open it" in await app.ada.create_draft("preview", "Club")
    posts_while_blocked = await send_to_club("meanwhile")
    await app.restart()
    await run_command(people.unblock_person, eve)
    assert count_messages(app.ada, "no longer blocks Eve, who is back in Club. It has a new key.")
    for posts, secret in (earlier_posts, b"earlier"), (await send_to_club("later"), b"later"):
        await eve.forward_posts(*posts)
        assert await eve.reveal_secret() == secret
    assert "no shadows" in await eve.forward_posts(*posts_while_blocked)


async def test_circle_with_only_blocked_member_is_kept_until_erasure(app, eve, run_command):
    await app.ada.send_secret("kept", "Club")
    await run_command(people.block_person, eve)
    await app.ada.open_circle("Club")
    await app.ada.press_button("Leave")
    await app.ada.press_button("Yes, leave")
    await run_command(people.unblock_person, eve)
    await eve.forward_posts(*app.posts)
    assert await eve.reveal_secret() == b"kept"
    await run_command(people.block_person, eve)
    await run_command(people.forget_person, eve)
    assert app.query("SELECT name FROM circles") == ["Home"]


async def test_only_operator_can_erase_blocked_person(app, eve, run_command):
    with pytest.raises(InputError, match="not blocked, so nothing was erased"):
        await run_command(people.forget_person, eve)
    await eve.run_command("forget")
    await run_command(people.block_person, eve)
    assert "can erase nothing" in await eve.press_button("Yes, erase")
    await run_command(people.unblock_person, eve)
    assert "Members: Ada (owner) and Eve" in await eve.open_circle("Club")


async def test_owner_can_remove_blocked_member_permanently(app, eve, run_command):
    await app.ada.send_secret("no longer theirs", "Club")
    await run_command(people.block_person, eve)
    await app.ada.remove_member("Eve", "Club")
    await run_command(people.unblock_person, eve)
    assert "no shadows" in await eve.forward_posts(*app.posts)


async def test_demote_and_promote_commands_change_permissions(app, eve, run_command):
    await eve.create_circle("Hers")
    code = await eve.create_invitation("Hers")
    await eve.send_secret("to be retracted", "Hers")
    assert "Eve is a guest" in await run_command(people.demote_person, eve)
    assert "  guest  " in await run_command(people.list_people)
    assert "You are a guest" in await eve.run_command("send")
    assert "used or expired" in await app.create_user("Mal").run_command("join", code)
    await eve.run_command("retract")
    await eve.press_button("Retract 1")
    assert "deleted 3 of 3" in await eve.press_button("Yes")
    for person, expected_error in (eve, "guest already"), (app.bo, "named in the configuration"):
        with pytest.raises(InputError, match=expected_error):
            await run_command(people.demote_person, person)
    assert "Eve is a full member" in await run_command(people.promote_person, eve)
    assert "Preview" in await eve.create_draft("again", "Hers")
