"""/circle: create, invite, list, remove, leave and export."""

from collections.abc import Sequence

from shadowpost.bots.handlers import link, reveal, review
from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.platforms.base import CommandEvent, File, Form, Message, MessageEvent
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.runtime.keys import generate_key
from shadowpost.bots.services import restoration
from shadowpost.bots.services.membership import remove_member
from shadowpost.bots.store import Db, availability, circles, invitations, notifications, people
from shadowpost.bots.store.circles import Circle, CircleKind
from shadowpost.bots.store.people import Person
from shadowpost.bots.views import sends
from shadowpost.bots.views.actions import CANCEL_BUTTON, Action
from shadowpost.bots.views.circles import render_circle
from shadowpost.bots.views.messages import build_button
from shadowpost.common.errors import InputError
from shadowpost.common.formatting import format_list, parse_name, slugify
from shadowpost.config.models import Role
from shadowpost.core.key_file import KeyFile

registry = HandlerRegistry(allow_guests=True)

NEW_CIRCLE_BUTTON = build_button("New circle", Action.CREATE_CIRCLE)
LAST_MEMBER_WARNING = (
    " You are its last member, so its keys will be erased for good, with any send that is still under way. "
    "Its posts stay up: /retract them first if they should go."
)


@registry.on_command("circle", "Groups of people who can open each other's secrets")
async def handle_circle_command(ctx: HandlerContext, _: CommandEvent) -> None:
    await show_circles(ctx)


@registry.on_button(Action.LIST_CIRCLES)
async def show_circles(ctx: HandlerContext, page: int = 0) -> None:
    labels = await sends.get_circle_labels(ctx.db, ctx.current_user.id)
    text = "A circle is people who can open each other's secrets. " + ("Yours:" if labels else "You are in none yet.")
    options = [build_button(label, Action.SHOW_CIRCLE, circle.id) for circle, label in labels.items()]
    options = [*await review.list_review_buttons(ctx), *options]
    await ctx.show_menu(
        text,
        options,
        build_button("More", Action.LIST_CIRCLES),
        page,
        *[NEW_CIRCLE_BUTTON] * (not ctx.current_user.is_guest),
    )


@registry.on_button(Action.CREATE_CIRCLE, opens_form=True, allow_guests=False)
async def open_name_form(ctx: HandlerContext) -> None:
    await ctx.open_form(Form(Action.CREATE_CIRCLE, "New circle", "Choose a name for the circle."))


@registry.on_form(Action.CREATE_CIRCLE, allow_guests=False)
async def create_circle(ctx: HandlerContext, messages: Sequence[MessageEvent]) -> None:
    name = parse_name(messages[0].text, "circle")
    key = await generate_key()
    async with ctx.transaction() as db:
        if any(
            name.casefold() == circle.name.casefold()
            for circle in await circles.list_for_person(db, ctx.current_user.id)
        ):
            raise InputError(f"You are already in a circle called {name}.", "Choose another name.")
        circle_id = await circles.create_circle(db, name, CircleKind.GROUP, ctx.current_user.id, key)
    await show_circle(ctx, circle_id)


@registry.on_button(Action.SHOW_CIRCLE)
async def show_circle(ctx: HandlerContext, circle_id: int) -> None:
    circle = await ctx.require_circle(circle_id)
    message = render_circle(
        circle,
        ctx.current_user,
        await invitations.count_for_circle(ctx.db, circle.id),
        bot_can_send=Role.SEND in ctx.service.bots.roles[ctx.bot.name],
        can_confirm=restoration.can_confirm(circle, ctx.current_user),
    )
    await ctx.replace_message(message.text, *message.buttons)


async def _require_owned_circle(ctx: HandlerContext, db: Db, circle_id: int) -> Circle:
    circle = await circles.get_circle(db, circle_id)
    if not circle or not circle.has_member(ctx.current_user.id) or not circle.is_owned_by(ctx.current_user.id):
        raise ExpiredActionError("Only the circle's owner can do that.")
    return circle


@registry.on_button(Action.INVITE_MEMBER, allow_guests=False)
async def invite_member(ctx: HandlerContext, circle_id: int) -> None:
    async with ctx.transaction() as db:
        circle = await _require_owned_circle(ctx, db, circle_id)
        if circle.kind is CircleKind.PAIR:
            if not circle.has_open_seat:
                raise ExpiredActionError(
                    "That invitation has been accepted.", "For more people, make a circle with /circle."
                )
            await invitations.revoke_invitations(db, ctx.current_user.id, circle.id)
        code = await invitations.create_invitation(
            db, ctx.current_user.id, circle.id, ctx.service.retention.invitation_seconds
        )
    if circle.has_open_seat:
        purpose, roles = "has sent you a secret", (Role.RECOVER, Role.SEND)
        advice = "Pass the next message to the one person it is for. Whoever uses it first can open the secret."
        if not await availability.can_deliver(ctx.db, circle.id):
            advice += " I cannot collect its shadows for them, so give them the shadows too, or send the secret again."
    else:
        purpose, roles = f"invites you to the circle {circle.name}", (Role.SEND, Role.RECOVER)
        advice = (
            "Pass the next message to one person. They can open only what is sent after they join. Somebody who is new "
            "to this bot is a guest, who cannot send until the operator allows it."
        )
    await link.send_invitation(ctx, code, advice, purpose, *roles)


