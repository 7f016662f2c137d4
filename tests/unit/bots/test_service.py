import asyncio
import logging
import signal
from unittest.mock import AsyncMock

import pytest

from shadowpost.admin import service_process
from shadowpost.bots import service
from shadowpost.bots.handlers import list_commands
from shadowpost.bots.handlers.dispatcher import BUTTON_HANDLERS, REGISTRIES
from shadowpost.bots.runtime import log_redaction
from shadowpost.bots.runtime.rate_limits import RateLimiter
from shadowpost.bots.views.actions import Action
from shadowpost.bots.views.help import HELP_TEXT
from shadowpost.bots.views.send_actions import SendAction
from shadowpost.bots.views.vault_actions import VaultAction
from shadowpost.common.errors import BusyError, UnavailableError
from shadowpost.config.models import ConfigError
from shadowpost.core.key_file import KeyFile


async def test_invalid_or_missing_token_disables_only_that_bot(harness, caplog):
    ada, bo = harness.add_member("Ada"), harness.add_member("Bo")
    harness.add_routes(5)
    harness.platforms.invalid_tokens.add("planted-token-of-carrier0")
    harness.bots[3] |= {"token": None, "token_env": "SHADOWPOST_TEST_UNSET"}
    await harness.start()
    assert "does not accept the token of bot carrier0" in caplog.text
    assert "SHADOWPOST_TEST_UNSET holds nothing" in caplog.text
    await ada.send_secret("all the same")
    assert {post.account for post in harness.posts} == {"carrier2", "carrier3", "carrier4"}
    assert await bo.collect_secret() == b"all the same"


async def test_bot_logs_in_after_platform_outage_at_start(harness):
    harness.platforms.unavailable.add("discord")
    await harness.start()
    assert [bot.is_running for bot in harness.service.bots.values()] == [True, False]
    harness.platforms.unavailable.clear()
    await harness.advance_clock(1)
    assert all(bot.is_running for bot in harness.service.bots.values())
    await harness.stop()
    assert not any(bot.is_running for bot in harness.service.bots.values())


@pytest.mark.parametrize(
    ("break_config", "expected_error"),
    [
        (lambda harness: harness.bots.clear(), "names no bot"),
        (
            lambda harness: harness.platforms.invalid_tokens.update(bot["token"] for bot in harness.bots),
            "No bot's token was accepted",
        ),
        (lambda harness: harness.bots[0].update(token=harness.bots[1]["token"]), "same token"),
        (
            lambda harness: harness.add_routes(1) and harness.routes[0].update(topic="cookng"),
            r"routes\[1\].topic.*cooking",
        ),
    ],
)
async def test_unusable_config_fails_start_with_reason(harness, break_config, expected_error):
    break_config(harness)
    with pytest.raises(ConfigError, match=expected_error):
        await harness.start()


async def test_health_monitor_reports_outage_after_five_minutes(app, monkeypatch):
    monitor = app.service.health_monitor
    for seconds in 299, 299, 300:
        app.platforms.unavailable.add("telegram")
        with monkeypatch.context() as patch:
            patch.setattr(app.engine, "scan_text", AsyncMock(side_effect=UnavailableError("Away.")))
            await monitor.probe_engine()
        assert not monitor.get_status()
        app.now += seconds
        words = "Bot telegram has been cut off from Telegram for 5 minutes.", "engine has not answered for 5 minutes."
        assert [part in monitor.get_status() for part in words] == [seconds == 300] * 2
        app.platforms.unavailable.clear()
        with monkeypatch.context() as patch:
            patch.setattr(app.engine, "scan_text", AsyncMock(side_effect=BusyError("Busy.")))
            await monitor.probe_engine()
        assert not monitor.get_status()


async def test_health_monitor_treats_unexpected_engine_error_as_outage(app, monkeypatch, allow_tracebacks):
    monitor = app.service.health_monitor
    monkeypatch.setattr(app.engine, "scan_text", AsyncMock(side_effect=MemoryError))
    await monitor.probe_engine()
    app.now += 300
    assert "engine has not answered" in monitor.get_status()


