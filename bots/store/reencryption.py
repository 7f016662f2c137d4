"""Re-encryption of the database under a new master key."""

from shadowpost.bots.store.database import Db
from shadowpost.bots.store.master_key import MasterKey

ENCRYPTED_COLUMNS = {  # (table, column): encryption purpose
    ("keys", "key"): "key",
    ("routes", "webhook"): "webhook",
    ("posts", "webhook"): "webhook",
    ("sends", "receipt"): "receipt",
    ("shadows", "messages"): "shadow",
    ("piles", "found"): "pile",
    ("seats", "card"): "card",
    ("approvals", "shares"): "approval",
    ("notices", "message"): "notice",
    ("deletions", "handle"): "handle",
}


async def reencrypt_database(db: Db, new_master_key: MasterKey) -> None:
    """Re-encrypt every encrypted column, and delete the invitations, whose keyed digests cannot be recomputed."""
    for (table, column), purpose in ENCRYPTED_COLUMNS.items():
        for id_, stored in await db.fetch_all(f"SELECT id, {column} FROM {table} WHERE {column} IS NOT NULL"):
            await db.update_row(
                table, id_, **{column: new_master_key.encrypt(purpose, db.master_key.decrypt(purpose, stored))}
            )
    await db.execute("DELETE FROM invitations")
    await db.execute("UPDATE installation SET key_check = :check", check=new_master_key.fingerprint)
