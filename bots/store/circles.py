"""Circles, their members and their keys. Every membership change rotates the key."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from shadowpost.bots.store.database import Db, SqlValue
from shadowpost.bots.store.people import Person, parse_person_row
from shadowpost.core.keys import Key

PAIR_NAME_PREFIX = "the pair of "  # followed by the time of the pair's first secret
_CIRCLE_KEYS_CONDITION = "key_id IN (SELECT id FROM keys WHERE circle_id = :circle)"

KeysById = dict[int, Key]
"""Ordered from the newest key to the oldest."""


class CircleKind(StrEnum):
    GROUP = "group"
    PAIR = "pair"
    CONFIGURED = "configured"


@dataclass(frozen=True)
class Circle:
    id: int
    name: str
    kind: CircleKind
    has_open_seat: bool
    key_id: int
    members: tuple[Person, ...]  # in order of joining
    suspended_members: tuple[Person, ...]  # blocked by the operator, and not among `members`
    is_unconfirmed: bool  # its members have not been confirmed since a restore

    def has_member(self, person_id: int | None) -> bool:
        return any(member.id == person_id for member in self.members)

    def list_other_members(self, person_id: int | None) -> list[Person]:
        return [member for member in self.members if member.id != person_id]

    def list_removable(self, owner_id: int) -> list[Person]:
        return [*self.list_other_members(owner_id), *self.suspended_members]

    def is_owned_by(self, person_id: int) -> bool:
        return self.kind is not CircleKind.CONFIGURED and self.members[0].id == person_id

    @property
    def display_name(self) -> str:
        """The name that notifications to its members use."""
        return "your circle of two" if self.kind is CircleKind.PAIR else self.name

    def get_title(self, viewer_id: int | None) -> str:
        """Return the name to show to `viewer_id`. For a pair, that is the other member's name."""
        if self.kind is CircleKind.PAIR and (others := self.list_other_members(viewer_id)):
            return " and ".join(other.name for other in others)
        return self.name or "one person"


async def _select_circles(db: Db, condition: str, **values: SqlValue) -> list[Circle]:
    sql = f"""SELECT people.*, circles.id AS circle, circles.name AS title, kind, open_seat, unconfirmed, suspended,
                     (SELECT max(id) FROM keys WHERE circle_id = circles.id) AS key_id
              FROM circles LEFT JOIN members ON circle_id = circles.id LEFT JOIN people ON people.id = person_id
              WHERE {condition} ORDER BY circles.id, members.id"""
    rows = await db.fetch_all(sql, **values)
    members: defaultdict[tuple[int, bool], list[Person]] = defaultdict(list)  # by circle id and suspension
    for row in rows:
        if row["id"]:
            members[row["circle"], bool(row["suspended"])].append(parse_person_row(row))
    return [
        Circle(
            *(id_, row["title"], CircleKind(row["kind"]), bool(row["open_seat"]), row["key_id"]),
            members=tuple(members[id_, False]),
            suspended_members=tuple(members[id_, True]),
            is_unconfirmed=bool(row["unconfirmed"]),
        )
        for id_, row in {row["circle"]: row for row in rows}.items()
    ]


async def get_circle(db: Db, circle_id: int | None) -> Circle | None:
    return next(iter(await _select_circles(db, "circles.id = :id", id=circle_id)), None)


async def list_circles(db: Db) -> list[Circle]:
    return await _select_circles(db, "1")


async def get_configured_circle(db: Db) -> Circle | None:
    return next(iter(await _select_circles(db, "kind = :kind", kind=CircleKind.CONFIGURED)), None)


async def find_by_key(db: Db, key_id: int) -> Circle | None:
    return next(
        iter(await _select_circles(db, "circles.id = (SELECT circle_id FROM keys WHERE id = :id)", id=key_id)), None
    )


async def list_for_person(db: Db, person_id: int) -> list[Circle]:
    condition = "circles.id IN (SELECT circle_id FROM members WHERE person_id = :id AND NOT suspended)"
    return await _select_circles(db, condition, id=person_id)


async def list_suspended(db: Db, person_id: int) -> list[Circle]:
    """List the circles in which the person's membership is suspended."""
    condition = "circles.id IN (SELECT circle_id FROM members WHERE person_id = :id AND suspended)"
    return await _select_circles(db, condition, id=person_id)


async def list_unconfirmed(db: Db) -> list[Circle]:
    return await _select_circles(db, "unconfirmed")


async def create_circle(db: Db, name: str, kind: CircleKind, owner_id: int | None, key: Key) -> int:
    circle_id = await db.insert_row("circles", name=name, kind=kind, open_seat=kind is CircleKind.PAIR)
    if owner_id:
        await db.insert_row("members", circle_id=circle_id, person_id=owner_id)
    await rotate_key(db, circle_id, key)
    return circle_id


