"""Opening a vault: approvals, the waiting period, and attempts to bypass them."""

from dataclasses import replace
from unittest.mock import AsyncMock

import pytest

from shadowpost.bots.platforms import base
from shadowpost.core.key_file import KeyFile
from shadowpost.core.keys import NO_KEY
from shadowpost.core.schemes import Scheme
from tests.fakes.platform import FakeUser
from tests.support.service_harness import ServiceHarness
from tests.support.vault_driver import DAY, SECRET, WAIT_SECONDS, VaultDriver, count_messages


async def test_only_requester_gets_secret_after_k_approvals_and_waiting_period(vault):
    harness = vault.harness
    await vault.request_open(vault.di)
    assert all(count_messages(person, "Di on Discord, asks to open it") for person in (vault.owner, *vault.holders))
    reveal_action = f"vreveal:{vault.request_ids[0]}"
    assert "Only the vault's holders" in await vault.owner.press_action(f"vapprove:{vault.request_ids[0]}")
    await vault.approve(vault.bo, vault.bo)
    await harness.advance_clock(WAIT_SECONDS)
    assert vault.request_states == ["gathering"]
    await harness.restart()
    await vault.approve(vault.cy)
    approvals = vault.stored_blobs
    assert vault.get_card_text(vault.cy).encode() not in harness.read_disk_bytes()
    await harness.advance_clock(WAIT_SECONDS - 1)
    assert count_messages(vault.owner, "unless you stop it") == 2
    assert "not been granted" in await vault.di.press_action(reveal_action)
    await harness.advance_clock(1)
    await harness.restart()
    for other in (vault.owner, vault.bo):
        assert "only for the one who asked" in await other.press_action(reveal_action)
    assert await vault.di.reveal_secret() == SECRET.encode()
    assert count_messages(vault.owner, "Di was shown the secret")
    assert "too late" in await vault.owner.press_button("Veto")
    await harness.advance_clock(300)
    assert SECRET not in vault.di.screen_text
    assert vault.is_erased(approvals)
    assert "has ended" in await vault.di.press_action(reveal_action)
    history = await vault.read_history(vault.cy)
    expected_events = [
        "Di was shown",
        "is granted",
        "Cy approved Di's",
        "Di asked to open",
        "Bo confirmed",
        "Ada created",
    ]
    assert sorted(expected_events, key=history.index) == expected_events


async def test_waiver_skips_waiting_period_but_not_approvals(vault):
    await vault.request_open(vault.cy)
    assert "Only the vault's owner" in await vault.cy.press_action(f"vwaive:{vault.request_ids[0]}:1")
    await vault.owner.press_button("Waive")
    await vault.owner.press_button("Yes, waive")
    await vault.approve(vault.bo)
    assert vault.request_states == ["gathering"]
    await vault.approve(vault.di)
    assert vault.request_states == ["granted"]


async def test_exported_shadows_give_the_secret_and_omit_holders_own_text(vault):
    await vault.request_open(vault.cy)
    await vault.owner.press_action(f"vwaive:{vault.request_ids[0]}:1")
    await vault.approve(vault.bo)
    await vault.approve(vault.di, card=f"my private note\n\n{vault.get_card_text(vault.di)}")
    await vault.cy.press_button("Take the shadows")
    text = next(message.file.data for message in reversed(vault.cy.history) if message.file).decode()
    decoded = (await vault.harness.engine.scan_text(text, [NO_KEY])).messages
    assert (await vault.harness.engine.recover_secret([item.share for item in decoded])).secret == SECRET.encode()
    assert "private" not in text and {item.scheme for item in decoded} == {Scheme.DURABLE}


async def test_approvals_count_for_one_request_and_are_erased_by_veto(vault):
    await vault.request_and_approve(vault.bo)
    await vault.request_open(vault.di)
    first_id, _ = vault.request_ids
    assert "already open" in await vault.di.press_action("vask:1:1")
    assert vault.request_states == ["waiting", "gathering"]
    assert "Only the vault's owner" in await vault.cy.press_action(f"vveto:{first_id}")
    approvals = vault.stored_blobs
    await vault.owner.press_action(f"vveto:{first_id}")
    assert vault.is_erased(approvals) and count_messages(vault.cy, "Ada vetoed Bo's request to open the vault")


