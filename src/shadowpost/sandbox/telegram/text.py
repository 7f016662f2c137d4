"""Text processing by Telegram's servers and client apps."""

import re
from typing import Any

Json = dict[str, Any]

MAX_TEXT_CHARS = 4096
MAX_CAPTION_CHARS = 1024

_SANITIZE_TABLE: dict[int, str | None] = {
    **{code: " " for code in range(0x20) if code != ord("\n")},
    **dict.fromkeys([ord("\r"), *range(0x2028, 0x202F), 0x030A, 0x0333, 0x033F]),
}
_AUTO_ENTITY_PATTERN = re.compile(
    r"(?<![\w/@#.])(?:"
    r"(?P<email>[\w.+-]{1,64}@[\w-]+\.[a-z]{2,})"
    r"|(?P<url>https?://\S+|(?:[a-z0-9-]+\.)+(?:com|org|net|io|me|it|so|md)\b(?:/\S*)?)"
    r"|(?P<bot_command>/[A-Za-z0-9_]{1,64}(?:@\w{3,32})?(?![\w/]))"
    r"|(?P<mention>@[A-Za-z0-9_]{4,32}\b)"
    r"|(?P<hashtag>#\w+))"
)
_ENTITY_TYPES_BY_MARKER = {"**": "bold", "__": "italic", "~~": "strikethrough", "||": "spoiler", "`": "code"}
_MARKUP_PATTERN = re.compile(r"(?<!\S)(\*\*|__|~~|\|\||`)(\S(?:.*?\S)?)\1(?!\w)")


def sanitize_text(text: str) -> str:
    return text.translate(_SANITIZE_TABLE).strip(" \n")


def count_utf16_units(text: str) -> int:
    """Return the length of `text` in UTF-16 units, in which entities are measured."""
    return len(text.encode("utf-16-le")) // 2


def build_entity(entity_type: str, prefix: str, entity_text: str) -> Json:
    return {"type": entity_type, "offset": count_utf16_units(prefix), "length": count_utf16_units(entity_text)}


def add_auto_entities(text: str, entities: list[Json]) -> list[Json]:
    """Add the commands, links and mentions that Telegram detects automatically outside code spans."""
    code_spans = [range(e["offset"], e["offset"] + e["length"]) for e in entities if e["type"] in ("code", "pre")]
    detected = [
        build_entity(str(match.lastgroup), text[: match.start()], match[0])
        for match in _AUTO_ENTITY_PATTERN.finditer(text)
    ]
    outside_code = [e for e in detected if not any(e["offset"] in span for span in code_spans)]
    return sorted(entities + outside_code, key=lambda e: e["offset"])


def compose_messages(raw_text: str) -> list[tuple[str, list[Json]]]:
    """Split `raw_text` into messages as a client does, at whitespace if possible, and apply its markup."""
    remaining, chunks = sanitize_text(raw_text), []
    while len(remaining) > MAX_TEXT_CHARS:
        breaks = (remaining.rfind(separator, MAX_TEXT_CHARS // 2, MAX_TEXT_CHARS + 1) for separator in "\n ")
        split_offset = next((offset for offset in breaks if offset > 0), MAX_TEXT_CHARS)
        chunks.append(sanitize_text(remaining[:split_offset]))
        remaining = sanitize_text(remaining[split_offset:])
    return [_apply_markup(chunk) for chunk in [*chunks, remaining] if chunk]


def _apply_markup(raw_text: str) -> tuple[str, list[Json]]:
    text, entities, offset = "", [], 0
    for match in _MARKUP_PATTERN.finditer(raw_text):
        text += raw_text[offset : match.start()]
        entities.append(build_entity(_ENTITY_TYPES_BY_MARKER[match[1]], text, match[2]))
        text += match[2]
        offset = match.end()
    return text + raw_text[offset:], entities
