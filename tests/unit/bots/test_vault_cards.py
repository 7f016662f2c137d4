"""Creating a vault, drills and resharing."""

import hashlib
import random
from dataclasses import replace

import pytest

from shadowpost.core.key_file import KeyFile
from shadowpost.core.keys import NO_KEY
from shadowpost.core.schemes import Scheme
from tests.support.vault_driver import BAG, DAY, SECRET, WAIT_SECONDS, VaultDriver, count_messages


async def split_to_text(harness, k=2, n=3, key=NO_KEY, scheme=Scheme.DURABLE):
    shadows = await harness.engine.split_secret(SECRET.encode(), k, [BAG] * n, key, scheme=scheme)
    return "\n\n".join(message for shadow in shadows for message in shadow.messages)


async def test_vault_is_ready_and_stores_no_card_once_all_holders_confirm(app):
    vault = VaultDriver(app)
    await vault.create_with_holders()
    await vault.cy.press_button("cooking")
    await vault.deal_cards()
    pending_blobs = vault.stored_blobs
    assert len(pending_blobs) == 3
    assert SECRET not in app.ada.screen_text
    await vault.confirm_cards(vault.bo, vault.cy)
    assert "Thinking of cooking" in vault.get_card_text(vault.cy)
    assert vault.is_erased(pending_blobs[:2])
    assert "not ready" in await vault.bo.press_action("vask:1:1")

    await app.restart()
    await vault.download_card(vault.di)
    await vault.di.press_button("Another topic")
    await vault.di.press_button("books")
    pending_blobs += vault.stored_blobs
    await vault.confirm_cards(vault.di)
    assert "Thinking of books" in vault.get_card_text(vault.di)
    for person in (app.ada, *vault.holders):
        assert count_messages(person, "the vault is ready") == 1
        assert count_messages(person, "Any 2 holders can always recover the secret offline")
    assert "I keep no copy" in await vault.bo.press_action("vcard:1")

    await app.advance_clock(300)
    assert not [message for holder in vault.holders for message, _ in holder.screen.values() if message.file]
    assert vault.is_erased(pending_blobs)
    tables = app.query("SELECT name FROM sqlite_master WHERE type = 'table'")
    columns = [
        (table, column) for table in tables for column in app.query(f"SELECT name FROM pragma_table_info('{table}')")
    ]
    blob_tables = {
        table for table, column in columns if app.query(f"SELECT 1 FROM {table} WHERE typeof(\"{column}\") = 'blob'")
    }
    assert blob_tables == {"installation", "keys"}
    bodies = [share.body for holder in vault.holders for share in await vault.decode_shares(holder)]
    for value in [SECRET.encode(), *bodies, *(hashlib.sha256(body).digest() for body in bodies)]:
        assert value not in app.read_disk_bytes() and value.hex().encode() not in app.read_disk_bytes()


async def test_confirmation_accepts_only_holders_own_complete_saved_card(app):
    vault = VaultDriver(app)
    await vault.create_with_holders()
    secret = random.Random(1).randbytes(256)
    assert "up to 256 bytes" in await vault.deal_cards(secret + b"!")
    await vault.deal_cards(secret)
    for holder in vault.holders:
        await vault.download_card(holder)
    card_text = vault.get_card_text(vault.cy)
    altered_text = await vault.encode_shares(
        [replace(share, body=share.body[::-1]) for share in await vault.decode_shares(vault.cy)]
    )
    await vault.cy.press_button("Return my copy")
    for text, expected_error in [
        (altered_text, "not the card that I gave you"),
        ("Hello there", "cannot read a card"),
        (card_text.rpartition("\n\n")[0], "Your card has 4 paragraphs, and I can read only 3"),
        (vault.get_card_text(vault.bo), "That is card 1, and yours is card 2"),
        (await split_to_text(app), "another secret"),
    ]:
        assert expected_error in await vault.cy.send_text(text)
    assert "A forward does not show" in await vault.cy.send_text(card_text, is_forwarded=True)
    assert "Confirmed" in await vault.cy.send_text(card_text)
    assert "Thinking of" not in vault.cy.screen_text
    assert "not yours" in await vault.cy.press_action("vcard:1")
    assert "Confirmed" in await vault.bo.upload_file("card.html", vault.cards[vault.bo])
    await vault.confirm_cards(vault.di)
    await vault.request_and_approve(vault.di)
    await app.advance_clock(WAIT_SECONDS)
    assert await vault.di.reveal_secret() == secret


