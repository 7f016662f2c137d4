"""The adapter in groups, channels and forum topics."""

import pytest
from aiohttp import web

from shadowpost.bots.platforms.base import (
    Channel,
    ChannelPermissions,
    ChatNotFoundError,
    Message,
    NotFoundError,
    PermanentError,
    Platform,
    RateLimitedError,
    RemovalResult,
    TransientError,
)
from shadowpost.sandbox.telegram import server
from shadowpost.sandbox.telegram.objects import TelegramMembership, build_bad_request
from shadowpost.sandbox.user import ChannelKind, Fault
from tests.support.fake_servers import to_channel

parametrize_kinds = pytest.mark.parametrize("kind", ChannelKind)


@parametrize_kinds
async def test_post_is_echoed_linked_fetched_and_deleted(telegram, bot, ada, kind):
    channel = telegram.add_channel("Soup", admin=ada, bots=["Courier"], kind=kind)
    posted = await bot.create_post(to_channel(channel), "We ran out of *leeks*.", "nonce")
    (post,) = telegram.list_posts(channel)
    assert posted.text == post.text == "We ran out of *leeks*."
    links = bot.find_links(f"See ({posted.link}), or {post.link}.")
    first, second = [await bot.resolve_link(link) for link in links]
    assert first == second
    assert first.channel == to_channel(channel)
    assert await bot.fetch_message_text(first, ada.id) == post.text
    assert [displayed.text for displayed in ada.get_screen()] == ["/start"]
    assert await bot.read_post(to_channel(channel), posted.id) is None
    assert "edit_date" not in telegram.state.get_message(post).extra
    await bot.delete_post(to_channel(channel), posted.id)
    assert telegram.list_posts() == []
    with pytest.raises(NotFoundError, match="to edit not found"):
        await bot.read_post(to_channel(channel), posted.id)
    with pytest.raises(NotFoundError, match="to delete not found"):
        await bot.delete_post(to_channel(channel), posted.id)


@pytest.mark.parametrize("bots", [[], ["Courier"]])
async def test_public_channel_resolves_by_name_and_is_readable_by_anyone(telegram, bot, ada, bots):
    channel = telegram.add_channel("Soup", admin=ada, bots=bots)
    telegram.resolve_channel(channel)[0].username = "soupclub"
    (link,) = bot.find_links("t.me/s/soupclub/7?single https://t.me/soupclub not.me/soupclub/8 a.org/t.me/soupclub/9")
    assert (await bot.resolve_link(link)).channel == to_channel(channel)
    assert await bot.get_permissions(to_channel(channel), telegram.add_user("Ben").id) == ChannelPermissions(
        can_read=True
    )


async def test_get_permissions_reflects_membership_and_history_visibility(telegram, bot, ada):
    ben, eve = telegram.add_user("Ben"), telegram.add_user("Eve")
    group = telegram.add_channel("Soup", admin=ada, members=[ben], bots=["Courier"], kind=ChannelKind.GROUP)
    assert [await bot.get_permissions(to_channel(group), user.id) for user in (ada, ben, eve)] == [
        ChannelPermissions(can_read=True, is_admin=True),
        ChannelPermissions(can_read=True),
        ChannelPermissions(),
    ]
    telegram.resolve_channel(group)[0].visible_history = False
    assert await bot.get_permissions(to_channel(group), ben.id) == ChannelPermissions()


async def test_get_permissions_rejects_private_chat(bot, ada):
    with pytest.raises(PermanentError, match="private chat"):
        await bot.get_permissions(Channel(Platform.TELEGRAM, ada.id), ada.id)


async def test_channel_info_has_topic_name_and_recent_text(telegram, bot, listener, ada):
    topic = telegram.add_channel("Soup", admin=ada, bots=["Courier"], kind=ChannelKind.THREAD, description="Broth")
    post = await ada.send_post(topic, "Leeks again")
    await ada.run_command("route", channel=topic)
    responder, _ = await listener.next_event()
    info = await bot.get_channel_info(responder.channel)
    assert (info.title, info.description, info.recent_text, info.can_post) == (
        "Forum / Soup",
        "Broth",
        "Leeks again",
        True,
    )
    assert listener.channel_messages == [(to_channel(topic), post.link.rpartition("/")[2], "Leeks again")]


