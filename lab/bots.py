"""Runs the real service against both fake platforms, with simulated users. For tests, benchmarks and the soak."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shadowpost.bots.platforms.base import File, Platform
from shadowpost.client.engine_protocol import Engine
from shadowpost.sandbox.discord import FakeDiscordServer
from shadowpost.sandbox.sandbox import Sandbox
from shadowpost.sandbox.telegram import FakeTelegramServer
from shadowpost.sandbox.user import DisplayedMessage, SandboxChannel, SandboxPost, SimulatedUser

BOT_NAME = "Shadowpost"
TOPICS = ("cooking", "gardening", "football", "movies", "music")
K = 3
CONCURRENT_USERS = 50


@dataclass
class BotEnvironment:
    """A sandbox with one bot per platform, and every user in the configured circle."""

    sandbox: Sandbox
    telegram: FakeTelegramServer
    discord: FakeDiscordServer

    def add_member(self, platform: str, name: str) -> SimulatedUser:
        user = self.sandbox.servers[platform].add_user(name)
        self.sandbox.add_member(user)
        return user

    def add_route(
        self, topic: str, admin: SimulatedUser, *members: SimulatedUser, carrier: str = BOT_NAME
    ) -> SandboxChannel:
        channel = self.sandbox.servers[admin.platform].add_channel(topic, admin=admin, members=members, bots=[carrier])
        self.sandbox.add_route(channel, carrier, topic)
        return channel

    def list_posts(self) -> list[SandboxPost]:
        return self.telegram.list_posts() + self.discord.list_posts()


@asynccontextmanager
async def open_environment(engine: Engine, directory: Path) -> AsyncIterator[BotEnvironment]:
    telegram, discord = FakeTelegramServer(), FakeDiscordServer()
    async with Sandbox(engine, [telegram, discord], directory) as sandbox:
        for platform in Platform:
            sandbox.add_bot(platform, BOT_NAME)
        yield BotEnvironment(sandbox, telegram, discord)


async def begin_send(user: SimulatedUser, threshold: str = f"{K} of {len(TOPICS)}") -> None:
    """Run /send up to the bot's prompt for the secret."""
    await user.run_command("send", threshold)
    await user.press_button("Home", await user.wait_for_reply("Who is it for"))
    await user.wait_for_reply("Your secret message")


async def submit_secret(user: SimulatedUser, secret: str | bytes) -> DisplayedMessage:
    """Submit `secret` as text or as a file, and return the preview."""
    await (user.fill_form(secret) if isinstance(secret, str) else user.upload_file(File("secret", secret)))
    return await user.wait_for_reply("^Preview")


async def reveal_secret(user: SimulatedUser) -> bytes:
    await user.press_button("Reveal", await user.wait_for_reply("That is enough"))
    message = await user.wait_for_reply("^Here is")
    return message.files[0].data if message.files else message.text.splitlines()[-1].encode()


async def measure_ack_latency(
    environment: BotEnvironment, user: SimulatedUser, action: Callable[[], Awaitable[None]]
) -> float:
    """Return the seconds from `action` until the platform receives the bot's acknowledgement."""
    calls, started_at = environment.telegram.http.calls, time.perf_counter()
    queries, earlier_call_count = environment.telegram.state.pending_queries, len(calls)
    earlier_queries = set(queries)
    await action()
    if user.platform == Platform.DISCORD:
        interactions = [
            item for item in environment.discord.state.interactions.values() if str(item.user.id) == user.id
        ]
        await user.wait_until(lambda: interactions[-1].acknowledged_at, "an acknowledgement")
    elif new_queries := set(queries) - earlier_queries:
        await user.wait_until(lambda: new_queries.isdisjoint(queries), "an answer to the press")
    else:
        await user.wait_until(
            lambda: any(c.params.get("chat_id") == user.id for c in calls[earlier_call_count:]), "typing"
        )
    return time.perf_counter() - started_at


async def measure_concurrent_acks(environment: BotEnvironment, users: Sequence[SimulatedUser]) -> list[float]:
    """Return the acknowledgement latency of each action, with all `users` taking five steps concurrently.

    Each user starts a send, and then uses the bot while the secrets wait for the engine.
    """

    async def send_command(name: str, expected: str, user: SimulatedUser) -> float:
        seconds = await measure_ack_latency(environment, user, partial(user.run_command, name))
        await user.wait_for_reply(expected)
        return seconds

    async def press_button(label: str, expected: str, user: SimulatedUser) -> float:
        seconds = await measure_ack_latency(
            environment, user, partial(user.press_button, label, await user.wait_for_message(button=label))
        )
        await user.wait_for_reply(expected)
        return seconds

    async def submit_form(user: SimulatedUser) -> float:
        seconds = await measure_ack_latency(environment, user, partial(user.fill_form, secrets.token_urlsafe(12)))
        await user.wait_for_reply("^Writing")
        return seconds

    steps = (
        partial(send_command, "send", "Who is it for"),
        partial(press_button, "Home", "Your secret message"),
        submit_form,
        partial(send_command, "help", "To send"),
        partial(press_button, "Inbox", "Nothing is waiting"),
    )
    return [seconds for step in steps for seconds in await asyncio.gather(*map(step, users))]
