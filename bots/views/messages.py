"""Builds buttons and messages that fit every platform's limits."""

from dataclasses import replace

from shadowpost.bots.platforms.base import MAX_ACTION_BYTES, MAX_LABEL_CHARS, MAX_TEXT_UNITS, Button, Message
from shadowpost.common.formatting import count_utf16_units, sanitize_name


def encode_action(verb: str, *arguments: object) -> str:
    text = ":".join([verb, *map(str, arguments)])
    if len(text.encode()) > MAX_ACTION_BYTES:
        raise ValueError(f"action {verb} with its arguments exceeds {MAX_ACTION_BYTES} bytes")
    return text


def build_button(label: str, verb: str, *arguments: object) -> Button:
    return Button(sanitize_name(label, MAX_LABEL_CHARS), encode_action(verb, *arguments))


def split_message(message: Message) -> list[Message]:
    """Split a long text between lines. The last page has the buttons."""
    texts = [""]
    chunk_chars = MAX_TEXT_UNITS // 2
    for line in message.text.splitlines(keepends=True):
        for start in range(0, len(line), chunk_chars):
            chunk = line[start : start + chunk_chars]
            if count_utf16_units(texts[-1] + chunk) > MAX_TEXT_UNITS:
                texts.append("")
            texts[-1] += chunk
    *leading_texts, last_text = [text.strip() for text in texts if text.strip()] or [""]
    return [*map(Message, leading_texts), replace(message, text=last_text)]
