"""The life cycle of a request: creation, approvals, the waiting period and deletion."""

from collections.abc import Sequence
from dataclasses import replace

from shadowpost.bots.runtime.clock import DAY_SECONDS
from shadowpost.bots.services.vaults import notifications
from shadowpost.bots.store import Db, audit_log, cards, requests, vaults
from shadowpost.bots.store.audit_log import AuditEvent
from shadowpost.bots.store.requests import ApprovalStatus, RequestState, RequestType, VaultRequest
from shadowpost.bots.store.vaults import CardSet, Seat, Vault
from shadowpost.bots.views import vault_notices, vault_terms
from shadowpost.bots.views.vault_actions import VaultAction, build_request_buttons
from shadowpost.bots.views.vault_terms import build_request_event
from shadowpost.bots.views.vault_text import format_event, format_offline_notice
from shadowpost.common.errors import InputError
from shadowpost.common.formatting import format_count, format_duration
from shadowpost.core.shares import Share

APPROVAL_WINDOW_SECONDS = 7 * DAY_SECONDS
# The minimum time from the end of the waiting period to `deadline`, unless the waiting period is extended.
GRANT_VALIDITY_SECONDS = 7 * DAY_SECONDS


def require_active_set(vault: Vault) -> CardSet:
    if not vault.active_card_set:
        raise InputError("That vault is not ready yet.", "Every holder must first confirm their card.")
    return vault.active_card_set


def _has_too_few_holders(vault: Vault, request: VaultRequest) -> bool:
    """Return whether `request` moves a seat, and fewer than k of the other seats have a holder."""
    card_set = require_active_set(vault)
    other_holder_count = sum(bool(seat.person_id) and seat.id != request.seat_id for seat in card_set.seats)
    return request.request_type is RequestType.SEAT and other_holder_count < card_set.k


def find_approver_seat(vault: Vault, request: VaultRequest, person_id: int) -> Seat | None:
    """Return the seat whose card `person_id` may approve with, or None.

    A successor may use the requested seat only if the other holders are fewer than k. Verification proves only that
    cards are consistent, so k - 1 holders and a successor of their choice could forge a complete set.
    """
    is_substitute = person_id == request.successor_id and _has_too_few_holders(vault, request)
    card_set = require_active_set(vault)
    return card_set.find_holder_seat(person_id) or card_set.get_seat(request.seat_id if is_substitute else None)


def can_veto(vault: Vault, request: VaultRequest, person_id: int) -> bool:
    """Return whether `person_id` is the owner, or a holder whose seat fewer than k other holders could move."""
    seat = require_active_set(vault).find_holder_seat(person_id)
    return person_id == vault.owner_id or bool(
        seat and seat.id == request.seat_id and _has_too_few_holders(vault, request)
    )


def can_accept_approvals(request: VaultRequest) -> bool:
    """Return whether `request` still stores its approvals' shares and is not granted, so another can be verified."""
    return request.state is RequestState.COLLECTING or (
        request.state is RequestState.WAITING and not request.successor_id
    )


def list_allowed_actions(vault: Vault, request: VaultRequest, person_id: int) -> list[VaultAction]:
    has_approved = any(approval.person_id == person_id for approval in request.approvals)
    is_requester, is_granted = person_id == request.requester_id, request.state is RequestState.GRANTED
    can_open = is_requester and is_granted and request.request_type is RequestType.OPEN
    can_approve = can_accept_approvals(request) and bool(find_approver_seat(vault, request, person_id))
    is_allowed_by_action = {
        VaultAction.REVEAL_SECRET: can_open,
        VaultAction.EXPORT_SHADOWS: can_open,
        VaultAction.DEAL_RESHARE: is_requester and is_granted and request.request_type is RequestType.RESHARE,
        VaultAction.APPROVE: can_approve and not has_approved,
        VaultAction.VETO: can_veto(vault, request, person_id) and not is_requester and not request.is_opened,
        VaultAction.WAIVE_WAIT: person_id == vault.owner_id and not is_granted and not request.is_waived,
        VaultAction.REVOKE_APPROVAL: has_approved and not is_requester and not request.is_opened,
        VaultAction.WITHDRAW: is_requester and not request.is_opened,
    }
    return [action for action, is_allowed in is_allowed_by_action.items() if is_allowed]


