"""Runs commands in a thread of this process, with both platforms' URLs pointing at fake servers."""

import asyncio
import re
from contextlib import asynccontextmanager

import pytest

from shadowpost.bots.runtime import heartbeat
from shadowpost.bots.service import Service
from shadowpost.config.loader import load_config
from shadowpost.sandbox.discord import FakeDiscordServer
from shadowpost.sandbox.telegram import FakeTelegramServer
from tests.fakes.engine import FakeEngine
from tests.integration.platforms.discord import spec as discord_spec
from tests.integration.platforms.telegram import spec as telegram_spec
from tests.unit.cli.conftest import engine, shadowpost, workdir  # noqa: F401


class AdminHarness:
    def __init__(self, command, directory):
        self.telegram, self.discord = FakeTelegramServer(), FakeDiscordServer()
        self.discord.state.rate_limiter.is_enforced = False
        self.servers = {"telegram": self.telegram, "discord": self.discord}
        self.directory = directory
        self.tokens = {}
        self._run_command = command

    async def run(self, *arguments, **options):
        result = await asyncio.to_thread(self._run_command, *map(str, arguments), **options)
        assert not [token for token in self.tokens.values() if token in result.stdout.decode("latin-1") + result.stderr]
        return result

    def create_token_option(self, platform, account, **settings):
        token = self.tokens[platform, account] = self.servers[platform].add_bot(account, **settings)
        (path := self.directory / f"{platform}-{account}.txt").write_text(f"{token}\n")
        return f"--{platform}-token-file", path

    async def run_init(self, *options):
        """Run `init`, and return the claim code."""
        result = await self.run("init", *options)
        assert result.exit_code == 0, result.stderr
        return re.search(r"(?:start=|/join )(\w+)", result.stdout.decode())[1]

    @asynccontextmanager
    async def run_service(self, config=None):
        settings = load_config(config)
        async with Service(settings, FakeEngine(), print_line=lambda _: None) as service:
            heartbeat_task = asyncio.create_task(heartbeat.write_heartbeats(settings.database, str))
            try:
                yield service
            finally:
                heartbeat_task.cancel()


@pytest.fixture
async def admin(shadowpost, workdir, monkeypatch):  # noqa: F811
    harness = AdminHarness(shadowpost, workdir)
    for server in harness.servers.values():
        await server.start()
    monkeypatch.setenv("SHADOWPOST_TELEGRAM__API", harness.telegram.url)
    for name, address in harness.discord.settings:
        monkeypatch.setenv(f"SHADOWPOST_DISCORD__{name.upper()}", address)
    monkeypatch.setenv("SHADOWPOST_LIMITS__GATHER_SECONDS", "0.05")
    monkeypatch.setenv("XDG_CACHE_HOME", str(workdir / "cache"))
    monkeypatch.setattr("shadowpost.engine.model.loader.is_cached", lambda _: True)
    monkeypatch.setattr("shadowpost.admin.backup_format.SCRYPT_LOG_N", 4)
    monkeypatch.setattr("shadowpost.bots.platforms.telegram.diagnostics.DELIVERY_WAIT_SECONDS", 0)
    yield harness
    for server in harness.servers.values():
        await server.close()
    telegram_spec.validate_calls(harness.telegram)
    discord_spec.validate_calls(harness.discord.calls)
