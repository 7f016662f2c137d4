"""Succession, and holders and owners who leave or link accounts."""

from dataclasses import replace

from shadowpost.bots.handlers import dispatcher
from tests.fakes.platform import extract_code
from tests.support.vault_driver import SECRET, WAIT_SECONDS, VaultDriver, count_messages


async def erase_account(person):
    text = await person.run_command("forget")
    await person.press_button("Yes, erase")
    return text


async def invite_successor(vault, requester, seat_label, successor):
    await successor.run_command("join", extract_code(await vault.navigate(requester, "Succession", seat_label)))
    return await successor.press_button("Accept")


async def test_owner_veto_stops_ownership_request(vault):
    await vault.navigate(vault.bo, "Succession", "Make me the owner")
    await vault.approve(vault.bo, vault.cy)
    assert not vault.stored_blobs
    await vault.owner.press_button("Veto")
    await vault.harness.advance_clock(WAIT_SECONDS)
    assert "Owner: Ada" in await vault.navigate(vault.di)


async def test_k_holders_replace_owner_after_waiting_period(vault):
    await vault.navigate(vault.owner, "Reshare")
    await vault.navigate(vault.di, "Succession", "Make me the owner")
    await vault.navigate(vault.bo, "Succession", "Make me the owner")
    await vault.approve(vault.bo, vault.cy)
    await vault.harness.advance_clock(WAIT_SECONDS - 1)
    assert "Only the vault's owner" in await vault.bo.press_action("vsettings:1")
    await vault.harness.advance_clock(1)
    assert count_messages(vault.owner, "Bo is now the owner, in place of Ada")
    assert not vault.request_ids
    assert "not a member" in await vault.owner.press_action("vsettings:1")
    assert "Resharing: Safe" in await vault.navigate(vault.bo, "Reshare")


async def test_k_holders_move_seat_to_new_account_which_must_show_the_card(vault):
    successor = vault.harness.create_user("Cy", "discord")
    assert "nobody may have two" in await invite_successor(vault, vault.di, "Move seat 2", vault.bo)
    await invite_successor(vault, vault.bo, "Move seat 2", successor)
    assert count_messages(vault.cy, "asks that Cy (#5) on Discord take the seat of card 2, in place of Cy.")
    assert "Only the vault's owner" in await vault.cy.press_action(f"vveto:{vault.request_ids[0]}")
    await vault.approve(vault.bo, vault.di)
    await vault.harness.advance_clock(WAIT_SECONDS)
    assert "not a member" in await vault.cy.press_action("vask:1:1")
    assert "Card 2: Cy on Discord, missing" in await vault.navigate(vault.owner)
    vault.cards[successor] = vault.cards[vault.cy]
    await vault.submit_card(successor)
    assert "missing" not in await vault.navigate(vault.owner)
    await vault.request_and_approve(successor, successor, vault.di)
    await vault.harness.advance_clock(WAIT_SECONDS)
    assert await successor.reveal_secret() == SECRET.encode()


async def test_successor_cannot_approve_when_other_holders_reach_threshold(vault):
    accomplice, (share,) = vault.harness.create_user("Puppet"), await vault.decode_shares(vault.bo)
    forged_cards = await vault.forge_cards(share.set_id)
    await invite_successor(vault, vault.bo, "Move seat 2", accomplice)
    await vault.approve(vault.bo, card=forged_cards[0])
    response = await accomplice.press_action(f"vapprove:{vault.request_ids[0]}")
    await accomplice.fill_form(forged_cards[1])
    await vault.harness.advance_clock(WAIT_SECONDS)
    assert vault.request_states == ["gathering"] and "Only the vault's holders" in response


async def test_current_holder_can_veto_after_successor_approves_with_valid_card(vault):
    successor, (share,) = vault.harness.create_user("New"), await vault.decode_shares(vault.cy)
    await vault.navigate(vault.di, "Give up my seat", "Yes")
    vault.cards[successor] = vault.cards[vault.cy]
    await invite_successor(vault, vault.bo, "Move seat 2", successor)
    await vault.approve(successor, card=await vault.encode_shares([replace(share, body=share.body[::-1])]))
    await vault.approve(vault.bo)
    assert vault.request_states == ["gathering"]
    await vault.approve(successor)
    assert "Vetoed" in await vault.cy.press_button("Veto")


