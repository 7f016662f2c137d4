"""Converts Telegram's updates to `base` events."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import telegram
from telegram import Chat, Update
from telegram.ext import filters

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.telegram.api import TelegramApi
from shadowpost.bots.platforms.telegram.channels import TelegramChannels, to_channel
from shadowpost.bots.platforms.telegram.content import extract_text, is_verbatim
from shadowpost.bots.platforms.telegram.private_chat import to_message_ref
from shadowpost.bots.platforms.telegram.responder import TelegramResponder
from shadowpost.common.formatting import sanitize_name

START_COMMAND = "start"
ROUTE_COMMAND = "route"


class UpdateHandler:
    def __init__(
        self,
        bot: base.PlatformAdapter,
        account: base.BotAccount,
        api: TelegramApi,
        channels: TelegramChannels,
        listener: base.EventListener,
    ) -> None:
        self._bot = bot
        self._account = account
        self._api = api
        self._channels = channels
        self._listener = listener

    async def handle_update(self, update: Update) -> None:
        """Deliver `update` to the listener, and return when it has been handled. Edits are ignored."""
        query, message = update.callback_query, update.message or update.channel_post
        if query and query.data:
            await self._emit_event(
                TelegramResponder(self._api, query.from_user, query=query), base.ButtonEvent(query.data)
            )
        elif message and message.chat.type != Chat.PRIVATE:
            await self._handle_channel_message(message)
        elif message and message.from_user and not message.from_user.is_bot:
            await self._handle_private_message(update, message, message.from_user)

    async def _handle_private_message(self, update: Update, message: telegram.Message, user: telegram.User) -> None:
        """Deliver every message but a known service message, so that one of any type is answered and can be deleted."""
        responder = TelegramResponder(self._api, user)
        if message.chat_shared:
            responder.channel = base.Channel(base.Platform.TELEGRAM, str(message.chat_shared.chat_id))
            await self._emit_event(responder, base.CommandEvent(ROUTE_COMMAND))
        elif command := self._parse_command(message):
            await self._emit_event(responder, command)
        elif not filters.StatusUpdate.ALL.check_update(update):
            text, uploads = extract_text(message), self._list_uploads(message)
            is_formatted = not uploads and not is_verbatim(message)
            is_forwarded = message.forward_origin is not None
            await self._emit_event(
                responder, base.MessageEvent(text, uploads, to_message_ref(message), is_formatted, is_forwarded)
            )

    async def _handle_channel_message(self, message: telegram.Message) -> None:
        channel, command = to_channel(message), self._parse_command(message)
        text = "" if command else extract_text(message)
        self._channels.record_message(message, text)
        if message.migrate_to_chat_id:
            self._listener.on_chat_migrated(base.Platform.TELEGRAM, channel.id, str(message.migrate_to_chat_id))
        elif message.migrate_from_chat_id:
            self._listener.on_chat_migrated(base.Platform.TELEGRAM, str(message.migrate_from_chat_id), channel.id)
        elif command and message.sender_chat:
            if command.name == ROUTE_COMMAND and message.sender_chat.id == message.chat.id:
                await self._handle_anonymous_route(message, command)
        elif command and message.from_user and not message.from_user.is_bot:
            await self._emit_event(TelegramResponder(self._api, message.from_user, channel), command)
        elif text and self._account.watches_channels:
            await _wait_until_handled(self._listener.on_channel_message(channel, str(message.message_id), text))

    async def _handle_anonymous_route(self, message: telegram.Message, command: base.CommandEvent) -> None:
        """Handle a /route without a sender: a channel post, or a message from an anonymous admin."""
        channel = to_channel(message)
        with self._api() as bot:
            admins = [admin.user for admin in await bot.get_chat_administrators(channel.id) if not admin.user.is_bot]
        if len(admins) == 1:
            await self._emit_event(TelegramResponder(self._api, admins[0], channel), command)
            return
        # The hint is sent privately, since in the channel it would reveal the bot's purpose to all readers.
        hint = (
            f"An admin sent /{ROUTE_COMMAND} in {sanitize_name(message.chat.title or 'a channel')}, and I cannot tell "
            f"which. If it was you, send /{ROUTE_COMMAND} here and choose the channel."
        )
        if not (notified := await self._notify_admins(admins, hint)):
            return
        try:
            await self._bot.delete_message(to_message_ref(message))
        except base.NotFoundError:
            pass
        except base.PermanentError:
            text = f"I could not delete that /{ROUTE_COMMAND}. Delete it yourself, and let me delete messages there."
            await self._notify_admins(notified, text)

    async def _notify_admins(self, admins: Sequence[telegram.User], text: str) -> list[telegram.User]:
        """Return the `admins` who received `text`."""
        notified = []
        for admin in admins:
            with suppress(base.PermanentError):  # they have never written to the bot
                await self._bot.send_direct_message(str(admin.id), base.Message(text))
                notified.append(admin)
        return notified

    async def _emit_event(self, responder: TelegramResponder, event: base.UserEvent) -> None:
        if self._account.commands:
            await _wait_until_handled(self._listener.on_user_event(self._bot, responder, event))

    def _parse_command(self, message: telegram.Message) -> base.CommandEvent | None:
        """Return the command in `message` only if it is one of this bot's, since a secret may begin with a slash."""
        text = message.text or ""
        if not text.startswith("/") or message.forward_origin:
            return None
        word, *argument = text.split(maxsplit=1)
        name, _, addressee = word[1:].lower().partition("@")
        command_names = {START_COMMAND, *(command.name for command in self._account.commands)}
        if name not in command_names or addressee not in ("", self._bot.username.lower()):
            return None
        return base.CommandEvent(name, "".join(argument), to_message_ref(message))

    def _list_uploads(self, message: telegram.Message) -> list[base.Upload]:
        attachment = message.effective_attachment
        file = attachment[-1] if isinstance(attachment, Sequence) else attachment  # a photo's sizes, the largest last
        if not (file_id := getattr(file, "file_id", None)):
            return []
        name, size = getattr(file, "file_name", None) or "file", getattr(file, "file_size", None) or 0
        return [base.Upload(name, size, partial(self._download_file, file_id))]

    async def _download_file(self, file_id: str) -> bytes:
        try:
            with self._api() as bot:
                return bytes(await (await bot.get_file(file_id)).download_as_bytearray())
        except base.InvalidTokenError:  # the library raises InvalidToken for every 404
            raise base.NotFoundError("the file is no longer there") from None


async def _wait_until_handled(future: asyncio.Future[None]) -> None:
    """Wait for `future` without cancelling it or raising its exception.

    If a shutdown cancelled `future`, block until this task is cancelled too, so that the update stays unconfirmed.
    """
    await asyncio.wait([future])
    if future.cancelled():
        await asyncio.Event().wait()
