"""The labels that distinguish dealings, and the notifications of when an old card may be destroyed."""

from bs4 import BeautifulSoup

from tests.support.vault_driver import DAY, WAIT_SECONDS, count_messages


def get_card_labels(holder):
    file = next(message.file for message in reversed(holder.history) if message.file)
    return file.name, BeautifulSoup(file.data, "lxml").h1.text


async def test_card_file_name_and_heading_give_dealing_number_and_date(vault):
    assert get_card_labels(vault.bo) == (
        "safe-card-1-dealing-1-2027-01-15.html",
        "Card 1 of 3: Safe (dealing 1 of 15 Jan 2027 08:00 UTC)",
    )
    await vault.navigate(vault.owner, "Reshare")
    await vault.deal_cards()
    await vault.navigate(vault.owner, "Void", "Yes, void")
    assert count_messages(vault.bo, "They say “dealing 2 of 15 Jan 2027 08:00 UTC”")
    await vault.harness.advance_clock(DAY)
    await vault.deal_cards()
    old_card = vault.cards[vault.bo]
    await vault.confirm_cards()
    assert get_card_labels(vault.bo) == (
        "safe-card-1-dealing-3-2027-01-16.html",
        "Card 1 of 3: Safe (dealing 3 of 16 Jan 2027 08:00 UTC)",
    )
    assert "cards of dealing 3 of 16 Jan 2027" in await vault.navigate(vault.bo)
    assert "I need your card of dealing 3" in await vault.submit_card(vault.bo, old_card)


async def test_reshare_with_new_secret_tells_holders_to_keep_old_cards(vault):
    await vault.navigate(vault.owner, "Reshare")
    await vault.deal_cards("another secret")
    await vault.confirm_cards()
    assert count_messages(vault.bo, "may hold another secret than the old ones. Keep your old card")
    assert not count_messages(vault.bo, "Destroy your old card")


async def test_former_holder_is_notified_once_when_their_card_is_replaced(vault):
    assert "Keep your card" in await vault.navigate(vault.di, "Give up my seat", "Yes")
    await vault.harness.restart()
    await vault.navigate(vault.owner, "Reshare", "Keep the same secret")
    await vault.approve(vault.bo, vault.cy)
    await vault.harness.advance_clock(WAIT_SECONDS)
    await vault.owner.press_button("Deal the new cards")
    await vault.confirm_cards(vault.bo)
    assert not count_messages(vault.di, "Destroy")
    await vault.confirm_cards(vault.cy)
    assert (
        "“dealing 2 of" in vault.di.last_message.text
        and "same secret. Destroy your old card" in vault.di.last_message.text
    )
    await vault.navigate(vault.owner, "Settings", "Close the vault", "Yes")
    assert not count_messages(vault.di, "has closed it")


async def test_former_holder_is_notified_when_vault_closes(vault):
    await vault.navigate(vault.di, "Give up my seat", "Yes")
    await vault.navigate(vault.owner, "Settings", "Close the vault", "Yes")
    assert count_messages(vault.di, "Ada has closed it. Its cards still hold the secret")
