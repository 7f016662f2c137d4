"""Sends notifications, and deletes due messages, unused webhooks and expired rows."""

import logging
from contextlib import suppress

from shadowpost.bots.context import ServiceContext
from shadowpost.bots.platforms.base import (
    ChatError,
    InvalidTokenError,
    Message,
    NotFoundError,
    PermanentError,
    Platform,
)
from shadowpost.bots.services.vaults import request_lifecycle
from shadowpost.bots.store import job_queue, notifications, routes
from shadowpost.common.retry import RetryPolicy
from shadowpost.config.models import Role

log = logging.getLogger(__name__)

MAX_DELETION_DOUBLINGS = 4  # caps the backoff, since a secret is visible until it is deleted


def _get_retry_delay(attempt_count: int, error: ChatError | None = None) -> float:
    return max(RetryPolicy().get_delay(attempt_count + 1, error), 0.1)


async def send_next_notification(context: ServiceContext, account_id: int) -> None:
    """Send one notification. If every bot fails permanently, drop it: /inbox, /status and /vault show the same."""
    if not (notification := await notifications.get_next_notification(context.store.reader, account_id)):
        return
    last_error: ChatError | None = None
    was_delivered = False
    for bot in context.bots.list_bots(notification.user.platform, notification.role, Role.SEND, Role.RECOVER):
        try:
            await context.bots.login_attempted[bot.name].wait()
            await bot.send_direct_message(notification.user.id, notification.message)
        except PermanentError as error:
            # Retry on an invalid token: a vault's owner must not lose their veto through the operator's error.
            if notification.request_id and isinstance(error, InvalidTokenError):
                last_error = error
        except ChatError as error:
            last_error = error
        else:
            last_error, was_delivered = None, True
            break
    async with context.store.transaction() as db:
        if last_error:
            delay = _get_retry_delay(notification.attempt_count, last_error)
            await notifications.postpone_notification(db, notification, delay)
        else:
            await notifications.delete_notification(db, notification.id)
            await notifications.set_account_reachable(db, account_id, was_delivered)
            if notification.request_id:
                await request_lifecycle.record_owner_notification(
                    db, notification.request_id, was_delivered=was_delivered
                )


async def delete_due_message(context: ServiceContext, deletion_id: int) -> None:
    if not (deletion := await notifications.get_due_deletion(context.store.reader, deletion_id)):
        return
    bot, delay = await context.bots.wait_for_bot(deletion.bot_name), None
    if not bot or bot.name in context.bots.rejected:
        delay = _get_retry_delay(deletion.attempt_count)
    else:
        try:
            await bot.delete_message(deletion.message_ref)
        except NotFoundError:
            pass
        except PermanentError as error:
            log.warning("Bot %s may not delete a private message: %s", bot.name, error)
            with suppress(ChatError):
                await bot.edit_message(deletion.message_ref, Message("This message has expired."))
        except ChatError as error:
            delay = _get_retry_delay(min(deletion.attempt_count, MAX_DELETION_DOUBLINGS), error)
    async with context.store.transaction() as db:
        if delay is None:
            await notifications.finish_deletion(db, deletion.id)
        else:
            await notifications.postpone_deletion(db, deletion, delay)


async def delete_unused_webhooks(context: ServiceContext, _: int) -> None:
    """Delete the webhooks of channels that opted out, except those that another thread of the chat still uses."""
    last_error = None
    for platform in Platform:
        async with context.bots.webhook_locks[platform]:
            for route in await routes.list_unused_routes(context.store.reader, platform):
                chat_routes = await routes.list_in_chat(context.store.reader, route.channel)
                is_last_use = sum(other.account == route.account for other in chat_routes) == 1
                try:
                    if route.webhook and is_last_use and (bot := await context.bots.wait_for_bot(route.bot_name)):
                        await bot.delete_webhook(route.webhook)
                except PermanentError:
                    pass
                except ChatError as error:
                    last_error = error
                    continue
                async with context.store.transaction() as db:
                    await routes.delete_route(db, route.id)
    if last_error:
        raise last_error


async def delete_expired_data(context: ServiceContext, _: int) -> None:
    async with context.store.transaction() as db:
        await job_queue.delete_expired_rows(db)
