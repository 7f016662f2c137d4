"""/route: a channel's admin opts it in or out, and sets its topic."""

from functools import partial

from shadowpost.bots.handlers.context import HandlerContext, UnauthorizedUserError
from shadowpost.bots.handlers.guests import GuestNotAllowedError
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.platforms.base import (
    Channel,
    ChannelInfo,
    ChatMigratedError,
    CommandEvent,
    PermanentError,
    PlatformAdapter,
)
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.store import people, routes
from shadowpost.bots.store.routes import OptInScope, StoredChannel
from shadowpost.bots.views import sends as send_views
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.routes import format_carrier_summary
from shadowpost.bots.views.send_actions import SendAction
from shadowpost.common.errors import InputError
from shadowpost.common.formatting import format_count, format_list, sanitize_name
from shadowpost.config.models import Role

registry = HandlerRegistry(Role.SEND)

SAMPLE_CHARS = 20_000
ROUTE_DESCRIPTION = "A route is a channel where I may post shadows."


@registry.on_command("route", "Let me post in a channel that you run", allow_unauthorized=True)
async def handle_route_command(ctx: HandlerContext, _: CommandEvent) -> None:
    if not ctx.responder.channel:
        await _prompt_for_channel(ctx)
        return
    channel = ctx.responder.channel
    stored_channel = await routes.find_channel(ctx.db, channel)
    opt_ins = stored_channel and await routes.list_opt_ins(ctx.db, stored_channel.id)
    if not ctx.is_authorized or ctx.current_user.is_guest:
        # Any admin of the channel may opt it out, even one who is not an authorized user.
        if not stored_channel or not opt_ins:
            raise GuestNotAllowedError if ctx.is_authorized else UnauthorizedUserError
        await _require_channel_admin(ctx, channel)
        await ctx.send_message(
            f"I may post in {stored_channel.title}.", build_button("Opt out", SendAction.OPT_OUT, stored_channel.id)
        )
        return
    bot = await _require_channel_admin(ctx, channel)
    info = await _get_channel_info(ctx, bot, channel)
    await ctx.service.topics.reload_topics()
    topic, note = stored_channel.topic if stored_channel and opt_ins else "", ""
    if not topic and (
        matches := ctx.service.topics.library.match_topics(
            info.recent_text[-SAMPLE_CHARS:], name=info.title, description=info.description
        )
    ):
        topic = matches[0].bag.name
        note = f"I suggest this topic because of these words: {format_list(matches[0].words[:3])}."
    async with ctx.transaction() as db:
        channel_id = await routes.upsert_channel(db, channel, sanitize_name(info.title) or "a channel", topic)
    if opt_ins:
        await ctx.service.carriers.provision_carriers(bot, await _require_channel(ctx, channel_id))
    await _show_channel_settings(ctx, await _require_channel(ctx, channel_id), note)


async def _prompt_for_channel(ctx: HandlerContext) -> None:
    if ctx.current_user.is_guest:
        raise GuestNotAllowedError
    if own_channels := await routes.list_opted_in_channels(ctx.db, ctx.current_user.id):
        await show_channels(ctx)
    text = f"{ROUTE_DESCRIPTION} Add me to a group or channel that you manage"
    if not await ctx.responder.open_channel_picker(
        f"{text}, then choose it below. For a forum topic, run /route in that topic."
    ):
        await ctx.send_message(
            f"{text}, and run /route {'in any other' if own_channels else 'there'}.{_format_install_hint(ctx)}"
        )


def _format_install_hint(ctx: HandlerContext) -> str:
    return f" This link adds me to a server: {ctx.bot.install_url}" if ctx.bot.install_url else ""


@registry.on_button(SendAction.SHOW_CHANNELS)
async def show_channels(ctx: HandlerContext, page: int = 0) -> None:
    options = [
        build_button(stored_channel.title, SendAction.SHOW_CHANNEL, stored_channel.id)
        for stored_channel in await routes.list_opted_in_channels(ctx.db, ctx.current_user.id)
    ]
    await ctx.show_menu(
        "The channels that you opted in:", options, build_button("More", SendAction.SHOW_CHANNELS), page
    )


async def _require_channel(ctx: HandlerContext, channel_id: int) -> StoredChannel:
    if not (stored_channel := await routes.get_channel(ctx.db, channel_id)):
        raise ExpiredActionError("That button has expired.", "Run /route again.")
    return stored_channel


