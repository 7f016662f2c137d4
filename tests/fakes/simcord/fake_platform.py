"""simcord, a Discord simulator by other authors, adapted to the `FakeServer` protocol, without outages.

Messages, interactions, permissions, webhooks and their errors are simcord's. Added here, since it lacks them:
the injected faults, closed direct messages, a webhook's `thread_id`, and further bots, which can only carry.
"""

import asyncio
import contextvars
import re
from collections import deque
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import discord
import simcord
from discord.webhook.async_ import AsyncWebhookAdapter
from simcord import _dpy_internals
from simcord.backend import serializers
from simcord.backend.models import Overwrite
from simcord.enums import OverwriteType
from simcord.gateway import ShardRouter
from simcord.http import FakeHTTPClient, FakeWebhookAdapter, router

from shadowpost.bots.platforms.discord import DiscordAdapter
from shadowpost.bots.platforms.discord.connection import GatewayConnection
from shadowpost.config.models import DiscordSettings
from shadowpost.sandbox.user import (
    DEFAULT_TIMEOUT_SECONDS,
    ChangeNotifier,
    ChannelKind,
    Fault,
    SandboxChannel,
    SandboxPost,
)
from tests.fakes.simcord.user import SimcordUser

_POST_PATH_PATTERN = re.compile(r"/channels/(\d+)/messages|/webhooks/(\d+)/[^/]+")


