"""Rate limits, and the bounded queue in front of the engine."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

from shadowpost.bots.store.database import Clock
from shadowpost.common.errors import BusyError

MAX_JOBS_PER_PERSON = 3


class RateLimiter:
    """Allows each key a burst of `count`, refilled evenly over `window_seconds`."""

    def __init__(self, count: int, window_seconds: float, clock: Clock) -> None:
        self._interval_seconds = window_seconds / count
        self._window_seconds = window_seconds
        self._clock = clock
        self._full_at: dict[Hashable, float] = {}  # when each key's bucket is full, least recently used first

    def try_acquire(self, key: Hashable) -> float:
        """Count one use of `key` and return 0 if it is allowed. Otherwise return the seconds until it will be."""
        now = self._clock()
        while self._full_at and self._full_at[oldest := next(iter(self._full_at))] <= now:
            del self._full_at[oldest]
        full_at = max(self._full_at.get(key, now), now) + self._interval_seconds
        # The tolerance absorbs floating-point rounding.
        if (excess := full_at - now - self._window_seconds) > self._interval_seconds / 1000:
            return excess
        self._full_at.pop(key, None)
        self._full_at[key] = full_at
        return 0


class EngineQueue:
    def __init__(self, max_running: int, max_queued: int) -> None:
        self._semaphore = asyncio.Semaphore(max_running)
        self._capacity = max_running + max_queued
        self._job_counts: Counter[int] = Counter()

    @asynccontextmanager
    async def acquire_slot(self, person_id: int) -> AsyncIterator[None]:
        if self._job_counts[person_id] >= MAX_JOBS_PER_PERSON:
            raise BusyError("I am still busy with your earlier requests.", "Try again when they are done.")
        if self._job_counts.total() >= self._capacity:
            raise BusyError("I am busy with other people's requests.", "Try again in a minute.")
        self._job_counts[person_id] += 1
        try:
            async with self._semaphore:
                yield
        finally:
            self._job_counts -= Counter([person_id])
