"""Posting, permissions, links and watching channels."""

import aiohttp
import pytest

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.discord import transport
from shadowpost.sandbox.discord import rest
from shadowpost.sandbox.discord.model import ChannelType, DiscordApiError, Permission
from shadowpost.sandbox.user import ChannelKind, Fault
from tests.support.fake_servers import force_timeout, to_channel

TEXT = "The beans came up early."


@pytest.fixture(params=["bot", "webhook"])
async def webhook(request, bot, garden_channel):
    return await bot.create_webhook(to_channel(garden_channel), "Notes") if request.param == "webhook" else None


@pytest.mark.parametrize("uses_webhook", [False, True])
@pytest.mark.parametrize(
    ("kind", "forum"), [(ChannelKind.CHANNEL, False), (ChannelKind.THREAD, False), (ChannelKind.THREAD, True)]
)
async def test_post_is_echoed_linked_watched_fetched_and_deleted(server, bot, listener, ann, kind, forum, uses_webhook):
    channel = server.add_channel("garden", admin=ann, bots=["Postie"], kind=kind, forum=forum)
    webhook = await bot.create_webhook(to_channel(channel), "Notes") if uses_webhook else None
    posted = await bot.create_post(to_channel(channel), TEXT, "n", webhook)
    (post,) = server.list_posts(channel)
    assert (posted, post.account) == (base.PostResult(post.id, TEXT, post.link), "Notes" if uses_webhook else "Postie")
    assert await listener.wait_for_channel_messages(1) == [(to_channel(channel), post.id, TEXT)]
    (link,) = bot.find_links(f"See <{post.link}>.")
    location = await bot.resolve_link(link)
    assert (location, await bot.fetch_message_text(location, ann.id)) == (
        base.MessageLocation(to_channel(channel), post.id),
        TEXT,
    )
    await bot.delete_post(to_channel(channel), post.id, webhook)
    assert server.list_posts() == []
    with pytest.raises(base.NotFoundError, match="code 10008"):
        await bot.delete_post(to_channel(channel), post.id, webhook)


@pytest.mark.parametrize("fault", [Fault.LOST_RESPONSE, rest.NO_RESPONSE])
async def test_create_post_retry_returns_delivered_post(server, bot, garden_channel, webhook, fault):
    server.inject_fault(fault)
    with pytest.raises(base.TransientError, match="no valid response"):
        await force_timeout(
            bot.create_post(to_channel(garden_channel), TEXT, "n", webhook), server, transport.RESPONSE_TIMEOUT_SECONDS
        )
    server.advance_clock(3600)
    posted = await bot.create_post(to_channel(garden_channel), TEXT, "n", webhook, is_retry=True)
    assert [post.id for post in server.list_posts()] == [posted.id]


async def test_webhook_retry_after_late_5xx_finds_post_without_intent(server, create_bot, ann):
    bot = create_bot("Blind", message_content=False)
    await bot.start()
    channel = to_channel(server.add_channel("garden", admin=ann, bots=["Blind"]))
    webhook = await bot.create_webhook(channel, "Notes")
    server.inject_fault(rest.LATE_SERVER_ERROR)
    with pytest.raises(base.TransientError, match="answered 502"):
        await bot.create_post(channel, TEXT, "n", webhook)
    await bot.create_post(channel, "Something else.", "m", webhook, is_retry=True)
    await bot.create_post(channel, TEXT, "n", webhook, is_retry=True)
    assert [post.text for post in server.list_posts()] == [TEXT, "Something else."]


async def test_create_post_maps_failures_to_error_types(server, bot, garden_channel, webhook):
    async def assert_post_raises(error_type):
        with pytest.raises(base.ChatError) as caught:
            await bot.create_post(to_channel(garden_channel), TEXT, "n", webhook)
        assert type(caught.value) is error_type

    server.inject_fault(Fault.SERVER_ERROR)
    await assert_post_raises(base.TransientError)
    server.resolve_channel(garden_channel).blocked_words = ("beans",)
    await assert_post_raises(base.ContentRejectedError)
    server.ban_carriers(garden_channel)
    await assert_post_raises(base.NotFoundError if webhook else base.PermanentError)
    server.delete_channel(garden_channel)
    await assert_post_raises(base.NotFoundError)


