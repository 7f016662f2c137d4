"""Extracts the text of a Telegram message, including fields that python-telegram-bot leaves in `api_kwargs`."""

from collections.abc import Mapping

import telegram
from telegram import MessageEntity

UNPARSED_FIELDS = "unparsed_fields"  # added to a message by `transport`, replacing fields that the library rejects
RICH_MESSAGE = "rich_message"
WRAPPER_ENTITY_TYPES = {MessageEntity.CODE, MessageEntity.PRE, MessageEntity.SPOILER}
FORMAT_ENTITY_TYPES = WRAPPER_ENTITY_TYPES | {
    MessageEntity.BOLD,
    MessageEntity.ITALIC,
    MessageEntity.UNDERLINE,
    MessageEntity.STRIKETHROUGH,
    MessageEntity.TEXT_LINK,
    MessageEntity.BLOCKQUOTE,
    MessageEntity.EXPANDABLE_BLOCKQUOTE,
}
# The fields of rich blocks and rich text that hold visible text, in reading order, with the separator of their items.
RICH_TEXT_FIELDS = {
    "summary": "",
    "text": "",
    "expression": "",
    "alternative_text": "",
    "blocks": "\n\n",
    "items": "\n\n",
    "cells": "\n\n",
    "caption": "",
    "credit": "",
}


def extract_text(message: telegram.Message) -> str:
    return message.text or message.caption or _flatten_rich_node(message.api_kwargs.get(RICH_MESSAGE))


def _flatten_rich_node(node: object, separator: str = "") -> str:
    """Concatenate the text under `node`. Its `type` is ignored, so that block types added later are read too."""
    if isinstance(node, str):
        return node
    if isinstance(node, list):
        return separator.join(filter(None, (_flatten_rich_node(child, separator) for child in node)))
    if isinstance(node, Mapping):
        texts = (_flatten_rich_node(node.get(name), delimiter) for name, delimiter in RICH_TEXT_FIELDS.items())
        return "\n\n".join(filter(None, texts))
    return ""


def is_verbatim(message: telegram.Message) -> bool:
    """Return whether `message.text` is all of the message, with every character that was typed.

    Making the whole text code or a spoiler is how a user stops their app from formatting any of it.
    A code block with a language is not verbatim: the app removed the first word to use it as the language.
    """
    if not message.text or message.api_kwargs.keys() & {RICH_MESSAGE, UNPARSED_FIELDS}:
        return False
    entities = message.parse_entities(list(FORMAT_ENTITY_TYPES))
    return not entities or (
        len(entities) == 1
        and any(e.type in WRAPPER_ENTITY_TYPES and not e.language and t == message.text for e, t in entities.items())
    )