async def test_successor_can_approve_when_other_holders_are_below_threshold(vault):
    successor = vault.harness.create_user("New")
    await vault.navigate(vault.di, "Give up my seat", "Yes")
    vault.cards[successor] = vault.cards[vault.cy]
    await invite_successor(vault, vault.bo, "Move seat 2", successor)
    await vault.approve(vault.bo, successor)
    await vault.harness.advance_clock(WAIT_SECONDS)
    assert "Card 2: New on Telegram, last shown" in await vault.navigate(vault.owner)


async def test_vault_stays_usable_after_owner_and_holder_erase_their_accounts(vault):
    harness = vault.harness
    await vault.request_and_approve(vault.cy, vault.cy)
    await vault.request_and_approve(vault.di, vault.cy)
    approvals = vault.stored_blobs
    assert "Safe" in await erase_account(vault.cy)
    assert vault.is_erased(approvals) and len(vault.request_ids) == 1
    assert count_messages(vault.bo, "The holder of card 2 has left. Warning")
    await erase_account(vault.owner)
    history = await vault.read_history(vault.bo)
    assert "Cy" not in history and "Ada" not in history and "Somebody who has left created" in history
    assert "veto" not in await vault.navigate(vault.bo, "Requests")
    await vault.approve(vault.bo, vault.di)
    await harness.advance_clock(WAIT_SECONDS)
    assert await vault.di.reveal_secret() == SECRET.encode()

    successor = harness.create_user("Heir")
    await invite_successor(vault, vault.di, "Another account as owner", successor)
    await vault.approve(vault.bo, vault.di)
    await harness.advance_clock(WAIT_SECONDS)
    assert "Owner: Heir" in await vault.navigate(successor)
    await vault.navigate(vault.bo, "Give up my seat", "Yes")
    assert "I can ask only 1" in await successor.press_action("vask:1:1")
    await erase_account(successor)
    await erase_account(vault.di)
    assert not harness.query("SELECT 1 FROM vaults UNION ALL SELECT 1 FROM deeds")


async def test_unready_vault_is_deleted_when_owner_erases_their_account(app):
    vault = VaultDriver(app)
    await vault.create_with_holders()
    await vault.deal_cards()
    pending_blobs = vault.stored_blobs
    await erase_account(app.ada)
    assert vault.is_erased(pending_blobs) and count_messages(vault.cy, "it is closed")


async def test_link_is_refused_for_two_holders_of_one_vault(vault):
    assert "two seats in one vault" in await vault.di.link_account(vault.cy)


async def test_linked_or_merged_accounts_count_as_one_seat(vault):
    harness, second_account = vault.harness, vault.harness.create_user("Di")
    await second_account.link_account(vault.di)
    assert count_messages(vault.owner, "Di's account on Telegram was linked")
    vault.cards[second_account] = vault.cards[vault.di]
    await vault.request_and_approve(second_account, vault.di, second_account)
    assert vault.request_states == ["gathering"]

    harness.people[1]["telegram"] = vault.cy.user.id
    await harness.restart()
    assert count_messages(vault.owner, "Bo turns out to have had two seats")
    assert "I know of 2 good cards" in await vault.navigate(vault.cy)
    await vault.approve(vault.bo)
    await harness.advance_clock(WAIT_SECONDS)
    assert await second_account.reveal_secret() == SECRET.encode()


async def test_forged_actions_from_non_member_disclose_and_change_nothing(vault):
    harness, eve = vault.harness, vault.harness.create_user("Eve")
    await vault.owner.create_circle("Club", eve)
    await vault.request_and_approve(vault.di)
    await harness.advance_clock(WAIT_SECONDS)
    await vault.navigate(vault.owner, "Reshare")
    tables = ("vaults", "card_sets", "seats", "requests", "approvals", "deeds", "invitations")

    def dump_tables():
        columns = [
            (table, column)
            for table in tables
            for column in harness.query(f"SELECT name FROM pragma_table_info('{table}')")
        ]
        return [harness.query(f"SELECT {column} FROM {table}") for table, column in columns]

    expected_rows = dump_tables()
    for verb in sorted(verb for verb in dispatcher.BUTTON_HANDLERS if verb.startswith("v") and verb != "vnew"):
        for arguments in ("1", "1:1", "1:2:0"):
            text = await eve.press_action(f"{verb}:{arguments}")
            assert not any(word in text for word in ("Safe", "Di", "next message")), verb
    assert dump_tables() == expected_rows
