"""Retries the platform requests that a user is waiting for."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from shadowpost.bots.platforms.base import TransientError
from shadowpost.common.retry import RetryPolicy

RETRY_POLICY = RetryPolicy(0.5, multiplier=4, max_attempts=3, max_retry_after_seconds=30)


@dataclass
class PlatformRetrier:
    sleep: Callable[[float], Awaitable[None]]

    async def call_with_retry[T](self, request: Callable[[], Awaitable[T]]) -> T:
        """Call `request`, retrying twice on `TransientError`. Re-raise if `retry_after` exceeds 30 seconds."""
        return await RETRY_POLICY.call_with_retry(request, TransientError, sleep=self.sleep)
