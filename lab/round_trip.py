"""Helpers to split and recover a secret, as the front ends do."""

import random
import secrets
import string
from collections.abc import Iterable

from shadowpost import bags
from shadowpost.client.engine_protocol import Engine
from shadowpost.core.keys import Key
from shadowpost.core.results import Shadow
from shadowpost.core.share_groups import group_shares


def generate_password() -> bytes:
    symbols = string.ascii_letters + string.digits + string.punctuation
    return "".join(secrets.choice(symbols) for _ in range(16)).encode()


def join_messages(shadows: Iterable[Shadow]) -> str:
    return "\n".join(message for shadow in shadows for message in shadow.messages)


async def split_secret(engine: Engine, secret: bytes, key: Key, k: int = 3, n: int = 5) -> list[Shadow]:
    """Split `secret` on `n` random shipped topics."""
    return await engine.split_secret(secret, k, random.sample(bags.load_shipped_bags(), n), key)


async def recover_secret(engine: Engine, text: str, key: Key) -> bytes | None:
    groups = group_shares((await engine.scan_text(text, [key])).messages)
    return (await engine.recover_secret(groups[0].shares)).secret if groups and groups[0].is_recoverable else None


def check_secret(actual: bytes | None, expected: bytes) -> None:
    if actual != expected:
        raise RuntimeError("The wrong secret was recovered." if actual else "The secret was not recovered.")
