"""The `configured` flags, which mark the people, accounts, channels and routes that the configuration names."""

from collections.abc import Collection

from shadowpost.bots.platforms.base import Platform, User
from shadowpost.bots.store.database import Db


async def unmark_people(db: Db) -> dict[User, int]:
    """Clear the flags of all people and accounts. Return the person id of each account that had the flag."""
    rows = await db.fetch_all("SELECT platform, user_id, person_id FROM accounts WHERE configured")
    await db.execute("UPDATE people SET configured = 0, appointed = 0")
    await db.execute("UPDATE accounts SET configured = 0")
    return {User(Platform(platform), user_id): person_id for platform, user_id, person_id in rows}


async def mark_person(db: Db, person_id: int, name: str, *, is_operator: bool) -> None:
    await db.update_row("people", person_id, name=name, configured=True, appointed=is_operator)


async def mark_account(db: Db, person_id: int, platform: Platform) -> None:
    sql = "UPDATE accounts SET configured = 1 WHERE person_id = :id AND platform = :platform"
    await db.execute(sql, id=person_id, platform=platform)


async def unmark_routes(db: Db) -> list[int]:
    """Clear the flags of all routes. Return the ids of the routes that had the flag."""
    route_ids = await db.fetch_column("SELECT id FROM routes WHERE configured")
    await db.execute("UPDATE routes SET configured = 0")
    return route_ids


async def delete_unmarked_routes(db: Db, route_ids: Collection[int]) -> None:
    for route_id in route_ids:
        await db.execute("DELETE FROM routes WHERE id = :id AND NOT configured", id=route_id)


async def mark_channel(db: Db, channel_id: int) -> None:
    await db.update_row("channels", channel_id, configured=True)


async def unmark_other_channels(db: Db, kept_ids: Collection[int]) -> None:
    """Clear the flag of each channel outside `kept_ids`, and delete the opt-in that the configuration gave it."""
    for channel_id in set(await db.fetch_column("SELECT id FROM channels WHERE configured")).difference(kept_ids):
        await db.update_row("channels", channel_id, configured=False)
        await db.execute("DELETE FROM offers WHERE channel_id = :id AND person_id IS NULL", id=channel_id)
