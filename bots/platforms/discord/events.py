"""The discord.py client of one login. It publishes the commands and converts Discord's events to `base` events."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import discord
from discord import app_commands

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.discord import render
from shadowpost.bots.platforms.discord.login_limit import check_login_limit
from shadowpost.bots.platforms.discord.responder import DirectMessageResponder, InteractionResponder, to_channel
from shadowpost.bots.platforms.discord.transport import create_connector, create_timeout_trace, translate_errors

MESSAGE_MENU_LABEL = "Collect shadow"
CONTENT_REVIEW_NOTICE = "Once 10,000 users can reach the bot, Discord must review its use of that intent."
MAX_RATE_LIMIT_SECONDS = 30  # the library's minimum; a 429 with a longer delay is raised to the caller
# Excludes types that the library does not know, since they may contain a user's text.
_SYSTEM_MESSAGE_TYPES = set(discord.MessageType) - {discord.MessageType.default, discord.MessageType.reply}
_REQUIRED_PERMISSIONS = discord.Permissions(
    view_channel=True,
    send_messages=True,
    send_messages_in_threads=True,
    read_message_history=True,
    manage_webhooks=True,
    manage_messages=True,  # to retract the posts of a webhook that has been deleted since
)

discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False


def extract_text(message: discord.Message) -> str:
    """Return the text of `message` and of its snapshots, which hold the text of a forwarded message."""
    return "\n".join(filter(None, [message.content, *(snapshot.content for snapshot in message.message_snapshots)]))


class DiscordClient(discord.Client):
    def __init__(
        self,
        account: base.BotAccount,
        on_user_event: Callable[[base.Responder, base.UserEvent], object],
        on_channel_message: Callable[[base.Channel, str, str], object],
        watches_channels: bool,
    ) -> None:
        super().__init__(
            intents=discord.Intents(
                guilds=True,
                dm_messages=bool(account.commands),
                guild_messages=watches_channels,
                message_content=watches_channels,
            ),
            allowed_mentions=discord.AllowedMentions.none(),
            connector=create_connector(),
            max_messages=None,
            max_ratelimit_timeout=MAX_RATE_LIMIT_SECONDS,
            http_trace=create_timeout_trace(),
        )
        self.connected = asyncio.Event()
        self._account = account
        self._emit_event = on_user_event
        self._on_channel_message = on_channel_message

    @property
    def has_content_intent(self) -> bool:
        """Whether the Message Content intent is switched on in the developer portal."""
        return self.application_flags.gateway_message_content or self.application_flags.gateway_message_content_limited

    @property
    def install_url(self) -> str:
        assert self.application_id
        return discord.utils.oauth_url(
            self.application_id, permissions=_REQUIRED_PERMISSIONS, scopes=("bot", "applications.commands")
        )

    @property
    def user_install_url(self) -> str | None:
        """The link that adds the app to a user's account, or None if User Install is off in the developer portal."""
        if self.application is None or self.application.user_integration_config is None:
            return None
        return discord.utils.oauth_url(self.application.id, scopes=("applications.commands",)) + "&integration_type=1"

    async def publish_commands(self) -> None:
        user_installable = self.user_install_url is not None
        tree = app_commands.CommandTree(
            self,
            allowed_contexts=app_commands.AppCommandContext(guild=True, dm_channel=True, private_channel=False),
            allowed_installs=app_commands.AppInstallationType(guild=True, user=user_installable),
        )
        for info in self._account.commands:
            tree.add_command(self._build_slash_command(info))
        if self._account.has_message_menu:
            # Only a user-installed app is offered in chats between users.
            contexts = app_commands.AppCommandContext(guild=True, dm_channel=True, private_channel=user_installable)
            tree.add_command(
                app_commands.ContextMenu(
                    name=MESSAGE_MENU_LABEL, callback=self._on_message_menu, allowed_contexts=contexts
                )
            )
        await tree.sync()

    def _build_slash_command(self, info: base.CommandInfo) -> app_commands.Command[Any, ..., None]:
        async def handle_without_argument(interaction: discord.Interaction) -> None:
            self._emit_event(InteractionResponder(interaction), base.CommandEvent(info.name))

        @app_commands.rename(argument=info.argument)
        @app_commands.describe(argument=f"The {info.argument}")
        async def handle_with_argument(interaction: discord.Interaction, argument: str = "") -> None:
            self._emit_event(InteractionResponder(interaction), base.CommandEvent(info.name, argument))

        callback: Any = handle_with_argument if info.argument else handle_without_argument
        return app_commands.Command(name=info.name, description=info.description, callback=callback)

    async def _on_message_menu(self, interaction: discord.Interaction, message: discord.Message) -> None:
        event = base.MessageEvent(
            extract_text(message), self._list_uploads(message), is_forwarded=True, is_from_menu=True
        )
        self._emit_event(InteractionResponder(interaction), event)

    async def before_identify_hook(self, shard_id: int | None, *, initial: bool = False) -> None:
        """Check the login limit when the library identifies again. `GatewayConnection` checks the initial login."""
        await super().before_identify_hook(shard_id, initial=initial)
        if not initial:
            await check_login_limit(self)

    async def on_connect(self) -> None:
        self.connected.set()

    async def on_resumed(self) -> None:
        self.connected.set()

    async def on_disconnect(self) -> None:
        self.connected.clear()

    async def on_interaction(self, interaction: discord.Interaction) -> None:
        data: dict[str, Any] = dict(interaction.data or {})
        if interaction.type is discord.InteractionType.component:
            self._emit_event(
                InteractionResponder(interaction), base.ButtonEvent(render.parse_action(data["custom_id"]))
            )
        elif interaction.type is discord.InteractionType.modal_submit:
            fields = {row["component"]["custom_id"]: row["component"] for row in data["components"]}
            files = data.get("resolved", {}).get("attachments", {}).values()
            uploads = [self._build_upload(file["filename"], file["size"], file["url"]) for file in files]
            text = fields.get(render.TEXT_FIELD, {}).get("value") or ""
            self._emit_event(InteractionResponder(interaction), base.FormEvent(data["custom_id"], text, uploads))

    async def on_message(self, message: discord.Message) -> None:
        if message.type in _SYSTEM_MESSAGE_TYPES:
            return
        if message.guild is None:
            if not message.author.bot and self._account.commands:
                self._emit_event(DirectMessageResponder(message), self._parse_event(message))
        elif (channel := to_channel(message.channel)) and (text := extract_text(message)):
            self._on_channel_message(channel, str(message.id), text)

    def _parse_event(self, message: discord.Message) -> base.UserEvent:
        # A command that was pasted, as from an invitation, arrives as plain text.
        name, _, argument = message.content.partition(" ")
        for info in self._account.commands:
            if name == f"/{info.name}":
                return base.CommandEvent(info.name, argument.strip().removeprefix(f"{info.argument}:").strip())
        return base.MessageEvent(
            extract_text(message), self._list_uploads(message), is_forwarded=bool(message.message_snapshots)
        )

    def _list_uploads(self, message: discord.Message) -> list[base.Upload]:
        files = [
            *message.attachments,
            *(file for snapshot in message.message_snapshots for file in snapshot.attachments),
        ]
        return [self._build_upload(file.filename, file.size, file.url) for file in files]

    def _build_upload(self, name: str, size: int, url: str) -> base.Upload:
        return base.Upload(name, size, partial(self._download_file, url))

    async def _download_file(self, url: str) -> bytes:
        async with translate_errors():
            try:
                return await self.http.get_from_cdn(url)
            except discord.NotFound:  # the CDN gives no code
                raise base.NotFoundError("the file is no longer there") from None
