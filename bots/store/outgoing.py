"""A send's shadows, their delivery state and their posts."""

import secrets
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from shadowpost.bots.platforms.base import Channel, PostResult, Webhook
from shadowpost.bots.store.database import Db, SqlValue
from shadowpost.bots.store.routes import Route, decrypt_webhook, encrypt_webhook, get_channel_columns, parse_channel_row
from shadowpost.core.results import Shadow


class ShadowState(StrEnum):
    UNSENT = "unsent"
    QUEUED = "queued"
    REROUTING = "moving"  # to be rewritten, for another route unless its own still works
    POSTED = "posted"
    FAILED = "failed"


class PostStatus(StrEnum):
    PRESENT = "present"
    DELETED = "deleted"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class StoredShadow:
    id: int
    send_id: int
    number: int
    route_id: int | None
    state: ShadowState
    messages: tuple[str, ...] = field(repr=False)
    text_version: str
    rewrite_count: int
    posted_count: int
    attempt_count: int
    is_delivery_unknown: bool
    cause: str

    @property
    def has_unanswered_attempt(self) -> bool:
        """Whether a request got no response, so that a post may exist which is not recorded."""
        return self.is_delivery_unknown or self.attempt_count > 0


@dataclass(frozen=True)
class Post:
    id: int
    shadow_id: int
    text_version: str
    channel: Channel
    title: str
    bot_name: str
    webhook: Webhook | None
    message_id: str
    link: str

    def is_part_of(self, shadow: StoredShadow) -> bool:
        return (self.shadow_id, self.text_version) == (shadow.id, shadow.text_version)


async def clear_unposted_text(db: Db, shadow_id: int) -> None:
    await db.execute(
        "UPDATE shadows SET messages = NULL WHERE id = :id AND state IN ('unsent', 'failed')", id=shadow_id
    )


def _build_text_columns(db: Db, shadow: Shadow, route: Route | None) -> dict[str, SqlValue]:
    """Return the column values for newly generated text."""
    messages = db.encrypt_json("shadow", shadow.messages)
    route_id = route.id if route else None
    return {"messages": messages, "route_id": route_id, "wording": secrets.token_hex(8), "posted": 0, "tries": 0}


async def set_shadows(db: Db, send_id: int, new_shadows: Sequence[Shadow], routes: Sequence[Route]) -> None:
    """Replace the send's shadows. `routes` is empty, or has one route for each of `new_shadows`."""
    await db.execute("DELETE FROM shadows WHERE send_id = :id", id=send_id)
    route_ids = await db.fetch_column("SELECT id FROM routes")
    for index, shadow in enumerate(new_shadows):
        route = routes[index] if routes and routes[index].id in route_ids else None
        text_columns = _build_text_columns(db, shadow, route)
        await db.insert_row("shadows", send_id=send_id, number=shadow.index, state=ShadowState.UNSENT, **text_columns)


def _parse_shadow_row(db: Db, row: sqlite3.Row) -> StoredShadow:
    messages = tuple(db.decrypt_json("shadow", row["messages"])) if row["messages"] else ()
    return StoredShadow(
        *(row["id"], row["send_id"], row["number"], row["route_id"], ShadowState(row["state"]), messages),
        *(row["wording"], row["rewrites"], row["posted"], row["tries"], bool(row["doubtful"]), row["cause"]),
    )


async def list_shadows(db: Db, send_id: int) -> list[StoredShadow]:
    rows = await db.fetch_all("SELECT * FROM shadows WHERE send_id = :id ORDER BY number", id=send_id)
    return [_parse_shadow_row(db, row) for row in rows]


async def get_shadow(db: Db, shadow_id: int) -> StoredShadow | None:
    row = await db.fetch_one("SELECT * FROM shadows WHERE id = :id", id=shadow_id)
    return _parse_shadow_row(db, row) if row else None


async def get_next_in_channel(db: Db, channel_id: int) -> StoredShadow | None:
    sql = """SELECT shadows.* FROM shadows LEFT JOIN routes ON routes.id = route_id
             WHERE messages IS NOT NULL AND state = 'queued' AND due <= :now AND ifnull(channel_id, 0) = :id
             ORDER BY due, shadows.id LIMIT 1"""
    row = await db.fetch_one(sql, id=channel_id)
    return _parse_shadow_row(db, row) if row else None