async def test_invitation_gives_no_second_seat_and_cannot_link_an_account(app):
    vault = VaultDriver(app)
    await vault.create_with_holders()
    code = await vault.create_invitation()
    await vault.bo.run_command("join", code)
    assert "nobody may have two" in await vault.bo.press_button("Accept")
    assert "wrong, used or expired" in await app.create_user("Mal", "discord").press_action(f"link:{code}")


async def test_dealing_is_refused_if_a_holder_joined_after_the_form_opened(app):
    vault, eve = VaultDriver(app), app.create_user("Eve")
    await vault.create_with_holders()
    code = await vault.create_invitation()
    await vault.navigate(app.ada, "Choose the holders", "Give the secret")
    await eve.send_text(code)
    await eve.press_button("Accept")
    assert "I dealt nothing" in await app.ada.fill_form(SECRET)
    assert not vault.stored_blobs


async def test_declined_invitation_notifies_the_inviter(app):
    vault, eve = VaultDriver(app), app.create_user("Eve")
    await vault.create_with_holders()
    await eve.run_command("join", await vault.create_invitation())
    await eve.press_button("Decline")
    assert count_messages(app.ada, "Eve on Telegram declined")


async def test_dealing_revokes_unused_invitations(app):
    vault, eve = VaultDriver(app), app.create_user("Eve")
    await vault.create_with_holders()
    unused_code = await vault.create_invitation()
    await vault.deal_cards()
    assert "wrong, used or expired" in await eve.run_command("join", unused_code)


async def test_removed_holder_cannot_see_the_vault(app):
    vault, eve = VaultDriver(app), app.create_user("Eve")
    await vault.create_with_holders()
    await vault.add_holder(eve)
    await vault.navigate(app.ada, "Choose the holders", "Remove a holder", "Eve")
    assert "not a member" in await eve.press_action("vault:1")


async def test_unconfirmed_cards_are_erased_at_deadline_and_can_be_dealt_again(app):
    vault = VaultDriver(app)
    await vault.create_with_holders()
    await vault.deal_cards()
    await vault.confirm_cards(vault.bo, vault.cy)
    void_card, pending_blobs = vault.cards[vault.bo], vault.stored_blobs
    await app.advance_clock(7 * DAY)
    assert vault.is_erased(pending_blobs)
    assert count_messages(vault.bo, "not all were confirmed in time. The void cards still hold their secret")
    assert "Di did not confirm in time" in await vault.read_history(app.ada)
    await vault.navigate(app.ada, "Choose the holders", "Remove a holder", "Di")
    assert "With no spare card" in await app.ada.press_button("Hold a card myself") + app.ada.history[-2].text
    await vault.deal_cards()
    await vault.navigate(vault.bo, "Return my copy")
    assert "another dealing" in await vault.bo.fill_form(void_card)
    await vault.navigate(vault.cy, "Give up my seat", "Yes")
    assert not vault.stored_blobs
    assert "2 holders so far" in await vault.navigate(app.ada, "Choose the holders")


async def test_import_requires_one_durable_keyless_shadow_per_holder(app):
    vault = VaultDriver(app)
    await vault.create_with_holders()
    key = KeyFile.parse(await app.ada.export_key_file()).key
    for text, expected_error in [
        (await split_to_text(app, key=key), "durable shadows with no key"),
        (await split_to_text(app, scheme=Scheme.COMPACT), "durable shadows with no key"),
        (await split_to_text(app, n=4), "I can read 4 shadows"),
        (await split_to_text(app, k=3), "is to be 2 of 3"),
    ]:
        assert expected_error in await vault.deal_cards(text, "Hand in")


