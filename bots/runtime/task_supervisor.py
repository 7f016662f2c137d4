"""Runs the service's asyncio tasks. A task that fails is logged, and affects no other task."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from shadowpost.bots.platforms.base import ChatError
from shadowpost.bots.store.database import Clock
from shadowpost.common.errors import ShadowpostError
from shadowpost.common.retry import RetryPolicy

log = logging.getLogger(__name__)


class TaskSupervisor:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._paused_keys: list[Hashable] = []
        self._backoffs: dict[Hashable, tuple[int, float]] = {}  # (failure_count, backoff_until)
        self._is_closed = False
        self.changed = asyncio.Event()
        self.finished_count = 0

    def __len__(self) -> int:
        return len(self._running)

    def start_task(self, callback: Callable[[], Awaitable[object]], key: Hashable = None) -> asyncio.Task[None]:
        slot = object() if key is None else key
        task = self._running[slot] = asyncio.create_task(self._run_task(callback, key))
        task.add_done_callback(lambda _: self._on_task_done(slot))
        if self._is_closed:
            task.cancel()
        return task

    def ensure_task(self, callback: Callable[[], Awaitable[object]], key: Hashable) -> None:
        """Start `callback`, unless `key` has a running task, is paused, or is backing off after a failure."""
        if (
            key not in self._running
            and key not in self._paused_keys
            and self._backoffs.get(key, (0, 0))[1] <= self._clock()
        ):
            self.start_task(callback, key)

    async def _run_task(self, callback: Callable[[], Awaitable[object]], key: Hashable) -> None:
        try:
            await callback()
            self._backoffs.pop(key, None)
        except Exception as error:
            is_expected = isinstance(error, ChatError | ShadowpostError)
            name = " ".join(map(str, key)) if isinstance(key, tuple) else "a handler"
            log.warning(
                "Could not finish %s: %s",
                name,
                error if is_expected else "an unexpected error",
                exc_info=not is_expected,
            )
            if key is not None:
                failure_count = self._backoffs.get(key, (0, 0))[0] + 1
                self._backoffs[key] = failure_count, self._clock() + RetryPolicy().get_delay(failure_count)

    def _on_task_done(self, slot: Hashable) -> None:
        del self._running[slot]
        self.finished_count += 1
        self.changed.set()

    @contextmanager
    def pause_key(self, key: Hashable) -> Iterator[None]:
        """Prevent `ensure_task` from starting a task under `key` until the context exits."""
        self._paused_keys.append(key)
        try:
            yield
        finally:
            self._paused_keys.remove(key)
            self.changed.set()

    async def wait_for_task(self, key: Hashable) -> None:
        if task := self._running.get(key):
            await asyncio.wait([task])

    async def wait_for_any(self) -> None:
        await asyncio.wait(list(self._running.values()), return_when=asyncio.FIRST_COMPLETED)

    async def close(self, grace_seconds: float) -> None:
        self._is_closed = True
        if self._running:
            _, pending = await asyncio.wait(list(self._running.values()), timeout=grace_seconds)
            for task in pending:
                task.cancel()
            await asyncio.gather(*pending, return_exceptions=True)


@dataclass
class ItemBatch[T]:
    """Accepts more items until its task calls `close`."""

    items: list[T] = field(repr=False)
    is_open: bool = True

    def close(self) -> list[T]:
        self.is_open = False
        return self.items


class Batcher[T]:
    """Groups items that arrive close together under one key into an `ItemBatch`, which one task processes."""

    def __init__(self, tasks: TaskSupervisor, max_size: int) -> None:
        self._tasks = tasks
        self._max_size = max_size
        self._latest: dict[Hashable, tuple[ItemBatch[T], asyncio.Task[None]]] = {}

    def add_item(
        self, key: Hashable, item: T, callback: Callable[[ItemBatch[T]], Awaitable[object]]
    ) -> asyncio.Task[None]:
        if key in self._latest:
            batch, task = self._latest[key]
            if batch.is_open and len(batch.items) < self._max_size and not task.done():
                batch.items.append(item)
                return task
        new_batch = ItemBatch([item])
        task = self._tasks.start_task(lambda: callback(new_batch))
        self._latest[key] = new_batch, task
        task.add_done_callback(lambda done: self._remove_batch(key, done))
        return task

    def _remove_batch(self, key: Hashable, task: asyncio.Task[None]) -> None:
        if key in self._latest and self._latest[key][1] is task:
            del self._latest[key]
