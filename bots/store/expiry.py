"""The expiry times of rows, and the times of their warnings."""

from enum import Enum

from shadowpost.bots.store.database import Db

MAX_WARNING_SECONDS = 24 * 3600


class ExpiryType(Enum):
    """A kind of expiry that people are warned of. Warnings are processed in this order."""

    SHARE_GROUP = "piles", "expires", "warn_at"
    UNPOSTED_SHADOWS = "sends", "deadline", "deadline_warn_at"
    SEND = "sends", "expires", "warn_at"
    INVITATION = "invitations", "expires", "warn_at"
    CARD_SET = "card_sets", "deadline", "warn_at"

    def __init__(self, table: str, expiry_column: str, warning_column: str) -> None:
        self.table, self.expiry_column, self.warning_column = table, expiry_column, warning_column


def get_warning_time(db: Db, lifetime_seconds: float) -> float:
    """Return `warn_at` for a row that expires `lifetime_seconds` from now."""
    return db.now() + lifetime_seconds - min(MAX_WARNING_SECONDS, lifetime_seconds / 2)


async def set_lifetime(db: Db, kind: ExpiryType, row_id: int, seconds: float) -> None:
    timestamps = {kind.expiry_column: db.now() + seconds, kind.warning_column: get_warning_time(db, seconds)}
    await db.update_row(kind.table, row_id, **timestamps)


async def list_due_warnings(db: Db, kind: ExpiryType) -> list[int]:
    return await db.fetch_column(f"SELECT id FROM {kind.table} WHERE {kind.warning_column} <= :now")


async def clear_warning(db: Db, kind: ExpiryType, row_id: int) -> None:
    await db.update_row(kind.table, row_id, **{kind.warning_column: None})


async def postpone_for_warning(db: Db, kind: ExpiryType, row_id: int) -> float:
    """Delay a row's expiry by as much as its warning is late, as after downtime. Return the new expiry time."""
    table, column, warning_column = kind.value
    await db.execute(f"UPDATE {table} SET {column} = {column} + (:now - {warning_column}) WHERE id = :id", id=row_id)
    return float((await db.fetch_column(f"SELECT {column} FROM {table} WHERE id = :id", id=row_id))[0])


async def get_expiring_invitation(db: Db, invitation_id: int) -> tuple[int, int | None, float]:
    """Return the inviter's id, the circle's id and the expiry time."""
    (row,) = await db.fetch_all("SELECT * FROM invitations WHERE id = :id", id=invitation_id)
    return row["person_id"], row["circle_id"], row["expires"]
