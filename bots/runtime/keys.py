import asyncio

from shadowpost.core.keys import Key


async def generate_key() -> Key:
    """Generate a key in a worker thread, because key derivation would block the event loop."""
    return await asyncio.to_thread(Key.generate)
