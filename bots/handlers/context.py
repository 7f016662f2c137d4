"""`HandlerContext`: the user, the bot and the response methods of one event."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

from shadowpost.bots.context import ServiceContext
from shadowpost.bots.platforms.base import (
    Button,
    ChatError,
    Form,
    Message,
    MessageRef,
    NotFoundError,
    PermanentError,
    PlatformAdapter,
    Responder,
)
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.store import circles, notifications, prompts
from shadowpost.bots.store.circles import Circle
from shadowpost.bots.store.master_key import StoreError
from shadowpost.bots.store.people import Person
from shadowpost.bots.views.actions import CANCEL_BUTTON
from shadowpost.bots.views.messages import split_message
from shadowpost.client.engine_protocol import ProgressCallback
from shadowpost.common.errors import InputError
from shadowpost.common.formatting import format_duration, sanitize_name

PROGRESS_INTERVAL_SECONDS = 2
BUTTONS_PER_PAGE = 18
INTERRUPTED_MESSAGE = Message(
    "I was interrupted while working on something for you. If it got no answer, please try it again."
)


class UnauthorizedUserError(InputError):
    def __init__(self) -> None:
        super().__init__("This bot is private, and works by invitation only.", "If you have a code, send /join CODE.")


class HandlerContext:
    def __init__(self, context: ServiceContext, bot: PlatformAdapter, responder: Responder) -> None:
        self.service = context
        self.bot = bot
        self.responder = responder
        self.chat_user = responder.user
        self.db = context.store.reader
        self.transaction = context.store.transaction
        self.registered_user: Person | None = None  # set even if the person is not authorized
        self.progress_ref: MessageRef | None = None  # the progress message that the next response replaces
        self._deferred_ids: list[int] = []  # notifications to send if `progress_ref` is never replaced

    @property
    def is_authorized(self) -> bool:
        return self.registered_user is not None and self.registered_user.is_authorized

    @property
    def current_user(self) -> Person:
        if not self.registered_user or not self.registered_user.is_authorized:
            raise UnauthorizedUserError
        return self.registered_user

    @property
    def display_name(self) -> str:
        return sanitize_name(self.chat_user.name) or "Somebody"

    @property
    def platform_name(self) -> str:
        return self.bot.platform.title()

    async def require_circle(self, circle_id: int) -> Circle:
        circle = await circles.get_circle(self.db, circle_id)
        if not circle or not circle.has_member(self.current_user.id):
            raise ExpiredActionError("You are not in that circle.", "/circle lists yours.")
        return circle

    async def acknowledge_event(self) -> None:
        """Acknowledge the event. Ignore a failure, so that an event replayed after a crash is still handled."""
        with suppress(ChatError):
            await self.responder.acknowledge_event()

    async def send_message(self, text: str, *buttons: Button) -> MessageRef:
        """Send a new message, split into pages if it is long. Return the reference of the last page."""
        for page in split_message(Message(text, buttons)):
            message_ref = await self.send_reply(page)
        return message_ref

    async def send_reply(self, message: Message) -> MessageRef:
        return await self.service.retrier.call_with_retry(partial(self.responder.send_reply, message))

    async def replace_message(self, text: str, *buttons: Button) -> MessageRef:
        """Replace the progress message, or else the message whose button was pressed."""
        try:
            message_ref = await self._replace_pages(*split_message(Message(text, buttons)))
        except ChatError:
            await self._resolve_deferred(was_delivered=False)
            raise
        await self._resolve_deferred(was_delivered=True)
        return message_ref

    async def _resolve_deferred(self, *, was_delivered: bool) -> None:
        if not (deferred_ids := self._deferred_ids):
            return
        self._deferred_ids = []
        with suppress(StoreError):  # if the disk is full, the only effect is a spurious notification later
            async with self.transaction() as db:
                for notification_id in deferred_ids:
                    if was_delivered:
                        await notifications.delete_notification(db, notification_id)
                    else:
                        await notifications.release_notification(db, notification_id)

    async def _replace_pages(self, first: Message, *rest: Message) -> MessageRef:
        message_ref, self.progress_ref = self.progress_ref, None
        try:
            if message_ref:
                await self.edit_message(message_ref, first)
            else:
                message_ref = await self.service.retrier.call_with_retry(partial(self.responder.replace_message, first))
        except PermanentError:
            message_ref = await self.send_reply(first)
        for page in rest:
            message_ref = await self.send_reply(page)
        return message_ref

    async def respond(self, text: str, *buttons: Button) -> MessageRef:
        """Replace the progress message if there is one, and otherwise send a new message."""
        return await (self.replace_message if self.progress_ref else self.send_message)(text, *buttons)

    async def edit_message(self, message_ref: MessageRef, message: Message) -> None:
        await self.service.retrier.call_with_retry(partial(self.bot.edit_message, message_ref, message))

    async def show_menu(
        self, text: str, options: Sequence[Button], more_button: Button, page: int, *fixed_buttons: Button
    ) -> None:
        """Show one page of options.

        `more_button` is the button that shows this menu; its action gains the next page.
        """
        page_count = max(-(-len(options) // BUTTONS_PER_PAGE), 1)
        page %= page_count
        paging_buttons = [replace(more_button, action=f"{more_button.action}:{page + 1}")] if page_count > 1 else []
        await self.replace_message(
            text, *options[page * BUTTONS_PER_PAGE :][:BUTTONS_PER_PAGE], *paging_buttons, *fixed_buttons
        )

    async def open_form(self, form: Form) -> None:
        if not await self.responder.open_form(form):
            await self.acknowledge_event()
            await self.set_pending_form(form.action)
            timeout = format_duration(prompts.TIMEOUT_SECONDS)
            await self.replace_message(f"{form.prompt} Send it as your next message, within {timeout}.", CANCEL_BUTTON)

    async def set_pending_form(self, action: str) -> None:
        async with self.transaction() as db:
            await prompts.set_prompt(db, self.chat_user, self.bot.name, action)

    async def clear_pending_form(self) -> None:
        if await prompts.get_prompt(self.db, self.chat_user, self.bot.name):
            async with self.transaction() as db:
                await prompts.clear_prompt(db, self.chat_user, self.bot.name)

    async def delete_user_message(self, message_ref: MessageRef) -> bool:
        """Delete a message of the user's, or schedule that after a transient error. Return False if it is refused."""
        try:
            await self.bot.delete_message(message_ref)
        except PermanentError as error:
            return isinstance(error, NotFoundError)
        except ChatError:
            async with self.transaction() as db:
                await notifications.schedule_deletion(db, self.bot.name, message_ref, 0)
        return True

    @asynccontextmanager
    async def track_progress(self, text: str) -> AsyncIterator[ProgressCallback]:
        """Show `text` as a progress message, hold a slot in the engine queue, and yield the progress callback."""
        current_fraction = 0.0
        finished = asyncio.Event()

        def set_progress(fraction: float) -> None:
            nonlocal current_fraction
            current_fraction = fraction

        async def refresh_progress(message_ref: MessageRef) -> None:
            displayed_fraction = 0.0
            while not finished.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(finished.wait(), PROGRESS_INTERVAL_SECONDS)
                if current_fraction != displayed_fraction and not finished.is_set():
                    displayed_fraction = current_fraction
                    with suppress(ChatError):
                        await self.bot.edit_message(message_ref, Message(f"{text} {displayed_fraction:.0%}"))

        self.progress_ref = await self.replace_message(text)
        async with self.transaction() as db:
            self._deferred_ids = await notifications.defer_notification(db, self.current_user.id, INTERRUPTED_MESSAGE)
        refresh_task = asyncio.create_task(refresh_progress(self.progress_ref))
        try:
            async with self.service.engine_queue.acquire_slot(self.current_user.id):
                yield set_progress
        finally:
            # Await the task without cancelling it: an edit in flight could otherwise overwrite the result.
            finished.set()
            await refresh_task
