"""Authorisation: the claim code, invitations, circles, linked accounts and /forget."""

import pytest

from shadowpost.bots.handlers.dispatcher import COMMAND_HANDLERS
from shadowpost.core.key_file import KeyFile
from tests.integration.flows.steps import (
    DAY_SECONDS,
    NO_SHADOWS_REPLY,
    SECRET,
    add_to_circle,
    collect_secret,
    create_circle,
    create_draft,
    create_invitation,
    export_key_file,
    get_screen_text,
    open_circle,
    opt_in,
    paste_posts,
    press_button,
    reveal_secret,
    run_command,
)

INVITATION_ONLY_REPLY = "by invitation only"


async def test_new_installation_rejects_users_until_claimed_once(unstarted_app):
    app = unstarted_app
    await app.sandbox.start()
    code = app.sandbox.service.claim_code
    assert any(code in line for line in app.sandbox.console_lines)
    await run_command(app.ada, "send", INVITATION_ONLY_REPLY)
    await run_command(app.ada, "join", "now this bot's operator", code)
    await run_command(app.eve, "join", "wrong, used or expired", code)
    await app.sandbox.restart()
    assert app.sandbox.service.claim_code is None
    await run_command(app.eve, "start", INVITATION_ONLY_REPLY)
    await run_command(app.ada, "send", "Who is it for")


@pytest.mark.parametrize("is_cross_platform", [False, True])
async def test_first_send_takes_at_most_six_actions_and_receiving_three(both_apps, is_cross_platform):
    """Only buttons are used. The sender is admin of no channel, and the recipient has never used the bot."""
    app, other_app = both_apps
    await opt_in(app.ada, app.channels[0], "all circles")
    await create_circle(app.ada, "Club")
    sender, recipient = app.server.add_user("Cleo"), (other_app if is_cross_platform else app).server.add_user("Dev")
    await sender.accept_invitation(await create_invitation(app.ada, "Club"))
    await press_button(app.ada, "Make a full member", "^Make Cleo", await app.ada.wait_for_reply("joined Club"))
    await app.ada.press_button("Yes, make them one")

    await sender.press_button("Send a secret")
    assert (await sender.wait_for_reply("Who is it for")).matches("Who can see it.*operator")
    await sender.press_button("One person")
    await sender.wait_for_reply("secret message")
    await sender.fill_form(SECRET)
    await sender.press_button("Post")
    invited = await sender.wait_for_reply("works once")
    assert sender.action_count + 1 <= 6  # one more to pass the invitation on

    await app.sandbox.advance_clock()
    await recipient.accept_invitation(invited.text)
    assert await reveal_secret(recipient) == SECRET.encode()
    assert recipient.action_count + 1 <= 3  # one more to open the start link or the install link
    await sender.wait_for_message("^Dev opened your secret on ")


async def test_help_lists_every_command_and_each_runs(app_without_routes):
    text = (await press_button(app_without_routes.ben, "Help", "To send")).text
    for command in [name for name in COMMAND_HANDLERS if name not in ("start", "help")]:
        assert f"/{command}" in text
        assert not (await run_command(app_without_routes.ben, command, ".")).matches("went wrong")
    assert "threshold" not in get_screen_text(app_without_routes.ben)


async def test_non_member_gets_same_reply_for_shadows_and_ordinary_text(app):
    await create_circle(app.ada, "Club")
    await add_to_circle(app.ada, "Club", app.eve)
    await app.send_secret()
    for user in (app.eve, app.server.add_user("Stranger")):
        await user.send_text("The beans came up early.")
        ordinary = await user.wait_for_reply(f"{NO_SHADOWS_REPLY}|{INVITATION_ONLY_REPLY}")
        reply = await paste_posts(user, app.list_shadows(), f"{NO_SHADOWS_REPLY}|{INVITATION_ONLY_REPLY}|shadows of")
        assert (reply.text, reply.buttons) == (ordinary.text, ordinary.buttons)
    await run_command(app.eve, "inbox", "Nothing is waiting")


async def test_invitation_is_rejected_when_used_withdrawn_or_expired(app_without_routes):
    app = app_without_routes
    await create_circle(app.ada, "Club")
    used, withdrawn = [await create_invitation(app.ada, "Club") for _ in range(2)]
    await app.eve.accept_invitation(used)
    await app.eve.wait_for_reply("You have joined Club")
    await press_button(app.ada, "Withdraw invitations", "^Circle", await open_circle(app.ada, "Club"))
    late_user = app.server.add_user("Late")
    for text in (used, withdrawn):
        await late_user.accept_invitation(text)
        await late_user.wait_for_reply("wrong, used or expired")
    expired = await create_invitation(app.ada, "Club")
    await app.sandbox.advance_clock(8 * DAY_SECONDS)
    await late_user.accept_invitation(expired)
    await late_user.wait_for_reply("wrong, used or expired")
    await run_command(late_user, "send", INVITATION_ONLY_REPLY)


