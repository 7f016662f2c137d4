"""Private messages: direct messages, and ephemeral responses to an interaction."""

import asyncio
import logging
from contextlib import suppress

import discord

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.discord import render
from shadowpost.bots.platforms.discord.transport import translate_errors

log = logging.getLogger(__name__)

_DIRECT_REF, _INTERACTION_REF = "direct", "answer"


def to_channel(source: object) -> base.Channel | None:
    if isinstance(source, discord.Thread):
        return base.Channel(base.Platform.DISCORD, str(source.parent_id), str(source.id))
    if isinstance(source, discord.abc.GuildChannel):
        return base.Channel(base.Platform.DISCORD, str(source.id))
    return None


def _to_user(author: discord.User | discord.Member) -> base.User:
    return base.User(base.Platform.DISCORD, str(author.id), author.global_name or author.name)


def _to_direct_ref(message: discord.Message) -> base.MessageRef:
    return base.MessageRef(f"{_DIRECT_REF} {message.id} {message.channel.id}")


async def _send_message(channel: discord.abc.Messageable, message: base.Message) -> base.MessageRef:
    async with translate_errors():
        return _to_direct_ref(await channel.send(**render.render_message(message).to_send_kwargs()))


async def send_direct_message(client: discord.Client, user_id: str, message: base.Message) -> base.MessageRef:
    async with translate_errors():
        channel = await client.create_dm(discord.Object(user_id))
    return await _send_message(channel, message)


async def edit_or_delete(client: discord.Client, message_ref: base.MessageRef, message: base.Message | None) -> None:
    """Edit the message at `message_ref`, or delete it if `message` is None."""
    kind, message_id, channel_id_or_token = message_ref.split()
    fields = render.render_message(message).to_edit_kwargs() if message else None
    async with translate_errors():
        if kind == _DIRECT_REF:
            sent = client.get_partial_messageable(int(channel_id_or_token)).get_partial_message(int(message_id))
            await (sent.edit(**fields) if fields else sent.delete())
        else:
            assert client.application_id
            webhook = discord.Webhook.partial(client.application_id, channel_id_or_token, client=client)
            await (
                webhook.edit_message(int(message_id), **fields) if fields else webhook.delete_message(int(message_id))
            )


class DirectMessageResponder:
    """The `Responder` for a direct message."""

    channel = None

    def __init__(self, message: discord.Message) -> None:
        self.user = _to_user(message.author)
        self._chat = message.channel
        self._is_acknowledged = False

    async def acknowledge_event(self) -> None:
        if not self._is_acknowledged:
            self._is_acknowledged = True
            with suppress(base.ChatError):
                async with translate_errors():
                    await self._chat.typing()

    async def open_form(self, form: base.Form) -> bool:
        return False

    async def open_channel_picker(self, text: str) -> bool:
        return False

    async def send_reply(self, message: base.Message) -> base.MessageRef:
        return await _send_message(self._chat, message)

    async def replace_message(self, message: base.Message) -> base.MessageRef:
        return await self.send_reply(message)


class InteractionResponder:
    """The `Responder` for a command, button press or modal submission.

    It falls back to a direct message if the interaction has expired, or has reached the limit of five follow-ups in a
    server that has not installed the app.
    """

    def __init__(self, interaction: discord.Interaction) -> None:
        self.user = _to_user(interaction.user)
        self.channel = to_channel(interaction.channel)
        self._interaction = interaction
        self._source_message = interaction.message if interaction.type is discord.InteractionType.component else None
        self._response_lock = asyncio.Lock()
        self._has_responded = False
        self._is_deferred = False

    async def acknowledge_event(self) -> None:
        async with self._response_lock:
            if self._has_responded:
                return
            self._has_responded = True
            try:
                async with translate_errors():
                    # Deferring determines the first response's visibility, whatever flags that response has.
                    await self._interaction.response.defer(ephemeral=True, thinking=not self._source_message)
            except base.ChatError as error:
                log.warning("An interaction could not be acknowledged: %s", error)
            else:
                self._is_deferred = not self._source_message

    async def open_form(self, form: base.Form) -> bool:
        async with self._response_lock:
            if self._has_responded or self._interaction.type is discord.InteractionType.modal_submit:
                return False
            self._has_responded = True
            async with translate_errors():
                await self._interaction.response.send_modal(render.render_modal(form))
        return True

    async def open_channel_picker(self, text: str) -> bool:
        return False

    async def send_reply(self, message: base.Message) -> base.MessageRef:
        await self.acknowledge_event()
        is_first, self._is_deferred = self._is_deferred, False
        try:
            return await (self._edit_original(message) if is_first else self._send_followup(message))
        except base.PermanentError:
            return await send_direct_message(self._interaction.client, self.user.id, message)

    async def replace_message(self, message: base.Message) -> base.MessageRef:
        if self._source_message is None:
            return await self.send_reply(message)
        await self.acknowledge_event()
        try:
            message_ref = await self._edit_original(message)
        except base.PermanentError:
            return await self.send_reply(message)
        # The bot can still edit or delete a direct message after the interaction token has expired.
        return message_ref if self._source_message.flags.ephemeral else _to_direct_ref(self._source_message)

    async def _edit_original(self, message: base.Message) -> base.MessageRef:
        async with translate_errors():
            return self._to_ref(
                await self._interaction.edit_original_response(**render.render_message(message).to_edit_kwargs())
            )

    async def _send_followup(self, message: base.Message) -> base.MessageRef:
        async with translate_errors():
            fields = render.render_message(message).to_send_kwargs()
            return self._to_ref(await self._interaction.followup.send(ephemeral=True, wait=True, **fields))

    def _to_ref(self, message: discord.Message) -> base.MessageRef:
        return base.MessageRef(f"{_INTERACTION_REF} {message.id} {self._interaction.token}")