async def test_create_post_returns_altered_text(server, bot, garden_channel, webhook):
    server.inject_fault(Fault.ALTERED_TEXT)
    assert (
        (await bot.create_post(to_channel(garden_channel), TEXT, "n", webhook)).text
        == server.list_posts()[0].text
        != TEXT
    )


async def test_create_post_in_slow_mode_raises_rate_limited_error(server, bot, garden_channel):
    server.resolve_channel(garden_channel).slowmode_seconds = 600
    await bot.create_post(to_channel(garden_channel), TEXT, "n")
    with pytest.raises(base.RateLimitedError) as caught:
        await bot.create_post(to_channel(garden_channel), TEXT, "m")
    assert caught.value.retry_after == pytest.approx(600, abs=1)


async def test_create_post_with_deleted_posts_nonce_raises_transient_error(server, bot, garden_channel):
    await bot.create_post(to_channel(garden_channel), TEXT, "n")
    server.delete_post(server.list_posts()[0])
    with pytest.raises(base.TransientError, match="nonce was just deleted"):
        await bot.create_post(to_channel(garden_channel), TEXT, "n", is_retry=True)


async def test_get_permissions_reflects_role_and_overwrites(server, bot, garden_channel, ann, bob):
    server_member, non_member = server.add_user("Cy"), server.add_user("Eve")
    server.add_channel("other", admin=ann, members=[server_member])
    permissions = [
        await bot.get_permissions(to_channel(garden_channel), user.id) for user in (ann, bob, server_member, non_member)
    ]
    assert permissions == [
        base.ChannelPermissions(True, True),
        base.ChannelPermissions(True, False),
        base.ChannelPermissions(),
        base.ChannelPermissions(),
    ]
    server.deny_permission(garden_channel, bob.user, Permission.READ_HISTORY)
    assert await bot.get_permissions(to_channel(garden_channel), bob.id) == base.ChannelPermissions()


async def test_private_thread_is_readable_only_by_members_and_owner(server, bot, garden_channel, ann, bob):
    thread = server.add_thread(garden_channel, "plans", private_members=[server.state.get_bot("Postie")])
    assert [(await bot.get_permissions(to_channel(thread), user.id)).can_read for user in (ann, bob)] == [True, False]
    server.resolve_channel(thread).members.add(bob.user)
    assert (await bot.get_permissions(to_channel(thread), bob.id)).can_read


async def test_resolve_link_uses_permissions_of_actual_channel(server, bot, garden_channel, ann, bob):
    closed = server.add_channel("closed", admin=ann, bots=["Postie"])
    post = await ann.send_post(closed, TEXT)
    location = await bot.resolve_link(f"https://ptb.discord.com/channels/1/{closed.id}/{post.id}")
    assert not (await bot.get_permissions(location.channel, bob.id)).can_read


async def test_resolve_link_rejects_private_chat(server, bot, garden_channel, ann):
    await bot.send_direct_message(ann.id, base.Message("private"))
    direct = server.state.open_dm(ann.user, server.state.get_bot("Postie"))
    with pytest.raises(base.PermanentError, match="private chat"):
        await bot.resolve_link(f"https://discord.com/channels/@me/{direct.id}/{ann.get_screen()[0].id}")


async def test_fetch_message_text_without_intent_raises(server, create_bot, ann):
    bot = create_bot("Blind", message_content=False)
    await bot.start()
    post = await ann.send_post(server.add_channel("garden", admin=ann, bots=["Blind"]), TEXT)
    with pytest.raises(base.PermanentError, match="Message Content"):
        await bot.fetch_message_text(await bot.resolve_link(post.link), ann.id)


async def test_get_channel_info_describes_channel_and_thread(server, bot, garden_channel, ann):
    await ann.send_post(garden_channel, TEXT)
    assert await bot.get_channel_info(to_channel(garden_channel)) == base.ChannelInfo("garden", "Beans and leeks", TEXT)
    thread = server.add_thread(garden_channel, "bulbs")
    assert await bot.get_channel_info(to_channel(thread)) == base.ChannelInfo("bulbs", "garden\nBeans and leeks")


