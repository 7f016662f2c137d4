"""Vault requests and their approvals. A request that has ended is deleted."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from shadowpost.bots.store.database import Db, SqlValue
from shadowpost.bots.store.shares import deserialize_shares, serialize_shares
from shadowpost.bots.store.vaults import Vault
from shadowpost.core.shares import Share


class RequestType(StrEnum):
    OPEN = "open"
    RESHARE = "reshare"  # deal the same secret to the planned set, without showing it
    OWNER = "owner"  # make the successor the owner
    SEAT = "seat"  # give the seat to the successor


class RequestState(StrEnum):
    COLLECTING = "gathering"
    WAITING = "waiting"
    GRANTED = "granted"


class ApprovalStatus(StrEnum):
    NEW = "new"  # verification has not run since it was submitted
    UNVERIFIED = "unproved"  # there are too few valid approvals to verify it
    VERIFIED = "sound"


@dataclass(frozen=True)
class Approval:
    id: int
    seat_id: int
    person_id: int
    status: ApprovalStatus


@dataclass(frozen=True)
class VaultRequest:
    id: int
    vault_id: int
    request_type: RequestType
    requester_id: int
    seat_id: int | None
    successor_id: int | None
    state: RequestState
    wait_seconds: float
    approval_deadline: float  # when it expires if it is still `COLLECTING`
    deadline: float  # when it expires in any state; never extended
    wait_ends_at: float
    remaining_wait_seconds: float  # the minimum wait from the delivery of the owner's notification
    is_reminder_sent: bool
    is_owner_notified: bool  # a notification of the waiting period was delivered
    is_waived: bool
    is_opened: bool  # the secret or the shadows were disclosed
    approvals: tuple[Approval, ...] = ()

    @property
    def verified_approvals(self) -> list[Approval]:
        return [approval for approval in self.approvals if approval.status is ApprovalStatus.VERIFIED]

    def is_expired(self, now: float) -> bool:
        return now >= (self.approval_deadline if self.state is RequestState.COLLECTING else self.deadline)


async def _select_requests(db: Db, condition: str, **values: SqlValue) -> list[VaultRequest]:
    sql = f"""SELECT id, vault_id, aim AS request_type, asker_id AS requester_id, seat_id, heir_id AS successor_id,
                     state, wait_seconds, closes AS approval_deadline, deadline, ends AS wait_ends_at,
                     owed AS remaining_wait_seconds, reminded AS is_reminder_sent, reached AS is_owner_notified,
                     waived AS is_waived, opened AS is_opened
              FROM requests WHERE {condition} ORDER BY id"""
    return [await _load_request(db, row) for row in await db.fetch_all(sql, **values)]


async def _load_request(db: Db, row: sqlite3.Row) -> VaultRequest:
    sql = "SELECT id, seat_id, person_id, verdict FROM approvals WHERE request_id = :id ORDER BY id"
    rows = await db.fetch_all(sql, id=row["id"])
    approvals = tuple(Approval(id_, seat, person, ApprovalStatus(status)) for id_, seat, person, status in rows)
    request = VaultRequest(**dict(row), approvals=approvals)
    return replace(request, request_type=RequestType(request.request_type), state=RequestState(request.state))


async def get_request(db: Db, request_id: int | None) -> VaultRequest | None:
    return next(iter(await _select_requests(db, "id = :id", id=request_id)), None)


async def list_for_vault(db: Db, vault_id: int) -> list[VaultRequest]:
    return await _select_requests(db, "vault_id = :id", id=vault_id)


async def create_request(
    db: Db,
    vault: Vault,
    request_type: RequestType,
    requester_id: int,
    seat_id: int | None,
    successor_id: int | None,
    approval_deadline: float,
    deadline: float,
) -> VaultRequest:
    request_id = await db.insert_row(
        "requests",
        vault_id=vault.id,
        aim=request_type,
        asker_id=requester_id,
        seat_id=seat_id,
        heir_id=successor_id,
        wait_seconds=vault.wait_seconds,
        closes=approval_deadline,
        deadline=deadline,
    )
    (request,) = await _select_requests(db, "id = :id", id=request_id)
    return request


async def delete_request(db: Db, request_id: int) -> None:
    """Delete the request with its approvals and its undelivered owner notifications."""
    await _delete_pending_notifications(db, request_id)
    await db.delete_row("requests", request_id)
    db.request_vacuum()


async def start_wait(db: Db, request_id: int, wait_ends_at: float) -> None:
    await db.update_row("requests", request_id, state=RequestState.WAITING, ends=wait_ends_at)


async def extend_wait(db: Db, request_id: int, seconds: float) -> None:
    await db.execute("UPDATE requests SET ends = ends + :seconds WHERE id = :id", id=request_id, seconds=seconds)


async def set_remaining_wait(db: Db, request_id: int, seconds: float) -> None:
    await db.update_row("requests", request_id, owed=seconds)


async def mark_owner_notified(db: Db, request_id: int, wait_ends_at: float) -> None:
    """Record the delivery. Notifications to the owner's other accounts then no longer block the grant."""
    await db.update_row("requests", request_id, reached=True, ends=wait_ends_at)
    await db.execute("UPDATE notices SET request_id = NULL WHERE request_id = :id", id=request_id)


