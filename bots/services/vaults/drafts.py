"""Generated cards that the vault's owner has not confirmed yet. They are stored in the planned set's seats."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from shadowpost.bots.store import Db, cards
from shadowpost.bots.store.cards import Card
from shadowpost.bots.store.vaults import CardSet

TIMEOUT_SECONDS = 600


class SecretSource(StrEnum):
    """The origin of a dealing's secret. The values are stored, and appear as phrases in the audit log."""

    ENTERED = "of a secret that they gave me"
    IMPORTED = "from shadows that they handed in"
    OLD_CARDS = "of the same secret"


@dataclass(frozen=True)
class DealingDraft:
    source: SecretSource
    cards: Sequence[Card] = field(repr=False)  # one for each seat, in order


async def save_draft(db: Db, card_set: CardSet, draft: DealingDraft) -> str:
    """Replace the set's draft. Return a random token, so that an older button cannot confirm this one."""
    await cards.delete_draft(db, card_set.id)
    token = secrets.token_hex(8)
    await cards.save_draft(db, card_set, token, draft.source, draft.cards, db.now() + TIMEOUT_SECONDS)
    return token


async def get_draft(db: Db, card_set: CardSet, token: str) -> DealingDraft | None:
    """Return None if the draft is replaced, timed out, or missing because backups hold no cards."""
    source = await cards.get_draft_source(db, card_set.id, token)
    draft_cards = [card for seat in card_set.seats if (card := await cards.get_card(db, seat.id))]
    if not source or len(draft_cards) != len(card_set.seats):
        return None
    return DealingDraft(SecretSource(source), draft_cards)
