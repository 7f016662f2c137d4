"""People and their accounts."""

import json
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

from shadowpost.bots.platforms.base import Platform, User
from shadowpost.bots.store.database import Db
from shadowpost.common.errors import InputError

_ACCOUNT_ID_SQL = "(SELECT id FROM accounts WHERE platform = :platform AND user_id = :user)"


@dataclass(frozen=True)
class Person:
    id: int
    name: str
    is_authorized: bool
    is_operator: bool
    is_configured: bool
    is_guest: bool  # may only receive


def parse_person_row(row: sqlite3.Row) -> Person:
    is_authorized, is_operator = bool(row["invited"] or row["configured"]), bool(row["claimed"] or row["appointed"])
    is_guest = not (row["promoted"] or row["configured"] or is_operator)
    return Person(row["id"], row["name"], is_authorized, is_operator, bool(row["configured"]), is_guest)


async def find_by_account(db: Db, user: User) -> Person | None:
    sql = """SELECT people.* FROM people JOIN accounts ON person_id = people.id
             WHERE platform = :platform AND user_id = :user"""
    row = await db.fetch_one(sql, platform=user.platform, user=user.id)
    return parse_person_row(row) if row else None


async def get_person(db: Db, person_id: int | None) -> Person | None:
    row = await db.fetch_one("SELECT * FROM people WHERE id = :id", id=person_id)
    return parse_person_row(row) if row else None


async def create_person(db: Db, name: str) -> int:
    return await db.insert_row("people", name=name)


async def has_ever_registered_anybody(db: Db) -> bool:
    return bool(await db.fetch_one("SELECT 1 FROM sqlite_sequence WHERE name = 'people'"))


async def list_people(db: Db) -> list[Person]:
    return [parse_person_row(row) for row in await db.fetch_all("SELECT * FROM people ORDER BY id")]


async def list_names(db: Db, person_ids: Iterable[int]) -> list[str]:
    sql = "SELECT name FROM people WHERE id IN (SELECT value FROM json_each(:ids))"
    return await db.fetch_column(sql, ids=json.dumps(list(person_ids)))


async def get_operator(db: Db) -> Person | None:
    row = await db.fetch_one("SELECT * FROM people WHERE claimed OR appointed ORDER BY id")
    return parse_person_row(row) if row else None


async def list_blocked_accounts(db: Db) -> list[User]:
    return [
        User(Platform(platform), id_) for platform, id_ in await db.fetch_all("SELECT platform, user_id FROM blocks")
    ]


async def block_person(db: Db, person_id: int) -> None:
    """Block the person's accounts, revoke their authorization, and delete their invitations and channel opt-ins."""
    sql = "INSERT OR IGNORE INTO blocks SELECT platform, user_id FROM accounts WHERE person_id = :id"
    await db.execute(sql, id=person_id)
    await db.update_row("people", person_id, invited=False, claimed=False)
    for table in "invitations", "offers":
        await db.execute(f"DELETE FROM {table} WHERE person_id = :id", id=person_id)


async def reauthorize_person(db: Db, person_id: int) -> None:
    await db.update_row("people", person_id, invited=True)


async def set_promoted(db: Db, person_id: int, *, is_promoted: bool) -> None:
    await db.update_row("people", person_id, promoted=is_promoted)


async def unblock_accounts(db: Db, accounts: Iterable[User]) -> None:
    for user in accounts:
        sql = "DELETE FROM blocks WHERE platform = :platform AND user_id = :user"
        await db.execute(sql, platform=user.platform, user=user.id)


async def check_not_blocked(db: Db, user: User) -> None:
    if user in await list_blocked_accounts(db):
        raise InputError("This bot's operator has blocked this account.")


