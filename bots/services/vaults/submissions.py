"""Rules for a vault's cards that are submitted other than to approve a request."""

from collections.abc import Sequence

from shadowpost.bots.platforms.base import MessageEvent
from shadowpost.bots.runtime.clock import DAY_SECONDS
from shadowpost.bots.services.vaults import card_sets, card_texts, drills, notifications
from shadowpost.bots.store import Db, audit_log, vaults
from shadowpost.bots.store.audit_log import AuditEvent
from shadowpost.bots.store.vaults import CardSet, CardSetState, Seat, Vault
from shadowpost.common.errors import InputError
from shadowpost.core.shares import SetId, Share

VAULT_SHADOWS_MESSAGE = (
    "Those shadows belong to a vault that is kept here, which opens only through /vault. I have dropped them."
)


async def reject_vault_shadows(db: Db, set_id: SetId) -> None:
    if await vaults.find_by_set_id(db, set_id):
        raise InputError(VAULT_SHADOWS_MESSAGE)


async def verify_submitted_card(
    db: Db, vault: Vault, card_set: CardSet, seat: Seat, shares: Sequence[Share], messages: Sequence[MessageEvent]
) -> str:
    """Confirm a new card or record a drill answer, and return the reply's text. The card is not stored."""
    seat_shares = card_texts.select_seat_shares(shares, card_set, seat)
    if card_set.state is CardSetState.ACTIVE:
        await drills.mark_card_verified(db, vault, seat)
    elif not seat.verified_at:
        if any(message.is_forwarded for message in messages):
            raise InputError(
                "A forward does not show that you saved the card.", "Send the file from where you keep it."
            )
        await card_sets.confirm_card(db, vault, seat, seat_shares)
        return f"Confirmed: your card for {vault.name} is good. I have erased mine, so keep yours safe."
    return f"Your card for {vault.name} is good. I have dropped it, and it approved nothing."


async def report_foreign_card(db: Db, vault: Vault, person_id: int) -> None:
    """Announce, at most once a day for each person, that `person_id` submitted another holder's card."""
    event = AuditEvent("{actor} brought me a card that is not theirs.", person_id)
    if not await audit_log.has_event_since(db, vault.id, event, db.now() - DAY_SECONDS):
        details = "I have not kept it. If its holder no longer controls that card, the owner should reshare."
        await notifications.announce_event(db, vault, event, details)
