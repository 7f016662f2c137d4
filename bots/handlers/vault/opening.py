"""Discloses the secret, or k shadows, to the requester of a granted request."""

import asyncio

from shadowpost.bots.handlers import reveal, send
from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.handlers.vault import access
from shadowpost.bots.platforms.base import File, Message
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.services.vaults import notifications
from shadowpost.bots.services.vaults.request_lifecycle import require_active_set
from shadowpost.bots.store import Db, requests
from shadowpost.bots.store.audit_log import AuditEvent
from shadowpost.bots.store.requests import RequestState, RequestType, VaultRequest
from shadowpost.bots.store.vaults import Vault
from shadowpost.bots.views.vault_actions import VaultAction
from shadowpost.core.shares import Share

registry = HandlerRegistry(allow_guests=True)


async def require_granted_request(
    ctx: HandlerContext, db: Db, request_id: int, request_type: RequestType
) -> tuple[Vault, VaultRequest]:
    vault, request = await access.require_open_request(ctx, db, request_id)
    if request.requester_id != ctx.current_user.id or request.request_type is not request_type:
        raise ExpiredActionError("That is only for the one who asked for it.")
    if request.state is not RequestState.GRANTED:
        raise ExpiredActionError("That request has not been granted.", access.VAULT_STATUS_HINT)
    return vault, request


async def get_granted_shares(
    ctx: HandlerContext, request_id: int, request_type: RequestType
) -> tuple[Vault, list[list[Share]]]:
    vault, request = await require_granted_request(ctx, ctx.db, request_id, request_type)
    approvals = request.verified_approvals[: require_active_set(vault).k]
    return vault, list((await requests.get_approval_shares(ctx.db, approvals)).values())


@registry.on_button(VaultAction.REVEAL_SECRET)
async def reveal_secret(ctx: HandlerContext, request_id: int) -> None:
    vault, shadows = await get_granted_shares(ctx, request_id, RequestType.OPEN)
    recovered = await ctx.service.engine.recover_secret([share for shares in shadows for share in shares])
    message = reveal.render_secret(f"Here is the secret of {vault.name}.", recovered.secret)
    await _disclose_secret(ctx, request_id, message, "{actor} was shown the secret.")


@registry.on_button(VaultAction.EXPORT_SHADOWS)
async def export_shadows(ctx: HandlerContext, request_id: int) -> None:
    """Send newly generated shadows. The holders' submitted text is not stored, and may have included private notes."""
    vault, shadows = await get_granted_shares(ctx, request_id, RequestType.OPEN)
    send.check_rate_limit(ctx, "requests")
    async with ctx.track_progress("Writing the shadows…"):
        topic = ctx.service.cards.choose_random_topic()
        new_cards = await asyncio.gather(*(ctx.service.cards.rewrite_card(shares, topic) for shares in shadows))
    content = "\n\n".join(message for card in new_cards for message in card.messages) + "\n"
    command = "shadowpost recover --no-key shadows.txt"
    text = f"Here are {len(new_cards)} shadows of {vault.name}. This gives the secret: {command}"
    message = Message(text, file=File("shadows.txt", content.encode()))
    await _disclose_secret(ctx, request_id, message, "{actor} took enough shadows to recover the secret.")


async def _disclose_secret(ctx: HandlerContext, request_id: int, message: Message, event_text: str) -> None:
    """Record the opening, and then send `message`, so that a crash cannot leave a disclosure unrecorded.

    The approvals are kept until `message` expires, so that the requester can retry if it is not delivered.
    """
    async with ctx.transaction() as db:
        vault, request = await require_granted_request(ctx, db, request_id, RequestType.OPEN)
        await requests.mark_opened(db, request.id)
        await notifications.announce_event(db, vault, AuditEvent(event_text, ctx.current_user.id))
    await reveal.send_expiring_message(ctx, message, in_place=bool(ctx.progress_ref))
    async with ctx.transaction() as db:
        deadline = min(request.deadline, db.now() + ctx.service.limits.reveal_seconds)
        await requests.set_deadline(db, request.id, deadline)
