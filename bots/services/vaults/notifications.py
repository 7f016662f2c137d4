"""Queues notifications to a vault's participants."""

from collections.abc import Iterable

from shadowpost.bots.platforms.base import Button, Message
from shadowpost.bots.store import Db, audit_log, notifications
from shadowpost.bots.store.audit_log import AuditEvent
from shadowpost.bots.store.vaults import Vault
from shadowpost.bots.views.messages import split_message
from shadowpost.bots.views.vault_actions import build_vault_button
from shadowpost.bots.views.vault_text import format_event


async def notify_people(
    db: Db, vault: Vault, person_ids: Iterable[int | None], text: str, *buttons: Button, request_id: int | None = None
) -> None:
    for person_id in dict.fromkeys(person_ids):
        for page in split_message(Message(f"Vault {vault.name}: {text}", buttons)):
            await notifications.queue_notification(db, person_id, page, request_id=request_id)


async def announce_event(
    db: Db, vault: Vault, event: AuditEvent, details: str = "", *, extra_ids: Iterable[int | None] = ()
) -> None:
    """Record `event` in the audit log, and notify all members and `extra_ids`, except the event's actor."""
    await audit_log.record_event(db, vault.id, event)
    text = f"{await format_event(db, vault, event)} {details}".strip()
    recipient_ids = [member_id for member_id in vault.member_ids if member_id != event.actor_id]
    await notify_people(db, vault, recipient_ids, text, build_vault_button(vault))
    await notify_people(db, vault, set(extra_ids) - {event.actor_id, *vault.member_ids}, text)
