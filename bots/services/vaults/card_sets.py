"""The life cycle of a card set: planned, dealt, confirmed by every holder, and then active."""

from collections.abc import Sequence

from shadowpost.bots.runtime.clock import DAY_SECONDS
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.services.vaults import notifications, request_lifecycle
from shadowpost.bots.services.vaults.drafts import SecretSource
from shadowpost.bots.store import Db, audit_log, cards, invitations, vaults
from shadowpost.bots.store.audit_log import AuditEvent
from shadowpost.bots.store.cards import Card
from shadowpost.bots.store.requests import RequestType
from shadowpost.bots.store.vaults import CardSet, CardSetState, Seat, Vault
from shadowpost.bots.views import vault_notices
from shadowpost.bots.views.vault_actions import build_card_button, build_vault_button
from shadowpost.bots.views.vault_text import format_names
from shadowpost.common.errors import InputError
from shadowpost.common.formatting import format_timestamp
from shadowpost.core.shares import MAX_SHADOWS, SetId, Share

DEFAULT_WAIT_SECONDS = 3 * DAY_SECONDS
DEFAULT_DRILL_SECONDS = 182 * DAY_SECONDS


async def reload_vault(db: Db, vault: Vault) -> Vault:
    """Return the current state of `vault`, inside a transaction that has changed it."""
    current = await vaults.get_vault(db, vault.id)
    assert current
    return current


async def create_vault(db: Db, name: str, owner_id: int) -> int:
    vault_id = await vaults.create_vault(db, name, owner_id, DEFAULT_WAIT_SECONDS, DEFAULT_DRILL_SECONDS)
    await create_planned_set(db, vault_id, None)
    await audit_log.record_event(db, vault_id, AuditEvent("{actor} created the vault.", owner_id))
    return vault_id


async def create_planned_set(db: Db, vault_id: int, template: CardSet | None) -> None:
    card_set_id = await cards.create_card_set(db, vault_id, template.k if template else 0)
    for seat in template.seats if template else ():
        if seat.person_id:
            await cards.add_seat(db, card_set_id, seat.person_id, seat.topic)


def require_planned_set(vault: Vault, card_set_id: int | None = None, revision: int | None = None) -> CardSet:
    """Return the planned set, or raise `ExpiredActionError` if it does not match `card_set_id` and `revision`.

    A button that deals cards includes the revision that the owner saw, so that nobody gets a card unnoticed.
    """
    card_set = vault.pending_card_set
    if not card_set or card_set.state is not CardSetState.PLANNED or card_set_id not in (None, card_set.id):
        raise ExpiredActionError("Those holders are no longer being chosen.", "/vault shows the current status.")
    if revision not in (None, card_set.revision):
        raise ExpiredActionError(
            "The holders or the numbers have changed, so I dealt nothing.", "Check them with /vault."
        )
    return card_set


async def revise_plan(db: Db, vault: Vault, k: int | None = None) -> None:
    """Record a change to the plan.

    Discard its draft and end reshare requests, whose approvals were for the old plan.
    """
    card_set = require_planned_set(vault)
    await cards.delete_draft(db, card_set.id)
    await cards.increment_revision(db, card_set.id, k)
    await request_lifecycle.end_all_requests(db, vault, "the plan has changed", [RequestType.RESHARE])


async def add_holder(db: Db, vault: Vault, person_id: int, topic: str) -> int:
    card_set = require_planned_set(vault)
    if card_set.find_holder_seat(person_id):
        raise InputError("You already have a seat there, and nobody may have two.", "Somebody else can use the code.")
    if len(card_set.seats) >= MAX_SHADOWS:
        raise InputError(f"A vault has at most {MAX_SHADOWS} holders.")
    await revise_plan(db, vault)
    await audit_log.record_event(db, vault.id, AuditEvent("{actor} accepted a seat.", person_id))
    return await cards.add_seat(db, card_set.id, person_id, topic)