async def test_get_channel_info_raises_if_bot_is_not_member(telegram, bot, ada):
    channel = telegram.add_channel("Soup", admin=ada)
    with pytest.raises(PermanentError, match="Chat not found"):
        await bot.get_channel_info(to_channel(channel))


async def test_channel_info_reports_protection_and_missing_post_right(telegram, bot, ada):
    channel = telegram.add_channel("Soup", admin=ada)
    chat, _ = telegram.resolve_channel(channel)
    chat.protected, chat.members[ada.bot] = True, TelegramMembership("administrator")
    info = await bot.get_channel_info(to_channel(channel))
    assert (info.is_protected, info.can_post) == (True, False)


@parametrize_kinds
async def test_command_in_channel_gets_private_reply(telegram, listener, ada, kind):
    channel = telegram.add_channel("Soup", admin=ada, bots=["Courier"], kind=kind)
    await ada.run_command("route", channel=channel)
    responder, event = await listener.next_event()
    await responder.send_reply(Message("Which circle?"))
    assert (event.name, responder.user.id, responder.channel) == ("route", ada.id, to_channel(channel))
    assert (await ada.wait_for_reply()).is_private
    assert [post.account for post in telegram.list_posts()] == ["Ada"]


async def test_anonymous_route_with_several_admins_refers_to_private_chat(telegram, listener, ada):
    group = telegram.add_channel("Soup", admin=ada, bots=["Courier"], kind=ChannelKind.GROUP)
    telegram.resolve_channel(group)[0].members[telegram.add_user("Ben").user] = TelegramMembership("administrator")
    await ada.send_post(group, "/route", anonymously=True)
    assert (await ada.wait_for_reply("/route in Soup.*send /route here")).is_private
    await telegram.changes.wait_until(lambda: not telegram.list_posts())
    assert len(listener.events) == 1


@pytest.mark.parametrize("kind", [ChannelKind.CHANNEL, ChannelKind.GROUP])
async def test_channel_picker_adds_bot_and_emits_route_command(telegram, bot, listener, ada, kind):
    channel = telegram.add_channel("Soup", admin=ada, kind=kind)
    assert await listener.events[0][0].open_channel_picker("Which one?")
    await ada.choose_chat(channel)
    responder, event = await listener.next_event()
    assert (event.name, responder.channel) == ("route", to_channel(channel))
    assert (await bot.get_channel_info(responder.channel)).can_post
    await ada.run_command("route", channel=channel)
    await bot.delete_message((await listener.next_event())[1].message_ref)
    assert telegram.list_posts() == []


@pytest.mark.filterwarnings("ignore:Deprecated since version")
@pytest.mark.parametrize(
    ("inject_failure", "error"),
    [
        (lambda telegram, _: telegram.inject_fault(Fault.RATE_LIMIT), RateLimitedError),
        (lambda telegram, _: telegram.inject_fault(Fault.SERVER_ERROR), TransientError),
        (lambda telegram, _: telegram.inject_fault(Fault.LOST_RESPONSE), TransientError),
        (lambda telegram, channel: telegram.ban_carriers(channel), PermanentError),
        (lambda telegram, channel: telegram.delete_channel(channel), ChatNotFoundError),
    ],
)
async def test_create_post_maps_failures_to_error_types(telegram, bot, ada, inject_failure, error):
    channel = telegram.add_channel("Soup", admin=ada, bots=["Courier"])
    inject_failure(telegram, channel)
    with pytest.raises(error) as raised:
        await bot.create_post(to_channel(channel), "Leeks", "nonce")
    assert raised.type is error


