"""The owner's actions on a planned card set: choosing its holders and its threshold k."""

from shadowpost.bots.handlers import link
from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.handlers.vault import access
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.services.vaults import card_sets, notifications
from shadowpost.bots.services.vaults.request_lifecycle import require_active_set
from shadowpost.bots.store import audit_log, invitations
from shadowpost.bots.store.audit_log import AuditEvent
from shadowpost.bots.store.vaults import CardSetState
from shadowpost.bots.views import vault_screens
from shadowpost.bots.views.actions import CANCEL_BUTTON
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.vault_actions import VaultAction, build_vault_button
from shadowpost.bots.views.vault_text import format_event, format_name
from shadowpost.common.errors import InputError
from shadowpost.config.models import Role
from shadowpost.core.shares import MAX_SHADOWS

registry = HandlerRegistry(allow_guests=True)


@registry.on_button(VaultAction.SHOW_PLAN)
async def show_plan(ctx: HandlerContext, vault_id: int) -> None:
    vault = await access.require_owner(ctx, ctx.db, vault_id)
    card_set = card_sets.require_planned_set(vault)
    invitation_count = await invitations.count_for_seats(ctx.db, vault.id)
    message = await vault_screens.render_plan(ctx.db, vault, card_set, invitation_count, ctx.platform_name)
    await ctx.replace_message(message.text, *message.buttons)


@registry.on_button(VaultAction.START_RESHARE)
async def start_reshare(ctx: HandlerContext, vault_id: int) -> None:
    async with ctx.transaction() as db:
        vault = await access.require_owner(ctx, db, vault_id)
        if not vault.pending_card_set:
            await card_sets.create_planned_set(db, vault.id, require_active_set(vault))
            await notifications.announce_event(
                db, vault, AuditEvent("{actor} began a reshare.", ctx.current_user.id), "Your cards still count."
            )
    await show_plan(ctx, vault_id)


@registry.on_button(VaultAction.INVITE_HOLDER)
async def invite_holder(ctx: HandlerContext, vault_id: int) -> None:
    async with ctx.transaction() as db:
        vault = await access.require_owner(ctx, db, vault_id)
        if (
            len(card_sets.require_planned_set(vault).seats) + await invitations.count_for_seats(db, vault.id)
            >= MAX_SHADOWS
        ):
            raise InputError(f"A vault has at most {MAX_SHADOWS} holders, and that many have joined or are invited.")
        code = await invitations.create_invitation(
            db, ctx.current_user.id, None, ctx.service.retention.invitation_seconds, vault_id=vault.id
        )
    await send_vault_invitation(ctx, code, f"to hold a card of the vault {vault.name}")


async def send_vault_invitation(ctx: HandlerContext, code: str, purpose: str) -> None:
    advice = "Pass the next message to one person, privately. Anybody can use it, but only once."
    await link.send_invitation(ctx, code, advice, f"invites you {purpose}", Role.SEND, Role.RECOVER)


@registry.on_button(VaultAction.REVOKE_INVITATIONS)
async def revoke_invitations(ctx: HandlerContext, vault_id: int) -> None:
    async with ctx.transaction() as db:
        await invitations.revoke_for_seats(db, (await access.require_owner(ctx, db, vault_id)).id)
    await show_plan(ctx, vault_id)


@registry.on_button(VaultAction.ADD_OWNER_SEAT)
async def add_owner_as_holder(ctx: HandlerContext, vault_id: int) -> None:
    async with ctx.transaction() as db:
        vault = await access.require_owner(ctx, db, vault_id)
        if not card_sets.require_planned_set(vault).find_holder_seat(ctx.current_user.id):
            await card_sets.add_holder(db, vault, ctx.current_user.id, ctx.service.cards.choose_random_topic())
    await show_plan(ctx, vault_id)


