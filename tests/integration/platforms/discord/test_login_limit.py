"""Discord resets a token after 1,000 gateway logins in a day."""

import discord
import pytest

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.discord import login_limit
from shadowpost.bots.platforms.discord.login_limit import WINDOW_SECONDS, LoginLimitError, compute_login_delay
from shadowpost.sandbox.discord.gateway import INVALID_SESSION


def set_login_count(server, name, login_count):
    account = server.state.get_bot(name)
    account.login_count, account.login_window_start = login_count, server.state.get_time()
    return account


@pytest.mark.parametrize("restart_seconds", [1, 10, 60])
def test_crash_loop_stays_under_login_limit_with_short_delays(restart_seconds):
    login_times = []
    for now in range(0, WINDOW_SECONDS, restart_seconds):
        limit = {"total": 1000, "remaining": 1000 - len(login_times), "reset_after": 1000 * (WINDOW_SECONDS - now)}
        delay = compute_login_delay(limit)
        assert delay <= 124
        if not delay:
            login_times.append(now)
    assert 900 < len(login_times) <= 950
    assert login_times[:250] == list(range(0, 250 * restart_seconds, restart_seconds))


@pytest.mark.parametrize(("reset_after", "expected"), [(0, 1), (3_600_000, 3600)])
def test_login_delay_lasts_until_reset_when_only_reserve_remains(reset_after, expected):
    assert compute_login_delay({"total": 1000, "remaining": 50, "reset_after": reset_after}) == expected


async def test_login_limit_holds_across_restarts(server, create_bot):
    """Each adapter is new and shares no state with the earlier ones, as in a new process."""
    token = server.add_bot("Postie")
    account = set_login_count(server, "Postie", 248)
    for _ in range(2):
        await create_bot("Postie", token).start()
    for _ in range(2):
        with pytest.raises(LoginLimitError, match="used 250 of its 1,000 daily logins") as caught:
            await create_bot("Postie", token).start()
    assert account.login_count == 250
    server.advance_clock(caught.value.retry_after + 1)
    await create_bot("Postie", token).start()
    assert (account.login_count, account.token) == (251, token)


@pytest.mark.parametrize(("login_count", "expected"), [(10, 11), (1000, 1000)])
async def test_login_after_invalid_session_is_limited(server, bot, monkeypatch, login_count, expected):
    async def skip_delay(*_, **__):
        pass

    monkeypatch.setattr(discord.Client, "before_identify_hook", skip_delay)
    account = set_login_count(server, "Postie", login_count)
    token, gateway, (session,) = account.token, bot._connection._gateway_task, server.state.sessions
    gateway.add_done_callback(lambda _: server.changes.notify())
    await session.socket.send_json({"op": INVALID_SESSION, "d": False})
    await server.changes.wait_until(lambda: gateway.done() or session not in server.state.sessions)
    assert (account.login_count, account.token) == (expected, token)


async def test_fake_server_resets_token_when_login_limit_is_exceeded(server, create_bot, monkeypatch):
    monkeypatch.setattr(login_limit, "compute_login_delay", lambda _: 0)
    token = server.add_bot("Postie")
    set_login_count(server, "Postie", 1000)
    with pytest.raises(base.TransientError, match="gateway"):
        await create_bot("Postie", token).start()
    with pytest.raises(base.InvalidTokenError, match="does not accept the token"):
        await create_bot("Postie", token).start()
