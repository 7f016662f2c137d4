"""Starting, stopping, and the redelivery of unconfirmed updates."""

import pytest

from shadowpost.bots.platforms.base import InvalidTokenError, Message, TransientError
from shadowpost.bots.platforms.telegram.connection import PAGE_SIZE
from shadowpost.sandbox.user import Fault


def list_unconfirmed_texts(telegram):
    return [update["message"].get("text") for update in telegram.state.get_bot("Courier").updates]


@pytest.mark.parametrize("token", ["7:" + "x" * 35, "not a token"])
async def test_invalid_token_raises_without_quoting_token(create_bot, token):
    bot = create_bot(token=token)
    with pytest.raises(InvalidTokenError) as raised:
        await bot.start()
    assert token not in str(raised.value)
    with pytest.raises(TransientError, match="has not started"):
        await bot.send_direct_message("1", Message("Hello"))


async def test_start_can_be_retried_and_deletes_webhook(telegram, create_bot, listener):
    bot = create_bot()
    telegram.state.get_bot("Courier").webhook_url = "https://example.org"
    await telegram.add_user("Ada").send_text("early")
    telegram.http.inject_fault("setMyCommands", Fault.SERVER_ERROR)
    with pytest.raises(TransientError, match="returned an error"):
        await bot.start()
    await bot.start()
    assert (await listener.next_event())[1].text == "early"


async def test_carrier_does_not_poll(telegram, create_bot):
    bot = create_bot(commands=(), watches_channels=False)
    await bot.start()
    await bot.stop()
    assert [call.method for call in telegram.http.calls] == ["getMe"]


async def test_update_is_confirmed_after_handling_and_delays_no_other(telegram, listener, ada):
    listener.is_paused = True

    async def wait_for_two_polls():
        """Wait for two polls, since a poll that is repeated too soon returns only the oldest update."""
        poll_count = ada.bot.poll_count
        await telegram.changes.wait_until(lambda: ada.bot.poll_count > poll_count + 1)

    await ada.send_text("slow")
    await listener.next_event()
    await wait_for_two_polls()
    await ada.send_text("quick")
    assert (await listener.next_event())[1].text == "quick"
    listener.futures[-1].set_result(None)
    await wait_for_two_polls()
    assert list_unconfirmed_texts(telegram) == ["slow", "quick"]
    listener.futures[-2].set_result(None)
    await telegram.changes.wait_until(lambda: not list_unconfirmed_texts(telegram))
    assert len(listener.events) == 3


async def test_only_interrupted_update_is_redelivered_after_restart(bot, create_bot, listener, ada):
    listener.is_paused = True
    await ada.send_text("unfinished")
    await listener.next_event()
    listener.futures[-1].cancel()
    await bot.stop()
    await create_bot().start()
    assert (await listener.next_event())[1].text == "unfinished"


async def test_full_page_of_slow_updates_does_not_block_next(telegram, listener, ada):
    listener.is_paused = True
    for number in range(PAGE_SIZE + 1):
        await ada.send_text(str(number))
    await telegram.changes.wait_until(lambda: len(listener.events) > PAGE_SIZE + 1)
    assert [event.text for _, event in listener.events[1:]] == [str(number) for number in range(PAGE_SIZE + 1)]


@pytest.mark.parametrize("fault", [Fault.SERVER_ERROR, Fault.LOST_RESPONSE])
async def test_polling_retries_after_fault_and_delivers_each_update_once(telegram, listener, ada, fault):
    telegram.http.inject_fault("getUpdates", fault, times=2)
    for text in ("one", "two", "three"):
        await ada.send_text(text)
        assert (await listener.next_event())[1].text == text


async def test_polling_accepts_update_ids_that_restart_lower(telegram, listener, ada):
    await ada.send_text("before")
    await listener.next_event()
    await telegram.changes.wait_until(lambda: not list_unconfirmed_texts(telegram))
    ada.bot.last_update_id = 0
    await ada.send_text("after")
    assert (await listener.next_event())[1].text == "after"


async def test_unparsable_message_is_delivered_and_polling_continues(telegram, bot, listener, ada):
    await ada.send_raw_content({"dice": {"emoji": "?"}, "caption": "readable"})
    await ada.send_text("next")
    _, event = await listener.next_event()
    assert (event.text, event.is_formatted) == ("readable", True)
    assert (await listener.next_event())[1].text == "next"
    await bot.delete_message(event.message_ref)
    assert [displayed.text for displayed in ada.get_screen()] == ["/start", "next"]
    await telegram.changes.wait_until(lambda: not list_unconfirmed_texts(telegram))
    telegram.http.calls.clear()  # the update deliberately violates the specification


async def test_unparsable_callback_query_does_not_stop_polling(telegram, listener, ada):
    telegram.state.enqueue_update(ada.bot, "callback_query", {"id": "1"})
    await ada.send_text("next")
    assert (await listener.next_event())[1].text == "next"
    await telegram.changes.wait_until(lambda: not ada.bot.updates)
    telegram.http.calls.clear()  # the update deliberately violates the specification
