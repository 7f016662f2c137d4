"""Sends, from draft to history, and who opened each."""

from dataclasses import dataclass
from enum import StrEnum

from shadowpost.bots.platforms.base import MessageRef
from shadowpost.bots.store.database import Db, SqlValue
from shadowpost.bots.store.expiry import ExpiryType, postpone_for_warning, set_lifetime
from shadowpost.bots.store.shares import parse_set_id, serialize_set_id
from shadowpost.core.shares import SetId

DRAFT_TTL_SECONDS = 3600


class SendState(StrEnum):
    DRAFT = "draft"
    POSTING = "posting"
    DELAYED = "delayed"  # still posting, and the sender was notified of the delay
    FINISHED = "finished"
    EXPORTED = "handed"
    OBSERVED = "seen"  # posted manually in an opted-in channel
    RETRACTED = "retracted"


@dataclass(frozen=True)
class Send:
    id: int
    sender_id: int | None
    key_id: int
    circle_id: int
    set_id: SetId
    n: int
    state: SendState
    is_presplit: bool
    is_opened_by_all: bool
    created_at: float
    deadline: float

    @property
    def k(self) -> int:
        return self.set_id.k

    @property
    def is_in_progress(self) -> bool:
        return self.state in (SendState.POSTING, SendState.DELAYED)


async def _select_sends(db: Db, condition: str, **values: SqlValue) -> list[Send]:
    sql = f"SELECT sends.*, circle_id FROM sends JOIN keys ON keys.id = key_id WHERE {condition} ORDER BY sends.id DESC"
    return [
        Send(
            *(row["id"], row["sender_id"], row["key_id"], row["circle_id"], parse_set_id(row["set_id"]), row["n"]),
            *(SendState(row["state"]), bool(row["presplit"]), bool(row["done"]), row["created"], row["deadline"]),
        )
        for row in await db.fetch_all(sql, **values)
    ]


async def get_send(db: Db, send_id: int) -> Send | None:
    return next(iter(await _select_sends(db, "sends.id = :id", id=send_id)), None)


async def find_by_set_id(db: Db, key_id: int, set_id: SetId) -> Send | None:
    """Return the latest confirmed send with this key and set id."""
    condition = "key_id = :key AND set_id = :set AND state != 'draft'"
    return next(iter(await _select_sends(db, condition, key=key_id, set=serialize_set_id(set_id))), None)


async def is_set_id_used(db: Db, circle_id: int, set_id: SetId) -> bool:
    return bool(
        await _select_sends(db, "circle_id = :circle AND set_id = :set", circle=circle_id, set=serialize_set_id(set_id))
    )


async def is_retention_expired(db: Db, circle_id: int) -> bool:
    """Return whether the `deadline` of every send to the circle has passed, which ends posting and retention."""
    return not await _select_sends(db, "circle_id = :circle AND deadline > :now", circle=circle_id)


async def list_for_circle(db: Db, circle_id: int) -> list[Send]:
    return await _select_sends(db, "circle_id = :circle AND state != 'draft'", circle=circle_id)


async def list_received(db: Db, person_id: int) -> list[Send]:
    """List other people's sends under the keys that the person holds, the newest first."""
    condition = """key_id IN (SELECT key_id FROM holders WHERE person_id = :id) AND sender_id IS NOT :id
                  AND state NOT IN ('draft', 'retracted')"""
    return await _select_sends(db, condition, id=person_id)


async def list_sent(db: Db, person_id: int) -> list[Send]:
    return await _select_sends(db, "sender_id = :id AND state != 'draft'", id=person_id)


async def create_send(
    db: Db, sender_id: int | None, key_id: int, set_id: SetId, n: int, *, presplit: bool = False
) -> int:
    expires_at = db.now() + DRAFT_TTL_SECONDS
    return await db.insert_row(
        "sends",
        sender_id=sender_id,
        key_id=key_id,
        set_id=serialize_set_id(set_id),
        n=n,
        state=SendState.DRAFT,
        presplit=presplit,
        created=db.now(),
        deadline=expires_at,
        expires=expires_at,
    )


