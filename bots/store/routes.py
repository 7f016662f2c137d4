"""Channels, their opt-ins and their routes."""

import sqlite3
from dataclasses import dataclass
from enum import StrEnum

from shadowpost.bots.platforms.base import Channel, Platform, Webhook
from shadowpost.bots.store.circles import KeysById, select_keys
from shadowpost.bots.store.database import Db, SqlValue

UNUSED_CHANNEL_TTL_SECONDS = 24 * 3600


class OptInScope(StrEnum):
    CIRCLE = "circle"
    OWN = "own"  # every send of the person who opted in
    ALL = "all"


@dataclass(frozen=True)
class StoredChannel:
    id: int
    channel: Channel
    title: str
    topic: str
    is_configured: bool


@dataclass(frozen=True)
class ChannelOptIn:
    id: int
    scope: OptInScope
    circle_id: int | None
    person_id: int | None


@dataclass(frozen=True)
class Route:
    id: int
    channel_id: int
    channel: Channel
    title: str
    topic: str
    account: str
    bot_name: str
    webhook: Webhook | None = None
    is_suspended: bool = False
    is_configured: bool = False

    @property
    def chat(self) -> Channel:
        """The channel without its thread. Threads share their parent's moderators, and are deleted with it."""
        return Channel(self.channel.platform, self.channel.id)


def parse_channel_row(row: sqlite3.Row) -> Channel:
    return Channel(Platform(row["platform"]), row["chat"], row["thread"])


def decrypt_webhook(db: Db, row: sqlite3.Row) -> Webhook | None:
    return Webhook(*db.decrypt_json("webhook", row["webhook"])) if row["webhook"] else None


def encrypt_webhook(db: Db, webhook: Webhook | None) -> bytes | None:
    return db.encrypt_json("webhook", [webhook.id, webhook.token]) if webhook else None


def get_account_name(bot_name: str, webhook: Webhook | None) -> str:
    """Return the name of the account that a route's posts appear to come from."""
    return f"webhook {webhook.id}" if webhook else bot_name


def get_channel_columns(channel: Channel) -> dict[str, SqlValue]:
    return {"platform": channel.platform, "chat": channel.id, "thread": channel.thread}


async def _select_channels(db: Db, condition: str, **values: SqlValue) -> list[StoredChannel]:
    rows = await db.fetch_all(f"SELECT * FROM channels WHERE {condition} ORDER BY id", **values)
    return [
        StoredChannel(row["id"], parse_channel_row(row), row["title"], row["topic"], row["configured"]) for row in rows
    ]


async def get_channel(db: Db, channel_id: int) -> StoredChannel | None:
    return next(iter(await _select_channels(db, "id = :id", id=channel_id)), None)


async def find_channel(db: Db, channel: Channel) -> StoredChannel | None:
    condition = "platform = :platform AND chat = :chat AND thread = :thread"
    return next(iter(await _select_channels(db, condition, **get_channel_columns(channel))), None)


async def list_opted_in_channels(db: Db, person_id: int) -> list[StoredChannel]:
    return await _select_channels(db, "id IN (SELECT channel_id FROM offers WHERE person_id = :id)", id=person_id)


async def upsert_channel(db: Db, channel: Channel, title: str, topic: str) -> int:
    values: dict[str, SqlValue] = {"title": title, "topic": topic, "expires": db.now() + UNUSED_CHANNEL_TTL_SECONDS}
    if existing := await find_channel(db, channel):
        await db.update_row("channels", existing.id, **values)
        return existing.id
    return await db.insert_row("channels", **get_channel_columns(channel), **values)


async def set_topic(db: Db, channel_id: int, topic: str) -> None:
    await db.update_row("channels", channel_id, topic=topic)


async def migrate_chat(db: Db, platform: Platform, old_id: str, new_id: str) -> None:
    """Move a chat's channels to `new_id`. Posts keep `old_id`, since their message ids are invalid in the new chat."""
    for old_channel in await _select_channels(
        db, "platform = :platform AND chat = :old", platform=platform, old=old_id
    ):
        if old_channel.is_configured:
            await db.execute(
                "REPLACE INTO moves VALUES (:platform, :old, :new)", platform=platform, old=old_id, new=new_id
            )
        if new_channel := await find_channel(db, Channel(platform, new_id, old_channel.channel.thread)):
            for table in ("offers", "routes"):
                sql = f"UPDATE OR IGNORE {table} SET channel_id = :after WHERE channel_id = :before"
                await db.execute(sql, before=old_channel.id, after=new_channel.id)
            if old_channel.is_configured:
                await db.update_row("channels", new_channel.id, configured=True)
            await db.delete_row("channels", old_channel.id)
        else:
            await db.update_row("channels", old_channel.id, chat=new_id)


