"""Scans the messages of opted-in channels for shadows, and notifies recipients once enough are posted."""

import asyncio
import logging
from functools import partial

from shadowpost.bots.context import ServiceContext
from shadowpost.bots.platforms.base import Channel
from shadowpost.bots.runtime.task_supervisor import Batcher, ItemBatch
from shadowpost.bots.store import outgoing, routes
from shadowpost.common.errors import BusyError, UnavailableError
from shadowpost.common.retry import RetryPolicy
from shadowpost.core.results import ScanResult
from shadowpost.core.share_groups import group_shares

log = logging.getLogger(__name__)

MAX_BATCH_MESSAGES = 200
MAX_PENDING_MESSAGES = 5000
SCAN_RETRY_POLICY = RetryPolicy(max_attempts=6)


class ChannelWatcher:
    """Batches channel messages in memory, without storing their text, and scans one batch at a time."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._batcher: Batcher[tuple[str, str]] = Batcher(context.tasks, MAX_BATCH_MESSAGES)
        self._scan_lock = asyncio.Lock()
        self._pending_count = 0

    def on_channel_message(self, channel: Channel, message_id: str, text: str) -> asyncio.Future[None]:
        if self._pending_count >= MAX_PENDING_MESSAGES:
            log.warning("Dropped a channel message unscanned: %d are already pending.", self._pending_count)
            return self._context.tasks.start_task(partial(asyncio.sleep, 0))
        self._pending_count += 1
        return self._batcher.add_item(channel, (message_id, text), partial(self._process_batch, channel))

    async def _process_batch(self, channel: Channel, batch: ItemBatch[tuple[str, str]]) -> None:
        db = self._context.store.reader
        try:
            stored_channel = await routes.find_channel(db, channel)
            if not stored_channel:
                return
            await asyncio.sleep(self._context.limits.gather_seconds)
            async with self._scan_lock:
                texts = [text for id_, text in batch.close() if not await outgoing.is_own_post(db, channel, id_)]
                if texts:
                    await self._scan_text(channel, "\n\n".join(texts))
        finally:
            self._pending_count -= len(batch.close())

    async def _scan_text(self, channel: Channel, text: str) -> None:
        context = self._context

        async def scan_once() -> ScanResult:
            keys = await routes.get_watched_keys(context.store.reader, channel)
            return await context.scanner.scan_text(text, keys, repair=False)

        scan_result = await SCAN_RETRY_POLICY.call_with_retry(
            scan_once, (BusyError, UnavailableError), sleep=context.retrier.sleep
        )
        for group in group_shares(scan_result.messages):
            async with context.store.transaction() as db:
                await context.collector.record_observed_shares(db, group)
