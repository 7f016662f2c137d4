"""Requests to replace the owner, or to move a seat to another account."""

from shadowpost.bots.handlers import send
from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.handlers.vault import access, planning, requesting
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.services.vaults import membership, request_lifecycle
from shadowpost.bots.services.vaults.request_lifecycle import require_active_set
from shadowpost.bots.store import invitations
from shadowpost.bots.store.requests import RequestType
from shadowpost.bots.views import vault_terms
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.vault_actions import VaultAction, build_vault_button
from shadowpost.bots.views.vault_text import format_name

registry = HandlerRegistry(allow_guests=True)


@registry.on_button(VaultAction.SHOW_SUCCESSION)
async def show_succession_menu(ctx: HandlerContext, vault_id: int, page: int = 0) -> None:
    vault = await access.require_member(ctx, ctx.db, vault_id)
    card_set = require_active_set(vault)
    options = []
    if vault.owner_id != ctx.current_user.id:
        options.append(build_button("Make me the owner", VaultAction.REQUEST_OWNERSHIP, vault.id))
    options.append(build_button("Another account as owner", VaultAction.INVITE_SUCCESSOR, vault.id, 0))
    for seat in card_set.seats:
        label = f"Move seat {seat.number}: {await format_name(ctx.db, vault, seat.person_id)}"
        options.append(build_button(label, VaultAction.INVITE_SUCCESSOR, vault.id, seat.id))
    await ctx.show_menu(
        f"The holders of {vault.name} can replace an owner who is silent, or move a seat to its holder's new account. "
        f"It needs the cards of {card_set.k} holders. {vault_terms.describe_wait(vault, vault.wait_seconds)} For "
        "another account I give you an invitation, and the request begins when that is accepted.",
        options,
        build_button("More", VaultAction.SHOW_SUCCESSION, vault.id),
        page,
        build_vault_button(vault),
    )


@registry.on_button(VaultAction.REQUEST_OWNERSHIP)
async def request_ownership(ctx: HandlerContext, vault_id: int) -> None:
    send.check_rate_limit(ctx, "requests")
    async with ctx.transaction() as db:
        vault = await access.require_member(ctx, db, vault_id)
        membership.check_successor(vault, RequestType.OWNER, None, ctx.current_user.id)
        await request_lifecycle.create_request(
            db, vault, RequestType.OWNER, ctx.current_user.id, successor_id=ctx.current_user.id
        )
    await ctx.replace_message(requesting.REQUEST_CREATED_MESSAGE, build_vault_button(vault))


@registry.on_button(VaultAction.INVITE_SUCCESSOR)
async def invite_successor(ctx: HandlerContext, vault_id: int, seat_id: int) -> None:
    send.check_rate_limit(ctx, "requests")
    async with ctx.transaction() as db:
        vault = await access.require_member(ctx, db, vault_id)
        if not (seat := require_active_set(vault).get_seat(seat_id)) and seat_id:
            raise ExpiredActionError("That seat's card has been replaced.", access.VAULT_STATUS_HINT)
        code = await invitations.create_for_succession(
            db, vault.id, ctx.current_user.id, seat_id or None, ctx.service.retention.invitation_seconds
        )
    role = f"take over the seat of card {seat.number} in" if seat else "become the owner of"
    await planning.send_vault_invitation(ctx, code, f"to {role} the vault {vault.name}")
