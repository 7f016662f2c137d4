"""The `Responder` for Telegram, which always replies in the user's private chat."""

import contextlib
from datetime import UTC, datetime, timedelta

import telegram
from telegram import ChatAdministratorRights, KeyboardButton, KeyboardButtonRequestChat, ReplyKeyboardMarkup
from telegram.constants import ChatAction

from shadowpost.bots.platforms.base import Channel, ChatError, Form, Message, MessageRef, PermanentError, Platform, User
from shadowpost.bots.platforms.telegram import private_chat
from shadowpost.bots.platforms.telegram.api import TelegramApi

# A message can be deleted for only 48 hours after it was sent, and edits do not extend that.
MAX_EDIT_AGE = timedelta(hours=24)


def _build_chat_picker(request_id: int, label: str, *, is_channel: bool) -> KeyboardButton:
    """Return a button that picks a chat and makes the bot an admin of it.

    Only an admin bot can post in a channel, or read a group's messages and members. It needs `can_delete_messages` so
    that a /route command does not stay visible.
    """
    required = {"can_manage_chat": True, "can_delete_messages": True} | (
        {"can_post_messages": True} if is_channel else {}
    )
    rights = ChatAdministratorRights.de_json(ChatAdministratorRights.no_rights().to_dict() | required)
    request = KeyboardButtonRequestChat(
        request_id, chat_is_channel=is_channel, user_administrator_rights=rights, bot_administrator_rights=rights
    )
    return KeyboardButton(label, request_chat=request)


class TelegramResponder:
    def __init__(
        self,
        api: TelegramApi,
        user: telegram.User,
        channel: Channel | None = None,
        query: telegram.CallbackQuery | None = None,
    ) -> None:
        self.user = User(Platform.TELEGRAM, str(user.id), user.full_name)
        self.channel = channel
        self._api = api
        self._query = query
        self._is_acknowledged = False

    async def acknowledge_event(self) -> None:
        if self._is_acknowledged:
            return
        self._is_acknowledged = True
        # Best effort: a callback query from before a restart is too old to answer.
        with contextlib.suppress(ChatError), self._api() as bot:
            if self._query:
                await bot.answer_callback_query(self._query.id)
            else:
                await bot.send_chat_action(self.user.id, ChatAction.TYPING)

    async def open_form(self, form: Form) -> bool:
        await self.acknowledge_event()
        return False

    async def open_channel_picker(self, text: str) -> bool:
        buttons = [
            _build_chat_picker(1, "Choose a group", is_channel=False),
            _build_chat_picker(2, "Choose a channel", is_channel=True),
        ]
        keyboard = ReplyKeyboardMarkup([buttons], resize_keyboard=True, one_time_keyboard=True)
        with self._api() as bot:
            await bot.send_message(
                self.user.id, text, reply_markup=keyboard, link_preview_options=private_chat.NO_PREVIEW
            )
        return True

    async def send_reply(self, message: Message) -> MessageRef:
        return await private_chat.send_direct_message(self._api, self.user.id, message)

    async def replace_message(self, message: Message) -> MessageRef:
        source = self._query.message if self._query else None
        if not isinstance(source, telegram.Message) or str(source.chat.id) != self.user.id:
            return await self.send_reply(message)
        message_ref = private_chat.to_message_ref(source)
        if source.text and datetime.now(UTC) - source.date < MAX_EDIT_AGE:
            with contextlib.suppress(PermanentError):
                await private_chat.edit_message(self._api, message_ref, message)
                return message_ref
        new_ref = await self.send_reply(message)
        with contextlib.suppress(ChatError):
            await private_chat.remove_buttons(self._api, message_ref)
        return new_ref
