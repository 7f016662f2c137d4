"""/send: asks for the recipients and the secret, shows a preview, and then posts or exports the shadows."""

import re
from collections.abc import Sequence

from shadowpost.bots.handlers import circle as circle_handlers
from shadowpost.bots.handlers import recover
from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.platforms.base import CommandEvent, File, Form, Message, MessageEvent
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.services import drafts, restoration
from shadowpost.bots.services.drafts import DraftOptions, KeyChangedError
from shadowpost.bots.store import availability, expiry, outgoing, sends, share_groups
from shadowpost.bots.store.circles import CircleKind
from shadowpost.bots.store.expiry import ExpiryType
from shadowpost.bots.store.job_queue import JobType
from shadowpost.bots.store.outgoing import ShadowState
from shadowpost.bots.store.sends import Send, SendState
from shadowpost.bots.views import sends as send_views
from shadowpost.bots.views.messages import build_button, encode_action
from shadowpost.bots.views.send_actions import SendAction
from shadowpost.common.errors import BusyError, InputError
from shadowpost.common.formatting import format_count, format_duration
from shadowpost.config.models import Role
from shadowpost.core.schemes import MAX_SECRET_BYTES, Scheme, validate_split

registry = HandlerRegistry(Role.SEND)

K_AND_N_CHOICES = ((2, 2), (2, 3), (2, 4), (2, 5), (3, 4), (3, 5), (3, 7), (4, 7), (5, 9))
MAX_REPLY_COUNT = 5  # Discord's limit on follow-up messages from an app that is not installed in the server
WRITING_MESSAGE = "Writing the shadows…"


@registry.on_command("send", "Send a secret message", "numbers", is_sensitive=True)
async def handle_send_command(ctx: HandlerContext, command: CommandEvent) -> None:
    k = n = 0
    if match := re.fullmatch(r"([0-9]{1,3})\s*(?:of|/|-of-|out of)\s*([0-9]{1,3})", command.argument.strip().lower()):
        k, n = int(match[1]), int(match[2])
        validate_split(b"?", k, n)
    elif command.argument.strip():
        await ctx.send_message(
            "I take the secret in the next step, not after /send. Only numbers go there, as in /send 3 of 5."
        )
    await show_recipients(ctx, k, n)


@registry.on_button(SendAction.SHOW_RECIPIENTS)
async def show_recipients(ctx: HandlerContext, k: int = 0, n: int = 0, page: int = 0) -> None:
    options = [
        build_button(label, SendAction.ENTER_SECRET, circle.id, k, n)
        for circle, label in (await send_views.get_circle_labels(ctx.db, ctx.current_user.id)).items()
        if circle.kind is not CircleKind.PAIR or circle.list_other_members(ctx.current_user.id)
    ]
    await ctx.show_menu(
        "Who is it for?\n\n"
        f"Who can see it: the people you choose, and also {ctx.platform_name} and this bot's operator, because you "
        "give it to me here. People who read the shadows cannot. For something that no platform may see, use /post.",
        [build_button("One person, by invitation", SendAction.ENTER_SECRET, 0, k, n), *options],
        build_button("More", SendAction.SHOW_RECIPIENTS, k, n),
        page,
    )


@registry.on_button(SendAction.ENTER_SECRET, opens_form=True)
async def open_secret_form(ctx: HandlerContext, circle_id: int, k: int, n: int) -> None:
    if circle_id:
        restoration.check_members_confirmed(await ctx.require_circle(circle_id))
    prompt = f"Your secret message: text, or a file of up to {MAX_SECRET_BYTES // 1024} KiB."
    await ctx.open_form(
        Form(
            encode_action(SendAction.ENTER_SECRET, circle_id, k, n),
            "Send a secret",
            prompt,
            is_multiline=True,
            accepts_file=True,
        )
    )


@registry.on_form(SendAction.ENTER_SECRET, is_sensitive=True)
async def handle_secret_form(
    ctx: HandlerContext, messages: Sequence[MessageEvent], circle_id: int, k: int, n: int
) -> None:
    # A user who left this form pending may now be forwarding shadows to recover.
    is_forwarded = (
        all(message.is_forwarded for message in messages) and Role.RECOVER in ctx.service.bots.roles[ctx.bot.name]
    )
    if is_forwarded and await recover.try_collect_shadows(ctx, messages):
        return
    circle = await ctx.require_circle(circle_id) if circle_id else None
    secret = await extract_secret(ctx, messages)
    check_rate_limit(ctx)
    async with ctx.track_progress(WRITING_MESSAGE) as progress:
        send_id = await ctx.service.drafts.create_draft(
            ctx.current_user.id, circle, secret, DraftOptions(k or None, n or None), progress
        )
    await show_preview(ctx, send_id)


