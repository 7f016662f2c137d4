"""An unopened secret is fetched from its posts, and nothing that it depends on expires without a warning."""

import random

import pytest

from shadowpost.bots.platforms.base import ContentRejectedError
from shadowpost.bots.services import membership
from shadowpost.bots.store import share_groups
from tests.fakes.platform import extract_code
from tests.support.vault_driver import DAY, VaultDriver, count_messages

SECRET = b"still there"
SENDER_WARNING = "is still waiting to be opened"
UNPOSTED_WARNING = "I erase the shadows that are not posted"


async def start_installation(harness, carriers, recipient_platform="discord"):
    """Add Ada on Telegram, and a route for each of `carriers`: a carry-only bot's platform, or "main" for hers."""
    harness.ada, harness.bo = harness.add_member("Ada", operator=True), harness.add_member("Bo", recipient_platform)
    for index, carrier in enumerate(carriers):
        platform, bot = ("telegram", "telegram") if carrier == "main" else (carrier, f"carrier{index}")
        if carrier != "main":
            harness.add_bot(bot, platform, roles=["carry"])
        harness.routes.append(
            {"carrier": bot, "channel": harness.add_channel("room", platform).channel.id, "topic": "music"}
        )
    await harness.start()
    return harness.ada, harness.bo


async def count_stored_shadows(harness):
    assert not harness.query("SELECT 1 FROM shadows WHERE messages IS NOT NULL AND state = 'posted'")
    stored = [
        await share_groups.get_group(harness.service.context.store.reader, id_)
        for id_ in harness.query("SELECT id FROM piles")
    ]
    return sum(item.group.shadow_count for item in stored)


def forbid_forwarding(harness):
    for channel in harness.platforms.channels.values():
        channel.absent_bots = {bot["name"] for bot in harness.bots}


@pytest.mark.parametrize("secret", [SECRET, random.Random(1).randbytes(400)], ids=["short", "long"])
@pytest.mark.parametrize(
    ("carriers", "recipient_platform", "expected_count"),
    [
        (["discord"] * 3, "telegram", 0),
        (["main"] * 3, "telegram", 0),
        (["main", "telegram", "telegram"], "telegram", 1),
        (["telegram", "telegram", "discord"], "discord", 1),
        (["main"] * 3, "discord", 2),
        (["telegram"] * 3, "telegram", 2),
    ],
)
async def test_read_back_stores_shares_only_for_unfetchable_posts(
    harness, carriers, recipient_platform, expected_count, secret
):
    ada, bo = await start_installation(harness, carriers, recipient_platform)
    await ada.send_secret(secret)
    assert await count_stored_shadows(harness) == expected_count
    assert count_messages(bo, "enough of its shadows are up") == 1
    for days in 6, 1, 23:
        await harness.advance_clock(days * DAY)
    assert await count_stored_shadows(harness) == 0
    await bo.run_command("inbox")
    assert await bo.collect_secret() == secret


async def test_read_back_drops_share_when_later_post_is_fetchable(harness):
    ada, bo = await start_installation(harness, ["telegram", "telegram", "discord"])
    harness.platforms.unavailable.add("discord")
    await ada.send_secret(SECRET)
    assert await count_stored_shadows(harness) == 2
    harness.platforms.unavailable.clear()
    await harness.advance_clock(60)
    assert await count_stored_shadows(harness) == 1
    assert count_messages(bo, "enough of its shadows are up") == 1


async def test_read_back_stores_shares_for_protected_channel(harness):
    ada, bo = await start_installation(harness, ["main"] * 3, "telegram")
    for channel in harness.platforms.channels.values():
        channel.is_protected = True
    await ada.send_secret(SECRET)
    assert await bo.collect_secret() == SECRET


async def test_inbox_does_not_report_deleted_posts_as_present(app):
    await app.ada.send_secret(SECRET)
    app.posts.clear()
    text = await app.bo.run_command("inbox")
    assert "a secret from Ada" in text and "are up" not in text


@pytest.mark.parametrize("downtime_days", [0, 30])
async def test_sender_is_warned_before_required_unposted_shadows_expire(app, downtime_days):
    app.platforms.inject_fault("create_post", ContentRejectedError(), times=2)
    await app.ada.send_secret(SECRET)
    await app.advance_clock(6 * DAY - 1)
    assert not count_messages(app.ada, UNPOSTED_WARNING)
    await app.advance_clock(1 + downtime_days * DAY)
    assert count_messages(app.ada, UNPOSTED_WARNING) == 1
    await app.advance_clock(DAY - 1)
    await app.ada.press_button("Details")
    await app.ada.press_button("Try the rest again")
    assert await app.bo.collect_secret() == SECRET


async def test_redundant_shadow_expires_without_warning(app):
    app.platforms.inject_fault("create_post", ContentRejectedError(), times=1)
    await app.ada.send_secret(SECRET)
    await app.advance_clock(7 * DAY)
    assert not count_messages(app.ada, UNPOSTED_WARNING)
    assert not app.query("SELECT 1 FROM shadows WHERE messages IS NOT NULL")


async def test_new_invitation_delivers_after_first_expires(app, platform):
    code = extract_code(await app.ada.send_secret(SECRET, "One person"))
    await app.advance_clock(6 * DAY)
    assert count_messages(app.ada, "The invitation expires on 22 Jan 08:00 UTC") == 1
    await app.advance_clock(20 * DAY)
    eve = app.create_user("Eve", platform)
    assert "expired" in await eve.run_command("join", code)
    await eve.run_command("join", extract_code(await app.ada.press_button("New invitation")))
    assert await eve.reveal_secret() == SECRET