async def resolve_migrated_channel(db: Db, channel: Channel) -> Channel:
    """Return the current address of a configured channel, which differs if its chat has migrated."""
    new_ids = await db.fetch_column(
        "SELECT new FROM moves WHERE platform = :platform AND old = :chat", **get_channel_columns(channel)
    )
    return Channel(channel.platform, new_ids[0], channel.thread) if new_ids else channel


async def list_opt_ins(db: Db, channel_id: int) -> list[ChannelOptIn]:
    rows = await db.fetch_all("SELECT * FROM offers WHERE channel_id = :id ORDER BY id", id=channel_id)
    return [ChannelOptIn(row["id"], OptInScope(row["scope"]), row["circle_id"], row["person_id"]) for row in rows]


async def add_opt_in(db: Db, channel_id: int, scope: OptInScope, circle_id: int | None, person_id: int | None) -> None:
    requested = (scope, circle_id, person_id)
    if all(
        (other.scope, other.circle_id, other.person_id) != requested for other in await list_opt_ins(db, channel_id)
    ):
        await db.insert_row("offers", channel_id=channel_id, scope=scope, circle_id=circle_id, person_id=person_id)


async def delete_opt_ins(db: Db, channel_id: int, opt_in_id: int | None = None) -> None:
    sql = "DELETE FROM offers WHERE channel_id = :channel AND id = ifnull(:opt_in, id)"
    await db.execute(sql, channel=channel_id, opt_in=opt_in_id)


async def add_route(
    db: Db, channel_id: int, bot_name: str, webhook: Webhook | None = None, *, configured: bool = False
) -> None:
    """Add a route, or update it and lift its suspension if it exists."""
    sql = """INSERT INTO routes (channel_id, account, bot, webhook, configured)
             VALUES (:channel, :account, :bot, :webhook, :configured)
             ON CONFLICT (channel_id, account) DO UPDATE
             SET bot = :bot, webhook = :webhook, configured = configured OR :configured, suspended_until = 0"""
    account, ciphertext = get_account_name(bot_name, webhook), encrypt_webhook(db, webhook)
    await db.execute(sql, channel=channel_id, account=account, bot=bot_name, webhook=ciphertext, configured=configured)


async def delete_route(db: Db, route_id: int) -> None:
    await db.delete_row("routes", route_id)


async def _select_routes(db: Db, condition: str, **values: SqlValue) -> list[Route]:
    sql = f"""SELECT routes.*, platform, chat, thread, title, topic, suspended_until > :now AS suspended
              FROM routes JOIN channels ON channels.id = channel_id WHERE {condition} ORDER BY routes.id"""
    return [
        Route(
            *(row["id"], row["channel_id"], parse_channel_row(row), row["title"], row["topic"]),
            *(row["account"], row["bot"]),
            webhook=decrypt_webhook(db, row),
            is_suspended=bool(row["suspended"]),
            is_configured=bool(row["configured"]),
        )
        for row in await db.fetch_all(sql, **values)
    ]


async def get_route(db: Db, route_id: int | None) -> Route | None:
    return next(iter(await _select_routes(db, "routes.id = :id", id=route_id)), None)


async def list_in_chat(db: Db, channel: Channel) -> list[Route]:
    """List the routes of `channel`, its parent and the parent's other threads."""
    return await _select_routes(db, "platform = :platform AND chat = :chat", **get_channel_columns(channel))


async def list_usable_routes(db: Db, circle_id: int | None, sender_id: int | None) -> list[Route]:
    condition = """suspended_until <= :now AND channel_id IN (SELECT channel_id FROM offers
                 WHERE scope = 'all' OR circle_id = :circle OR scope = 'own' AND person_id = :sender)"""
    return await _select_routes(db, condition, circle=circle_id, sender=sender_id)


async def suspend_route(db: Db, route: Route, seconds: float) -> None:
    """Suspend one carrier. A platform's answer to one account says nothing about the channel's other carriers."""
    await db.update_row("routes", route.id, suspended_until=db.now() + seconds)


async def list_unused_routes(db: Db, platform: Platform) -> list[Route]:
    """List the routes that /route created in channels that no longer have an opt-in."""
    condition = "platform = :platform AND NOT routes.configured AND channel_id NOT IN (SELECT channel_id FROM offers)"
    return await _select_routes(db, condition, platform=platform)


async def get_watched_keys(db: Db, channel: Channel) -> KeysById:
    """Return the keys of the circles that `channel` is opted in for."""
    condition = """EXISTS (SELECT 1 FROM offers JOIN channels ON channels.id = channel_id
                 WHERE platform = :platform AND chat = :chat AND thread = :thread
                 AND (scope = 'all' OR offers.circle_id = keys.circle_id OR scope = 'own'
                      AND person_id IN (SELECT person_id FROM members WHERE members.circle_id = keys.circle_id)))"""
    return await select_keys(db, condition, **get_channel_columns(channel))
