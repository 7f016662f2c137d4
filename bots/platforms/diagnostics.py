"""Check results for `init` and `doctor`, and the protocol that each platform's checks implement."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from shadowpost.bots.platforms.base import Channel, PlatformAdapter, PostResult, Webhook
from shadowpost.common.errors import ShadowpostError

BOT_TO_BOT_HINT = (
    "To see other bots' posts in a group, the bot must be an admin there, with Bot-to-Bot Communication Mode on and "
    "Group Privacy off in @BotFather. After changing Group Privacy, add it to the group again."
)


class CheckStatus(StrEnum):
    OK = "ok"
    WARNING = "warning"  # the service runs, but something is missing or at risk
    FAULT = "fault"


@dataclass(frozen=True)
class CheckResult:
    status: CheckStatus
    text: str
    hint: str = ""


ReportCallback = Callable[[str, CheckResult], None]
"""Receives the subject of a check and its result."""


def build_ok(text: str) -> CheckResult:
    return CheckResult(CheckStatus.OK, text)


def build_warning(text: str, hint: str) -> CheckResult:
    return CheckResult(CheckStatus.WARNING, text, hint)


def build_fault(text: str, hint: str) -> CheckResult:
    return CheckResult(CheckStatus.FAULT, text, hint)


def build_error_result(error: ShadowpostError, default_hint: str) -> CheckResult:
    """Return a fault for `error`, with `default_hint` if `error.hint` is empty."""
    return build_fault(error.message, error.hint or default_hint)


class PlatformDiagnostics(PlatformAdapter, Protocol):
    """An adapter that receives no events and publishes no commands, so that it can log in while the service runs."""

    async def check_account(self, *, interactive: bool) -> list[CheckResult]:
        """Check the account's settings. `interactive` is True if the bot accepts commands or watches channels."""

    def get_install_links(self, *, interactive: bool) -> dict[str, str]:
        """Return an install link for each type of chat, requesting only the permissions that the bot needs there."""

    async def check_channel_access(self, channel: Channel) -> CheckResult | None:
        """Check that the bot can watch `channel`, follow links into it and accept /route there. None if it can."""

    async def get_webhook_channel_id(self, webhook: Webhook) -> str:
        """Raises `PermanentError` if `webhook` was deleted."""

    async def check_bot_post_access(self, channel: Channel) -> CheckResult | None:
        """Check whether this bot's settings let it see other bots' posts in `channel`. None if it needs no setting."""

    async def check_delivery(self, channel: Channel, posted: PostResult) -> CheckResult | None:
        """Check whether another bot's post was delivered to this one, if the platform does not guarantee it.

        Call this only while no service receives this bot's events.
        """
