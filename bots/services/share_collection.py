"""Collects a send's shares from the store and from its posts, and records who has opened it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from shadowpost.bots.platforms.base import ChatError, TransientError, User
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.runtime.retention import Retention
from shadowpost.bots.runtime.scanner import ShadowScanner
from shadowpost.bots.services.posts import PostService
from shadowpost.bots.store import (
    Db,
    Store,
    availability,
    circles,
    expiry,
    notifications,
    outgoing,
    people,
    sends,
    share_groups,
    vaults,
)
from shadowpost.bots.store.expiry import ExpiryType
from shadowpost.bots.store.outgoing import Post, ShadowState
from shadowpost.bots.store.people import Person
from shadowpost.bots.store.sends import Send, SendState
from shadowpost.bots.store.share_groups import StoredShareGroup
from shadowpost.bots.views import sends as send_views
from shadowpost.common.errors import ShadowpostError
from shadowpost.config.models import Role
from shadowpost.core.results import DecodedMessage
from shadowpost.core.share_groups import ShareGroup

COLLECTED_TTL_SECONDS = 3600  # from Collect until Reveal; after that, Collect can be pressed again


class CollectError(ShadowpostError):
    """Fewer than k of a send's shadows could be fetched."""


@dataclass
class ShareCollector:
    store: Store
    scanner: ShadowScanner
    posts: PostService
    retention: Retention
    reveal_seconds: float

    async def can_collect(self, db: Db, send: Send, person_id: int) -> bool:
        """Return whether the person can collect `send`: until all have opened it, and then while `is_unread` holds."""
        if send.state in (SendState.DRAFT, SendState.RETRACTED):
            return False
        return not send.is_opened_by_all or await self.is_unread(db, send, person_id)

    async def is_unread(self, db: Db, send: Send, person_id: int) -> bool:
        """Return whether the person has yet to read `send`.

        It stays unread for `reveal_seconds` after they open it, since a client can drop a private reply before it is
        read.
        """
        if opening := (await sends.get_openings(db, send.id)).get(person_id):
            return opening[1] + self.reveal_seconds > db.now()
        return send.sender_id != person_id

    async def require_collectable_send(self, db: Db, send_id: int, person_id: int) -> Send:
        send = await sends.get_send(db, send_id)
        if (
            not send
            or person_id not in await circles.list_key_holders(db, send.key_id)
            or not await self.can_collect(db, send, person_id)
        ):
            raise ExpiredActionError(
                "I no longer hold those shadows: the secret was opened or retracted, or they expired.",
                "You can still forward or paste them here.",
            )
        return send

    async def save_collected(self, send: Send, person_id: int, decoded: Sequence[DecodedMessage]) -> StoredShareGroup:
        """Add `decoded` to the person's share group of `send`, and return that group."""
        async with self.store.transaction() as db:
            await self.require_collectable_send(db, send.id, person_id)
            own_group = await share_groups.find_group(db, send.key_id, send.set_id, person_id)
            # Shadows that the person submitted cannot be fetched again, so their group keeps its longer lifetime.
            ttl_seconds = max(COLLECTED_TTL_SECONDS, own_group.expires_at - db.now() if own_group else 0)
            stored = await share_groups.add_shares(
                db, ShareGroup(tuple(decoded)), person_id, min(ttl_seconds, self.retention.share_seconds)
            )
            if ttl_seconds == COLLECTED_TTL_SECONDS:
                await expiry.clear_warning(db, ExpiryType.SHARE_GROUP, stored.id)
            return stored

    async def fetch_missing_shadows(
        self, send: Send, person: Person, known: Sequence[DecodedMessage]
    ) -> list[DecodedMessage]:
        """Return `known` plus enough fetched messages for k shadows, or raise `CollectError`.

        The sender is notified of the first permanent failure.
        """
        reader = self.store.reader
        decoded, remaining = list(known), await _list_posts_by_shadow(reader, send, known)
        keys = {send.key_id: await circles.get_key(reader, send.key_id)}
        # Telegram returns a post only by forwarding it to a private chat: the recipient's, or else the sender's.
        users: list[User] = []
        for person_id in dict.fromkeys([person.id, send.sender_id]):
            if person_id in await circles.list_key_holders(reader, send.key_id):
                users += (await people.get_accounts(reader, person_id or 0)).values()
        is_temporary = False
        while (missing_count := send.k - count_shadows(decoded)) > 0 and remaining:
            batch, remaining = remaining[:missing_count], remaining[missing_count:]
            texts = []
            for post in [post for posts in batch for post in posts]:
                try:
                    texts.append(await self.posts.fetch_post_text(post, users))
                except ChatError as error:
                    is_temporary |= isinstance(error, TransientError)
            if texts:
                scan_result = await self.scanner.scan_text("\n\n".join(texts), keys, repair=False)
                decoded += [item for item in scan_result.messages if item.share.set_id == send.set_id]
        if missing_count <= 0:
            return decoded
        shortfall = f"I could get only {count_shadows(decoded)} of the {send.k} shadows that the secret needs"
        if is_temporary:
            raise CollectError(f"{shortfall}, because a platform did not answer.", "Try again in a while.")
        async with self.store.transaction() as db:
            if send.sender_id != person.id and await sends.record_collect_failure(db, send.id):
                notice = await send_views.render_collect_failure_notice(db, send, person.name)
                await notifications.queue_notification(db, send.sender_id, notice)
        raise CollectError(
            f"{shortfall}: the other posts are deleted, or I cannot fetch them.",
            "If you can find them, forward or paste them here. If not, ask the sender for them, or to send it again.",
        )

    async def record_observed_shares(self, db: Db, group: ShareGroup) -> None:
        key_id = group.messages[0].key_index
        if await vaults.find_by_set_id(db, group.set_id):
            return
        if not (send := await sends.find_by_set_id(db, key_id, group.set_id)):
            send_id = await sends.create_send(db, None, key_id, group.set_id, 0)
            await sends.confirm_send(
                db, send_id, SendState.OBSERVED, self.retention.share_seconds, self.retention.history_seconds
            )
            send = await sends.get_send(db, send_id)
        if send and not send.is_opened_by_all and send.state is not SendState.RETRACTED:
            async with announce_if_ready(db, send):
                await share_groups.add_shares(db, group, None, self.retention.share_seconds)

    async def finish_if_all_opened(self, db: Db, send: Send) -> None:
        """If all recipients have opened `send`, record that, and expire its observed shares after `reveal_seconds`."""
        circle = await circles.get_circle(db, send.circle_id)
        if circle and not circle.has_open_seat and not await availability.list_unopened_recipients(db, send):
            await sends.mark_opened_by_all(db, send.id)
            if observed := await share_groups.find_group(db, send.key_id, send.set_id, None):
                expires_at = min(observed.expires_at, db.now() + self.reveal_seconds)
                await share_groups.expire_without_warning(db, observed.id, expires_at)


