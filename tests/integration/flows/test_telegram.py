"""Flows that are specific to Telegram."""

import pytest

from shadowpost.bots.platforms.telegram import api
from shadowpost.sandbox.telegram.objects import TelegramMembership, TelegramMessage
from shadowpost.sandbox.telegram.text import add_auto_entities
from shadowpost.sandbox.user import ChannelKind, Fault
from tests.integration.flows.steps import (
    BOT_NAME,
    DAY_SECONDS,
    SECRET,
    collect_secret,
    create_draft,
    forward_posts,
    get_screen_text,
    opt_in,
    press_button,
    reveal_secret,
    run_command,
    submit_form,
)
from tests.support.fake_servers import advance_loop_clock

pytestmark = pytest.mark.parametrize("server_kind", ["telegram"])


async def test_secret_message_is_deleted_before_generation(app_without_routes):
    app = app_without_routes
    app.sandbox.engine.unblocked.clear()
    await create_draft(app.ada, expected="Writing")
    assert SECRET not in get_screen_text(app.ada)
    app.sandbox.engine.unblocked.set()


async def test_failed_deletion_of_secret_is_retried(app_without_routes):
    app = app_without_routes
    app.server.http.inject_fault("deleteMessage", Fault.SERVER_ERROR, times=2)
    await create_draft(app.ada)
    await app.advance_in_steps(8)
    assert [call.method for call in app.server.http.calls].count("deleteMessage") == 3
    assert SECRET not in get_screen_text(app.ada)


async def test_formatted_secret_is_rejected_but_code_span_is_exact(app):
    await create_draft(app.ada, "pass **word** 1", expected="formatting")
    await app.ada.send_text("`pass **word** 1`")
    await press_button(app.ada, "Post", "shadows are up")
    assert await collect_secret(app.ben) == b"pass **word** 1"


async def test_secret_split_by_client_is_deleted_and_rejected(app_without_routes):
    await create_draft(app_without_routes.ada, "otter " * 1000, expected="longer than")
    assert "otter" not in get_screen_text(app_without_routes.ada)


async def test_circle_name_produces_no_command_or_mention(app_without_routes):
    app = app_without_routes
    await run_command(app.ada, "circle", "A circle is")
    await app.ada.press_button("New circle")
    await submit_form(app.ada, "tap /forget or @somebody")
    displayed = app.ada.get_message(await app.ada.wait_for_reply("^Circle: tap"))
    assert not add_auto_entities(displayed.text, [])


async def test_secret_in_code_block_with_language_is_rejected(app_without_routes):
    app = app_without_routes
    await app.ada.press_button("Home", await run_command(app.ada, "send", "Who is it for"))
    await app.ada.wait_for_reply("next message")
    block = {"type": "pre", "offset": 0, "length": 4, "language": "otter"}  # the first of two fenced lines
    app.server.state.send_message(TelegramMessage(app.ada._open_private_chat(), app.ada.user, "nine", [block]))
    assert (await app.ada.wait_for_reply("formatting|^Preview")).matches("formatting")


async def test_edited_message_is_not_run_as_command(app_without_routes):
    app = app_without_routes
    await run_command(app.ada, "status", "sent nothing")
    await app.ada.edit_message(
        next(displayed for displayed in app.ada.get_screen() if displayed.text == "/status"), "/help"
    )
    await run_command(app.ada, "inbox", "Nothing is waiting")
    assert "To send" not in get_screen_text(app.ada)


async def test_channel_picker_creates_route(app_without_routes):
    app = app_without_routes
    channel = app.server.add_channel("cooking", admin=app.ada)
    await app.ada.run_command("route")
    await app.ada.choose_chat(channel)
    await press_button(app.ada, "Opt in for Home", "with 1 carrier")
    await app.send_secret()
    assert [post.account for post in app.server.list_posts()] == [BOT_NAME] * 3


async def test_route_command_is_deleted_from_channel(app):
    await app.sandbox.advance_clock()
    assert app.server.list_posts() == []


