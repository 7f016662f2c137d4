"""/post: posts shadows that a member split on their own computer."""

from collections import Counter
from collections.abc import Sequence

from shadowpost.bots.handlers import recover, send
from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.platforms.base import CommandEvent, Form, MessageEvent
from shadowpost.bots.services import drafts
from shadowpost.bots.services.vaults.submissions import reject_vault_shadows
from shadowpost.bots.store import circles
from shadowpost.bots.store.share_groups import NO_KEY_ID
from shadowpost.bots.views.messages import build_button, encode_action
from shadowpost.bots.views.send_actions import SendAction
from shadowpost.common.errors import InputError
from shadowpost.common.formatting import format_count
from shadowpost.config.models import Role
from shadowpost.core.results import DecodedMessage
from shadowpost.core.share_groups import ShareGroup, group_shares

registry = HandlerRegistry(Role.SEND)

LOCAL_SPLIT_HINT = "Export the circle's key file with /circle, and run: shadowpost split --key-file FILE"


@registry.on_command("post", "Post shadows that you made on your own computer", is_sensitive=True)
async def handle_post_command(ctx: HandlerContext, command: CommandEvent) -> None:
    if command.argument.strip():
        await handle_shadows_form(ctx, [MessageEvent(command.argument)])
        return
    await ctx.send_message(
        f"For a secret that no platform may see, split it on your own computer. {LOCAL_SPLIT_HINT}\n"
        "Then give me only the shadows, and I post them without putting the secret together.",
        build_button("Give the shadows", SendAction.ENTER_SHADOWS),
    )


@registry.on_button(SendAction.ENTER_SHADOWS, opens_form=True)
async def open_shadows_form(ctx: HandlerContext) -> None:
    prompt = "All the shadows of one secret, as text or a file."
    await ctx.open_form(
        Form(encode_action(SendAction.ENTER_SHADOWS), "Post shadows", prompt, is_multiline=True, accepts_file=True)
    )


@registry.on_form(SendAction.ENTER_SHADOWS, is_sensitive=True)
async def handle_shadows_form(ctx: HandlerContext, messages: Sequence[MessageEvent]) -> None:
    text = await recover.extract_message_text(ctx, messages)
    async with ctx.track_progress("Reading the shadows…") as progress:
        scan_result = await ctx.service.scanner.scan_text(text, await recover.get_candidate_keys(ctx, ctx.db))
        group = require_complete_group(scan_result.messages)
        if group.messages[0].key_index == NO_KEY_ID:
            raise InputError(
                "I do not post shadows that have no key, because anybody could read them.", LOCAL_SPLIT_HINT
            )
        await reject_vault_shadows(ctx.db, group.set_id)
        if scan_result.failures:
            raise InputError(
                f"Some of those shadows cannot be read.\n{recover.format_failures(scan_result)}\n",
                "Copy them all again.",
            )
        circle = await circles.find_by_key(ctx.db, group.messages[0].key_index)
        if not circle or circle.key_id != group.messages[0].key_index:
            raise InputError(
                "Those shadows use an earlier key, from before the circle's members changed.", LOCAL_SPLIT_HINT
            )
        if not await ctx.service.routes.list_routes(ctx.db, circle.id, ctx.current_user.id):
            raise InputError(
                f"There is no route for {circle.get_title(ctx.current_user.id)}.",
                "Add one with /route, or post them yourself.",
            )
        await drafts.check_not_posted(ctx.db, circle.key_id, group.set_id)
        send.check_rate_limit(ctx)
        send_id = await ctx.service.drafts.create_draft_from_shadows(
            ctx.current_user.id, circle, group.messages, progress
        )
    await send.show_preview(ctx, send_id)


def require_complete_group(messages: Sequence[DecodedMessage]) -> ShareGroup:
    """Return the only share group in `messages`. Raise `InputError` unless it has at least k shadows, all complete."""
    if not (groups := group_shares(messages)):
        raise InputError("I found no shadows there for any of your circles.", LOCAL_SPLIT_HINT)
    if len(groups) > 1:
        raise InputError(f"Those are shadows of {len(groups)} secrets.", "Give me the shadows of one secret at a time.")
    (group,) = groups
    if len({(share.index, share.part) for share in group.shares}) < len(group.shares):
        raise InputError("Two of those shadows have the same number but differ.", "Split the secret again.")
    for index, part_count in sorted(Counter(share.index for share in group.shares).items()):
        if part_count < group.set_id.parts:
            raise InputError(
                f"Shadow {index} has only {part_count} of its {group.set_id.parts} messages.",
                "Upload them all as a file.",
            )
    if not group.is_recoverable:
        raise InputError(
            f"That is {format_count(group.shadow_count, 'shadow')}, and the secret needs {group.threshold}.",
            "Give me all of them at once.",
        )
    return group