async def mark_reminder_sent(db: Db, request_id: int) -> None:
    await db.update_row("requests", request_id, reminded=True)


async def mark_waived(db: Db, request_id: int) -> None:
    await db.update_row("requests", request_id, waived=True)


async def mark_granted(db: Db, request_id: int) -> None:
    await _delete_pending_notifications(db, request_id)
    await db.update_row("requests", request_id, state=RequestState.GRANTED)


async def mark_opened(db: Db, request_id: int) -> None:
    await db.update_row("requests", request_id, opened=True)


async def set_deadline(db: Db, request_id: int, deadline: float) -> None:
    await db.update_row("requests", request_id, deadline=deadline)


async def save_approval(db: Db, request_id: int, seat_id: int, person_id: int, shares: Sequence[Share]) -> None:
    """Store the approval, replacing an earlier one for the same `seat_id`."""
    sql = """INSERT OR REPLACE INTO approvals (request_id, seat_id, person_id, verdict, shares)
             VALUES (:request, :seat, :person, 'new', :shares)"""
    ciphertext = db.encrypt_json("approval", serialize_shares(shares))
    await db.execute(sql, request=request_id, seat=seat_id, person=person_id, shares=ciphertext)


async def get_approval_shares(db: Db, approvals: Sequence[Approval]) -> dict[Approval, list[Share]]:
    """Return the shares of each approval, omitting approvals whose shares have been erased."""
    sql = "SELECT shares FROM approvals WHERE id = :id AND shares IS NOT NULL"
    return {
        approval: deserialize_shares(db.decrypt_json("approval", ciphertext))
        for approval in approvals
        for ciphertext in await db.fetch_column(sql, id=approval.id)
    }


async def set_approval_status(db: Db, approval_id: int, status: ApprovalStatus) -> None:
    await db.update_row("approvals", approval_id, verdict=status)


async def delete_approval(db: Db, approval: Approval, *, is_invalid: bool = False) -> None:
    """Delete `approval`. If `is_invalid`, also mark its seat's card as missing."""
    await db.delete_row("approvals", approval.id)
    if is_invalid:
        await db.update_row("seats", approval.seat_id, missing=True)
    db.request_vacuum()


async def erase_approval_shares(db: Db, request_id: int) -> None:
    await db.execute("UPDATE approvals SET shares = NULL WHERE request_id = :id", id=request_id)
    db.request_vacuum()


async def _delete_pending_notifications(db: Db, request_id: int) -> None:
    await db.execute("DELETE FROM notices WHERE request_id = :id", id=request_id)


async def has_pending_notification(db: Db, request_id: int) -> bool:
    """Return whether the owner's notification of the waiting period is still queued."""
    return bool(await db.fetch_one("SELECT 1 FROM notices WHERE request_id = :id", id=request_id))
