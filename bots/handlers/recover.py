"""Scans the shadows that a user submits: forwarded, pasted, linked, uploaded or chosen from a message's menu."""

import asyncio
import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from shadowpost.bots.handlers import inbox, unsolicited_cards
from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.platforms.base import ChatError, MessageEvent, PermanentError, Platform, PlatformAdapter, User
from shadowpost.bots.store import Db, circles, people, share_groups, vaults
from shadowpost.bots.store.circles import KeysById
from shadowpost.client import text_extraction
from shadowpost.client.engine_protocol import validate_text
from shadowpost.common.errors import TooLargeError
from shadowpost.common.formatting import format_count, sanitize_name
from shadowpost.config.models import Role
from shadowpost.core.keys import NO_KEY
from shadowpost.core.normalization import WRAP_WIDTHS
from shadowpost.core.results import FailureReason, ScanResult
from shadowpost.core.share_groups import ShareGroup, group_shares

MIN_SPLIT_CHARS = 1900  # a client that splits a paste makes pieces at least this long
SPLIT_OVERLAP_CHARS = 1000  # longer than any single message of a shadow
PROGRESS_THRESHOLD_CHARS = 8000  # scanning a longer text shows a progress message
MAX_LINKS = 40
MAX_LISTED_FAILURES = 5
# The end of a line longer than any wrap width. No shadow spans it, and an overlap that did would truncate others.
_PARAGRAPH_BREAK_PATTERN = re.compile(rf"(?<=.{{{WRAP_WIDTHS[-1]}}}[.!?])\n")
_MID_WORD_PATTERN = re.compile(r"[A-Za-z'-][A-Za-z',.!?-]")

NO_SHADOWS_MESSAGE = (
    "I found no shadows for you in that. Forward or paste them whole.\n"
    "If you meant it as a secret to send, delete it from this chat and use /send."
)
KEYLESS_IGNORED_MESSAGE = (
    "I left out shadows that have no key: anybody can write those, so they did not come from one of your circles. "
    "If they are cards that you mean to put together, press the button and give them to me again."
)
FAILURE_MESSAGES = {
    FailureReason.WRONG_KEY: "a word was changed, or it is for somebody else",
    FailureReason.CUT_OFF: "it is cut off",
    FailureReason.EDITED: "it was edited",
}


def is_possibly_split(text: str) -> bool:
    return len(text) >= MIN_SPLIT_CHARS


async def handle_pasted_shadows(ctx: HandlerContext, messages: Sequence[MessageEvent]) -> None:
    if not await try_collect_shadows(ctx, messages):
        await ctx.respond(NO_SHADOWS_MESSAGE)


async def try_collect_shadows(
    ctx: HandlerContext, messages: Sequence[MessageEvent], *, allow_keyless: bool = False
) -> bool:
    """Store the shares in `messages` and report progress. Return False if no shadow was decoded.

    Shadows under another circle's key are indistinguishable from ordinary text. Keyless shadows are stored only with
    `allow_keyless`, or if the user already has a share group of their set.
    """
    context = ctx.service
    text = "\n\n".join([await extract_message_text(ctx, messages), *await _fetch_linked_texts(ctx, messages)])
    validate_text(text)
    keys = await get_candidate_keys(ctx, ctx.db)
    if len(text) > PROGRESS_THRESHOLD_CHARS:
        async with ctx.track_progress("Looking for shadows…") as progress:
            scan_result = await context.scanner.scan_text(text, keys, progress=progress)
    else:
        async with context.engine_queue.acquire_slot(ctx.current_user.id):
            scan_result = await context.scanner.scan_text(text, keys)
    async with ctx.transaction() as db:
        current_keys = await get_candidate_keys(ctx, db)
        groups = group_shares(item for item in scan_result.messages if item.key_index in current_keys)
        vault_groups = [group for group in groups if await vaults.find_by_set_id(db, group.set_id)]
        ignored = [
            group
            for group in groups
            if not allow_keyless and group not in vault_groups and await _is_new_keyless_set(ctx, db, group)
        ]
        accepted = [group for group in groups if group not in vault_groups and group not in ignored]
        stored = [
            await share_groups.add_shares(db, group, ctx.current_user.id, context.retention.share_seconds)
            for group in accepted
        ]
    if not groups:
        return False
    if stored:
        show_failures = scan_result.failures and not all(item.group.is_recoverable for item in stored)
        await inbox.show_entries(ctx, stored, note=format_failures(scan_result) if show_failures else "")
    if ignored:
        advice = (
            ""
            if all(message.message_ref for message in messages)
            else "\nIf you sent them as a message, please delete it."
        )
        await ctx.respond(KEYLESS_IGNORED_MESSAGE + advice, inbox.KEYLESS_RECOVERY_BUTTON)
    await unsolicited_cards.handle_unsolicited_cards(ctx, vault_groups, messages)
    for message in messages:
        if message.message_ref:
            await ctx.delete_user_message(message.message_ref)
    return True