async def authorize_account(db: Db, user: User, name: str, *, as_operator: bool = False) -> Person:
    await check_not_blocked(db, user)
    existing = await find_by_account(db, user)
    person_id = existing.id if existing else await create_person(db, name)
    if not existing:
        await attach_account(db, person_id, user)
    sql = "UPDATE people SET invited = 1, claimed = claimed OR :claimed, promoted = promoted OR :claimed WHERE id = :id"
    await db.execute(sql, id=person_id, claimed=as_operator)
    return parse_person_row((await db.fetch_all("SELECT * FROM people WHERE id = :id", id=person_id))[0])


async def record_promotion_request(db: Db, person_id: int, interval_seconds: float) -> bool:
    """Return False, and record nothing, if the last request is less than `interval_seconds` old."""
    sql = "SELECT 1 FROM people WHERE id = :id AND promotion_requested_at + :interval > :now"
    if await db.fetch_one(sql, id=person_id, interval=interval_seconds):
        return False
    await db.update_row("people", person_id, promotion_requested_at=db.now())
    return True


async def get_accounts(db: Db, person_id: int) -> dict[Platform, User]:
    rows = await db.fetch_all("SELECT platform, user_id FROM accounts WHERE person_id = :id ORDER BY id", id=person_id)
    return {Platform(platform): User(Platform(platform), user_id) for platform, user_id in rows}


async def is_reachable(db: Db, person_id: int) -> bool:
    sql = """SELECT 1 FROM accounts JOIN people ON people.id = person_id
             WHERE person_id = :id AND NOT refusing AND (invited OR people.configured)"""
    return bool(await db.fetch_one(sql, id=person_id))


async def attach_account(db: Db, person_id: int, user: User) -> None:
    await db.insert_row("accounts", person_id=person_id, platform=user.platform, user_id=user.id)


async def detach_account(db: Db, user: User) -> None:
    await db.execute(f"DELETE FROM accounts WHERE id = {_ACCOUNT_ID_SQL}", platform=user.platform, user=user.id)


async def is_configured(db: Db, user: User) -> bool:
    sql = f"SELECT 1 FROM accounts WHERE id = {_ACCOUNT_ID_SQL} AND configured"
    return bool(await db.fetch_one(sql, platform=user.platform, user=user.id))


async def merge_people(db: Db, kept_id: int, other_id: int) -> None:
    """Move every row of `other_id` to `kept_id`. Of two memberships in one circle, the older is kept."""
    duplicates_sql = (
        "SELECT max(id) FROM members WHERE person_id IN (:kept, :other) GROUP BY circle_id HAVING count(*) > 1"
    )
    await db.execute(f"DELETE FROM members WHERE id IN ({duplicates_sql})", kept=kept_id, other=other_id)
    sql = """SELECT name, "from" FROM sqlite_master, pragma_foreign_key_list(name) WHERE "table" = 'people'"""
    for table, column in await db.fetch_all(sql):
        await db.execute(
            f"UPDATE OR IGNORE {table} SET {column} = :kept WHERE {column} = :other", kept=kept_id, other=other_id
        )
    flags = ", ".join(
        f"{flag} = (SELECT max({flag}) FROM people WHERE id IN (:kept, :other))"
        for flag in ("invited", "claimed", "configured", "appointed", "promoted")
    )
    await db.execute(f"UPDATE people SET {flags} WHERE id = :kept", kept=kept_id, other=other_id)
    await db.delete_row("people", other_id)


async def delete_person(db: Db, person_id: int) -> None:
    """Delete a person who has left all circles and vaults. Their confirmed sends still complete, anonymously."""
    await db.execute("DELETE FROM sends WHERE sender_id = :id AND state = 'draft'", id=person_id)
    await db.execute("UPDATE sends SET receipt = NULL WHERE sender_id = :id", id=person_id)
    await db.delete_row("people", person_id)
    # A circle is empty now if the person's suspended membership was its last.
    await db.execute("DELETE FROM circles WHERE kind != 'configured' AND id NOT IN (SELECT circle_id FROM members)")
