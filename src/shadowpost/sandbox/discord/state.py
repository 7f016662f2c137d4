"""The fake server's state. Each change is sent to the bots' gateway sessions and the users' screens."""

import re
import secrets
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from aiohttp import web

from shadowpost.bots.platforms.base import File
from shadowpost.sandbox.discord import limits, payloads
from shadowpost.sandbox.discord.model import (
    Attachment,
    ChannelType,
    DiscordApiError,
    DiscordBotUser,
    DiscordChannel,
    DiscordMessage,
    DiscordUser,
    DiscordWebhook,
    Guild,
    Intent,
    Interaction,
    Json,
    MessageFlag,
)
from shadowpost.sandbox.user import ChangeNotifier, SandboxChannel


class Screen(Protocol):
    def display_message(self, message: DiscordMessage) -> None: ...

    def remove_message(self, message: DiscordMessage) -> None: ...

    def open_modal(self, interaction: Interaction, modal: Json) -> None: ...


@dataclass(eq=False)
class GatewaySession:
    """A bot's gateway session. It outlives its socket, so that a client that resumes misses nothing."""

    bot: DiscordBotUser
    intents: Intent
    id: str = field(default_factory=secrets.token_hex)
    socket: web.WebSocketResponse | None = None
    events: list[Json] = field(default_factory=list, repr=False)
    changes: ChangeNotifier = field(default_factory=ChangeNotifier)

    def dispatch_event(self, name: str, data: Json) -> None:
        self.events.append({"op": 0, "t": name, "s": len(self.events) + 1, "d": data})
        self.changes.notify()


