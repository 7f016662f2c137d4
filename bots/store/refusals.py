"""Chats that refused a send's shadows. A refusal in a thread covers its parent and siblings, which share moderators."""

from shadowpost.bots.platforms.base import Channel, Platform
from shadowpost.bots.store.database import Db
from shadowpost.bots.store.routes import get_channel_columns


async def add_refusal(db: Db, send_id: int, channel_id: int) -> None:
    sql = "INSERT OR IGNORE INTO refusals SELECT :send, id FROM channels WHERE id = :channel"
    await db.execute(sql, send=send_id, channel=channel_id)


async def list_refusing_chats(db: Db, send_id: int) -> set[Channel]:
    """Return the chats that refused the send, as channels with no `thread`."""
    sql = "SELECT platform, chat FROM refusals JOIN channels ON channels.id = channel_id WHERE send_id = :id"
    return {Channel(Platform(platform), chat) for platform, chat in await db.fetch_all(sql, id=send_id)}


async def clear_refusals(db: Db, channel: Channel) -> None:
    sql = (
        "DELETE FROM refusals WHERE channel_id IN (SELECT id FROM channels WHERE platform = :platform AND chat = :chat)"
    )
    await db.execute(sql, **get_channel_columns(channel))
