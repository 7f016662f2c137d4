import asyncio
import itertools
import sqlite3
from contextlib import asynccontextmanager

import pytest

from shadowpost.admin.local_send import open_local_sender
from shadowpost.bots.jobs import outbox
from shadowpost.bots.platforms.base import (
    ButtonEvent,
    ContentRejectedError,
    InvalidTokenError,
    NotFoundError,
    PermanentError,
    RateLimitedError,
    TransientError,
)
from shadowpost.bots.store import Store
from shadowpost.bots.store.job_queue import JobType
from shadowpost.common.errors import InputError
from tests.support.vault_driver import DAY


def has_one_text_per_nonce(harness):
    return len(set(harness.platforms.post_attempts)) == len({nonce for nonce, _ in harness.platforms.post_attempts})


async def test_outbox_waits_for_retry_after_when_rate_limited(app):
    app.platforms.inject_fault("create_post", RateLimitedError(40), 3)
    await app.ada.send_secret("limited")
    await app.advance_clock(39)
    assert len(app.platforms.post_attempts) == 0
    await app.advance_clock(1)
    assert "all 3 shadows are up" in app.ada.screen_text
    await app.ada.press_button("Retract")
    assert "extra copy" not in await app.ada.press_button("Yes")


async def test_outbox_retries_lost_response_with_same_text_and_reports_extra_copy(app):
    app.platforms.inject_fault("create_post", TransientError(), 1, "after")
    await app.ada.send_secret("twice")
    await app.advance_clock(1)
    assert (len(app.posts), len({post.text for post in app.posts})) == (4, 3)
    await app.ada.press_button("Retract")
    assert "extra copy" in await app.ada.press_button("Yes")


async def test_outage_delays_only_its_platform_and_notifies_sender(app):
    app.platforms.unavailable.add("discord")
    await app.ada.send_secret("slowly")
    assert len(app.posts) == 2
    await app.advance_clock(600)
    assert "Still posting for Home: 2 of 3" in app.ada.last_message.text
    await app.restart()
    app.platforms.unavailable.clear()
    for _ in range(2):
        await app.advance_clock(300)
    assert "all 3 shadows are up" in app.ada.last_message.text
    assert await app.bo.collect_secret() == b"slowly"


async def test_unposted_shadows_expire_and_sender_is_notified(app):
    app.platforms.inject_fault("create_post", TransientError())
    await app.ada.send_secret("never")
    for days in 6, 1:
        await app.advance_clock(days * DAY)
    assert "Only 0 of 3" in app.ada.last_message.text
    assert "could not be posted in time" in app.ada.last_message.text
    assert app.count_stored_rows() == 0


@pytest.mark.parametrize("fault", ["banned_bots", "is_deleted", "alters_text"])
async def test_rerouted_shadow_is_rewritten_in_topic_of_new_route(harness, fault):
    ada, bo = harness.add_member("Ada"), harness.add_member("Bo")
    channels = harness.add_routes(4)
    await harness.start()
    preview = await ada.create_draft(bytes(range(120)))
    failed_channel = next(channel for channel in channels if channel.title in preview)
    setattr(failed_channel, fault, {bot["name"] for bot in harness.bots} if fault == "banned_bots" else True)
    receipt = await ada.press_button("Post")
    if fault != "alters_text":
        await ada.press_button("Choose another route")
        receipt = await ada.press_button(next(channel.title for channel in channels if channel.title not in preview))
    assert "all 3 shadows are up" in receipt
    assert "rewritten because" in receipt
    topics = {route["title"]: route["topic"] for route in harness.routes}
    assert {post.chat.title for post in harness.posts} == topics.keys() - {failed_channel.title}
    assert all(topics[post.chat.title] in post.text for post in harness.posts)
    await bo.forward_posts(*(post for post in harness.posts if post.chat.title not in preview))
    await bo.forward_posts(*(post for post in harness.posts if post.chat is harness.posts[0].chat))
    assert await bo.reveal_secret() == bytes(range(120))


