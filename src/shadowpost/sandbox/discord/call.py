"""One REST request, as its handler sees it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from aiohttp import web

from shadowpost.bots.platforms.base import File
from shadowpost.sandbox.discord import limits
from shadowpost.sandbox.discord.model import (
    DiscordApiError,
    DiscordBotUser,
    DiscordChannel,
    DiscordMessage,
    Json,
    MessageFlag,
)
from shadowpost.sandbox.discord.state import DiscordState


@dataclass
class DiscordCall:
    state: DiscordState = field(repr=False)
    method: str
    route: str  # as Discord's OpenAPI file spells it
    path: Mapping[str, str] = field(repr=False)
    query: Mapping[str, str]
    authorization: str = field(repr=False)
    body: Any = field(repr=False)
    files: list[File]
    fault: str | None = None
    status: int = 0
    response: Any = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    async def from_request(cls, state: DiscordState, route: str, request: web.Request) -> Self:
        body, files = None, []
        if request.content_type == "multipart/form-data":
            form = await request.post()
            body = json.loads(str(form["payload_json"]))
            files = [File(part.filename, part.file.read()) for part in form.values() if isinstance(part, web.FileField)]
        elif request.can_read_body:
            body = await request.json()
        authorization = request.headers.get("Authorization", "")
        return cls(state, request.method, route, request.match_info, request.query, authorization, body, files)

    def authenticate_bot(self) -> DiscordBotUser:
        """Return the calling bot. Call once per request, since it counts against the bot's global rate limit."""
        bot = self.state.find_bot_by_token(self.authorization.removeprefix("Bot "))
        if bot is None:
            raise DiscordApiError(401, 0, "401: Unauthorized")
        self.state.rate_limiter.record_request(limits.BOT_RATE, bot.id)
        return bot

    def get_channel(self) -> DiscordChannel:
        return self.state.get_channel(self.path["channel_id"])

    def get_message(self, channel: DiscordChannel) -> DiscordMessage:
        """Return the message in the path. An ephemeral message is accessible only with its interaction token."""
        message = channel.messages.get(int(self.path["message_id"]))
        if message is None or message.flags & MessageFlag.EPHEMERAL:
            raise build_unknown_message_error()
        return message


def build_unknown_message_error() -> DiscordApiError:
    return DiscordApiError(404, 10008, "Unknown Message")


RouteHandler = Callable[[DiscordCall], Json | list[Json] | None]
