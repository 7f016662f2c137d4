"""Creates drafts from secrets or from shares that were split elsewhere, and confirms them as sends."""

import asyncio
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle, groupby, islice

from shadowpost.bags import Bag
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.runtime.keys import generate_key
from shadowpost.bots.runtime.retention import Retention
from shadowpost.bots.runtime.route_catalog import RouteCatalog
from shadowpost.bots.runtime.scanner import ShadowScanner
from shadowpost.bots.runtime.topic_cache import TopicCache
from shadowpost.bots.services import restoration, route_assignment
from shadowpost.bots.store import Db, Store, circles, outgoing, sends, vaults
from shadowpost.bots.store.circles import Circle, CircleKind
from shadowpost.bots.store.routes import Route
from shadowpost.bots.store.sends import Send, SendState
from shadowpost.client.engine_protocol import Engine, ProgressCallback
from shadowpost.common.errors import InputError, RecoveryError
from shadowpost.common.formatting import format_timestamp
from shadowpost.core.keys import Key
from shadowpost.core.results import DecodedMessage, Shadow
from shadowpost.core.schemes import Objective, Scheme, validate_split
from shadowpost.core.shares import MAX_SHADOWS, SetId


class KeyChangedError(InputError):
    """The circle's members changed after the draft was written."""


@dataclass(frozen=True)
class DraftOptions:
    k: int | None = None
    n: int | None = None
    objective: Objective | None = None
    pad_to: int = 0
    scheme: Scheme | None = None  # by default, the configuration's

    def resolve_k_and_n(self, routes: Sequence[Route]) -> tuple[int, int]:
        k, n = route_assignment.get_default_k_and_n(routes)
        if self.n is not None:
            k, n = min(k, max(self.n - 1, 2)), self.n
        if self.k is not None:
            k, n = self.k, n if self.n is not None else min(max(n, self.k + 1), MAX_SHADOWS)
        return k, n


