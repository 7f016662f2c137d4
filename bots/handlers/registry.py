"""Decorators that register a module's handlers for commands, buttons and forms."""

import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from shadowpost.bots.platforms.base import CommandInfo
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.config.models import Role

HandlerCallback = Callable[..., Awaitable[None]]


@dataclass(frozen=True)
class Handler:
    callback: HandlerCallback
    role: Role | None = None  # required of the bot that receives the event
    allow_unauthorized: bool = False
    allow_guests: bool = False  # guests may only receive
    opens_form: bool = False  # the event is not acknowledged first, so `callback` must respond quickly
    is_sensitive: bool = False  # the user's messages are deleted from the chat

    def parse_arguments(self, texts: Sequence[str], leading_count: int) -> list[int | str]:
        """Convert the untrusted `texts` to the types of the callback's parameters after the first `leading_count`."""
        parameters = list(inspect.signature(self.callback).parameters.values())[leading_count:]
        required_count = sum(parameter.default is parameter.empty for parameter in parameters)
        typed_texts = [(text, parameter.annotation is int) for text, parameter in zip(texts, parameters, strict=False)]
        if not required_count <= len(texts) <= len(parameters) or any(
            is_int and not re.fullmatch(r"[0-9]{1,15}", text) for text, is_int in typed_texts
        ):
            raise ExpiredActionError("That button no longer works.", "/start shows what you can do.")
        return [int(text) if is_int else text for text, is_int in typed_texts]


@dataclass
class HandlerRegistry:
    """Callbacks take `(ctx, command)`, `(ctx, *arguments)` for buttons, or `(ctx, messages, *arguments)` for forms.

    A form has the action of the button that opens it, so that the same button can offer a retry.
    """

    role: Role | None = None
    allow_guests: bool = False  # default for `Handler.allow_guests`
    command_menu: list[CommandInfo] = field(default_factory=list)
    command_handlers: dict[str, Handler] = field(default_factory=dict)
    button_handlers: dict[str, Handler] = field(default_factory=dict)
    form_handlers: dict[str, Handler] = field(default_factory=dict)

    def on_command[R: HandlerCallback](
        self, name: str, description: str, argument: str = "", **flags: bool
    ) -> Callable[[R], R]:
        self.command_menu.append(CommandInfo(name, description, argument))
        return self._build_decorator(self.command_handlers, name, flags)

    def on_button[R: HandlerCallback](self, verb: str, role: Role | None = None, **flags: bool) -> Callable[[R], R]:
        return self._build_decorator(self.button_handlers, verb, flags, role)

    def on_form[R: HandlerCallback](self, verb: str, **flags: bool) -> Callable[[R], R]:
        return self._build_decorator(self.form_handlers, verb, flags)

    def _build_decorator[R: HandlerCallback](
        self, handlers: dict[str, Handler], name: str, flags: dict[str, bool], role: Role | None = None
    ) -> Callable[[R], R]:
        def register_handler(callback: R) -> R:
            handlers[name] = Handler(callback, role or self.role, **{"allow_guests": self.allow_guests} | flags)
            return callback

        return register_handler