async def remove_pending_holder(db: Db, vault: Vault, person_id: int) -> None:
    """Remove `person_id` from the pending set. A dealt set is voided, because it can no longer be completed."""
    if not vault.pending_card_set or not vault.pending_card_set.find_holder_seat(person_id):
        return
    if vault.pending_card_set.state is CardSetState.DEALT:
        event = AuditEvent("The new cards are void, because {subject} has no seat any more.", subject_id=person_id)
        await void_dealt_cards(db, vault, event)
        vault = await reload_vault(db, vault)
    await cards.delete_seat(db, require_planned_set(vault).id, person_id)
    await revise_plan(db, vault)


async def check_set_id_unused(db: Db, set_id: SetId) -> None:
    if await vaults.is_set_id_used(db, set_id):
        raise InputError("I have had those shadows before, or others with the same set id.", "Split the secret again.")


async def deal_cards(
    db: Db, vault: Vault, card_set: CardSet, new_cards: Sequence[Card], timeout_seconds: float, source: SecretSource
) -> None:
    """Store `new_cards`, one per seat in order, and ask the holders to confirm them within `timeout_seconds`."""
    set_id, has_same_secret = new_cards[0].shares[0].set_id, source is SecretSource.OLD_CARDS
    await check_set_id_unused(db, set_id)
    await cards.delete_draft(db, card_set.id)
    await cards.mark_dealt(db, vault.id, card_set.id, set_id, timeout_seconds, has_same_secret=has_same_secret)
    await invitations.revoke_for_seats(db, vault.id)
    await request_lifecycle.end_all_requests(db, vault, "the new cards are dealt", [RequestType.RESHARE])
    event = AuditEvent(
        f"{{actor}} dealt {len(new_cards)} cards {source}. Any {set_id.k} open the vault.", vault.owner_id
    )
    await audit_log.record_event(db, vault.id, event)
    dealt_set = (await reload_vault(db, vault)).pending_card_set
    assert dealt_set
    text = await vault_notices.describe_dealing(db, vault, dealt_set, event)
    old_holder_ids = vault.active_card_set.holder_ids if vault.active_card_set else []
    for seat, card in zip(card_set.seats, new_cards, strict=True):
        await cards.save_card(db, seat.id, card)
        instructions = vault_notices.format_card_instructions(dealt_set, has_old_card=seat.person_id in old_holder_ids)
        await notifications.notify_people(
            db, vault, [seat.person_id], f"{text}\n{instructions}", build_card_button(seat)
        )
    text += "\nKeep your card: it counts until they have all confirmed theirs."
    await notifications.notify_people(db, vault, set(old_holder_ids) - {vault.owner_id, *card_set.holder_ids}, text)


async def warn_of_confirmation_deadline(db: Db, card_set_id: int) -> None:
    """Remind the owner, and the holders who have not confirmed their cards, of the dealt set's `deadline`."""
    vault = await vaults.find_by_card_set(db, card_set_id)
    if not vault or not (card_set := vault.pending_card_set) or card_set.id != card_set_id:
        return
    if card_set.state is not CardSetState.DEALT or card_set.deadline <= db.now():
        return
    seats = [seat for seat in card_set.seats if not seat.verified_at]
    holder_ids = [seat.person_id for seat in seats]
    names = await format_names(db, vault, holder_ids)
    text = f"The new cards are void on {format_timestamp(card_set.deadline)}, unless confirmed by {names}."
    await notifications.notify_people(db, vault, {vault.owner_id} - set(holder_ids), text, build_vault_button(vault))
    for seat in seats:
        await notifications.notify_people(db, vault, [seat.person_id], text, build_card_button(seat))


