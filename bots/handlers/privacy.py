"""/privacy and /forget."""

from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.platforms.base import CommandEvent
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.runtime.keys import generate_key
from shadowpost.bots.services import config_sync, membership
from shadowpost.bots.services.share_collection import COLLECTED_TTL_SECONDS
from shadowpost.bots.store import circles, people, vaults
from shadowpost.bots.views.actions import CANCEL_BUTTON, Action
from shadowpost.bots.views.help import render_privacy_notice
from shadowpost.bots.views.messages import build_button
from shadowpost.common.formatting import format_list

registry = HandlerRegistry(allow_guests=True)

NOTHING_STORED_MESSAGE = "I store nothing about you."
BLOCKED_MESSAGE = "The operator has blocked you, so I keep your account ids."
FORGET_DENIED_MESSAGE = (
    "The operator has blocked this account, perhaps because it was stolen, so it can erase nothing. Ask the operator "
    "to erase what I store about you."
)


@registry.on_command("privacy", "Who sees what, and what is stored", allow_unauthorized=True)
async def handle_privacy_command(ctx: HandlerContext, _: CommandEvent) -> None:
    retention = ctx.service.retention
    collected_seconds = min(COLLECTED_TTL_SECONDS, retention.share_seconds)
    operator = await people.get_operator(ctx.db) if ctx.is_authorized else None
    await ctx.send_message(render_privacy_notice(ctx.platform_name, retention, collected_seconds, operator))


@registry.on_command("forget", "Erase what is stored about you", allow_unauthorized=True)
async def handle_forget_command(ctx: HandlerContext, _: CommandEvent) -> None:
    is_blocked = ctx.chat_user in await people.list_blocked_accounts(ctx.db)
    if not ctx.registered_user:
        await ctx.send_message(BLOCKED_MESSAGE if is_blocked else NOTHING_STORED_MESSAGE)
        return
    await _check_can_forget(ctx)
    consequences = "To come back you need a new invitation."
    if ctx.registered_user.is_configured:
        consequences = "You are named in the operator's configuration, so you can still use this bot, with no history."
    if names := [vault.name for vault in await vaults.list_for_person(ctx.db, ctx.registered_user.id)]:
        consequences += (
            f"\nYou also lose your place in these vaults: {format_list(names)}. Their people are told. One that is "
            "ready goes on without you, and your card still works offline. I cannot write to you afterwards, so keep "
            "the card until the owner or the other holders say that it is replaced."
        )
    await ctx.send_message(
        "Erase everything about you, on both platforms? You leave all your circles and can no longer open their "
        "secrets. A circle with nobody else in it is erased with its keys, and so is an invitation not yet used. "
        f"Your posts stay up: /retract them first if they should go. {consequences}",
        build_button("Yes, erase it all", Action.ERASE_USER_DATA, ctx.registered_user.id),
        CANCEL_BUTTON,
    )


async def _check_can_forget(ctx: HandlerContext) -> None:
    if ctx.chat_user in await people.list_blocked_accounts(ctx.db):
        raise ExpiredActionError(FORGET_DENIED_MESSAGE)


@registry.on_button(Action.ERASE_USER_DATA, allow_unauthorized=True)
async def erase_user_data(ctx: HandlerContext, person_id: int) -> None:
    if not ctx.registered_user or ctx.registered_user.id != person_id:
        await ctx.replace_message("That has been erased already.")
        return
    keys = [await generate_key() for _ in await circles.list_for_person(ctx.db, person_id)]
    async with ctx.transaction() as db:
        await _check_can_forget(ctx)
        await membership.erase_person(db, person_id, keys)
        if ctx.registered_user.is_configured:
            await config_sync.sync_people(db, ctx.service.config)
    await ctx.service.store.purge_deleted_data(vacuum=True)
    await ctx.service.claim_code.issue_if_unclaimed(ctx.db)
    await ctx.replace_message("Erased.")
