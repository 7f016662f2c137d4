"""Generates cards, and decodes and validates the cards that holders submit."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shadowpost.bags import Bag
from shadowpost.bots.runtime.scanner import ShadowScanner
from shadowpost.bots.runtime.topic_cache import TopicCache
from shadowpost.bots.store import Store, vaults
from shadowpost.bots.store.cards import Card
from shadowpost.bots.store.share_groups import NO_KEY_ID
from shadowpost.bots.store.vaults import CardSet, Seat
from shadowpost.client.engine_protocol import Engine, ProgressCallback
from shadowpost.common.errors import GenerationError, InputError, RecoveryError
from shadowpost.common.formatting import format_count
from shadowpost.core.keys import NO_KEY
from shadowpost.core.results import ScanResult
from shadowpost.core.schemes import Scheme
from shadowpost.core.shares import Share
from shadowpost.core.sharing import combine_shares

COMPLETE_CARD_HINT = "Give me the file that you saved, or all of its text."


@dataclass
class CardService:
    store: Store
    engine: Engine
    topics: TopicCache
    scanner: ShadowScanner

    def choose_random_topic(self) -> str:
        return random.choice(self.topics.library.topics).name

    def get_bag_or_random(self, topic: str) -> Bag:
        """Return the bag of `topic`, or a random one if the operator has removed that topic."""
        is_known = any(bag.name == topic for bag in self.topics.library.topics)
        return self.topics.library.get_bag(topic if is_known else self.choose_random_topic())

    async def scan_cards(self, text: str) -> ScanResult:
        return await self.scanner.scan_text(text, {NO_KEY_ID: NO_KEY})

    async def generate_cards(self, secret: bytes, card_set: CardSet, progress: ProgressCallback) -> list[Card]:
        """Return one card per seat, after checking that the cards decode to `secret`, which is not stored."""
        bags = [self.get_bag_or_random(seat.topic) for seat in card_set.seats]
        while True:
            shadows = await self.engine.split_secret(
                secret, card_set.k, bags, NO_KEY, scheme=Scheme.DURABLE, progress=progress
            )
            if not await vaults.is_set_id_used(self.store.reader, shadows[0].set_id):
                break
        scan_result = await self.scan_cards("\n\n".join(message for shadow in shadows for message in shadow.messages))
        shares = [decoded.share for decoded in scan_result.messages]
        recovered = await self.engine.recover_secret(shares)
        if (
            recovered.secret != secret
            or recovered.invalid_shares
            or len(set(shares)) != len(shadows) * shadows[0].set_id.parts
        ):
            raise GenerationError("The new cards failed my check, so I dealt none.", "Try again.")
        shares_by_index = group_by_index(shares)
        return [
            Card(shares_by_index[shadow.index], seat.topic, shadow.messages)
            for seat, shadow in zip(card_set.seats, shadows, strict=True)
        ]

    async def rewrite_card(self, shares: Sequence[Share], topic: str) -> Card:
        shadow = await self.engine.rewrite_shadow(shares, self.get_bag_or_random(topic), NO_KEY, scheme=Scheme.DURABLE)
        return Card(shares, topic, shadow.messages)


def group_by_index(shares: Iterable[Share]) -> dict[int, list[Share]]:
    grouped = defaultdict(list)
    for share in sorted(set(shares), key=lambda share: (share.index, share.part)):
        grouped[share.index].append(share)
    return dict(grouped)


async def find_invalid_shares(shares: Sequence[Share]) -> set[Share] | None:
    """Return the shares that do not belong to the secret, or None if no k shares pass its integrity check.

    This requires combining the shares. The combined payload is discarded immediately.
    """
    try:
        return set((await asyncio.to_thread(combine_shares, shares))[1])
    except RecoveryError:
        return None


def select_seat_shares(candidates: Iterable[Share], card_set: CardSet, seat: Seat) -> list[Share]:
    """Return all shares of the seat's card from `candidates`, or raise `InputError` with a message for its holder.

    Only set ids, indices and parts are checked, so a well-formed forgery passes.
    """
    shares = list(candidates)
    shares_by_index = group_by_index(share for share in shares if share.set_id == card_set.set_id)
    if not shares:
        raise InputError("I cannot read a card in that: it is damaged, cut off or no card at all.", COMPLETE_CARD_HINT)
    if not shares_by_index:
        raise InputError(
            "That is not the card I asked for: it is of another secret, or of another dealing.",
            f"I need your card of {card_set.dealing.label}.",
        )
    if not (seat_shares := shares_by_index.get(seat.number)):
        raise InputError(
            f"That is card {min(shares_by_index)}, and yours is card {seat.number}.", "Only your own counts."
        )
    parts = {share.part for share in seat_shares}
    if len(parts) < len(seat_shares):
        raise InputError("That holds two different cards with your number.", "Give me only your own.")
    if len(parts) < (part_count := seat_shares[0].set_id.parts):
        raise InputError(
            f"Your card has {format_count(part_count, 'paragraph')}, and I can read only {len(parts)}.",
            COMPLETE_CARD_HINT,
        )
    return seat_shares