async def test_approval_form_of_withdrawn_request_approves_no_later_request(vault):
    await vault.request_open(vault.di)
    assert "lets Di open the vault" in await vault.cy.press_action(f"vapprove:{vault.request_ids[0]}")
    await vault.di.press_button("Withdraw the request")
    await vault.di.press_button("Yes, withdraw")
    await vault.request_open(vault.di)
    assert "has ended" in await vault.cy.fill_form(vault.cards[vault.cy])
    assert not vault.stored_blobs


async def test_revoking_a_required_approval_ends_the_request(vault):
    await vault.request_open(vault.di)
    await vault.approve(vault.bo, vault.cy)
    await vault.cy.press_button("Take back")
    assert not vault.stored_blobs and count_messages(vault.di, "an approval that it needed is gone")


async def test_expired_request_erases_its_approvals(vault):
    harness = vault.harness
    for holders, days in [([vault.bo], 7), ([vault.bo, vault.cy], 17)]:
        await vault.request_and_approve(vault.di, *holders)
        await harness.advance_clock(days * DAY - 1)
        approvals = vault.stored_blobs
        await harness.advance_clock(1)
        assert vault.is_erased(approvals) and "has expired" in vault.di.last_message.text


@pytest.mark.parametrize("is_spare_first", [False, True])
async def test_forged_card_is_identified_once_k_valid_cards_are_submitted(vault, is_spare_first):
    (share,) = await vault.decode_shares(vault.bo)
    forged_text = await vault.encode_shares([replace(share, body=share.body[::-1])])
    await vault.request_open(vault.di)
    if is_spare_first:
        await vault.approve(vault.cy, vault.di)
    await vault.approve(vault.bo, card=forged_text)
    if not is_spare_first:
        await vault.approve(vault.cy)
        assert count_messages(vault.owner, "do not agree") and not count_messages(vault.owner, "Bo returned")
        await vault.harness.advance_clock(WAIT_SECONDS)
        assert vault.request_states == ["gathering"]
        await vault.approve(vault.di)
    assert count_messages(vault.owner, "The card that Bo returned is forged") == 1
    assert len(vault.stored_blobs) == 2
    await vault.harness.advance_clock(WAIT_SECONDS)
    assert await vault.di.reveal_secret() == SECRET.encode()


@pytest.mark.parametrize("error_type", [base.TransientError, base.InvalidTokenError])
async def test_waiting_period_starts_when_owner_notification_is_delivered(vault, error_type, monkeypatch):
    harness = vault.harness
    await vault.request_open(vault.di)
    with monkeypatch.context() as patch:
        patch.setattr(harness.service.bots["telegram"], "send_direct_message", AsyncMock(side_effect=error_type))
        await vault.approve(vault.bo, vault.di)
        await harness.advance_clock(8 * DAY)
    assert vault.request_states == ["waiting"]
    await harness.advance_clock(300)
    assert count_messages(vault.owner, "I grant it in 3 days")
    await harness.advance_clock(WAIT_SECONDS - 1)
    assert vault.request_states == ["waiting"]
    await harness.advance_clock(1)
    assert vault.request_states == ["granted"]


async def test_unreachable_owner_is_announced_and_does_not_block_request(vault):
    vault.owner.blocks_direct_messages = True
    await vault.request_and_approve(vault.di)
    assert count_messages(vault.bo, "I could not tell the owner")
    assert "my last message did not reach Ada" in await vault.navigate(vault.owner)
    await vault.harness.advance_clock(WAIT_SECONDS)
    assert await vault.di.reveal_secret() == SECRET.encode()


@pytest.mark.parametrize(("days", "expected_states"), [(5, ["granted"]), (20, [])])
async def test_downtime_extends_waiting_period_but_not_request_deadline(vault, days, expected_states):
    harness = vault.harness
    await vault.request_and_approve(vault.di)
    await harness.advance_clock(DAY)
    await harness.stop()
    harness.now += days * DAY
    await harness.restart()
    await harness.advance_clock(2 * DAY - 1)
    assert vault.request_states == ["waiting"] * len(expected_states)
    assert count_messages(vault.owner, "I was down for 5 days") == len(expected_states)
    await harness.advance_clock(1)
    assert vault.request_states == expected_states