async def test_route_command_remains_if_reply_or_deletion_is_impossible(app_without_routes):
    app = app_without_routes
    group = app.add_channel("cooking", kind=ChannelKind.GROUP)
    # Eve has never written to the bot, so it cannot reply to her.
    await app.eve.send_post(group, "/route")
    chat, _ = app.server.resolve_channel(group)
    await run_command(app.ada, "route", "the topic is", channel=group)
    await app.sandbox.advance_clock()
    assert [post.account for post in app.server.list_posts()] == ["Eve"]

    chat.members[app.ada.bot] = TelegramMembership("administrator", frozenset({"can_manage_chat"}))
    await opt_in(app.ada, group)
    await app.sandbox.advance_clock()
    assert [post.account for post in app.server.list_posts()] == ["Eve", "Ada"]


async def test_route_rejects_channel_with_protected_content(app_without_routes):
    channel = app_without_routes.add_channel("cooking")
    app_without_routes.server.resolve_channel(channel)[0].protected = True
    await run_command(app_without_routes.ada, "route", "forbids forwarding", channel=channel)


@pytest.mark.parametrize("is_update_received", [False, True])
async def test_route_follows_group_migration(app_without_routes, is_update_received):
    app = app_without_routes
    await app.add_routes("cooking", kind=ChannelKind.GROUP, basic=True)
    await app.sandbox.stop()
    app.server.migrate_group(app.channels[0])
    if not is_update_received:
        app.ada.bot.updates.clear()
    await app.sandbox.start()
    receipt = await app.send_secret()
    assert [post.link in receipt.text for post in app.list_shadows()] == [True] * 3


async def test_post_delivered_after_timeout_counts_once(app):
    await create_draft(app.ada)
    app.server.inject_fault("stall")
    await press_button(app.ada, "Post", "^Confirmed")
    await app.ada.wait_until(lambda: len(app.list_shadows()) == 3, "the posts")
    advance_loop_clock(api.READ_TIMEOUT_SECONDS)
    await app.advance_in_steps(16)
    duplicates = next(posts for channel in app.channels if len(posts := app.list_shadows(channel)) > 1)
    assert [post.text for post in duplicates] == [duplicates[0].text] * 2
    await forward_posts(app.ben, duplicates, "^1 of 2")
    await app.ada.press_button("Retract")
    await press_button(app.ada, "Yes, retract", "may be an extra copy")


@pytest.mark.parametrize("is_delivered", [False, True])
async def test_recipient_is_notified_once_even_if_bot_posts_are_delivered(app, is_delivered):
    app.server.state.bots_see_bot_posts = is_delivered
    await app.send_secret()
    assert await collect_secret(app.ben) == SECRET.encode()
    await app.sandbox.advance_clock()
    assert get_screen_text(app.ben).count("enough of its shadows are up") == 1


async def test_retract_overwrites_posts_too_old_to_delete(app):
    await app.send_secret()
    app.server.state.clock_offset_seconds = 2 * DAY_SECONDS
    await app.ada.press_button("Retract")
    await press_button(app.ada, "Yes, retract", "I deleted 0 of 3 posts.*erased the text of 3 posts")
    assert [post.text for post in app.server.list_posts()] == ["(removed)"] * 3


async def test_forwards_interrupted_by_shutdown_are_scanned_after_restart(app, monkeypatch):
    monkeypatch.setattr("shadowpost.bots.service.SHUTDOWN_GRACE_SECONDS", 0)
    await app.send_secret()
    app.sandbox.engine.unblocked.clear()
    poll_count = app.ben.bot.poll_count
    await app.ben.forward_posts(*app.list_shadows())
    await app.server.changes.wait_until(lambda: app.ben.bot.poll_count > poll_count + 1)
    await app.sandbox.stop()
    app.sandbox.engine.unblocked.set()
    await app.sandbox.start()
    assert await reveal_secret(app.ben) == SECRET.encode()


async def open_secret_prompt(user):
    await user.press_button("Home", await run_command(user, "send", "Who is it for"))
    await user.wait_for_reply("next message")