async def extract_secret(
    ctx: HandlerContext, messages: Sequence[MessageEvent], scheme: Scheme = Scheme.COMPACT
) -> bytes:
    """Return the exact bytes of the secret in `messages`. Raise `InputError` if they are ambiguous."""
    file_hint = "Send it as a file, and every byte is kept."
    uploads = [upload for message in messages for upload in message.uploads]
    if not uploads and all(message.is_formatted and not message.text for message in messages):
        raise InputError("I cannot read that kind of message.", "Send the secret as plain text, or as a file.")
    size_bytes = sum(upload.size_bytes for upload in uploads) + sum(
        len(message.text.encode(errors="replace")) for message in messages
    )
    validate_split(bytes(min(size_bytes, MAX_SECRET_BYTES + 1)), 2, 2, scheme=scheme)
    if len(messages) > 1 or len(uploads) > 1:
        raise InputError("That came in several pieces, so I cannot tell exactly what the secret is.", file_hint)
    if uploads and messages[0].text.strip():
        raise InputError("That has both text and a file.", "Give me one or the other.")
    if uploads:
        return await ctx.service.retrier.call_with_retry(uploads[0].read)
    if messages[0].is_formatted:
        raise InputError(
            "Your app turned part of that into formatting, so characters such as * or _ may be lost.", file_hint
        )
    try:
        return messages[0].text.encode()
    except UnicodeEncodeError:
        raise InputError("That text contains half of a character, so it is not valid Unicode.", file_hint) from None


def check_rate_limit(ctx: HandlerContext, noun: str = "secrets") -> None:
    if retry_after := ctx.service.send_limiter.try_acquire(ctx.current_user.id):
        raise BusyError(f"That is too many {noun} for one hour.", f"Try again in {format_duration(retry_after)}.")


@registry.on_button(SendAction.SHOW_PREVIEW)
async def show_preview(ctx: HandlerContext, send_id: int) -> None:
    send = await drafts.require_draft(ctx.db, send_id, ctx.current_user.id)
    text, is_routed = await send_views.render_preview(ctx.db, send, await ctx.require_circle(send.circle_id))
    await ctx.replace_message(
        text,
        *([build_button("Post", SendAction.POST_DRAFT, send_id, send.key_id)] if is_routed else []),
        build_button("Give me the shadows", SendAction.EXPORT_DRAFT, send_id, send.key_id),
        build_button("Rewrite", SendAction.REWRITE_DRAFT, send_id),
        *([] if send.is_presplit else [build_button("Change the numbers", SendAction.CHANGE_K_AND_N, send_id)]),
        build_button("Cancel", SendAction.CANCEL_DRAFT, send_id),
    )


@registry.on_button(SendAction.REWRITE_DRAFT)
async def rewrite_draft(ctx: HandlerContext, send_id: int) -> None:
    send = await drafts.require_draft(ctx.db, send_id, ctx.current_user.id)
    check_rate_limit(ctx)
    async with ctx.track_progress(WRITING_MESSAGE) as progress:
        await ctx.service.drafts.rewrite_draft(send, progress)
    await show_preview(ctx, send_id)


@registry.on_button(SendAction.CHANGE_K_AND_N)
async def change_k_and_n(ctx: HandlerContext, send_id: int, k: int = 0, n: int = 0) -> None:
    send = await drafts.require_draft(ctx.db, send_id, ctx.current_user.id)
    if send.is_presplit:
        raise ExpiredActionError("Those shadows were split on your own computer.", "Choose the numbers there.")
    if not n:
        await ctx.replace_message(
            "With 3 of 5, I write 5 shadows and any 3 bring the secret back, so 2 can be lost. "
            "For other numbers, start with /send 4 of 6, for example.",
            *(build_button(f"{k} of {n}", SendAction.CHANGE_K_AND_N, send_id, k, n) for k, n in K_AND_N_CHOICES),
            build_button("Back", SendAction.SHOW_PREVIEW, send_id),
        )
        return
    check_rate_limit(ctx)
    async with ctx.track_progress(WRITING_MESSAGE) as progress:
        send_id = await ctx.service.drafts.resplit_draft(send, DraftOptions(k, n), progress)
    await show_preview(ctx, send_id)


@registry.on_button(SendAction.CANCEL_DRAFT)
async def cancel_draft(ctx: HandlerContext, send_id: int) -> None:
    async with ctx.transaction() as db:
        await sends.delete_send(db, (await drafts.require_draft(db, send_id, ctx.current_user.id)).id)
    await ctx.replace_message("Cancelled. Nothing was posted, and the shadows are erased.")


