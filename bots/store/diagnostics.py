"""The queries of `shadowpost doctor`."""

from shadowpost.bots.store import circles, routes
from shadowpost.bots.store.database import Db


async def is_intact(db: Db) -> bool:
    is_file_intact = await db.fetch_column("PRAGMA integrity_check") == ["ok"]
    return is_file_intact and not await db.fetch_all("PRAGMA foreign_key_check")


async def verify_keys(db: Db) -> int:
    """Decrypt every circle key, and return their count."""
    return len(await circles.select_keys(db, "1"))


async def list_opted_in_routes(db: Db) -> list[routes.Route]:
    """Return the routes that /route created, in channels that still have an opt-in."""
    route_ids = await db.fetch_column(
        "SELECT id FROM routes WHERE NOT configured AND channel_id IN (SELECT channel_id FROM offers) ORDER BY id"
    )
    return [route for route_id in route_ids if (route := await routes.get_route(db, route_id))]
