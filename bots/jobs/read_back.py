"""Replaces a posted shadow's stored text by references to its posts, and stores shares only where they are needed."""

from collections import Counter
from collections.abc import Sequence

from shadowpost.bots.context import ServiceContext
from shadowpost.bots.platforms.base import ChatError
from shadowpost.bots.services.share_collection import announce_if_ready
from shadowpost.bots.store import Db, availability, circles, outgoing, people, sends, share_groups
from shadowpost.bots.store.outgoing import Post, ShadowState, StoredShadow
from shadowpost.bots.store.sends import Send, SendState
from shadowpost.config.models import Role
from shadowpost.core.results import DecodedMessage
from shadowpost.core.share_groups import ShareGroup


async def read_back_shadows(context: ServiceContext, send_id: int) -> None:
    """Store the shares of shadows that cannot be fetched again: k at most, or k - 1 if any other can be."""
    db = context.store.reader
    send = await sends.get_send(db, send_id)
    posted = [
        shadow
        for shadow in await outgoing.list_shadows(db, send_id)
        if shadow.state is ShadowState.POSTED and shadow.messages
    ]
    if not send or not posted:
        return
    posts = await outgoing.list_posts(db, send_id)
    fetchable = [
        shadow for shadow in posted if not send.is_opened_by_all and await _is_fetchable(context, send, shadow, posts)
    ]
    fetchable_numbers = await availability.get_fetchable_numbers(db, send_id) | {shadow.number for shadow in fetchable}
    max_stored_count = 0 if send.is_opened_by_all else send.k - bool(fetchable_numbers)
    observed = await share_groups.find_group(db, send.key_id, send.set_id, None)
    kept = _select_shadows(observed.group.messages if observed else (), fetchable_numbers, max_stored_count)
    free_count = max_stored_count - len({item.share.index for item in kept})
    decoded: Sequence[DecodedMessage] = ()
    if to_store := [shadow for shadow in posted if shadow not in fetchable][:free_count]:
        text = "\n\n".join(message for shadow in to_store for message in shadow.messages)
        decoded = (
            await context.scanner.scan_text(text, {send.key_id: await circles.get_key(db, send.key_id)}, repair=False)
        ).messages
    async with context.store.transaction() as db:
        if not (send := await sends.get_send(db, send_id)) or send.state is SendState.RETRACTED:
            return
        async with announce_if_ready(db, send):
            for shadow in posted:
                await outgoing.mark_read_back(db, shadow.id, is_fetchable=shadow in fetchable)
            if decoded and not send.is_opened_by_all:
                await share_groups.add_shares(db, ShareGroup(tuple(decoded)), None, context.retention.share_seconds)
            if fetchable_numbers:
                await _drop_unneeded_shares(db, send, fetchable_numbers)


def _select_shadows(decoded: Sequence[DecodedMessage], excluded_numbers: set[int], limit: int) -> list[DecodedMessage]:
    """Return the messages of at most `limit` shadows, the most complete first."""
    counts = Counter(item.share.index for item in decoded if item.share.index not in excluded_numbers)
    numbers = {number for number, _ in counts.most_common(limit)}
    return [item for item in decoded if item.share.index in numbers]


async def _drop_unneeded_shares(db: Db, send: Send, fetchable_numbers: set[int]) -> None:
    if observed := await share_groups.find_group(db, send.key_id, send.set_id, None):
        kept = _select_shadows(observed.group.messages, fetchable_numbers, send.k - 1)
        if len(kept) < len(observed.group.messages):
            await share_groups.replace_messages(db, observed.id, kept)


async def _is_fetchable(context: ServiceContext, send: Send, shadow: StoredShadow, posts: Sequence[Post]) -> bool:
    """Return whether Collect will be able to fetch `shadow`, by reading its first post from the platform."""
    post = next((post for post in posts if post.is_part_of(shadow)), None)
    if not post or not (bot := await context.bots.wait_for_bot(post.bot_name)):
        return False
    try:
        if (text := await bot.read_post(post.channel, post.message_id, post.webhook)) is not None:
            return text == shadow.messages[0]
        # /route rejects a protected channel, but the configuration may name one, or an admin may protect it later.
        return (
            await _can_forward_to_recipients(context, send, post)
            and not (await bot.get_channel_info(post.channel)).is_protected
        )
    except ChatError:
        return False


async def _can_forward_to_recipients(context: ServiceContext, send: Send, post: Post) -> bool:
    """Return whether the bot that made `post` is the one that each recipient presses Collect with.

    On a platform where a post is read by forwarding it, no other bot is relied on.
    """
    db, platform = context.store.reader, post.channel.platform
    if [bot.name for bot in context.bots.list_bots(platform, Role.RECOVER)] != [post.bot_name]:
        return False
    if (circle := await circles.get_circle(db, send.circle_id)) and circle.has_open_seat:
        interactive_bots = [bot for bot in context.config.bots if bot.roles - {Role.CARRY}]
        return all(bot.platform is platform for bot in interactive_bots)
    recipients = await availability.list_unopened_recipients(db, send) or await circles.list_key_holders(
        db, send.key_id
    )
    return all([platform in await people.get_accounts(db, person_id) for person_id in recipients])
