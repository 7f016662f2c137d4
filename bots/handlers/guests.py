"""A guest asks to become a full member, and the operator decides."""

from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.platforms.base import Message
from shadowpost.bots.runtime.clock import DAY_SECONDS
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.services import membership
from shadowpost.bots.store import circles, notifications, people
from shadowpost.bots.views.actions import CANCEL_BUTTON, Action
from shadowpost.bots.views.messages import build_button
from shadowpost.common.errors import InputError
from shadowpost.common.formatting import format_list

registry = HandlerRegistry()

REQUEST_INTERVAL_SECONDS = DAY_SECONDS
REQUEST_PROMOTION_BUTTON = build_button("Ask to be a full member", Action.REQUEST_PROMOTION)
GUEST_PERMISSIONS_MESSAGE = (
    "You are a guest here: you can receive secrets and hold a vault's card. Only full members send, invite, and make "
    "circles, vaults and routes."
)


class GuestNotAllowedError(InputError):
    def __init__(self) -> None:
        super().__init__(GUEST_PERMISSIONS_MESSAGE, "This bot's operator can make you one.")


@registry.on_button(Action.REQUEST_PROMOTION, allow_guests=True)
async def request_promotion(ctx: HandlerContext) -> None:
    if not ctx.current_user.is_guest:
        raise ExpiredActionError("You are a full member already.")
    async with ctx.transaction() as db:
        if not (operators := [person for person in await people.list_people(db) if person.is_operator]):
            raise InputError("This bot has no operator in the chat.", "Ask whoever runs it.")
        if not await people.record_promotion_request(db, ctx.current_user.id, REQUEST_INTERVAL_SECONDS):
            raise InputError("I have asked the operator already.", "You can ask once a day.")
        text = f"{ctx.current_user.name} ({ctx.platform_name}), a guest, asks to be a full member."
        for operator in operators:
            await notifications.queue_notification(
                db,
                operator.id,
                Message(text, [build_button("Make a full member", Action.PROMOTE_GUEST, ctx.current_user.id)]),
            )
    await ctx.send_message("I have asked the operator, and will tell you if they agree.")


@registry.on_button(Action.PROMOTE_GUEST)
async def promote_guest(ctx: HandlerContext, person_id: int, confirmed: int = 0) -> None:
    if not ctx.current_user.is_operator:
        raise ExpiredActionError("Only this bot's operator can do that.")
    if not (person := await people.get_person(ctx.db, person_id)) or not person.is_authorized or not person.is_guest:
        raise ExpiredActionError("That person is no longer a guest here.")
    if not confirmed:
        # People choose their own names, so the operator also sees their accounts and circles.
        accounts = [f"{user.platform}:{user.id}" for user in (await people.get_accounts(ctx.db, person.id)).values()]
        titles = [circle.get_title(person.id) for circle in await circles.list_for_person(ctx.db, person.id)]
        await ctx.send_message(
            f"Make {person.name} a full member? They can then post on the routes that serve all circles, and invite "
            f"guests.\nAccounts: {format_list(accounts)}\nCircles: {format_list(titles) or 'none'}",
            build_button("Yes, make them one", Action.PROMOTE_GUEST, person.id, 1),
            CANCEL_BUTTON,
        )
        return
    async with ctx.transaction() as db:
        await membership.promote_person(db, person)
    await ctx.replace_message(f"{person.name} is a full member now.")
