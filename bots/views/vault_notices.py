"""Formats the texts of the notifications that the vault services queue."""

from collections.abc import Sequence

from shadowpost.bots.store import Db
from shadowpost.bots.store.audit_log import AuditEvent
from shadowpost.bots.store.requests import VaultRequest
from shadowpost.bots.store.vaults import CardSet, Seat, Vault
from shadowpost.bots.views.vault_terms import build_request_event
from shadowpost.bots.views.vault_text import (
    OLD_CARDS_WARNING,
    format_event,
    format_names,
    format_offline_notice,
    format_redundancy_warning,
    format_unreachable_warning,
)
from shadowpost.common.formatting import format_duration, format_timestamp

# This must not say "destroy them": after a restore from a backup, unconfirmed cards may be the only ones left.
VOID_CARDS_WARNING = (
    "The void cards still hold their secret. They say “{dealing}”. Destroy your copy once you know that the secret is "
    "safe."
)


async def format_veto_prompt(db: Db, vault: Vault, request: VaultRequest, remaining_seconds: float) -> str:
    event_text = await format_event(db, vault, build_request_event(vault, request, "{request} has enough approvals."))
    return f"{event_text} I grant it in {format_duration(remaining_seconds)}, unless you stop it."


def format_drill_prompt(vault: Vault, reason: str) -> str:
    return (
        f"{reason} Show me by {format_timestamp(vault.drill_ends_at or 0)} that you still have your card. "
        "I check it without keeping it, and showing it does not approve any request."
    )


async def format_drill_details(db: Db, vault: Vault, card_set: CardSet, missing_seats: Sequence[Seat]) -> str:
    missing_names = await format_names(db, vault, [seat.person_id for seat in missing_seats])
    lines = [
        missing_names and f"Not shown by {missing_names}.",
        format_redundancy_warning(card_set),
        await format_unreachable_warning(db, vault),
    ]
    return "\n".join(filter(None, lines))


async def describe_dealing(db: Db, vault: Vault, card_set: CardSet, event: AuditEvent) -> str:
    holder_names = await format_names(db, vault, card_set.holder_ids)
    return f"{await format_event(db, vault, event)} This is {card_set.dealing.label}. The holders: {holder_names}."


def format_card_instructions(card_set: CardSet, *, has_old_card: bool) -> str:
    text = f"Take your card, save it, and return the saved copy by {format_timestamp(card_set.deadline)}."
    return text + " Keep your old card until I say that the new ones count." * has_old_card


def format_abandonment_details(vault: Vault, card_set: CardSet, details: str) -> str:
    void_note = VOID_CARDS_WARNING.format(dealing=card_set.dealing.label) if card_set.set_id else ""
    old_cards_note = "The old cards still count." if vault.active_card_set else ""
    return " ".join(filter(None, [void_note, old_cards_note, details]))


async def format_activation_details(db: Db, vault: Vault, card_set: CardSet, old_set: CardSet | None) -> str:
    lines = [
        "I keep neither the secret nor any card.",
        format_offline_notice(card_set.k),
        format_redundancy_warning(card_set),
        await format_unreachable_warning(db, vault),
    ]
    if old_set:
        lines += [describe_disposal(card_set), OLD_CARDS_WARNING.format(k=old_set.k)]
    return "\n".join(filter(None, lines))


def describe_disposal(new_cards: CardSet) -> str:
    """Return when to destroy an old card: never immediately, because the owner's account may have been stolen."""
    current = f"The cards that count now say “{new_cards.dealing.label}”; any other card of this vault is old."
    if new_cards.has_same_secret:
        return (
            f"{current} They hold the same secret. Destroy your old card once the owner has told you, by some other "
            "way, that this reshare is theirs."
        )
    return (
        f"{current} They may hold another secret than the old ones. Keep your old card until the owner has told you, "
        "by some other way, that this reshare is theirs and that the old cards are no longer needed."
    )