async def test_membership_change_rotates_circle_key(app_without_routes):
    app = app_without_routes
    ada, ben, eve = app.ada, app.ben, app.eve
    await create_circle(ada, "Club")
    await add_to_circle(ada, "Club", ben)
    await app.add_routes("cooking", scope="Club")
    await app.send_secret("before Eve", to="Club")
    before = app.list_shadows()

    await add_to_circle(ada, "Club", eve)
    assert (await open_circle(eve, "Club")).matches("Ada .owner., Ben and Eve")
    await paste_posts(eve, before, NO_SHADOWS_REPLY)
    assert await reveal_secret(ben, await paste_posts(ben, before)) == b"before Eve"

    await ada.press_button("Remove somebody", await open_circle(ada, "Club"))
    await ada.press_button("Ben", await ada.wait_for_reply("Who do you want to remove"))
    await press_button(ada, "Yes, remove", "new key")
    await ben.wait_for_message("Ada removed you")
    await app.send_secret("after Ben", to="Club")
    after = app.list_shadows()[len(before) :]
    await paste_posts(ben, after, NO_SHADOWS_REPLY)
    assert await reveal_secret(eve, await paste_posts(eve, after)) == b"after Ben"

    await eve.press_button("Leave", await open_circle(eve, "Club"))
    await press_button(eve, "Yes, leave", "You have left")
    assert len(KeyFile.parse(await export_key_file(ada, "Club")).keys) == 5


async def test_draft_is_regenerated_after_member_leaves(app_without_routes):
    app = app_without_routes
    await create_circle(app.ada, "Club")
    await add_to_circle(app.ada, "Club", app.ben)
    await app.add_routes("cooking", scope="Club")
    preview = await create_draft(app.ada, to="Club")
    await app.ben.press_button("Leave", await open_circle(app.ben, "Club"))
    await press_button(app.ben, "Yes, leave", "You have left")
    await press_button(app.ada, "Post", "^Preview.*Only you can", preview)
    assert app.list_shadows() == []


async def test_exported_key_file_recovers_posts_and_its_message_expires(app):
    await app.send_secret()
    keys = KeyFile.parse(await export_key_file(app.ben)).keys
    scan_result = await app.sandbox.engine.scan_text("\n".join(post.text for post in app.list_shadows()), keys)
    assert (
        await app.sandbox.engine.recover_secret([found.share for found in scan_result.messages])
    ).secret == SECRET.encode()
    assert any(displayed.files for displayed in app.ben.get_screen())
    await app.sandbox.advance_clock(301)
    assert not any(displayed.files for displayed in app.ben.get_screen())


async def test_linked_account_collects_secret_on_other_platform(both_apps):
    app, other_app = both_apps
    await create_circle(app.ada, "Club")
    await add_to_circle(app.ada, "Club", app.eve)
    await other_app.eve.accept_invitation((await run_command(app.eve, "link", "To link")).text)
    await press_button(other_app.eve, "That is me", "Now approve it")
    await press_button(app.eve, "Yes, link my account", "Linked with Eve")
    await opt_in(app.ada, app.channels[0], "Club")
    await app.send_secret(to="Club")
    assert await collect_secret(other_app.eve) == SECRET.encode()


async def test_privacy_describes_stored_data(app_without_routes):
    app = app_without_routes
    await create_circle(app.ada, "Club")
    await add_to_circle(app.ada, "Club", app.eve)
    await run_command(app.eve, "privacy", "What I store.*could put it together")


async def test_forget_erases_user_from_database_and_circles(app_without_routes):
    app = app_without_routes
    zed = app.server.add_user("Zedekiah")
    await create_circle(app.ada, "Club")
    await add_to_circle(app.ada, "Club", zed)
    await app.sandbox.advance_clock()

    def is_name_on_disk():
        return b"Zedekiah" in b"".join(path.read_bytes() for path in app.sandbox.directory.glob("shadowpost.db*"))

    assert is_name_on_disk()
    await zed.run_command("forget")
    await press_button(zed, "Yes, erase", "Erased")
    assert not is_name_on_disk()
    await run_command(zed, "send", INVITATION_ONLY_REPLY)
    assert (await open_circle(app.ada, "Club")).matches(r"Members: Ada .owner.$")