async def test_delete_post_overwrites_only_own_post_after_two_days(telegram, bot, ada):
    channel = telegram.add_channel("Soup", admin=ada, bots=["Courier"])
    posted = await bot.create_post(to_channel(channel), "Leeks", "nonce")
    other = telegram.state.get_message(await ada.send_post(channel, "Barley"))
    telegram.state.clock_offset_seconds = 48 * 3600
    assert [await bot.delete_post(to_channel(channel), posted.id) for _ in range(2)] == [RemovalResult.OVERWRITTEN] * 2
    with pytest.raises(PermanentError, match="can't be edited"):
        await bot.delete_post(to_channel(channel), str(other.chat_message_id))
    assert [post.text for post in telegram.list_posts()] == ["(removed)", "Barley"]


@pytest.mark.parametrize(
    ("build_response", "error"),
    [
        (lambda: web.Response(status=403, text="<h1>Blocked</h1>"), TransientError),
        (lambda: web.Response(status=404, text="<h1>No such site</h1>"), TransientError),
        (lambda: web.json_response(build_bad_request("TOPIC_DELETED").response, status=400), NotFoundError),
        (lambda: web.json_response(build_bad_request("MESSAGE_ID_INVALID").response, status=400), NotFoundError),
        (lambda: web.json_response(build_bad_request("user not found").response, status=400), PermanentError),
    ],
)
async def test_only_bot_api_responses_cause_permanent_errors(telegram, bot, ada, monkeypatch, build_response, error):
    channel = telegram.add_channel("Soup", admin=ada, bots=["Courier"])
    monkeypatch.setattr(server, "_build_bad_gateway", build_response)
    telegram.inject_fault(Fault.SERVER_ERROR)
    with pytest.raises(error) as raised:
        await bot.create_post(to_channel(channel), "Leeks", "nonce")
    assert raised.type is error


async def test_comment_link_resolves_to_discussion_group(telegram, bot, ada):
    channel = telegram.add_channel("Soup", admin=ada, bots=["Courier"])
    group = telegram.add_channel("Soup talk", admin=ada, bots=["Courier"], kind=ChannelKind.GROUP)
    post, comment = await ada.send_post(channel, "Leeks"), await ada.send_post(group, "And barley")
    (link,) = bot.find_links(f"{post.link}?comment={comment.link.rpartition('/')[2]}")
    with pytest.raises(NotFoundError, match="no comments"):
        await bot.resolve_link(link)
    telegram.resolve_channel(channel)[0].linked_chat_id = int(group.id)
    location = await bot.resolve_link(link)
    assert (location.channel, await bot.fetch_message_text(location, ada.id)) == (to_channel(group), "And barley")


async def test_rich_message_in_channel_is_watched_and_fetched(telegram, bot, listener, ada):
    channel = telegram.add_channel("Soup", admin=ada, bots=["Courier"])
    message = await ada.send_rich_message([{"type": "paragraph", "text": "Leeks"}], channel)
    assert await listener.wait_for_channel_messages(1) == [(to_channel(channel), str(message.chat_message_id), "Leeks")]
    assert await bot.fetch_message_text(await bot.resolve_link(message.link), ada.id) == "Leeks"


async def test_admins_are_notified_if_anonymous_route_cannot_be_deleted(telegram, ada):
    channel = telegram.add_channel("Soup", admin=ada)
    admin = TelegramMembership("administrator", frozenset({"can_post_messages"}))
    telegram.resolve_channel(channel)[0].members |= {telegram.add_user("Ben").user: admin, ada.bot: admin}
    await ada.send_post(channel, "/route")
    assert (await ada.wait_for_reply("could not delete that /route")).is_private


async def test_migration_is_reported_from_both_chats(telegram, listener, ada):
    group = telegram.add_channel("Soup", admin=ada, bots=["Courier"], basic=True)
    telegram.migrate_group(group)
    await telegram.changes.wait_until(lambda: len(listener.migrations) == 2)
    assert set(listener.migrations) == {(group.id, str(telegram.resolve_channel(group)[0].id))}