async def test_imported_shadows_then_open_only_through_the_vault(app):
    vault = VaultDriver(app)
    await vault.create_with_holders()
    text = await split_to_text(app)
    await app.ada.run_command("inbox")
    await app.ada.press_button("Recover without a key")
    await app.ada.send_text(text)
    reveal_action, *_ = app.ada.find_button("Reveal")
    assert "Dealt 3 cards" in await vault.deal_cards(text, "Hand in")
    await vault.confirm_cards()
    assert "no longer hold" in await app.ada.press_action(reveal_action)
    await vault.request_and_approve(vault.bo)
    await app.advance_clock(WAIT_SECONDS)
    assert await vault.bo.reveal_secret() == SECRET.encode()
    await vault.navigate(app.ada, "Reshare")
    assert "had those shadows before" in await vault.deal_cards(text, "Hand in")


@pytest.mark.parametrize("k", [2, 3])
async def test_import_rejects_shadows_of_different_secrets(app, k):
    vault = VaultDriver(app)
    await vault.create_with_holders()
    await app.ada.press_action(f"vk:1:{k}")
    first, second, _ = (await split_to_text(app, k=k)).split("\n\n")
    (decoded,) = (await app.engine.scan_text(first, [NO_KEY])).messages
    *_, forged_text = await vault.forge_cards(decoded.share.set_id)
    assert "not all of one secret" in await vault.deal_cards("\n\n".join([first, second, forged_text]), "Hand in")
    assert not vault.stored_blobs


async def test_regular_drill_excludes_downtime_and_reports_missing_cards(vault):
    harness, members = vault.harness, (vault.owner, *vault.holders)
    await harness.advance_clock(181 * DAY)
    assert not count_messages(vault.bo, "drill began")
    vault.di.blocks_direct_messages = True
    await harness.advance_clock(DAY)
    for holder in (vault.bo, vault.cy):
        await holder.press_button("Show my card")
        assert "is good" in await holder.fill_form(vault.cards[holder])
        assert not vault.stored_blobs
    vault.di.blocks_direct_messages = False
    await harness.stop()
    harness.now += 30 * DAY
    await harness.restart()
    await harness.advance_clock(7 * DAY)
    assert [count_messages(holder, "still waiting for you") for holder in vault.holders] == [0, 0, 1]
    await harness.advance_clock(7 * DAY)
    assert all(count_messages(person, "2 of 3 cards are good. Not shown by Di.\nWarning") for person in members)
    assert count_messages(vault.bo, "drill began") == 1


async def test_manual_drill_ends_once_every_card_is_shown_and_clears_missing_cards(vault):
    await vault.navigate(vault.di, "I have lost it")
    await vault.navigate(vault.cy, "Begin a drill")
    assert "already under way" in await vault.owner.press_action("vdrill:1")
    for holder in vault.holders:
        await vault.submit_card(holder)
    assert vault.owner.last_message.text.endswith("3 of 3 cards are good.")


async def test_lost_cards_below_threshold_warn_the_owner(vault):
    await vault.navigate(vault.bo, "I have lost it")
    await vault.navigate(vault.cy, "I have lost it")
    assert "That is too few" in vault.owner.last_message.text


async def test_disabled_regular_drill_never_starts(vault):
    await vault.navigate(vault.owner, "Settings", "No regular drill")
    await vault.harness.advance_clock(400 * DAY)
    assert not count_messages(vault.bo, "drill began")


