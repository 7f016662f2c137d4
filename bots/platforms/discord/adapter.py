"""The `PlatformAdapter` for one Discord bot account."""

import logging
import re
from contextlib import suppress
from functools import partial

import discord

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.discord import responder
from shadowpost.bots.platforms.discord.connection import GatewayConnection
from shadowpost.bots.platforms.discord.events import DiscordClient, extract_text
from shadowpost.bots.platforms.discord.transport import configure_endpoints, open_webhook, translate_errors
from shadowpost.config.models import DiscordSettings

log = logging.getLogger(__name__)

HISTORY_LIMIT = 100
WEBHOOK_POSTS_TO_CHECK = 10
MAX_WEBHOOK_NAME_CHARS = 80
_UNKNOWN_MESSAGE_CODE = 10008
_LINK_PATTERN = re.compile(
    r"https?://(?:(?:ptb|canary|www)\.)?discord(?:app)?\.com/channels/(?:\d+|@me)/(\d{1,20})/(\d{1,20})"
)
_RESERVED_NAME_PATTERN = re.compile(r"clyde|discord|[@#:`]|^(everyone|here)$", re.IGNORECASE)

ChannelOrThread = discord.abc.GuildChannel | discord.Thread
VoiceOrStageChannel = discord.VoiceChannel | discord.StageChannel