async def test_changed_waiting_period_is_announced_and_affects_only_new_requests(vault):
    await vault.request_and_approve(vault.di)
    await vault.navigate(vault.owner, "Settings", "Wait 1 hour")
    await vault.owner.press_action("vwait:1:0")
    assert count_messages(vault.bo, "waiting period of later requests") == 1
    await vault.request_and_approve(vault.cy)
    await vault.harness.advance_clock(3600)
    assert vault.request_states == ["waiting", "granted"]


async def test_ordinary_recovery_never_opens_a_vault(vault):
    harness = vault.harness
    key = KeyFile.parse(await vault.owner.export_key_file()).key
    old_shadows = [await vault.decode_shares(holder) for holder in vault.holders]
    await vault.navigate(vault.owner, "Reshare")
    await vault.deal_cards()
    await vault.confirm_cards()
    await vault.request_open(vault.di)
    assert "approved nothing" in await vault.cy.send_text(vault.get_card_text(vault.cy))
    assert vault.cy.last_message.buttons[0].label == "Requests"
    for shadows in (old_shadows, [await vault.decode_shares(holder) for holder in vault.holders]):
        for sealing in [(NO_KEY, Scheme.DURABLE), (key, Scheme.DURABLE), (key, Scheme.COMPACT)]:
            texts = [await vault.encode_shares(shares, *sealing) for shares in shadows]
            for text in texts:
                await harness.post_as_user(harness.channels[0], text)
            await vault.owner.send_text(*texts, is_forwarded=True)
            await vault.bo.upload_file("cards.txt", "\n\n".join(texts).encode())
            response = await vault.owner.run_command("post", "\n\n".join(texts))
            assert ("do not post" if sealing[0] is NO_KEY else "only through /vault") in response
            assert not vault.stored_blobs and not harness.query("SELECT 1 FROM sends")
    assert "Thinking of" not in vault.owner.screen_text
    assert count_messages(vault.di, "Bo brought me a card that is not theirs") == 1
    assert not any(person.find_button("Reveal") or person.find_button("Collect") for person in (vault.owner, vault.bo))


async def test_new_installation_recovers_secret_from_k_cards(vault, tmp_path):
    new_harness = ServiceHarness(tmp_path / "fresh")
    recipient, other = new_harness.add_member("Heir", "discord"), new_harness.add_member("Other")
    await new_harness.start()
    try:
        await recipient.press_action("keyless")
        assert "1 of 2 shadows of a secret with no key" in await recipient.fill_form(vault.cards[vault.bo])
        await new_harness.restart()
        await recipient.send_text(vault.get_card_text(vault.di))
        assert "no longer hold" in await other.press_action(recipient.find_button("Reveal")[0])
        assert await recipient.reveal_secret() == SECRET.encode()
    finally:
        await new_harness.stop()


async def test_ordinary_recovery_accepts_cards_of_a_closed_vault(vault):
    await vault.navigate(vault.owner, "Settings", "Close the vault", "Yes, close")
    assert count_messages(vault.cy, "Ada has closed it")
    await vault.cy.press_action("keyless")
    await vault.cy.send_text(vault.get_card_text(vault.bo), vault.get_card_text(vault.cy))
    assert await vault.cy.reveal_secret() == SECRET.encode()


async def test_restart_after_every_action_loses_no_state(app, monkeypatch):
    dispatch_events = FakeUser.dispatch_events

    async def dispatch_and_restart(*events, **options):
        text = await dispatch_events(*events, **options)
        await app.restart()
        return text

    monkeypatch.setattr(FakeUser, "dispatch_events", dispatch_and_restart)
    vault = await VaultDriver(app).create_ready_vault()
    await vault.request_and_approve(vault.di)
    await app.advance_clock(WAIT_SECONDS)
    assert await vault.di.reveal_secret() == SECRET.encode()


async def test_machine_suspension_extends_waiting_period(vault, monkeypatch):
    await vault.request_and_approve(vault.di)
    offset = vault.harness.service.context.clock_offset + WAIT_SECONDS
    monkeypatch.setattr("shadowpost.bots.jobs.vault_timers.measure_clock_offset", lambda: offset)
    await vault.harness.advance_clock(WAIT_SECONDS)
    assert vault.request_states == ["waiting"] and count_messages(vault.owner, "I was down for 3 days")
    await vault.harness.advance_clock(WAIT_SECONDS)
    assert vault.request_states == ["granted"]
