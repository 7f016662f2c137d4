"""Share groups (table `piles`): those that a person collected, and those observed on routes, which have no person."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shadowpost.bots.store.database import Db, SqlValue
from shadowpost.bots.store.expiry import get_warning_time
from shadowpost.bots.store.shares import parse_set_id, serialize_set_id
from shadowpost.core.results import DecodedMessage
from shadowpost.core.share_groups import ShareGroup, group_shares
from shadowpost.core.shares import MAX_SHADOWS, SetId, Share

MAX_SHARES_PER_PART = 2 * MAX_SHADOWS  # a group exceeds MAX_SHADOWS only if it has forged shares

NO_KEY_ID = 0  # the key id of keyless shadows. They are never posted, so their group always has a `person_id`

_UNEXPIRED_CONDITION = "(expires > :now OR warn_at IS NOT NULL)"
_KEY_HELD_CONDITION = "(key_id IS NULL OR key_id IN (SELECT key_id FROM holders WHERE person_id = :person))"


@dataclass(frozen=True)
class StoredShareGroup:
    """A row of `piles`. Each message's `key_index` holds the key's row id, here and in all users of the store."""

    id: int
    key_id: int
    person_id: int | None
    group: ShareGroup
    expires_at: float


async def _select_groups(db: Db, condition: str, **values: SqlValue) -> list[StoredShareGroup]:
    result = []
    for row in await db.fetch_all(
        f"SELECT * FROM piles WHERE {_UNEXPIRED_CONDITION} AND {condition} ORDER BY id DESC", **values
    ):
        key_id = row["key_id"] or NO_KEY_ID
        decoded = tuple(
            DecodedMessage(Share(parse_set_id(row["set_id"]), index, part, bytes.fromhex(body)), key_id, topic, prefix)
            for index, part, body, topic, prefix in db.decrypt_json("pile", row["found"])
        )
        result.append(StoredShareGroup(row["id"], key_id, row["person_id"], ShareGroup(decoded), row["expires"]))
    return result


async def find_group(db: Db, key_id: int, set_id: SetId, person_id: int | None) -> StoredShareGroup | None:
    condition = "key_id IS :key AND set_id = :set AND person_id IS :person"
    return next(
        iter(await _select_groups(db, condition, key=key_id or None, set=serialize_set_id(set_id), person=person_id)),
        None,
    )


async def get_group(db: Db, group_id: int) -> StoredShareGroup:
    (stored,) = await _select_groups(db, "id = :id", id=group_id)
    return stored


async def list_for_person(db: Db, person_id: int, group_id: int | None = None) -> list[StoredShareGroup]:
    """List the person's share groups under the keys that they hold, the newest first."""
    condition = f"{_KEY_HELD_CONDITION} AND person_id = :person AND id = ifnull(:id, id)"
    return await _select_groups(db, condition, person=person_id, id=group_id)


async def add_shares(db: Db, group: ShareGroup, person_id: int | None, ttl_seconds: float) -> StoredShareGroup:
    key_id = group.messages[0].key_index
    existing = await find_group(db, key_id, group.set_id, person_id)
    (merged,) = group_shares([*(existing.group.messages if existing else ()), *group.messages])
    merged = ShareGroup(merged.messages[: MAX_SHARES_PER_PART * group.set_id.parts])
    sql = """INSERT OR REPLACE INTO piles (id, key_id, set_id, person_id, found, expires, warn_at)
             VALUES (:id, :key, :set, :person, :found, :now + :seconds, :warn_at)"""
    await db.execute(
        sql,
        id=existing.id if existing else None,
        key=key_id or None,
        set=serialize_set_id(group.set_id),
        person=person_id,
        found=_encrypt_messages(db, merged.messages),
        seconds=ttl_seconds,
        warn_at=get_warning_time(db, ttl_seconds),
    )
    (group_id,) = await db.fetch_column("SELECT last_insert_rowid()")
    return StoredShareGroup(group_id, key_id, person_id, merged, db.now() + ttl_seconds)


async def replace_messages(db: Db, group_id: int, decoded: Sequence[DecodedMessage]) -> None:
    """Replace the group's messages, or delete it if `decoded` is empty."""
    if decoded:
        await db.update_row("piles", group_id, found=_encrypt_messages(db, decoded))
    else:
        await delete_group(db, group_id)


async def expire_without_warning(db: Db, group_id: int, expires_at: float) -> None:
    await db.update_row("piles", group_id, expires=expires_at, warn_at=None)


async def delete_group(db: Db, group_id: int) -> None:
    await db.delete_row("piles", group_id)


def _encrypt_messages(db: Db, decoded: Iterable[DecodedMessage]) -> bytes:
    records = [[item.share.index, item.share.part, item.share.body.hex(), item.topic, item.prefix] for item in decoded]
    return db.encrypt_json("pile", records)
