"""Verifies new approvals, and processes the deadlines of requests, card sets and drills."""

import math
from dataclasses import replace

from shadowpost.bots.services.vaults import card_sets, card_texts, drills, membership, notifications, request_lifecycle
from shadowpost.bots.services.vaults.request_lifecycle import require_active_set
from shadowpost.bots.store import Db, Store, audit_log, requests, vaults
from shadowpost.bots.store.requests import ApprovalStatus, RequestState, RequestType, VaultRequest
from shadowpost.bots.store.vaults import Vault
from shadowpost.bots.views import vault_terms
from shadowpost.bots.views.vault_actions import VaultAction, build_request_buttons
from shadowpost.bots.views.vault_terms import build_request_event
from shadowpost.bots.views.vault_text import format_event
from shadowpost.common.formatting import format_duration

MIN_REPORTED_DOWNTIME_SECONDS = 3600


async def process_timers(store: Store, vault_id: int) -> None:
    for request in await requests.list_for_vault(store.reader, vault_id):
        if any(approval.status is ApprovalStatus.NEW for approval in request.approvals):
            await _verify_approvals(store, request)
    async with store.transaction() as db:
        await vaults.record_heartbeat(db, vault_id)
        for request_id in [request.id for request in await requests.list_for_vault(db, vault_id)]:
            # Reload each request, because granting one can end another.
            if (current := await requests.get_request(db, request_id)) and (
                vault := await vaults.get_vault(db, vault_id)
            ):
                await _advance_request(db, vault, current)
        if vault := await vaults.get_vault(db, vault_id):
            await card_sets.process_deadline(db, vault)
            await drills.process_drill_timers(db, vault)


async def _verify_approvals(store: Store, request: VaultRequest) -> None:
    shares_by_approval = await requests.get_approval_shares(store.reader, request.approvals)
    shares = [share for seat_shares in shares_by_approval.values() for share in seat_shares]
    invalid_shares = await card_texts.find_invalid_shares(shares) if shares else None
    invalid_ids = None
    if invalid_shares is not None:
        invalid_ids = [
            approval.id
            for approval, seat_shares in shares_by_approval.items()
            if invalid_shares.intersection(seat_shares)
        ]
    async with store.transaction() as db:
        vault, current = await vaults.get_vault(db, request.vault_id), await requests.get_request(db, request.id)
        if not vault or not current or current.approvals != request.approvals:
            return
        if current.is_expired(db.now()):
            await _advance_request(db, vault, current)
            return
        # Valid parts of different cards can combine to the secret, but a request needs k entirely valid cards.
        if invalid_ids and len(shares_by_approval) - len(invalid_ids) < require_active_set(vault).k:
            invalid_ids = None
        await request_lifecycle.apply_verification(db, vault, current, invalid_ids)


async def _advance_request(db: Db, vault: Vault, request: VaultRequest) -> None:
    now = db.now()
    if request.is_expired(now):
        await request_lifecycle.end_request(db, vault, request, "{request} has expired.")
    elif request.state is not RequestState.WAITING:
        return
    elif request.is_waived:
        await _grant_request(db, vault, request)
    elif await requests.has_pending_notification(db, request.id):
        return
    elif request.wait_ends_at <= now:
        await _grant_request(db, vault, request)
    elif not request.is_reminder_sent and request.wait_ends_at - request.wait_seconds / 3 <= now:
        await requests.mark_reminder_sent(db, request.id)
        await request_lifecycle.notify_owner_of_wait(db, vault, request)


async def _grant_request(db: Db, vault: Vault, request: VaultRequest) -> None:
    event = build_request_event(vault, request, "{request} is granted.")
    await audit_log.record_event(db, vault.id, event)
    await requests.mark_granted(db, request.id)
    if request.request_type in (RequestType.OWNER, RequestType.SEAT):
        await membership.apply_succession(db, vault, request)
        return
    request = replace(request, state=RequestState.GRANTED)
    text, buttons = await format_event(db, vault, event), build_request_buttons(request, VaultAction.SHOW_REQUEST)
    await notifications.notify_people(db, vault, set(vault.member_ids) - {request.requester_id}, text, *buttons)
    text = f"Your request is granted. {vault_terms.describe_next_step(request)}"
    await request_lifecycle.notify_with_actions(db, vault, request, request.requester_id, text)


async def compensate_for_downtime(store: Store, max_seconds: float = math.inf) -> None:
    """Extend waiting periods and drills by the time since `last_heartbeat_at`, up to `max_seconds`.

    Nobody could veto or submit a card while the service was down or suspended. A request's `deadline` is not extended,
    because its approvers agreed to that time.
    """
    async with store.transaction() as db:
        for vault in await vaults.list_with_active_timers(db):
            downtime_seconds = min(max(db.now() - vault.last_heartbeat_at, 0), max_seconds)
            await vaults.record_heartbeat(db, vault.id, downtime_seconds)
            for request in await requests.list_for_vault(db, vault.id):
                if request.state is not RequestState.WAITING or request.is_expired(db.now()):
                    continue
                await requests.extend_wait(db, request.id, downtime_seconds)
                if downtime_seconds >= MIN_REPORTED_DOWNTIME_SECONDS:
                    text = f"I was down for {format_duration(downtime_seconds)}, so {{request}} waits that much longer."
                    await notifications.announce_event(db, vault, build_request_event(vault, request, text))
