"""Regression tests for bugs that other Discord bots have had."""

import asyncio

import pytest

from lab.bots import begin_send
from shadowpost.bots.platforms import base
from shadowpost.sandbox.discord.interactions import DEFERRED_MESSAGE, MODAL
from shadowpost.sandbox.user import DEFAULT_TIMEOUT_SECONDS
from tests.support.fake_servers import to_channel

TEXT = "The beans came up early."


async def test_forward_text_is_read_from_snapshot(server, bot, garden_channel, listener, ann, bob):
    """https://github.com/Rapptz/discord.py/issues/10204"""
    post = await ann.send_post(garden_channel, TEXT)
    await bob.forward_posts(post)
    assert (await listener.next_event())[1] == base.MessageEvent(TEXT, [], is_forwarded=True)
    await bob.forward_posts(post, to=garden_channel)
    forward = server.list_posts(garden_channel)[-1]
    assert forward.text == ""
    await bob.use_message_menu(forward)
    assert (await listener.next_event())[1].text == TEXT
    assert await bot.fetch_message_text(await bot.resolve_link(forward.link), bob.id) == TEXT
    assert [text for *_, text in await listener.wait_for_channel_messages(2)] == [TEXT, TEXT]


async def test_unannounced_channel_rate_limit_raises_without_blocking(server, bot, garden_channel):
    """https://github.com/discord/discord-api-docs/issues/1454"""
    webhooks = [await bot.create_webhook(to_channel(garden_channel), "Notes") for _ in range(8)]
    for number in range(30):
        await bot.create_post(to_channel(garden_channel), f"Number {number}.", "n", webhooks[number % 8])
    server.advance_clock(20)
    with pytest.raises(base.RateLimitedError) as caught:
        await asyncio.wait_for(
            bot.create_post(to_channel(garden_channel), TEXT, "n", webhooks[0]), DEFAULT_TIMEOUT_SECONDS
        )
    assert caught.value.retry_after == 40
    assert server.calls[-1].headers["X-RateLimit-Remaining"] != "0"
    server.advance_clock(caught.value.retry_after)
    await bot.create_post(to_channel(garden_channel), TEXT, "n", webhooks[0])
    assert [post.text for post in server.list_posts()].count(TEXT) == 1


def list_callback_responses(env):
    return [(call.body["type"], call.status) for call in env.discord.calls if call.route.endswith("/callback")]


async def test_interaction_is_acknowledged_before_slow_work(env):
    """https://github.com/NousResearch/hermes-agent/pull/13328"""
    ann = env.add_member("discord", "Ann")
    post = await ann.send_post(env.add_route("gardening", ann), TEXT)
    await env.sandbox.start()
    await begin_send(ann)
    env.sandbox.engine.unblocked.clear()
    await ann.fill_form("a secret")
    await ann.wait_for_reply("^Writing")
    await ann.use_message_menu(post)
    await ann.wait_until(lambda: len(list_callback_responses(env)) == 4, "an acknowledgement")
    env.discord.advance_clock(60)
    env.sandbox.engine.unblocked.set()
    await ann.wait_for_message("^Preview")
    await ann.wait_for_message("no shadows")
    assert {status for _, status in list_callback_responses(env)} == {200}
    assert not any(call.route.startswith("/channels/") for call in env.discord.calls)


async def test_modal_is_never_preceded_by_defer(env):
    """https://github.com/Mateo-tem/discord-modals/issues/13"""
    ann = env.add_member("discord", "Ann")
    await env.sandbox.start()
    for command, label in (("send", "Home"), ("circle", "New circle"), ("post", "Give the shadows")):
        await ann.run_command(command)
        await ann.press_button(label, await ann.wait_for_reply())
        assert (await ann.wait_for_reply()).id == "modal"
    await ann.fill_form("These are no shadows.")
    await ann.press_button("Try again")
    assert (await ann.wait_for_reply()).id == "modal"
    assert list_callback_responses(env) == [(DEFERRED_MESSAGE, 200), (MODAL, 200)] * 4
