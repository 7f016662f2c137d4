"""Messages in a bot's private chats. No parse mode is ever set, so nothing needs escaping."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import telegram
from telegram import InlineKeyboardButton, InlineKeyboardMarkup, InputMediaDocument, LinkPreviewOptions, MessageEntity
from telegram.constants import MessageLimit

from shadowpost.bots.platforms.base import Button, File, Message, MessageRef, PermanentError
from shadowpost.bots.platforms.telegram.api import TelegramApi

NO_PREVIEW = LinkPreviewOptions(is_disabled=True)
PLACEHOLDER_FILE = File("removed.txt", b"The file was removed.\n")  # an edit cannot remove a file, only replace it
MAX_ROW_CHARS = 26  # the total label length that a phone displays without truncation
MAX_ROW_BUTTONS = 3


@contextmanager
def ignore_not_modified() -> Iterator[None]:
    try:
        yield
    except PermanentError as error:
        if "not modified" not in str(error):
            raise


def to_message_ref(message: telegram.MaybeInaccessibleMessage) -> MessageRef:
    return MessageRef(f"{message.chat.id}/{message.message_id}")


async def send_direct_message(api: TelegramApi, user_id: str, message: Message) -> MessageRef:
    text, entities = _render_text(await _split_long_caption(api, user_id, message))
    options: dict[str, Any] = {"chat_id": user_id, "reply_markup": _render_keyboard(message.buttons)}
    with api() as bot:
        if file := message.file:
            sent = await bot.send_document(
                document=file.data,
                filename=file.name,
                caption=text,
                caption_entities=entities,
                disable_content_type_detection=True,
                **options,
            )
        else:
            sent = await bot.send_message(text=text, entities=entities, link_preview_options=NO_PREVIEW, **options)
    return to_message_ref(sent)


async def edit_message(api: TelegramApi, message_ref: MessageRef, message: Message) -> None:
    options: dict[str, Any] = _parse_ref(message_ref) | {"reply_markup": _render_keyboard(message.buttons)}
    text, entities = _render_text(await _split_long_caption(api, str(options["chat_id"]), message))
    try:
        with ignore_not_modified(), api() as bot:
            if file := message.file:
                media = InputMediaDocument(
                    file.data, text, caption_entities=entities, filename=file.name, disable_content_type_detection=True
                )
                await bot.edit_message_media(media, **options)
            else:
                await bot.edit_message_text(text, entities=entities, link_preview_options=NO_PREVIEW, **options)
    except PermanentError as error:
        if "no text in the message" not in str(error) or message.file:
            raise
        await edit_message(api, message_ref, replace(message, file=PLACEHOLDER_FILE))


async def remove_buttons(api: TelegramApi, message_ref: MessageRef) -> None:
    with api() as bot:
        await bot.edit_message_reply_markup(**_parse_ref(message_ref))


async def delete_message(api: TelegramApi, message_ref: MessageRef) -> None:
    with api() as bot:
        await bot.delete_message(**_parse_ref(message_ref))


def _parse_ref(message_ref: MessageRef) -> dict[str, Any]:
    chat_id, _, message_id = message_ref.partition("/")
    return {"chat_id": int(chat_id), "message_id": int(message_id)}


async def _split_long_caption(api: TelegramApi, user_id: str, message: Message) -> Message:
    """Send `message.text` separately if it is too long for a caption, and return what remains to be sent."""
    if not message.file or len(_render_text(message)[0]) <= MessageLimit.CAPTION_LENGTH:
        return message
    await send_direct_message(api, user_id, Message(message.text))
    return replace(message, text="")


def _render_text(message: Message) -> tuple[str, Sequence[MessageEntity]]:
    text = "\n\n".join(part for part in (message.text.strip(), message.verbatim) if part)
    if not message.verbatim:
        return text, ()
    entity_type = MessageEntity.PRE if "\n" in message.verbatim else MessageEntity.CODE
    code = MessageEntity(entity_type, len(text) - len(message.verbatim), len(message.verbatim))
    return text, MessageEntity.adjust_message_entities_to_utf_16(text, [code])


def _render_keyboard(buttons: Sequence[Button]) -> InlineKeyboardMarkup | None:
    rows: list[list[InlineKeyboardButton]] = []
    for button in buttons:
        inline_button = InlineKeyboardButton(button.label, callback_data=button.action)
        row = [*rows[-1], inline_button] if rows else []
        # The buttons of a row are equally wide.
        if row and len(row) <= MAX_ROW_BUTTONS and len(row) * max(len(other.text) for other in row) <= MAX_ROW_CHARS:
            rows[-1] = row
        else:
            rows.append([inline_button])
    return InlineKeyboardMarkup(rows) if rows else None
