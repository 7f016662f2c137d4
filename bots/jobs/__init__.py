"""Background jobs. Each reads its state from the store, and either advances it or raises to be retried."""

from collections.abc import Awaitable, Callable

from shadowpost.bots.context import ServiceContext
from shadowpost.bots.jobs import expiry_warnings, housekeeping, outbox, read_back, vault_timers
from shadowpost.bots.store.job_queue import JobType

JOB_HANDLERS: dict[JobType, Callable[[ServiceContext, int], Awaitable[None]]] = {
    JobType.POST: outbox.post_next_message,
    JobType.REROUTE: outbox.reroute_shadow,
    JobType.REPORT: outbox.send_receipt,
    JobType.READ_BACK: read_back.read_back_shadows,
    JobType.NOTIFY: housekeeping.send_next_notification,
    JobType.DELETE: housekeeping.delete_due_message,
    JobType.VAULT_TIMERS: vault_timers.process_vault_timers,
    JobType.DELETE_WEBHOOKS: housekeeping.delete_unused_webhooks,
    JobType.WARN: expiry_warnings.warn_of_expiry,
    JobType.EXPIRE: housekeeping.delete_expired_data,
}
