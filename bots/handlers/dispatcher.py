"""Dispatches each event to its handler: acknowledges it, checks access, and converts every error to a response."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from shadowpost.bags import BagError
from shadowpost.bots.context import ServiceContext
from shadowpost.bots.handlers import (
    circle,
    guests,
    inbox,
    join,
    keyless,
    link,
    post,
    privacy,
    recover,
    reveal,
    review,
    route,
    send,
    start,
    status,
)
from shadowpost.bots.handlers.context import HandlerContext, UnauthorizedUserError
from shadowpost.bots.handlers.registry import Handler
from shadowpost.bots.handlers.vault import (
    accepting,
    dealing,
    holding,
    opening,
    overview,
    planning,
    requesting,
    settings,
    succession,
)
from shadowpost.bots.platforms.base import (
    Button,
    ButtonEvent,
    ChatError,
    CommandEvent,
    CommandInfo,
    FormEvent,
    MessageEvent,
    PlatformAdapter,
    Responder,
    UserEvent,
)
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.runtime.rate_limits import RateLimiter
from shadowpost.bots.runtime.task_supervisor import Batcher, ItemBatch
from shadowpost.bots.store import invitations, people, prompts
from shadowpost.bots.views.actions import CANCEL_BUTTON, Action
from shadowpost.common.errors import BusyError, InputError, ShadowpostError, UnavailableError
from shadowpost.common.formatting import format_duration
from shadowpost.config.models import Role

log = logging.getLogger(__name__)

MAX_BATCH_MESSAGES = 200
BATCH_POLL_COUNT = 5  # polls for another message per `limits.gather_seconds`
SPLIT_TIMEOUT_FACTOR = 4  # multiplies that timeout after a message that may start a split paste
WARNINGS_PER_MINUTE = 5
MAX_INVITATION_CHARS = 600  # a longer text is scanned for shadows even if it contains a code
_COMMAND_PATTERN = re.compile(r"/(\w+)(?:\s+|$)")

_VAULT_MODULES = (overview, planning, settings, accepting, dealing, holding, requesting, opening, succession)
# In the order of the command menu.
_COMMAND_MODULES = (send, inbox, circle, *_VAULT_MODULES, route, status, post, join, link, privacy, start)
REGISTRIES = [module.registry for module in (*_COMMAND_MODULES, reveal, keyless, guests, review)]
COMMAND_HANDLERS = {name: handler for registry in REGISTRIES for name, handler in registry.command_handlers.items()}
BUTTON_HANDLERS = {verb: handler for registry in REGISTRIES for verb, handler in registry.button_handlers.items()}
FORM_HANDLERS = {verb: handler for registry in REGISTRIES for verb, handler in registry.form_handlers.items()}
PASTE_HANDLER = Handler(recover.handle_pasted_shadows, Role.RECOVER, allow_guests=True)


def list_commands(roles: Collection[Role]) -> list[CommandInfo]:
    if Role.SEND not in roles and Role.RECOVER not in roles:
        return []
    return [info for registry in REGISTRIES if registry.role in (None, *roles) for info in registry.command_menu]


class DropEventError(Exception):
    """The user exceeded the rate limit and the limit on warnings about it, so the event gets no response."""


class Dispatcher:
    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._batcher: Batcher[MessageEvent] = Batcher(context.tasks, MAX_BATCH_MESSAGES)
        self._action_limiter = RateLimiter(context.limits.actions_per_minute, 60, context.clock)
        self._warning_limiter = RateLimiter(WARNINGS_PER_MINUTE, 60, context.clock)

    def on_user_event(self, bot: PlatformAdapter, responder: Responder, event: UserEvent) -> asyncio.Future[None]:
        ctx, tasks = HandlerContext(self._context, bot, responder), self._context.tasks
        if isinstance(event, CommandEvent):
            return tasks.start_task(partial(self._handle_command, ctx, event))
        if isinstance(event, ButtonEvent):
            return tasks.start_task(partial(self._handle_button, ctx, event.action))
        if isinstance(event, FormEvent):
            return tasks.start_task(partial(self._handle_form, ctx, event))
        return self._batcher.add_item(
            object() if event.is_from_menu else (bot.name, responder.user), event, partial(self._handle_messages, ctx)
        )

    async def _handle_command(self, ctx: HandlerContext, command: CommandEvent) -> None:
        handler = COMMAND_HANDLERS.get(command.name, COMMAND_HANDLERS["help"])
        async with _report_errors(ctx):
            if handler.is_sensitive and command.argument and command.message_ref:
                await asyncio.gather(ctx.acknowledge_event(), ctx.delete_user_message(command.message_ref))
            await self._identify_user(ctx, handler)
            self._check_access(ctx, handler)
            if command.message_ref:
                await ctx.clear_pending_form()
            await handler.callback(ctx, command)
        # Delete a command from a channel: it reveals the bot's purpose, and may contain a code or a secret.
        # Do so last, so that the command stays visible if the response could not be delivered.
        if ctx.responder.channel and command.message_ref and not await ctx.delete_user_message(command.message_ref):
            with suppress(ChatError):
                await ctx.send_message(
                    f"I could not delete your /{command.name} there, so its readers can see it. Delete it yourself, "
                    "and let me delete messages there."
                )

    async def _handle_button(self, ctx: HandlerContext, action: str) -> None:
        verb, *parts = action.split(":")
        handler = BUTTON_HANDLERS.get(verb, BUTTON_HANDLERS[Action.SHOW_WELCOME])
        async with _report_errors(ctx, retry_action=action):
            await self._identify_user(ctx, handler)
            self._check_access(ctx, handler)
            await handler.callback(ctx, *handler.parse_arguments(parts, 1))

    async def _handle_form(self, ctx: HandlerContext, event: FormEvent) -> None:
        verb, *parts = event.action.split(":")
        async with _report_errors(ctx, retry_action=event.action, is_form=True):
            if not (handler := FORM_HANDLERS.get(verb)):
                raise ExpiredActionError("That form no longer works.", "/start shows what you can do.")
            await self._identify_user(ctx, handler)
            self._check_access(ctx, handler)
            await handler.callback(ctx, [MessageEvent(event.text, event.uploads)], *handler.parse_arguments(parts, 2))

    async def _handle_messages(self, ctx: HandlerContext, batch: ItemBatch[MessageEvent]) -> None:
        async with _report_errors(ctx):
            await self._identify_user(ctx, PASTE_HANDLER)
            prompt = (
                await prompts.get_prompt(ctx.db, ctx.chat_user, ctx.bot.name) if batch.items[0].message_ref else None
            )
            if not prompt or not (handler := FORM_HANDLERS.get(prompt.action.partition(":")[0])):
                messages = await self._collect_batch(batch)
                if not await self._run_command_or_code(ctx, messages):
                    self._check_access(ctx, PASTE_HANDLER)
                    await recover.handle_pasted_shadows(ctx, messages)
                return
            messages = await self._collect_answer(ctx, batch, handler)
            if prompt.is_timed_out:
                await self._handle_late_answer(ctx, messages, prompt.action)
            else:
                await self._handle_typed_answer(ctx, messages, prompt.action)

    async def _run_command_or_code(self, ctx: HandlerContext, messages: Sequence[MessageEvent]) -> bool:
        """Return False if the first message is neither a command nor a code."""
        text = messages[0].text
        if (match := _COMMAND_PATTERN.match(text)) and match[1] in COMMAND_HANDLERS and not messages[0].is_forwarded:
            # Another bot's command, which this bot's adapter parsed as plain text.
            await self._handle_command(ctx, CommandEvent(match[1], text[match.end() :], messages[0].message_ref))
        elif (not ctx.is_authorized or len(text) <= MAX_INVITATION_CHARS) and await join.is_valid_code(ctx, text):
            self._check_access(ctx, COMMAND_HANDLERS["join"])
            await join.redeem_code(ctx, invitations.extract_code(text))
        else:
            return False
        return True

    async def _collect_answer(
        self, ctx: HandlerContext, batch: ItemBatch[MessageEvent], handler: Handler
    ) -> Sequence[MessageEvent]:
        """Return the batch's messages. If `handler` is sensitive, delete them from the chat first."""
        first = batch.items[0]
        deleted_flags = (
            [await ctx.delete_user_message(first.message_ref)] if handler.is_sensitive and first.message_ref else []
        )
        messages = await self._collect_batch(batch)
        if handler.is_sensitive:
            deleted_flags += [
                await ctx.delete_user_message(message.message_ref) for message in messages[1:] if message.message_ref
            ]
        if not all(deleted_flags):
            await ctx.send_message("I could not delete your message. Please delete it yourself.")
        return messages

    async def _handle_late_answer(self, ctx: HandlerContext, messages: Sequence[MessageEvent], action: str) -> None:
        """Treat the messages as a command, a code or shadows if they are one, and never as the answer to `action`."""
        await ctx.clear_pending_form()
        if await self._run_command_or_code(ctx, messages):
            return
        self._check_access(ctx, BUTTON_HANDLERS[Action.SHOW_WELCOME])
        if Role.RECOVER in self._context.bots.roles[ctx.bot.name]:
            with suppress(InputError):  # a secret's file need not be readable as text
                if await recover.try_collect_shadows(ctx, messages):
                    return
        text = f"My question timed out after {format_duration(prompts.TIMEOUT_SECONDS)}, so I did not use that message."
        if not FORM_HANDLERS[action.partition(":")[0]].is_sensitive:
            text += " If it is a secret, delete it from this chat."
        await ctx.respond(text, Button("Ask me again", action))

    async def _handle_typed_answer(self, ctx: HandlerContext, messages: Sequence[MessageEvent], action: str) -> None:
        verb, *parts = action.split(":")
        handler = FORM_HANDLERS[verb]
        async with _report_errors(ctx, retry_action=action, is_form=True, is_typed=True):
            await ctx.clear_pending_form()
            self._check_access(ctx, handler)
            await handler.callback(ctx, messages, *handler.parse_arguments(parts, 2))

    async def _collect_batch(self, batch: ItemBatch[MessageEvent]) -> Sequence[MessageEvent]:
        """Wait for the rest of a burst of forwards, or of a paste that the client split."""
        seen_count = idle_count = 0
        while not batch.items[0].is_from_menu and len(batch.items) < MAX_BATCH_MESSAGES:
            idle_count, seen_count = (idle_count + 1 if len(batch.items) == seen_count else 0), len(batch.items)
            if idle_count >= BATCH_POLL_COUNT * (
                SPLIT_TIMEOUT_FACTOR if recover.is_possibly_split(batch.items[-1].text) else 1
            ):
                break
            await asyncio.sleep(self._context.limits.gather_seconds / BATCH_POLL_COUNT)
        return batch.close()

    async def _identify_user(self, ctx: HandlerContext, handler: Handler) -> None:
        if not handler.opens_form:
            await ctx.acknowledge_event()
        ctx.registered_user = await people.find_by_account(ctx.db, ctx.chat_user)

    def _check_access(self, ctx: HandlerContext, handler: Handler) -> None:
        limiter_key = ctx.registered_user.id if ctx.registered_user else ctx.chat_user
        if retry_after := self._action_limiter.try_acquire(limiter_key):
            if self._warning_limiter.try_acquire(limiter_key):
                raise DropEventError
            raise BusyError(
                "That is too many requests.", f"Slow down, and try again in {format_duration(retry_after)}."
            )
        if not handler.allow_unauthorized and not ctx.is_authorized:
            raise UnauthorizedUserError
        if not handler.allow_unauthorized and not handler.allow_guests and ctx.current_user.is_guest:
            raise guests.GuestNotAllowedError
        if handler.role and handler.role not in self._context.bots.roles[ctx.bot.name]:
            feature = "Sending" if handler.role is Role.SEND else "Recovery"
            for other in self._context.bots.list_bots(ctx.bot.platform, handler.role):
                raise ExpiredActionError(
                    f"{feature} is done by {other.username}.", f"Continue there: {other.build_invitation_link('')}"
                )
            raise ExpiredActionError(
                f"{feature} is not offered on {ctx.platform_name}.",
                "Use /link to add your account on the other platform.",
            )
        log.debug(
            "Person %s: %s", ctx.registered_user.id if ctx.registered_user else "unknown", handler.callback.__name__
        )


