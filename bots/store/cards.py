"""Writes card sets and seats, and stores each seat's encrypted card until its holder confirms it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shadowpost.bots.store.database import Db
from shadowpost.bots.store.expiry import get_warning_time
from shadowpost.bots.store.shares import deserialize_shares, serialize_set_id, serialize_shares
from shadowpost.bots.store.vaults import CardSet, CardSetState, Seat
from shadowpost.core.shares import SetId, Share


@dataclass(frozen=True)
class Card:
    """One seat's shares and text. An imported card has no `messages` until its holder first downloads it."""

    shares: Sequence[Share]
    topic: str = ""
    messages: Sequence[str] = field(default=(), repr=False)


async def save_card(db: Db, seat_id: int, card: Card) -> None:
    await db.update_row("seats", seat_id, number=card.shares[0].index, card=_encrypt_card(db, card))


async def get_card(db: Db, seat_id: int) -> Card | None:
    for ciphertext in await db.fetch_column("SELECT card FROM seats WHERE id = :id AND card IS NOT NULL", id=seat_id):
        shares, topic, messages = db.decrypt_json("card", ciphertext)
        return Card(deserialize_shares(shares), topic, messages)
    return None


def _encrypt_card(db: Db, card: Card) -> bytes:
    return db.encrypt_json("card", [serialize_shares(card.shares), card.topic, card.messages])


async def create_card_set(db: Db, vault_id: int, k: int) -> int:
    return await db.insert_row("card_sets", vault_id=vault_id, stage=CardSetState.PLANNED, k=k)


async def increment_revision(db: Db, card_set_id: int, k: int | None) -> None:
    """Increment the plan's revision, and set its threshold to `k` unless that is None."""
    sql = "UPDATE card_sets SET revision = revision + 1, k = ifnull(:k, k) WHERE id = :id"
    await db.execute(sql, id=card_set_id, k=k)


async def save_draft(
    db: Db, card_set: CardSet, token: str, source: str, cards: Sequence[Card], deadline: float
) -> None:
    await db.update_row("card_sets", card_set.id, draft_token=token, draft_source=source, deadline=deadline)
    for seat, card in zip(card_set.seats, cards, strict=True):
        await db.update_row("seats", seat.id, card=_encrypt_card(db, card))


async def get_draft_source(db: Db, card_set_id: int, token: str) -> str | None:
    """Return the `source` of the set's draft, or None unless the draft has `token` and has not timed out."""
    sql = "SELECT draft_source FROM card_sets WHERE id = :id AND draft_token = :token AND deadline > :now"
    return next(iter(await db.fetch_column(sql, id=card_set_id, token=token)), None)


async def delete_draft(db: Db, card_set_id: int) -> None:
    if await db.fetch_one("SELECT 1 FROM card_sets WHERE id = :id AND draft_token IS NOT NULL", id=card_set_id):
        await db.update_row("card_sets", card_set_id, draft_token=None, draft_source=None)
        await db.execute("UPDATE seats SET card = NULL WHERE card_set_id = :id", id=card_set_id)
        db.request_vacuum()


async def mark_dealt(
    db: Db, vault_id: int, card_set_id: int, set_id: SetId, timeout_seconds: float, *, has_same_secret: bool
) -> None:
    """Give the set `set_id` and the vault's next dealing number, and delete collected shares that have `set_id`.

    Void and replaced sets keep their dealing numbers, so no number is used twice.
    """
    await db.execute("DELETE FROM piles WHERE set_id = :id", id=serialize_set_id(set_id))
    db.request_vacuum()
    (last_number,) = await db.fetch_column(
        "SELECT max(dealing_number) FROM card_sets WHERE vault_id = :id", id=vault_id
    )
    await db.update_row(
        "card_sets",
        card_set_id,
        stage=CardSetState.DEALT,
        k=set_id.k,
        set_id=serialize_set_id(set_id),
        deadline=db.now() + timeout_seconds,
        warn_at=get_warning_time(db, timeout_seconds),
        dealing_number=last_number + 1,
        dealt_at=db.now(),
        same_secret=has_same_secret,
    )


async def activate_card_set(db: Db, vault_id: int, card_set_id: int) -> None:
    """Make the set the active one, and restart the vault's drill interval."""
    await db.update_row("card_sets", card_set_id, stage=CardSetState.ACTIVE)
    await db.update_row("vaults", vault_id, drilled=db.now(), drill_ends=None)


async def retire_card_set(db: Db, card_set: CardSet) -> None:
    """Delete the set's seats and former holders. Keep its row only if it was dealt."""
    if not card_set.set_id:
        await db.delete_row("card_sets", card_set.id)
        return
    await db.execute("DELETE FROM seats WHERE card_set_id = :id", id=card_set.id)
    await db.execute("DELETE FROM former_holders WHERE card_set_id = :id", id=card_set.id)
    await db.update_row("card_sets", card_set.id, stage=CardSetState.RETIRED)
    db.request_vacuum()


async def add_seat(db: Db, card_set_id: int, person_id: int, topic: str) -> int:
    return await db.insert_row("seats", card_set_id=card_set_id, person_id=person_id, topic=topic)


async def delete_seat(db: Db, card_set_id: int, person_id: int) -> None:
    sql = "DELETE FROM seats WHERE card_set_id = :id AND person_id = :person"
    await db.execute(sql, id=card_set_id, person=person_id)


async def vacate_seat(db: Db, card_set_id: int, seat: Seat) -> None:
    """Clear the seat's `person_id`, and record that person as a former holder of the set."""
    await db.execute(
        "INSERT OR IGNORE INTO former_holders VALUES (:id, :person)", id=card_set_id, person=seat.person_id
    )
    await db.update_row("seats", seat.id, person_id=None, asked=False)


async def set_holder(db: Db, seat_id: int, person_id: int | None, *, is_missing: bool) -> None:
    await db.update_row("seats", seat_id, person_id=person_id, missing=is_missing)


async def set_topic(db: Db, seat_id: int, topic: str) -> None:
    await db.update_row("seats", seat_id, topic=topic)


async def mark_confirmed(db: Db, seat_id: int) -> None:
    """Set the seat's `verified_at`, and erase its stored card."""
    await db.update_row("seats", seat_id, card=None, shown=db.now())
    db.request_vacuum()


async def mark_verified(db: Db, seat_id: int) -> None:
    await db.update_row("seats", seat_id, shown=db.now(), asked=False, missing=False)


async def mark_lost(db: Db, seat_id: int) -> None:
    await db.update_row("seats", seat_id, asked=False, missing=True)
