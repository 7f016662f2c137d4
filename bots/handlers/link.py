"""/link: links one person's Telegram and Discord accounts."""

from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.platforms.base import CommandEvent, Platform, User
from shadowpost.bots.runtime.bot_registry import BotRegistry
from shadowpost.bots.runtime.errors import InvalidCodeError
from shadowpost.bots.services import accounts
from shadowpost.bots.store import Db, invitations, notifications, people
from shadowpost.bots.store.invitations import Invitation
from shadowpost.bots.views import people as people_views
from shadowpost.bots.views.actions import CANCEL_BUTTON, Action
from shadowpost.bots.views.messages import build_button
from shadowpost.common.formatting import format_duration
from shadowpost.config.models import Role

registry = HandlerRegistry(allow_guests=True)

LINK_TIMEOUT_SECONDS = 600


def _format_join_instructions(bots: BotRegistry, code: str, platforms: list[Platform], *roles: Role) -> str:
    """Return a line on how to redeem `code` for each of `platforms` that has a bot with any of `roles`."""
    lines = []
    for platform in platforms:
        for bot in bots.list_bots(platform, *roles)[:1]:
            url = bot.build_invitation_link(code) if bot.name in bots.started else ""
            if code in url:
                lines.append(f"On {platform.title()}, open {url}")
            else:
                install = f"add the app with {url} and then " if url else ""
                lines.append(f"On {platform.title()}, {install}send {bot.username}: /join {code}")
    return "\n".join(lines)


async def send_invitation(ctx: HandlerContext, code: str, advice: str, purpose: str, *roles: Role) -> None:
    """Send `advice`, and then the invitation as a separate message, so that it can be forwarded alone."""
    await ctx.send_message(advice)
    await ctx.send_message(
        f"{ctx.current_user.name} {purpose} on Shadowpost.\n"
        f"{_format_join_instructions(ctx.service.bots, code, list(Platform), *roles)}\n"
        f"This invitation works once, within {format_duration(ctx.service.retention.invitation_seconds)}."
    )


@registry.on_command("link", "Use both your Telegram and your Discord account")
async def handle_link_command(ctx: HandlerContext, _: CommandEvent) -> None:
    if claimant := await invitations.get_link_claimant(ctx.db, ctx.current_user.id):
        await ctx.send_reply(people_views.render_link_request(claimant))
        return
    linked_accounts = await people.get_accounts(ctx.db, ctx.current_user.id)
    unlinked_platforms = [
        p for p in Platform if p not in linked_accounts and ctx.service.bots.list_bots(p, Role.SEND, Role.RECOVER)
    ]
    if not unlinked_platforms:
        unlink_buttons = [
            build_button(f"Unlink {p.title()}", Action.UNLINK_ACCOUNT, p)
            for p in linked_accounts
            if p is not ctx.chat_user.platform
        ]
        await ctx.send_message(
            "Your accounts are linked." if unlink_buttons else f"This bot runs on {ctx.platform_name} only.",
            *unlink_buttons,
        )
        return
    async with ctx.transaction() as db:
        await invitations.revoke_invitations(db, ctx.current_user.id, None)
        code = await invitations.create_invitation(db, ctx.current_user.id, None, LINK_TIMEOUT_SECONDS)
    await ctx.send_message(
        f"To link your other account, do this from it within {format_duration(LINK_TIMEOUT_SECONDS)}.\n"
        f"{_format_join_instructions(ctx.service.bots, code, unlinked_platforms, Role.SEND, Role.RECOVER)}\n"
        "Give this code to nobody. I link no account until you have approved it here."
    )


async def _require_link_invitation(ctx: HandlerContext, db: Db, code: str) -> tuple[Invitation, str]:
    invitation = await invitations.find_invitation(db, code)
    if (
        not invitation
        or not invitation.is_account_link
        or not (inviter := await people.get_person(db, invitation.person_id))
    ):
        raise InvalidCodeError
    await accounts.check_linkable(db, inviter, ctx.chat_user)
    return invitation, f"{inviter.name} on {next(iter(await people.get_accounts(db, inviter.id))).title()}"


async def show_link_confirmation(ctx: HandlerContext, code: str) -> None:
    """Ask for confirmation: a link code looks like an invitation, but gives its creator all the user's circles."""
    _, inviter_label = await _require_link_invitation(ctx, ctx.db, code)
    await ctx.send_message(
        f"This code is not an invitation. It links this account with {inviter_label}, and each can then "
        "open all of the other's secrets. Continue only if you made the code yourself, with /link.",
        build_button("That is me: link them", Action.REQUEST_LINK, code),
        CANCEL_BUTTON,
    )


@registry.on_button(Action.REQUEST_LINK, allow_unauthorized=True)
async def confirm_link(ctx: HandlerContext, code: str) -> None:
    claimant = User(ctx.chat_user.platform, ctx.chat_user.id, ctx.display_name)
    async with ctx.transaction() as db:
        invitation, inviter_label = await _require_link_invitation(ctx, db, code)
        await invitations.set_link_claimant(db, invitation.id, claimant, LINK_TIMEOUT_SECONDS)
        await notifications.queue_notification(db, invitation.person_id, people_views.render_link_request(claimant))
    await ctx.replace_message(
        f"Now approve it as {inviter_label}, within {format_duration(LINK_TIMEOUT_SECONDS)}. If I do not write there, "
        "send /link."
    )


@registry.on_button(Action.APPROVE_LINK)
async def approve_link(ctx: HandlerContext, user_id: str) -> None:
    async with ctx.transaction() as db:
        claimant = await accounts.approve_link(db, ctx.current_user, user_id)
    await ctx.replace_message(f"Linked with {claimant.name} on {claimant.platform.title()}. /link undoes it.")


@registry.on_button(Action.REJECT_LINK)
async def reject_link(ctx: HandlerContext) -> None:
    async with ctx.transaction() as db:
        await invitations.revoke_invitations(db, ctx.current_user.id, None)
    await ctx.replace_message("Your link code no longer works. /link shows whether an account is linked.")


@registry.on_button(Action.UNLINK_ACCOUNT)
async def unlink_account(ctx: HandlerContext, platform: str) -> None:
    async with ctx.transaction() as db:
        for user in (await people.get_accounts(db, ctx.current_user.id)).values():
            if user.platform == platform and user != ctx.chat_user:
                await accounts.unlink_account(db, user)
    await ctx.replace_message(
        "Unlinked. That account can no longer use this bot. This one keeps your circles. They have new keys, so "
        "export them again if you keep key files. Invitations that were not yet used no longer work."
    )
