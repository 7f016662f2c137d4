"""The Bot API's methods, each named as in its documentation but in snake case."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from shadowpost.bots.platforms.base import File
from shadowpost.sandbox.telegram.access import AccessLevel, check_chat_access
from shadowpost.sandbox.telegram.flood import FloodControl
from shadowpost.sandbox.telegram.network import TelegramState
from shadowpost.sandbox.telegram.objects import (
    TelegramApiError,
    TelegramBotUser,
    TelegramChat,
    TelegramMembership,
    TelegramMessage,
    TelegramUser,
    build_bad_request,
    build_forbidden_error,
    omit_empty,
)
from shadowpost.sandbox.telegram.text import MAX_CAPTION_CHARS, MAX_TEXT_CHARS, Json, count_utf16_units, sanitize_text

DELETE_WINDOW_SECONDS = 48 * 3600
UPDATE_TTL_SECONDS = 24 * 3600
QUERY_TTL_SECONDS = 15
MIN_POLL_INTERVAL_SECONDS = 0.5  # a poll that repeats an offset sooner gets a single update
MAX_DOWNLOAD_BYTES = 20 * 2**20
MAX_CALLBACK_BYTES = 64
MAX_BUTTONS = 100
GIFT_TYPES = ("unlimited_gifts", "limited_gifts", "unique_gifts", "premium_subscription", "gifts_from_channels")


class BotApiMethods:
    """Runs one request of one bot."""

    def __init__(
        self, state: TelegramState, flood: FloodControl, bot: TelegramBotUser, params: Mapping[str, str | File]
    ) -> None:
        self._state = state
        self._flood = flood
        self._bot = bot
        self._params = params

    async def get_me(self) -> Json:
        return self._bot.to_json() | {
            "can_join_groups": True,
            "can_read_all_group_messages": not self._bot.privacy_mode,
        }

    async def get_updates(self) -> list[Json]:
        bot = self._bot
        if bot.webhook_url:
            raise TelegramApiError(409, "Conflict: can't use getUpdates method while webhook is active")
        bot.allowed_updates = self._get_json("allowed_updates", bot.allowed_updates)
        offset, min_date = self._get_json("offset", 0), self._state.get_time() - UPDATE_TTL_SECONDS
        bot.updates = [u for u in bot.updates if u["update_id"] >= offset and _get_date(u, min_date) >= min_date]
        (last_offset, last_time), bot.last_poll = bot.last_poll, (offset, self._state.get_time())
        is_throttled = offset == last_offset and self._state.get_time() < last_time + MIN_POLL_INTERVAL_SECONDS
        bot.poll_count = poll_number = bot.poll_count + 1
        self._state.changes.notify()
        if timeout_seconds := self._get_json("timeout", 0):
            with contextlib.suppress(TimeoutError):
                await self._state.changes.wait_until(
                    lambda: bool(bot.updates) or bot.poll_count != poll_number, timeout_seconds
                )
        if bot.poll_count != poll_number:
            raise TelegramApiError(409, "Conflict: terminated by other getUpdates request")
        return bot.updates[: 1 if is_throttled else min(self._get_json("limit", 100), 100)]

    async def get_webhook_info(self) -> Json:
        bot = self._bot
        return {"url": bot.webhook_url, "has_custom_certificate": False, "pending_update_count": len(bot.updates)}

    async def delete_webhook(self) -> bool:
        self._bot.webhook_url = ""
        if self._get_json("drop_pending_updates"):
            self._bot.updates.clear()
        return True

    async def set_my_commands(self) -> bool:
        commands = self._get_json("commands", [])
        if not all(re.fullmatch(r"[a-z0-9_]{1,32}", command["command"]) for command in commands):
            raise build_bad_request("BOT_COMMAND_INVALID")
        if not all(1 <= len(command["description"]) <= 256 for command in commands):
            raise build_bad_request("BOT_COMMAND_DESCRIPTION_INVALID")
        self._bot.commands[self._get_json("scope", {"type": "default"})["type"]] = commands
        return True

    async def send_message(self) -> Json:
        text, entities = self._get_rich_text("text", "entities", MAX_TEXT_CHARS)
        if not text:
            raise build_bad_request("message text is empty")
        return self._create_message(text, entities, None)

    async def send_document(self) -> Json:
        return self._create_message(
            *self._get_rich_text("caption", "caption_entities", MAX_CAPTION_CHARS), self._get_upload("document")
        )

    async def send_chat_action(self) -> bool:
        self._resolve_writable_chat()
        return True

    async def forward_message(self) -> Json:
        chat = self._resolve_writable_chat()
        source = self._get_message(self._resolve_chat(AccessLevel.READ, "from_chat_id"), "forward")
        if source.protected or source.chat.protected or not source.has_content:
            raise build_bad_request("the message can't be forwarded")
        self._flood.check_rate_limit(self._bot, chat)
        return self._state.forward_message(source, self._bot, chat).to_json(self._bot)

    async def edit_message_text(self) -> Json:
        message = self._get_message(self._resolve_chat(AccessLevel.EDIT), "edit")
        text, entities = self._get_rich_text("text", "entities", MAX_TEXT_CHARS)
        if message.file:
            raise build_bad_request("there is no text in the message to edit")
        if not text:
            raise build_bad_request("message text is empty")
        return self._edit_message(message, text, entities)

    async def edit_message_media(self) -> Json:
        message, media = self._get_message(self._resolve_chat(AccessLevel.EDIT), "edit"), self._get_json("media", {})
        file = self._get_upload(media.get("media", "").removeprefix("attach://"))
        return self._edit_message(
            message,
            *_validate_text(media.get("caption", ""), media.get("caption_entities", []), MAX_CAPTION_CHARS),
            file,
        )

    async def edit_message_reply_markup(self) -> Json:
        message = self._get_message(self._resolve_chat(AccessLevel.EDIT), "edit")
        return self._edit_message(message, message.text, message.entities)

    async def delete_message(self) -> bool:
        chat = self._resolve_chat(AccessLevel.WRITE)
        message, member = self._get_message(chat, "delete"), chat.get_membership(self._bot)
        is_own = message.sender is self._bot and (chat.type != "channel" or "can_post_messages" in member.rights)
        is_allowed = chat.is_private or is_own or "can_delete_messages" in member.rights
        if not is_allowed or self._state.get_time() - message.date >= DELETE_WINDOW_SECONDS:
            raise build_bad_request("message can't be deleted")
        self._state.delete_message(message)
        return True

    async def answer_callback_query(self) -> bool:
        text = self._get_text("text")
        if len(text) > 200:
            raise build_bad_request("MESSAGE_TOO_LONG")
        created_at, show_popup = self._state.pending_queries.pop(self._get_text("callback_query_id"), (0.0, None))
        if show_popup is None or self._state.get_time() - created_at > QUERY_TTL_SECONDS:
            raise build_bad_request("query is too old and response timeout expired or query ID is invalid")
        show_popup(text)
        return True

    async def get_chat(self) -> Json:
        chat = self._resolve_chat(AccessLevel.READ)
        required_fields = {
            "accent_color_id": 0,
            "max_reaction_count": 11,
            "accepted_gift_types": dict.fromkeys(GIFT_TYPES, False),
        }
        return (
            chat.to_json()
            | required_fields
            | omit_empty(
                description=chat.description,
                linked_chat_id=chat.linked_chat_id,
                has_protected_content=chat.protected,
                has_visible_history=chat.type == "supergroup"
                and chat.visible_history
                and chat.get_membership(self._bot).is_admin,
                permissions=chat.type.endswith("group") and {"can_send_messages": True},
            )
        )

    async def get_chat_member(self) -> Json:
        members, user = self._get_members(), self._state.users.get(self._get_json("user_id"))
        if user is None:
            raise build_bad_request("PARTICIPANT_ID_INVALID")
        return members.get(user, TelegramMembership()).to_json(user)

    async def get_chat_administrators(self) -> list[Json]:
        members = self._get_members().items()
        return [
            m.to_json(user)
            for user, m in members
            if m.is_admin and (user is self._bot or not isinstance(user, TelegramBotUser))
        ]

    async def get_file(self) -> Json:
        file_id = self._get_text("file_id")
        if file_id not in self._state.files:
            raise build_bad_request("invalid file_id")
        if (size := len(self._state.files[file_id])) > MAX_DOWNLOAD_BYTES:
            raise build_bad_request("file is too big")
        return {"file_id": file_id, "file_unique_id": file_id, "file_size": size, "file_path": f"documents/{file_id}"}

    def _get_text(self, name: str) -> str:
        value = self._params.get(name, "")
        return value if isinstance(value, str) else ""

    def _get_json(self, name: str, default: Any = None) -> Any:
        try:
            return json.loads(self._get_text(name)) if name in self._params else default
        except ValueError:
            raise build_bad_request(f"can't parse {name}") from None

    def _get_rich_text(self, text_name: str, entities_name: str, max_chars: int) -> tuple[str, list[Json]]:
        if self._get_text("parse_mode"):
            raise TelegramApiError(501, "Not Implemented: the fake server does not support parse_mode")
        return _validate_text(self._get_text(text_name), self._get_json(entities_name, []), max_chars)

    def _get_upload(self, name: str) -> File:
        file = self._params.get(name)
        if not isinstance(file, File):
            raise build_bad_request("there is no document in the request")
        if not file.data:
            raise build_bad_request("file must be non-empty")
        return file

    def _get_markup(self, chat: TelegramChat) -> Json | None:
        markup: Json = self._get_json("reply_markup") or {}
        buttons = [button for row in markup.get("inline_keyboard", []) for button in row]
        if len(buttons) > MAX_BUTTONS:
            raise build_bad_request("reply markup is too long")
        for button in buttons:
            if len(button) < 2 or not button["text"]:
                raise build_bad_request("text buttons are unallowed in the inline keyboard")
            if not 1 <= len(button.get("callback_data", "-").encode()) <= MAX_CALLBACK_BYTES:
                raise build_bad_request("BUTTON_DATA_INVALID")
        if "keyboard" in markup and not chat.is_private:
            raise build_bad_request("chats can be requested in private chats only")
        return markup if buttons or (markup and "inline_keyboard" not in markup) else None

    def _resolve_chat(self, access: AccessLevel, name: str = "chat_id") -> TelegramChat:
        """Resolve the parameter `name`, and check that the bot has `access` to that chat."""
        state, requested = self._state, self._get_text(name)
        chats_by_key = {str(c.id): c for (bot, _), c in state.private_chats.items() if bot is self._bot}
        chats_by_key |= {key: c for c in state.chats.values() for key in (str(c.id), f"@{c.username}")}
        chat = chats_by_key.get(requested)
        if chat is None and requested.isdecimal() and int(requested) in state.users:
            raise build_forbidden_error("bot can't initiate conversation with a user")
        if chat is None or not (chat.username or self._bot in chat.members):
            raise build_bad_request("chat not found")
        check_chat_access(chat, self._bot, access)
        return chat

    def _resolve_writable_chat(self) -> TelegramChat:
        chat = self._resolve_chat(AccessLevel.WRITE)
        member = chat.get_membership(self._bot)
        if not member.is_member:
            raise build_forbidden_error("bot was blocked by the user")
        if chat.type == "channel" and "can_post_messages" not in member.rights:
            raise build_bad_request("need administrator rights in the channel chat")
        return chat

    def _get_message(self, chat: TelegramChat, verb: str) -> TelegramMessage:
        """A message that the bot may not see gets the same error as one that does not exist."""
        message_id = self._get_json("message_id", 0)
        for message in reversed(chat.messages):
            if message.get_id(self._bot) == message_id and self._state.can_read(self._bot, message):
                return message
        raise build_bad_request(f"message to {verb} not found")

    def _get_members(self) -> Mapping[TelegramUser, TelegramMembership]:
        chat = self._resolve_chat(AccessLevel.READ_MEMBERS)
        if chat.type == "channel" and not chat.get_membership(self._bot).is_admin:
            raise build_bad_request("member list is inaccessible")
        return chat.members

    def _create_message(self, text: str, entities: list[Json], file: File | None) -> Json:
        chat, topic = self._resolve_writable_chat(), self._get_json("message_thread_id")
        if topic is not None and topic not in (chat.topics or {}):
            raise build_bad_request("message thread not found")
        message = TelegramMessage(chat, self._bot, text, entities, file, self._get_markup(chat), topic)
        message.protected = self._get_json("protect_content", False)
        self._flood.check_rate_limit(self._bot, chat)
        return self._state.send_message(message).to_json(self._bot)

    def _edit_message(
        self, message: TelegramMessage, text: str, entities: list[Json], file: File | None = None
    ) -> Json:
        markup = self._get_markup(message.chat)
        has_reply_keyboard = message.markup and "inline_keyboard" not in message.markup
        if message.sender is not self._bot or has_reply_keyboard or message.chat.migrated_to:
            raise build_bad_request("message can't be edited")
        if not file and (text, entities, markup) == (message.text, message.entities, message.markup):
            raise build_bad_request(
                "message is not modified: specified new message content and reply markup are exactly the same"
            )
        message.file = file or message.file
        self._state.edit_message(message, text, entities, markup)
        return message.to_json(self._bot)


def _validate_text(raw_text: str, entities: list[Json], max_chars: int) -> tuple[str, list[Json]]:
    if any(e["offset"] < 0 or e["offset"] + e["length"] > count_utf16_units(raw_text) for e in entities):
        raise build_bad_request("entity ends after the end of the text")
    if len(text := sanitize_text(raw_text)) > max_chars:
        raise build_bad_request("message is too long" if max_chars == MAX_TEXT_CHARS else "message caption is too long")
    return text, entities


def _get_date(update: Json, default: float) -> float:
    content = next(value for value in update.values() if isinstance(value, dict))
    return float(content.get("edit_date") or content.get("date") or default)
