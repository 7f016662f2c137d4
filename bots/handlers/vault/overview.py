"""The /vault command: the list of a person's vaults, and each vault's status and history."""

from collections.abc import Sequence

from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.handlers.vault import access, planning
from shadowpost.bots.platforms.base import CommandEvent, Form, MessageEvent
from shadowpost.bots.services.vaults import card_sets
from shadowpost.bots.store import audit_log, requests, vaults
from shadowpost.bots.views import vault_screens
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.vault_actions import VaultAction, build_vault_button
from shadowpost.bots.views.vault_text import format_event
from shadowpost.common.errors import InputError
from shadowpost.common.formatting import MAX_NAME_CHARS, format_timestamp, parse_name, sanitize_name

registry = HandlerRegistry(allow_guests=True)

MAX_OWNED_VAULTS = 100
EVENTS_PER_PAGE = 12


@registry.on_command("vault", "Secrets that named holders can recover together")
async def handle_vault_command(ctx: HandlerContext, _: CommandEvent) -> None:
    await show_vaults(ctx)


@registry.on_button(VaultAction.LIST_VAULTS)
async def show_vaults(ctx: HandlerContext, page: int = 0) -> None:
    own_vaults, options = await vaults.list_for_person(ctx.db, ctx.current_user.id), []
    for vault in own_vaults:
        is_duplicate_name = sum(other.name.casefold() == vault.name.casefold() for other in own_vaults) > 1
        label = f"{sanitize_name(vault.name, MAX_NAME_CHARS - 4)} (#{vault.id})" if is_duplicate_name else vault.name
        if ctx.current_user.id in vault.participant_ids:
            options.append(build_button(label, VaultAction.SHOW_VAULT, vault.id))
        if ctx.current_user.id not in vault.member_ids:
            successions = [
                candidate
                for candidate in await requests.list_for_vault(ctx.db, vault.id)
                if candidate.successor_id == ctx.current_user.id
            ]
            options += [
                build_button(f"Request: {label}", VaultAction.SHOW_REQUEST, request.id) for request in successions
            ]
    text = (
        "A vault keeps a secret for years. Each of its holders keeps a card, and enough of them together, say any "
        f"3 of 5, bring it back. {'Yours:' if options else 'You are in none yet.'}"
    )
    await ctx.show_menu(
        text,
        options,
        build_button("More", VaultAction.LIST_VAULTS),
        page,
        *[build_button("New vault", VaultAction.CREATE_VAULT)] * (not ctx.current_user.is_guest),
    )


@registry.on_button(VaultAction.CREATE_VAULT, opens_form=True, allow_guests=False)
async def open_name_form(ctx: HandlerContext) -> None:
    await ctx.open_form(
        Form(VaultAction.CREATE_VAULT, "New vault", "Choose a name for the vault. Its holders will see it.")
    )


@registry.on_form(VaultAction.CREATE_VAULT, allow_guests=False)
async def create_vault(ctx: HandlerContext, messages: Sequence[MessageEvent]) -> None:
    name = parse_name(messages[0].text, "vault")
    async with ctx.transaction() as db:
        owned = [
            vault
            for vault in await vaults.list_for_person(db, ctx.current_user.id)
            if vault.owner_id == ctx.current_user.id
        ]
        if any(name.casefold() == vault.name.casefold() for vault in owned):
            raise InputError(f"You already have a vault called {name}.", "Choose another name.")
        if len(owned) >= MAX_OWNED_VAULTS:
            raise InputError(f"One person can own {MAX_OWNED_VAULTS} vaults.", "Close one first.")
        vault_id = await card_sets.create_vault(db, name, ctx.current_user.id)
    await planning.show_plan(ctx, vault_id)


@registry.on_button(VaultAction.SHOW_VAULT)
async def show_vault(ctx: HandlerContext, vault_id: int) -> None:
    vault = await access.require_participant(ctx, ctx.db, vault_id)
    request_count = (
        len(await requests.list_for_vault(ctx.db, vault.id)) if ctx.current_user.id in vault.member_ids else 0
    )
    message = await vault_screens.render_vault(ctx.db, vault, ctx.current_user.id, request_count)
    await ctx.replace_message(message.text, *message.buttons)


@registry.on_button(VaultAction.SHOW_HISTORY)
async def show_history(ctx: HandlerContext, vault_id: int, page: int = 0) -> None:
    vault = await access.require_member(ctx, ctx.db, vault_id)
    events = await audit_log.list_events(ctx.db, vault.id, page * EVENTS_PER_PAGE, EVENTS_PER_PAGE + 1)
    lines = [f"History of {vault.name}, the newest first."]
    lines += [
        f"{format_timestamp(timestamp, with_year=True)}: {await format_event(ctx.db, vault, event)}"
        for timestamp, event in events[:EVENTS_PER_PAGE]
    ]
    paging_buttons = [build_button("Earlier", VaultAction.SHOW_HISTORY, vault.id, page + 1)] * (
        len(events) > EVENTS_PER_PAGE
    )
    await ctx.replace_message("\n".join(lines), *paging_buttons, build_vault_button(vault))