async def test_get_channel_info_reports_whether_bot_can_post(server, bot, garden_channel):
    thread = server.add_thread(garden_channel, "bulbs")
    server.deny_permission(garden_channel, server.state.get_bot("Postie"), Permission.SEND)
    assert [(await bot.get_channel_info(to_channel(item))).can_post for item in (garden_channel, thread)] == [
        False,
        True,
    ]
    server.resolve_channel(thread).locked = True
    assert not (await bot.get_channel_info(to_channel(thread))).can_post


async def test_get_channel_info_raises_for_hidden_channel(server, bot, ann):
    with pytest.raises(base.PermanentError, match="code 50001"):
        await bot.get_channel_info(to_channel(server.add_channel("hidden", admin=ann)))


@pytest.mark.parametrize(
    ("name", "allowed"), [("Discord Cooks", "Cooks"), ("cldiscordyde", "Notes"), ("n" * 99, "n" * 80)]
)
async def test_create_webhook_uses_closest_allowed_name(server, bot, garden_channel, name, allowed):
    webhook = await bot.create_webhook(to_channel(garden_channel), name)
    assert [item.name for item in server.state.webhooks.values()] == [allowed]
    await bot.delete_webhook(webhook)
    assert not server.state.webhooks


@pytest.mark.parametrize(
    ("status", "code", "error_type"),
    [
        (400, 10003, base.NotFoundError),
        (404, 10004, base.ChatNotFoundError),
        (400, 40003, base.RateLimitedError),
        (403, 40004, base.TransientError),
        (403, 40333, base.TransientError),
        (404, 0, base.TransientError),
        (403, 50013, base.PermanentError),
    ],
)
async def test_error_code_determines_error_type(
    server, bot, garden_channel, webhook, monkeypatch, status, code, error_type
):
    monkeypatch.setattr(rest, "build_unavailable_error", lambda: DiscordApiError(status, code, "No"))
    server.inject_fault(Fault.SERVER_ERROR)
    with pytest.raises(error_type) as caught:
        await bot.create_post(to_channel(garden_channel), TEXT, "n", webhook)
    assert caught.type is error_type


async def test_webhook_post_is_not_retried_after_macos_connection_reset(server, bot, garden_channel, monkeypatch):
    async def raise_reset(_):
        raise aiohttp.ClientOSError(54, "Connection reset by peer")

    webhook = await bot.create_webhook(to_channel(garden_channel), "Notes")
    with monkeypatch.context() as patch, pytest.raises(base.TransientError, match="ClientOSError"):
        patch.setattr(aiohttp.ClientResponse, "read", raise_reset)
        await bot.create_post(to_channel(garden_channel), TEXT, "n", webhook)
    assert len(server.list_posts()) == 1


async def test_voice_channel_is_readable_only_with_connect_permission(server, bot, garden_channel, bob):
    server.resolve_channel(garden_channel).type = ChannelType.VOICE
    assert (await bot.get_permissions(to_channel(garden_channel), bob.id)).can_read
    server.deny_permission(garden_channel, bob.user, Permission.CONNECT)
    assert not (await bot.get_permissions(to_channel(garden_channel), bob.id)).can_read


async def test_read_post_distinguishes_deleted_from_inaccessible_post(server, bot, garden_channel, webhook):
    kept, deleted = [await bot.create_post(to_channel(garden_channel), TEXT, nonce, webhook) for nonce in "nm"]
    server.delete_post(server.list_posts()[1])
    assert await bot.read_post(to_channel(garden_channel), kept.id, webhook) == TEXT
    with pytest.raises(base.NotFoundError, match="code 10008"):
        await bot.read_post(to_channel(garden_channel), deleted.id, webhook)
    server.state.webhooks.clear()
    assert await bot.read_post(to_channel(garden_channel), kept.id, webhook) == TEXT
    server.ban_carriers(garden_channel)
    with pytest.raises(base.PermanentError) as caught:
        await bot.read_post(to_channel(garden_channel), kept.id, webhook)
    assert caught.type is base.PermanentError
