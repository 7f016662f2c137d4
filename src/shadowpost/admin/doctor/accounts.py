"""Logs a bot in for diagnostics, without disturbing a running service that uses the same token."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from shadowpost.bots.platforms.base import (
    BotAccount,
    Channel,
    ChatError,
    InvalidTokenError,
    MessageRef,
    Platform,
    PlatformAdapter,
    RateLimitedError,
    Responder,
    UserEvent,
)
from shadowpost.bots.platforms.diagnostics import CheckResult, PlatformDiagnostics, build_ok
from shadowpost.bots.runtime import log_redaction
from shadowpost.common.errors import UnavailableError
from shadowpost.config.models import BotSettings, Config, ConfigError, Role

LOGIN_TIMEOUT_SECONDS = 30
TOKEN_HINTS = {
    Platform.TELEGRAM: "Send @BotFather /mybots, choose the bot and then API Token, and copy all of it.",
    Platform.DISCORD: "In https://discord.com/developers/applications, under Bot, press Reset Token and copy it.",
}


class _NullListener:
    """Ignores events. Discord delivers commands to every connection of a bot, and the service answers them."""

    def on_user_event(self, bot: PlatformAdapter, responder: Responder, event: UserEvent) -> asyncio.Future[None]:
        return asyncio.Future()

    def on_channel_message(self, channel: Channel, message_id: str, text: str) -> asyncio.Future[None]:
        return asyncio.Future()

    def on_chat_migrated(self, platform: Platform, old_id: str, new_id: str) -> None:
        pass

    def schedule_deletion(self, bot: PlatformAdapter, message_ref: MessageRef) -> None:
        """Do nothing: the only copy that `doctor` makes is of a test shadow."""


def is_interactive_bot(bot: BotSettings) -> bool:
    return bool(bot.roles - {Role.CARRY} or bot.watch)


def build_login_result(bot: PlatformAdapter) -> CheckResult:
    return build_ok(f"{bot.platform.title()} accepts its token, as {bot.username}.")


def _create_diagnostics(config: Config, platform: Platform, name: str, token: str) -> PlatformDiagnostics:
    """Return the platform's diagnostics. Imports are lazy, because each library is slow to load."""
    if platform is Platform.TELEGRAM:
        from shadowpost.bots.platforms.telegram.diagnostics import TelegramDiagnostics

        return TelegramDiagnostics(BotAccount(name, token), config.telegram, _NullListener())
    from shadowpost.bots.platforms.discord.diagnostics import DiscordDiagnostics

    return DiscordDiagnostics(BotAccount(name, token), config.discord, _NullListener())


@asynccontextmanager
async def open_diagnostics(
    config: Config, platform: Platform, name: str, token: str
) -> AsyncIterator[PlatformDiagnostics]:
    if platform is Platform.DISCORD and re.match(r"[0-9]+:", token):
        raise ConfigError("This is a Telegram token, so it was not sent to Discord.", TOKEN_HINTS[platform])
    bot = _create_diagnostics(config, platform, name, token)
    with log_redaction.redact_logs([token]):
        try:
            await asyncio.wait_for(bot.start(), LOGIN_TIMEOUT_SECONDS)
        except InvalidTokenError:
            raise ConfigError(f"{platform.title()} does not accept the token.", TOKEN_HINTS[platform]) from None
        except RateLimitedError as error:
            raise UnavailableError(
                f"The bot did not log in: {error}.",
                "If the service keeps restarting, find the cause in its log. Then try again.",
            ) from None
        except (ChatError, TimeoutError) as error:
            raise UnavailableError(
                f"The token could not be checked: {str(error) or 'the login timed out'}.",
                f"Check this machine's clock and its connection to {getattr(config, platform).api}, and try again.",
            ) from None
        try:
            yield bot
        finally:
            await bot.stop()
