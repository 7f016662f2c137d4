"""Telegram's limits on sending: about one message a second in a chat, 20 a minute in a group, 30 a second in all."""

import math
import time

from shadowpost.sandbox.telegram.objects import TelegramApiError, TelegramBotUser, TelegramChat

# Messages a second, and how many may come in a burst.
PRIVATE_CHAT_RATE = (1.0, 20)
GROUP_RATE = (20 / 60, 20)
GLOBAL_RATE = (30.0, 30)


def build_rate_limit_error(retry_after: int) -> TelegramApiError:
    return TelegramApiError(429, f"Too Many Requests: retry after {retry_after}", retry_after=retry_after)


class FloodControl:
    def __init__(self) -> None:
        self.seconds_per_action = 3.0  # time added per action, since simulated users act faster than real ones
        self.clock = time.monotonic
        self._clock_offset_seconds = 0.0
        self._drained_at: dict[tuple[TelegramBotUser, TelegramChat | None], float] = {}

    def record_user_action(self) -> None:
        self._clock_offset_seconds += self.seconds_per_action

    def check_rate_limit(self, bot: TelegramBotUser, chat: TelegramChat) -> None:
        now = self.clock() + self._clock_offset_seconds
        drained_at = {}
        for scope, (rate, burst) in ((chat, PRIVATE_CHAT_RATE if chat.is_private else GROUP_RATE), (None, GLOBAL_RATE)):
            drained_at[bot, scope] = max(self._drained_at.get((bot, scope), now), now) + 1 / rate
            if (wait_seconds := drained_at[bot, scope] - now - burst / rate) > 1e-6:
                raise build_rate_limit_error(math.ceil(wait_seconds))
        self._drained_at |= drained_at