async def get_stored_messages(db: Db, send: Send, person_id: int) -> list[DecodedMessage]:
    """Return the messages of `send` that the person has collected, and those that were observed on routes."""
    groups = [await share_groups.find_group(db, send.key_id, send.set_id, owner_id) for owner_id in (person_id, None)]
    return [item for stored in groups if stored for item in stored.group.messages]


def count_shadows(decoded: Sequence[DecodedMessage]) -> int:
    return ShareGroup(tuple(decoded)).shadow_count if decoded else 0


async def _list_posts_by_shadow(db: Db, send: Send, decoded: Sequence[DecodedMessage]) -> list[list[Post]]:
    """List the posts of each posted shadow that `decoded` lacks, those known to be fetchable first."""
    posts, fetchable = await outgoing.list_posts(db, send.id), await availability.get_fetchable_numbers(db, send.id)
    return [
        [post for post in posts if post.is_part_of(shadow)]
        for shadow in sorted(
            await outgoing.list_shadows(db, send.id), key=lambda shadow: shadow.number not in fetchable
        )
        if shadow.state is ShadowState.POSTED
        and len({item.share.part for item in decoded if item.share.index == shadow.number}) < send.set_id.parts
    ]


@asynccontextmanager
async def announce_if_ready(db: Db, send: Send) -> AsyncIterator[None]:
    """Notify the recipients if the changes made inside give the send enough shadows to be collected."""
    was_collectable = await availability.is_collectable(db, send)
    yield
    if not was_collectable and await availability.is_collectable(db, send):
        format_name = await send_views.build_secret_namer(db, send.key_id, send.set_id)
        for person_id in await availability.list_unopened_recipients(db, send):
            notice = send_views.render_ready_notice(send, format_name(person_id))
            await notifications.queue_notification(db, person_id, notice, Role.RECOVER)


async def record_opening(db: Db, stored: StoredShareGroup, person: Person) -> Send | None:
    send = await sends.find_by_set_id(db, stored.key_id, stored.group.set_id)
    if send and person.id not in await sends.get_openings(db, send.id):
        await sends.record_opening(db, send.id, person.id)
        if send.sender_id != person.id:
            notice = await send_views.render_opened_notice(db, send, person.name)
            await notifications.queue_notification(db, send.sender_id, notice)
    return send
