"""Renders a vault's overview, and the plan of its next card set."""

from shadowpost.bots.platforms.base import Button, Message
from shadowpost.bots.store import Db
from shadowpost.bots.store.vaults import CardSet, CardSetState, Seat, Vault
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.vault_actions import VaultAction, build_card_button, build_drill_buttons, build_vault_button
from shadowpost.bots.views.vault_text import (
    OLD_CARDS_WARNING,
    format_name_with_platforms,
    format_offline_notice,
    format_redundancy_warning,
    format_unreachable_warning,
)
from shadowpost.common.formatting import format_count, format_duration, format_timestamp


async def render_vault(db: Db, vault: Vault, person_id: int, request_count: int) -> Message:
    lines = [f"Vault: {vault.name}", f"Owner: {await format_name_with_platforms(db, vault, vault.owner_id)}"]
    if vault.active_card_set and person_id in vault.member_ids:
        lines += await _format_card_set(
            db, vault, vault.active_card_set, f"Ready: any {vault.active_card_set.k} of these cards open it."
        )
        lines += [
            format_redundancy_warning(vault.active_card_set),
            f"{format_count(request_count, 'request')} open." * bool(request_count),
            _format_settings(vault),
        ]
    if card_set := vault.pending_card_set:
        heading = "Not ready yet" if not vault.active_card_set else "Being reshared, while the old cards still count"
        state = "the owner is choosing the holders."
        if card_set.state is CardSetState.DEALT:
            deadline = format_timestamp(card_set.deadline)
            state = f"any {card_set.k} will open it, once all are confirmed. The deadline is {deadline}."
        lines += await _format_card_set(db, vault, card_set, f"{heading}: {state}")
    lines += [
        await format_unreachable_warning(db, vault),
        format_offline_notice(vault.active_card_set.k if vault.active_card_set else None),
    ]
    buttons = [*_list_vault_buttons(vault, person_id, request_count), build_button("Back", VaultAction.LIST_VAULTS)]
    return Message("\n".join(filter(None, lines)), buttons)


async def _format_card_set(db: Db, vault: Vault, card_set: CardSet, heading: str) -> list[str]:
    names = [await format_name_with_platforms(db, vault, seat.person_id) for seat in card_set.seats]
    if card_set.state is CardSetState.PLANNED:
        return [heading, *names]
    seats = zip(card_set.seats, names, strict=True)
    lines = [f"Card {seat.number}: {name}{_format_seat_status(seat)}" for seat, name in seats]
    return [heading, f"These are the cards of {card_set.dealing.label}.", *lines]


def _format_seat_status(seat: Seat) -> str:
    if not seat.person_id:
        return ""
    if not seat.verified_at:
        return ", not confirmed yet"
    notes = ", missing" * seat.is_missing + ", drill not answered yet" * seat.is_drill_pending
    return f"{notes}, last shown {format_timestamp(seat.verified_at, with_year=True)}"


def _format_settings(vault: Vault) -> str:
    drill = "There is no regular drill."
    if vault.drill_ends_at:
        drill = f"A drill is under way, until {format_timestamp(vault.drill_ends_at)}."
    elif vault.drill_seconds:
        drill = f"The next drill is on {format_timestamp(vault.last_drill_at + vault.drill_seconds, with_year=True)}."
    return f"The waiting period is {format_duration(vault.wait_seconds)}. {drill}"