class DiscordAdapter:
    platform = base.Platform.DISCORD
    connection_class = GatewayConnection

    def __init__(self, account: base.BotAccount, settings: DiscordSettings, listener: base.EventListener) -> None:
        self.name = self.username = account.name
        self._invitation_url = self.install_url = ""
        on_user_event = partial(listener.on_user_event, self)
        create_client = partial(DiscordClient, account, on_user_event, listener.on_channel_message)
        self._connection = self.connection_class(account, create_client)
        configure_endpoints(settings)

    @property
    def _client(self) -> DiscordClient:
        return self._connection.client

    @property
    def is_connected(self) -> bool:
        return self._connection.is_connected

    async def start(self) -> None:
        await self._connection.start()
        client = self._client
        assert client.user
        self.username = client.user.name
        self.install_url = client.install_url
        self._invitation_url = client.user_install_url or self.install_url
        log.info("%s is on Discord as %s. To add it to a server: %s", self.name, self.username, self.install_url)

    async def stop(self) -> None:
        await self._connection.stop()

    def build_invitation_link(self, code: str) -> str:
        return self._invitation_url

    async def send_direct_message(self, user_id: str, message: base.Message) -> base.MessageRef:
        return await responder.send_direct_message(self._client, user_id, message)

    async def edit_message(self, message_ref: base.MessageRef, message: base.Message) -> None:
        await responder.edit_or_delete(self._client, message_ref, message)

    async def delete_message(self, message_ref: base.MessageRef) -> None:
        await responder.edit_or_delete(self._client, message_ref, None)

    async def get_channel_info(self, channel: base.Channel) -> base.ChannelInfo:
        async with translate_errors():
            target, parent = await self._fetch_with_parent(channel)
            granted = parent.permissions_for(parent.guild.me)
            if isinstance(target, discord.Thread):
                can_post = granted.send_messages_in_threads and not target.locked
            else:
                can_post = granted.send_messages and isinstance(target, discord.abc.Messageable)
            recent = []
            if _can_read(granted, parent) and isinstance(target, discord.abc.Messageable):
                recent = [extract_text(item) async for item in target.history(limit=HISTORY_LIMIT)]
        description = [parent.name if parent is not target else "", getattr(parent, "topic", "")]
        return base.ChannelInfo(
            target.name, "\n".join(filter(None, description)), "\n".join(filter(None, recent)), can_post
        )

    async def get_permissions(self, channel: base.Channel, user_id: str) -> base.ChannelPermissions:
        async with translate_errors():
            target, parent = await self._fetch_with_parent(channel)
            try:
                granted = parent.permissions_for(await parent.guild.fetch_member(int(user_id)))
                # `permissions_for` ignores the membership of a private thread.
                if isinstance(target, discord.Thread) and target.is_private() and not granted.manage_threads:
                    await target.fetch_member(int(user_id))
            except discord.NotFound:
                return base.ChannelPermissions()
        return base.ChannelPermissions(_can_read(granted, parent), granted.manage_channels)

    async def create_webhook(self, channel: base.Channel, name: str) -> base.Webhook:
        safe_name = name
        while (
            stripped := _RESERVED_NAME_PATTERN.sub("", " ".join(safe_name.split()))[:MAX_WEBHOOK_NAME_CHARS]
        ) != safe_name:
            safe_name = stripped
        async with translate_errors():
            parent = await self._fetch_channel(channel.id)
            if not isinstance(parent, discord.TextChannel | discord.ForumChannel | VoiceOrStageChannel):
                raise base.PermanentError("this kind of channel has no webhooks")
            created = await parent.create_webhook(name=safe_name or "Notes")
        assert created.token
        return base.Webhook(str(created.id), created.token)

    async def delete_webhook(self, webhook: base.Webhook) -> None:
        async with open_webhook(webhook) as client_webhook:
            await client_webhook.delete()

    async def create_post(
        self,
        channel: base.Channel,
        text: str,
        nonce: str,
        webhook: base.Webhook | None = None,
        *,
        is_retry: bool = False,
    ) -> base.PostResult:
        sent = await self._find_existing_post(channel, text, webhook) if is_retry else None
        if sent is None and webhook:
            async with open_webhook(webhook) as client_webhook:
                no_mentions = discord.AllowedMentions.none()
                sent = await client_webhook.send(
                    text, thread=_get_thread(channel), allowed_mentions=no_mentions, wait=True
                )
        elif sent is None:
            async with translate_errors():
                sent = await self._send_post(channel, text, nonce)
        return base.PostResult(str(sent.id), sent.content, self._build_link(channel, sent.id))

    async def delete_post(
        self, channel: base.Channel, message_id: str, webhook: base.Webhook | None = None
    ) -> base.RemovalResult:
        if webhook:
            async with open_webhook(webhook) as client_webhook:
                await client_webhook.delete_message(int(message_id), thread=_get_thread(channel))
        else:
            async with translate_errors():
                await self._get_messageable(channel).get_partial_message(int(message_id)).delete()
        return base.RemovalResult.DELETED

    async def read_post(
        self, channel: base.Channel, message_id: str, webhook: base.Webhook | None = None
    ) -> str | None:
        if webhook:
            # The posts of a deleted or moved webhook remain, and only the bot can look them up.
            with suppress(base.PermanentError):
                async with open_webhook(webhook) as client_webhook:
                    return (await client_webhook.fetch_message(int(message_id), thread=_get_thread(channel))).content
        async with translate_errors():
            return (await self._get_messageable(channel).fetch_message(int(message_id))).content or None

    def find_links(self, text: str) -> list[str]:
        return [match[0] for match in _LINK_PATTERN.finditer(text)]

    async def resolve_link(self, link: str) -> base.MessageLocation:
        """Resolve `link`. Like Discord, this ignores its server id, so permissions come from the actual channel."""
        match = _LINK_PATTERN.fullmatch(link)
        if match is None:
            raise base.PermanentError("this is not a link to a message")
        async with translate_errors():
            channel = responder.to_channel(await self._fetch_channel(match[1]))
        assert channel
        return base.MessageLocation(channel, match[2])

    async def fetch_message_text(self, location: base.MessageLocation, user_id: str) -> str:
        async with translate_errors():
            text = extract_text(await self._get_messageable(location.channel).fetch_message(int(location.message_id)))
        if not text and not self._client.has_content_intent:
            raise base.PermanentError("the bot lacks the Message Content intent")
        return text

    def _get_messageable(self, channel: base.Channel) -> discord.PartialMessageable:
        return self._client.get_partial_messageable(int(channel.thread or channel.id))

    async def _fetch_channel(self, channel_id: str) -> ChannelOrThread:
        target = await self._client.fetch_channel(int(channel_id))
        if isinstance(target, discord.abc.PrivateChannel):
            raise base.PermanentError("this is a private chat")
        if target.guild.unavailable:
            raise base.TransientError("the server's roles have not arrived yet")
        return target

    async def _fetch_with_parent(self, channel: base.Channel) -> tuple[ChannelOrThread, ChannelOrThread]:
        """Return the channel or thread, and the channel that defines its permissions."""
        target = await self._fetch_channel(channel.thread or channel.id)
        parent = await self._fetch_channel(str(target.parent_id)) if isinstance(target, discord.Thread) else target
        return target, parent

    async def _send_post(self, channel: base.Channel, text: str, nonce: str) -> discord.Message:
        try:
            return await self._get_messageable(channel).send(text, nonce=nonce)
        except discord.NotFound as error:
            if error.code != _UNKNOWN_MESSAGE_CODE:
                raise
            raise base.TransientError("a post with this nonce was just deleted") from None

    async def _find_existing_post(
        self, channel: base.Channel, text: str, webhook: base.Webhook | None
    ) -> discord.Message | None:
        """Return this carrier's recent post with `text`, or None if there is none or the history is unreadable.

        A nonce is not enough to prevent duplicates: webhooks have none, and a bot's expires within minutes.
        """
        try:
            client = self._client
        except base.ChatError:
            return None
        assert client.user
        author_id = int(webhook.id) if webhook else client.user.id
        own_posts = []
        with suppress(base.PermanentError):
            async with translate_errors():
                history = self._get_messageable(channel).history(limit=HISTORY_LIMIT)
                own_posts = [item async for item in history if item.author.id == author_id]
        for index, candidate in enumerate(own_posts):
            if webhook and not candidate.content and index < WEBHOOK_POSTS_TO_CHECK:
                # Without the Message Content intent, a webhook's post is readable only with the webhook's token.
                with suppress(base.NotFoundError):
                    async with open_webhook(webhook) as client_webhook:
                        candidate = await client_webhook.fetch_message(candidate.id, thread=_get_thread(channel))
            if candidate.content == text:
                return candidate
        return None

    def _build_link(self, channel: base.Channel, message_id: int) -> str:
        """Return the post's link, or "" if the channel's server is not in the gateway cache."""
        with suppress(base.ChatError):
            parent = self._client.get_channel(int(channel.id))
            if isinstance(parent, discord.abc.GuildChannel):
                return f"https://discord.com/channels/{parent.guild.id}/{channel.thread or channel.id}/{message_id}"
        return ""


def _can_read(granted: discord.Permissions, target: ChannelOrThread) -> bool:
    """Return whether `granted` allows reading history. In a voice channel, that also requires Connect."""
    return (
        granted.view_channel
        and granted.read_message_history
        and (granted.connect or not isinstance(target, VoiceOrStageChannel))
    )


def _get_thread(channel: base.Channel) -> discord.Object:
    return discord.Object(channel.thread) if channel.thread else discord.utils.MISSING
