import asyncio

from lab.bench import bots
from lab.bots import CONCURRENT_USERS, TOPICS, measure_concurrent_acks
from shadowpost.bots.platforms.base import Platform
from tests.fakes.engine import FakeEngine


async def test_fifty_users_are_acknowledged_and_answered_while_engine_is_busy(env):
    people = [env.add_member(list(Platform)[index % 2], f"Member {index}") for index in range(CONCURRENT_USERS)]
    for topic, admin in zip(TOPICS, people, strict=False):
        env.add_route(topic, admin)
    await env.sandbox.start()
    engine = env.sandbox.engine
    engine.unblocked.clear()

    assert len(await measure_concurrent_acks(env, people)) == 5 * CONCURRENT_USERS

    assert engine.active_call_count == env.sandbox.limits.engine_jobs
    assert not any(displayed.text.startswith("Preview") for person in people for displayed in person.history)
    assert all(interaction.acknowledged_at for interaction in env.discord.state.interactions.values())
    engine.unblocked.set()
    await asyncio.gather(*(person.wait_for_message("^Preview") for person in people))


async def test_benchmark_measures_send_and_recovery_on_each_platform():
    for platform in Platform:
        measurements = await bots._measure_service(FakeEngine(), platform, "file", bytes(range(100)))
        assert list(measurements) == [f"{platform}_file_send_seconds", f"{platform}_file_recover_seconds"]