class DiscordState:
    def __init__(self) -> None:
        self.url = ""
        self.clock = time.time
        self.clock_offset_seconds = 0.0
        self.changes = ChangeNotifier()
        self.rate_limiter = limits.DiscordRateLimiter(self.get_time)
        self.users: dict[int, DiscordUser] = {}
        self.guilds: dict[int, Guild] = {}
        self.channels: dict[int, DiscordChannel] = {}
        self.webhooks: dict[int, DiscordWebhook] = {}
        self.attachments: dict[int, Attachment] = {}
        self.interactions: dict[str, Interaction] = {}
        self.nonces: dict[tuple[DiscordUser, str], DiscordMessage] = {}
        self.sessions: list[GatewaySession] = []
        self.screens: dict[DiscordUser, Screen] = {}
        self.pending_faults: deque[str | None] = deque()  # one fault, or None, for each of the next posts
        self._last_id = 0

    def get_time(self) -> float:
        return self.clock() + self.clock_offset_seconds

    def allocate_id(self) -> int:
        self._last_id = max(
            self._last_id + 1, int(self.get_time() * 1000 - payloads.EPOCH_MS) << payloads.TIMESTAMP_SHIFT
        )
        return self._last_id

    def list_bots(self) -> list[DiscordBotUser]:
        return [user for user in self.users.values() if isinstance(user, DiscordBotUser)]

    def get_bot(self, account: str) -> DiscordBotUser:
        return {bot.name: bot for bot in self.list_bots()}[account]

    def find_bot_by_token(self, token: str) -> DiscordBotUser | None:
        return next((bot for bot in self.list_bots() if bot.token == token), None)

    def get_session_start_limit(self, bot: DiscordBotUser) -> Json:
        rate, now = limits.LOGIN_RATE, self.get_time()
        if now >= bot.login_window_start + rate.window_seconds:
            bot.login_count, bot.login_window_start = 0, now
        return {
            "total": rate.max_requests,
            "remaining": rate.max_requests - bot.login_count,
            "reset_after": round(1000 * (bot.login_window_start + rate.window_seconds - now)),
            "max_concurrency": 1,
        }

    def count_login(self, bot: DiscordBotUser) -> None:
        """Count an IDENTIFY, and reset the bot's token if that exceeds the daily limit."""
        if not self.get_session_start_limit(bot)["remaining"]:
            bot.token = secrets.token_urlsafe(51)
        elif self.rate_limiter.is_enforced:
            bot.login_count += 1

    def is_online(self, bot: DiscordBotUser) -> bool:
        return any(session.bot is bot and session.socket is not None for session in self.sessions)

    def get_channel(self, channel_id: int | str) -> DiscordChannel:
        if (channel := self.channels.get(int(channel_id))) is None:
            raise DiscordApiError(404, 10003, "Unknown Channel")
        return channel

    def resolve_channel(self, channel: SandboxChannel) -> DiscordChannel:
        return self.get_channel(channel.id.rpartition("/")[2])

    def open_dm(self, user: DiscordUser, other: DiscordUser) -> DiscordChannel:
        for channel in self.channels.values():
            if channel.type is ChannelType.DIRECT and channel.members == {user, other}:
                return channel
        channel = DiscordChannel(self.allocate_id(), ChannelType.DIRECT, members={user, other})
        self.channels[channel.id] = channel
        return channel

    def add_attachment(self, channel: DiscordChannel, file: File) -> Attachment:
        if len(file.data) > payloads.MAX_UPLOAD_BYTES:
            raise DiscordApiError(413, 40005, "Request entity too large")
        attachment_id, name = self.allocate_id(), re.sub(r"[^\w.-]", "_", file.name, flags=re.ASCII)
        url = f"{self.url}/cdn/attachments/{channel.id}/{attachment_id}/{name}"
        self.attachments[attachment_id] = Attachment(attachment_id, name, url, file.data)
        return self.attachments[attachment_id]

    def join_guild(self, guild: Guild, user: DiscordUser) -> None:
        if user in guild.members:
            return
        guild.members.add(user)
        for session in self.sessions:
            if session.bot is user and Intent.GUILDS in session.intents:
                session.dispatch_event("GUILD_CREATE", payloads.build_guild(guild, self.channels.values(), session.bot))

    def broadcast_channel_event(self, channel: DiscordChannel, change: str) -> None:
        """Send the guild's bots a CREATE, UPDATE or DELETE event, as given by `change`, for a channel or thread."""
        assert channel.guild
        for session in self.sessions:
            is_visible = (
                channel.get_permissions(session.bot) if channel.parent else session.bot in channel.guild.members
            )
            if is_visible and Intent.GUILDS in session.intents:
                session.dispatch_event(
                    f"{'THREAD' if channel.parent else 'CHANNEL'}_{change}", payloads.build_channel(channel)
                )
        self.changes.notify()

    def write_message(self, message: DiscordMessage, body: Json, files: Sequence[File] = ()) -> DiscordMessage:
        """Create or edit a message from the fields of a request. A rejected request changes nothing."""
        content = (body.get("content", message.content) or "").strip()
        limits.check_length("content", content, 0, limits.MAX_CONTENT_CHARS)
        components = limits.validate_components(body.get("components", message.components) or [])
        attachments = list(message.attachments)
        if "attachments" in body:
            kept_ids = {int(item["id"]) for item in body["attachments"] or ()}
            attachments = [item for item in attachments if item.id in kept_ids]
        limits.check_length("attachments", [*attachments, *files], 0, 10)
        if not (content or components or attachments or files or message.forwarded):
            raise DiscordApiError(400, 50006, "Cannot send an empty message")
        message.attachments = attachments + [self.add_attachment(message.channel, file) for file in files]
        message.content, message.components = content, components
        message.flags = message.flags & ~MessageFlag.LOADING | (body.get("flags") or 0) & MessageFlag.SUPPRESS_EMBEDS
        self._resolve_mentions(message, body.get("allowed_mentions"))
        is_edit = message.id in message.channel.messages
        message.edited_at = self.get_time() if is_edit else None
        message.channel.messages[message.id] = message
        self._broadcast_message_event(message, "MESSAGE_UPDATE" if is_edit else "MESSAGE_CREATE")
        for screen in self._list_screens(message):
            screen.display_message(message)
        self.changes.notify()
        return message

    def delete_message(self, message: DiscordMessage) -> None:
        del message.channel.messages[message.id]
        self._broadcast_message_event(message, "MESSAGE_DELETE")
        for screen in self._list_screens(message):
            screen.remove_message(message)
        self.changes.notify()

    def _resolve_mentions(self, message: DiscordMessage, allowed: Json | None) -> None:
        default_types = ["users"] if message.webhook or message.interaction_user else ["users", "everyone"]
        allowed_types = default_types if allowed is None else allowed.get("parse") or []
        mentioned_ids = {int(user_id) for user_id in re.findall(r"<@!?(\d+)>", message.content)}
        message.mentions = [
            self.users[user_id] for user_id in mentioned_ids & self.users.keys() if "users" in allowed_types
        ]
        message.mentions_everyone = "everyone" in allowed_types and bool(re.search("@everyone|@here", message.content))

    def _list_screens(self, message: DiscordMessage) -> list[Screen]:
        is_shared = message.channel.type is ChannelType.DIRECT and not message.flags & MessageFlag.EPHEMERAL
        viewers = message.channel.members if is_shared else {message.interaction_user}
        return [self.screens[user] for user in viewers if user in self.screens]

    def _broadcast_message_event(self, message: DiscordMessage, event: str) -> None:
        channel = message.channel
        if message.flags & MessageFlag.EPHEMERAL:
            return
        required_intent = Intent.GUILD_MESSAGES if channel.guild else Intent.DIRECT_MESSAGES
        for session in self.sessions:
            if required_intent in session.intents and channel.get_permissions(session.bot):
                data = payloads.build_message_for_bot(session.bot, message, Intent.MESSAGE_CONTENT in session.intents)
                if event == "MESSAGE_DELETE":
                    data = {"id": data["id"], "channel_id": data["channel_id"]}
                session.dispatch_event(event, data | ({"guild_id": str(channel.guild.id)} if channel.guild else {}))
