"""Shows the obligations that a vault invitation carries, and lets the invited person accept or decline it."""

from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.handlers.vault import holding, requesting
from shadowpost.bots.runtime.errors import InvalidCodeError
from shadowpost.bots.services.vaults import card_sets, membership, notifications, request_lifecycle
from shadowpost.bots.store import Db, invitations, people, vaults
from shadowpost.bots.store.invitations import Invitation
from shadowpost.bots.store.requests import RequestType
from shadowpost.bots.store.vaults import Vault
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.vault_actions import VaultAction
from shadowpost.bots.views.vault_text import format_name, format_name_with_platforms, format_offline_notice

registry = HandlerRegistry(allow_guests=True)

HOLDER_TERMS = (
    "A card is a page of ordinary-looking text that holds one piece of the vault's secret. You would keep it safe for "
    "years, show it to me in a drill now and then, and return it to approve a request."
)


async def _require_invitation(db: Db, code: str) -> tuple[Invitation, Vault]:
    invitation = await invitations.find_invitation(db, code)
    if not invitation or not (vault := await vaults.get_vault(db, invitation.vault_id)):
        raise InvalidCodeError
    return invitation, vault


async def show_invitation(ctx: HandlerContext, code: str) -> None:
    invitation, vault = await _require_invitation(ctx.db, code)
    role, details = {
        None: ("hold a card of", HOLDER_TERMS),
        RequestType.SEAT: (
            "take over a seat in",
            "The holders must agree, and you need the card that belongs to that seat.",
        ),
        RequestType.OWNER: ("become the owner of", "The holders must agree. An owner can veto requests, and reshare."),
    }[RequestType(invitation.request_type) if invitation.request_type else None]
    inviter = await format_name(ctx.db, vault, invitation.person_id)
    await ctx.send_message(
        f"{inviter} invites you to {role} the vault {vault.name}. {details} Its owner and holders will see your name, "
        f"and I will write to you about it. {format_offline_notice()}",
        build_button("Accept", VaultAction.ACCEPT_INVITATION, code),
        build_button("Decline", VaultAction.DECLINE_INVITATION, code),
    )


@registry.on_button(VaultAction.ACCEPT_INVITATION, allow_unauthorized=True)
async def accept_invitation(ctx: HandlerContext, code: str) -> None:
    async with ctx.transaction() as db:
        invitation, vault = await _require_invitation(db, code)
        person = await people.authorize_account(db, ctx.chat_user, ctx.display_name)
        await invitations.delete_invitation(db, invitation.id)
        if invitation.request_type:
            request_type = RequestType(invitation.request_type)
            membership.check_successor(vault, request_type, invitation.seat_id, person.id)
            await request_lifecycle.create_request(
                db, vault, request_type, invitation.person_id, invitation.seat_id, person.id
            )
        else:
            seat_id = await card_sets.add_holder(db, vault, person.id, ctx.service.cards.choose_random_topic())
            text = f"{await format_name_with_platforms(db, vault, person.id)} accepted a seat."
            button = build_button("Choose the holders", VaultAction.SHOW_PLAN, vault.id)
            await notifications.notify_people(db, vault, {vault.owner_id} - {person.id}, text, button)
    ctx.registered_user = person
    if invitation.request_type:
        await ctx.replace_message(requesting.REQUEST_CREATED_MESSAGE)
    else:
        await holding.show_topics(ctx, seat_id)


@registry.on_button(VaultAction.DECLINE_INVITATION, allow_unauthorized=True)
async def decline_invitation(ctx: HandlerContext, code: str) -> None:
    async with ctx.transaction() as db:
        invitation, vault = await _require_invitation(db, code)
        await invitations.delete_invitation(db, invitation.id)
        text = f"{ctx.display_name} on {ctx.platform_name} declined your invitation."
        await notifications.notify_people(db, vault, [invitation.person_id], text)
    await ctx.replace_message("Declined. I have told the person who invited you.")
