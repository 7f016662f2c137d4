"""Runs a vault's timers, after extending them by any time for which the machine was suspended."""

from shadowpost.bots.context import ServiceContext
from shadowpost.bots.runtime.clock import measure_clock_offset
from shadowpost.bots.services.vaults import timers

MIN_SUSPENSION_SECONDS = 10  # a smaller jump is treated as a clock adjustment


async def process_vault_timers(context: ServiceContext, vault_id: int) -> None:
    offset = measure_clock_offset()
    if (suspended_seconds := offset - context.clock_offset) >= MIN_SUSPENSION_SECONDS:
        await timers.compensate_for_downtime(context.store, suspended_seconds)
    context.clock_offset = offset
    await timers.process_timers(context.store, vault_id)
