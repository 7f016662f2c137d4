"""Platform identifiers shared by the configuration and the adapters."""

from dataclasses import dataclass, field
from enum import StrEnum


class Platform(StrEnum):
    TELEGRAM = "telegram"
    DISCORD = "discord"


@dataclass(frozen=True)
class User:
    platform: Platform
    id: str
    name: str = field(default="", compare=False)


@dataclass(frozen=True)
class Channel:
    """A group or channel. For a forum topic or a thread, `id` is its parent's."""

    platform: Platform
    id: str
    thread: str = ""


@dataclass(frozen=True)
class Webhook:
    id: str
    token: str = field(repr=False)
