"""Drills: every holder submits their card, so that a lost card is detected while a reshare is still possible."""

from shadowpost.bots.runtime.clock import DAY_SECONDS
from shadowpost.bots.services.vaults import card_sets, notifications
from shadowpost.bots.services.vaults.request_lifecycle import require_active_set
from shadowpost.bots.store import Db, audit_log, cards, vaults
from shadowpost.bots.store.audit_log import AuditEvent
from shadowpost.bots.store.job_queue import DRILL_REMINDER_SECONDS
from shadowpost.bots.store.vaults import Seat, Vault
from shadowpost.bots.views import vault_notices
from shadowpost.bots.views.vault_actions import build_drill_buttons
from shadowpost.bots.views.vault_text import format_event, format_redundancy_warning
from shadowpost.common.errors import InputError
from shadowpost.common.formatting import format_timestamp

DRILL_DURATION_SECONDS = 14 * DAY_SECONDS


async def start_drill(db: Db, vault: Vault, actor_id: int | None = None) -> None:
    card_set = require_active_set(vault)
    if vault.drill_ends_at:
        raise InputError(f"A drill is already under way, until {format_timestamp(vault.drill_ends_at)}.")
    await vaults.start_drill(db, vault.id, card_set.id, DRILL_DURATION_SECONDS)
    event = AuditEvent("{actor} began a drill." if actor_id else "The regular drill began.", actor_id)
    await audit_log.record_event(db, vault.id, event)
    text = await format_event(db, vault, event)
    owner_text = f"{text} I will tell you how it went."
    await notifications.notify_people(db, vault, {vault.owner_id} - {actor_id, *card_set.holder_ids}, owner_text)
    await _notify_pending_holders(db, await card_sets.reload_vault(db, vault), text)


async def _notify_pending_holders(db: Db, vault: Vault, reason: str) -> None:
    text = vault_notices.format_drill_prompt(vault, reason)
    for seat in require_active_set(vault).seats:
        if seat.is_drill_pending:
            await notifications.notify_people(db, vault, [seat.person_id], text, *build_drill_buttons(seat))


async def mark_card_verified(db: Db, vault: Vault, seat: Seat) -> None:
    await cards.mark_verified(db, seat.id)
    await audit_log.record_event(db, vault.id, AuditEvent(f"{{actor}} showed card {seat.number}.", seat.person_id))


async def mark_card_lost(db: Db, vault: Vault, seat: Seat) -> None:
    await cards.mark_lost(db, seat.id)
    vault = await card_sets.reload_vault(db, vault)
    event = AuditEvent(f"{{actor}} has lost card {seat.number}.", seat.person_id)
    await notifications.announce_event(db, vault, event, format_redundancy_warning(require_active_set(vault)))


async def process_drill_timers(db: Db, vault: Vault) -> None:
    now = db.now()
    if not vault.active_card_set:
        return
    if not vault.drill_ends_at:
        if vault.drill_seconds and vault.last_drill_at + vault.drill_seconds <= now:
            await start_drill(db, vault)
    elif vault.drill_ends_at <= now or not any(seat.is_drill_pending for seat in vault.active_card_set.seats):
        await _finish_drill(db, vault)
    elif not vault.is_drill_reminder_sent and vault.drill_ends_at - DRILL_REMINDER_SECONDS <= now:
        await vaults.mark_drill_reminder_sent(db, vault.id)
        await _notify_pending_holders(db, vault, "The drill is still waiting for you.")


async def _finish_drill(db: Db, vault: Vault) -> None:
    await vaults.finish_drill(db, vault.id, require_active_set(vault).id)
    vault = await card_sets.reload_vault(db, vault)
    card_set = require_active_set(vault)
    missing_seats = [seat for seat in card_set.seats if seat.is_missing and seat.person_id]
    for seat in missing_seats:
        event = AuditEvent(f"{{subject}} did not show card {seat.number}.", subject_id=seat.person_id)
        await audit_log.record_event(db, vault.id, event)
    event = AuditEvent(f"The drill is over: {card_set.valid_card_count} of {len(card_set.seats)} cards are good.")
    details = await vault_notices.format_drill_details(db, vault, card_set, missing_seats)
    await notifications.announce_event(db, vault, event, details)
