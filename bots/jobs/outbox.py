"""Posts confirmed shadows, resuming after outages and crashes, and sends the sender a receipt.

After a platform refuses a post, nothing is retried, rewritten or rerouted until the sender asks for it. Doing so
automatically would evade moderation, which both platforms' terms forbid.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial

from shadowpost.bots.context import ServiceContext
from shadowpost.bots.platforms.base import (
    ChatError,
    ChatMigratedError,
    ChatNotFoundError,
    ContentRejectedError,
    InvalidTokenError,
    Message,
    PermanentError,
    PlatformAdapter,
    PostResult,
    RateLimitedError,
)
from shadowpost.bots.runtime.clock import DAY_SECONDS
from shadowpost.bots.services import rerouting
from shadowpost.bots.store import Db, circles, notifications, outgoing, people, refusals, routes, sends
from shadowpost.bots.store.job_queue import DELAY_NOTICE_SECONDS
from shadowpost.bots.store.outgoing import ShadowState, StoredShadow
from shadowpost.bots.store.routes import Route
from shadowpost.bots.store.sends import SendState
from shadowpost.bots.views import sends as send_views
from shadowpost.bots.views.messages import split_message
from shadowpost.common.errors import GenerationError, RecoveryError
from shadowpost.common.retry import RetryPolicy

log = logging.getLogger(__name__)

POST_TIMEOUT_SECONDS = 120
LOGIN_WAIT_SECONDS = 2
BAD_TOKEN_SUSPENSION_SECONDS = 3600  # the operator may replace the token
REFUSAL_SUSPENSION_SECONDS = 10_000 * DAY_SECONDS  # until /route is run there again, or a sender asks for a retry
BAD_TOKEN_CAUSE = "its carrier's token is not accepted"
RECEIPT_EDIT_WINDOW_SECONDS = 60  # the sender would not notice a later edit


async def post_next_message(context: ServiceContext, channel_id: int) -> None:
    """Make one attempt to post the channel's next queued message."""
    async with context.store.transaction() as db:
        shadow = await outgoing.get_next_in_channel(db, channel_id)
        if not shadow or not (send := await sends.get_send(db, shadow.send_id)):
            return
        usable_routes = await routes.list_usable_routes(db, send.circle_id, send.sender_id)
        route = next(
            (route for route in usable_routes if route.id == shadow.route_id and context.bots.can_carry(route)), None
        )
        if not route:
            await _handle_unusable_route(context, db, shadow)
            return
        # Count the attempt first: after a crash it is unknown whether the request was sent.
        await outgoing.set_attempt_count(db, shadow.id, shadow.attempt_count + 1)
    bot = await context.bots.wait_for_bot(route.bot_name)
    text, nonce = shadow.messages[shadow.posted_count], f"{shadow.text_version}{shadow.posted_count}"
    try:
        if not bot or not context.bots.can_carry(route):
            raise InvalidTokenError
        if not route.webhook and bot.name not in context.bots.started:
            raise RateLimitedError(LOGIN_WAIT_SECONDS)
        async with asyncio.timeout(POST_TIMEOUT_SECONDS):
            result = await bot.create_post(route.channel, text, nonce, route.webhook, is_retry=shadow.attempt_count > 0)
    except (ChatError, TimeoutError) as error:
        log.info("Shadow %d was not posted on route %d: %s %s", shadow.id, route.id, type(error).__name__, error)
        async with context.store.transaction() as db:
            if await _is_unchanged(db, shadow):
                await _handle_post_error(db, shadow, route, error)
    else:
        await _record_post(context, bot, shadow, route, result)


async def _handle_unusable_route(context: ServiceContext, db: Db, shadow: StoredShadow) -> None:
    """Mark `shadow` as failed if the platform has refused its route, or for rerouting if the route was withdrawn."""
    route = await routes.get_route(db, shadow.route_id)
    if route and not route.webhook and route.bot_name in context.bots.rejected:
        await outgoing.mark_failed(db, shadow, BAD_TOKEN_CAUSE)
    elif route and route.is_suspended:
        await outgoing.mark_failed(db, shadow, f"its carrier cannot post in {route.title}")
    else:
        await outgoing.mark_for_reroute(db, shadow, "its route is no longer available")


async def _is_unchanged(db: Db, shadow: StoredShadow) -> bool:
    """Return whether `shadow` is as it was read. It may be retracted or expire during a platform or engine call."""
    current = await outgoing.get_shadow(db, shadow.id)
    return current is not None and (current.state, current.messages) == (shadow.state, shadow.messages)


async def _record_post(
    context: ServiceContext, bot: PlatformAdapter, shadow: StoredShadow, route: Route, result: PostResult
) -> None:
    is_intact, is_present = result.text == shadow.messages[shadow.posted_count], True
    if not is_intact:
        with suppress(ChatError):
            await context.retrier.call_with_retry(partial(bot.delete_post, route.channel, result.id, route.webhook))
            is_present = False
    async with context.store.transaction() as db:
        if not await outgoing.get_shadow(db, shadow.id):
            return
        await outgoing.reset_attempts(db, shadow)
        if is_present:
            await outgoing.add_post(db, shadow, route, result, is_intact=is_intact)
        if not await _is_unchanged(db, shadow):
            return
        if is_intact:
            await outgoing.mark_message_posted(db, shadow)
        else:
            await outgoing.mark_for_reroute(db, shadow, f"its text was changed in {route.title}", was_altered=True)