async def test_old_cards_stay_valid_until_reshare_is_fully_confirmed(vault):
    harness, eve, old_cards = vault.harness, vault.harness.create_user("Eve"), dict(vault.cards)
    assert "Any 2 old cards still open the old secret" in await vault.navigate(vault.owner, "Reshare")
    await vault.navigate(vault.owner, "Choose the holders", "Remove a holder", "Di")
    await vault.add_holder(eve)
    await vault.navigate(vault.owner, "Choose the holders", "Change how many", "3 of 3")
    await vault.deal_cards("a new secret")
    await vault.confirm_cards(vault.bo, eve)
    assert "once the vault's new cards" in await eve.press_action("vask:1:1")

    await vault.request_open(vault.di)
    assert "another dealing" in await vault.approve(vault.bo)
    await vault.approve(vault.bo, card=old_cards[vault.bo])
    await vault.approve(vault.di)
    await harness.advance_clock(WAIT_SECONDS)
    assert await vault.di.reveal_secret() == SECRET.encode()

    await vault.request_open(vault.di)
    await vault.approve(vault.di)
    await vault.confirm_cards(vault.cy)
    assert count_messages(vault.di, "because the cards were replaced") and count_messages(
        vault.di, "no longer a holder"
    )
    assert not vault.stored_blobs
    assert "not a member" in await vault.di.press_action("vask:1:1")
    await vault.request_and_approve(eve, vault.bo, vault.cy, eve)
    await harness.advance_clock(WAIT_SECONDS)
    assert await eve.reveal_secret() == b"a new secret"


async def test_same_secret_reshare_needs_approval_of_current_plan_and_hides_secret(vault):
    harness = vault.harness
    await vault.navigate(vault.owner, "Reshare", "Keep the same secret")
    assert "would then take 2 of 3.\nHolders who stay: Bo, Cy and Di.\nNobody" in vault.bo.last_message.text
    await vault.approve(vault.bo, vault.cy)
    await harness.advance_clock(WAIT_SECONDS)
    deal_action, *_ = vault.owner.find_button("Deal the new cards")
    await vault.navigate(vault.owner, "Choose the holders", "Hold a card myself")
    assert "has ended" in await vault.owner.press_action(deal_action)
    assert not vault.stored_blobs

    await vault.navigate(vault.owner, "Choose the holders", "Keep the same secret")
    await vault.approve(vault.bo, vault.di)
    await harness.advance_clock(WAIT_SECONDS)
    assert "only for the one who asked" in await vault.owner.press_action(f"vreveal:{vault.request_ids[0]}")
    assert "Dealt 4 cards" in await vault.owner.press_button("Deal the new cards")
    assert not vault.request_ids
    await vault.confirm_cards(vault.owner, *vault.holders)
    assert not any(
        SECRET in message.text + message.verbatim
        for person in harness.platforms.users.values()
        for message in person.history
    )
    await vault.request_and_approve(vault.owner, vault.owner, vault.cy)
    await harness.advance_clock(WAIT_SECONDS)
    assert await vault.owner.reveal_secret() == SECRET.encode()


async def test_request_text_distinguishes_account_named_like_the_owner(vault):
    impostor = vault.harness.create_user("Ad\N{CYRILLIC SMALL LETTER A}")
    await vault.navigate(vault.owner, "Reshare", "Remove a holder", "Di")
    await vault.add_holder(impostor)
    await vault.navigate(vault.owner, "Choose the holders", "Keep the same secret")
    assert count_messages(vault.bo, "The owner, Ada on Telegram, asks to deal")
    assert count_messages(
        vault.bo, f"no card now: {impostor.user.name}.\nHolders who stay: Bo and Cy.\nHolders who get no new card: Di."
    )
    await vault.deal_cards()
    await vault.confirm_cards(vault.bo, vault.cy, impostor)
    await vault.request_open(impostor)
    assert count_messages(vault.bo, f"The holder of card 3, {impostor.user.name} on Telegram, asks to open it")


async def test_messages_fit_32_holders_and_keep_names_literal(app):
    vault = VaultDriver(app, "{who} <b>{0} %s")
    vault.holders = [app.create_user("{whom}" + "😀" * 26, "discord") for _ in range(32)]
    await vault.create_with_holders()
    assert "at most 32" in await vault.navigate(app.ada, "Choose the holders", "Invite a holder")
    await vault.deal_cards()
    await vault.confirm_cards(vault.holders[0])
    assert b"<b>{0}" not in vault.cards[vault.holders[0]]
    assert "Vault {who} <b>{0} %s: Ada dealt 32 cards" in vault.holders[1].screen_text
    assert f"{vault.holders[0].user.name} (#3) confirmed card 1" in await vault.navigate(app.ada, "History")