@dataclass
class DraftService:
    store: Store
    engine: Engine
    topics: TopicCache
    scanner: ShadowScanner
    routes: RouteCatalog
    retention: Retention
    default_scheme: Scheme

    async def create_draft(
        self,
        sender_id: int | None,
        circle: Circle | None,
        secret: bytes,
        options: DraftOptions,
        progress: ProgressCallback | None = None,
        replaces: Send | None = None,
    ) -> int:
        """Split `secret` into a draft, and return its id. If `circle` is None, create a pair with an open seat."""
        if circle:
            restoration.check_members_confirmed(circle)
        db = self.store.reader
        routes = await self.routes.list_routes(db, circle.id if circle else None, sender_id)
        k, n = options.resolve_k_and_n(routes)
        scheme = options.scheme or self.default_scheme
        validate_split(secret, k, n, options.pad_to, scheme)
        assigned_routes = await asyncio.to_thread(route_assignment.assign_routes, routes, n)
        key = await circles.get_key(db, circle.key_id) if circle else await generate_key()
        topics = self._select_topics(assigned_routes, n)
        while True:
            shadows = await self.engine.split_secret(
                secret, k, topics, key, scheme=scheme, goal=options.objective, pad_to=options.pad_to, progress=progress
            )
            # Secrets with equal set ids would form one share group, and one with a vault's could not be collected.
            set_id = shadows[0].set_id
            if not await vaults.find_by_set_id(db, set_id) and not (
                circle and await sends.is_set_id_used(db, circle.id, set_id)
            ):
                break
        async with self.store.transaction() as db:
            if circle:
                key_id = circle.key_id
                await _require_circle(db, circle.id, sender_id)
            else:
                pair_id = await circles.create_circle(db, "", CircleKind.PAIR, sender_id, key)
                key_id = (await _require_circle(db, pair_id, sender_id)).key_id
            if replaces:
                await sends.delete_send(db, (await require_draft(db, replaces.id, sender_id)).id)
            send_id = await sends.create_send(db, sender_id, key_id, shadows[0].set_id, n)
            await outgoing.set_shadows(db, send_id, shadows, assigned_routes)
        return send_id

    async def create_draft_from_shadows(
        self,
        sender_id: int,
        circle: Circle,
        decoded: Sequence[DecodedMessage],
        progress: ProgressCallback,
    ) -> int:
        """Create a draft by rewriting `decoded` in its routes' topics, and return its id. No shares are combined."""
        shadows, assigned_routes = await self._rewrite_shadows(sender_id, circle, decoded, [], progress)
        async with self.store.transaction() as db:
            await _require_circle(db, circle.id, sender_id)
            send_id = await sends.create_send(
                db, sender_id, circle.key_id, shadows[0].set_id, len(shadows), presplit=True
            )
            await outgoing.set_shadows(db, send_id, shadows, assigned_routes)
        return send_id

    async def rewrite_draft(self, send: Send, progress: ProgressCallback) -> None:
        """Generate new text for the same shares, under the circle's current key."""
        stored = await outgoing.list_shadows(self.store.reader, send.id)
        circle = await _require_circle(self.store.reader, send.circle_id, send.sender_id)
        decoded = await self.decode_stored_messages(send, (message for shadow in stored for message in shadow.messages))
        route_ids = [shadow.route_id for shadow in stored]
        shadows, assigned_routes = await self._rewrite_shadows(send.sender_id, circle, decoded, route_ids, progress)
        async with self.store.transaction() as db:
            await require_draft(db, send.id, send.sender_id)
            await sends.set_key(db, send.id, circle.key_id)
            await outgoing.set_shadows(db, send.id, shadows, assigned_routes)

    async def resplit_draft(self, send: Send, options: DraftOptions, progress: ProgressCallback) -> int:
        """Split a draft's secret again with `options`. The secret is not stored, so it is recovered in memory."""
        stored = await outgoing.list_shadows(self.store.reader, send.id)
        circle = await _require_circle(self.store.reader, send.circle_id, send.sender_id)
        decoded = await self.decode_stored_messages(
            send, (message for shadow in stored[: send.k] for message in shadow.messages)
        )
        secret = (await self.engine.recover_secret([item.share for item in decoded])).secret
        return await self.create_draft(send.sender_id, circle, secret, options, progress, replaces=send)

    async def decode_stored_messages(self, send: Send, messages: Iterable[str]) -> list[DecodedMessage]:
        """Decode stored `messages` of `send`. Raise `RecoveryError` unless all of them decode."""
        texts = list(messages)
        keys = {send.key_id: await circles.get_key(self.store.reader, send.key_id)}
        decoded = {
            item.share: item for item in (await self.scanner.scan_text("\n\n".join(texts), keys, repair=False)).messages
        }
        if not texts or len(decoded) != len(texts):
            raise RecoveryError("I can no longer read one of the stored shadows.", "Send the secret again.")
        return list(decoded.values())

    async def rewrite_shadow(self, decoded: Sequence[DecodedMessage], bag: Bag, key: Key) -> Shadow:
        """Generate new text for one shadow, in its original scheme."""
        shares = sorted((item.share for item in decoded), key=lambda share: share.part)
        return await self.engine.rewrite_shadow(shares, bag, key, scheme=decoded[0].scheme)

    async def _rewrite_shadows(
        self,
        sender_id: int | None,
        circle: Circle,
        decoded: Sequence[DecodedMessage],
        route_ids: Sequence[int | None],
        progress: ProgressCallback,
    ) -> tuple[list[Shadow], list[Route]]:
        ordered = sorted(decoded, key=lambda item: item.share.index)
        groups = [list(group) for _, group in groupby(ordered, key=lambda item: item.share.index)]
        routes = await self.routes.list_routes(self.store.reader, circle.id, sender_id)
        assigned_routes = [route for route_id in route_ids for route in routes if route.id == route_id]
        if len(assigned_routes) != len(groups):
            assigned_routes = await asyncio.to_thread(route_assignment.assign_routes, routes, len(groups))
        key = await circles.get_key(self.store.reader, circle.key_id)
        topics = self._select_topics(assigned_routes, len(groups))
        tasks = [
            asyncio.ensure_future(self.rewrite_shadow(group, bag, key))
            for group, bag in zip(groups, topics, strict=True)
        ]
        try:
            for done_count, task in enumerate(asyncio.as_completed(tasks), 1):
                await task
                progress(done_count / len(tasks))
        finally:
            for pending_task in tasks:
                pending_task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return [task.result() for task in tasks], assigned_routes

    def _select_topics(self, assigned_routes: Sequence[Route], n: int) -> list[Bag]:
        if assigned_routes:
            return [self.topics.library.get_bag(route.topic) for route in assigned_routes]
        topics = self.topics.library.topics
        return list(islice(cycle(random.sample(topics, len(topics))), n))

    async def confirm_draft(self, send_id: int, sender_id: int | None, key_id: int, state: SendState) -> Circle:
        """Commit the draft as a send in `state`. Raise `KeyChangedError` unless `key_id`, as previewed, is current."""
        async with self.store.transaction() as db:
            send = await require_draft(db, send_id, sender_id)
            circle = await _require_circle(db, send.circle_id, sender_id)
            if not circle.key_id == send.key_id == key_id:
                raise KeyChangedError("The circle's members changed after this was written.", "Split it again.")
            await check_not_posted(db, send.key_id, send.set_id)
            await sends.confirm_send(db, send_id, state, self.retention.share_seconds, self.retention.history_seconds)
            if not circle.name:
                await circles.rename_circle(db, circle.id, circles.PAIR_NAME_PREFIX + format_timestamp(db.now()))
        return circle


async def _require_circle(db: Db, circle_id: int, sender_id: int | None) -> Circle:
    """Return the circle if the sender may send to it. `sender_id` is None for the operator on the command line."""
    circle = await circles.get_circle(db, circle_id)
    if not circle or not (sender_id is None or circle.has_member(sender_id)):
        raise ExpiredActionError("You are no longer in that circle.")
    restoration.check_members_confirmed(circle)
    return circle


async def require_draft(db: Db, send_id: int, sender_id: int | None) -> Send:
    send = await sends.get_send(db, send_id)
    if not send or send.sender_id != sender_id or send.deadline <= db.now():
        raise ExpiredActionError("That draft has expired or was cancelled.", "Start again with /send.")
    if send.state is not SendState.DRAFT:
        raise ExpiredActionError("That draft is already confirmed.", "/status shows its progress.")
    return send


async def check_not_posted(db: Db, key_id: int, set_id: SetId) -> None:
    previous_send = await sends.find_by_set_id(db, key_id, set_id)
    if previous_send and (previous_send.is_in_progress or previous_send.state is SendState.FINISHED):
        raise InputError("Those shadows have been posted already.", "To post the secret again, split it again.")