async def _confirm_or_rewrite(ctx: HandlerContext, send_id: int, key_id: int, state: SendState) -> Send | None:
    """Confirm the draft and return it.

    If `key_id` is no longer the circle's key, rewrite the draft under the new key, show its preview and return None.
    """
    send = await drafts.require_draft(ctx.db, send_id, ctx.current_user.id)
    try:
        await ctx.service.drafts.confirm_draft(send_id, ctx.current_user.id, key_id, state)
    except KeyChangedError:
        await ctx.send_message("The circle's members have changed, so I am writing it again. Check the new preview.")
        async with ctx.track_progress(WRITING_MESSAGE) as progress:
            await ctx.service.drafts.rewrite_draft(send, progress)
        await show_preview(ctx, send_id)
        return None
    return send


async def _invite_if_seat_open(ctx: HandlerContext, send: Send) -> None:
    if (await ctx.require_circle(send.circle_id)).has_open_seat:
        await circle_handlers.invite_member(ctx, send.circle_id)


@registry.on_button(SendAction.POST_DRAFT)
async def post_draft(ctx: HandlerContext, send_id: int, key_id: int) -> None:
    # The report job edits the message below into the receipt, so it is paused until that message exists.
    with ctx.service.tasks.pause_key((JobType.REPORT, send_id)):
        if not (send := await _confirm_or_rewrite(ctx, send_id, key_id, SendState.POSTING)):
            return
        messages = format_count(send.n * send.set_id.parts, "message")
        message_ref = await ctx.replace_message(
            f"Confirmed. I am posting {messages}, and will show the receipt when that is done."
        )
        async with ctx.transaction() as db:
            await sends.set_receipt(db, send_id, ctx.bot.name, message_ref)
    await _invite_if_seat_open(ctx, send)


@registry.on_button(SendAction.EXPORT_DRAFT)
async def export_draft(ctx: HandlerContext, send_id: int, key_id: int) -> None:
    if send := await _confirm_or_rewrite(ctx, send_id, key_id, SendState.EXPORTED):
        await export_shadows(ctx, send_id)
        await _invite_if_seat_open(ctx, send)


async def require_own_send(ctx: HandlerContext, send_id: int) -> Send:
    send = await sends.get_send(ctx.db, send_id)
    if not send or send.sender_id != ctx.current_user.id or send.state is SendState.DRAFT:
        raise ExpiredActionError("I have no record of that send any more.")
    return send


@registry.on_button(SendAction.EXTEND_RETENTION, allow_guests=True)
async def extend_retention(ctx: HandlerContext, send_id: int) -> None:
    """Restart the lifetimes of an unopened send's record and stored shares."""
    context = ctx.service
    async with ctx.transaction() as db:
        send = await require_own_send(ctx, send_id)
        if not await availability.is_collectable(db, send):
            raise ExpiredActionError("That secret has been opened or retracted, or I no longer hold its shadows.")
        await expiry.set_lifetime(db, ExpiryType.SEND, send.id, context.retention.history_seconds)
        if observed := await share_groups.find_group(db, send.key_id, send.set_id, None):
            await expiry.set_lifetime(db, ExpiryType.SHARE_GROUP, observed.id, context.retention.share_seconds)
    shares_note = (
        f"the shadows that I hold for {format_duration(context.retention.share_seconds)}, and " if observed else ""
    )
    await ctx.send_message(
        f"From now I keep {shares_note}my record of it for {format_duration(context.retention.history_seconds)}. "
        "I will warn you again."
    )


@registry.on_button(SendAction.EXPORT_SHADOWS, allow_guests=True)
async def export_shadows(ctx: HandlerContext, send_id: int) -> None:
    """Give the sender the unposted shadows. Their stored text is erased only after it is delivered."""
    send = await require_own_send(ctx, send_id)
    shadows = [
        shadow
        for shadow in await outgoing.list_shadows(ctx.db, send_id)
        if shadow.state in (ShadowState.UNSENT, ShadowState.FAILED) and shadow.messages
    ]
    if not shadows:
        raise ExpiredActionError("I no longer hold those shadows.")
    texts = [message for shadow in shadows for message in shadow.messages]
    parts_note = f" Each is {send.set_id.parts} messages." if send.set_id.parts > 1 else ""
    await (ctx.replace_message if send.state is SendState.EXPORTED else ctx.send_message)(
        f"Here you have {format_count(len(shadows), 'shadow')} to post or pass on yourself.{parts_note} "
        f"Put each in a different place, word for word. Any {send.k} of {send.n} bring the secret back. "
        "Copy them now: I keep no copy."
    )
    max_reply_count = MAX_REPLY_COUNT - 2 * (await ctx.require_circle(send.circle_id)).has_open_seat
    if len(texts) <= max_reply_count:
        for text in texts:
            await ctx.send_message(text)
    else:
        content = "\n\n".join(f"Shadow {s.number}\n\n" + "\n\n".join(s.messages) for s in shadows) + "\n"
        await ctx.send_reply(
            Message("Each paragraph of this file is one message.", file=File("shadows.txt", content.encode()))
        )
    async with ctx.transaction() as db:
        for shadow in shadows:
            await outgoing.clear_unposted_text(db, shadow.id)