@asynccontextmanager
async def _report_errors(
    ctx: HandlerContext, *, retry_action: str = "", is_form: bool = False, is_typed: bool = False
) -> AsyncIterator[None]:
    """Convert any exception to a message to the user. `retry_action` is the action of its "Try again" button."""
    try:
        yield
        return
    except DropEventError:
        await ctx.acknowledge_event()
        return
    except guests.GuestNotAllowedError as error:
        await ctx.acknowledge_event()
        await ctx.respond(f"{error.message} {error.hint}", guests.REQUEST_PROMOTION_BUTTON)
        return
    except UnavailableError as error:
        log.error("The engine is unavailable: %s %s", error.message, error.hint)
        text, can_retry = "The engine that writes and reads shadows is not available. Try again in a while.", True
    except ShadowpostError as error:
        text = f"{error.message} {error.hint}".strip()
        can_retry = not isinstance(error, ExpiredActionError | UnauthorizedUserError) and (
            is_form or not isinstance(error, InputError)
        )
    except BagError as error:
        text, can_retry = str(error), False
    except ChatError as error:
        log.warning("Bot %s could not finish a response: %s %s", ctx.bot.name, type(error).__name__, error)
        text, can_retry = "A request to the chat platform failed. Please try again.", True
    except Exception:
        log.exception("A handler failed.")
        text, can_retry = "Something went wrong on my side. Please try again; /status shows what was sent.", True
    buttons = [Button("Try again", retry_action)] if can_retry and retry_action else []
    if can_retry and is_typed:
        with suppress(Exception):  # the button still works
            await ctx.set_pending_form(retry_action)
            text, buttons = f"{text}\nI am waiting for your next message.", [CANCEL_BUTTON]
    await ctx.acknowledge_event()
    await ctx.respond(text, *buttons)
