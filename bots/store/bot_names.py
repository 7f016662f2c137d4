"""Updates the rows that refer to a bot by its configured name when it is renamed. Its token identifies it."""

from collections.abc import Mapping

from shadowpost.bots.store.database import Db

_NAME_COLUMNS = (("routes", "bot"), ("routes", "account"), ("posts", "bot"), ("deletions", "bot"), ("prompts", "bot"))


async def apply_bot_renames(db: Db, tokens_by_name: Mapping[str, str]) -> None:
    """Move the rows of each renamed bot to its new name, and record the current names."""
    names_by_digest = {
        db.master_key.compute_digest("bot token", token.encode()).hex(): name for name, token in tokens_by_name.items()
    }
    renames = {
        old_name: new_name
        for old_name, digest in await db.fetch_all("SELECT name, token_digest FROM bot_names")
        if (new_name := names_by_digest.get(digest, old_name)) != old_name
    }
    # In two steps, since bots may swap names. No configured name contains a space.
    steps = [(old, f"renamed {new}") for old, new in renames.items()] + [
        (f"renamed {new}", new) for new in renames.values()
    ]
    for source, target in steps:
        for table, column in (*_NAME_COLUMNS, ("bot_names", "name")):
            sql = f"UPDATE OR REPLACE {table} SET {column} = :target WHERE {column} = :source"
            await db.execute(sql, source=source, target=target)
    for digest, name in names_by_digest.items():
        await db.execute("REPLACE INTO bot_names VALUES (:name, :digest)", name=name, digest=digest)