async def _require_channel_admin(ctx: HandlerContext, channel: Channel) -> PlatformAdapter:
    """Return a bot that confirms that the user is currently an admin of `channel`, or raise `ExpiredActionError`."""
    users = (
        await people.get_accounts(ctx.db, ctx.registered_user.id)
        if ctx.registered_user
        else {ctx.chat_user.platform: ctx.chat_user}
    )
    bots = ctx.service.bots.list_bots(channel.platform, Role.SEND, Role.RECOVER, Role.CARRY)
    last_error: Exception = ExpiredActionError(
        "I cannot see that channel.", f"Add me to it first.{_format_install_hint(ctx)}"
    )
    for bot in sorted(bots, key=lambda bot: bot is not ctx.bot):
        if bot.name in ctx.service.bots.started and (user := users.get(channel.platform)):
            try:
                permissions = await ctx.service.retrier.call_with_retry(partial(bot.get_permissions, channel, user.id))
            except PermanentError:
                continue
            except ChatMigratedError as migration:
                async with ctx.transaction() as db:
                    await routes.migrate_chat(db, channel.platform, channel.id, migration.new_id)
                raise ExpiredActionError("That group has become a supergroup.", "Run /route there again.") from None
            if permissions.is_admin:
                return bot
            last_error = ExpiredActionError("Only an admin of that channel can do that.")
    raise last_error


async def _get_channel_info(ctx: HandlerContext, bot: PlatformAdapter, channel: Channel) -> ChannelInfo:
    try:
        info = await ctx.service.retrier.call_with_retry(partial(bot.get_channel_info, channel))
    except PermanentError:
        raise InputError("I cannot see that channel.", f"Add me to it first.{_format_install_hint(ctx)}") from None
    if info.is_protected:
        raise InputError("That channel forbids forwarding and copying, so shadows could not be recovered from it.")
    return info


@registry.on_button(SendAction.SHOW_CHANNEL)
async def show_channel(ctx: HandlerContext, channel_id: int, page: int = 0) -> None:
    stored_channel = await _require_channel(ctx, channel_id)
    # A user can withdraw their own opt-in even if the channel is deleted or they are no longer its admin.
    if all(opt_in.person_id != ctx.current_user.id for opt_in in await routes.list_opt_ins(ctx.db, channel_id)):
        await _require_channel_admin(ctx, stored_channel.channel)
    await _show_channel_settings(ctx, stored_channel, page=page)


async def _show_channel_settings(
    ctx: HandlerContext, stored_channel: StoredChannel, note: str = "", page: int = 0
) -> None:
    if not stored_channel.topic:
        text = f"Nothing in {stored_channel.title} suggests a topic. Choose what my posts there are about."
        await _show_topic_menu(ctx, stored_channel, text, 0)
        return
    opt_ins = await routes.list_opt_ins(ctx.db, stored_channel.id)
    labels = await send_views.get_circle_labels(ctx.db, ctx.current_user.id)
    targets = [(label, OptInScope.CIRCLE, circle.id) for circle, label in labels.items()]
    targets = [("everything you send", OptInScope.OWN, 0), *targets]
    if ctx.current_user.is_operator or any(opt_in.scope is OptInScope.ALL for opt_in in opt_ins):
        targets.insert(0, ("all circles", OptInScope.ALL, 0))
    active_labels, options, others = [], [], list(opt_ins)
    for name, scope, circle_id in targets:
        matching = [
            opt_in
            for opt_in in opt_ins
            if (opt_in.scope, opt_in.circle_id or 0) == (scope, circle_id)
            and (scope is not OptInScope.OWN or opt_in.person_id == ctx.current_user.id)
        ]
        others = [opt_in for opt_in in others if opt_in not in matching]
        active_labels += [name] if matching else []
        stop_button = matching and build_button(
            f"Stop for {name}", SendAction.WITHDRAW_OPT_IN, stored_channel.id, matching[0].id
        )
        options.append(
            stop_button or build_button(f"Opt in for {name}", SendAction.OPT_IN, stored_channel.id, scope, circle_id)
        )
    if others:
        active_labels.append(format_count(len(others), "other circle"))
    lines = [f"{stored_channel.title}: the topic is {stored_channel.topic}.", note]
    if active_labels:
        bots = ctx.service.bots.list_bots(stored_channel.channel.platform, Role.CARRY)
        running_bots = [bot for bot in bots if bot.name in ctx.service.bots.started]
        summary = await format_carrier_summary(ctx.db, stored_channel, running_bots)
        lines.append(f"It is a route for {format_list(active_labels)}, with {summary}")
    else:
        lines.append(
            "If you opt in, I will post ordinary-looking messages on that topic there, and look for shadows in it."
        )
    fixed_buttons = [
        build_button("Change the topic", SendAction.SHOW_TOPICS, stored_channel.id),
        *([build_button("Opt out", SendAction.OPT_OUT, stored_channel.id)] if opt_ins else []),
    ]
    more_button = build_button("More", SendAction.SHOW_CHANNEL, stored_channel.id)
    await ctx.show_menu("\n".join(filter(None, lines)), options, more_button, page, *fixed_buttons)