async def test_repeated_purge_failure_is_logged_once(app, monkeypatch, caplog, allow_tracebacks):
    monkeypatch.setattr(app.service.context.store, "purge_deleted_data", AsyncMock(side_effect=OSError))
    for _ in range(3):
        await app.advance_clock()
    assert caplog.text.count("could not be erased") == 1


async def test_sigterm_stops_service_cleanly(harness, monkeypatch):
    monkeypatch.setattr(service_process, "create_client", lambda _: harness.engine)
    monkeypatch.setattr(service, "_import_adapter", harness.platforms.create_adapter_factories().get)
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    await service_process.run_service(
        harness.config, lambda line: "serving" in line and signal.raise_signal(signal.SIGTERM)
    )
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert {path.suffix for path in harness.config.database.parent.iterdir()} == {".db", ".lock"}


async def test_logs_and_disk_contain_no_secret_share_key_or_token(harness, caplog, monkeypatch, allow_tracebacks):
    caplog.set_level(logging.DEBUG)
    secret = "planted-secret-7f3a"
    ada, bo = harness.add_member("Ada"), harness.add_member("Bo", "discord")
    channel = harness.add_channel("music", "discord", bo)
    await harness.start()
    await bo.run_command("route", channel=channel)
    await bo.press_button("Opt in for Home")
    key = KeyFile.parse(await ada.export_key_file()).key
    await ada.create_draft(secret)
    disk_snapshots = [harness.read_disk_bytes()]
    await ada.press_button("Post")
    await bo.forward_posts(*harness.posts)
    disk_snapshots.append(harness.read_disk_bytes())
    assert await bo.reveal_secret() == secret.encode()

    async def raise_with_secret(secret, *_, **__):
        raise ValueError(secret)

    monkeypatch.setattr(harness.engine, "split_secret", raise_with_secret)
    assert "went wrong" in await ada.create_draft(secret)
    logging.getLogger("telegram.Bot").error("Could not send %s", secret)
    logging.getLogger("other").debug("GET /botplanted-token-of-telegram/getMe")
    assert "ValueError" in caplog.text
    shares = [
        found.share.body
        for found in (await harness.engine.scan_text(" ".join(p.text for p in harness.posts), [key])).messages
    ]
    sensitive_texts = [secret, key.words, "planted-token", "webhook-token", *(post.text for post in harness.posts)]
    sensitive_bytes = [key.entropy, key.root, *shares]
    everything = b"".join(
        [*disk_snapshots, harness.read_disk_bytes(), caplog.text.encode(), *map(str.encode, harness.console_lines)]
    )
    for value in [
        *sensitive_bytes,
        *(text.encode() for text in [*sensitive_texts, *(part.hex() for part in sensitive_bytes)]),
    ]:
        assert value not in everything


@pytest.mark.parametrize(
    "token",
    ["123456789:" + "aB-_9" * 7, "M" * 24 + ".Gabcde." + "x_y" * 12, "123/" + "tOk-en" * 11],
)
def test_redact_tokens_matches_unregistered_tokens_by_pattern(token):
    assert log_redaction.redact_tokens(f"POST /api/webhooks/{token}?wait=1") == "POST /api/webhooks/[hidden]?wait=1"


def test_help_text_lists_every_command():
    assert all(
        f"/{info.name}" in HELP_TEXT
        for info in list_commands({"send", "recover"})
        if info.name not in ("start", "help")
    )


def test_handler_names_are_unique_across_registries():
    for table in ("command_handlers", "button_handlers", "form_handlers"):
        names = [name for registry in REGISTRIES for name in getattr(registry, table)]
        assert len(names) == len(set(names))


def test_rate_limiter_allows_burst_refills_and_evicts_idle_keys():
    now = 1_800_000_000.0
    limiter = RateLimiter(7, 60, lambda: now)
    assert [limiter.try_acquire("a") for _ in range(8)] == [0] * 7 + [pytest.approx(60 / 7)]
    now += 60 / 7
    assert [bool(limiter.try_acquire("a")) for _ in range(2)] == [False, True]
    now += 61
    assert limiter.try_acquire("b") == 0
    assert list(limiter._full_at) == ["b"]


def test_every_action_has_a_unique_value_and_a_button_handler():
    assert sorted([*Action, *SendAction, *VaultAction]) == sorted(BUTTON_HANDLERS)