async def process_deadline(db: Db, vault: Vault) -> None:
    """Void dealt cards, or delete a draft, once the pending set's `deadline` has passed."""
    if not (card_set := vault.pending_card_set) or card_set.deadline > db.now():
        return
    if card_set.state is CardSetState.PLANNED:
        await cards.delete_draft(db, card_set.id)
        return
    for seat in card_set.seats:
        if not seat.verified_at:
            event = AuditEvent("{subject} did not confirm in time.", subject_id=seat.person_id)
            await audit_log.record_event(db, vault.id, event)
    await void_dealt_cards(db, vault, AuditEvent("The new cards are void, because not all were confirmed in time."))


async def confirm_card(db: Db, vault: Vault, seat: Seat, shares: Sequence[Share]) -> None:
    if (stored_card := await cards.get_card(db, seat.id)) and set(stored_card.shares) != set(shares):
        raise InputError("That has your card's number, but is not the card that I gave you.", "Get your card again.")
    await cards.mark_confirmed(db, seat.id)
    await audit_log.record_event(db, vault.id, AuditEvent(f"{{actor}} confirmed card {seat.number}.", seat.person_id))
    vault = await reload_vault(db, vault)
    assert vault.pending_card_set
    if all(other_seat.verified_at for other_seat in vault.pending_card_set.seats):
        await _activate_card_set(db, vault, vault.pending_card_set)


async def _activate_card_set(db: Db, old_vault: Vault, card_set: CardSet) -> None:
    former_holder_ids = await _get_former_holders(db, old_vault)
    if old_vault.active_card_set:
        await request_lifecycle.end_all_requests(db, old_vault, "the cards were replaced")
        await cards.retire_card_set(db, old_vault.active_card_set)
    await cards.activate_card_set(db, old_vault.id, card_set.id)
    await invitations.revoke_for_vault(db, old_vault.id)
    vault = await reload_vault(db, old_vault)
    event = AuditEvent(
        f"All {len(card_set.seats)} holders have confirmed, and the vault is ready. Any {card_set.k} cards open it."
    )
    if old_vault.active_card_set:
        leaving_ids = {*old_vault.member_ids, *former_holder_ids} - set(vault.member_ids)
        text = f"It has new cards, and you are no longer a holder. {vault_notices.describe_disposal(card_set)}"
        await notifications.notify_people(db, vault, leaving_ids, text)
    details = await vault_notices.format_activation_details(db, vault, card_set, old_vault.active_card_set)
    await notifications.announce_event(db, vault, event, details)


async def _get_former_holders(db: Db, vault: Vault) -> list[int]:
    return await vaults.get_former_holders(db, vault.active_card_set.id) if vault.active_card_set else []


async def void_dealt_cards(db: Db, vault: Vault, event: AuditEvent) -> None:
    """Void the dealt cards, and create a planned set with the same holders."""
    await abandon_pending_set(db, vault, event, "The owner can deal again.")
    await create_planned_set(db, vault.id, vault.pending_card_set)


async def abandon_pending_set(db: Db, vault: Vault, event: AuditEvent, details: str = "") -> None:
    if not (card_set := vault.pending_card_set):
        return
    await request_lifecycle.end_all_requests(db, vault, "the reshare was given up", [RequestType.RESHARE])
    await invitations.revoke_for_seats(db, vault.id)
    details = vault_notices.format_abandonment_details(vault, card_set, details)
    await notifications.announce_event(db, vault, event, details, extra_ids=card_set.holder_ids)
    await cards.delete_draft(db, card_set.id)
    await cards.retire_card_set(db, card_set)


async def close_vault(db: Db, vault: Vault, reason: str) -> None:
    if vault.active_card_set:
        reason += (
            " Its cards still hold the secret, and I no longer guard them. Keep yours until you know that the secret "
            "is safe elsewhere or no longer needed."
        )
    recipient_ids = {*vault.participant_ids, *await _get_former_holders(db, vault)} - {vault.owner_id}
    await notifications.notify_people(db, vault, recipient_ids, reason)
    await request_lifecycle.end_all_requests(db, vault, "the vault is closed")
    await vaults.delete_vault(db, vault.id)
