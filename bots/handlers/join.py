"""/join: redeems the claim code, an invitation code or an account link code."""

from hmac import compare_digest

from shadowpost.bots.handlers import inbox, link, send
from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.handlers.vault import accepting
from shadowpost.bots.platforms.base import Button, CommandEvent
from shadowpost.bots.runtime.errors import InvalidCodeError
from shadowpost.bots.runtime.keys import generate_key
from shadowpost.bots.services import drafts, membership
from shadowpost.bots.services.share_collection import CollectError
from shadowpost.bots.store import circles, invitations, people, sends
from shadowpost.bots.store.circles import CircleKind
from shadowpost.bots.store.sends import Send
from shadowpost.bots.views.actions import HELP_BUTTON, Action
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.send_actions import SendAction
from shadowpost.bots.views.vault_actions import VaultAction
from shadowpost.common.errors import InputError
from shadowpost.config.models import Role

registry = HandlerRegistry(allow_guests=True)

TEST_CIRCLE_NAME = "Just me"
TEST_SECRET = "Shadowpost works"


def build_main_menu(ctx: HandlerContext) -> list[Button]:
    roles = ctx.service.bots.roles[ctx.bot.name]
    send_buttons = (
        [build_button("Send a secret", SendAction.SHOW_RECIPIENTS)]
        if Role.SEND in roles and not ctx.current_user.is_guest
        else []
    )
    inbox_buttons = [build_button("Inbox", SendAction.SHOW_INBOX)] if Role.RECOVER in roles else []
    return [
        *send_buttons,
        *inbox_buttons,
        build_button("Circles", Action.LIST_CIRCLES),
        build_button("Vaults", VaultAction.LIST_VAULTS),
    ]


@registry.on_command("join", "Use an invitation code", "code", allow_unauthorized=True)
async def handle_join_command(ctx: HandlerContext, command: CommandEvent) -> None:
    if not command.argument.strip():
        raise InputError("Add the code from your invitation, like this: /join CODE")
    if not (code := invitations.extract_code(command.argument)):
        code_length = invitations.CODE_CHARS
        raise InputError(f"That is not a code: a code has {code_length} letters and digits.", "Copy it again.")
    await redeem_code(ctx, code)


def _is_claim_code(ctx: HandlerContext, code: str) -> bool:
    return bool(code) and compare_digest(code, ctx.service.claim_code.value or "")


async def is_valid_code(ctx: HandlerContext, text: str) -> bool:
    """Return whether `text` contains a redeemable code. Users paste codes and whole invitations without /join."""
    code = invitations.extract_code(text)
    return _is_claim_code(ctx, code) or bool(code and await invitations.find_invitation(ctx.db, code))


async def redeem_code(ctx: HandlerContext, code: str) -> None:
    if _is_claim_code(ctx, code):
        await _claim_operator_role(ctx)
    elif not (invitation := await invitations.find_invitation(ctx.db, code)):
        raise InvalidCodeError
    elif invitation.is_account_link:
        await link.show_link_confirmation(ctx, code)
    elif invitation.vault_id:
        await accepting.show_invitation(ctx, code)
    else:
        await _accept_circle_invitation(ctx, code)


async def _claim_operator_role(ctx: HandlerContext) -> None:
    async with ctx.transaction() as db:
        if await people.get_operator(db):
            raise InvalidCodeError
        ctx.registered_user = await people.authorize_account(db, ctx.chat_user, ctx.display_name, as_operator=True)
    ctx.service.claim_code.value = None
    text = "You are now this bot's operator. Everybody else needs an invitation."
    if Role.SEND not in ctx.service.bots.roles[ctx.bot.name]:
        await ctx.send_message(text, *build_main_menu(ctx), HELP_BUTTON)
        return
    await ctx.send_message(
        f"{text}\nI am writing a test secret to you alone. Take its shadows and give two of them back to me, or post "
        "them and press Open it myself. To let me post, run /route in a channel that you manage, then Test again.",
        *build_main_menu(ctx),
        build_button("Test again", Action.SEND_TEST_SECRET),
        HELP_BUTTON,
    )
    await send_test_secret(ctx)


@registry.on_button(Action.SEND_TEST_SECRET, role=Role.SEND, allow_guests=False)
async def send_test_secret(ctx: HandlerContext) -> None:
    """Preview a draft of `TEST_SECRET` for a circle whose only member is the user."""
    send.check_rate_limit(ctx)
    key = await generate_key()
    async with ctx.transaction() as db:
        own_circles = await circles.list_for_person(db, ctx.current_user.id)
        test_circle_ids = [
            circle.id
            for circle in own_circles
            if circle.name == TEST_CIRCLE_NAME and not circle.list_other_members(ctx.current_user.id)
        ]
        circle_id = (
            test_circle_ids[0]
            if test_circle_ids
            else await circles.create_circle(db, TEST_CIRCLE_NAME, CircleKind.GROUP, ctx.current_user.id, key)
        )
    circle, secret = await ctx.require_circle(circle_id), TEST_SECRET.encode()
    # Send a new progress message, so that the welcome message is not replaced.
    ctx.progress_ref = await ctx.send_message(send.WRITING_MESSAGE)
    async with ctx.track_progress(send.WRITING_MESSAGE) as progress:
        send_id = await ctx.service.drafts.create_draft(
            ctx.current_user.id, circle, secret, drafts.DraftOptions(), progress
        )
    await send.show_preview(ctx, send_id)


async def _accept_circle_invitation(ctx: HandlerContext, code: str) -> None:
    key = await generate_key()
    async with ctx.transaction() as db:
        circle, person = await membership.accept_invitation(db, code, ctx.chat_user, ctx.display_name, key)
    ctx.registered_user = person
    if circle.kind is not CircleKind.PAIR:
        text = f"You have joined {circle.name}. You can open the secrets sent to it from now on."
        await ctx.send_message(text, *build_main_menu(ctx), HELP_BUTTON)
        return
    await ctx.send_message(
        f"You have joined {circle.get_title(person.id)} in a circle of two. /help says what I can do."
    )
    # A pair's invitation comes with a secret, so collect it at once.
    keys = await circles.get_person_keys(ctx.db, person.id, circle.id)
    if ready_sends := [
        entry for entry in await inbox.list_entries(ctx) if isinstance(entry, Send) and entry.key_id in keys
    ]:
        try:
            await inbox.show_entries(ctx, [await inbox.collect_send(ctx, ready_send.id) for ready_send in ready_sends])
        except CollectError as error:  # the code is used up, so the retry must be another action
            await ctx.respond(f"{error.message} {error.hint}", build_button("Inbox", SendAction.SHOW_INBOX))
        return
    hint = "Otherwise I will tell you when they have been posted."
    if await sends.is_retention_expired(ctx.db, circle.id):
        hint = f"I no longer hold any. Ask {circle.get_title(person.id)} to forward the posts, or to send it again."
    await ctx.send_message(f"If you were given shadows, forward or paste them here. {hint}")
