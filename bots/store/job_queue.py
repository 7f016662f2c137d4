"""Derives the due jobs from the tables, so that a restart or another process's write needs no special handling."""

from enum import StrEnum

from shadowpost.bots.store.database import Db
from shadowpost.bots.store.expiry import ExpiryType

DELAY_NOTICE_SECONDS = 600  # the sender is notified if posting takes longer than this
HEARTBEAT_INTERVAL_SECONDS = 600  # the precision with which a vault's timers measure downtime
DRILL_REMINDER_SECONDS = 7 * 24 * 3600  # before the drill's end


class JobType(StrEnum):
    POST = "post"  # keyed by channel, one message at a time
    REROUTE = "move"  # keyed by send
    REPORT = "report"  # keyed by send
    READ_BACK = "read back"  # keyed by send
    NOTIFY = "notify"  # keyed by account
    DELETE = "delete"  # keyed by deletion
    VAULT_TIMERS = "tend vault"  # keyed by vault
    DELETE_WEBHOOKS = "release"
    WARN = "warn of expiry"
    EXPIRE = "expire"


_EXPIRY_CONDITIONS = {
    "prompts": "expires <= :now",
    "invitations": "expires <= :now AND warn_at IS NULL",
    "piles": "expires <= :now AND warn_at IS NULL",
    "notices": "expires <= :now AND request_id IS NULL",
    "deletions": "expires <= :now",
    "sends": "expires <= :now AND warn_at IS NULL",
    "channels": """expires <= :now AND NOT configured
                   AND id NOT IN (SELECT channel_id FROM offers UNION SELECT channel_id FROM routes)""",
    # A pair that was created for a draft has no name until the draft is confirmed.
    "circles": """kind = 'pair' AND name = ''
                  AND NOT EXISTS (SELECT 1 FROM sends JOIN keys ON keys.id = key_id WHERE circle_id = circles.id)""",
}
_OVERDUE_CONDITION = """messages IS NOT NULL
              AND (SELECT deadline FROM sends WHERE id = send_id AND deadline_warn_at IS NULL) <= :now"""
_PENDING_SENDS_SQL = "SELECT send_id FROM shadows WHERE messages IS NOT NULL AND state IN ('queued', 'moving')"
_VAULT_TIMERS_SQL = f"""
    SELECT vault_id AS id FROM requests JOIN vaults ON vaults.id = vault_id
    WHERE deadline <= :now OR state = 'gathering' AND closes <= :now
       OR requests.id IN (SELECT request_id FROM approvals WHERE verdict = 'new')
       OR state = 'waiting' AND (waived OR ticked + {HEARTBEAT_INTERVAL_SECONDS} <= :now
          OR NOT EXISTS (SELECT 1 FROM notices WHERE request_id = requests.id)
             AND (ends <= :now OR NOT reminded AND ends - requests.wait_seconds / 3 <= :now))
    UNION SELECT vault_id FROM card_sets WHERE (stage = 'dealt' OR draft_token IS NOT NULL) AND deadline <= :now
    UNION SELECT vault_id FROM card_sets JOIN vaults ON vaults.id = vault_id WHERE stage = 'live' AND CASE
        WHEN drill_ends IS NULL THEN drill_seconds AND drilled + drill_seconds <= :now
        ELSE drill_ends <= :now OR ticked + {HEARTBEAT_INTERVAL_SECONDS} <= :now
          OR NOT drill_reminded AND drill_ends - {DRILL_REMINDER_SECONDS} <= :now
          OR NOT EXISTS (SELECT 1 FROM seats WHERE card_set_id = card_sets.id AND asked) END"""

_DUE_SQL_BY_TYPE = {
    JobType.EXPIRE: " UNION ".join(
        f"SELECT 0 AS id FROM {table} WHERE {condition}"
        for table, condition in [*_EXPIRY_CONDITIONS.items(), ("shadows", _OVERDUE_CONDITION)]
    ),
    JobType.WARN: " UNION ".join(
        f"SELECT 0 AS id FROM {kind.table} WHERE {kind.warning_column} <= :now" for kind in ExpiryType
    ),
    JobType.DELETE: "SELECT id FROM deletions WHERE due <= :now",
    JobType.POST: """SELECT ifnull(channel_id, 0) AS id FROM shadows LEFT JOIN routes ON routes.id = route_id
                  WHERE messages IS NOT NULL AND state = 'queued' AND due <= :now""",
    JobType.REROUTE: "SELECT send_id AS id FROM shadows WHERE messages IS NOT NULL AND state = 'moving'",
    JobType.REPORT: f"""SELECT id FROM sends WHERE state IN ('posting', 'delayed')
                     AND (id NOT IN ({_PENDING_SENDS_SQL})
                          OR state = 'posting' AND created + {DELAY_NOTICE_SECONDS} <= :now)""",
    JobType.READ_BACK: "SELECT send_id AS id FROM shadows WHERE messages IS NOT NULL AND state = 'posted'",
    JobType.NOTIFY: "SELECT account_id AS id FROM notices WHERE due <= :now",
    JobType.VAULT_TIMERS: _VAULT_TIMERS_SQL,
    JobType.DELETE_WEBHOOKS: """SELECT 0 AS id FROM routes
                     WHERE NOT configured AND channel_id NOT IN (SELECT channel_id FROM offers)""",
}
_ALL_DUE_SQL = " UNION ALL ".join(
    f"SELECT DISTINCT '{job_type}', id FROM ({sql})" for job_type, sql in _DUE_SQL_BY_TYPE.items()
)


async def list_due_jobs(db: Db) -> list[tuple[JobType, int]]:
    return [(JobType(job_type), id_) for job_type, id_ in await db.fetch_all(_ALL_DUE_SQL)]


async def delete_expired_rows(db: Db) -> None:
    assignments = "cause = 'it could not be posted in time', state = 'failed'"
    await db.execute(f"UPDATE shadows SET {assignments} WHERE state IN ('queued', 'moving') AND {_OVERDUE_CONDITION}")
    await db.execute(f"UPDATE shadows SET messages = NULL WHERE {_OVERDUE_CONDITION}")
    for table, condition in _EXPIRY_CONDITIONS.items():
        await db.execute(f"DELETE FROM {table} WHERE {condition}")