async def _handle_post_error(db: Db, shadow: StoredShadow, route: Route, error: Exception) -> None:
    if not isinstance(error, RateLimitedError | ChatMigratedError | PermanentError):
        await outgoing.postpone_shadow(db, shadow.id, RetryPolicy().get_delay(shadow.attempt_count + 1))
        return
    await outgoing.set_attempt_count(db, shadow.id, shadow.attempt_count)
    if isinstance(error, RateLimitedError):
        await outgoing.pause_route(db, route.id, max(error.retry_after, 0.1))
    elif isinstance(error, ChatMigratedError) and error.new_id != route.channel.id:
        await routes.migrate_chat(db, route.channel.platform, route.channel.id, error.new_id)
    else:
        await _handle_refusal(db, shadow, route, error)


async def _handle_refusal(db: Db, shadow: StoredShadow, route: Route, error: ChatError) -> None:
    log.warning("%s refused a post on route %d: %s", route.channel.platform.title(), route.id, error)
    if isinstance(error, InvalidTokenError):
        await routes.suspend_route(db, route, BAD_TOKEN_SUSPENSION_SECONDS)
        await outgoing.mark_failed(db, shadow, BAD_TOKEN_CAUSE)
        return
    if not isinstance(error, ChatNotFoundError):
        await refusals.add_refusal(db, shadow.send_id, route.channel_id)
    if isinstance(error, ContentRejectedError):
        await outgoing.mark_failed(db, shadow, f"a filter in {route.title} refused its words")
        return
    await routes.suspend_route(db, route, REFUSAL_SUSPENSION_SECONDS)
    await outgoing.mark_failed(db, shadow, f"its carrier cannot post in {route.title}")
    # An opt-in from the configuration has no `person_id`, so the operator is notified.
    operator = await people.get_operator(db)
    opt_ins = await routes.list_opt_ins(db, route.channel_id)
    for person_id in {opt_in.person_id or (operator.id if operator else None) for opt_in in opt_ins}:
        text = f"A carrier cannot post in {route.title} any more. Once that is fixed, run /route there again."
        await notifications.queue_notification(db, person_id, Message(text))


async def reroute_shadow(context: ServiceContext, send_id: int) -> None:
    """Choose a route for one shadow, and rewrite all of its messages in that route's topic."""
    db = context.store.reader
    send, shadows = await sends.get_send(db, send_id), await outgoing.list_shadows(db, send_id)
    shadow = next((shadow for shadow in shadows if shadow.state is ShadowState.REROUTING and shadow.messages), None)
    if not send or not shadow:
        return
    new_shadow = None
    if route := await rerouting.choose_new_route(context.routes, db, send, shadow, shadows):
        with suppress(RecoveryError, GenerationError):
            decoded = await context.drafts.decode_stored_messages(send, shadow.messages)
            key = await circles.get_key(db, send.key_id)
            new_shadow = await context.drafts.rewrite_shadow(decoded, context.topics.library.get_bag(route.topic), key)
    async with context.store.transaction() as db:
        if await _is_unchanged(db, shadow):
            route = await routes.get_route(db, route.id) if route else None  # it may have been deleted meanwhile
            await outgoing.finish_reroute(db, shadow.id, new_shadow, route)


async def send_receipt(context: ServiceContext, send_id: int) -> None:
    """Edit the sender's "posting" message into the receipt, and queue the pages that this may not deliver."""
    db = context.store.reader
    send, shadows = await sends.get_send(db, send_id), await outgoing.list_shadows(db, send_id)
    if not send or not send.is_in_progress:
        return
    is_pending = any(shadow.state in (ShadowState.QUEUED, ShadowState.REROUTING) for shadow in shadows)
    if is_pending and (send.state is SendState.DELAYED or db.now() < send.created_at + DELAY_NOTICE_SECONDS):
        return
    # A recent send relies on the platform's response to each post. Older posts may have been deleted since.
    is_recent = db.now() < send.created_at + RECEIPT_EDIT_WINDOW_SECONDS
    statuses = {} if is_recent else await context.posts.check_posts(await outgoing.list_posts(db, send_id))
    if send.sender_id is None and (failed_count := sum(shadow.state is ShadowState.FAILED for shadow in shadows)):
        log.warning("Send %d has no sender to notify that %d of its %d shadows failed.", send_id, failed_count, send.n)
    unsent_pages = split_message(await send_views.render_send_status(db, send, statuses))
    if (receipt := await sends.get_receipt(db, send_id)) and (bot := await context.bots.wait_for_bot(receipt[0])):
        with suppress(ChatError):
            await bot.edit_message(receipt[1], unsent_pages[0])
            if db.now() < send.created_at + RECEIPT_EDIT_WINDOW_SECONDS:
                unsent_pages = unsent_pages[1:]
    async with context.store.transaction() as db:
        if await sends.get_send(db, send_id) in (send, replace(send, is_opened_by_all=True)):
            await sends.mark_reported(db, send_id, SendState.DELAYED if is_pending else SendState.FINISHED)
            for page in unsent_pages:
                await notifications.queue_notification(db, send.sender_id, page)