async def rename_circle(db: Db, circle_id: int, name: str) -> None:
    await db.update_row("circles", circle_id, name=name)


async def set_unconfirmed(db: Db, circle_id: int, *, is_unconfirmed: bool) -> None:
    await db.update_row("circles", circle_id, unconfirmed=is_unconfirmed)


async def add_members(db: Db, circle: Circle, person_ids: Sequence[int], key: Key) -> None:
    """Add members and rotate to `key`. Whoever fills a pair's open seat is its recipient, and gets its older keys."""
    for person_id in person_ids:
        await db.insert_row("members", circle_id=circle.id, person_id=person_id)
        if circle.has_open_seat:
            sql = "INSERT INTO grants SELECT :person, id FROM keys WHERE circle_id = :circle"
            await db.execute(sql, person=person_id, circle=circle.id)
    await db.update_row("circles", circle.id, open_seat=False)
    await rotate_key(db, circle.id, key)


async def delete_member(db: Db, circle: Circle, person_id: int, key: Key) -> None:
    """Remove a member and rotate to `key`. Delete the circle if no member remains, not even a suspended one."""
    ids = {"circle": circle.id, "person": person_id}
    await db.execute("DELETE FROM members WHERE circle_id = :circle AND person_id = :person", **ids)
    await _revoke_pending(db, circle.id, person_id)
    await db.execute(f"DELETE FROM piles WHERE person_id = :person AND {_CIRCLE_KEYS_CONDITION}", **ids)
    # A mistake in the configuration must be reversible, so former members of the configured circle keep their grants.
    # `list_key_holders` ignores those grants until they are members again.
    if circle.kind is not CircleKind.CONFIGURED:
        await db.execute(f"DELETE FROM grants WHERE person_id = :person AND {_CIRCLE_KEYS_CONDITION}", **ids)
    if circle.kind is CircleKind.CONFIGURED or await db.fetch_one(
        "SELECT 1 FROM members WHERE circle_id = :circle", **ids
    ):
        await rotate_key(db, circle.id, key)
    else:
        await db.delete_row("circles", circle.id)


async def set_suspended(db: Db, circle_id: int, person_id: int, key: Key, *, suspended: bool) -> None:
    """Set the flag and rotate to `key`. A suspended member cannot use their grants, and is granted no new key."""
    sql = "UPDATE members SET suspended = :suspended WHERE circle_id = :circle AND person_id = :person"
    await db.execute(sql, circle=circle_id, person=person_id, suspended=suspended)
    if suspended:
        await _revoke_pending(db, circle_id, person_id)
    await rotate_key(db, circle_id, key)


async def _revoke_pending(db: Db, circle_id: int, person_id: int) -> None:
    """Delete the circle's open invitations, which the person may have seen, and their routes and drafts for it."""
    ids = {"circle": circle_id, "person": person_id}
    await db.execute("DELETE FROM invitations WHERE circle_id = :circle", **ids)
    await db.execute("DELETE FROM offers WHERE circle_id = :circle AND person_id = :person", **ids)
    await db.execute(
        f"DELETE FROM sends WHERE sender_id = :person AND state = 'draft' AND {_CIRCLE_KEYS_CONDITION}", **ids
    )


async def rotate_key(db: Db, circle_id: int, key: Key) -> None:
    key_id = await db.insert_row("keys", circle_id=circle_id, key=db.master_key.encrypt("key", key.to_bytes()))
    sql = "INSERT INTO grants SELECT person_id, :key FROM members WHERE circle_id = :circle AND NOT suspended"
    await db.execute(sql, key=key_id, circle=circle_id)


async def select_keys(db: Db, condition: str, **values: SqlValue) -> KeysById:
    rows = await db.fetch_all(f"SELECT id, key FROM keys WHERE {condition} ORDER BY id DESC", **values)
    return {id_: Key.from_bytes(db.master_key.decrypt("key", stored)) for id_, stored in rows}


async def get_key(db: Db, key_id: int) -> Key:
    return (await select_keys(db, "id = :id", id=key_id))[key_id]


async def get_person_keys(db: Db, person_id: int, circle_id: int | None = None) -> KeysById:
    condition = (
        "id IN (SELECT key_id FROM holders WHERE person_id = :person) AND circle_id = ifnull(:circle, circle_id)"
    )
    return await select_keys(db, condition, person=person_id, circle=circle_id)


async def list_key_holders(db: Db, key_id: int) -> list[int]:
    return await db.fetch_column("SELECT person_id FROM holders WHERE key_id = :id", id=key_id)
