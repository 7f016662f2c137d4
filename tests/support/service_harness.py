"""Runs the real service with in-memory platforms, a fake engine and a manual clock."""

import asyncio
import sqlite3
from contextlib import AsyncExitStack, closing

from shadowpost.bots.platforms.base import Channel, Platform
from shadowpost.bots.service import Service
from shadowpost.bots.services import membership
from shadowpost.config.models import Config
from tests.fakes.engine import FakeEngine
from tests.fakes.platform import FakeChannel, FakePlatforms, FakePost, FakeUser

TOPICS = ("cooking", "gardening", "football", "gaming", "movies", "music")


class ServiceHarness:
    def __init__(self, directory):
        self.directory = directory
        self.platforms = FakePlatforms()
        self.engine = FakeEngine()
        self.now = 1_800_000_000.0
        self.console_lines = []
        self.limits = {"gather_seconds": 0, "actions_per_minute": 1000}
        self.bots = []
        self.people = []
        self.routes = []
        self._exit_stack = AsyncExitStack()
        for platform in Platform:
            self.add_bot(platform.value, platform)

    def add_bot(self, name, platform, **settings):
        self.bots.append({"name": name, "platform": platform, "token": f"planted-token-of-{name}", **settings})

    def create_user(self, name, platform="telegram"):
        return FakeUser(self, platform, name)

    def add_member(self, name, platform="telegram", **settings):
        fake_user = self.create_user(name, platform)
        self.people.append({"name": name, platform: fake_user.user.id, **settings})
        return fake_user

    def add_channel(self, title, platform="telegram", admin=None, **channel_fields):
        channel = Channel(Platform(platform), next(self.platforms.id_generator))
        fake_channel = self.platforms.channels[channel] = FakeChannel(
            channel, title, {admin.user.id} if admin else set(), **channel_fields
        )
        return fake_channel

    def add_routes(self, route_count):
        """Add routes, each with its own channel and carrier, alternating between the platforms. Return the channels."""
        channels = []
        for index in range(len(self.routes), len(self.routes) + route_count):
            platform, topic = list(Platform)[index % 2], TOPICS[index % len(TOPICS)]
            channels.append(self.add_channel(f"room{index}", platform))
            self.add_bot(f"carrier{index}", platform, roles=["carry"])
            self.routes.append(
                {
                    "carrier": f"carrier{index}",
                    "channel": channels[-1].channel.id,
                    "topic": topic,
                    "title": f"room{index}",
                }
            )
        return channels

    @property
    def config(self):
        return Config(
            database=self.directory / "data" / "shadowpost.db",
            master_key_file=self.directory / "master.key",
            topics_folder=self.directory / "topics",
            bots=self.bots,
            people=self.people,
            routes=self.routes,
            limits=self.limits,
        )

    @property
    def posts(self):
        return self.platforms.posts

    async def start(self):
        self.service = Service(
            self.config,
            self.engine,
            print_line=self.console_lines.append,
            adapters=self.platforms.create_adapter_factories(),
            clock=lambda: self.now,
            sleep=lambda _: asyncio.sleep(0),
        )
        await self._exit_stack.enter_async_context(self.service)

    async def stop(self):
        await self._exit_stack.aclose()

    async def restart(self):
        await self.stop()
        await self.start()
        await self.service.wait_until_idle()

    async def promote_guest(self, fake_user):
        """Make a guest a full member, as `shadowpost people promote` does."""
        async with self.service.context.store.transaction() as db:
            await membership.promote_person(db, await membership.get_person(db, fake_user.user))
        await self.service.wait_until_idle()

    async def advance_clock(self, seconds=0):
        self.now += seconds
        await self.service.wait_until_idle()

    async def post_as_user(self, fake_channel, text):
        """Post `text` in the channel from a user's account."""
        post = FakePost(next(self.platforms.id_generator), fake_channel, "a person", text)
        self.posts.append(post)
        self.service.on_channel_message(fake_channel.channel, post.id, text)
        await self.service.wait_until_idle()
        return post

    def query(self, sql):
        with closing(sqlite3.connect(self.config.database)) as connection:
            return [row[0] for row in connection.execute(sql)]

    def count_stored_rows(self):
        """Count the stored shadows and share groups."""
        return len(self.query("SELECT 1 FROM shadows WHERE messages IS NOT NULL UNION ALL SELECT 1 FROM piles"))

    def read_disk_bytes(self):
        # Skip lock files: closing one would release this process's lock.
        return b"".join(path.read_bytes() for path in self.config.database.parent.iterdir() if path.suffix != ".lock")