@pytest.mark.parametrize("error_type", [ContentRejectedError, PermanentError, NotFoundError, InvalidTokenError])
async def test_refused_shadow_is_not_rewritten_rerouted_or_retried(harness, error_type):
    ada = harness.add_member("Ada")
    harness.add_routes(4)
    await harness.start()
    harness.platforms.inject_fault("create_post", error_type(), 1)
    assert "Only 2 of 3" in await ada.send_secret("refused")
    await harness.restart()
    await harness.advance_clock(DAY)
    assert len(harness.platforms.post_attempts) == len(harness.posts) == 2
    assert ada.find_button("Choose another route")


async def test_route_choices_exclude_refusing_chat_until_admin_runs_route(harness):
    ada = harness.add_member("Ada")
    (channel,) = harness.add_routes(1)
    harness.routes.append(harness.routes[0] | {"carrier": "telegram"})
    await harness.start()
    harness.platforms.inject_fault("create_post", ContentRejectedError(), 1)
    assert "a filter in room0 refused its words" in await ada.send_secret("filtered")
    assert "no other route" in await ada.press_button("Choose another route")
    (shadow_id,) = harness.query("SELECT id FROM shadows WHERE state = 'failed'")
    assert "no longer available" in await ada.press_action(f"move:1:{shadow_id}:1")
    assert len(harness.posts) == 2

    channel.admins.add(ada.user.id)
    await ada.run_command("route", channel=channel)
    await ada.run_command("status")
    await ada.press_button("Choose another route")
    assert "all 3 shadows are up" in await ada.press_button("room0 (Telegram)")


async def test_resume_reposts_same_text(app):
    app.channels[0].banned_bots = {"carrier0"}
    await app.ada.send_secret("resumed")
    app.channels[0].banned_bots.clear()
    assert "all 3 shadows are up" in await app.ada.press_button("Try the rest again")
    assert (len(app.platforms.post_attempts), len(set(app.platforms.post_attempts))) == (4, 3)


async def test_ban_fails_all_shadows_of_route_and_suspends_it(harness):
    ada = harness.add_member("Ada", operator=True)
    channels = harness.add_routes(2)
    await harness.start()
    await ada.create_draft("banned", numbers="2 of 4")
    channels[0].banned_bots = {"carrier0"}
    response = await ada.press_button("Post")
    assert response.count("not posted, because its carrier cannot post in room0") == 2
    assert response.count("run /route there again") == 1
    assert (len(harness.platforms.post_attempts), len(harness.posts)) == (3, 2)
    await harness.advance_clock(DAY)
    assert "room0" not in await ada.create_draft("next")


async def test_shadow_with_revoked_carrier_token_is_not_rerouted(harness):
    ada = harness.add_member("Ada")
    harness.add_routes(4)
    await harness.start()
    preview = await ada.create_draft("revoked")
    index = next(index for index in range(4) if f"room{index}" in preview)
    harness.platforms.invalid_tokens.add(f"planted-token-of-carrier{index}")
    await harness.restart()
    assert "not posted, because its carrier's token is not accepted" in await ada.press_button("Post")
    assert len(harness.platforms.post_attempts) == 2


async def test_unresolved_chat_suspends_only_that_carrier(harness):
    ada = harness.add_member("Ada")
    (channel,) = harness.add_routes(1)
    harness.routes.append(harness.routes[0] | {"carrier": "telegram"})
    await harness.start()
    channel.absent_bots = {"carrier0"}
    assert "Only 1 of 2" in await ada.send_secret("unresolved", numbers="2 of 2")
    await ada.press_button("Choose another route")
    assert "all 2 shadows are up" in await ada.press_button("room0 (Telegram)")
    assert "all 3 shadows are up" in await ada.send_secret("next")
    assert {post.account for post in harness.posts} == {"telegram"}