async def create_request(
    db: Db,
    vault: Vault,
    request_type: RequestType,
    requester_id: int,
    seat_id: int | None = None,
    successor_id: int | None = None,
) -> None:
    """Create a request and notify the members. Requests can coexist, so that no member can block the others."""
    card_set = require_active_set(vault)
    eligible_count = sum(bool(seat.person_id) or seat.id == seat_id for seat in card_set.seats)
    if eligible_count < card_set.k:
        raise InputError(
            f"That needs {card_set.k} holders' approval, and I can ask only {eligible_count}.",
            format_offline_notice(card_set.k),
        )
    for other in await requests.list_for_vault(db, vault.id):
        if (other.request_type, other.requester_id, other.seat_id) == (request_type, requester_id, seat_id):
            if not other.is_opened:
                raise InputError("A request like that is already open.", "/vault shows it.")
            await end_request(db, vault, other)
    approval_deadline = db.now() + APPROVAL_WINDOW_SECONDS
    deadline = approval_deadline + vault.wait_seconds + GRANT_VALIDITY_SECONDS
    request = await requests.create_request(
        db, vault, request_type, requester_id, seat_id, successor_id, approval_deadline, deadline
    )
    await audit_log.record_event(db, vault.id, build_request_event(vault, request, "{subject} asked {purpose}."))
    text = await vault_terms.describe_request(db, vault, request)
    for person_id in dict.fromkeys([*vault.member_ids, successor_id or requester_id]):
        await notify_with_actions(db, vault, request, person_id, text)


async def notify_with_actions(db: Db, vault: Vault, request: VaultRequest, person_id: int, text: str) -> None:
    buttons = build_request_buttons(request, *list_allowed_actions(vault, request, person_id))
    await notifications.notify_people(db, vault, [person_id], text, *buttons)


async def approve_request(
    db: Db, vault: Vault, request: VaultRequest, seat: Seat, person_id: int, shares: Sequence[Share]
) -> None:
    await requests.save_approval(db, request.id, seat.id, person_id, shares)
    event = build_request_event(vault, request, "{actor} approved {request}.", person_id)
    await audit_log.record_event(db, vault.id, event)
    text = await format_event(db, vault, event)
    await notifications.notify_people(db, vault, {request.requester_id} - {person_id}, text)


async def revoke_approval(db: Db, vault: Vault, request: VaultRequest, person_id: int) -> None:
    """Delete the person's approvals, and end a waiting or granted request that then has fewer than k.

    Otherwise a later approval could make it valid again without a new notification to the owner.
    """
    own_approvals = [approval for approval in request.approvals if approval.person_id == person_id]
    for approval in own_approvals:
        await requests.delete_approval(db, approval)
    if (
        request.state is not RequestState.COLLECTING
        and len(set(request.verified_approvals) - set(own_approvals)) < require_active_set(vault).k
    ):
        await end_request(db, vault, request, "{request} has ended, because an approval that it needed is gone.")


async def apply_verification(db: Db, vault: Vault, request: VaultRequest, invalid_ids: Sequence[int] | None) -> None:
    """Update the approvals from a verification result, and start the waiting period once k are verified.

    `invalid_ids` lists the approvals whose shares do not belong to the secret. It is None if no k approvals pass the
    secret's integrity check.
    """
    k = require_active_set(vault).k
    for approval in request.approvals:
        if invalid_ids is not None and approval.id in invalid_ids:
            await requests.delete_approval(db, approval, is_invalid=True)
            text = "The card that {subject} returned is forged or altered: the others agree without it."
            await notifications.announce_event(
                db, vault, AuditEvent(text, subject_id=approval.person_id), "Its approval does not count."
            )
        elif invalid_ids is not None:
            await requests.set_approval_status(db, approval.id, ApprovalStatus.VERIFIED)
            await cards.mark_verified(db, approval.seat_id)
        elif approval.status is ApprovalStatus.NEW:
            await requests.set_approval_status(db, approval.id, ApprovalStatus.UNVERIFIED)
    if request.state is not RequestState.COLLECTING:
        return
    if invalid_ids is not None:
        await _start_wait(db, vault, request)
    elif len(request.approvals) >= k:
        text = f"The {len(request.approvals)} cards returned for {{request}} do not agree: at least one is forged."
        await notifications.announce_event(
            db, vault, build_request_event(vault, request, text), "Another holder's approval can show which."
        )


