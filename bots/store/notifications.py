"""The persistent queues of direct messages to send and of private messages to delete."""

import math
from dataclasses import dataclass, field

from shadowpost.bots.platforms.base import Button, Message, MessageRef, Platform, User
from shadowpost.bots.store.database import Db
from shadowpost.config.models import Role

NOTIFICATION_TTL_SECONDS = 7 * 24 * 3600
DELETION_TTL_SECONDS = 90 * 24 * 3600  # longer than any outage: a message too old to delete can still be overwritten


@dataclass(frozen=True)
class Notification:
    id: int
    user: User
    role: Role
    message: Message
    attempt_count: int
    request_id: int | None


@dataclass(frozen=True)
class PendingDeletion:
    id: int
    bot_name: str
    message_ref: MessageRef = field(repr=False)
    attempt_count: int


async def queue_notification(
    db: Db, person_id: int | None, message: Message, role: Role = Role.SEND, *, request_id: int | None = None
) -> None:
    """Queue a direct message to each of the person's accounts."""
    ciphertext = db.encrypt_json(
        "notice", [message.text, [[button.label, button.action] for button in message.buttons]]
    )
    sql = f"""INSERT INTO notices (account_id, role, message, request_id, due, expires)
              SELECT accounts.id, :role, :message, :request, :now, :now + {NOTIFICATION_TTL_SECONDS} FROM accounts
              JOIN people ON people.id = person_id WHERE person_id = :person AND (invited OR people.configured)"""
    await db.execute(sql, person=person_id, role=role, message=ciphertext, request=request_id)


async def defer_notification(db: Db, person_id: int, message: Message) -> list[int]:
    """Queue notifications that are not due until released, and return their ids. Start-up releases all of them."""
    (max_id,) = await db.fetch_column("SELECT ifnull(max(id), 0) FROM notices")
    await queue_notification(db, person_id, message)
    await db.execute("UPDATE notices SET due = :never WHERE id > :newest", never=math.inf, newest=max_id)
    return await db.fetch_column("SELECT id FROM notices WHERE id > :newest", newest=max_id)


async def release_deferred(db: Db) -> None:
    await db.execute("UPDATE notices SET due = :now WHERE due = :never", never=math.inf)


async def get_next_notification(db: Db, account_id: int) -> Notification | None:
    sql = """SELECT notices.*, platform, user_id FROM notices JOIN accounts ON accounts.id = account_id
             WHERE account_id = :id AND due <= :now ORDER BY notices.id LIMIT 1"""
    if not (row := await db.fetch_one(sql, id=account_id)):
        return None
    text, buttons = db.decrypt_json("notice", row["message"])
    message = Message(text, [Button(*button) for button in buttons])
    user = User(Platform(row["platform"]), row["user_id"])
    return Notification(row["id"], user, Role(row["role"]), message, row["tries"], row["request_id"])


async def release_notification(db: Db, notification_id: int) -> None:
    await db.update_row("notices", notification_id, due=db.now())


async def postpone_notification(db: Db, notification: Notification, delay_seconds: float) -> None:
    await db.update_row("notices", notification.id, tries=notification.attempt_count + 1, due=db.now() + delay_seconds)


async def delete_notification(db: Db, notification_id: int) -> None:
    await db.delete_row("notices", notification_id)


async def set_account_reachable(db: Db, account_id: int, is_reachable: bool) -> None:
    await db.update_row("accounts", account_id, refusing=not is_reachable)


async def schedule_deletion(db: Db, bot_name: str, message_ref: MessageRef, delay_seconds: float) -> int:
    due_at = db.now() + delay_seconds
    return await db.insert_row(
        "deletions",
        bot=bot_name,
        handle=db.encrypt_json("handle", message_ref),
        due=due_at,
        expires=due_at + DELETION_TTL_SECONDS,
    )


async def get_due_deletion(db: Db, deletion_id: int) -> PendingDeletion | None:
    row = await db.fetch_one("SELECT * FROM deletions WHERE id = :id AND due <= :now", id=deletion_id)
    return (
        PendingDeletion(row["id"], row["bot"], db.decrypt_json("handle", row["handle"]), row["tries"]) if row else None
    )


async def expedite_deletion(db: Db, deletion_id: int) -> None:
    await db.update_row("deletions", deletion_id, due=db.now())


async def postpone_deletion(db: Db, deletion: PendingDeletion, delay_seconds: float) -> None:
    await db.update_row("deletions", deletion.id, tries=deletion.attempt_count + 1, due=db.now() + delay_seconds)


async def finish_deletion(db: Db, deletion_id: int) -> None:
    await db.delete_row("deletions", deletion_id)
