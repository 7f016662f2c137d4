"""Each vault's audit log, which the bots show as its history."""

from dataclasses import dataclass

from shadowpost.bots.store.database import Db

_STORED_PLACEHOLDERS = {"actor": "{who}", "subject": "{whom}", "successor": "{heir}"}
_LOADED_PLACEHOLDERS = {"who": "{actor}", "whom": "{subject}", "heir": "{successor}"}


@dataclass(frozen=True)
class AuditEvent:
    """An entry that refers to people by id, so that /forget removes their names from the log."""

    text: str  # a template with {actor}, {subject} and {successor}; it never contains user input
    actor_id: int | None = None
    subject_id: int | None = None
    successor_id: int | None = None


async def record_event(db: Db, vault_id: int, event: AuditEvent) -> None:
    text = event.text.format_map(_STORED_PLACEHOLDERS)
    person_ids = {"who": event.actor_id, "whom": event.subject_id, "heir": event.successor_id}
    await db.insert_row("deeds", vault_id=vault_id, time=db.now(), text=text, **person_ids)


async def list_events(db: Db, vault_id: int, offset: int, limit: int) -> list[tuple[float, AuditEvent]]:
    """Return `(timestamp, event)` pairs, newest first."""
    sql = """SELECT time, text, who, whom, heir FROM deeds WHERE vault_id = :id
             ORDER BY id DESC LIMIT :limit OFFSET :offset"""
    return [
        (timestamp, AuditEvent(text.format_map(_LOADED_PLACEHOLDERS), *person_ids))
        for timestamp, text, *person_ids in await db.fetch_all(sql, id=vault_id, offset=offset, limit=limit)
    ]


async def has_event_since(db: Db, vault_id: int, event: AuditEvent, since: float) -> bool:
    sql = "SELECT 1 FROM deeds WHERE vault_id = :id AND text = :text AND who IS :actor AND time > :since"
    text = event.text.format_map(_STORED_PLACEHOLDERS)
    return bool(await db.fetch_one(sql, id=vault_id, text=text, actor=event.actor_id, since=since))
