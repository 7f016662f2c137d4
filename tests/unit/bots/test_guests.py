"""Invited people may only receive, until the operator promotes them."""

import pytest

from shadowpost.bots.handlers import dispatcher
from shadowpost.bots.platforms.base import ContentRejectedError
from shadowpost.bots.services import membership
from tests.fakes.platform import extract_code
from tests.support.vault_driver import DAY, SECRET, WAIT_SECONDS, count_messages

GUEST_ERROR = "You are a guest"


@pytest.fixture(params=["pair", "circle", "vault"])
async def guest(request, app, platform):
    guest = app.create_user("Gus", platform)
    if request.param == "pair":
        await guest.run_command("join", extract_code(await app.bo.send_secret("for Gus", "One person")))
    elif request.param == "circle":
        await app.bo.create_circle("Club", guest)
    else:
        await app.bo.press_action("vnew")
        await app.bo.fill_form("Safe")
        await guest.run_command("join", extract_code(await app.bo.press_action("vinvite:1")))
        await guest.press_button("Accept")
    return guest


async def test_guest_cannot_send_invite_or_create(app, guest):
    tables = ("sends", "circles", "vaults", "invitations", "offers", "channels", "prompts")
    counts_query = " UNION ALL ".join(f"SELECT count(*) FROM {table}" for table in tables)
    counts_before = app.query(counts_query)
    for command in "send", "post", "route":
        assert GUEST_ERROR in await guest.run_command(command)
    assert GUEST_ERROR in await guest.run_command(
        "route", channel=app.add_channel("music", guest.user.platform, admin=guest)
    )
    for action in "to:0:0:0", "to:2:0:0", "shadows", "test", "newcircle", "invite:2", "vnew", "optin:1:own:0":
        assert GUEST_ERROR in await guest.press_action(action), action
    assert app.query(counts_query) == counts_before
    for command in "start", "circle", "vault":
        await guest.run_command(command)
    assert not any(map(guest.find_button, ("Send a secret", "New circle", "New vault")))


async def test_demoted_sender_can_retract_but_not_resume(app):
    sender = app.create_user("Gus")
    await app.ada.create_circle("Club", sender)
    await app.promote_guest(sender)
    app.platforms.inject_fault("create_post", ContentRejectedError(), times=2)
    await sender.send_secret("partly refused", "Club")
    async with app.service.context.store.transaction() as db:
        await membership.demote_person(db, await membership.get_person(db, sender.user))
    for action in "resume:1", "reroute:1", "move:1:1:3":
        assert GUEST_ERROR in await sender.press_action(action), action
    assert len(app.posts) == 1
    assert "I deleted 1 of 1" in await sender.press_action("retract:1:1")


def test_creation_forms_deny_guests():
    closed_forms = {verb for verb, handler in dispatcher.FORM_HANDLERS.items() if not handler.allow_guests}
    assert closed_forms == {"to", "shadows", "newcircle", "vnew"}


async def test_promotion_needs_operator_and_is_requested_once_a_day(app):
    guest = app.create_user("Gus")
    await guest.run_command("join", extract_code(await app.bo.send_secret("for Gus", "One person")))
    assert await guest.reveal_secret() == b"for Gus"
    await guest.run_command("send")
    assert "I have asked the operator" in await guest.press_button("Ask to be a full member")
    assert "once a day" in await guest.press_button("Ask to be a full member")
    await app.advance_clock(DAY)
    await guest.press_button("Ask to be a full member")
    assert count_messages(app.ada, "asks to be a full member") == 2
    assert f"telegram:{guest.user.id}\nCircles: Bo" in await app.ada.press_button("Make a full member")
    promote_action = app.ada.find_button("Yes, make them one")[0]
    assert GUEST_ERROR in await guest.press_action(promote_action)
    assert "Only this bot's operator" in await app.bo.press_action(promote_action)
    await app.ada.press_button("Yes, make them one")
    await guest.send_secret("a reply", "Bo")
    assert await app.bo.collect_secret() == b"a reply"


async def test_guest_who_inherits_vault_can_reshare_and_open_it(vault):
    harness = vault.harness
    await vault.navigate(vault.cy, "Succession", "Make me the owner")
    await vault.approve(vault.cy, vault.di)
    await harness.advance_clock(WAIT_SECONDS)
    vault.owner, newcomer = vault.cy, harness.create_user("Fay")
    await vault.navigate(vault.cy, "Reshare")
    await vault.add_holder(newcomer)
    await vault.deal_cards()
    await vault.confirm_cards(*vault.holders, newcomer)
    await vault.request_and_approve(newcomer, vault.cy, newcomer)
    await harness.advance_clock(WAIT_SECONDS)
    assert await newcomer.reveal_secret() == SECRET.encode()
    assert GUEST_ERROR in await vault.cy.run_command("send")
