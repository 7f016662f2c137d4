import asyncio
import errno
import os
import time
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock, patch

import pytest

from shadowpost.admin import service_process
from shadowpost.common.errors import UnavailableError
from shadowpost.config import paths
from shadowpost.config.loader import load_config
from tests.fakes.engine import FakeEngine


@pytest.fixture
def fake_engine(monkeypatch):
    monkeypatch.setattr(service_process, "create_client", Mock(return_value=FakeEngine()))
    monkeypatch.setattr("logging.basicConfig", Mock())
    monkeypatch.setattr("shadowpost.bots.runtime.heartbeat.HEARTBEAT_SECONDS", 3600)
    return service_process.create_client.return_value


@pytest.fixture
def short_timeouts(fake_engine, monkeypatch):
    monkeypatch.setattr("shadowpost.bots.runtime.heartbeat.HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr("shadowpost.bots.runtime.outages.MIN_OUTAGE_SECONDS", 0.1)
    monkeypatch.setattr(service_process, "PROBE_INTERVAL_SECONDS", 0.01)


@asynccontextmanager
async def run_service():
    ready = asyncio.Event()
    task = asyncio.create_task(
        service_process.run_service(load_config(), lambda text: "is serving" in text and ready.set())
    )
    try:
        await ready.wait()
        await asyncio.sleep(0)
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def get_heartbeat_path():
    return paths.get_default_database_path().with_name("shadowpost.db.health")


async def run_health(admin, *options):
    result = await admin.run("health", *options)
    return result.exit_code, result.stdout.decode()


async def wait_for_health(admin, expected, *options):
    """Poll `health` until its output contains `expected`, and return the exit status."""
    async with asyncio.timeout(60):
        while expected not in (result := await run_health(admin, *options))[1]:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return result[0]


async def test_health_passes_only_while_service_has_fresh_heartbeat(admin, fake_engine):
    assert (await run_health(admin))[0] == 1
    await admin.run_init(*admin.create_token_option("telegram", "Main"))
    async with run_service():
        assert await run_health(admin) == await run_health(admin, "--alive") == (0, "Healthy.\n")
        os.utime(get_heartbeat_path(), (0, time.time() - 120))
        assert (
            await wait_for_health(admin, "not written a heartbeat")
            == await wait_for_health(admin, "not written a heartbeat", "--alive")
            == 1
        )
    assert not get_heartbeat_path().exists()
    get_heartbeat_path().touch()  # as a killed service leaves it
    assert await run_health(admin) == (1, "Unhealthy. The service is not running, or is still starting.\n")


async def test_service_removes_stale_heartbeat_before_starting(admin, fake_engine):
    await admin.run_init(*admin.create_token_option("telegram", "Main"))
    get_heartbeat_path().touch()
    while_starting = []
    with patch(
        "shadowpost.bots.services.claim_code.ClaimCode.issue_if_unclaimed",
        AsyncMock(side_effect=lambda _: while_starting.append(get_heartbeat_path().exists())),
    ):
        async with run_service():
            assert while_starting == [False]


async def test_rejected_token_fails_health_but_not_liveness(admin, fake_engine):
    await admin.run_init(*admin.create_token_option("telegram", "Main"))
    with paths.get_default_config_path().open("a") as file:
        file.write('[[bots]]\nname = "other"\nplatform = "telegram"\ntoken = "refused"\n')
    async with run_service():
        assert await run_health(admin) == (1, "Unhealthy. Not logged in: other.\n")
        assert await run_health(admin, "--alive") == (0, "Alive. Not logged in: other.\n")


@pytest.mark.parametrize("platform", ["telegram", "discord"])
async def test_platform_outage_fails_health_but_not_liveness(admin, short_timeouts, monkeypatch, platform):
    monkeypatch.setattr("shadowpost.bots.platforms.telegram.connection.POLL_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr("discord.backoff.ExponentialBackoff.delay", lambda _: 0.05)
    await admin.run_init(*admin.create_token_option(platform, "Main"))
    async with run_service():
        admin.servers[platform].set_outage(True)
        await admin.discord.drop_connections()
        expected = f"Bot {platform} has been cut off from {platform.title()} for"
        assert (await wait_for_health(admin, expected), await wait_for_health(admin, expected, "--alive")) == (1, 0)
        admin.servers[platform].set_outage(False)
        assert await wait_for_health(admin, "Healthy") == 0


async def test_health_follows_engine_outage_and_recovery(admin, short_timeouts, fake_engine):
    await admin.run_init(*admin.create_token_option("telegram", "Main"))
    async with run_service():
        with patch.object(fake_engine, "scan_text", side_effect=UnavailableError("Away.")):
            assert await wait_for_health(admin, "The engine has not answered for") == 1
        assert await wait_for_health(admin, "Healthy") == 0


async def test_full_disk_fails_health_but_not_liveness(admin, short_timeouts, monkeypatch):
    await admin.run_init(*admin.create_token_option("telegram", "Main"))
    async with run_service():
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
        monkeypatch.setattr(Path, "write_text", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
        os.utime(get_heartbeat_path(), (0, time.time() - 120))
        assert (
            await wait_for_health(admin, "database is full"),
            await wait_for_health(admin, "database is full", "--alive"),
        ) == (1, 0)


async def test_service_removes_pending_key_of_killed_rekey(admin, fake_engine):
    await admin.run_init(*admin.create_token_option("telegram", "Main"))
    (leftover := paths.get_default_master_key_path().with_name("master.key.new")).write_text("ab" * 32)
    async with run_service():
        assert not leftover.exists()
