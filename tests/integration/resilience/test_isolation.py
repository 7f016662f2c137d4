"""An invalid token or a platform's outage affects no other bot or platform."""

import pytest

from lab.bots import BOT_NAME, TOPICS, begin_send, reveal_secret, submit_secret
from shadowpost.bots.platforms.base import Platform
from shadowpost.config.models import Role

SECRET = "The key is under the pot"
INVALID_TOKEN = "123456:" + "x" * 35


@pytest.fixture(params=list(Platform))
def failing_platform(request):
    return request.param


@pytest.fixture
def healthy_platform(failing_platform):
    return next(platform for platform in Platform if platform is not failing_platform)


async def send_secret(person, numbers):
    await begin_send(person, numbers)
    await person.press_button("Post", await submit_secret(person, SECRET))


async def collect_secret(person):
    await person.run_command("inbox")
    await person.press_button("Collect", await person.wait_for_reply("Collect looks for its shadows"))
    return (await reveal_secret(person)).decode()


async def test_outage_delays_only_posts_on_that_platform(env, failing_platform, healthy_platform):
    ann, bob, cy = (
        env.add_member(healthy_platform, "Ann"),
        env.add_member(healthy_platform, "Bob"),
        env.add_member(failing_platform, "Cy"),
    )
    for topic, admin in zip(TOPICS, (ann, ann, ann, cy, cy), strict=True):
        env.add_route(topic, admin)
    await env.sandbox.start()
    failing_server = env.sandbox.servers[failing_platform]
    failing_server.set_outage(True)

    await send_secret(ann, "3 of 5")
    await ann.wait_for_reply("^Confirmed")
    await env.sandbox.advance_clock()
    assert [post.channel.platform for post in env.list_posts()] == [healthy_platform] * 3
    assert await collect_secret(bob) == SECRET

    failing_server.set_outage(False)
    await env.sandbox.advance_clock(300)
    assert len(env.list_posts()) == 5
    await ann.wait_for_message("all 5 shadows are up")
    assert await collect_secret(cy) == SECRET


async def test_platform_that_is_down_at_startup_connects_later(env, failing_platform, healthy_platform):
    ann, cy = env.add_member(healthy_platform, "Ann"), env.add_member(failing_platform, "Cy")
    for topic, admin in zip(TOPICS, (ann, ann, ann, cy), strict=False):
        env.add_route(topic, admin)
    env.sandbox.servers[failing_platform].set_outage(True)
    await env.sandbox.start()

    await send_secret(ann, "2 of 3")
    await ann.wait_for_reply("all 3 shadows are up")

    env.sandbox.servers[failing_platform].set_outage(False)
    await env.sandbox.advance_clock(300)
    assert await collect_secret(cy) == SECRET


async def test_invalid_carrier_token_disables_only_its_route(env, failing_platform, caplog):
    env.sandbox.add_bot(failing_platform, "Broken", Role.CARRY, token=INVALID_TOKEN)
    ann, bob = env.add_member(failing_platform, "Ann"), env.add_member(failing_platform, "Bob")
    for topic, carrier in zip(TOPICS, ("Broken", BOT_NAME, BOT_NAME, BOT_NAME), strict=False):
        env.add_route(topic, ann, carrier=carrier)
    await env.sandbox.start()
    assert f"token of bot {failing_platform}-broken" in caplog.text

    await send_secret(ann, "2 of 3")
    await ann.wait_for_reply("all 3 shadows are up")
    await env.sandbox.advance_clock()
    assert await collect_secret(bob) == SECRET


async def test_sender_can_reroute_shadow_after_token_is_revoked(env, failing_platform, healthy_platform):
    ann, bob, cy = (
        env.add_member(healthy_platform, "Ann"),
        env.add_member(healthy_platform, "Bob"),
        env.add_member(failing_platform, "Cy"),
    )
    for topic, admin in zip(TOPICS, (ann, ann, ann, cy), strict=False):
        env.add_route(topic, admin)
    await env.sandbox.start()
    await begin_send(ann, "2 of 3")
    preview = await submit_secret(ann, SECRET)
    assert failing_platform.title() in preview.text
    accounts = env.discord.state if failing_platform is Platform.DISCORD else env.telegram.state
    accounts.get_bot(BOT_NAME).token = INVALID_TOKEN

    await ann.press_button("Post", preview)
    await ann.press_button("Choose another route", await ann.wait_for_reply("Only 2 of 3.*token is not accepted"))
    choices = await ann.wait_for_reply("Choose a channel")
    await ann.press_button(choices.buttons[0], choices)
    await ann.wait_for_reply("all 3 shadows are up")
    assert [post.channel.platform for post in env.list_posts()] == [healthy_platform] * 3
    await env.sandbox.advance_clock()
    assert await collect_secret(bob) == SECRET
