"""Creating, approving, vetoing and withdrawing requests, and waiving their waiting period."""

from collections.abc import Sequence

from shadowpost.bots.handlers import send
from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.handlers.vault import access, holding
from shadowpost.bots.platforms.base import Form, MessageEvent
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.services.vaults import card_texts, notifications, request_lifecycle
from shadowpost.bots.services.vaults.request_lifecycle import require_active_set
from shadowpost.bots.store import Db, requests
from shadowpost.bots.store.requests import RequestState, RequestType, VaultRequest
from shadowpost.bots.store.vaults import Seat, Vault
from shadowpost.bots.views import vault_terms
from shadowpost.bots.views.actions import CANCEL_BUTTON
from shadowpost.bots.views.messages import build_button, encode_action
from shadowpost.bots.views.vault_actions import VaultAction, build_request_buttons, build_vault_button
from shadowpost.bots.views.vault_terms import build_request_event
from shadowpost.bots.views.vault_text import format_event, format_name, format_offline_notice
from shadowpost.common.formatting import format_timestamp

registry = HandlerRegistry(allow_guests=True)

REQUEST_CREATED_MESSAGE = "Asked. The owner and every holder are being told, and I will write when it is settled."


@registry.on_button(VaultAction.REQUEST_OPENING)
async def request_opening(ctx: HandlerContext, vault_id: int, confirmed: int = 0) -> None:
    if not confirmed:
        vault = await access.require_member(ctx, ctx.db, vault_id)
        await ctx.replace_message(
            f"Ask to open {vault.name}? The owner and every holder will see that you asked. It needs the cards of "
            f"{require_active_set(vault).k} holders. "
            f"{vault_terms.describe_wait(vault, vault.wait_seconds)} You alone get the secret.",
            build_button("Yes, ask", VaultAction.REQUEST_OPENING, vault_id, 1),
            CANCEL_BUTTON,
        )
        return
    send.check_rate_limit(ctx, "requests")
    async with ctx.transaction() as db:
        vault = await access.require_member(ctx, db, vault_id)
        await request_lifecycle.create_request(db, vault, RequestType.OPEN, ctx.current_user.id)
    await ctx.replace_message(REQUEST_CREATED_MESSAGE, build_vault_button(vault))


@registry.on_button(VaultAction.LIST_REQUESTS)
async def show_requests(ctx: HandlerContext, vault_id: int, page: int = 0) -> None:
    vault = await access.require_member(ctx, ctx.db, vault_id)
    open_requests = await requests.list_for_vault(ctx.db, vault.id)
    if len(open_requests) == 1:
        await show_request(ctx, open_requests[0].id)
        return
    options = [
        build_button(
            f"{request.request_type.title()}: asked by {await format_name(ctx.db, vault, request.requester_id)}",
            VaultAction.SHOW_REQUEST,
            request.id,
        )
        for request in open_requests
    ]
    text = "Each request needs approvals of its own. Choose one." if open_requests else "No request is open."
    await ctx.show_menu(
        text, options, build_button("More", VaultAction.LIST_REQUESTS, vault.id), page, build_vault_button(vault)
    )


@registry.on_button(VaultAction.SHOW_REQUEST)
async def show_request(ctx: HandlerContext, request_id: int) -> None:
    vault, request = await access.require_open_request(ctx, ctx.db, request_id)
    text = f"Vault {vault.name}: {await vault_terms.describe_request(ctx.db, vault, request)}"
    buttons = build_request_buttons(
        request, *request_lifecycle.list_allowed_actions(vault, request, ctx.current_user.id)
    )
    if ctx.current_user.id in vault.member_ids:
        buttons.append(build_vault_button(vault))
    await ctx.replace_message(text, *buttons)


async def _require_approver(ctx: HandlerContext, db: Db, request_id: int) -> tuple[Vault, VaultRequest, Seat]:
    vault, request = await access.require_open_request(ctx, db, request_id)
    if not (seat := request_lifecycle.find_approver_seat(vault, request, ctx.current_user.id)):
        raise ExpiredActionError("Only the vault's holders can approve.")
    if not request_lifecycle.can_accept_approvals(request):
        raise ExpiredActionError("That request has enough approvals already.")
    if any(approval.seat_id == seat.id for approval in request.verified_approvals):
        raise ExpiredActionError("That card's approval already counts.")
    return vault, request, seat


@registry.on_button(VaultAction.APPROVE, opens_form=True)
async def open_approval_form(ctx: HandlerContext, request_id: int) -> None:
    """Open a form whose prompt describes the request.

    On Telegram the prompt replaces the request's description, and after a restore a request id can be reused.
    """
    vault, request, _ = await _require_approver(ctx, ctx.db, request_id)
    requester = await format_name(ctx.db, vault, request.requester_id)
    prompt = f"Your card, as text or a file, lets {requester} {vault_terms.REQUEST_TYPE_LABELS[request.request_type]}."
    action = encode_action(VaultAction.APPROVE, request_id)
    await ctx.open_form(Form(action, "This approves the request", prompt, is_multiline=True, accepts_file=True))


