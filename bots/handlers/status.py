"""/status and /retract."""

from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.handlers.send import require_own_send
from shadowpost.bots.platforms.base import CommandEvent
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.services import rerouting
from shadowpost.bots.store import Db, circles, invitations, outgoing, sends
from shadowpost.bots.store.job_queue import JobType
from shadowpost.bots.store.outgoing import ShadowState, StoredShadow
from shadowpost.bots.store.sends import Send, SendState
from shadowpost.bots.views import sends as send_views
from shadowpost.bots.views.actions import CANCEL_BUTTON
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.send_actions import SendAction
from shadowpost.common.formatting import format_list, format_timestamp
from shadowpost.config.models import Role

registry = HandlerRegistry(Role.SEND, allow_guests=True)  # a demoted sender must still be able to retract

SENDS_PER_PAGE = 5


class ShadowsNotStoredError(ExpiredActionError):
    def __init__(self) -> None:
        super().__init__("I no longer hold those shadows.", "/status shows which shadows are posted.")


@registry.on_command("status", "What you sent, and who opened it")
async def handle_status_command(ctx: HandlerContext, _: CommandEvent) -> None:
    await show_history(ctx)


@registry.on_button(SendAction.SHOW_HISTORY)
async def show_history(ctx: HandlerContext, page: int = 0) -> None:
    own_sends = await sends.list_sent(ctx.db, ctx.current_user.id)
    if len(own_sends) == 1:
        await show_send_status(ctx, own_sends[0].id)
    else:
        await _show_send_list(
            ctx,
            own_sends,
            page,
            SendAction.SHOW_HISTORY,
            "Details",
            SendAction.SHOW_STATUS,
            "You have sent nothing yet. Use /send to send a secret.",
        )


async def _show_send_list(
    ctx: HandlerContext, own_sends: list[Send], page: int, page_action: str, label: str, action: str, empty_text: str
) -> None:
    lines, buttons = [], []
    page_sends = list(enumerate(own_sends, 1))[page * SENDS_PER_PAGE :][:SENDS_PER_PAGE]
    posts = [post for _, send in page_sends for post in await outgoing.list_posts(ctx.db, send.id)]
    statuses = await ctx.service.posts.check_posts(posts)
    for number, send in page_sends:
        title = await send_views.get_send_title(ctx.db, send, ctx.current_user.id)
        headline = send_views.format_headline(
            send, await outgoing.list_shadows(ctx.db, send.id), title, posts, statuses
        )
        names = [name for name, _ in (await sends.get_openings(ctx.db, send.id)).values()]
        opened_note = f"Opened by {format_list(names)}." if names else "Not opened here yet."
        lines.append(f"({number}) {format_timestamp(send.created_at)}. {headline} {opened_note}")
        buttons.append(build_button(f"{label} {number}", action, send.id))
    if len(own_sends) > (page + 1) * SENDS_PER_PAGE:
        buttons.append(build_button("Older", page_action, page + 1))
    await ctx.replace_message("\n\n".join(lines) or empty_text, *buttons)


@registry.on_button(SendAction.SHOW_STATUS)
async def show_send_status(ctx: HandlerContext, send_id: int) -> None:
    send = await require_own_send(ctx, send_id)
    statuses = await ctx.service.posts.check_posts(await outgoing.list_posts(ctx.db, send_id))
    message = await send_views.render_send_status(ctx.db, send, statuses)
    await ctx.send_message(message.text, *message.buttons)


@registry.on_button(SendAction.RESUME_SEND, allow_guests=False)
async def resume_send(ctx: HandlerContext, send_id: int) -> None:
    await require_own_send(ctx, send_id)
    with ctx.service.tasks.pause_key((JobType.REPORT, send_id)):
        async with ctx.transaction() as db:
            if not await sends.resume_send(db, send_id):
                raise ShadowsNotStoredError
        message_ref = await ctx.replace_message("I am trying the rest again.")
        async with ctx.transaction() as db:
            await sends.set_receipt(db, send_id, ctx.bot.name, message_ref)


async def _list_failed_shadows(db: Db, send_id: int) -> list[StoredShadow]:
    shadows = await outgoing.list_shadows(db, send_id)
    return [shadow for shadow in shadows if shadow.state is ShadowState.FAILED and shadow.messages]