@registry.on_button(VaultAction.LIST_HOLDERS)
async def show_removable_holders(ctx: HandlerContext, vault_id: int, page: int = 0) -> None:
    vault = await access.require_owner(ctx, ctx.db, vault_id)
    options = [
        build_button(await format_name(ctx.db, vault, seat.person_id), VaultAction.REMOVE_HOLDER, vault.id, seat.id)
        for seat in card_sets.require_planned_set(vault).seats
    ]
    back_button = build_button("Back", VaultAction.SHOW_PLAN, vault.id)
    await ctx.show_menu(
        "Who should get no card?", options, build_button("More", VaultAction.LIST_HOLDERS, vault.id), page, back_button
    )


@registry.on_button(VaultAction.REMOVE_HOLDER)
async def remove_holder(ctx: HandlerContext, vault_id: int, seat_id: int) -> None:
    async with ctx.transaction() as db:
        vault = await access.require_owner(ctx, db, vault_id)
        if (seat := card_sets.require_planned_set(vault).get_seat(seat_id)) and seat.person_id:
            await card_sets.remove_pending_holder(db, vault, seat.person_id)
            event = AuditEvent(
                "{actor} took {subject} off the list for new cards.", ctx.current_user.id, seat.person_id
            )
            await audit_log.record_event(db, vault.id, event)
            text = await format_event(db, vault, event)
            await notifications.notify_people(db, vault, {seat.person_id} - {ctx.current_user.id}, text)
    await show_plan(ctx, vault_id)


@registry.on_button(VaultAction.LIST_THRESHOLDS)
async def show_threshold_menu(ctx: HandlerContext, vault_id: int, page: int = 0) -> None:
    n = len(card_sets.require_planned_set(await access.require_owner(ctx, ctx.db, vault_id)).seats)
    await ctx.show_menu(
        "How many cards should it take? With fewer, more cards can be lost, but fewer holders can open it alone.",
        [build_button(f"{k} of {n}", VaultAction.SET_THRESHOLD, vault_id, k) for k in range(2, n + 1)],
        build_button("More", VaultAction.LIST_THRESHOLDS, vault_id),
        page,
        build_button("Back", VaultAction.SHOW_PLAN, vault_id),
    )


@registry.on_button(VaultAction.SET_THRESHOLD)
async def set_threshold(ctx: HandlerContext, vault_id: int, k: int) -> None:
    async with ctx.transaction() as db:
        vault = await access.require_owner(ctx, db, vault_id)
        if not 2 <= k <= len(card_sets.require_planned_set(vault).seats):
            raise ExpiredActionError(
                "The holders have changed, and that number no longer fits.", access.VAULT_STATUS_HINT
            )
        await card_sets.revise_plan(db, vault, k)
    await show_plan(ctx, vault_id)


@registry.on_button(VaultAction.VOID_CARD_SET)
async def void_pending_set(ctx: HandlerContext, vault_id: int, card_set_id: int, confirmed: int = 0) -> None:
    """Void a dealt set and return to its plan, or delete a reshare's planned set."""
    async with ctx.transaction() as db:
        vault = await access.require_owner(ctx, db, vault_id)
        if not vault.pending_card_set or vault.pending_card_set.id != card_set_id:
            raise ExpiredActionError("Those cards are no longer being made.", access.VAULT_STATUS_HINT)
        is_dealt = vault.pending_card_set.state is CardSetState.DEALT
        if is_dealt and confirmed:
            await card_sets.void_dealt_cards(
                db, vault, AuditEvent("{actor} voided the new cards.", ctx.current_user.id)
            )
        elif not is_dealt and vault.active_card_set:
            await card_sets.abandon_pending_set(
                db, vault, AuditEvent("{actor} gave up the reshare.", ctx.current_user.id)
            )
    if not is_dealt:
        await ctx.replace_message("The vault stays as it was.", build_vault_button(vault))
    elif confirmed:
        await show_plan(ctx, vault_id)
    else:
        text = "Void the new cards? You can then change the holders and deal again, and all must confirm again."
        await ctx.replace_message(
            text, build_button("Yes, void them", VaultAction.VOID_CARD_SET, vault_id, card_set_id, 1), CANCEL_BUTTON
        )
