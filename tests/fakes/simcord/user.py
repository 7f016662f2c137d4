"""A simcord user adapted to the sandbox's `SimulatedUser`."""

from functools import partial
from operator import methodcaller

import simcord
from simcord.actors import _component_interaction

from shadowpost.bots.platforms.base import File
from shadowpost.bots.platforms.discord.events import MESSAGE_MENU_LABEL
from shadowpost.sandbox.discord import client
from shadowpost.sandbox.discord.limits import MAX_CONTENT_CHARS
from shadowpost.sandbox.discord.model import ComponentType, MessageFlag
from shadowpost.sandbox.user import DisplayedMessage, SimulatedUser


class SimcordUser(SimulatedUser):
    def __init__(self, server, user):
        super().__init__("discord", str(user.id), user.name, server.changes)
        self.user = user
        self.memberships = {}
        self.blocks_direct_messages = False
        self._server = server
        self._backend = server.backend
        self._screen = {}
        self._messages = {}
        self._component_data = {}
        self._last_interaction = None  # the actor and result of the latest interaction, which may open a modal

    def refresh_screen(self):
        """simcord sends no event for ephemeral messages, so compare the screen with its state."""
        dm_channel_id = self._backend.dm_channels.get(self.user.id)
        screen = {}
        for message in sorted(
            (m for channel_handle in self._backend.messages.values() for m in channel_handle.values()),
            key=lambda m: m.id,
        ):
            invoker_id = (message.interaction_metadata or {}).get("user", {}).get("id")
            if (
                message.channel_id == dm_channel_id or str(invoker_id) == self.id
            ) and not message.flags & MessageFlag.LOADING:
                displayed = self._render_message(message, message.channel_id == dm_channel_id)
                screen[displayed.id], self._messages[displayed.id] = displayed, message
                self._component_data[displayed] = dict(reversed(client.list_buttons(message.components)))
        if modal := self._get_modal():
            screen["modal"] = DisplayedMessage("modal", client.render_modal(modal))
        previous_screen, self._screen = self._screen, screen
        for displayed in screen.values():
            if displayed != previous_screen.get(displayed.id):
                self.record_message(displayed)

    def _render_message(self, message, is_direct):
        return DisplayedMessage(
            str(message.id),
            client.render_markdown(
                message.snapshots[0]["message"]["content"] if message.snapshots else message.content
            ),
            tuple(button for button, _ in client.list_buttons(message.components)),
            tuple(File(item["filename"], self._backend.cdn.get(item["url"])) for item in message.attachments),
            is_own=message.author_id == self.user.id,
            is_private=is_direct or message.is_ephemeral,
            account=self._backend.users[message.author_id].name,
        )

    def _get_modal(self):
        return self._last_interaction and self._last_interaction[1].modal

    def get_screen(self):
        return list(self._screen.values())

    def select_bot(self, account):
        raise NotImplementedError("simcord supports only one interactive bot")

    def close_direct_messages(self):
        self.blocks_direct_messages = True

    def _get_actor(self, channel_id):
        return self.memberships.get(self._backend.get_channel(channel_id).guild_id, self.user)

    async def _run_action(self, actor, action):
        await self.wait_until(lambda: self._server.is_online, "the bot online")
        async with self._server.operation_lock:
            self.begin_action()
            self._last_interaction = None
            result = await action(actor)
        if isinstance(result, simcord.InteractionResult):
            self._last_interaction = actor, result
        self.refresh_screen()
        return result

    async def send_button_event(self, displayed, button):
        message = self._messages[displayed.id]
        data = self._component_data[displayed][button]
        if (button, data) in client.list_buttons(message.components):
            target = simcord.ResponseMessage(self._server.env, message)
            action = methodcaller("click", target, custom_id=data["custom_id"])
        else:  # a stale button, as on a second device, which simcord's `click` rejects
            action = partial(_component_interaction, stored=message, data=data)
        await self._run_action(self._get_actor(message.channel_id), action)

    async def run_command(self, name, argument="", *, channel=None):
        await self.wait_until(lambda: self._server.is_online, "the bot online")
        visible = self._backend.visible_commands(user_id=self.user.id, channel_id=self.user.dm_channel.id)
        command = next(item for item in visible if item["name"] == name)
        options = {option["name"]: option["value"] for option in client.build_options(command, argument)}
        channel_args = [self._server.channels[channel]] if channel else []
        actor = self._get_actor(channel_args[0].id) if channel else self.user
        await self._run_action(actor, lambda actor: actor.slash(*channel_args, name, **options))

    async def use_message_menu(self, post):
        channel_handle = self._server.channels[post.channel]
        target = simcord.ResponseMessage(self._server.env, self._backend.get_message(channel_handle.id, int(post.id)))
        await self._run_action(
            self._get_actor(channel_handle.id),
            lambda actor: actor.context_menu(channel_handle, MESSAGE_MENU_LABEL, target),
        )

    async def accept_invitation(self, invitation):
        await self.run_command("join", client.parse_join_code(invitation))

    async def fill_form(self, text):
        await self._submit_modal(ComponentType.TEXT_INPUT, text)

    async def _submit_modal(self, kind, value):
        field = client.find_modal_field(await self.wait_until(self._get_modal, "a modal"), kind)
        actor, interaction = self._last_interaction
        await self._run_action(actor, lambda actor: actor.submit_modal(interaction, {field["custom_id"]: value}))

    async def send_text(self, text):
        if len(text) > MAX_CONTENT_CHARS:
            await self._send_file(File("message.txt", text.encode()))
        else:
            await self._run_action(self.user, lambda user: user.send_dm(text.strip()))

    async def upload_file(self, file):
        if (modal := self._get_modal()) and client.find_modal_field(modal, ComponentType.FILE_UPLOAD):
            await self._submit_modal(ComponentType.FILE_UPLOAD, [(file.name, file.data)])
        else:
            await self._send_file(file)

    async def _send_file(self, file):
        attachments = self._backend.store_attachments(self.user.dm_channel.id, [(file.name, file.data)])
        await self._run_action(self.user, lambda user: user.send_dm(attachments=attachments))

    async def forward_posts(self, *posts):
        for post in posts:
            source = {"type": 1, "channel_id": self._server.channels[post.channel].id, "message_id": post.id}
            await self._run_action(self.user, lambda user, source=source: user.send_dm(reference=source))

    async def send_post(self, channel, text):
        channel_handle = self._server.channels[channel]
        sent = await self._run_action(
            self._get_actor(channel_handle.id), lambda actor: actor.send(channel_handle, text)
        )
        return self._server.convert_post(channel, self._backend.get_message(channel_handle.id, sent.id))