def list_own_messages(user):
    return [
        displayed.text for displayed in user.get_screen() if displayed.is_own and not displayed.text.startswith("/")
    ]


@pytest.mark.parametrize(("text", "expected"), [(SECRET, "formatting.*as a file"), ("otter " * 1000, "longer than")])
async def test_secret_in_rich_message_is_deleted_and_rejected(app_without_routes, text, expected):
    app = app_without_routes
    await open_secret_prompt(app.ada)
    await app.ada.send_rich_message([{"type": "paragraph", "text": text}])
    await app.ada.wait_for_reply(expected)
    assert list_own_messages(app.ada) == []


async def test_shadows_in_rich_message_are_recovered(app):
    await app.send_secret()
    await app.ben.send_rich_message([{"type": "paragraph", "text": post.text} for post in app.list_shadows()])
    assert await reveal_secret(app.ben, await app.ben.wait_for_reply("That is enough")) == SECRET.encode()


@pytest.mark.parametrize(
    "content",
    [
        {"checklist": {"title": SECRET, "tasks": []}},
        {"contact": {"phone_number": "1", "first_name": SECRET}},
        {"future_type": {"value": SECRET}},
        {"future_type": {"value": SECRET}, "caption": "only a part"},
    ],
)
async def test_unsupported_message_gets_reply_and_is_not_used_as_secret(app_without_routes, content):
    app = app_without_routes
    await open_secret_prompt(app.ada)
    await app.ada.send_raw_content(content)
    await app.ada.wait_for_reply("waiting for your next message")
    assert list_own_messages(app.ada) == []
    await app.ben.send_raw_content(content)
    await app.ben.wait_for_reply("I found no shadows")
    await app.sandbox.stop()
    app.server.http.calls.clear()  # a future type is not in the specification


async def test_route_button_detects_missed_group_migration(app_without_routes):
    app = app_without_routes
    group = app.add_channel("cooking", kind=ChannelKind.GROUP, basic=True)
    await opt_in(app.ada, group)
    await app.sandbox.stop()
    app.server.migrate_group(group)
    app.ada.bot.updates.clear()
    await app.sandbox.start()
    await press_button(app.ada, "Change the topic", "has become a supergroup")
    await run_command(app.ada, "route", "It is a route for Home", channel=group)


async def test_chat_not_found_disables_one_carrier_and_keeps_its_post(app_without_routes):
    """In a group, the other bots cannot see this post, so their "message not found" does not mean it is deleted."""
    app = app_without_routes
    await app.add_routes("cooking", kind=ChannelKind.GROUP)
    await app.send_secret()
    del app.server.resolve_channel(app.channels[0])[0].members[app.server.state.get_bot("Third")]
    await app.ada.press_button("Retract")
    reply = await press_button(app.ada, "Yes, retract", "I deleted 2 of 3 posts")
    (remaining,) = app.list_shadows()
    assert remaining.link in reply.text
    await app.send_secret()
    await run_command(app.ada, "route", "with 2 carriers", channel=app.channels[0])
    assert (await app.send_secret()).matches("all 3 shadows are up")


async def test_retract_deletes_banned_carriers_post_through_another_bot(app_without_routes):
    app = app_without_routes
    await app.add_routes("cooking")
    await app.send_secret()
    app.server.resolve_channel(app.channels[0])[0].members[app.server.state.get_bot("Third")] = TelegramMembership(
        "kicked"
    )
    await app.ada.press_button("Retract")
    await press_button(app.ada, "Yes, retract", "I deleted 3 of 3 posts")
    assert app.list_shadows() == []


async def test_failed_deletion_of_fetched_copy_is_retried(app):
    await app.send_secret()
    post = app.list_shadows()[0]
    app.server.http.inject_fault("deleteMessage", Fault.SERVER_ERROR)
    await app.ben.send_text(post.link)
    await app.ben.wait_for_reply("^1 of 2")
    await app.advance_in_steps(8)
    assert post.text not in get_screen_text(app.ben)
