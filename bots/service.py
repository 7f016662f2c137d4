"""Starts, wires and stops the platform adapters, the handlers and the background jobs, in one event loop."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, Self

from shadowpost.bots.context import ServiceContext
from shadowpost.bots.handlers import Dispatcher, list_commands
from shadowpost.bots.jobs import JOB_HANDLERS
from shadowpost.bots.jobs.channel_watcher import ChannelWatcher
from shadowpost.bots.platforms.base import (
    BotAccount,
    Channel,
    EventListener,
    InvalidTokenError,
    MessageRef,
    Platform,
    PlatformAdapter,
    Responder,
    TransientError,
    UserEvent,
)
from shadowpost.bots.runtime import log_redaction
from shadowpost.bots.runtime.outages import HealthMonitor
from shadowpost.bots.services import config_sync
from shadowpost.bots.services.vaults.timers import compensate_for_downtime
from shadowpost.bots.store import Store, job_queue, notifications, routes
from shadowpost.bots.store.database import Clock, acquire_service_lock
from shadowpost.client.engine_protocol import Engine
from shadowpost.config.models import BotSettings, Config, ConfigError, Role

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.5  # detects due timers, and jobs that another process queued
PURGE_INTERVAL_SECONDS = 1
VACUUM_INTERVAL_SECONDS = 600
LOGIN_TIMEOUT_SECONDS = 60
SHUTDOWN_GRACE_SECONDS = 2
LOGOUT_TIMEOUT_SECONDS = 10

AdapterFactory = Callable[[BotAccount, Any, EventListener], PlatformAdapter]


def _import_adapter(platform: Platform) -> AdapterFactory:
    """Import an adapter on demand, because each platform's library takes most of a second to load."""
    if platform is Platform.TELEGRAM:
        from shadowpost.bots.platforms.telegram import TelegramAdapter

        return TelegramAdapter
    from shadowpost.bots.platforms.discord import DiscordAdapter

    return DiscordAdapter


