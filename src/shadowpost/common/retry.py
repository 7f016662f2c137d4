"""The retry policy: exponential backoff, which an error's `retry_after` attribute overrides."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

_MAX_EXPONENT = 64  # keeps the power finite after any number of failures


@dataclass(frozen=True)
class RetryPolicy:
    """By default it retries without limit, after 1, 2, 4, ... seconds."""

    min_delay_seconds: float = 1.0
    max_delay_seconds: float = 300.0
    multiplier: float = 2.0
    max_attempts: float = math.inf
    timeout_seconds: float = math.inf  # no attempt starts later than this after the first failure
    max_retry_after_seconds: float = math.inf  # an error with a larger `retry_after` is raised at once

    def get_delay(self, failure_count: int, error: BaseException | None = None) -> float:
        """Return the seconds to wait after `failure_count` consecutive failures, of which `error` is the last."""
        backoff = self.min_delay_seconds * self.multiplier ** min(failure_count - 1, _MAX_EXPONENT)
        return float(getattr(error, "retry_after", min(backoff, self.max_delay_seconds)))

    async def call_with_retry[T](
        self,
        operation: Callable[[], Awaitable[T]],
        retry_on: type[Exception] | tuple[type[Exception], ...],
        *,
        on_retry: Callable[[BaseException, float], None] | None = None,
        has_progressed: Callable[[], bool] | None = None,
        sleep: Callable[[float], Awaitable[None]] | None = None,
    ) -> T:
        """Return the result of `operation`, calling it again after each `retry_on` error. Raise the last error.

        `on_retry` receives the error and the delay before each sleep. If `has_progressed` returns true after a
        failure, that failure counts as the first again: the backoff, `max_attempts` and `timeout_seconds` start over.
        """
        failure_count, deadline = 0, math.inf

        def record_failure(_: RetryCallState) -> None:
            nonlocal failure_count, deadline
            failure_count = 1 if has_progressed and has_progressed() else failure_count + 1
            if failure_count == 1:
                deadline = time.monotonic() + self.timeout_seconds

        def get_delay(state: RetryCallState) -> float:
            return self.get_delay(failure_count, _get_error(state))

        def should_stop(state: RetryCallState) -> bool:
            return (
                failure_count >= self.max_attempts
                or time.monotonic() + get_delay(state) > deadline
                or getattr(_get_error(state), "retry_after", 0) > self.max_retry_after_seconds
            )

        async def await_operation() -> T:  # tenacity awaits only coroutine functions, and `operation` may be a lambda
            return await operation()

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(retry_on),
            after=record_failure,
            wait=get_delay,
            stop=should_stop,
            before_sleep=lambda state: on_retry(_get_error(state), state.upcoming_sleep) if on_retry else None,
            sleep=lambda seconds: (sleep or asyncio.sleep)(float(seconds)),
            reraise=True,
        )
        result: T = await retrying(await_operation)
        return result


def _get_error(state: RetryCallState) -> BaseException:
    error = state.outcome.exception() if state.outcome else None
    assert error is not None  # tenacity calls these hooks only after a failure
    return error
