"""/inbox: lists the user's secrets, and how many shadows of each are collected."""

from collections.abc import Sequence
from dataclasses import replace

from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.platforms.base import Button, CommandEvent
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.services import share_collection
from shadowpost.bots.store import Db, availability, sends, share_groups
from shadowpost.bots.store.sends import Send
from shadowpost.bots.store.share_groups import StoredShareGroup
from shadowpost.bots.views import sends as send_views
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.send_actions import SendAction
from shadowpost.common.formatting import format_count, format_duration
from shadowpost.config.models import Role

registry = HandlerRegistry(Role.RECOVER, allow_guests=True)

SECRETS_PER_PAGE = 8
FETCHING_MESSAGE = "Fetching the shadows…"
KEYLESS_RECOVERY_BUTTON = build_button("Recover without a key", SendAction.RECOVER_KEYLESS)

type InboxEntry = StoredShareGroup | Send
"""A share group of the user, or a send that they can collect."""


@registry.on_command("inbox", "Secrets waiting for you")
async def handle_inbox_command(ctx: HandlerContext, _: CommandEvent) -> None:
    await show_inbox(ctx)


@registry.on_button(SendAction.SHOW_INBOX)
async def show_inbox(ctx: HandlerContext, page: int = 0) -> None:
    if entries := (await list_entries(ctx))[page * SECRETS_PER_PAGE :]:
        await show_entries(ctx, entries, next_page=page + 1)
    else:
        await ctx.send_message(
            "Nothing is waiting for you. If you have shadows, forward or paste them here.", KEYLESS_RECOVERY_BUTTON
        )


async def list_entries(ctx: HandlerContext) -> list[InboxEntry]:
    """List the user's share groups, followed by the sends that they can collect."""
    own_groups = await share_groups.list_for_person(ctx.db, ctx.current_user.id)
    listed = {(stored.key_id, stored.group.set_id) for stored in own_groups}
    entries: list[InboxEntry] = [*own_groups]
    for send in await sends.list_received(ctx.db, ctx.current_user.id):
        if (
            (send.key_id, send.set_id) not in listed
            and await ctx.service.collector.is_unread(ctx.db, send, ctx.current_user.id)
            and await availability.has_enough_shadows(ctx.db, send)
        ):
            listed.add((send.key_id, send.set_id))
            entries.append(send)
    return entries


async def require_share_group(ctx: HandlerContext, db: Db, group_id: int) -> StoredShareGroup:
    for stored in await share_groups.list_for_person(db, ctx.current_user.id, group_id):
        return stored
    raise ExpiredActionError(
        "I no longer hold those shadows: the secret was opened or retracted, or they expired.",
        "/inbox shows what I can still collect, and you can forward or paste them here.",
    )


async def collect_send(ctx: HandlerContext, send_id: int) -> StoredShareGroup:
    """Return the user's share group of the send, after fetching the shadows that it lacks."""
    person = ctx.current_user
    send = await ctx.service.collector.require_collectable_send(ctx.db, send_id, person.id)
    decoded = await share_collection.get_stored_messages(ctx.db, send, person.id)
    if share_collection.count_shadows(decoded) < send.k:
        ctx.progress_ref = await ctx.send_message(FETCHING_MESSAGE)
        async with ctx.track_progress(FETCHING_MESSAGE):
            decoded = await ctx.service.collector.fetch_missing_shadows(send, person, decoded)
    return await ctx.service.collector.save_collected(send, person.id, decoded)


@registry.on_button(SendAction.DISCARD_SHARES)
async def discard_shares(ctx: HandlerContext, group_id: int) -> None:
    async with ctx.transaction() as db:
        await share_groups.delete_group(db, (await require_share_group(ctx, db, group_id)).id)
    await ctx.send_message("I have erased the shadows that you brought of that secret.")


async def show_entries(
    ctx: HandlerContext, entries: Sequence[InboxEntry], *, note: str = "", next_page: int = 0
) -> None:
    """Show one page of `entries`.

    The More button opens page `next_page` of the inbox. Pass 0 if `entries` are not in the order of `list_entries`.
    """
    has_multiple = len(entries) > 1
    lines = [f"There are {len(entries)} secrets here. Choose one."] if has_multiple else []
    buttons: list[Button] = []
    for number, item in enumerate(entries[:SECRETS_PER_PAGE], 1):
        line, choices = await _render_entry(ctx, item, is_only_entry=not has_multiple)
        lines.append(f"({number}) {line}" if has_multiple else line)
        buttons += [replace(choice, label=f"{choice.label} {number}") if has_multiple else choice for choice in choices]
    if len(entries) > SECRETS_PER_PAGE:
        buttons.append(build_button("More", SendAction.SHOW_INBOX, next_page))
    if any(isinstance(item, StoredShareGroup) and item.group.is_recoverable for item in entries):
        lines.append(
            f"Reveal shows it here for {format_duration(ctx.service.limits.reveal_seconds)}. {ctx.platform_name} and "
            f"this bot's operator can see it then{', and the sender is told' * any(item.key_id for item in entries)}."
        )
    await ctx.respond("\n".join([*lines, note]), *buttons)


async def _render_entry(ctx: HandlerContext, entry: InboxEntry, *, is_only_entry: bool) -> tuple[str, list[Button]]:
    if isinstance(entry, Send):
        name = await send_views.get_secret_name(ctx.db, entry.key_id, entry.set_id, ctx.current_user.id)
        return f"There is {name}. Collect looks for its shadows.", [send_views.build_collect_button(entry)]
    group = entry.group
    name = await send_views.get_secret_name(ctx.db, entry.key_id, group.set_id, ctx.current_user.id)
    line = f"{min(group.shadow_count, group.threshold)} of {group.threshold} shadows of {name}."
    if group.is_recoverable:
        return f"{line} That is enough.", [
            build_button("Reveal", SendAction.REVEAL_SECRET, entry.id, int(is_only_entry))
        ]
    if (parts := group.set_id.parts) > 1:
        line += f" Each shadow is {parts} messages, and I have {format_count(len(group.messages), 'message')}."
    line += f" Forward or paste {group.threshold - group.shadow_count} more."
    buttons = [build_button("Discard", SendAction.DISCARD_SHARES, entry.id)]
    send = await sends.find_by_set_id(ctx.db, entry.key_id, group.set_id)
    if (
        send
        and await ctx.service.collector.can_collect(ctx.db, send, ctx.current_user.id)
        and await availability.has_enough_shadows(ctx.db, send, group.shares)
    ):
        return f"{line} Or I can collect the rest from the routes.", [send_views.build_collect_button(send), *buttons]
    return line, buttons