async def test_reroute_is_accepted_once_and_only_from_sender(app):
    app.channels[0].is_deleted = True
    await app.ada.send_secret("once")
    await app.ada.press_button("Choose another route")
    action = app.ada.find_button("room1")[0]
    await app.bo.press_action(action)
    assert len(app.posts) == 2
    await app.ada.press_action(action)
    assert "no longer waits" in await app.ada.press_action(action)
    assert len(app.posts) == 3


async def test_receipt_is_sent_when_every_post_is_filtered(app):
    app.platforms.inject_fault("create_post", ContentRejectedError())
    assert "Only 0 of 3" in await app.ada.send_secret("filtered")


async def test_receipt_lists_failed_shadows_and_offers_export(app):
    app.channels[0].is_deleted = True
    receipt = await app.ada.send_secret("short")
    assert "Only 2 of 3 shadows are up for Home. That is enough" in receipt
    assert "not posted, because its carrier cannot post in room0" in receipt
    assert all(post.link in receipt for post in app.posts)
    await app.ada.press_button("Give me the rest")
    await app.bo.send_text(app.ada.last_message.text, app.posts[0].text)
    assert await app.bo.reveal_secret() == b"short"
    assert "room0" not in await app.ada.create_draft("next")


async def test_route_choices_warn_when_one_channel_would_hold_k_shadows(app):
    app.channels[0].is_deleted = app.channels[1].is_deleted = True
    assert "NOT enough" in await app.ada.send_secret("squeezed")
    assert "would then hold enough by itself: room2" in await app.ada.press_button("Choose another route")
    assert "Only 2 of 3" in await app.ada.press_button("room2")
    assert await app.bo.collect_secret() == b"squeezed"


async def test_reroute_keeps_all_shadows_when_several_routes_are_deleted(harness):
    ada = harness.add_member("Ada")
    harness.add_routes(3)
    await harness.start()
    await ada.create_draft("crowded")
    context = harness.service.context
    with context.tasks.pause_key((JobType.POST, 0)), context.tasks.pause_key((JobType.REROUTE, 1)):
        async with context.store.transaction() as db:
            await db.execute("UPDATE shadows SET route_id = NULL")
            await db.execute("DELETE FROM routes WHERE id > 1")
        await ada.press_button("Post")
        for _ in range(3):  # each shadow is rerouted before the next one's missing route is detected
            await outbox.post_next_message(context, 0)
            await outbox.reroute_shadow(context, 1)
    await harness.advance_clock()
    assert "all 3 shadows are up" in ada.last_message.text


async def test_retract_reports_undeletable_posts_and_disables_collect(app):
    await app.ada.send_secret("regret")
    app.channels[2].rejects_deletion = True
    app.posts.remove(next(post for post in app.posts if post.chat is app.channels[0]))
    await app.ada.run_command("retract")
    await app.ada.press_button("Retract 1")
    assert len(app.posts) == 2
    response = await app.ada.press_button("Yes")
    (remaining,) = app.posts
    assert "deleted 2 of 3" in response
    assert remaining.link in response
    assert "are not enough" in response
    assert "no longer hold" in await app.bo.press_button("Collect")
    assert app.count_stored_rows() == 0
    assert f"Still up: room2 (Telegram) {remaining.link}" in await app.ada.run_command("status")


async def test_retract_deletes_posts_in_flight(app):
    await app.ada.create_draft(bytes(range(200)))
    app.platforms.posts_unblocked.clear()
    await app.ada.emit_event(ButtonEvent(app.ada.find_button("Post")[0]))
    while len(app.platforms.post_attempts) < 3:
        await app.service.context.store.reader.execute("SELECT 1")
    app.platforms.fault_hook = lambda method, _: method == "replace_message" and app.platforms.posts_unblocked.set()
    assert "deleted 3 of 3" in await app.ada.press_action("retract:1:1")
    assert not app.posts