async def test_new_invitation_warns_when_send_is_not_collectable(app):
    assert "cannot collect" not in await app.ada.send_secret(SECRET, "One person")
    for days in 89, 1:
        await app.advance_clock(days * DAY)
    assert "I cannot collect its shadows for them" in await app.ada.press_button("New invitation")


async def test_collect_tolerates_deletion_and_outage_and_reports_failure_once(harness):
    ada, bo = await start_installation(harness, ["discord"] * 3, "telegram")
    await ada.send_secret(SECRET)
    del harness.posts[0]
    harness.platforms.unavailable.add("discord")
    assert "a platform did not answer" in await bo.press_button("Collect")
    harness.platforms.unavailable.clear()
    assert "That is enough" in await bo.press_button("Try again")
    await harness.advance_clock(3600)
    assert harness.count_stored_rows() == 0
    del harness.posts[0]
    for _ in range(2):
        assert "only 1 of the 2 shadows" in await bo.press_button("Collect")
    assert count_messages(ada, "Bo could not collect your secret") == 1


async def test_collect_and_extend_reject_non_member(app):
    await app.ada.send_secret(SECRET, "One person")
    for action, expected in ("fetch", "no longer hold"), ("extend", "no record"):
        assert expected in await app.bo.press_action(f"{action}:1")


async def test_share_expiry_warns_sender_and_recipient_and_can_be_extended(harness):
    ada, bo = await start_installation(harness, ["telegram"] * 3)
    await ada.send_secret(SECRET)
    forbid_forwarding(harness)
    await harness.advance_clock(6 * DAY - 1)
    assert not count_messages(ada, SENDER_WARNING)
    await harness.advance_clock(1)
    assert all(count_messages(person, "On 22 Jan 08:00 UTC I erase the shadows") == 1 for person in (ada, bo))
    await ada.press_button("Keep it longer")
    await harness.advance_clock(6 * DAY)
    assert count_messages(ada, SENDER_WARNING) == 2
    assert await bo.collect_secret() == SECRET
    await harness.advance_clock(100 * DAY)
    assert count_messages(ada, SENDER_WARNING) == 2 and harness.count_stored_rows() == 0


async def test_downtime_does_not_shorten_warning_period(harness):
    ada, _ = await start_installation(harness, ["telegram"] * 3)
    await ada.send_secret(SECRET)
    await harness.stop()
    harness.now += 30 * DAY
    await harness.restart()
    await harness.advance_clock(DAY - 1)
    assert count_messages(ada, SENDER_WARNING) == 1 and await count_stored_shadows(harness) == 2
    await harness.advance_clock(1)
    assert await count_stored_shadows(harness) == 0


async def test_corrupt_row_does_not_block_warnings_or_expiry(harness):
    ada, _ = await start_installation(harness, ["telegram"] * 3)
    for _ in range(2):
        await ada.send_secret(SECRET)
    async with harness.service.context.store.transaction() as db:
        await db.update_row("piles", 1, found=b"damaged")
    for days in 6, 1:
        await harness.advance_clock(days * DAY)
    assert count_messages(ada, SENDER_WARNING) == 1 and harness.count_stored_rows() == 0


async def test_sender_is_warned_before_send_record_expires(harness):
    ada, bo = await start_installation(harness, ["discord"] * 3)
    await ada.send_secret(SECRET)
    await harness.advance_clock(88 * DAY)
    assert not count_messages(ada, SENDER_WARNING)
    await harness.advance_clock(DAY)
    assert count_messages(ada, "I erase my record of it") == 1
    await ada.press_button("Keep it longer")
    await harness.advance_clock(30 * DAY)
    assert await bo.collect_secret() == SECRET


async def test_user_is_warned_before_submitted_shadows_expire(app):
    await app.ada.create_draft(SECRET)
    await app.ada.press_button("Give me the shadows")
    await app.bo.send_text(*(message.text for message in app.ada.history if message.text.startswith("Talking of")))
    await app.advance_clock(6 * DAY)
    assert "On 22 Jan 08:00 UTC I erase the shadows that you brought" in app.bo.last_message.text
    await app.bo.press_button("Inbox")
    assert await app.bo.reveal_secret() == SECRET


async def test_user_is_warned_before_copies_of_deleted_posts_expire(app):
    await app.ada.send_secret(SECRET)
    await app.bo.forward_posts(*app.posts)
    app.posts.clear()
    await app.advance_clock(6 * DAY)
    assert count_messages(app.bo, "I erase the shadows that you brought") == 1


async def test_shares_are_kept_for_blocked_recipient_after_others_open(harness):
    ada, bo = await start_installation(harness, ["telegram"] * 3)
    cy = harness.create_user("Cy", "discord")
    await ada.create_circle("Club", bo, cy)
    await ada.send_secret(SECRET, "Club")
    forbid_forwarding(harness)
    async with harness.service.context.store.transaction() as db:
        await membership.block_user(db, cy.user)
    assert await bo.collect_secret() == SECRET
    await harness.advance_clock(DAY)
    async with harness.service.context.store.transaction() as db:
        await membership.unblock_user(db, cy.user)
    assert await cy.collect_secret() == SECRET


async def test_holders_and_owner_are_warned_before_unconfirmed_cards_expire(app):
    driver = VaultDriver(app)
    await driver.create_with_holders()
    await driver.deal_cards()
    await driver.confirm_cards(driver.bo, driver.cy)
    await app.advance_clock(6 * DAY)
    assert [count_messages(person, "unless confirmed by Di") for person in (app.ada, *driver.holders)] == [1, 0, 0, 1]


async def test_privacy_states_when_secret_can_be_recovered_and_retention(app):
    text = await app.ada.run_command("privacy")
    assert "could put it together" in text and "Never the secret itself" not in text
    assert all(period in text for period in ("1 hour for a draft", "or for 7 days", "for 90 days"))
