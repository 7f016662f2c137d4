"""The sizes and rates that Discord enforces."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from shadowpost.sandbox.discord.model import ComponentType, DiscordApiError, Json

MAX_CONTENT_CHARS = 2000
MAX_INPUT_CHARS = 4000
MAX_WEBHOOKS = 15
MAX_USER_APP_FOLLOWUPS = 5
ACK_TIMEOUT_SECONDS = 3
TOKEN_TTL_SECONDS = 15 * 60
NONCE_TTL_SECONDS = 120
SLASH_COMMAND, USER_COMMAND, MESSAGE_COMMAND = 1, 2, 3
_MAX_COMMANDS = {SLASH_COMMAND: 100, USER_COMMAND: 15, MESSAGE_COMMAND: 15}


def build_form_error(reason: str) -> DiscordApiError:
    return DiscordApiError(400, 50035, f"Invalid Form Body: {reason}")


def check_length(name: str, value: Sequence[Any] | None, min_length: int, max_length: int) -> None:
    if not min_length <= len(value or ()) <= max_length:
        raise build_form_error(f"{name} must be between {min_length} and {max_length} in length")


def check_webhook_name(name: str) -> None:
    check_length("name", name.strip(), 1, 80)
    if re.search("clyde|discord", name, re.IGNORECASE):
        raise build_form_error("name contains a reserved word")


def walk_components(components: Sequence[Json]) -> Iterator[Json]:
    for component in components:
        yield component
        yield from walk_components(
            [component["component"]] if "component" in component else component.get("components", ())
        )


def validate_components(rows: list[Json]) -> list[Json]:
    """Check the components of a message or modal, and number them as Discord does."""
    check_length("components", rows, 0, 5)
    custom_ids = [component["custom_id"] for component in walk_components(rows) if "custom_id" in component]
    if len(set(custom_ids)) < len(custom_ids):
        raise build_form_error("a custom id is used twice")
    for custom_id in custom_ids:
        check_length("custom_id", custom_id, 1, 100)
    component_ids = count(1)
    for component in walk_components(rows):
        component.setdefault("id", next(component_ids))
        match component["type"]:
            case ComponentType.ROW:
                check_length("components", component["components"], 1, 5)
            case ComponentType.BUTTON:
                check_length("label", component.get("label"), 1, 80)
            case ComponentType.LABEL:
                check_length("label", component["label"], 1, 45)
                check_length("description", component.get("description"), 0, 100)
            case ComponentType.TEXT_INPUT:
                check_length("placeholder", component.get("placeholder"), 0, 100)
                if not 1 <= (component.get("max_length") or 1) <= MAX_INPUT_CHARS:
                    raise build_form_error(f"max_length must be at most {MAX_INPUT_CHARS}")
            case ComponentType.TEXT_DISPLAY:
                check_length("content", component["content"], 1, MAX_INPUT_CHARS)
    return rows


def check_modal(modal: Json) -> None:
    check_length("title", modal.get("title"), 1, 45)
    check_length("custom_id", modal.get("custom_id"), 1, 100)
    check_length("components", validate_components(modal["components"]), 1, 5)


def check_commands(commands: Sequence[Json]) -> None:
    for command_type, max_count in _MAX_COMMANDS.items():
        check_length(
            "commands", [item for item in commands if item.get("type", SLASH_COMMAND) == command_type], 0, max_count
        )
    for command in commands:
        check_length("name", command["name"], 1, 32)
        if command.get("type", SLASH_COMMAND) == SLASH_COMMAND:
            _check_slash_command(command)


def _check_slash_command(definition: Json) -> None:
    if not re.fullmatch(r"[-_\w]{1,32}", definition["name"]) or definition["name"] != definition["name"].lower():
        raise build_form_error("a command or option name is invalid")
    check_length("description", definition.get("description"), 1, 100)
    check_length("options", definition.get("options"), 0, 25)
    for option in definition.get("options") or ():
        _check_slash_command(option)


class DiscordRateLimit(NamedTuple):
    name: str
    max_requests: int
    window_seconds: float


LOGIN_RATE = DiscordRateLimit("identify", 1000, 24 * 3600)  # exceeding it resets the token
BOT_RATE = DiscordRateLimit("global", 50, 1)
WEBHOOK_RATE = DiscordRateLimit("webhook", 5, 2)
CHANNEL_WEBHOOKS_RATE = DiscordRateLimit("channel", 30, 60)  # not reported in any header


def build_rate_limit_error(retry_after: float, *, is_global: bool = False, code: int = 0) -> DiscordApiError:
    error = DiscordApiError(429, code, "You are being rate limited.")
    error.body |= {"retry_after": retry_after, "global": is_global}
    error.headers["Retry-After"] = str(math.ceil(retry_after))
    return error


class DiscordRateLimiter:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.is_enforced = True
        self._clock = clock
        self._request_times: dict[tuple[DiscordRateLimit, int], deque[float]] = defaultdict(deque)

    def record_request(self, rate: DiscordRateLimit, bucket_id: int) -> dict[str, str]:
        """Count one request, and return the headers that describe its bucket."""
        if not self.is_enforced:
            return {}
        now, times = self._clock(), self._request_times[rate, bucket_id]
        while times and times[0] <= now - rate.window_seconds:
            times.popleft()
        if len(times) >= rate.max_requests:
            raise build_rate_limit_error(times[0] + rate.window_seconds - now, is_global=rate is BOT_RATE)
        times.append(now)
        return {
            "X-RateLimit-Bucket": rate.name,
            "X-RateLimit-Limit": str(rate.max_requests),
            "X-RateLimit-Remaining": str(rate.max_requests - len(times)),
            "X-RateLimit-Reset": f"{times[0] + rate.window_seconds:.3f}",
            "X-RateLimit-Reset-After": f"{times[0] + rate.window_seconds - now:.3f}",
        }
