"""A confirmed send under timeouts, rejections, bans, outages and restarts."""

import pytest

from shadowpost.sandbox.user import Fault
from tests.integration.flows.steps import (
    SECRET,
    collect_secret,
    create_draft,
    paste_posts,
    press_button,
    reveal_secret,
    run_command,
)
from tests.support.fake_servers import freeze_clock


async def post_with_retries(app):
    await press_button(app.ada, "Post", "^Confirmed")
    await app.advance_in_steps(24)


@pytest.mark.parametrize("fault", Fault)
async def test_send_completes_after_each_fault_with_unchanged_texts(app, fault):
    await create_draft(app.ada)
    app.server.inject_fault(fault, after=1)
    await post_with_retries(app)
    await app.ada.wait_for_message("all 3 shadows are up")
    assert [len({post.text for post in app.list_shadows(channel)}) for channel in app.channels] == [1, 1, 1]
    assert sum(post.account != "Ada" for post in app.server.list_posts()) <= 3 + (fault == Fault.LOST_RESPONSE)
    for channel in app.channels:
        others = [post for post in app.list_shadows() if post.channel.id != channel.id]
        assert await reveal_secret(app.ben, await paste_posts(app.ben, others)) == SECRET.encode()
        await app.sandbox.advance_clock()


@pytest.mark.parametrize("operation", ["ban_carriers", "delete_channel"])
async def test_shadow_for_lost_channel_waits_for_sender_to_reroute(app, operation):
    await app.add_routes("music")
    preview = await create_draft(app.ada)
    lost = next(channel for channel in app.channels if preview.matches(f"to {channel.name}"))
    getattr(app.server, operation)(lost)
    await post_with_retries(app)
    assert len(app.list_shadows()) == 2
    choices = await press_button(
        app.ada, "Choose another route", "Choose a channel", await app.ada.wait_for_message("Only 2 of 3")
    )
    # A deleted Telegram channel gives "chat not found", which says nothing about its other carriers.
    assert bool(choices.find_button(lost.name)) == ((app.platform, operation) == ("telegram", "delete_channel"))
    spare = next(channel for channel in app.channels if not preview.matches(f"to {channel.name}"))
    await press_button(app.ada, spare.name, "all 3 shadows are up.*rewritten", choices)
    assert sorted(post.text.split(",")[0] for post in app.list_shadows()) == sorted(
        f"Talking of {channel.name}" for channel in app.channels if channel != lost
    )
    assert await collect_secret(app.ben) == SECRET.encode()


async def test_failed_send_reports_post_count_and_offers_unposted_shadows(app):
    await create_draft(app.ada, numbers="3 of 3")
    for channel in app.channels:
        app.server.ban_carriers(channel)
    await post_with_retries(app)
    await app.ada.press_button(
        "Give me the rest", await app.ada.wait_for_message("Only 0 of 3 shadows are up.*NOT enough")
    )
    unposted = [await app.ada.wait_for_reply("^Talking of") for _ in range(3)]
    assert await reveal_secret(app.ben, await paste_posts(app.ben, unposted)) == SECRET.encode()


async def test_platform_outage_delays_only_its_own_posts_until_restart(both_apps):
    app, other_app = both_apps
    await create_draft(app.ada)
    other_app.server.set_outage(True)
    await press_button(app.ada, "Post", "^Confirmed")
    assert await collect_secret(app.ben) == SECRET.encode()
    assert (len(app.list_shadows()), other_app.list_shadows()) == (3, [])
    await app.sandbox.stop()
    other_app.server.set_outage(False)
    await app.sandbox.start()
    await app.advance_in_steps(24)
    await app.ada.wait_for_message("all 5 shadows are up")
    assert len(other_app.list_shadows()) == 2


async def test_full_engine_queue_rejects_sends_but_not_other_commands(unstarted_app):
    app = unstarted_app
    app.set_limits(engine_jobs=1, engine_queue=0)
    await app.start()
    app.sandbox.engine.unblocked.clear()
    await create_draft(app.ada, expected="Writing")
    await run_command(app.ben, "help", "To send")
    await create_draft(app.ben, expected="busy")
    app.sandbox.engine.unblocked.set()
    await app.ada.wait_for_reply("^Preview")


async def test_rate_limit_applies_per_user(unstarted_app):
    app = unstarted_app
    app.set_limits(actions_per_minute=3)
    freeze_clock(app.sandbox)
    await app.start()
    for expected in ("To send", "To send", "too many requests"):
        await run_command(app.ben, "help", expected)
    await run_command(app.ada, "help", "To send")
    await app.sandbox.advance_clock(60)
    await run_command(app.ben, "help", "To send")


@pytest.mark.parametrize("server_kind", ["discord"])
async def test_shadow_blocked_by_automod_is_not_retried(app):
    await create_draft(app.ada)
    app.server.resolve_channel(app.channels[0]).blocked_words = ("Talking",)
    await post_with_retries(app)
    await app.ada.wait_for_message("Only 2 of 3.*a filter in cooking refused its words")
    assert len(app.list_shadows()) == 2
    assert sum("automatic moderation" in str(call.response) for call in app.server.calls) == 1
