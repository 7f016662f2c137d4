"""Keeps a bot under Discord's daily limit of gateway logins (IDENTIFY), beyond which Discord resets its token.

The count is Discord's own, so it covers earlier processes, other machines and `doctor`, and needs no writable disk.
"""

from collections.abc import Mapping

import discord

from shadowpost.bots.platforms.base import RateLimitedError
from shadowpost.bots.platforms.discord.transport import translate_errors
from shadowpost.common.formatting import format_duration

WINDOW_SECONDS = 24 * 3600
RESERVED_FRACTION = 0.05  # never used, since concurrent processes may read the same count
PACED_FRACTION = 0.7  # released evenly over the window, so that a crash loop cannot lock the bot out for hours
MIN_DELAY_SECONDS = 1.0

type SessionStartLimit = Mapping[str, int]
"""`total` and `remaining` logins, and `reset_after` in milliseconds."""


class LoginLimitError(RateLimitedError):
    """No login was attempted, because too few remain in the current window."""

    def __init__(self, limit: SessionStartLimit, retry_after: float) -> None:
        super().__init__(retry_after)
        self.args = (
            f"the bot has used {limit['total'] - limit['remaining']:,} of its {limit['total']:,} daily logins, beyond "
            f"which Discord resets its token, so the next login must wait {format_duration(retry_after)}",
        )


def compute_login_delay(limit: SessionStartLimit) -> float:
    """Return the seconds until the next login is allowed, or 0 if it is allowed now."""
    seconds_to_reset = limit["reset_after"] / 1000
    spare_count = limit["remaining"] - 1 - RESERVED_FRACTION * limit["total"]
    if spare_count < 0:
        return max(seconds_to_reset, MIN_DELAY_SECONDS)
    covered_seconds = WINDOW_SECONDS * spare_count / (PACED_FRACTION * limit["total"])
    return max(min(seconds_to_reset, WINDOW_SECONDS) - covered_seconds, 0.0)


async def check_login_limit(client: discord.Client) -> None:
    """Raise `LoginLimitError` unless `client` may log in now. If the count is unavailable, raise a `ChatError`."""
    async with translate_errors():
        # Not `get_bot_gateway`, which turns a revoked token's 401 into an error that looks transient.
        gateway = await client.http.request(discord.http.Route("GET", "/gateway/bot"))
    if delay := compute_login_delay(limit := gateway["session_start_limit"]):
        raise LoginLimitError(limit, delay)
