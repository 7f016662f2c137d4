"""The engine test of `doctor` and `model fetch`. It imports nothing from the `bots` extra."""

import asyncio

from shadowpost import bags
from shadowpost.api import AsyncClient
from shadowpost.common.errors import UnavailableError
from shadowpost.core.keys import Key

TEST_SECRET = b"a test"


async def check_round_trip(client: AsyncClient) -> None:
    """Split and recover a test secret. Loading the model also checks its digest and runs the known-answer test."""
    key = await asyncio.to_thread(Key.generate)
    shadows = await client.split_secret(TEST_SECRET, key, k=2, n=2, topics=bags.load_shipped_bags()[:2])
    if await client.recover_secret([shadow.text for shadow in shadows], key) != TEST_SECRET:
        raise UnavailableError("A test secret came back wrong.")
