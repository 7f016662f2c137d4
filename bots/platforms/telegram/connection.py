"""Long polling that confirms an update only after it was handled, so that it is delivered again after a crash."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from telegram import Update

from shadowpost.bots.platforms.base import ChatError
from shadowpost.bots.platforms.telegram.api import TelegramApi
from shadowpost.common.retry import RetryPolicy

POLL_TIMEOUT_SECONDS = 25
# While an update is unconfirmed, a poll returns it immediately, so polls need a minimum interval.
POLL_INTERVAL_SECONDS = 0.2
REPEAT_INTERVAL_SECONDS = 0.55  # a poll that repeats an offset within half a second is given only the oldest update
HANDLER_TIMEOUT_SECONDS = 300
SHUTDOWN_TIMEOUT_SECONDS = 2
PAGE_SIZE = 100  # the maximum number of updates per poll
RETRY_POLICY = RetryPolicy(min_delay_seconds=0.1, max_delay_seconds=30)
UPDATE_TYPES = (Update.MESSAGE, Update.CHANNEL_POST, Update.CALLBACK_QUERY)

log = logging.getLogger(__name__)


class UpdatePoller:
    def __init__(self, name: str, api: TelegramApi, handler: Callable[[Update], Coroutine[Any, Any, None]]) -> None:
        self._name = name
        self._api = api
        self._handler = handler
        self._unconfirmed: dict[int, asyncio.Task[None]] = {}  # oldest first
        api.pending_update_ids = self._unconfirmed
        self._offset: int | None = None
        self.is_failing = False
        self._task = asyncio.create_task(self._poll_forever())

    async def stop(self) -> None:
        """Stop polling and confirm the handled updates. Telegram delivers the others again after the next start."""
        self._advance_offset()
        tasks = [self._task, *self._unconfirmed.values()]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        if self._offset is not None:
            with contextlib.suppress(ChatError, TimeoutError), self._api() as bot:
                await asyncio.wait_for(bot.get_updates(self._offset, limit=1), SHUTDOWN_TIMEOUT_SECONDS)

    async def _poll_forever(self) -> None:
        while True:
            await RETRY_POLICY.call_with_retry(self._poll_once, ChatError, on_retry=self._record_failure)
            self.is_failing = False

    def _record_failure(self, error: BaseException, _delay_seconds: float) -> None:
        self.is_failing = True
        log.warning("Bot %s cannot fetch updates: %s", self._name, error)

    async def _poll_once(self) -> None:
        self._advance_offset()
        # The next poll has no offset unless the oldest update is finished by then.
        next_poll_at = time.monotonic() + (REPEAT_INTERVAL_SECONDS if self._offset is None else 0)
        with self._api() as bot:
            updates = await bot.get_updates(self._offset, PAGE_SIZE, POLL_TIMEOUT_SECONDS, UPDATE_TYPES)
        self._offset = (
            None  # the offset has been applied, and update ids may restart lower after a week without updates
        )
        for update in updates:
            if update.update_id not in self._unconfirmed:
                self._unconfirmed[update.update_id] = asyncio.create_task(self._process_update(update))
        if oldest := next(iter(self._unconfirmed.values()), None):
            await asyncio.wait([oldest], timeout=max(POLL_INTERVAL_SECONDS, next_poll_at - time.monotonic()))
        if len(self._unconfirmed) >= PAGE_SIZE:
            self._advance_offset(min_count=PAGE_SIZE // 4)  # a full page would block all newer updates

    def _advance_offset(self, min_count: int = 0) -> None:
        for index, (update_id, task) in enumerate(list(self._unconfirmed.items())):
            if index >= min_count and not task.done():
                return
            del self._unconfirmed[update_id]
            self._offset = update_id + 1

    async def _process_update(self, update: Update) -> None:
        try:
            await asyncio.wait_for(self._handler(update), HANDLER_TIMEOUT_SECONDS)
        except TimeoutError:
            log.debug("Bot %s confirms an update that is still being handled.", self._name)
        except ChatError as error:
            log.warning("Bot %s could not handle an update: %s", self._name, error)
