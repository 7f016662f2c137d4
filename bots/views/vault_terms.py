"""Describes a request, with all that a member should know before they approve it or decide not to veto it."""

from shadowpost.bots.store import Db
from shadowpost.bots.store.audit_log import AuditEvent
from shadowpost.bots.store.requests import RequestState, RequestType, VaultRequest
from shadowpost.bots.store.vaults import CardSet, Vault
from shadowpost.bots.views.vault_text import format_name, format_name_with_platforms, format_names
from shadowpost.common.formatting import format_duration, format_timestamp

REQUEST_TYPE_LABELS = {
    RequestType.OPEN: "open the vault",
    RequestType.RESHARE: "deal new cards",
    RequestType.OWNER: "change the owner",
    RequestType.SEAT: "move a seat",
}


async def describe_request(db: Db, vault: Vault, request: VaultRequest) -> str:
    warning = "\nBefore you agree, check with them by some other way: an account can be stolen."
    text = f"{await describe_purpose(db, vault, request)}\n{await _describe_progress(db, vault, request)}"
    return text if request.state is RequestState.GRANTED else text + warning


async def describe_purpose(db: Db, vault: Vault, request: VaultRequest) -> str:
    """Return who requests what. The requester's role precedes their name, because a name can imitate another's."""
    assert vault.active_card_set
    requester_seat = vault.active_card_set.find_holder_seat(request.requester_id)
    role = (
        f"The holder of card {requester_seat.number}"
        if requester_seat and request.requester_id != vault.owner_id
        else "The owner"
    )
    requester = f"{role}, {await format_name_with_platforms(db, vault, request.requester_id)},"
    successor = await format_name_with_platforms(db, vault, request.successor_id)
    if request.request_type is RequestType.OPEN:
        return f"{requester} asks to open it, and would alone be given the secret."
    if request.request_type is RequestType.OWNER:
        phrase = "to become" if request.successor_id == request.requester_id else f"that {successor} become"
        owner = await format_name(db, vault, vault.owner_id)
        return f"{requester} asks {phrase} its owner, in place of {owner}."
    if seat := vault.active_card_set.get_seat(request.seat_id):
        predecessor = await format_name(db, vault, seat.person_id)
        return f"{requester} asks that {successor} take the seat of card {seat.number}, in place of {predecessor}."
    assert vault.pending_card_set
    changes = await _describe_changes(db, vault, vault.active_card_set, vault.pending_card_set)
    return f"{requester} asks to deal new cards for the same secret. {changes}"


async def _describe_changes(db: Db, vault: Vault, old: CardSet, new: CardSet) -> str:
    """List new holders separately, so that accounts named like the current holders cannot replace them unnoticed."""
    lines = [f"It now takes {old.k} of {len(old.seats)} cards, and would then take {new.k} of {len(new.seats)}."]
    for heading, holders in [
        (
            "New holders, who have no card now",
            [person_id for person_id in new.holder_ids if person_id not in old.holder_ids],
        ),
        ("Holders who stay", [person_id for person_id in new.holder_ids if person_id in old.holder_ids]),
        ("Holders who get no new card", [person_id for person_id in old.holder_ids if person_id not in new.holder_ids]),
    ]:
        if holders:
            lines.append(f"{heading}: {await format_names(db, vault, holders)}.")
    return "\n".join(lines)


async def _describe_progress(db: Db, vault: Vault, request: VaultRequest) -> str:
    assert vault.active_card_set
    approver_names = await format_names(db, vault, [approval.person_id for approval in request.approvals])
    approval_note = f"Approved by {approver_names}." if approver_names else "Nobody has approved yet."
    if request.state is RequestState.COLLECTING:
        wait_note = (
            "The owner has waived the wait." if request.is_waived else describe_wait(vault, request.wait_seconds)
        )
        deadline = format_timestamp(request.approval_deadline)
        return f"{approval_note} It needs {vault.active_card_set.k} good cards by {deadline}. {wait_note}"
    if request.state is RequestState.GRANTED:
        return f"{approval_note} It is granted. {describe_next_step(request)}"
    veto_note = ", unless the owner vetoes it" * bool(vault.owner_id)
    return f"{approval_note} It is granted on {format_timestamp(request.wait_ends_at)} at the earliest{veto_note}."


def describe_wait(vault: Vault, seconds: float) -> str:
    wait = format_duration(seconds)
    return f"Then the owner has {wait} to veto it." if vault.owner_id else f"Then it waits for {wait}."


def describe_next_step(request: VaultRequest) -> str:
    deadline_note = f"It is valid until {format_timestamp(request.deadline)}."
    if request.request_type is RequestType.RESHARE:
        return f"{deadline_note} Dealing shows the secret to nobody."
    return (
        f"{deadline_note} “Reveal” shows the secret to the requester, and so to the platform and this bot's operator. "
        "“Take the shadows” sends a file for shadowpost recover, from which the platform could also get the secret."
    )


def build_request_event(vault: Vault, request: VaultRequest, text: str, actor_id: int | None = None) -> AuditEvent:
    """Return an event from `text`, in which {request} describes the whole request and {purpose} only its purpose."""
    assert vault.active_card_set
    seat = vault.active_card_set.get_seat(request.seat_id)
    purpose = {
        RequestType.OPEN: "to open the vault",
        RequestType.RESHARE: "to deal the secret anew",
        RequestType.OWNER: "to make {successor} the owner",
        RequestType.SEAT: f"to give the seat of card {seat and seat.number} to {{successor}}",
    }[request.request_type]
    text = text.replace("{request}", f"{{subject}}'s request {purpose}").replace("{purpose}", purpose)
    return AuditEvent(text, actor_id, request.requester_id, request.successor_id)
