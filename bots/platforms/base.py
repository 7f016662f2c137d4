"""The platform interface, which the handlers and jobs use to reach a chat platform.

Each platform implements `PlatformAdapter` and `Responder`. Ids are strings. Every method raises only `ChatError`, whose
text contains no token and no message content.
"""

from asyncio import Future
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NewType, Protocol

from shadowpost.config.identities import Channel as Channel
from shadowpost.config.identities import Platform as Platform
from shadowpost.config.identities import User as User
from shadowpost.config.identities import Webhook as Webhook

MAX_TEXT_UNITS = 1900  # UTF-16 units of a message's text and verbatim part together, before any escaping
MAX_BUTTONS = 25
MAX_LABEL_CHARS = 45  # buttons and form titles
MAX_ACTION_BYTES = 64


class ChatError(Exception):
    """A platform request failed."""


class TransientError(ChatError):
    """A timeout, 5xx, lost connection or bot that has not started. The request may have taken effect."""


class RateLimitedError(TransientError):
    """A 429 or slow mode. The request did not take effect."""

    def __init__(self, retry_after: float) -> None:
        super().__init__(f"rate limited for {retry_after:g} s")
        self.retry_after = retry_after


class PermanentError(ChatError):
    """Not retryable: banned, blocked, closed direct messages, no permission, too old to delete, or a bad request."""


class NotFoundError(PermanentError):
    """The channel, webhook or message does not exist, or no longer does."""


class ChatNotFoundError(PermanentError):
    """This bot cannot resolve the chat, which may still exist, with its posts, for every other account."""


class InvalidTokenError(PermanentError):
    """The platform does not accept this bot's token."""


class ContentRejectedError(PermanentError):
    """A content filter rejected the text."""


class ChatMigratedError(ChatError):
    """The chat has a new id, and nothing was posted."""

    def __init__(self, new_id: str) -> None:
        super().__init__("the chat has a new id")
        self.new_id = new_id


@dataclass(frozen=True)
class ChannelInfo:
    title: str
    description: str = ""
    recent_text: str = field(default="", repr=False)  # the recent or pinned text that the bot can read
    can_post: bool = True  # as the bot's own account
    is_protected: bool = False  # its messages cannot be forwarded or copied


@dataclass(frozen=True)
class ChannelPermissions:
    can_read: bool = False
    is_admin: bool = False


@dataclass(frozen=True)
class PostResult:
    id: str
    text: str = field(repr=False)  # as the platform echoed it
    link: str = ""  # empty if the platform has no message links


class RemovalResult(StrEnum):
    DELETED = "deleted"
    OVERWRITTEN = "overwritten"  # the platform would not delete the post, so its text was replaced


@dataclass(frozen=True)
class MessageLocation:
    """What a message link points to."""

    channel: Channel
    message_id: str


MessageRef = NewType("MessageRef", str)
"""Identifies a private message for editing or deletion, also after a restart. It may contain an interaction token."""


@dataclass(frozen=True)
class Button:
    """Each press produces a `ButtonEvent` with `action`, also after a restart."""

    label: str
    action: str


@dataclass(frozen=True)
class File:
    name: str
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class Message:
    """An outgoing message, displayed without markup, mentions or link previews. URLs in `text` stay usable."""

    text: str = field(repr=False)
    buttons: Sequence[Button] = ()  # the adapter lays them out
    verbatim: str = field(default="", repr=False)  # below the text, as copyable code; must contain no backtick
    file: File | None = None


@dataclass(frozen=True)
class Form:
    """One text field. With `accepts_file`, an upload may be given instead."""

    action: str
    title: str
    prompt: str  # 100 characters at most
    is_multiline: bool = False
    accepts_file: bool = False


@dataclass(frozen=True)
class Upload:
    name: str
    size_bytes: int  # checked before `read` is called
    read: Callable[[], Awaitable[bytes]] = field(repr=False)


@dataclass(frozen=True)
class CommandEvent:
    """A command from a user.

    A start link arrives as `start` with its payload, and a choice in `Responder.open_channel_picker` as `route`.
    """

    name: str
    argument: str = field(default="", repr=False)
    # the user's own message, if the bot may delete it
    message_ref: MessageRef | None = field(default=None, repr=False)


@dataclass(frozen=True)
class ButtonEvent:
    action: str


@dataclass(frozen=True)
class FormEvent:
    """A submitted form. Its text is not trimmed."""

    action: str
    text: str = field(default="", repr=False)
    uploads: Sequence[Upload] = ()


@dataclass(frozen=True)
class MessageEvent:
    """A private message (typed, pasted, forwarded or uploaded), or the target of the message menu. Never an edit."""

    text: str = field(default="", repr=False)
    uploads: Sequence[Upload] = ()
    # the user's own message, if the bot may delete it
    message_ref: MessageRef | None = field(default=None, repr=False)
    is_formatted: bool = False  # it has formatting or unreadable content, so `text` may not be all that was entered
    is_forwarded: bool = False
    is_from_menu: bool = False  # from the message menu, so its responder must send a reply


UserEvent = CommandEvent | ButtonEvent | FormEvent | MessageEvent


