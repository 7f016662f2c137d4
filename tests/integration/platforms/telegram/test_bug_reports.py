"""Regression tests for bugs that other Telegram bots have had. flows/test_telegram.py covers the whole service."""

import logging
import traceback

import pytest

from shadowpost.bots.platforms.base import ChatError, ChatMigratedError, File, Message, TransientError
from shadowpost.bots.platforms.telegram import api
from shadowpost.bots.runtime import log_redaction
from shadowpost.sandbox.user import ChannelKind
from tests.support.fake_servers import force_timeout, to_channel


async def test_create_post_does_not_retry_after_timeout(telegram, create_bot):
    """python-telegram-bot/python-telegram-bot#1045"""
    carrier = create_bot(commands=(), watches_channels=False)
    await carrier.start()
    channel = telegram.add_channel("Soup", admin=telegram.add_user("Ada"), bots=["Courier"])
    telegram.inject_fault("stall")
    with pytest.raises(TransientError, match="in time"):
        await force_timeout(
            carrier.create_post(to_channel(channel), "Leeks", "nonce"), telegram, api.READ_TIMEOUT_SECONDS
        )
    assert [post.text for post in telegram.list_posts()] == ["Leeks"]


@pytest.fixture
def verbose_log(caplog):
    """Capture logs with the service's redaction, and with the libraries' loggers set back to DEBUG."""
    with log_redaction.redact_logs([]), caplog.at_level(logging.DEBUG):
        for library in ("telegram", "httpx", "httpcore"):
            logging.getLogger(library).setLevel(logging.DEBUG)
        yield caplog


async def test_debug_log_contains_no_token_or_message_text(verbose_log, telegram, create_bot, listener):
    """HKUDS/OpenHarness#241"""
    bot, ada = create_bot(), telegram.add_user("Ada")
    token = ada.bot.token
    await bot.start()
    await ada.send_text("hunter2")
    await ada.upload_file(File("a", b"hunter2"))
    await listener.next_event()
    await (await listener.next_event())[1].uploads[0].read()
    await bot.send_direct_message(ada.id, Message("Here", verbatim="hunter2"))
    ada.bot.token = "revoked"
    with pytest.raises(ChatError, match="does not accept the token") as raised:
        await create_bot().start()
    output = verbose_log.text + "".join(traceback.format_exception(raised.value)) + repr(bot) + repr(listener.events)
    assert "Set Bot API URL" in output  # the line that would contain the token
    assert "Calling Bot API" in output
    assert token.partition(":")[2] not in output
    assert "hunter2" not in output


@pytest.mark.parametrize("is_delivered", [False, True])
async def test_user_posts_are_watched_whether_or_not_bot_posts_arrive(
    telegram, create_bot, listener, ada, is_delivered
):
    """eternnoir/pyTelegramBotAPI#2214"""
    telegram.state.bots_see_bot_posts = is_delivered
    carrier = create_bot("Carrier", commands=(), watches_channels=False)
    await carrier.start()
    channel = telegram.add_channel("Soup", admin=ada, bots=["Courier", "Carrier"])
    await carrier.create_post(to_channel(channel), "From a bot", "nonce")
    await ada.send_post(channel, "From a user")
    seen = [(source, text) for source, _, text in await listener.wait_for_channel_messages(1 + is_delivered)]
    assert seen == [(to_channel(channel), "From a bot")] * is_delivered + [(to_channel(channel), "From a user")]


async def test_split_paste_arrives_in_order(listener, ada):
    """banteg/takopi#171"""
    words = [f"word{number}" for number in range(1200)]
    await ada.send_text(" ".join(words))
    assert [word for _ in range(3) for word in (await listener.next_event())[1].text.split()] == words


async def test_create_post_in_migrated_group_raises_with_new_id(telegram, bot, listener, ada):
    """TwiN/gatus#179"""
    group = telegram.add_channel("Soup", admin=ada, bots=["Courier"], kind=ChannelKind.GROUP, basic=True)
    telegram.migrate_group(group)
    new_id = str(telegram.resolve_channel(group)[0].id)
    with pytest.raises(ChatMigratedError) as raised:
        await bot.create_post(to_channel(group), "Leeks", "nonce")
    assert raised.value.new_id == new_id
    assert set(await telegram.changes.wait_until(lambda: listener.migrations)) == {(group.id, new_id)}


async def test_edited_message_produces_no_event(telegram, listener, ada):
    """father-bot/chatgpt_telegram_bot#30"""
    await telegram.changes.wait_until(lambda: not ada.bot.updates)
    ada.bot.allowed_updates = []  # as for an update that was queued before the bot first restricted the update types
    await ada.edit_message(ada.get_screen()[0], "/send")
    assert "edited_message" in ada.bot.updates[-1]
    await ada.send_text("next")
    assert (await listener.next_event())[1].text == "next"