async def _start_wait(db: Db, vault: Vault, request: VaultRequest) -> None:
    request = replace(request, state=RequestState.WAITING, wait_ends_at=db.now() + request.wait_seconds)
    await requests.start_wait(db, request.id, request.wait_ends_at)
    await vaults.record_heartbeat(db, vault.id)
    if request.successor_id:  # a succession needs the shares only for verification
        await requests.erase_approval_shares(db, request.id)
    event = build_request_event(
        vault, request, f"{{request}} has the {format_count(require_active_set(vault).k, 'approval')} that it needs."
    )
    await audit_log.record_event(db, vault.id, event)
    if not request.is_waived:
        wait_note = f"The waiting period of {format_duration(request.wait_seconds)} has begun."
        recipient_ids = {*vault.member_ids, request.successor_id} - {vault.owner_id}
        await notifications.notify_people(
            db, vault, recipient_ids, f"{await format_event(db, vault, event)} {wait_note}"
        )
        await notify_owner_of_wait(db, vault, request)


async def notify_owner_of_wait(db: Db, vault: Vault, request: VaultRequest) -> None:
    """Queue the owner's notification, and store `remaining_wait_seconds`.

    `request` cannot be granted while the notification is pending. Delivery extends `wait_ends_at` by the delay.
    """
    remaining_seconds = request.wait_ends_at - db.now()
    await requests.set_remaining_wait(db, request.id, remaining_seconds)
    if vault.owner_id:
        text = await vault_notices.format_veto_prompt(db, vault, request, remaining_seconds)
        actions = list_allowed_actions(vault, request, vault.owner_id)
        buttons = build_request_buttons(request, *actions, VaultAction.SHOW_REQUEST)
        await notifications.notify_people(db, vault, [vault.owner_id], text, *buttons, request_id=request.id)
    await record_owner_notification(db, request.id, was_delivered=False)


async def record_owner_notification(db: Db, request_id: int, *, was_delivered: bool) -> None:
    """Record whether the owner's notification was delivered.

    A permanent failure does not block the request, because a vault must still open when its owner is gone.
    """
    if not (request := await requests.get_request(db, request_id)) or not (
        vault := await vaults.get_vault(db, request.vault_id)
    ):
        return
    if was_delivered:
        wait_ends_at = max(request.wait_ends_at, db.now() + request.remaining_wait_seconds)
        await requests.mark_owner_notified(db, request.id, wait_ends_at)
    elif (
        vault.owner_id and not request.is_owner_notified and not await requests.has_pending_notification(db, request.id)
    ):
        event = build_request_event(vault, request, "I could not tell the owner of {request}.")
        await notifications.announce_event(
            db, vault, event, "The wait continues anyway. If you can reach them, please do."
        )


async def end_request(
    db: Db, vault: Vault, request: VaultRequest, reason: str = "", actor_id: int | None = None
) -> None:
    """Delete `request` and its approvals, and announce `reason` unless the request has been opened."""
    await requests.delete_request(db, request.id)
    if reason and not request.is_opened:
        await notifications.announce_event(
            db, vault, build_request_event(vault, request, reason, actor_id), extra_ids=[request.successor_id]
        )


async def end_all_requests(
    db: Db, vault: Vault, reason: str, request_types: Sequence[RequestType] = tuple(RequestType)
) -> None:
    for request in await requests.list_for_vault(db, vault.id):
        if request.request_type in request_types:
            await end_request(db, vault, request, f"{{request}} has ended, because {reason}.")