@registry.on_button(SendAction.SHOW_TOPICS)
async def show_topics(ctx: HandlerContext, channel_id: int, page: int = 0) -> None:
    stored_channel = await _require_channel(ctx, channel_id)
    await _require_channel_admin(ctx, stored_channel.channel)
    await _show_topic_menu(ctx, stored_channel, f"What should my posts in {stored_channel.title} be about?", page)


async def _show_topic_menu(ctx: HandlerContext, stored_channel: StoredChannel, text: str, page: int) -> None:
    options = [
        build_button(bag.name, SendAction.SET_TOPIC, stored_channel.id, bag.name)
        for bag in ctx.service.topics.library.topics
    ]
    await ctx.show_menu(text, options, build_button("More topics", SendAction.SHOW_TOPICS, stored_channel.id), page)


@registry.on_button(SendAction.SET_TOPIC)
async def set_topic(ctx: HandlerContext, channel_id: int, topic: str) -> None:
    stored_channel = await _require_channel(ctx, channel_id)
    await _require_channel_admin(ctx, stored_channel.channel)
    if stored_channel.is_configured:
        raise InputError("That channel's topic is set in the operator's configuration.")
    async with ctx.transaction() as db:
        await routes.set_topic(db, channel_id, ctx.service.topics.library.get_bag(topic).name)
    await _show_channel_settings(ctx, await _require_channel(ctx, channel_id))


@registry.on_button(SendAction.OPT_IN)
async def opt_in_channel(ctx: HandlerContext, channel_id: int, scope: str, circle_id: int) -> None:
    stored_channel = await _require_channel(ctx, channel_id)
    if (
        scope not in list(OptInScope)
        or not stored_channel.topic
        or (scope == OptInScope.ALL and not ctx.current_user.is_operator)
    ):
        raise ExpiredActionError("You cannot offer the channel for that.")
    circle = await ctx.require_circle(circle_id) if scope == OptInScope.CIRCLE else None
    bot = await _require_channel_admin(ctx, stored_channel.channel)
    await _get_channel_info(ctx, bot, stored_channel.channel)
    opt_in = OptInScope(scope), circle.id if circle else None, ctx.current_user.id
    await ctx.service.carriers.provision_carriers(bot, stored_channel, opt_in)
    await _show_channel_settings(ctx, stored_channel, "Opted in.")


@registry.on_button(SendAction.WITHDRAW_OPT_IN)
async def withdraw_opt_in(ctx: HandlerContext, channel_id: int, opt_in_id: int) -> None:
    stored_channel = await _require_channel(ctx, channel_id)
    if all(
        (opt_in.id, opt_in.person_id) != (opt_in_id, ctx.current_user.id)
        for opt_in in await routes.list_opt_ins(ctx.db, channel_id)
    ):
        await _require_channel_admin(ctx, stored_channel.channel)
    async with ctx.transaction() as db:
        await routes.delete_opt_ins(db, channel_id, opt_in_id)
    await _show_channel_settings(ctx, stored_channel)


@registry.on_button(SendAction.OPT_OUT, allow_unauthorized=True)
async def opt_out_channel(ctx: HandlerContext, channel_id: int) -> None:
    stored_channel = await _require_channel(ctx, channel_id)
    if {opt_in.person_id for opt_in in await routes.list_opt_ins(ctx.db, channel_id)} != {
        ctx.registered_user.id if ctx.registered_user else 0
    }:
        await _require_channel_admin(ctx, stored_channel.channel)
    async with ctx.transaction() as db:
        await routes.delete_opt_ins(db, channel_id)
    await ctx.replace_message(
        f"Opted out. I will not post in {stored_channel.title} again or look for shadows there. Earlier posts stay."
    )
