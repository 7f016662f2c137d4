"""Looking up recorded posts, and what /status and /retract report about them."""

from dataclasses import replace

import pytest

from shadowpost.bots.platforms.base import NotFoundError, PermanentError, RateLimitedError, TransientError
from shadowpost.bots.store import outgoing


def get_post_in(harness, channel):
    return next(post for post in harness.posts if post.chat is channel)


async def get_recorded_post(harness, channel):
    posts = await outgoing.list_posts(harness.service.context.store.reader, 1)
    return next(post for post in posts if post.channel == channel.channel)


@pytest.mark.parametrize(
    ("deleted_count", "expected"),
    [
        (0, "all 3 shadows are up"),
        (1, "only 2 of 3 shadows are up. That is enough, since 2 are needed, with 0 to spare."),
        (3, "only 0 of 3 shadows are up. That is NOT enough: 2 are needed. Somebody deleted 3."),
    ],
)
@pytest.mark.parametrize("command", ["status", "retract"])
async def test_status_excludes_deleted_posts(app, command, deleted_count, expected):
    await app.ada.send_secret("checked")
    del app.posts[:deleted_count]
    assert expected in await app.ada.run_command(command)


async def test_status_counts_partly_deleted_shadow_as_deleted(app):
    await app.ada.send_secret(bytes(range(200)))
    assert len(app.posts) > 3
    app.posts.pop()
    answer = await app.ada.run_command("status")
    assert "only 2 of 3" in answer
    assert answer.count("deleted, wholly or in part, from room") == 1


@pytest.mark.parametrize("cause", ["banned_bots", "absent_bots"])
async def test_status_reports_inaccessible_post_as_unknown(app, cause):
    await app.ada.send_secret("unchecked")
    setattr(app.channels[0], cause, {"carrier0"})
    app.platforms.unavailable.add("discord")
    answer = await app.ada.run_command("status")
    assert "1 of 3 shadows are known to be up. I cannot tell whether enough remain" in answer
    assert answer.count("could not be checked in room") == 2
    assert "deleted" not in answer


@pytest.mark.parametrize(("retry_after", "expected"), [(1, "all 3 shadows are up"), (60, "I could not check 1")])
async def test_post_check_waits_only_for_short_rate_limit(app, retry_after, expected):
    await app.ada.send_secret("limited")
    app.platforms.inject_fault("read_post", RateLimitedError(retry_after), 1)
    assert expected in await app.ada.run_command("status")


async def test_delayed_receipt_checks_earlier_posts(app):
    app.platforms.unavailable.add("discord")
    await app.ada.send_secret("delayed")
    app.posts.pop()
    await app.advance_clock(600)
    assert "Still posting for Home: 1 of 3" in app.ada.last_message.text


async def test_retract_does_not_count_post_in_unresolved_chat_as_deleted(app):
    await app.ada.send_secret("regret")
    app.channels[0].absent_bots = {bot["name"] for bot in app.bots}
    await app.ada.press_button("Retract")
    answer = await app.ada.press_button("Yes")
    (remaining,) = app.posts
    assert "deleted 2 of 3" in answer
    assert remaining.link in answer
    assert f"Could not be checked: room0 (Telegram) {remaining.link}" in await app.ada.run_command("status")


async def test_fetch_needs_private_chat_only_on_telegram(app):
    await app.ada.send_secret("fetched")
    context, (telegram_channel, discord_channel, _) = app.service.context, app.channels
    telegram_post, discord_post = [
        await get_recorded_post(app, channel) for channel in (telegram_channel, discord_channel)
    ]
    assert await context.posts.fetch_post_text(discord_post, []) == get_post_in(app, discord_channel).text
    with pytest.raises(PermanentError, match="no bot can read"):
        await context.posts.fetch_post_text(telegram_post, [app.bo.user])
    users = [app.bo.user, app.ada.user]
    assert await context.posts.fetch_post_text(telegram_post, users) == get_post_in(app, telegram_channel).text


async def test_fetch_distinguishes_outage_from_deletion(app):
    await app.ada.send_secret("fetched")
    context, post = app.service.context, await get_recorded_post(app, app.channels[0])
    app.platforms.unavailable.add("telegram")
    with pytest.raises(TransientError, match="down"):
        await context.posts.fetch_post_text(post, [app.ada.user])
    app.platforms.unavailable.clear()
    app.posts.clear()
    with pytest.raises(NotFoundError) as raised:
        await context.posts.fetch_post_text(post, [app.ada.user])
    assert raised.type is NotFoundError


async def test_fetch_uses_only_carrier_in_basic_group(app):
    await app.ada.send_secret("fetched")
    context, post = app.service.context, await get_recorded_post(app, app.channels[0])
    app.channels[0].banned_bots = {"carrier0"}
    assert await context.posts.fetch_post_text(post, [app.ada.user]) == get_post_in(app, app.channels[0]).text
    with pytest.raises(PermanentError, match="no bot can read"):
        await context.posts.fetch_post_text(replace(post, link=""), [app.ada.user])
