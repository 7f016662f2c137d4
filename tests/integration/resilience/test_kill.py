"""kill -9 at any moment loses no confirmed send, and no retry changes a text."""

import asyncio
import random
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

from lab.bots import BOT_NAME, TOPICS, begin_send, submit_secret
from shadowpost.bots.platforms.base import Platform
from shadowpost.core.key_file import KeyFile
from shadowpost.core.share_groups import group_shares
from shadowpost.sandbox.user import Fault
from tests.integration.flows.steps import export_key_file, opt_in
from tests.integration.resilience import service_process

KILL_COUNT = 50
REQUESTS_PER_SEND = 11  # approximately, from the button press to the last notification
IDLE_TIMEOUT_SECONDS = 2  # a round that makes fewer requests is killed after this much idle time
ROUND_SECONDS = 600  # longer than any retry delay, and than the lifetime of a Discord nonce

pytestmark = service_process.needs_fork


@asynccontextmanager
async def run_service_round(env):
    async with service_process.spawn_service(env):
        yield
    env.sandbox.clock_offset_seconds += ROUND_SECONDS
    env.discord.advance_clock(ROUND_SECONDS)


async def wait_for_requests(env, count):
    def count_requests():
        return len(env.discord.calls) + sum(call.method != "getUpdates" for call in env.telegram.http.calls)

    target_count = count_requests() + count
    wait_tasks = [
        asyncio.create_task(server.changes.wait_until(lambda: count_requests() >= target_count, IDLE_TIMEOUT_SECONDS))
        for server in env.sandbox.servers.values()
    ]
    await asyncio.wait(wait_tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in wait_tasks:
        task.cancel()
    await asyncio.gather(*wait_tasks, return_exceptions=True)


def has_received(person, history_offset, prefix):
    return any(displayed.text.startswith(prefix) for displayed in person.history[history_offset:])


async def test_sigkill_loses_no_confirmed_send_and_changes_no_text(env):
    rng = random.Random(9)
    people = [env.add_member(platform, f"{name} {platform}") for name in ("Ann", "Bob") for platform in Platform]
    telegram_user, discord_user = people[:2]
    env.telegram.http.flood.seconds_per_action = ROUND_SECONDS
    for topic, admin in zip(TOPICS, (telegram_user, telegram_user, discord_user, discord_user), strict=False):
        env.add_route(topic, admin)
    webhook_channel = env.discord.add_channel("music", admin=discord_user, bots=[BOT_NAME])
    await env.sandbox.start()
    await opt_in(discord_user, webhook_channel)
    key = KeyFile.parse(await export_key_file(discord_user)).key
    await env.sandbox.stop()

    confirmed_secrets, interrupted_count = set(), 0
    for round_index in range(KILL_COUNT):
        sender, secret = people[round_index % len(people)], f"Secret number {round_index}"
        if rng.random() < 0.3:
            rng.choice([env.telegram, env.discord]).inject_fault(rng.choice([Fault.LOST_RESPONSE, Fault.SERVER_ERROR]))
        history_offset = len(sender.history)
        async with run_service_round(env):
            if round_index % 5 == 4:  # kill it during startup, while it resumes the previous process's jobs
                await wait_for_requests(env, rng.randint(1, 6))
            else:
                await begin_send(sender)
                preview = await submit_secret(sender, secret)
                history_offset = len(sender.history)
                await sender.press_button("Post", preview)
                await wait_for_requests(env, rng.randint(0, REQUESTS_PER_SEND))
            await asyncio.sleep(rng.uniform(0, 0.005))
        if round_index % 5 != 4 and has_received(sender, history_offset, "Confirmed"):
            confirmed_secrets.add(secret)
            interrupted_count += not has_received(sender, history_offset, "Posted for")

    await env.sandbox.start()
    for _ in range(3):
        await env.sandbox.advance_clock(ROUND_SECONDS)

    engine, decoded, posts_by_share = env.sandbox.engine, [], defaultdict(set)
    for post in env.list_posts():
        (item,) = (await engine.scan_text(post.text, [key])).messages
        decoded.append(item)
        posts_by_share[item.share].add((post.channel, post.text))
    share_counts = {
        (await engine.recover_secret(group.shares)).secret.decode(): len(group.shares)
        for group in group_shares(decoded)
    }
    assert confirmed_secrets <= share_counts.keys()
    assert set(share_counts.values()) == {len(TOPICS)}, "a send was only partly posted"
    assert {len(versions) for versions in posts_by_share.values()} == {1}, "a retry changed a text or its channel"
    assert set(Counter(post.text for post in env.discord.list_posts()).values()) == {1}
    assert any(post.account != BOT_NAME for post in env.discord.list_posts()), "no post used a webhook"
    assert interrupted_count >= KILL_COUNT // 5, "too few kills interrupted a send"