@registry.on_form(VaultAction.APPROVE, is_sensitive=True)
async def handle_approval_form(ctx: HandlerContext, messages: Sequence[MessageEvent], request_id: int) -> None:
    shares = await holding.scan_submitted_card(ctx, messages)
    async with ctx.transaction() as db:
        vault, request, seat = await _require_approver(ctx, db, request_id)
        seat_shares = card_texts.select_seat_shares(shares, require_active_set(vault), seat)
        await request_lifecycle.approve_request(db, vault, request, seat, ctx.current_user.id, seat_shares)
        event_text = await format_event(db, vault, build_request_event(vault, request, "You have approved {request}."))
    await ctx.replace_message(
        f"{event_text} I hold your card, encrypted, for that request alone, until {format_timestamp(request.deadline)} "
        "at the latest.",
        *build_request_buttons(request, VaultAction.SHOW_REQUEST, VaultAction.REVOKE_APPROVAL),
    )


async def _require_unopened_request(ctx: HandlerContext, db: Db, request_id: int) -> tuple[Vault, VaultRequest]:
    vault, request = await access.require_open_request(ctx, db, request_id)
    if request.is_opened:
        raise ExpiredActionError("It is too late for that: the secret has been given out.")
    return vault, request


@registry.on_button(VaultAction.REVOKE_APPROVAL)
async def revoke_approval(ctx: HandlerContext, request_id: int) -> None:
    async with ctx.transaction() as db:
        vault, request = await _require_unopened_request(ctx, db, request_id)
        if any(approval.person_id == ctx.current_user.id for approval in request.approvals):
            event = build_request_event(
                vault, request, "{actor} took back their approval of {request}.", ctx.current_user.id
            )
            await notifications.announce_event(db, vault, event)
            await request_lifecycle.revoke_approval(db, vault, request, ctx.current_user.id)
    await ctx.replace_message("Your card is erased, and no longer approves that request.")


@registry.on_button(VaultAction.VETO)
async def veto_request(ctx: HandlerContext, request_id: int) -> None:
    async with ctx.transaction() as db:
        vault, request = await _require_unopened_request(ctx, db, request_id)
        if not request_lifecycle.can_veto(vault, request, ctx.current_user.id):
            raise ExpiredActionError("Only the vault's owner can veto it.")
        await request_lifecycle.end_request(db, vault, request, "{actor} vetoed {request}.", ctx.current_user.id)
    await ctx.replace_message(
        f"Vetoed. The cards returned for it are erased. {format_offline_notice(require_active_set(vault).k)}",
        build_vault_button(vault),
    )


@registry.on_button(VaultAction.WITHDRAW)
async def withdraw_request(ctx: HandlerContext, request_id: int, confirmed: int = 0) -> None:
    async with ctx.transaction() as db:
        vault, request = await _require_unopened_request(ctx, db, request_id)
        if request.requester_id != ctx.current_user.id:
            raise ExpiredActionError("Only the one who asked can withdraw it.")
        if confirmed:
            await request_lifecycle.end_request(
                db, vault, request, "{actor} withdrew their request {purpose}.", ctx.current_user.id
            )
    if confirmed:
        await ctx.replace_message("Withdrawn. The cards returned for it are erased.", build_vault_button(vault))
    else:
        text = "Withdraw your request? A new one would need new approvals and a new waiting period."
        await ctx.replace_message(
            text,
            build_button("Yes, withdraw it", VaultAction.WITHDRAW, request_id, 1),
            build_button("Back", VaultAction.SHOW_REQUEST, request_id),
        )


@registry.on_button(VaultAction.WAIVE_WAIT)
async def waive_wait(ctx: HandlerContext, request_id: int, confirmed: int = 0) -> None:
    async with ctx.transaction() as db:
        vault, request = await access.require_open_request(ctx, db, request_id)
        await access.require_owner(ctx, db, vault.id)
        if request.state is RequestState.GRANTED or request.is_waived:
            raise ExpiredActionError("That request has no wait left to waive.")
        if confirmed:
            await requests.mark_waived(db, request.id)
            event = build_request_event(vault, request, "{actor} waived the wait of {request}.", ctx.current_user.id)
            await notifications.announce_event(db, vault, event)
    details_button = build_button("Details", VaultAction.SHOW_REQUEST, request.id)
    if confirmed:
        await ctx.replace_message("Waived. It is granted as soon as it has its approvals.", details_button)
    else:
        purpose = await vault_terms.describe_purpose(ctx.db, vault, request)
        text = f"{purpose}\nGrant that without waiting, once it has its approvals?"
        await ctx.replace_message(
            text, build_button("Yes, waive it", VaultAction.WAIVE_WAIT, request.id, 1), details_button
        )