class Responder(Protocol):
    """Sends the responses to one event, which only the event's user can see.

    On Discord they are ephemeral. On Telegram they go to the private chat, even for a command sent in a group.
    """

    @property
    def user(self) -> User: ...

    @property
    def channel(self) -> Channel | None:
        """Where the event happened, or the channel that was picked; None in a private chat."""

    async def acknowledge_event(self) -> None:
        """Defer, answer the callback or show "typing". Idempotent. Called first, unless a form may open."""

    async def open_form(self, form: Form) -> bool:
        """Open `form` as a modal, which must be the first response.

        Return False if modals are unavailable. The next `MessageEvent` is then the form's input.
        """

    async def open_channel_picker(self, text: str) -> bool:
        """Send `text` with the platform's picker of groups and channels. Return False if it has no picker."""

    async def send_reply(self, message: Message) -> MessageRef:
        """Send a new message."""

    async def replace_message(self, message: Message) -> MessageRef:
        """Replace the message whose button was pressed. For other events, this is the same as `send_reply`."""


class PlatformAdapter(Protocol):
    """One bot account. It retries no request, except where its library's retries cannot be disabled."""

    name: str  # `BotAccount.name`
    platform: Platform
    install_url: str  # set by `start`; adds the bot to a server with the required permissions; may be empty

    @property
    def username(self) -> str:
        """The name that users see. Valid after `start`."""

    @property
    def is_connected(self) -> bool:
        """Whether events still arrive, after `start`. Always True for a bot that keeps no connection."""

    async def start(self) -> None:
        """Log in, publish the commands and begin to deliver events, reconnecting as needed until `stop`.

        If it raises, no connection is left open, and it may be called again.
        """

    async def stop(self) -> None:
        """Disconnect. Does nothing if the bot has not started."""

    def build_invitation_link(self, code: str) -> str:
        """Return a start link with `code`, or an install link. If `code` is empty, return a plain link to the bot."""

    async def send_direct_message(self, user_id: str, message: Message) -> MessageRef:
        """Send a direct message. Raises `PermanentError` if the user does not accept direct messages."""

    async def edit_message(self, message_ref: MessageRef, message: Message) -> None:
        """Replace text and buttons, and add the file if there is one. An edit without changes is not an error."""

    async def delete_message(self, message_ref: MessageRef) -> None: ...

    async def get_channel_info(self, channel: Channel) -> ChannelInfo:
        """Raises `PermanentError` if the bot cannot see `channel`."""

    async def get_permissions(self, channel: Channel, user_id: str) -> ChannelPermissions:
        """Fetch the user's permissions, uncached. `can_read` includes history; `is_admin` means managing `channel`."""

    async def create_webhook(self, channel: Channel, name: str) -> Webhook | None:
        """Create a webhook in `channel`, or in its parent if it is a thread. Return None if the platform has none.

        The webhook gets `name`, or the closest name that the platform allows.
        """

    async def delete_webhook(self, webhook: Webhook) -> None: ...

    async def create_post(
        self, channel: Channel, text: str, nonce: str, webhook: Webhook | None = None, *, is_retry: bool = False
    ) -> PostResult:
        """Post plain text, unescaped. A retry has the same `nonce`, of 25 characters at most.

        With `is_retry`, an earlier attempt may have succeeded. If the bot finds that post, it returns it instead.
        Posting through a webhook, and removing such a post, work even if this bot could not log in.
        """

    async def delete_post(self, channel: Channel, message_id: str, webhook: Webhook | None = None) -> RemovalResult:
        """Remove a post, which may be another account's if this bot may delete messages there."""

    async def read_post(self, channel: Channel, message_id: str, webhook: Webhook | None = None) -> str | None:
        """Return the text of one of this bot's posts, or None if it exists but the platform does not return its text.

        The request is invisible to users. Raises `NotFoundError` only if the post is known to be deleted.
        """

    def find_links(self, text: str) -> list[str]:
        """Return this platform's message links in `text`, without making a request."""

    async def resolve_link(self, link: str) -> MessageLocation:
        """Resolve one of `find_links`' results."""

    async def fetch_message_text(self, location: MessageLocation, user_id: str) -> str:
        """Return the text at `location`. The caller must have checked that `user_id` may read it.

        If fetching creates a copy of the message, the copy is deleted or its deletion is scheduled.
        """


class EventListener(Protocol):
    """Receives a bot's events. The methods neither block nor raise, and must be called in order of arrival.

    A returned future is done when its event has been handled, and cancelled if the service stopped first.
    """

    def on_user_event(self, bot: PlatformAdapter, responder: Responder, event: UserEvent) -> Future[None]:
        """Handle a user's event. `responder` stays valid after this returns."""

    def on_channel_message(self, channel: Channel, message_id: str, text: str) -> Future[None]:
        """Handle a non-command message in a group or channel, from any sender, including bots and webhooks."""

    def on_chat_migrated(self, platform: Platform, old_id: str, new_id: str) -> None: ...

    def schedule_deletion(self, bot: PlatformAdapter, message_ref: MessageRef) -> None:
        """Queue the deletion of a private message that `bot` failed to delete."""


@dataclass(frozen=True)
class CommandInfo:
    name: str
    description: str
    argument: str = ""  # the name of its one optional text argument, if it has one


@dataclass(frozen=True)
class BotAccount:
    """The first argument of `AdapterFactory(account, platform_settings, listener)`, which does no I/O."""

    name: str
    token: str = field(repr=False)
    commands: Sequence[CommandInfo] = ()  # if empty, the bot is only a carrier and never calls `on_user_event`
    has_message_menu: bool = False
    # calls `on_channel_message`; if the bot may not read message content, it still starts, and logs a warning
    watches_channels: bool = False
