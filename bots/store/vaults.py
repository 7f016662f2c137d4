"""Vaults, each loaded with its card sets and seats. `store.cards` writes those two."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from shadowpost.bots.store.database import Db, SqlValue
from shadowpost.bots.store.shares import parse_set_id, serialize_set_id
from shadowpost.client.cards import Dealing
from shadowpost.core.shares import SetId


class CardSetState(StrEnum):
    PLANNED = "planned"  # its holders are being chosen
    DEALT = "dealt"  # its cards are waiting to be confirmed
    ACTIVE = "live"
    RETIRED = "retired"  # only `set_id` is kept, because its cards may hold the vault's secret


@dataclass(frozen=True)
class Seat:
    id: int
    person_id: int | None  # None: its holder has left
    number: int  # the card's share index; 0 until the set is dealt
    topic: str
    verified_at: float | None  # when the holder last submitted the card; None until it is confirmed
    is_drill_pending: bool  # the holder has not answered the running drill
    is_missing: bool


@dataclass(frozen=True)
class CardSet:
    id: int
    state: CardSetState
    revision: int
    k: int
    set_id: SetId | None
    deadline: float
    seats: tuple[Seat, ...]
    dealing: Dealing  # its number is 0 until the set is dealt
    has_same_secret: bool  # it was dealt from the previous set's cards

    @property
    def holder_ids(self) -> list[int]:
        return [seat.person_id for seat in self.seats if seat.person_id]

    @property
    def valid_card_count(self) -> int:
        return sum(bool(seat.person_id) and not seat.is_missing for seat in self.seats)

    def find_holder_seat(self, person_id: int | None) -> Seat | None:
        return next((seat for seat in self.seats if person_id and seat.person_id == person_id), None)

    def get_seat(self, seat_id: int | None) -> Seat | None:
        return next((seat for seat in self.seats if seat.id == seat_id), None)


@dataclass(frozen=True)
class Vault:
    id: int
    name: str
    owner_id: int | None  # None: the owner has erased their account
    wait_seconds: float
    drill_seconds: float  # 0: only on demand
    last_drill_at: float  # when the last drill began, or the cards became active
    drill_ends_at: float | None  # None: no drill is running
    is_drill_reminder_sent: bool
    last_heartbeat_at: float  # when the service was last known to be up, during a drill or a waiting period
    active_card_set: CardSet | None
    pending_card_set: CardSet | None  # the first set, or a reshare's

    @property
    def card_sets(self) -> list[CardSet]:
        return [card_set for card_set in (self.active_card_set, self.pending_card_set) if card_set]

    @property
    def member_ids(self) -> list[int]:
        """The people who may make requests and who get announcements. A reshare's new holders are not yet included."""
        return self._list_owner_and_holders(self.card_sets[:1])

    @property
    def participant_ids(self) -> list[int]:
        return self._list_owner_and_holders(self.card_sets)

    def _list_owner_and_holders(self, card_sets: Iterable[CardSet]) -> list[int]:
        person_ids = [self.owner_id, *(person_id for card_set in card_sets for person_id in card_set.holder_ids)]
        return list(dict.fromkeys(filter(None, person_ids)))


async def get_vault(db: Db, vault_id: int | None) -> Vault | None:
    sql = """SELECT id, name, owner_id, wait_seconds, drill_seconds, drilled AS last_drill_at,
                    drill_ends AS drill_ends_at, drill_reminded AS is_drill_reminder_sent, ticked AS last_heartbeat_at
             FROM vaults WHERE id = :id"""
    if not (row := await db.fetch_one(sql, id=vault_id)):
        return None
    sql = "SELECT * FROM card_sets WHERE vault_id = :id AND stage != 'retired'"
    sets_by_is_active = {
        set_row["stage"] == CardSetState.ACTIVE: await _load_card_set(db, set_row)
        for set_row in await db.fetch_all(sql, id=vault_id)
    }
    return Vault(
        **dict(row), active_card_set=sets_by_is_active.get(True), pending_card_set=sets_by_is_active.get(False)
    )


