"""The Collect and Reveal buttons. A secret is shown privately, byte for byte, and deleted after a timeout."""

import unicodedata
from dataclasses import replace

from shadowpost.bots.handlers import inbox
from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.platforms.base import File, Message
from shadowpost.bots.services import share_collection
from shadowpost.bots.services.vaults.submissions import reject_vault_shadows
from shadowpost.bots.store import notifications, share_groups
from shadowpost.bots.views import sends as send_views
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.send_actions import SendAction
from shadowpost.common.formatting import count_utf16_units, format_duration, sanitize_name
from shadowpost.config.models import Role

registry = HandlerRegistry(allow_guests=True)

MAX_VERBATIM_UNITS = 1200
MAX_LISTED_INVALID_SHADOWS = 3


@registry.on_button(SendAction.COLLECT_SHADOWS)
async def collect_shadows(ctx: HandlerContext, send_id: int) -> None:
    """Handle Collect on any bot. A receipt on the sending bot has the button, and the recovery bot lists the result."""
    await inbox.show_entries(ctx, [await inbox.collect_send(ctx, send_id)])


@registry.on_button(SendAction.REVEAL_SECRET, role=Role.RECOVER)
async def reveal_secret(ctx: HandlerContext, group_id: int, in_place: int) -> None:
    stored = await inbox.require_share_group(ctx, ctx.db, group_id)
    recovered = await ctx.service.engine.recover_secret(stored.group.shares)
    name = await send_views.get_secret_name(ctx.db, stored.key_id, stored.group.set_id, ctx.current_user.id)
    lines = [f"Here is {name}."]
    for prefix in stored.group.get_prefixes(recovered.invalid_shares)[:MAX_LISTED_INVALID_SHADOWS]:
        lines.append(f"“{sanitize_name(prefix, 60)}…” does not belong to it, and was left out.")
    # Record the opening first: after a crash the sender may be notified too early, but is always notified.
    async with ctx.transaction() as db:
        await inbox.require_share_group(ctx, db, group_id)
        await reject_vault_shadows(db, stored.group.set_id)
        send = await share_collection.record_opening(db, stored, ctx.current_user)
    await send_expiring_message(ctx, render_secret("\n".join(lines), recovered.secret), in_place=bool(in_place))
    async with ctx.transaction() as db:
        await share_groups.delete_group(db, group_id)
        if send:
            await ctx.service.collector.finish_if_all_opened(db, send)


def render_secret(text: str, secret: bytes) -> Message:
    """Render `secret` as text if no platform or client would trim, reinterpret or hide any of it, else as a file."""
    try:
        secret_text = secret.decode()
    except UnicodeDecodeError:
        return Message(f"{text} It is in the file.", file=File("secret.bin", secret))
    is_plain = all(line.isprintable() and line == line.strip() for line in secret_text.split("\n"))
    has_combining_marks = any(unicodedata.combining(char) for char in secret_text)
    if (
        is_plain
        and not has_combining_marks
        and secret_text == secret_text.strip()
        and "`" not in secret_text
        and count_utf16_units(secret_text) <= MAX_VERBATIM_UNITS
    ):
        return Message(text, verbatim=secret_text)
    return Message(f"{text} It is in the file, because a chat message would alter it.", file=File("secret.txt", secret))


async def send_expiring_message(ctx: HandlerContext, message: Message, *, in_place: bool = True) -> None:
    """Show `message`, and delete it after `limits.reveal_seconds`.

    The deletion is committed before the content is shown, so that a crash cannot leave it in the chat.
    """
    ttl_seconds = ctx.service.limits.reveal_seconds
    message_ref = await (ctx.replace_message if in_place else ctx.send_message)("One moment…")
    async with ctx.transaction() as db:
        deletion_id = await notifications.schedule_deletion(db, ctx.bot.name, message_ref, ttl_seconds)
    delete_button = build_button(
        "Delete now", SendAction.DELETE_MESSAGE, deletion_id, _compute_deletion_tag(ctx, deletion_id)
    )
    text = f"{message.text}\nSave it now: I delete this message in {format_duration(ttl_seconds)}."
    await ctx.edit_message(message_ref, replace(message, text=text, buttons=[delete_button]))


def _compute_deletion_tag(ctx: HandlerContext, deletion_id: int) -> str:
    """Return a MAC that binds `deletion_id` to the user, since a stored deletion has no owner."""
    return ctx.db.master_key.compute_digest(
        "hide", f"{ctx.chat_user.platform} {ctx.chat_user.id} {deletion_id}".encode()
    ).hex()[:16]


@registry.on_button(SendAction.DELETE_MESSAGE, allow_unauthorized=True)
async def expire_message(ctx: HandlerContext, deletion_id: int, tag: str) -> None:
    if tag == _compute_deletion_tag(ctx, deletion_id):
        async with ctx.transaction() as db:
            await notifications.expedite_deletion(db, deletion_id)