class Service:
    """An async context manager. Entering it returns once every bot has attempted to log in."""

    def __init__(
        self,
        config: Config,
        engine: Engine,
        *,
        print_line: Callable[[str], None] = print,
        adapters: Mapping[Platform, AdapterFactory] | None = None,
        clock: Clock = time.time,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._config = config
        self._create_context = partial(
            ServiceContext, config, engine=engine, clock=clock, sleep=sleep, print_line=print_line
        )
        self._clock = clock
        self._adapters = adapters or {}
        self._is_purge_failing = False

    @property
    def claim_code(self) -> str | None:
        return self.context.claim_code.value

    @property
    def bots(self) -> Mapping[str, PlatformAdapter]:
        return self.context.bots.adapters

    async def __aenter__(self) -> Self:
        config = self._config
        tokens = self._read_tokens()
        async with AsyncExitStack() as stack:
            stack.enter_context(log_redaction.redact_logs(tokens.values()))
            stack.enter_context(acquire_service_lock(config.database))
            store = await stack.enter_async_context(Store.open(config.database, config.master_key_file, self._clock))
            context = self.context = self._create_context(store)
            self._dispatcher, self._watcher = Dispatcher(context), ChannelWatcher(context)
            self.health_monitor = HealthMonitor(context.bots, context.engine, self._clock)
            store.on_commit = context.tasks.changed.set
            await compensate_for_downtime(store)
            await config_sync.sync_config(store, config, context.topics.library)
            async with store.transaction() as db:
                await notifications.release_deferred(db)
            for settings in config.bots:
                self._add_bot(settings, tokens.get(settings.name, ""))
            loops = [asyncio.create_task(self._run_job_loop()), asyncio.create_task(self._run_purge_loop())]
            stack.push_async_callback(self._shut_down, loops)
            await context.claim_code.issue_if_unclaimed(store.reader)
            for login_attempted in context.bots.login_attempted.values():
                await login_attempted.wait()
            if len(context.bots.rejected) == len(config.bots):
                raise ConfigError("No bot's token was accepted.", "Copy each again from BotFather or Discord's portal.")
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def _read_tokens(self) -> dict[str, str]:
        if not self._config.bots:
            raise ConfigError(
                "The configuration names no bot.", "Add a [[bots]] table: see docs/reference/configuration.md."
            )
        tokens, errors = {}, []
        for settings in self._config.bots:
            try:
                tokens[settings.name] = settings.read_token()
            except ConfigError as error:
                errors.append(error.message)
        if not tokens:
            raise ConfigError(" ".join(errors))
        for message in errors:
            log.error("%s That bot is left out.", message)
        if len(set(tokens.values())) < len(tokens):
            raise ConfigError("Two bots have the same token.", "Name each bot once, and give it several roles.")
        return tokens

    def _add_bot(self, settings: BotSettings, token: str) -> None:
        """Create the bot's adapter. If `token` is empty, the bot never logs in, but its webhooks still post."""
        has_message_menu = Role.RECOVER in settings.roles
        watches_channels = has_message_menu if settings.watch is None else settings.watch
        account = BotAccount(settings.name, token, list_commands(settings.roles), has_message_menu, watches_channels)
        adapter = self._adapters.get(settings.platform) or _import_adapter(settings.platform)
        self.context.bots.adapters[settings.name] = adapter(account, getattr(self._config, settings.platform), self)
        if not token:
            self.context.bots.rejected.add(settings.name)
            self.context.bots.login_attempted[settings.name].set()

    async def _start_bot(self, bot: PlatformAdapter) -> None:
        context = self.context
        try:
            await asyncio.wait_for(bot.start(), LOGIN_TIMEOUT_SECONDS)
            context.bots.started.add(bot.name)
            context.print_line(f"Bot {bot.name} is running on {bot.platform.title()} as {bot.username}.")
        except InvalidTokenError:
            context.bots.rejected.add(bot.name)
            log.error("%s does not accept the token of bot %s, which is left out.", bot.platform.title(), bot.name)
        except TimeoutError:
            raise TransientError("the login timed out") from None
        finally:
            context.bots.login_attempted[bot.name].set()

    async def _shut_down(self, loops: list[asyncio.Task[None]]) -> None:
        for loop in loops:
            loop.cancel()
        await asyncio.wait(loops)
        await self.context.tasks.close(SHUTDOWN_GRACE_SECONDS)
        stops = [asyncio.wait_for(bot.stop(), LOGOUT_TIMEOUT_SECONDS) for bot in self.bots.values()]
        for name, error in zip(self.bots, await asyncio.gather(*stops, return_exceptions=True), strict=True):
            if error:
                log.warning("Bot %s did not stop cleanly.", name, exc_info=error)
        await self._purge_deleted_data(vacuum=True)

    def on_user_event(self, bot: PlatformAdapter, responder: Responder, event: UserEvent) -> asyncio.Future[None]:
        return self._dispatcher.on_user_event(bot, responder, event)

    def on_channel_message(self, channel: Channel, message_id: str, text: str) -> asyncio.Future[None]:
        return self._watcher.on_channel_message(channel, message_id, text)

    def on_chat_migrated(self, platform: Platform, old_id: str, new_id: str) -> None:
        async def store_migration() -> None:
            async with self.context.store.transaction() as db:
                await routes.migrate_chat(db, platform, old_id, new_id)

        self.context.tasks.start_task(store_migration)

    def schedule_deletion(self, bot: PlatformAdapter, message_ref: MessageRef) -> None:
        async def store_deletion() -> None:
            async with self.context.store.transaction() as db:
                await notifications.schedule_deletion(db, bot.name, message_ref, 0)

        self.context.tasks.start_task(store_deletion)

    async def wait_until_idle(self) -> None:
        """Return once no task is running and no job is due."""
        tasks = self.context.tasks
        while True:
            finished_count = tasks.finished_count
            await self._start_due_jobs()
            if tasks:
                await tasks.wait_for_any()
            elif finished_count == tasks.finished_count:
                break
        await self._purge_deleted_data()

    async def _start_due_jobs(self) -> None:
        context = self.context
        for name in context.bots.adapters.keys() - context.bots.started - context.bots.rejected:
            context.tasks.ensure_task(partial(self._start_bot, context.bots.adapters[name]), ("login of bot", name))
        for job_type, id_ in await job_queue.list_due_jobs(context.store.reader):
            context.tasks.ensure_task(partial(JOB_HANDLERS[job_type], context, id_), (job_type, id_))

    async def _run_job_loop(self) -> None:
        changed = self.context.tasks.changed
        while True:
            changed.clear()
            try:
                await self._start_due_jobs()
            except Exception:
                log.exception("The database cannot be read.")
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_INTERVAL_SECONDS):
                    await changed.wait()

    async def _run_purge_loop(self) -> None:
        while True:
            for _ in range(VACUUM_INTERVAL_SECONDS // PURGE_INTERVAL_SECONDS):
                await asyncio.sleep(PURGE_INTERVAL_SECONDS)
                await self._purge_deleted_data()
            await self._purge_deleted_data(vacuum=True)

    async def _purge_deleted_data(self, *, vacuum: bool = False) -> None:
        try:
            await self.context.store.purge_deleted_data(vacuum=vacuum)
            self._is_purge_failing = False
        except Exception:
            if not self._is_purge_failing:  # log once: this runs every second, and the log's disk may be full
                log.exception("Deleted rows could not be erased from the disk yet.")
            self._is_purge_failing = True
