"""The owner's settings: the waiting period, drills, and closing the vault."""

from dataclasses import replace
from typing import Any

from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.handlers.vault import access
from shadowpost.bots.runtime.clock import DAY_SECONDS
from shadowpost.bots.services.vaults import card_sets, notifications
from shadowpost.bots.store import vaults
from shadowpost.bots.store.audit_log import AuditEvent
from shadowpost.bots.views.actions import CANCEL_BUTTON
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.vault_actions import VaultAction, build_vault_button
from shadowpost.common.formatting import format_duration

registry = HandlerRegistry(allow_guests=True)

WAIT_HOUR_CHOICES = (1, 24, 72, 7 * 24, 30 * 24)
DRILL_INTERVAL_LABELS = {
    91: "Drill four times a year",
    182: "Drill twice a year",
    365: "Drill once a year",
    0: "No regular drill",
}


@registry.on_button(VaultAction.SHOW_SETTINGS)
async def show_settings(ctx: HandlerContext, vault_id: int) -> None:
    vault = await access.require_owner(ctx, ctx.db, vault_id)
    drill = (
        f"A drill begins every {format_duration(vault.drill_seconds)}."
        if vault.drill_seconds
        else "Drills are on demand."
    )
    await ctx.replace_message(
        f"Settings of {vault.name}. Once a request has its approvals, you have {format_duration(vault.wait_seconds)} "
        f"to veto it. {drill} The holders are told of any change.",
        *(
            build_button(f"Wait {format_duration(hours * 3600)}", VaultAction.SET_WAIT, vault.id, hours)
            for hours in WAIT_HOUR_CHOICES
        ),
        *(
            build_button(label, VaultAction.SET_DRILL_INTERVAL, vault.id, days)
            for days, label in DRILL_INTERVAL_LABELS.items()
        ),
        build_button("Close the vault", VaultAction.CLOSE_VAULT, vault.id),
        build_vault_button(vault),
    )


@registry.on_button(VaultAction.SET_WAIT)
async def set_wait_period(ctx: HandlerContext, vault_id: int, hours: int) -> None:
    text = f"{{actor}} set the waiting period of later requests to {format_duration(hours * 3600)}."
    await _update_settings(ctx, vault_id, text, is_allowed=hours in WAIT_HOUR_CHOICES, wait_seconds=hours * 3600)


@registry.on_button(VaultAction.SET_DRILL_INTERVAL)
async def set_drill_interval(ctx: HandlerContext, vault_id: int, days: int) -> None:
    text = f"{{actor}} set a drill every {days} days." if days else "{actor} switched the regular drill off."
    await _update_settings(
        ctx, vault_id, text, is_allowed=days in DRILL_INTERVAL_LABELS, drill_seconds=days * DAY_SECONDS
    )


async def _update_settings(ctx: HandlerContext, vault_id: int, text: str, *, is_allowed: bool, **changes: Any) -> None:
    async with ctx.transaction() as db:
        vault = await access.require_owner(ctx, db, vault_id)
        if is_allowed and (updated_vault := replace(vault, **changes)) != vault:
            await vaults.save_settings(db, updated_vault)
            await notifications.announce_event(db, vault, AuditEvent(text, ctx.current_user.id))
    await show_settings(ctx, vault_id)


@registry.on_button(VaultAction.CLOSE_VAULT)
async def close_vault(ctx: HandlerContext, vault_id: int, confirmed: int = 0) -> None:
    if not confirmed:
        vault = await access.require_owner(ctx, ctx.db, vault_id)
        await ctx.replace_message(
            f"Close {vault.name}? I erase all I know of it, with its history. Its cards still hold the secret, and "
            "anybody who brings me enough of them then gets it, with no waiting period.",
            build_button("Yes, close it", VaultAction.CLOSE_VAULT, vault_id, 1),
            CANCEL_BUTTON,
        )
        return
    async with ctx.transaction() as db:
        vault = await access.require_owner(ctx, db, vault_id)
        await card_sets.close_vault(db, vault, f"{ctx.current_user.name} has closed it.")
    await ctx.replace_message(f"{vault.name} is closed.")
