"""Runs the real service against fake servers, with a configuration that is built incrementally."""

import time
from collections.abc import Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from pydantic import SecretStr

from shadowpost.bots.platforms.base import Platform
from shadowpost.bots.service import Service
from shadowpost.client.engine_protocol import Engine
from shadowpost.config.models import (
    BotSettings,
    Config,
    DiscordSettings,
    LimitSettings,
    PersonSettings,
    Role,
    RouteSettings,
    TelegramSettings,
)
from shadowpost.sandbox.discord import FakeDiscordServer
from shadowpost.sandbox.telegram import FakeTelegramServer
from shadowpost.sandbox.user import FakeServer, SandboxChannel, SimulatedUser


class Sandbox:
    """Entering starts the fake servers. `start` starts the service with the bots, members and routes added so far."""

    def __init__(self, engine: Engine, servers: Iterable[FakeServer], directory: Path) -> None:
        self.engine = engine
        self.servers = {server.platform: server for server in servers}
        self.directory = directory
        self.limits = LimitSettings()
        self.console_lines: list[str] = []
        self.clock = time.time
        self.clock_offset_seconds = 0.0
        self._bots: dict[tuple[str, str], BotSettings] = {}
        self._members: list[PersonSettings] = []
        self._routes: list[RouteSettings] = []
        self._server_stack = AsyncExitStack()
        self._service_stack = AsyncExitStack()
        self.service: Service

    async def __aenter__(self) -> Self:
        for server in self.servers.values():
            await server.start()
            self._server_stack.push_async_callback(server.close)
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._server_stack:
            await self.stop()

    def add_bot(self, platform: str, account: str, *roles: Role, token: str | None = None) -> None:
        """Add a bot with `roles`, by default all. `token` overrides the token that the fake server issued."""
        issued_token = self.servers[platform].add_bot(account)
        self._bots[platform, account] = BotSettings(
            name="-".join([platform, *account.lower().split()]),
            platform=Platform(platform),
            token=SecretStr(token or issued_token),
            roles=frozenset(roles or Role),
        )

    def add_member(self, *accounts: SimulatedUser, operator: bool = False) -> None:
        """Add one member to the configuration and its circle, with at most one account per platform."""
        ids = {account.platform: account.id for account in accounts}
        self._members.append(PersonSettings.model_validate({"name": accounts[0].name, "operator": operator, **ids}))

    def add_route(self, channel: SandboxChannel, account: str, topic: str) -> None:
        carrier = self._bots[channel.platform, account].name
        self._routes.append(RouteSettings(carrier=carrier, channel=channel.id, topic=topic, title=channel.name))

    def build_config(self) -> Config:
        telegram, discord = self.servers.get(Platform.TELEGRAM), self.servers.get(Platform.DISCORD)
        return Config(
            database=self.directory / "shadowpost.db",
            master_key_file=self.directory / "master.key",
            bots=tuple(self._bots.values()),
            people=tuple(self._members),
            routes=tuple(self._routes),
            limits=self.limits,
            telegram=TelegramSettings(api=telegram.url)
            if isinstance(telegram, FakeTelegramServer)
            else TelegramSettings(),
            discord=discord.settings if isinstance(discord, FakeDiscordServer) else DiscordSettings(),
            topics_folder=self.directory / "topics",
        )

    def get_time(self) -> float:
        return self.clock() + self.clock_offset_seconds

    async def start(self) -> None:
        self.service = Service(
            self.build_config(), self.engine, print_line=self.console_lines.append, clock=self.get_time
        )
        await self._service_stack.enter_async_context(self.service)

    async def stop(self) -> None:
        await self._service_stack.aclose()

    async def restart(self) -> None:
        await self.stop()
        await self.start()

    async def advance_clock(self, seconds: float = 0) -> None:
        """Advance the service's clock by `seconds`, and wait until it has run all jobs that are due."""
        self.clock_offset_seconds += seconds
        await self.service.wait_until_idle()
