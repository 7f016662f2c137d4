"""The `FakeServer` for Discord."""

import base64
import secrets
from collections.abc import Sequence

from shadowpost.bots.platforms.discord.transport import configure_endpoints
from shadowpost.config.models import DiscordSettings
from shadowpost.sandbox.discord.call import DiscordCall
from shadowpost.sandbox.discord.gateway import get_gateway_url
from shadowpost.sandbox.discord.model import (
    NO_PERMISSIONS,
    ChannelType,
    DiscordBotUser,
    DiscordChannel,
    DiscordUser,
    Guild,
    MessageFlag,
    Permission,
)
from shadowpost.sandbox.discord.server import API_PREFIX, DiscordHttpServer
from shadowpost.sandbox.discord.state import DiscordState
from shadowpost.sandbox.discord.user import PLATFORM, SimulatedDiscordUser, to_post, to_sandbox_channel
from shadowpost.sandbox.user import ChannelKind, SandboxChannel, SandboxPost, SimulatedUser

_CARRIER_PERMISSIONS = (
    Permission.SEND | Permission.SEND_IN_THREADS | Permission.MANAGE_WEBHOOKS | Permission.MANAGE_MESSAGES
)
_UNKNOWN_ERROR_CODE = 4000


class FakeDiscordServer:
    """Each admin owns one server, which contains the channels added with that `admin`."""

    platform = PLATFORM

    def __init__(self) -> None:
        self.state = DiscordState()
        self.changes = self.state.changes
        self._http = DiscordHttpServer(self.state)

    @property
    def url(self) -> str:
        return self.state.url

    @property
    def settings(self) -> DiscordSettings:
        return DiscordSettings(api=self.url + API_PREFIX, gateway=get_gateway_url(self.url), cdn=self.url + "/cdn")

    @property
    def calls(self) -> list[DiscordCall]:
        """Every REST request so far, with its response."""
        return self._http.calls

    async def start(self) -> None:
        """Start the server and point discord.py at it permanently, so that no leftover client reaches Discord."""
        await self._http.start()
        configure_endpoints(self.settings)

    async def close(self) -> None:
        await self._http.close()

    def add_bot(self, account: str, *, message_content: bool = True) -> str:
        bot_id = self.state.allocate_id()
        parts = base64.b64encode(str(bot_id).encode()).decode().rstrip("="), "Gstand", secrets.token_urlsafe(28)
        self.state.users[bot_id] = DiscordBotUser(
            bot_id, account, token=".".join(parts), message_content=message_content
        )
        return ".".join(parts)

    def add_user(self, name: str) -> SimulatedDiscordUser:
        user = DiscordUser(self.state.allocate_id(), name)
        simulated_user = SimulatedDiscordUser(self.state, user)
        self.state.users[user.id], self.state.screens[user] = user, simulated_user
        return simulated_user

    def add_channel(
        self,
        name: str,
        *,
        admin: SimulatedUser,
        members: Sequence[SimulatedUser] = (),
        bots: Sequence[str] = (),
        kind: ChannelKind = ChannelKind.CHANNEL,
        description: str = "",
        forum: bool = False,
    ) -> SandboxChannel:
        """With `forum`, a thread is a post in a forum, and a channel is the forum itself."""
        state = self.state
        guild = self._get_or_create_guild(state.users[int(admin.id)])
        guild_channel = DiscordChannel(
            state.allocate_id(), ChannelType.FORUM if forum else ChannelType.TEXT, name, guild, topic=description
        )
        guild_channel.overwrites[guild.id] = NO_PERMISSIONS, Permission.VIEW
        for user in [*(state.users[int(member.id)] for member in members), *map(state.get_bot, bots)]:
            state.join_guild(guild, user)
            guild_channel.overwrites[user.id] = (
                Permission.VIEW | (_CARRIER_PERMISSIONS if user.is_bot else NO_PERMISSIONS),
                NO_PERMISSIONS,
            )
        channel = self._register_channel(guild_channel)
        return self.add_thread(channel, name) if kind is ChannelKind.THREAD else channel

    def add_thread(
        self, parent: SandboxChannel, name: str, *, private_members: Sequence[DiscordUser] | None = None
    ) -> SandboxChannel:
        """Add a thread, which is private if `private_members` is given."""
        parent_channel = self.resolve_channel(parent)
        channel_type = ChannelType.THREAD if private_members is None else ChannelType.PRIVATE_THREAD
        return self._register_channel(
            DiscordChannel(
                self.state.allocate_id(),
                channel_type,
                name,
                parent_channel.guild,
                parent_channel,
                members=set(private_members or ()),
            )
        )

    def resolve_channel(self, channel: SandboxChannel) -> DiscordChannel:
        return self.state.resolve_channel(channel)

    def list_posts(self, channel: SandboxChannel | None = None) -> list[SandboxPost]:
        guild_channels = [guild_channel for guild_channel in self.state.channels.values() if guild_channel.guild]
        messages = [
            item
            for guild_channel in guild_channels
            for item in guild_channel.messages.values()
            if not item.flags & MessageFlag.EPHEMERAL
        ]
        posts = [to_post(message) for message in sorted(messages, key=lambda message: message.id)]
        return [post for post in posts if channel in (None, post.channel)]

    def delete_post(self, post: SandboxPost) -> None:
        self.state.delete_message(self.resolve_channel(post.channel).messages[int(post.id)])

    def delete_channel(self, channel: SandboxChannel) -> None:
        guild_channel = self.resolve_channel(channel)
        self._delete_webhooks(guild_channel)
        self.state.channels = {
            item.id: item for item in self.state.channels.values() if guild_channel not in (item, item.parent)
        }
        self.state.broadcast_channel_event(guild_channel, "DELETE")

    def deny_permission(self, channel: SandboxChannel, user: DiscordUser, denied: Permission) -> None:
        guild_channel = self.resolve_channel(channel).parent or self.resolve_channel(channel)
        allowed, already_denied = guild_channel.overwrites.get(user.id, (NO_PERMISSIONS, NO_PERMISSIONS))
        guild_channel.overwrites[user.id] = allowed & ~denied, already_denied | denied
        self.state.broadcast_channel_event(guild_channel, "UPDATE")

    def ban_carriers(self, channel: SandboxChannel) -> None:
        self._delete_webhooks(self.resolve_channel(channel).parent or self.resolve_channel(channel))
        for bot in self.state.list_bots():
            self.deny_permission(channel, bot, _CARRIER_PERMISSIONS | Permission.VIEW)

    def inject_fault(self, fault: str, *, times: int = 1, after: int = 0) -> None:
        """Queue `fault`. Besides each `Fault`, this accepts `rest.LATE_SERVER_ERROR` and `rest.NO_RESPONSE`."""
        self.state.pending_faults.extend([None] * after + [fault] * times)

    def set_outage(self, is_down: bool) -> None:
        self._http.is_down = is_down

    def advance_clock(self, seconds: float) -> None:
        """Advance the server's clock, which determines when interactions, nonces and rate limits expire."""
        self.state.clock_offset_seconds += seconds

    async def drop_connections(self) -> None:
        """Close every gateway socket in a way that lets its client resume."""
        for session in self.state.sessions:
            if session.socket is not None:
                await session.socket.close(code=_UNKNOWN_ERROR_CODE)

    def _get_or_create_guild(self, owner: DiscordUser) -> Guild:
        for guild in self.state.guilds.values():
            if guild.owner is owner:
                return guild
        guild = Guild(self.state.allocate_id(), f"{owner.name}'s server", owner, {owner})
        self.state.guilds[guild.id] = guild
        return guild

    def _register_channel(self, channel: DiscordChannel) -> SandboxChannel:
        self.state.channels[channel.id] = channel
        self.state.broadcast_channel_event(channel, "CREATE")
        return to_sandbox_channel(channel)

    def _delete_webhooks(self, channel: DiscordChannel) -> None:
        self.state.webhooks = {item.id: item for item in self.state.webhooks.values() if item.channel is not channel}