async def _load_card_set(db: Db, row: sqlite3.Row) -> CardSet:
    sql = """SELECT id, person_id, number, topic, shown, asked, missing FROM seats
             WHERE card_set_id = :id ORDER BY number, id"""
    seats = tuple(Seat(*seat) for seat in await db.fetch_all(sql, id=row["id"]))
    set_id = parse_set_id(row["set_id"]) if row["set_id"] else None
    k = row["k"] if 2 <= row["k"] <= len(seats) else max(len(seats) // 2 + 1, 2)  # default: a majority
    dealing, same_secret = Dealing(row["dealing_number"], row["dealt_at"]), bool(row["same_secret"])
    return CardSet(
        row["id"], CardSetState(row["stage"]), row["revision"], k, set_id, row["deadline"], seats, dealing, same_secret
    )


async def _select_vaults(db: Db, ids_sql: str, **values: SqlValue) -> list[Vault]:
    return [vault for id_ in sorted(await db.fetch_column(ids_sql, **values)) if (vault := await get_vault(db, id_))]


async def _select_vault(db: Db, ids_sql: str, **values: SqlValue) -> Vault | None:
    return next(iter(await _select_vaults(db, ids_sql, **values)), None)


async def list_for_person(db: Db, person_id: int) -> list[Vault]:
    """Return the vaults in which the person is the owner, a holder, or the successor in an open request."""
    sql = """SELECT id FROM vaults WHERE owner_id = :id
             UNION SELECT vault_id FROM card_sets JOIN seats ON card_set_id = card_sets.id WHERE person_id = :id
             UNION SELECT vault_id FROM requests WHERE heir_id = :id"""
    return await _select_vaults(db, sql, id=person_id)


async def find_by_set_id(db: Db, set_id: SetId) -> Vault | None:
    """Return the vault that has or had `set_id`. The same shares give the same secret under any key and scheme."""
    return await _select_vault(db, "SELECT vault_id FROM card_sets WHERE set_id = :id", id=serialize_set_id(set_id))


async def find_by_card_set(db: Db, card_set_id: int) -> Vault | None:
    return await _select_vault(db, "SELECT vault_id FROM card_sets WHERE id = :id", id=card_set_id)


async def find_by_seat(db: Db, seat_id: int) -> Vault | None:
    sql = "SELECT vault_id FROM card_sets JOIN seats ON card_set_id = card_sets.id WHERE seats.id = :id"
    return await _select_vault(db, sql, id=seat_id)


async def list_with_active_timers(db: Db) -> list[Vault]:
    sql = (
        "SELECT id FROM vaults WHERE drill_ends IS NOT NULL UNION SELECT vault_id FROM requests WHERE state = 'waiting'"
    )
    return await _select_vaults(db, sql)


async def is_set_id_used(db: Db, set_id: SetId) -> bool:
    """Return whether a card set, a send or a keyed share group has `set_id`.

    Ordinary recovery identifies a vault's shadows by set id alone, so a vault's set id must be unique.
    """
    sql = """SELECT 1 FROM card_sets WHERE set_id = :id UNION ALL SELECT 1 FROM sends WHERE set_id = :id
             UNION ALL SELECT 1 FROM piles WHERE set_id = :id AND key_id IS NOT NULL"""
    return bool(await db.fetch_one(sql, id=serialize_set_id(set_id)))


async def get_former_holders(db: Db, card_set_id: int) -> list[int]:
    return await db.fetch_column("SELECT person_id FROM former_holders WHERE card_set_id = :id", id=card_set_id)


async def create_vault(db: Db, name: str, owner_id: int, wait_seconds: float, drill_seconds: float) -> int:
    return await db.insert_row(
        "vaults", name=name, owner_id=owner_id, wait_seconds=wait_seconds, drill_seconds=drill_seconds
    )


async def delete_vault(db: Db, vault_id: int) -> None:
    await db.delete_row("vaults", vault_id)
    db.request_vacuum()


async def set_owner(db: Db, vault_id: int, owner_id: int | None) -> None:
    await db.update_row("vaults", vault_id, owner_id=owner_id)


async def save_settings(db: Db, vault: Vault) -> None:
    await db.update_row("vaults", vault.id, wait_seconds=vault.wait_seconds, drill_seconds=vault.drill_seconds)


async def record_heartbeat(db: Db, vault_id: int, downtime_seconds: float = 0) -> None:
    """Set `last_heartbeat_at` to now, and extend a running drill by `downtime_seconds`."""
    sql = "UPDATE vaults SET ticked = :now, drill_ends = drill_ends + :downtime WHERE id = :id"
    await db.execute(sql, id=vault_id, downtime=downtime_seconds)


async def start_drill(db: Db, vault_id: int, card_set_id: int, duration_seconds: float) -> None:
    now = db.now()
    await db.update_row(
        "vaults", vault_id, drilled=now, drill_ends=now + duration_seconds, drill_reminded=False, ticked=now
    )
    await db.execute("UPDATE seats SET asked = person_id IS NOT NULL WHERE card_set_id = :id", id=card_set_id)


async def mark_drill_reminder_sent(db: Db, vault_id: int) -> None:
    await db.update_row("vaults", vault_id, drill_reminded=True)


async def finish_drill(db: Db, vault_id: int, card_set_id: int) -> None:
    """End the drill, and mark the cards that were not submitted as missing."""
    await db.execute("UPDATE seats SET missing = 1, asked = 0 WHERE card_set_id = :id AND asked", id=card_set_id)
    await db.update_row("vaults", vault_id, drill_ends=None)
