"""Membership changes in vaults: departures, successions, blocks and merged accounts."""

from shadowpost.bots.platforms.base import Platform
from shadowpost.bots.services.vaults import card_sets, notifications, request_lifecycle
from shadowpost.bots.services.vaults.request_lifecycle import require_active_set
from shadowpost.bots.store import Db, cards, invitations, requests, vaults
from shadowpost.bots.store.audit_log import AuditEvent
from shadowpost.bots.store.requests import RequestType, VaultRequest
from shadowpost.bots.store.vaults import Vault
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.vault_actions import VaultAction
from shadowpost.bots.views.vault_text import format_redundancy_warning
from shadowpost.common.errors import InputError


async def leave_seat(db: Db, vault: Vault, person_id: int, event: AuditEvent) -> None:
    await card_sets.remove_pending_holder(db, vault, person_id)
    await _vacate_seat(db, vault, person_id)
    updated_vault = await card_sets.reload_vault(db, vault)
    details = ""
    if updated_vault.active_card_set and vault.active_card_set and vault.active_card_set.find_holder_seat(person_id):
        details = format_redundancy_warning(updated_vault.active_card_set)
    await notifications.announce_event(db, updated_vault, event, details)
    await _clean_up_former_member(db, updated_vault, person_id)


async def _vacate_seat(db: Db, vault: Vault, person_id: int) -> None:
    """Revoke the person's approvals, and remove them from their seat in the active set."""
    for request in await requests.list_for_vault(db, vault.id):
        await request_lifecycle.revoke_approval(db, vault, request, person_id)
    if seat := vault.active_card_set and vault.active_card_set.find_holder_seat(person_id):
        await cards.vacate_seat(db, require_active_set(vault).id, seat)


async def _clean_up_former_member(db: Db, vault: Vault, person_id: int | None) -> None:
    """If `person_id` is no longer a member, end their invitations and requests. Close a vault with no members."""
    if person_id in vault.member_ids:
        return
    await invitations.revoke_for_inviter(db, vault.id, person_id)
    await _end_person_requests(db, vault, person_id)
    if not vault.member_ids:
        await card_sets.close_vault(db, vault, "Its owner and all its holders have left, so it is closed.")


async def _end_person_requests(db: Db, vault: Vault, person_id: int | None) -> None:
    for request in await requests.list_for_vault(db, vault.id):
        if person_id in (request.requester_id, request.successor_id):
            await request_lifecycle.end_request(
                db, vault, request, "{request} has ended, because somebody it depends on has left."
            )


async def remove_from_vaults(db: Db, person_id: int) -> None:
    for vault in await vaults.list_for_person(db, person_id):
        if vault.owner_id == person_id and not vault.active_card_set:
            await card_sets.close_vault(db, vault, "Its owner has left before it was ready, so it is closed.")
            continue
        if vault.owner_id == person_id:
            await card_sets.abandon_pending_set(
                db, vault, AuditEvent("The reshare was given up, because the owner has left.", person_id)
            )
            await vaults.set_owner(db, vault.id, None)
            vault = await card_sets.reload_vault(db, vault)
            details = "The holders can still open the vault, and choose another owner."
            await notifications.announce_event(db, vault, AuditEvent("The owner has left.", person_id), details)
        if person_id in vault.participant_ids:
            seat = vault.card_sets[0].find_holder_seat(person_id)
            holder_label = f"The holder of card {seat.number}" if seat and seat.number else "A holder"
            await leave_seat(db, vault, person_id, AuditEvent(f"{holder_label} has left.", person_id))
        else:
            await _vacate_seat(db, vault, person_id)
            await _clean_up_former_member(db, vault, person_id)


def check_successor(vault: Vault, request_type: RequestType, seat_id: int | None, successor_id: int | None) -> None:
    if request_type is RequestType.OWNER and successor_id == vault.owner_id:
        raise InputError("That account is the vault's owner already.")
    if request_type is RequestType.SEAT and (
        require_active_set(vault).find_holder_seat(successor_id) or not require_active_set(vault).get_seat(seat_id)
    ):
        raise InputError("That account has a seat in the vault already, and nobody may have two.")


