"""/start and /help."""

from shadowpost.bots.handlers import guests, inbox, join
from shadowpost.bots.handlers.context import HandlerContext, UnauthorizedUserError
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.platforms.base import CommandEvent
from shadowpost.bots.views.actions import HELP_BUTTON, Action
from shadowpost.bots.views.help import HELP_TEXT, INTRO_TEXT
from shadowpost.config.models import Role

registry = HandlerRegistry(allow_guests=True)


@registry.on_command("start", "What this bot does", allow_unauthorized=True)
async def handle_start_command(ctx: HandlerContext, command: CommandEvent) -> None:
    if command.argument.strip():
        await join.handle_join_command(ctx, command)
    elif not ctx.is_authorized:
        raise UnauthorizedUserError
    else:
        await show_welcome(ctx)


@registry.on_button(Action.SHOW_WELCOME)
async def show_welcome(ctx: HandlerContext) -> None:
    await ctx.send_message(f"Hello, {ctx.current_user.name}. {INTRO_TEXT}", *join.build_main_menu(ctx), HELP_BUTTON)
    if Role.RECOVER in ctx.service.bots.roles[ctx.bot.name] and (entries := await inbox.list_entries(ctx)):
        await inbox.show_entries(ctx, entries, next_page=1)


@registry.on_command("help", "How to send and receive", allow_unauthorized=True)
async def handle_help_command(ctx: HandlerContext, _: CommandEvent) -> None:
    await show_help(ctx)


@registry.on_button(Action.SHOW_HELP, allow_unauthorized=True)
async def show_help(ctx: HandlerContext) -> None:
    if not ctx.is_authorized:
        raise UnauthorizedUserError
    if ctx.current_user.is_guest:
        await ctx.send_message(
            f"{HELP_TEXT}\n\n{guests.GUEST_PERMISSIONS_MESSAGE}",
            *join.build_main_menu(ctx),
            guests.REQUEST_PROMOTION_BUTTON,
        )
    else:
        await ctx.send_message(HELP_TEXT, *join.build_main_menu(ctx))


@registry.on_button(Action.CANCEL, allow_unauthorized=True)
async def cancel_action(ctx: HandlerContext) -> None:
    await ctx.clear_pending_form()
    await ctx.replace_message("Cancelled.")