async def pause_route(db: Db, route_id: int, seconds: float) -> None:
    sql = "UPDATE shadows SET due = max(due, :now + :seconds) WHERE route_id = :id AND state = 'queued'"
    await db.execute(sql, id=route_id, seconds=seconds)


async def reroute_shadow(db: Db, shadow: StoredShadow, route: Route) -> None:
    """Queue `shadow` to be rewritten for `route` and posted there."""
    await db.update_row("shadows", shadow.id, state=ShadowState.REROUTING, route_id=route.id, rewrites=0)


async def set_attempt_count(db: Db, shadow_id: int, attempt_count: int) -> None:
    await db.update_row("shadows", shadow_id, tries=attempt_count)


async def reset_attempts(db: Db, shadow: StoredShadow) -> None:
    await db.update_row("shadows", shadow.id, tries=0, doubtful=shadow.has_unanswered_attempt)


async def postpone_shadow(db: Db, shadow_id: int, delay_seconds: float) -> None:
    await db.update_row("shadows", shadow_id, due=db.now() + delay_seconds)


async def mark_message_posted(db: Db, shadow: StoredShadow) -> None:
    state = ShadowState.POSTED if shadow.posted_count + 1 == len(shadow.messages) else ShadowState.QUEUED
    await db.update_row("shadows", shadow.id, posted=shadow.posted_count + 1, state=state, due=db.now())


async def mark_failed(db: Db, shadow: StoredShadow, cause: str) -> None:
    """Stop posting `shadow`. Its text is kept, so that the sender can retry it, reroute it or export it."""
    doubtful = shadow.has_unanswered_attempt
    await db.update_row("shadows", shadow.id, state=ShadowState.FAILED, cause=cause, doubtful=doubtful)


async def mark_for_reroute(db: Db, shadow: StoredShadow, cause: str, *, was_altered: bool = False) -> None:
    """Queue `shadow` for rewriting. The rewrite counts against its limit only if the platform altered its text."""
    rewrites, doubtful = shadow.rewrite_count + was_altered, shadow.has_unanswered_attempt
    await db.update_row(
        "shadows", shadow.id, state=ShadowState.REROUTING, cause=cause, rewrites=rewrites, doubtful=doubtful
    )


async def finish_reroute(db: Db, shadow_id: int, new_shadow: Shadow | None, route: Route | None) -> None:
    """Queue `new_shadow` on `route`. If `new_shadow` is None, mark the row as failed."""
    if new_shadow:
        text_columns = _build_text_columns(db, new_shadow, route)
        await db.update_row("shadows", shadow_id, state=ShadowState.QUEUED, due=db.now(), **text_columns)
    else:
        await db.update_row("shadows", shadow_id, state=ShadowState.FAILED)


async def mark_read_back(db: Db, shadow_id: int, *, is_fetchable: bool) -> None:
    await db.update_row("shadows", shadow_id, messages=None, fetchable=is_fetchable)


async def has_stored_text(db: Db, send_id: int) -> bool:
    return bool(await db.fetch_one("SELECT 1 FROM shadows WHERE send_id = :id AND messages IS NOT NULL", id=send_id))


async def delete_post(db: Db, post_id: int) -> None:
    await db.delete_row("posts", post_id)


async def add_post(db: Db, shadow: StoredShadow, route: Route, result: PostResult, *, is_intact: bool) -> None:
    await db.insert_row(
        "posts",
        shadow_id=shadow.id,
        wording=shadow.text_version if is_intact else "",
        **get_channel_columns(route.channel),
        title=route.title,
        bot=route.bot_name,
        webhook=encrypt_webhook(db, route.webhook),
        message_id=result.id,
        link=result.link,
    )


async def list_posts(db: Db, send_id: int) -> list[Post]:
    sql = (
        "SELECT posts.* FROM posts JOIN shadows ON shadows.id = shadow_id WHERE send_id = :id ORDER BY number, posts.id"
    )
    return [
        Post(
            *(row["id"], row["shadow_id"], row["wording"], parse_channel_row(row), row["title"], row["bot"]),
            *(decrypt_webhook(db, row), row["message_id"], row["link"]),
        )
        for row in await db.fetch_all(sql, id=send_id)
    ]


async def is_own_post(db: Db, channel: Channel, message_id: str) -> bool:
    sql = "SELECT 1 FROM posts WHERE platform = :platform AND chat = :chat AND message_id = :message"
    return bool(await db.fetch_one(sql, **get_channel_columns(channel), message=message_id))
