"""Logging in, connection failures and reconnection."""

import asyncio
import traceback
from types import SimpleNamespace

import pytest

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.discord import connection
from shadowpost.common.retry import RetryPolicy
from shadowpost.sandbox.user import Fault
from tests.support.fake_servers import to_channel


@pytest.mark.parametrize("token", ["not.the.token", "two\nlines", "“quoted”"])
async def test_invalid_token_raises_but_webhooks_still_post(server, bot, garden_channel, create_bot, token):
    webhook = await bot.create_webhook(to_channel(garden_channel), "Notes")
    broken = create_bot("Broken", token)
    with pytest.raises(base.InvalidTokenError, match=r"does not accept the token|token contains spaces"):
        await broken.start()
    with pytest.raises(base.InvalidTokenError, match="not logged in"):
        await broken.create_post(to_channel(garden_channel), "Hello.", "n")
    posted = await broken.create_post(to_channel(garden_channel), "Hello.", "n", webhook, is_retry=True)
    assert [post.id for post in server.list_posts()] == [posted.id]


async def test_start_can_be_retried_after_outage(server, create_bot, ann):
    bot = create_bot("Postie")
    server.set_outage(True)
    with pytest.raises(base.TransientError, match="answered 503"):
        await bot.start()
    with pytest.raises(base.TransientError, match="not logged in"):
        await bot.send_direct_message(ann.id, base.Message("hello"))
    server.set_outage(False)
    await bot.start()
    assert f"client_id={server.state.get_bot('Postie').id}" in bot.build_invitation_link("CODE")


async def test_carrier_publishes_no_commands_and_requests_no_messages(server, create_bot):
    await create_bot("Carrier", commands=()).start()
    assert [int(session.intents) for session in server.state.sessions] == [1]
    assert {call.method for call in server.calls} == {"GET"}


async def test_adapter_logs_in_again_when_intent_is_disabled(server, bot, listener, ann, monkeypatch):
    monkeypatch.setattr(connection, "RECONNECT_POLICY", RetryPolicy(min_delay_seconds=0.01))
    await bot.stop()
    await bot.start()
    account = server.state.get_bot("Postie")
    account.message_content = False
    (session,) = server.state.sessions
    await session.socket.close(code=4014)
    await server.changes.wait_until(lambda: session not in server.state.sessions)
    await ann.run_command("send")
    assert (await listener.next_event())[1] == base.CommandEvent("send")


async def test_resumed_session_delivers_missed_events(server, bot, listener, ann):
    await ann.send_text("before")
    await listener.next_event()
    (session,) = server.state.sessions
    await server.drop_connections()
    ann._send_message(server.state.open_dm(ann.user, session.bot), "during")  # `send_text` would wait for the bot
    assert (await listener.next_event())[1].text == "during"
    assert server.state.sessions == [session]
    assert "RESUMED" in [event["t"] for event in session.events]


async def test_traceback_omits_webhook_token(server, bot, garden_channel):
    webhook = await bot.create_webhook(to_channel(garden_channel), "Notes")
    server.inject_fault(Fault.LOST_RESPONSE)
    with pytest.raises(base.TransientError) as caught:
        await bot.create_post(to_channel(garden_channel), "Hello.", "n", webhook)
    assert caught.value.__suppress_context__
    assert webhook.token not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(("retry_after", "expected_delays"), [(90, [5, 10, 90, 5]), (0.01, [5, 10, 20, 5])])
async def test_reconnect_waits_for_backoff_and_retry_after_and_resets(monkeypatch, retry_after, expected_delays):
    clock, delays = [0], []
    outcomes = iter([None, base.TransientError(), base.RateLimitedError(retry_after), None, base.InvalidTokenError()])

    async def sleep(seconds):
        delays.append(seconds)

    async def stay_online_one_day():
        clock[0] += 86400

    class FlakyConnection(connection.GatewayConnection):
        async def _open_client(self):
            if error := next(outcomes):
                raise error
            self._gateway_task = asyncio.create_task(stay_online_one_day())

    monkeypatch.setattr(connection, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(asyncio, "sleep", sleep)
    flaky = FlakyConnection(base.BotAccount("Postie", "token"), None)
    await flaky.start()
    await flaky._reconnect_task
    assert delays == expected_delays