def _list_vault_buttons(vault: Vault, person_id: int, request_count: int) -> list[Button]:
    active_set, pending_set, is_owner = vault.active_card_set, vault.pending_card_set, vault.owner_id == person_id
    is_ready = active_set and person_id in vault.member_ids
    is_planned = pending_set and pending_set.state is CardSetState.PLANNED
    buttons = []
    if pending_set and (new_seat := pending_set.find_holder_seat(person_id)) and not new_seat.verified_at:
        if not is_planned:
            buttons.append(build_card_button(new_seat))
            buttons.append(build_button("Return my copy", VaultAction.SUBMIT_CARD, new_seat.id))
        buttons.append(build_button("Choose my topic", VaultAction.LIST_TOPICS, new_seat.id))
    if active_set and (seat := active_set.find_holder_seat(person_id)):
        buttons += build_drill_buttons(seat)
    has_seat = any(card_set.find_holder_seat(person_id) for card_set in vault.card_sets)
    candidates = [
        (request_count, "Requests", VaultAction.LIST_REQUESTS),
        (is_ready, "Ask to open it", VaultAction.REQUEST_OPENING),
        (is_ready and not vault.drill_ends_at, "Begin a drill", VaultAction.START_DRILL),
        (is_ready, "Succession", VaultAction.SHOW_SUCCESSION),
        (is_owner and is_planned, "Choose the holders", VaultAction.SHOW_PLAN),
        (is_owner and not pending_set, "Reshare", VaultAction.START_RESHARE),
        (is_owner, "Settings", VaultAction.SHOW_SETTINGS),
        (person_id in vault.member_ids, "History", VaultAction.SHOW_HISTORY),
        (has_seat, "Give up my seat", VaultAction.LEAVE_SEAT),
    ]
    buttons += [build_button(label, action, vault.id) for is_enabled, label, action in candidates if is_enabled]
    if is_owner and pending_set and not is_planned:
        buttons.append(build_button("Void the new cards", VaultAction.VOID_CARD_SET, vault.id, pending_set.id))
    return buttons


async def render_plan(db: Db, vault: Vault, card_set: CardSet, invitation_count: int, platform_name: str) -> Message:
    n, revision_args = len(card_set.seats), (vault.id, card_set.id, card_set.revision)
    lines = [
        f"{'Resharing' if vault.active_card_set else 'New vault'}: {vault.name}",
        f"{format_count(n, 'holder')} so far.",
    ]
    lines += [await format_name_with_platforms(db, vault, holder) for holder in card_set.holder_ids]
    if invitation_count:
        lines.append(
            f"{format_count(invitation_count, 'invitation')} not yet used. Those expire when the cards are dealt."
        )
    buttons = [build_button("Invite a holder", VaultAction.INVITE_HOLDER, vault.id)]
    if not card_set.find_holder_seat(vault.owner_id):
        buttons.append(build_button("Hold a card myself", VaultAction.ADD_OWNER_SEAT, vault.id))
    buttons += [build_button("Remove a holder", VaultAction.LIST_HOLDERS, vault.id)] * bool(n)
    buttons += [build_button("Withdraw invitations", VaultAction.REVOKE_INVITATIONS, vault.id)] * bool(invitation_count)
    if n < 2:
        lines.append("A vault needs at least 2 holders. Each accepts an invitation, on Telegram or Discord.")
    else:
        lines += [
            f"Any {card_set.k} of {n} will open it."
            + " With no spare card, one loss loses the secret." * (card_set.k == n),
            f"When all have joined, give me the secret, which {platform_name} and this bot's operator then see. Keep "
            f"passwords and seed phrases out of any chat: run shadowpost split --durable -k {card_set.k} -n {n} on "
            "your own computer, and hand in the shadows. Whoever sees them all could still put them together.",
        ]
        buttons += [build_button("Change how many open it", VaultAction.LIST_THRESHOLDS, vault.id)] * (n > 2)
        buttons += [
            build_button("Give the secret", VaultAction.ENTER_SECRET, *revision_args),
            build_button("Hand in shadows", VaultAction.IMPORT_SHADOWS, *revision_args),
        ]
        if vault.active_card_set:
            buttons.append(build_button("Keep the same secret", VaultAction.REQUEST_RESHARE, *revision_args))
    if vault.active_card_set:
        lines.append("“Keep the same secret” asks the holders for their cards, and shows the secret to nobody.")
        lines += [
            "The old cards count until all the new ones are confirmed.",
            OLD_CARDS_WARNING.format(k=vault.active_card_set.k),
        ]
        buttons.append(build_button("Give up the reshare", VaultAction.VOID_CARD_SET, vault.id, card_set.id))
    lines += [await format_unreachable_warning(db, vault), format_offline_notice()]
    return Message("\n".join(filter(None, lines)), [*buttons, build_vault_button(vault)])
