"""After a restore, a circle's owner confirms its members."""

from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.platforms.base import Button, Message
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.services import restoration
from shadowpost.bots.store import Db, circles, notifications, people
from shadowpost.bots.store.circles import Circle
from shadowpost.bots.views.actions import Action
from shadowpost.bots.views.circles import render_member_review
from shadowpost.bots.views.messages import build_button, split_message
from shadowpost.common.formatting import format_list

registry = HandlerRegistry(allow_guests=True)


async def list_review_buttons(ctx: HandlerContext) -> list[Button]:
    """Return a button for each circle that the user must confirm. The operator need not be a member."""
    return [
        build_button(f"Confirm: {circle.get_title(ctx.current_user.id)}", Action.REVIEW_MEMBERS, circle.id)
        for circle in await circles.list_unconfirmed(ctx.db)
        if restoration.can_confirm(circle, ctx.current_user)
    ]


async def _require_unconfirmed_circle(ctx: HandlerContext, db: Db, circle_id: int) -> Circle:
    circle = await circles.get_circle(db, circle_id)
    if not circle or not restoration.can_confirm(circle, ctx.current_user):
        raise ExpiredActionError("Only the circle's owner can do that.")
    if not circle.is_unconfirmed:
        raise ExpiredActionError("That circle's members are confirmed already.")
    return circle


@registry.on_button(Action.REVIEW_MEMBERS)
async def review_members(ctx: HandlerContext, circle_id: int) -> None:
    circle = await _require_unconfirmed_circle(ctx, ctx.db, circle_id)
    members = (*circle.members, *circle.suspended_members)
    platforms_by_id = {member.id: await people.get_accounts(ctx.db, member.id) for member in members}
    message = render_member_review(circle, ctx.current_user.id, platforms_by_id)
    await ctx.replace_message(message.text, *message.buttons)


@registry.on_button(Action.CONFIRM_MEMBERS)
async def confirm_members(ctx: HandlerContext, circle_id: int, key_id: int) -> None:
    """Confirm the member list that was shown. `key_id` identifies it, since each membership change rotates the key."""
    async with ctx.transaction() as db:
        circle = await _require_unconfirmed_circle(ctx, db, circle_id)
        if circle.key_id != key_id:
            raise ExpiredActionError("The members have changed since that list.", "Check them again with /circle.")
        await circles.set_unconfirmed(db, circle.id, is_unconfirmed=False)
        names = format_list([member.name for member in circle.members], len(circle.members))
        message = Message(
            f"{ctx.current_user.name} confirmed the members of {circle.display_name}, so it can receive secrets again: "
            f"{names}."
        )
        for member in circle.list_other_members(ctx.current_user.id):
            for page in split_message(message):
                await notifications.queue_notification(db, member.id, page)
    await ctx.replace_message(f"Confirmed. Secrets can be sent to {circle.get_title(ctx.current_user.id)} again.")
