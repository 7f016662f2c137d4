"""Handles a vault's shadows that arrive through ordinary recovery. They are never stored, and approve no request."""

from collections.abc import Sequence

from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.platforms.base import Button, MessageEvent
from shadowpost.bots.services.vaults import submissions
from shadowpost.bots.services.vaults.submissions import VAULT_SHADOWS_MESSAGE
from shadowpost.bots.store import Db, requests, vaults
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.vault_actions import VaultAction, build_vault_button
from shadowpost.bots.views.vault_text import format_offline_notice
from shadowpost.common.errors import InputError
from shadowpost.core.share_groups import ShareGroup

MAX_RESPONSE_COUNT = 3


async def handle_unsolicited_cards(
    ctx: HandlerContext, groups: Sequence[ShareGroup], messages: Sequence[MessageEvent]
) -> None:
    for group in groups[:MAX_RESPONSE_COUNT]:
        async with ctx.transaction() as db:
            text, buttons = await _process_card_group(ctx, db, group, messages)
        if not all(message.message_ref for message in messages):
            text += "\nI cannot delete your message here, so please do."
        await ctx.respond(text, *buttons)


async def _process_card_group(
    ctx: HandlerContext, db: Db, group: ShareGroup, messages: Sequence[MessageEvent]
) -> tuple[str, list[Button]]:
    if not (vault := await vaults.find_by_set_id(db, group.set_id)):
        return VAULT_SHADOWS_MESSAGE, []
    person_id = ctx.current_user.id
    text = f"{VAULT_SHADOWS_MESSAGE} {format_offline_notice(group.threshold)}"
    card_set = next((card_set for card_set in vault.card_sets if card_set.set_id == group.set_id), None)
    seat = card_set.find_holder_seat(person_id) if card_set else None
    open_requests = [
        request
        for request in await requests.list_for_vault(db, vault.id)
        if person_id in (*vault.member_ids, request.successor_id)
    ]
    own_numbers = {seat.number} if seat else set()
    if card_set and seat and any(share.index == seat.number for share in group.shares):
        try:
            text = await submissions.verify_submitted_card(db, vault, card_set, seat, group.shares, messages)
        except InputError as error:
            text = f"{error.message} {error.hint}".strip()
    elif not card_set and person_id in vault.participant_ids:
        text = f"That is a card that {vault.name} no longer uses, so I have dropped it."
    if card_set and {share.index for share in group.shares} - own_numbers:
        text += f"\n{VAULT_SHADOWS_MESSAGE}" * (VAULT_SHADOWS_MESSAGE not in text)
        await submissions.report_foreign_card(db, vault, person_id)
    if open_requests:
        requests_button = build_button("Requests", VaultAction.LIST_REQUESTS, vault.id)
        next_button = (
            requests_button
            if person_id in vault.member_ids
            else build_button("Request", VaultAction.SHOW_REQUEST, open_requests[0].id)
        )
        return f"{text}\nTo approve a request, press its Approve button first.", [next_button]
    buttons = []
    if vault.active_card_set and person_id in vault.member_ids:
        buttons.append(build_button("Ask to open it", VaultAction.REQUEST_OPENING, vault.id))
    if person_id in vault.participant_ids:
        buttons.append(build_vault_button(vault))
    return text, buttons
