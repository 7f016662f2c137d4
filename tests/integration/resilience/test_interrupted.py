"""A user whose operation is interrupted or fails gets a notification."""

import asyncio
import random

import pytest

from lab.bots import begin_send, submit_secret
from shadowpost.bots import service
from shadowpost.bots.platforms.base import File, Platform


@pytest.fixture(params=Platform)
async def ada(request, env, monkeypatch):
    monkeypatch.setattr(service, "SHUTDOWN_GRACE_SECONDS", 0.01)
    ada = env.add_member(request.param, "Ada")
    await env.sandbox.start()
    await begin_send(ada)
    return ada


async def start_blocked_split(env, person):
    env.sandbox.engine.unblocked.clear()
    await person.fill_form("the otter swims at nine")
    while not env.sandbox.engine.active_call_count:  # noqa: ASYNC110
        await asyncio.sleep(0.005)


def count_interruptions(person):
    return sum(displayed.matches("^I was interrupted") for displayed in person.history)


async def test_restart_notifies_only_of_unfinished_operations(env, ada):
    sandbox = env.sandbox
    await submit_secret(ada, "answered in time")
    await begin_send(ada)
    await start_blocked_split(env, ada)
    await sandbox.stop()
    assert not count_interruptions(ada)
    sandbox.engine.unblocked.set()
    await sandbox.start()
    await sandbox.advance_clock()
    assert count_interruptions(ada) == 1


@pytest.mark.parametrize("ada", [Platform.TELEGRAM], indirect=True)
async def test_response_lost_in_outage_causes_interruption_notice(env, ada):
    sandbox = env.sandbox
    sandbox.service.context.retrier.sleep = lambda _: asyncio.sleep(0)
    await start_blocked_split(env, ada)
    env.telegram.set_outage(True)
    sandbox.engine.unblocked.set()
    await sandbox.advance_clock()
    env.telegram.set_outage(False)
    await sandbox.advance_clock(600)
    assert count_interruptions(ada) == 1


@pytest.mark.parametrize("ada", [Platform.DISCORD], indirect=True)
async def test_full_disk_is_reported_and_the_step_can_be_retried(env, ada, caplog):
    async def limit_pages(page_count):
        async with env.sandbox.service.context.store.transaction() as db:
            await db.execute(
                "CREATE TABLE IF NOT EXISTS filler AS SELECT zeroblob(4096 * freelist_count) FROM pragma_freelist_count"
            )
            await db.execute(f"PRAGMA max_page_count = {page_count}")

    secret = random.Random(1).randbytes(4096)
    await limit_pages(1)  # SQLite raises that limit to the current page count
    await ada.upload_file(File("secret", secret))
    error_message = await ada.wait_for_reply("^The disk that holds the database is full")
    assert "database is full" in caplog.text
    await limit_pages(10**6)
    await ada.press_button("Try again", error_message)
    await ada.wait_for_reply("Your secret message")
    await submit_secret(ada, secret)
