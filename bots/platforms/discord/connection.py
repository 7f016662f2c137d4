"""Keeps one bot logged in and connected to the gateway."""

import asyncio
import logging
import re
import time
from collections.abc import Callable

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.discord.events import CONTENT_REVIEW_NOTICE, DiscordClient
from shadowpost.bots.platforms.discord.login_limit import check_login_limit
from shadowpost.bots.platforms.discord.transport import RESPONSE_TIMEOUT_SECONDS, translate_errors
from shadowpost.common.retry import RetryPolicy

log = logging.getLogger(__name__)

RECONNECT_POLICY = RetryPolicy(min_delay_seconds=5, max_delay_seconds=300)


class GatewayConnection:
    def __init__(self, account: base.BotAccount, create_client: Callable[[bool], DiscordClient]) -> None:
        self._account = account
        self._create_client = create_client
        self._client: DiscordClient | None = None
        self._error_type: type[base.ChatError] = base.TransientError
        self._gateway_task: asyncio.Task[None] | None = None
        self._reconnect_task: asyncio.Task[None] | None = None

    @property
    def client(self) -> DiscordClient:
        if self._client is None:
            raise self._error_type(f"{self._account.name} is not logged in to Discord")
        return self._client

    @property
    def is_connected(self) -> bool:
        return self._client is not None and self._client.connected.is_set()

    async def start(self) -> None:
        await self._open_client()
        self._reconnect_task = asyncio.create_task(self._reconnect_forever())

    async def stop(self) -> None:
        await _cancel_task(self._reconnect_task)
        await self._close_client(self._client)

    async def _open_client(self) -> None:
        account = self._account
        client = self._create_client(account.watches_channels)
        try:
            await self._log_in(client)
            if account.watches_channels and not client.has_content_intent:
                log.warning(
                    "%s cannot watch channels or read message links: switch on its Message Content intent "
                    "in Discord's developer portal. %s",
                    account.name,
                    CONTENT_REVIEW_NOTICE,
                )
                await client.close()
                client = self._create_client(False)
                await self._log_in(client)
            if account.commands:
                async with translate_errors():
                    await client.publish_commands()
            self._client = client
            await self._connect_gateway(client)
        except BaseException as error:
            self._error_type = (
                base.InvalidTokenError if isinstance(error, base.InvalidTokenError) else base.TransientError
            )
            await self._close_client(client)
            raise
        self._error_type = base.TransientError

    async def _log_in(self, client: DiscordClient) -> None:
        if not re.fullmatch(r"[!-~]+", self._account.token):
            raise base.InvalidTokenError("the token contains spaces or other characters that no Discord token has")
        async with translate_errors():
            await client.login(self._account.token)
        await check_login_limit(client)

    async def _connect_gateway(self, client: DiscordClient) -> None:
        self._gateway_task = asyncio.create_task(self._run_gateway(client))
        connected = asyncio.create_task(client.connected.wait())
        try:
            await asyncio.wait(
                (self._gateway_task, connected), timeout=RESPONSE_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            connected.cancel()
        if not client.connected.is_set():
            raise base.TransientError("the bot could not connect to Discord's gateway")

    async def _run_gateway(self, client: DiscordClient) -> None:
        try:
            await client.connect()
        except Exception as error:
            log.warning("%s lost Discord's gateway (%s)", self._account.name, type(error).__name__)

    async def _reconnect_forever(self) -> None:
        """Log in again after each disconnect from which the library does not resume, until the token is invalid.

        A long uptime resets the backoff. `retry_after` never shortens it, because Discord limits daily logins.
        """
        failure_count, retry_after = 0, 0.0
        while True:
            connected_at = time.monotonic()
            if self._gateway_task:
                await asyncio.wait([self._gateway_task])
            was_stable = time.monotonic() - connected_at > RECONNECT_POLICY.max_delay_seconds
            failure_count = 1 if was_stable else failure_count + 1
            await self._close_client(self._client)
            await asyncio.sleep(max(RECONNECT_POLICY.get_delay(failure_count), retry_after))
            retry_after = 0.0
            try:
                await self._open_client()
            except base.ChatError as error:
                log.warning("%s cannot log in again: %s", self._account.name, error)
                if isinstance(error, base.InvalidTokenError):
                    return
                if isinstance(error, base.RateLimitedError):
                    retry_after = error.retry_after

    async def _close_client(self, client: DiscordClient | None) -> None:
        gateway, self._client, self._gateway_task = self._gateway_task, None, None
        await _cancel_task(gateway)
        if client:
            await client.close()


async def _cancel_task(task: asyncio.Task[None] | None) -> None:
    if task:
        task.cancel()
        await asyncio.wait([task])
