"""Queries that run once, the first time that a restored database is opened."""

from shadowpost.bots.store.database import Db
from shadowpost.bots.store.snapshots import RESTORE_MARKER_TABLE


async def take_restore_marker(db: Db) -> bool:
    """Delete the marker that `snapshots.mark_restored` left, and return whether there was one."""
    if not await db.fetch_one("SELECT 1 FROM sqlite_master WHERE name = :name", name=RESTORE_MARKER_TABLE):
        return False
    await db.execute(f"DROP TABLE {RESTORE_MARKER_TABLE}")
    return True


async def discard_stale_state(db: Db, failure_reason: str) -> None:
    """Delete what may have been revoked since the backup, and fail the unposted shadows with `failure_reason`."""
    await db.execute("DELETE FROM invitations")
    await db.execute("DELETE FROM prompts")
    # A send may have been retracted since. One that was not can be resumed by its sender, or read from its posts.
    await db.execute(
        """DELETE FROM piles WHERE person_id IS NULL
           AND (key_id, set_id) IN (SELECT key_id, set_id FROM sends WHERE sender_id IS NOT NULL)"""
    )
    sql = "UPDATE shadows SET state = 'failed', cause = :cause, doubtful = 1 WHERE state IN ('queued', 'moving')"
    await db.execute(sql, cause=failure_reason)
    db.request_vacuum()