class SimcordServer:
    platform = "discord"
    settings = DiscordSettings()

    def __init__(self):
        self.changes = ChangeNotifier()
        self.env = simcord.Env(
            discord.Client(intents=discord.Intents.default()), settle_timeout=DEFAULT_TIMEOUT_SECONDS
        )
        self.env._settle_internal = partial(self.env._settle_internal, idle=0.001)  # by default it polls every 50 ms
        self.backend = self.env.backend
        self.operation_lock = asyncio.Lock()  # simcord runs one operation at a time
        self.is_online = False
        self.users = []
        self.accounts = {}
        self.channels = {}
        self._guilds = {}
        self._pending_faults = deque()
        self._patches = ExitStack()

    async def start(self):
        server = self

        class SimcordConnection(GatewayConnection):
            async def _log_in(self, client):
                await server._attach_client(client, self._account.token)

            async def _run_gateway(self, client):
                server.is_online |= client.user.id == server.backend.bot_user.id
                server.changes.notify()
                try:
                    await asyncio.Event().wait()
                finally:
                    server.is_online &= client.user.id != server.backend.bot_user.id

        def send_webhook_request(_, *args, **kwargs):
            return FakeWebhookAdapter(self.backend).request(*args, **kwargs)

        await self.env.start()
        self._patches.enter_context(patch.object(DiscordAdapter, "connection_class", SimcordConnection))
        self._patches.enter_context(patch.object(AsyncWebhookAdapter, "request", send_webhook_request))
        self._patches.enter_context(patch.object(router, "dispatch", partial(self._dispatch, router.dispatch)))
        self.backend.subscribers.append(lambda *_: self._refresh_screens())

    async def close(self):
        await self.env.shutdown()
        self._patches.close()
        self.env.raise_errors()

    def add_bot(self, account):
        if self.accounts:
            self.accounts[account] = self.backend.make_user(account, bot=True)
        else:
            self.accounts[account] = self.backend.bot_user
            self.backend.bot_user.name = account
        return f"simcord-token-{self.accounts[account].id}"

    def add_user(self, name):
        self.users.append(SimcordUser(self, self.env.create_user(name)))
        return self.users[-1]

    def add_channel(self, name, *, admin, members=(), bots=(), kind=ChannelKind.CHANNEL, description=""):
        if admin not in self._guilds:
            self._guilds[admin] = guild = self.env.create_guild(f"{admin.name}'s server", owner=admin.user)
            admin.memberships[guild.id] = simcord.MemberActor(self.env, guild, admin.user)
        guild = self._guilds[admin]
        for member in members:
            if guild.id not in member.memberships:
                member.memberships[guild.id] = guild.add_member(member.user)
        for user in map(self.accounts.get, bots):
            if user.id not in guild.member_ids():
                self.backend.add_member(guild.id, user.id)
        text_channel = guild.create_text_channel(name, topic=description)
        view_permission = discord.Permissions(view_channel=True).value
        self.backend.set_overwrite(text_channel.id, Overwrite(guild.id, OverwriteType.ROLE, deny=view_permission))
        carrier_permissions = (
            view_permission
            | discord.Permissions(manage_webhooks=True, manage_messages=True, send_messages_in_threads=True).value
        )
        for target_id, allowed in [
            *((member.user.id, view_permission) for member in members),
            *((self.accounts[b].id, carrier_permissions) for b in bots),
        ]:
            self.backend.set_overwrite(text_channel.id, Overwrite(target_id, OverwriteType.MEMBER, allow=allowed))
        target_id, channel = text_channel.id, SandboxChannel(self.platform, str(text_channel.id), name)
        if kind is ChannelKind.THREAD:
            target_id = self.backend.create_thread(text_channel.id, name, admin.user.id).id
            channel = SandboxChannel(self.platform, f"{text_channel.id}/{target_id}", name)
        self.channels[channel] = simcord.ChannelHandle(self.env, guild, self.backend.get_channel(target_id))
        self.backend.emit("GUILD_CREATE", serializers.guild_create_payload(self.backend, self.backend.guilds[guild.id]))
        return channel

    def list_posts(self, channel=None):
        posts = [
            self.convert_post(item, message)
            for item in ([channel] if channel else self.channels)
            for message in self.backend.messages.get(self.channels[item].id, {}).values()
            if not message.is_ephemeral
        ]
        return sorted(posts, key=lambda post: int(post.id))

    def convert_post(self, channel, message):
        guild_id = self.backend.get_channel(message.channel_id).guild_id
        link = f"https://discord.com/channels/{guild_id}/{message.channel_id}/{message.id}"
        return SandboxPost(str(message.id), channel, self.backend.users[message.author_id].name, message.content, link)

    def delete_post(self, post):
        self.backend.delete_message(self.channels[post.channel].id, int(post.id))

    def delete_channel(self, channel):
        self._delete_webhooks(self.channels[channel].id)
        self.backend.delete_channel(self.channels[channel].id)

    def ban_carriers(self, channel):
        channel_id = int(channel.id.partition("/")[0])
        self._delete_webhooks(channel_id)
        for user in self.accounts.values():
            self.backend.set_overwrite(channel_id, Overwrite(user.id, OverwriteType.MEMBER, deny=1 << 10))

    def inject_fault(self, fault, *, times=1, after=0):
        self._pending_faults.extend([None] * after + [fault] * times)

    def _delete_webhooks(self, channel_id):
        for webhook in [item for item in self.backend.webhooks.values() if item.channel_id == channel_id]:
            self.backend.delete_webhook(webhook.id)

    async def _attach_client(self, client, token):
        # simcord waits for every task that a bot's event starts. The service's tasks are waited for by the tests.
        for name in ("_emit_event", "_on_channel_message"):
            setattr(client, name, partial(lambda f, *args: contextvars.Context().run(f, *args), getattr(client, name)))
        user = self.backend.users[int(token.rpartition("-")[2])]
        async with self.operation_lock:
            if user is self.backend.bot_user:
                await self.env.restart_bot(client)
            else:
                await self._attach_carrier(client, user)
        # simcord's application has no flags, whatever its intents.
        client._connection.application_flags = discord.ApplicationFlags(gateway_message_content_limited=True)

    async def _attach_carrier(self, client, user):
        server = self

        class CarrierHTTP(FakeHTTPClient):
            async def request(self, route, **kwargs):
                with server._impersonate(user):
                    return await super().request(route, **kwargs)

        _dpy_internals.install_http(client, CarrierHTTP(self.backend, asyncio.get_running_loop()))
        _dpy_internals.set_guild_ready_timeout(client, 0)
        shards = ShardRouter(self.backend, client._connection, client.dispatch, 1, (0,))
        with self._impersonate(user):
            await client.login("carrier")
            shards.identify(0, replay_guilds=True)

    @contextmanager
    def _impersonate(self, user):
        with patch.object(self.backend, "bot_user", user):
            yield

    def _dispatch(self, dispatch, backend, method, path, *, json=None, **kwargs):
        fault = None
        if method == "POST" and (match := _POST_PATH_PATTERN.fullmatch(path)):
            if any(
                member.blocks_direct_messages and str(member.user.dm_channel.id) == match[1] for member in self.users
            ):
                raise simcord.BackendError(403, 50007, "Cannot send messages to this user")
            text_channel = backend.channels.get(int(match[1] or 0))
            if self._pending_faults and (
                (text_channel and text_channel.guild_id) or int(match[2] or 0) in backend.webhooks
            ):
                fault = self._pending_faults.popleft()
        if fault is Fault.SERVER_ERROR:
            raise simcord.BackendError(503, 0, "Service Unavailable")
        if fault is Fault.RATE_LIMIT:
            raise discord.RateLimited(0.05)
        if fault is Fault.ALTERED_TEXT:
            json = json | {"content": json["content"][: len(json["content"]) // 2]}
        with ExitStack() as stack:
            thread_id = (kwargs.get("params") or {}).get("thread_id")
            if thread_id and (webhook := backend.webhooks.get(int(path.split("/")[2]))):
                stack.enter_context(patch.object(webhook, "channel_id", int(thread_id)))
            response = dispatch(backend, method, path, json=json, **kwargs)
        self._refresh_screens()
        if fault is Fault.LOST_RESPONSE:
            raise ConnectionResetError
        return response

    def _refresh_screens(self):
        for member in self.users:
            member.refresh_screen()
        self.changes.notify()
