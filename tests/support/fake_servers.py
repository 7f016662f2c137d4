"""Helpers for the tests that use either fake server."""

import asyncio
import json
from functools import partial
from pathlib import Path

import pytest

from shadowpost.bots.platforms.base import Channel, Platform

SPECS_DIRECTORY = Path(__file__).parents[3] / "shared" / "specs"


def read_spec(file_name):
    """Return a platform's API schema, or skip if the file is missing.

    In a fixture's teardown, the skip is reported in addition to the test's own result.
    """
    path = SPECS_DIRECTORY / file_name
    if not path.exists():
        pytest.skip(f"The schema check needs {path}, which is missing.")
    return json.loads(path.read_text(encoding="utf-8"))


def to_channel(channel):
    """Convert a `SandboxChannel` to a `Channel`."""
    return Channel(Platform(channel.platform), *channel.id.split("/"))


def freeze_clock(owner):
    """Stop `owner.clock`, so that only the test advances it and a slow machine misses no deadline."""
    owner.clock = partial(float, owner.clock())


def disable_deadlines(discord):
    """Disable Discord's deadlines and rate limits, for tests of the whole service. The adapter's tests cover them."""
    freeze_clock(discord.state)
    discord.state.rate_limiter.is_enforced = False


def advance_loop_clock(seconds):
    """Advance the event loop's clock by `seconds`, so that its timeouts expire without waiting."""
    loop = asyncio.get_running_loop()
    now = loop.time
    loop.time = lambda: now() + seconds


async def force_timeout(request, server, seconds):
    """Run `request` until it has posted, advance the loop's clock by `seconds`, and return its result."""
    initial_post_count, task = len(server.list_posts()), asyncio.ensure_future(request)
    await server.changes.wait_until(lambda: len(server.list_posts()) > initial_post_count)
    advance_loop_clock(seconds)
    return await task


class RecordingListener:
    """An `EventListener` that records events. It completes their futures immediately, unless `is_paused`."""

    def __init__(self, changes):
        self.changes = changes
        self.is_paused = False
        self.events = []
        self.channel_messages = []
        self.migrations = []
        self.futures = []
        self._consumed_count = 0

    def on_user_event(self, bot, responder, event):
        self.events.append((responder, event))
        return self._create_future()

    def on_channel_message(self, channel, message_id, text):
        self.channel_messages.append((channel, message_id, text))
        return self._create_future()

    def on_chat_migrated(self, platform, old_id, new_id):
        self.migrations.append((old_id, new_id))
        self.changes.notify()

    def _create_future(self):
        self.futures.append(asyncio.get_running_loop().create_future())
        if not self.is_paused:
            self.futures[-1].set_result(None)
        self.changes.notify()
        return self.futures[-1]

    async def next_event(self):
        await self.changes.wait_until(lambda: len(self.events) > self._consumed_count)
        self._consumed_count += 1
        return self.events[self._consumed_count - 1]

    async def wait_for_channel_messages(self, count):
        """Wait until at least `count` channel messages were recorded, and return all of them."""
        await self.changes.wait_until(lambda: len(self.channel_messages) >= count)
        return self.channel_messages
