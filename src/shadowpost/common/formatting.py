"""Formats counts, lists, durations and untrusted names."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime

from shadowpost.common.errors import InputError

MAX_NAME_CHARS = 32


def count_utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le", "replace")) // 2


def sanitize_name(name: str, max_chars: int = MAX_NAME_CHARS) -> str:
    """Return an untrusted `name` on one line and without invisible characters, so that it cannot imitate our text.

    Telegram detects commands and mentions in plain text too, so a space is inserted after a leading / or @.
    """
    name = "".join(char if char.isprintable() else " " for char in name[: 20 * max_chars])
    name = " ".join(re.sub(r"(?<!\w)[/@](?=\w)", r"\g<0> ", name).split())
    return name if len(name) <= max_chars else f"{name[: max_chars - 1]}…"


def parse_name(text: str, noun: str) -> str:
    """Return the sanitised name that a user typed for a circle or a vault, or raise `InputError`."""
    name = sanitize_name(text, MAX_NAME_CHARS + 1)
    if not 0 < len(name) <= MAX_NAME_CHARS:
        raise InputError(f"A {noun}'s name has 1 to {MAX_NAME_CHARS} characters.")
    return name


def slugify(name: str) -> str:
    """Return `name` reduced to characters that are safe in a file name. The result may be empty."""
    return "-".join(re.findall(r"[a-z0-9]+", name.lower()))


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_list(names: Sequence[str], max_count: int = 10) -> str:
    if len(names) > max_count:
        names = [*names[: max_count - 1], f"{len(names) - max_count + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * unit_seconds or seconds == unit_seconds:
            return format_count(round(seconds / unit_seconds), unit)
    return format_count(math.ceil(seconds), "second")


def format_timestamp(timestamp: float, *, with_year: bool = False) -> str:
    utc_time = datetime.fromtimestamp(timestamp, UTC)
    return f"{utc_time.day} {utc_time:%b}{f' {utc_time.year}' * with_year} {utc_time:%H:%M} UTC"