async def apply_succession(db: Db, vault: Vault, request: VaultRequest) -> None:
    """Give the seat or the ownership to the successor of a granted `request`."""
    try:
        check_successor(vault, request.request_type, request.seat_id, request.successor_id)
    except InputError:
        await request_lifecycle.end_request(
            db, vault, request, "{request} has ended, because that account already has that role."
        )
        return
    await request_lifecycle.end_request(db, vault, request)
    for other_request in await requests.list_for_vault(db, vault.id):
        if (other_request.request_type, other_request.seat_id) == (request.request_type, request.seat_id):
            await request_lifecycle.end_request(
                db, vault, other_request, "{request} has ended, because another request filled that role."
            )
    await invitations.revoke_for_succession(db, vault.id, request.request_type, request.seat_id)
    if seat := require_active_set(vault).get_seat(request.seat_id):
        predecessor_id = seat.person_id
        text = f"{{successor}} now has the seat of card {seat.number}, in place of {{subject}}."
        if predecessor_id:
            await card_sets.remove_pending_holder(db, vault, predecessor_id)
            await _vacate_seat(db, vault, predecessor_id)
        is_verified = any(approval.person_id == request.successor_id for approval in request.verified_approvals)
        await cards.set_holder(db, seat.id, request.successor_id, is_missing=not is_verified)
        if not is_verified:
            prompt = "Please show me that you have the seat's card."
            button = build_button("Show my card", VaultAction.SUBMIT_CARD, seat.id)
            await notifications.notify_people(db, vault, [request.successor_id], prompt, button)
    else:
        predecessor_id, text = vault.owner_id, "{successor} is now the owner, in place of {subject}."
        await card_sets.abandon_pending_set(
            db, vault, AuditEvent("The reshare was given up, because the owner was replaced.")
        )
        await vaults.set_owner(db, vault.id, request.successor_id)
    updated_vault = await card_sets.reload_vault(db, vault)
    event = AuditEvent(text, subject_id=predecessor_id, successor_id=request.successor_id)
    await notifications.announce_event(db, updated_vault, event, extra_ids=[predecessor_id])
    await _clean_up_former_member(db, updated_vault, predecessor_id)


async def announce_account_change(db: Db, person_id: int, platform: Platform, change: str) -> None:
    """Announce a linked or removed account, because that changes who can request and veto as `person_id`."""
    for vault in await vaults.list_for_person(db, person_id):
        await notifications.announce_event(
            db, vault, AuditEvent(f"{{actor}}'s account on {platform.title()} was {change}.", person_id)
        )


async def on_person_blocked(db: Db, person_id: int) -> None:
    """Announce the block, end the person's requests, and revoke their approvals.

    A blocked person cannot revoke an approval. They keep their seats and ownership, which only members may reassign.
    """
    details = "They cannot ask, approve or veto, but a card still works offline. Use Succession to replace them."
    for vault in await vaults.list_for_person(db, person_id):
        await notifications.announce_event(
            db, vault, AuditEvent("The operator has blocked {subject}.", subject_id=person_id), details
        )
        await _end_person_requests(db, vault, person_id)
        for request in await requests.list_for_vault(db, vault.id):
            await request_lifecycle.revoke_approval(db, vault, request, person_id)


async def on_person_unblocked(db: Db, person_id: int) -> None:
    for vault in await vaults.list_for_person(db, person_id):
        await notifications.announce_event(
            db, vault, AuditEvent("The operator no longer blocks {subject}.", subject_id=person_id)
        )


async def list_seat_conflicts(db: Db, person_id: int, other_id: int) -> list[Vault]:
    """Return the vaults in which `person_id` and `other_id` both have a seat in the same card set."""
    other_vaults = await vaults.list_for_person(db, other_id)
    return [
        vault
        for vault in other_vaults
        if any(
            card_set.find_holder_seat(person_id) and card_set.find_holder_seat(other_id) for card_set in vault.card_sets
        )
    ]


async def resolve_seat_conflicts(db: Db, kept_id: int, other_id: int) -> None:
    """Remove the seats of `other_id` where `kept_id` has one too. Only the configuration can merge two holders."""
    for vault in await list_seat_conflicts(db, kept_id, other_id):
        event = AuditEvent("{subject} turns out to have had two seats, and now has one.", subject_id=kept_id)
        if vault.pending_card_set and vault.pending_card_set.find_holder_seat(kept_id):
            await card_sets.remove_pending_holder(db, vault, other_id)
        if vault.active_card_set and vault.active_card_set.find_holder_seat(kept_id):
            await _vacate_seat(db, await card_sets.reload_vault(db, vault), other_id)
        details = "Two cards that were confirmed still count as two offline, so reshare."
        await notifications.announce_event(db, await card_sets.reload_vault(db, vault), event, details)