@registry.on_button(Action.REVOKE_INVITATIONS)
async def revoke_invitations(ctx: HandlerContext, circle_id: int) -> None:
    async with ctx.transaction() as db:
        await invitations.revoke_invitations(
            db, ctx.current_user.id, (await _require_owned_circle(ctx, db, circle_id)).id
        )
    await show_circle(ctx, circle_id)


@registry.on_button(Action.LIST_REMOVABLE_MEMBERS)
async def show_removable_members(ctx: HandlerContext, circle_id: int, page: int = 0) -> None:
    circle = await _require_owned_circle(ctx, ctx.db, circle_id)
    options = []
    for member in circle.list_removable(ctx.current_user.id):
        platforms = ", ".join(platform.title() for platform in await people.get_accounts(ctx.db, member.id))
        options.append(build_button(f"{member.name} ({platforms})", Action.REMOVE_MEMBER, circle.id, member.id))
    await ctx.show_menu(
        "Who do you want to remove? Those who joined first are listed first.",
        options,
        build_button("More", Action.LIST_REMOVABLE_MEMBERS, circle.id),
        page,
        CANCEL_BUTTON,
    )


@registry.on_button(Action.REMOVE_MEMBER)
async def remove_circle_member(ctx: HandlerContext, circle_id: int, person_id: int, confirmed: int = 0) -> None:
    async def require_member(db: Db) -> tuple[Circle, Person]:
        circle = await _require_owned_circle(ctx, db, circle_id)
        for member in circle.list_removable(ctx.current_user.id):
            if member.id == person_id:
                return circle, member
        raise ExpiredActionError("They are no longer in that circle.")

    circle, member = await require_member(ctx.db)
    if not confirmed:
        await ctx.replace_message(
            f"Remove {member.name}? The circle gets a new key. If they exported the old one, they can still read what "
            "was sent until now; /retract takes posts down.",
            build_button(f"Yes, remove {member.name}", Action.REMOVE_MEMBER, circle_id, person_id, 1),
            CANCEL_BUTTON,
        )
        return
    key = await generate_key()
    async with ctx.transaction() as db:
        circle, member = await require_member(db)
        await remove_member(
            db, circle, member.id, key, f"{member.name} was removed from", exclude_id=ctx.current_user.id
        )
        await notifications.queue_notification(
            db, member.id, Message(f"{ctx.current_user.name} removed you from {circle.display_name}.")
        )
    await ctx.replace_message(
        f"{member.name} is removed, and the circle has a new key.", build_button("Back", Action.SHOW_CIRCLE, circle_id)
    )


@registry.on_button(Action.LEAVE_CIRCLE)
async def leave_circle(ctx: HandlerContext, circle_id: int, confirmed: int = 0) -> None:
    circle = await ctx.require_circle(circle_id)
    if circle.kind is CircleKind.CONFIGURED:
        raise ExpiredActionError("Only the operator can change that circle, in the configuration.")
    if not confirmed:
        warning = "" if circle.list_removable(ctx.current_user.id) else LAST_MEMBER_WARNING
        await ctx.replace_message(
            f"Leave {circle.get_title(ctx.current_user.id)}? You will no longer be able to open any of its secrets "
            f"here.{warning}",
            build_button("Yes, leave", Action.LEAVE_CIRCLE, circle_id, 1),
            CANCEL_BUTTON,
        )
        return
    key = await generate_key()
    async with ctx.transaction() as db:
        if (current := await circles.get_circle(db, circle_id)) and current.has_member(ctx.current_user.id):
            await remove_member(db, current, ctx.current_user.id, key, f"{ctx.current_user.name} left")
    await ctx.replace_message(f"You have left {circle.get_title(ctx.current_user.id)}.")


@registry.on_button(Action.EXPORT_KEY_FILE)
async def export_key_file(ctx: HandlerContext, circle_id: int, confirmed: int = 0) -> None:
    circle = await ctx.require_circle(circle_id)
    restoration.check_members_confirmed(circle)  # a member who came back with a restore must not get the new key
    if not confirmed:
        await ctx.replace_message(
            "The key file lets the shadowpost command split and recover this circle's secrets on your own computer. "
            f"It opens every one that you can, and {ctx.platform_name} will have seen it.",
            build_button("Yes, export it", Action.EXPORT_KEY_FILE, circle_id, 1),
            CANCEL_BUTTON,
        )
        return
    await ctx.service.topics.reload_topics()
    key, *previous_keys = (await circles.get_person_keys(ctx.db, ctx.current_user.id, circle_id)).values()
    text = KeyFile(key, tuple(old.words for old in previous_keys), bags=ctx.service.topics.library.custom_bags).dumps()
    stem = slugify(circle.get_title(ctx.current_user.id)) or "circle"
    note = "The key file. Export it again whenever the circle's members change."
    if damaged := sorted({bag.name for bag in ctx.service.topics.library.invalid_bags}):
        note += (
            f" It may not open shadows about {format_list(damaged)}: tell the operator that a topic's file is damaged."
        )
    await reveal.send_expiring_message(ctx, Message(note, file=File(f"{stem}.key", text.encode())))
