"""Formats names, audit events and warnings for a vault's messages."""

from collections.abc import Iterable

from shadowpost.bots.store import Db, people
from shadowpost.bots.store.audit_log import AuditEvent
from shadowpost.bots.store.vaults import CardSet, Vault
from shadowpost.common.formatting import format_count, format_list
from shadowpost.core.shares import MAX_SHADOWS

DELETED_PERSON_NAME = "somebody who has left"


OLD_CARDS_WARNING = "Any {k} old cards still open the old secret, offline. To prevent that, change the secret itself."


def format_offline_notice(k: int | None = None) -> str:
    holders = f"Any {k} holders" if k else "Enough holders"
    return f"{holders} can always recover the secret offline, from their cards, whatever this bot's rules."


async def format_name(db: Db, vault: Vault, person_id: int | None) -> str:
    """Return the person's name, with their id if another participant has chosen the same name."""
    if not person_id or not (person := await people.get_person(db, person_id)):
        return DELETED_PERSON_NAME
    others = await people.list_names(db, set(vault.participant_ids) - {person.id})
    return f"{person.name} (#{person.id})" if person.name.casefold() in map(str.casefold, others) else person.name


async def format_names(db: Db, vault: Vault, person_ids: Iterable[int | None]) -> str:
    return format_list([await format_name(db, vault, person_id) for person_id in person_ids], MAX_SHADOWS)


async def format_name_with_platforms(db: Db, vault: Vault, person_id: int | None) -> str:
    platforms = [platform.title() for platform in await people.get_accounts(db, person_id or 0)]
    return await format_name(db, vault, person_id) + (f" on {format_list(platforms)}" if platforms else "")


async def format_event(db: Db, vault: Vault, event: AuditEvent) -> str:
    actor, subject, successor = [
        await format_name(db, vault, person_id) for person_id in (event.actor_id, event.subject_id, event.successor_id)
    ]
    text = event.text.format(actor=actor, subject=subject, successor=successor)
    return text[0].upper() + text[1:] if text.startswith(DELETED_PERSON_NAME) else text


async def format_unreachable_warning(db: Db, vault: Vault) -> str:
    """Return a warning about participants who get no notifications, and so cannot veto or approve, or ""."""
    unreachable_ids = [person_id for person_id in vault.participant_ids if not await people.is_reachable(db, person_id)]
    authorized_ids = [
        person_id
        for person_id in unreachable_ids
        if (person := await people.get_person(db, person_id)) and person.is_authorized
    ]
    unreachable_names = await format_names(db, vault, authorized_ids)
    unauthorized_names = await format_names(
        db, vault, [person_id for person_id in unreachable_ids if person_id not in authorized_ids]
    )
    lines = [
        unreachable_names
        and f"Warning: my last message did not reach {unreachable_names}. They should allow direct messages from me.",
        unauthorized_names and f"Warning: I no longer serve {unauthorized_names}. Only the operator can change that.",
    ]
    return "\n".join(filter(None, lines))


def format_redundancy_warning(card_set: CardSet) -> str:
    """Return a warning if `card_set` has no spare valid card, and otherwise ""."""
    if card_set.valid_card_count > card_set.k:
        return ""
    summary = (
        f"Warning: I know of {format_count(card_set.valid_card_count, 'good card')}, and the secret needs {card_set.k}."
    )
    if card_set.valid_card_count == card_set.k:
        return f"{summary} If one more is lost, so is the secret. The owner should reshare with spare cards."
    return f"{summary} That is too few: find the missing cards, or reshare while somebody still knows the secret."
