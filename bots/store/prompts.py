"""Pending forms on platforms without modals, where the user's next message is the answer."""

from dataclasses import dataclass

from shadowpost.bots.platforms.base import User
from shadowpost.bots.store.database import Db

TIMEOUT_SECONDS = 600
RETENTION_SECONDS = 7 * 24 * 3600  # a late answer may be a secret, which must still be deleted from the chat

_ACCOUNT_ID_SQL = "(SELECT id FROM accounts WHERE platform = :platform AND user_id = :user)"


@dataclass(frozen=True)
class PendingPrompt:
    action: str
    is_timed_out: bool


async def set_prompt(db: Db, user: User, bot_name: str, action: str) -> None:
    sql = f"""INSERT OR REPLACE INTO prompts (account_id, bot, action, deadline, expires)
              VALUES ({_ACCOUNT_ID_SQL}, :bot, :action, :now + {TIMEOUT_SECONDS}, :now + {RETENTION_SECONDS})"""
    await db.execute(sql, platform=user.platform, user=user.id, bot=bot_name, action=action)


async def get_prompt(db: Db, user: User, bot_name: str) -> PendingPrompt | None:
    sql = (
        f"SELECT action, deadline <= :now AS timed_out FROM prompts WHERE account_id = {_ACCOUNT_ID_SQL} AND bot = :bot"
    )
    row = await db.fetch_one(sql, platform=user.platform, user=user.id, bot=bot_name)
    return PendingPrompt(row["action"], bool(row["timed_out"])) if row else None


async def clear_prompt(db: Db, user: User, bot_name: str) -> None:
    sql = f"DELETE FROM prompts WHERE account_id = {_ACCOUNT_ID_SQL} AND bot = :bot"
    await db.execute(sql, platform=user.platform, user=user.id, bot=bot_name)
