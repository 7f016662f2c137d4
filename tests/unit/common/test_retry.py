import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from shadowpost.common import retry
from shadowpost.common.retry import RetryPolicy


class RateLimitError(OSError):
    retry_after = 40


@pytest.fixture
def delays(monkeypatch):
    """Records each sleep, and advances the policy's clock by it."""
    delays = []
    monkeypatch.setattr(retry, "asyncio", SimpleNamespace(sleep=AsyncMock(side_effect=delays.append)))
    monkeypatch.setattr(retry, "time", SimpleNamespace(monotonic=lambda: sum(delays)))
    return delays


def test_get_delay_doubles_up_to_the_maximum():
    assert [RetryPolicy().get_delay(count) for count in (1, 2, 9, 10, 10**6)] == [1, 2, 256, 300, 300]


async def test_call_returns_the_first_success_and_reports_each_retry(delays):
    errors, on_retry = [OSError(), RateLimitError(), OSError()], Mock()
    operation = AsyncMock(side_effect=[*errors, "done"])
    assert await RetryPolicy().call_with_retry(lambda: operation(), OSError, on_retry=on_retry) == "done"
    assert delays == [1, 40, 4]
    assert [call.args for call in on_retry.call_args_list] == list(zip(errors, delays, strict=True))


@pytest.mark.parametrize(
    ("policy", "error", "expected_delays"),
    [
        (RetryPolicy(0.5, multiplier=4, max_attempts=3), OSError(), [0.5, 2]),
        (RetryPolicy(timeout_seconds=10), OSError(), [1, 2, 4]),
        (RetryPolicy(timeout_seconds=0), OSError(), []),
        (RetryPolicy(max_retry_after_seconds=30), RateLimitError(), []),
        (RetryPolicy(), KeyError(), []),
        (RetryPolicy(), asyncio.CancelledError(), []),
    ],
)
async def test_call_raises_the_last_error_at_a_limit(delays, policy, error, expected_delays):
    with pytest.raises(type(error)) as caught:
        await policy.call_with_retry(AsyncMock(side_effect=error), OSError)
    assert (caught.value, delays) == (error, expected_delays)


async def test_progress_restarts_the_backoff_and_the_timeout(delays):
    has_progressed = Mock(side_effect=[False, False, True, False, False])
    with pytest.raises(OSError, match="down"):
        await RetryPolicy(timeout_seconds=3).call_with_retry(
            AsyncMock(side_effect=OSError("down")), OSError, has_progressed=has_progressed
        )
    assert delays == [1, 2, 1, 2]