async def test_local_sender_queues_for_service_that_starts_later(harness):
    ada, bo = harness.add_member("Ada", operator=True), harness.add_member("Bo", "discord")
    harness.add_routes(3)
    async with open_local_sender(harness.config, harness.engine) as sender:
        await sender.create_draft(b"dropped")
        draft = await sender.create_draft(b"from the machine", circle="home", k=3, n=4)
        assert "Any 3 of 4" in draft.preview
        assert "not running" in await sender.post_draft(draft)
        with pytest.raises(InputError, match="no circle of that name"):
            await sender.create_draft(b"x", circle="Club")
    assert harness.query("SELECT state FROM sends") == ["posting"]
    harness.now = harness.query("SELECT created FROM sends")[0] + 1
    await harness.restart()
    assert "all 4 shadows are up" in ada.last_message.text
    assert await bo.collect_secret() == b"from the machine"


async def test_local_sender_rejects_circle_without_route(harness):
    harness.add_member("Ada")
    await harness.start()
    async with open_local_sender(harness.config, harness.engine) as sender:
        with pytest.raises(InputError, match="no route for Home"):
            await sender.create_draft(b"x")


class CountdownFault:
    """Raises `error` once, after `remaining_steps` calls."""

    def __init__(self, error):
        self.error = error
        self.remaining_steps = -1

    def __call__(self, *_):
        self.remaining_steps -= 1
        if self.remaining_steps == -1:
            raise self.error


async def inject_at_each_step(harness, injector, after_fault=None):
    """Send and reveal with a fault at each step in turn, until a run has no fault. Return the step count."""
    ada, bo = harness.ada, harness.bo

    async def run_and_recover(action):
        response = await action
        if after_fault:
            await after_fault()
        await harness.advance_clock(5)
        return response

    for step in itertools.count():
        secret = f"secret number {step}."
        for record in (harness.posts, harness.platforms.post_attempts, ada.screen, bo.screen):
            record.clear()
        await ada.create_draft(secret)
        post_action, send_id = ada.find_button("Post")[0], harness.query("SELECT max(id) FROM sends")[0]
        injector.remaining_steps = step

        response = await run_and_recover(ada.press_button("Post"))
        if harness.query(f"SELECT state FROM sends WHERE id = {send_id}") == ["draft"]:
            assert "Confirmed" not in response
            assert not harness.posts
            await ada.press_action(post_action)
        assert (
            len({text for _, text in harness.platforms.post_attempts})
            == len({post.text for post in harness.posts})
            == 3
        ), step
        assert has_one_text_per_nonce(harness), step
        assert "all 3 shadows are up" in ada.screen_text, step
        for label in ("Collect", "Reveal"):
            if bo.find_button(label):
                await run_and_recover(bo.press_button(label))
        if not any(message.verbatim == secret for message in bo.history):
            await bo.collect_secret()
        assert any(message.verbatim == secret for message in bo.history), step
        await run_and_recover(harness.advance_clock(300))
        assert "Bo opened" in ada.screen_text, step
        assert secret not in bo.screen_text, step
        if injector.remaining_steps >= 0:
            break
        await harness.advance_clock(7 * DAY)
        assert harness.count_stored_rows() == 0, step
    return step


async def test_platform_fault_at_each_request_loses_no_secret(app):
    app.platforms.fault_hook = injector = CountdownFault(TransientError())
    assert await inject_at_each_step(app, injector) > 20


@pytest.mark.parametrize("crash", [False, True], ids=["error", "crash"])
async def test_fault_at_each_commit_loses_no_secret(app, monkeypatch, allow_tracebacks, crash):
    """A crash cancels the task immediately and restarts the service."""
    injector = CountdownFault(asyncio.CancelledError() if crash else sqlite3.OperationalError("disk I/O error"))
    real_transaction = Store.transaction

    @asynccontextmanager
    async def faulty_transaction(store):
        async with real_transaction(store) as db:
            yield db
            injector()
        injector()

    async def restart_once():
        if crash and -(10**6) < injector.remaining_steps < 0:
            injector.remaining_steps = -(10**6)
            await app.restart()

    monkeypatch.setattr(Store, "transaction", faulty_transaction)
    assert await inject_at_each_step(app, injector, restart_once) > 30
