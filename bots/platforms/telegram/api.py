"""Wraps python-telegram-bot, and translates its errors to `ChatError`.

The library logs tokens and messages, so use it only inside `log_redaction.redact_logs`.
"""

import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from datetime import timedelta

import telegram
from telegram import error

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.telegram.transport import AiohttpRequest
from shadowpost.bots.platforms.token_redaction import redact_tokens

# A timeout causes a duplicate post, since sendMessage has no idempotency key.
READ_TIMEOUT_SECONDS = 30.0
TOKEN_PATTERN = re.compile(r"\d+:[\w-]+", re.ASCII)
# "Message to forward not found" is absent: a bot also gets it for a message that it is not allowed to see.
# MESSAGE_ID_INVALID means that the message is deleted, but still in the Bot API server's cache.
NOT_FOUND_PATTERN = re.compile(
    "message (to delete|to edit|thread) not found|message_id_invalid|was deleted|topic_deleted", re.I
)
CHAT_NOT_FOUND_PATTERN = re.compile("chat not found", re.I)


class TelegramApi:
    """One bot's connection."""

    def __init__(self, token: str, base_url: str) -> None:
        self._token = token
        self._base_url = base_url
        self._bot: telegram.Bot | None = None
        self.pending_update_ids: Container[int] = ()  # updates that are being handled, and need no parsing again

    async def open(self) -> None:
        if not TOKEN_PATTERN.fullmatch(self._token):
            raise base.InvalidTokenError(
                "this is not a Telegram bot token, which is digits, a colon and 35 more characters"
            )
        # Unencrypted requests are for loopback, and must not go to a proxy.
        use_proxy = self._base_url.startswith("https:")
        request = AiohttpRequest(
            READ_TIMEOUT_SECONDS, lambda update_id: update_id in self.pending_update_ids, use_proxy=use_proxy
        )
        self._bot = telegram.Bot(self._token, f"{self._base_url}/bot", f"{self._base_url}/file/bot", request, request)
        with self() as bot:
            await bot.initialize()

    async def close(self) -> None:
        bot, self._bot = self._bot, None
        if bot:
            await bot.request.shutdown()  # `bot.shutdown` would leave it open after a start that was cut short

    @contextmanager
    def __call__(self) -> Iterator[telegram.Bot]:
        """Yield the library's bot. Its errors, whose text may contain the token, are re-raised as `ChatError`."""
        if self._bot is None:
            raise base.TransientError("the bot has not started")
        try:
            yield self._bot
        except error.RetryAfter as rate_limit:
            delay = rate_limit.retry_after
            raise base.RateLimitedError(delay.total_seconds() if isinstance(delay, timedelta) else delay) from None
        except error.ChatMigrated as migration:
            raise base.ChatMigratedError(str(migration.new_chat_id)) from None
        except error.InvalidToken:
            raise base.InvalidTokenError("Telegram does not accept the token") from None
        except error.Conflict:
            raise base.TransientError("another program is receiving this bot's updates") from None
        except (error.BadRequest, error.Forbidden) as rejection:
            reason = redact_tokens(rejection.message)
            if CHAT_NOT_FOUND_PATTERN.search(reason):
                raise base.ChatNotFoundError(reason) from None
            raise (base.NotFoundError if NOT_FOUND_PATTERN.search(reason) else base.PermanentError)(reason) from None
        except error.TimedOut:
            raise base.TransientError("Telegram did not answer in time") from None
        except error.TelegramError:
            raise base.TransientError("Telegram could not be reached, or returned an error") from None
