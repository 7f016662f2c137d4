"""Prompts time out, and a vault's secret is confirmed before it is dealt."""

import pytest

from shadowpost.bots.services.vaults import drafts
from shadowpost.bots.store.prompts import TIMEOUT_SECONDS
from shadowpost.core.keys import NO_KEY
from shadowpost.core.schemes import Scheme
from tests.support.vault_driver import BAG, SECRET, WAIT_SECONDS, VaultDriver, count_messages

HOUR_SECONDS = 3600


@pytest.mark.parametrize("delay", [TIMEOUT_SECONDS, 23 * HOUR_SECONDS])
async def test_late_message_does_not_become_reshare_secret(vault, delay):
    await vault.navigate(vault.owner, "Reshare", "Give the secret")
    await vault.harness.advance_clock(delay)
    assert "timed out after 10 minutes" in await vault.owner.send_text("hello?")
    assert not vault.stored_blobs and not vault.owner.find_button("Yes, deal")
    assert "hello?" not in vault.owner.screen_text
    await vault.owner.press_button("Ask me again")
    await vault.harness.advance_clock(TIMEOUT_SECONDS - 1)
    assert "Deal the cards of Safe?" in await vault.owner.send_text("intended")


@pytest.mark.parametrize("content", ["a late secret", b"\xff\x00\xfe binary"])
@pytest.mark.parametrize("action", ["to:1:0:0", "newcircle", "vnew", "shadows"])
async def test_timed_out_prompt_ignores_answer(app, action, content):
    await app.ada.press_action(action)
    await app.advance_clock(TIMEOUT_SECONDS)
    assert "timed out" in await app.ada.fill_form(content)
    assert app.query("SELECT name FROM circles UNION ALL SELECT name FROM vaults") == ["Home"]
    assert not app.query("SELECT 1 FROM sends UNION ALL SELECT 1 FROM prompts")


async def test_shadows_and_codes_work_after_prompt_timeout(app):
    await app.bo.send_secret("theirs")
    await app.bo.create_circle("Club")
    code = await app.bo.create_invitation("Club")
    for text, expected in ("\n".join(post.text for post in app.posts), "That is enough"), (code, "You have joined"):
        await app.ada.press_action("to:1:0:0")
        await app.advance_clock(HOUR_SECONDS)
        assert expected in await app.ada.send_text(text)


async def test_cards_are_not_dealt_until_owner_confirms(vault):
    await vault.navigate(vault.owner, "Reshare", "Give the secret")
    question = await vault.owner.send_text("hello?")
    assert "6 bytes" in question and "REPLACES" in question and "Bo, Cy and Di" in question
    assert count_messages(vault.bo, "dealt 3 cards") == 1
    assert "not been dealt yet" in await vault.bo.press_action("vcard:4")
    draft_cards = vault.stored_blobs
    await vault.owner.press_button("Show me the secret")
    assert vault.owner.last_message.verbatim == "hello?"
    confirm_action = vault.owner.find_button("Yes, deal")[0]
    for verb in "vdeal", "vcheck", "vdiscard":
        assert "Only the vault's owner" in await vault.bo.press_action(confirm_action.replace("vdeal", verb))
    assert "Nothing was dealt" in await vault.owner.press_button("Cancel")
    assert vault.is_erased(draft_cards)
    assert "dealt nothing" in await vault.owner.press_action(confirm_action)
    await vault.request_and_approve(vault.di)
    await vault.harness.advance_clock(WAIT_SECONDS)
    assert await vault.di.reveal_secret() == SECRET.encode()


@pytest.mark.parametrize("event", ["timeout", "another secret", "another plan"])
async def test_stale_confirmation_deals_no_cards(app, event):
    vault = VaultDriver(app)
    await vault.create_with_holders()
    await vault.navigate(app.ada, "Choose the holders", "Give the secret")
    await app.ada.send_text("first")
    confirm_action, draft_cards = app.ada.find_button("Yes, deal")[0], vault.stored_blobs
    if event == "timeout":
        await app.advance_clock(drafts.TIMEOUT_SECONDS)
    elif event == "another secret":
        await vault.navigate(app.ada, "Choose the holders", "Give the secret")
        await app.ada.send_text("second")
    else:
        await vault.navigate(app.ada, "Choose the holders", "Hold a card myself")
    assert "dealt nothing" in await app.ada.press_action(confirm_action)
    assert vault.is_erased(draft_cards) and not count_messages(vault.bo, "dealt")


async def test_handed_in_secret_needs_confirmation_and_is_never_shown(app):
    vault = VaultDriver(app)
    await vault.create_with_holders()
    shadows = await app.engine.split_secret(SECRET.encode(), 2, [BAG] * 3, NO_KEY, scheme=Scheme.DURABLE)
    await vault.navigate(app.ada, "Choose the holders", "Hand in")
    await app.ada.send_text("\n".join(shadow.messages[0] for shadow in shadows))
    assert not count_messages(vault.bo, "dealt") and not app.ada.find_button("Show me")
    assert "never show" in await app.ada.press_action(app.ada.find_button("Yes, deal")[0].replace("vdeal", "vcheck"))
    assert "Dealt 3 cards" in await app.ada.press_button("Yes, deal")
