"""Removes bot, webhook and interaction tokens from text."""

import re
from collections import Counter

REDACTED = "[hidden]"

_TOKEN_PATTERN = re.compile(
    r"(?<!\d)\d{5,}(?::|%3A)[\w-]{30,}"  # a Telegram bot token
    r"|(?<![\w-])[\w-]{23,}\.[\w-]{6,7}\.[\w-]{27,}"  # a Discord bot token
    r"|(?:(?<=/webhooks/)|(?<=/interactions/))\d+/[\w.-]+"
)

known_tokens: Counter[str] = Counter()  # redacted whatever their format, with a reference count for each


def redact_tokens(text: str) -> str:
    for token in known_tokens:
        text = text.replace(token, REDACTED)
    return _TOKEN_PATTERN.sub(REDACTED, text)