async def _is_new_keyless_set(ctx: HandlerContext, db: Db, group: ShareGroup) -> bool:
    return group.messages[0].key_index == share_groups.NO_KEY_ID and not await share_groups.find_group(
        db, share_groups.NO_KEY_ID, group.set_id, ctx.current_user.id
    )


async def get_candidate_keys(ctx: HandlerContext, db: Db) -> KeysById:
    return await circles.get_person_keys(db, ctx.current_user.id) | {share_groups.NO_KEY_ID: NO_KEY}


def format_failures(scan_result: ScanResult) -> str:
    return "\n".join(
        f"I could not read “{sanitize_name(item.prefix, 60)}…”: {FAILURE_MESSAGES[item.reason]}."
        for item in scan_result.failures[:MAX_LISTED_FAILURES]
    )


async def extract_message_text(ctx: HandlerContext, messages: Sequence[MessageEvent]) -> str:
    uploads = [upload for message in messages for upload in message.uploads]
    max_bytes = ctx.service.limits.upload_bytes
    if sum(upload.size_bytes for upload in uploads) > max_bytes:
        raise TooLargeError(
            f"That upload is too large: the limit is {max_bytes:,} bytes.",
            "Export a shorter range of dates, or paste only the shadows.",
        )
    texts = _join_split_messages(messages)
    for upload in uploads:
        async with ctx.service.engine_queue.acquire_slot(ctx.current_user.id):
            data = await ctx.service.retrier.call_with_retry(upload.read)
            texts.append(await asyncio.to_thread(text_extraction.extract_text, upload.name, data))
    return "\n\n".join(texts)


def _join_split_messages(messages: Sequence[MessageEvent]) -> list[str]:
    """Return the joined text of `messages`, followed by each ambiguous line joined without a space.

    A client splits a long paste either at a space, which it drops, or inside a word.
    """
    pieces, overlaps = [message.text for message in messages[:1]], []
    for previous, current in pairwise(messages):
        was_split = is_possibly_split(previous.text) and not previous.is_forwarded
        pieces += [" " if was_split else "\n\n", current.text]
        if was_split and _MID_WORD_PATTERN.match(previous.text[-1] + current.text[:1]):
            tail = _PARAGRAPH_BREAK_PATTERN.split(previous.text[-SPLIT_OVERLAP_CHARS:])[-1]
            overlaps.append(_PARAGRAPH_BREAK_PATTERN.split(tail + current.text[:SPLIT_OVERLAP_CHARS])[0])
    return ["".join(pieces), *overlaps]


async def _fetch_linked_texts(ctx: HandlerContext, messages: Sequence[MessageEvent]) -> list[str]:
    """Return the texts of the linked messages that the user's own account on that platform may read."""
    typed_text = "\n".join(message.text for message in messages if not message.is_forwarded)
    bots = {
        platform: ctx.service.bots.list_bots(platform, Role.RECOVER, Role.SEND, Role.CARRY) for platform in Platform
    }
    links = {
        link: platform
        for platform, platform_bots in bots.items()
        for bot in platform_bots[:1]
        for link in bot.find_links(typed_text)
    }
    if not links:
        return []
    users = await people.get_accounts(ctx.db, ctx.current_user.id)
    texts, notes, denied_count = [], [], 0
    if len(links) > MAX_LINKS:
        notes.append(f"I follow only the first {MAX_LINKS} links at a time.")
    for link, platform in list(links.items())[:MAX_LINKS]:
        if platform not in users:
            notes.append(f"To follow links to {platform.title()}, I must know your account there: see /link.")
            continue
        try:
            texts.append(await _fetch_link_text(ctx, bots[platform], users[platform], link))
        except PermanentError:
            denied_count += 1
        except ChatError:
            notes.append(f"{platform.title()} did not answer for some links. Try those again later.")
    if denied_count:
        notes.append(
            f"I could not open {format_count(denied_count, 'link')}: the message is gone, or you or I may not read "
            "that channel."
        )
    if notes:
        await ctx.send_message("\n".join(dict.fromkeys(notes)))
    return texts


async def _fetch_link_text(ctx: HandlerContext, bots: Sequence[PlatformAdapter], user: User, link: str) -> str:
    call_with_retry = ctx.service.retrier.call_with_retry
    last_error: ChatError = PermanentError()
    for bot in [bot for bot in bots if bot.name in ctx.service.bots.started] or bots[:1]:
        try:
            location = await call_with_retry(partial(bot.resolve_link, link))
            if (await call_with_retry(partial(bot.get_permissions, location.channel, user.id))).can_read:
                return await call_with_retry(partial(bot.fetch_message_text, location, user.id))
        except PermanentError:
            continue
        except ChatError as error:
            last_error = error
    raise last_error