@registry.on_button(SendAction.SHOW_ROUTE_CHOICES, allow_guests=False)
async def show_route_choices(ctx: HandlerContext, send_id: int, page: int = 0) -> None:
    send = await require_own_send(ctx, send_id)
    if not (failed := await _list_failed_shadows(ctx.db, send_id)):
        raise ShadowsNotStoredError
    shadow = failed[0]
    choices = await rerouting.list_route_choices(
        ctx.service.routes, ctx.db, send, await outgoing.list_shadows(ctx.db, send_id)
    )
    lines = [f"Shadow {shadow.number} was not posted, because {shadow.cause}."]
    if choices:
        lines.append("Choose a channel for it, and I will write it again for that channel's topic.")
    else:
        lines.append("There is no other route, and I do not reword it for a channel that refused it. /route adds one.")
    if sufficient_titles := [route.title for route, shadow_count in choices.items() if shadow_count + 1 >= send.k]:
        lines.append(f"Each of these channels would then hold enough by itself: {format_list(sufficient_titles)}.")
    options = [
        build_button(
            f"{route.title} ({route.channel.platform.title()})",
            SendAction.REROUTE_SHADOW,
            send_id,
            shadow.id,
            route.channel_id,
        )
        for route in choices
    ]
    export_button = build_button("Give me the rest", SendAction.EXPORT_SHADOWS, send_id)
    await ctx.show_menu(
        "\n".join(lines), options, build_button("More", SendAction.SHOW_ROUTE_CHOICES, send_id), page, export_button
    )


@registry.on_button(SendAction.REROUTE_SHADOW, allow_guests=False)
async def reroute_shadow(ctx: HandlerContext, send_id: int, shadow_id: int, channel_id: int) -> None:
    send = await require_own_send(ctx, send_id)
    with ctx.service.tasks.pause_key((JobType.REPORT, send_id)):
        async with ctx.transaction() as db:
            failed = {shadow.id: shadow for shadow in await _list_failed_shadows(db, send_id)}
            if not (shadow := failed.get(shadow_id)):
                raise ExpiredActionError(
                    "That shadow no longer waits for a route.", "/status shows which shadows are posted."
                )
            choices = await rerouting.list_route_choices(
                ctx.service.routes, db, send, await outgoing.list_shadows(db, send_id)
            )
            if not (route := next((route for route in choices if route.channel_id == channel_id), None)):
                raise ExpiredActionError("That route is no longer available.", "/status lets you choose another.")
            await outgoing.reroute_shadow(db, shadow, route)
            await sends.mark_posting(db, send_id)
        message_ref = await ctx.replace_message(f"I am posting shadow {shadow.number} in {route.title}.")
        async with ctx.transaction() as db:
            await sends.set_receipt(db, send_id, ctx.bot.name, message_ref)


@registry.on_command("retract", "Take a send down")
async def handle_retract_command(ctx: HandlerContext, _: CommandEvent) -> None:
    await show_retractable_sends(ctx)


@registry.on_button(SendAction.SHOW_RETRACTABLE)
async def show_retractable_sends(ctx: HandlerContext, page: int = 0) -> None:
    own_sends = await sends.list_sent(ctx.db, ctx.current_user.id)
    own_sends = [
        send
        for send in own_sends
        if send.state is not SendState.RETRACTED or await outgoing.list_posts(ctx.db, send.id)
    ]
    await _show_send_list(
        ctx,
        own_sends,
        page,
        SendAction.SHOW_RETRACTABLE,
        "Retract",
        SendAction.RETRACT_SEND,
        "You have nothing to retract.",
    )


@registry.on_button(SendAction.RETRACT_SEND)
async def retract_send(ctx: HandlerContext, send_id: int, confirmed: int = 0) -> None:
    send = await require_own_send(ctx, send_id)
    if not confirmed:
        await ctx.send_message(
            f"Retract the {await send_views.describe_secret(ctx.db, send)}? I stop "
            "posting it, delete its posts and erase what I hold. I cannot delete copies that people made.",
            build_button("Yes, retract it", SendAction.RETRACT_SEND, send_id, 1),
            CANCEL_BUTTON,
        )
        return
    async with ctx.transaction() as db:
        await sends.retract_send(db, send)
        has_open_seat = (circle := await circles.get_circle(db, send.circle_id)) is not None and circle.has_open_seat
        if has_open_seat:
            await invitations.revoke_invitations(db, ctx.current_user.id, send.circle_id)
    ctx.progress_ref = await ctx.replace_message("Deleting the posts…")
    removals = await ctx.service.posts.remove_posts(send_id)
    message = await send_views.render_retraction(ctx.db, send, removals, has_revoked_invitation=has_open_seat)
    await ctx.replace_message(message.text, *message.buttons)