async def confirm_send(
    db: Db, send_id: int, state: SendState, retention_seconds: float, history_seconds: float
) -> None:
    await db.update_row("sends", send_id, state=state, created=db.now())
    await set_lifetime(db, ExpiryType.UNPOSTED_SHADOWS, send_id, retention_seconds)
    await set_lifetime(db, ExpiryType.SEND, send_id, history_seconds)
    if state is SendState.POSTING:
        await db.execute("UPDATE shadows SET state = 'queued', due = :now WHERE send_id = :id", id=send_id)


async def postpone_deadline(db: Db, send_id: int) -> float:
    """Delay `deadline` by as much as its warning is late, and keep the row until then. Return the new deadline."""
    deadline = await postpone_for_warning(db, ExpiryType.UNPOSTED_SHADOWS, send_id)
    await db.execute("UPDATE sends SET expires = max(expires, deadline) WHERE id = :id", id=send_id)
    return deadline


async def set_key(db: Db, send_id: int, key_id: int) -> None:
    await db.update_row("sends", send_id, key_id=key_id)


async def mark_posting(db: Db, send_id: int) -> None:
    await db.update_row("sends", send_id, state=SendState.POSTING)


async def mark_reported(db: Db, send_id: int, state: SendState) -> None:
    """Set `state`, and clear the reference to the message that the receipt has replaced."""
    await db.update_row("sends", send_id, state=state, receipt=None)


async def mark_opened_by_all(db: Db, send_id: int) -> None:
    await db.update_row("sends", send_id, done=True)


async def record_collect_failure(db: Db, send_id: int) -> bool:
    """Record that a recipient could not collect the send. Return whether this is the first such failure."""
    was_recorded = await db.fetch_one("SELECT 1 FROM sends WHERE id = :id AND collect_failed", id=send_id)
    await db.update_row("sends", send_id, collect_failed=True)
    return not was_recorded


async def delete_send(db: Db, send_id: int) -> None:
    await db.delete_row("sends", send_id)


async def resume_send(db: Db, send_id: int) -> bool:
    """Requeue the failed shadows and unsuspend their routes. Return False if none still has stored text."""
    condition = "send_id = :id AND state = 'failed' AND messages IS NOT NULL"
    if not await db.fetch_one(f"SELECT 1 FROM shadows WHERE {condition}", id=send_id):
        return False
    await db.execute(
        f"UPDATE routes SET suspended_until = 0 WHERE id IN (SELECT route_id FROM shadows WHERE {condition})",
        id=send_id,
    )
    await db.execute(
        f"UPDATE shadows SET state = 'queued', rewrites = 0, cause = '', due = :now WHERE {condition}", id=send_id
    )
    await mark_posting(db, send_id)
    return True


async def retract_send(db: Db, send: Send) -> None:
    await db.update_row("sends", send.id, state=SendState.RETRACTED, receipt=None)
    await db.execute("UPDATE shadows SET messages = NULL WHERE send_id = :id", id=send.id)
    await db.execute(
        "DELETE FROM piles WHERE key_id = :key AND set_id = :set", key=send.key_id, set=serialize_set_id(send.set_id)
    )


async def set_receipt(db: Db, send_id: int, bot_name: str, message_ref: MessageRef) -> None:
    await db.update_row("sends", send_id, receipt=db.encrypt_json("receipt", [bot_name, message_ref]))


async def get_receipt(db: Db, send_id: int) -> tuple[str, MessageRef] | None:
    for ciphertext in await db.fetch_column(
        "SELECT receipt FROM sends WHERE id = :id AND receipt IS NOT NULL", id=send_id
    ):
        bot_name, message_ref = db.decrypt_json("receipt", ciphertext)
        return bot_name, message_ref
    return None


async def record_opening(db: Db, send_id: int, person_id: int) -> None:
    await db.execute("INSERT OR IGNORE INTO openings VALUES (:send, :person, :now)", send=send_id, person=person_id)


async def get_openings(db: Db, send_id: int) -> dict[int, tuple[str, float]]:
    """Map the id of each person who opened the send to their name and the time of their first opening."""
    sql = "SELECT id, name, opened FROM openings JOIN people ON id = person_id WHERE send_id = :id ORDER BY opened"
    return {id_: (name, opened_at) for id_, name, opened_at in await db.fetch_all(sql, id=send_id)}
