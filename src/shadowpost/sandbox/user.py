"""Platform-independent simulated users and channels, so that one script runs on both fake servers."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from shadowpost.bots.platforms.base import File

DEFAULT_TIMEOUT_SECONDS = 20.0


class ChangeNotifier:
    """Lets tasks wait for a condition without polling. A fake server calls `notify` after every change."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait_until[T](
        self, condition: Callable[[], T | None], timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    ) -> T:
        """Return the first truthy result of `condition`. Raises `TimeoutError` after `timeout_seconds`."""
        async with asyncio.timeout(timeout_seconds):
            while not (result := condition()):
                await self._changed.wait()
        return result


@dataclass(frozen=True)
class DisplayedMessage:
    """One version of a message on a user's screen."""

    id: str
    text: str
    buttons: tuple[str, ...] = ()  # their labels
    files: tuple[File, ...] = ()
    is_own: bool = False  # the user sent it
    is_private: bool = True  # nobody else can see it
    account: str = ""  # who sent it

    def matches(self, pattern: str) -> bool:
        return re.search(pattern, self.text, re.IGNORECASE | re.DOTALL) is not None

    def find_button(self, label: str) -> str | None:
        """Return the button labelled `label`, or else the first whose label contains it. Case is ignored."""
        matching = [button for button in self.buttons if label.casefold() in button.casefold()]
        return min(matching, key=lambda button: len(button) != len(label), default=None)


@dataclass(frozen=True)
class SandboxChannel:
    platform: str
    id: str
    name: str


@dataclass(frozen=True)
class SandboxPost:
    id: str
    channel: SandboxChannel
    account: str  # the name of the bot, webhook or user that posted it
    text: str
    link: str | None


class ChannelKind(StrEnum):
    CHANNEL = "channel"  # Telegram: a broadcast channel. Discord: a text channel
    GROUP = "group"  # Telegram: a supergroup. Discord: a text channel
    THREAD = "thread"  # Telegram: a forum topic. Discord: a thread


class Fault(StrEnum):
    RATE_LIMIT = "429"
    SERVER_ERROR = "5xx"
    LOST_RESPONSE = "lost answer"  # the request takes effect, and the connection closes without a response
    ALTERED_TEXT = "altered"  # the platform stores and echoes a different text


class SimulatedUser(ABC):
    """A user with a chat client. Each action increments `action_count`, and returns once the server has accepted it."""

    def __init__(self, platform: str, user_id: str, name: str, changes: ChangeNotifier) -> None:
        self.platform = platform
        self.id = user_id
        self.name = name
        self.timeout_seconds = DEFAULT_TIMEOUT_SECONDS
        self.action_count = 0
        self.history: list[DisplayedMessage] = []
        self._unread: list[DisplayedMessage] = []
        self._changes = changes

    def record_message(self, displayed: DisplayedMessage) -> None:
        """Record a message, edit or pop-up. The fake server calls this for each one, including the user's own."""
        self.history.append(displayed)
        if not displayed.is_own:
            self._unread.append(displayed)
        self._changes.notify()

    def begin_action(self) -> None:
        """Count an action, and discard the unread messages, which cannot be replies to it."""
        self.action_count += 1
        self._unread.clear()

    async def wait_until[T](self, condition: Callable[[], T | None], description: str) -> T:
        try:
            return await self._changes.wait_until(condition, self.timeout_seconds)
        except TimeoutError:
            screen_text = "\n".join(f"  {s.text!r} {list(s.buttons)}" for s in self.get_screen()[-6:])
            raise TimeoutError(
                f"{self.name} on {self.platform} never saw {description}. The screen:\n{screen_text}"
            ) from None

    async def wait_for_reply(self, pattern: str = "") -> DisplayedMessage:
        """Return the next unread message or edit since the last action that matches `pattern`, ignoring case."""
        displayed = await self.wait_until(
            lambda: next((s for s in self._unread if s.matches(pattern)), None), repr(pattern)
        )
        self._unread.remove(displayed)
        return displayed

    async def wait_for_message(self, pattern: str = "", *, button: str | None = None) -> DisplayedMessage:
        """Wait for and return the newest message on the screen, read or not, that matches `pattern` and `button`."""

        def is_match(displayed: DisplayedMessage) -> bool:
            return (
                not displayed.is_own
                and displayed.matches(pattern)
                and (button is None or displayed.find_button(button) is not None)
            )

        return await self.wait_until(
            lambda: next(filter(is_match, reversed(self.get_screen())), None), repr(button or pattern)
        )

    async def press_button(self, label: str, on: DisplayedMessage | None = None) -> None:
        """Press a button of `on` or else of the newest message that has it. Waits for one."""
        displayed = on or await self.wait_for_message(button=label)
        button = displayed.find_button(label)
        if button is None:
            raise LookupError(f"No button {label!r} among {list(displayed.buttons)}.")
        await self.send_button_event(displayed, button)

    @abstractmethod
    def get_screen(self) -> list[DisplayedMessage]:
        """Return the current conversation with the bots, oldest first, with edits and deletions applied."""

    @abstractmethod
    async def send_button_event(self, displayed: DisplayedMessage, label: str) -> None: ...

    @abstractmethod
    async def run_command(self, name: str, argument: str = "", *, channel: SandboxChannel | None = None) -> None:
        """Run `/name argument`, in the private chat with the bot or in a channel."""

    @abstractmethod
    async def send_text(self, text: str) -> None:
        """Type or paste in the private chat. The client splits what is too long, or attaches it as a file."""

    @abstractmethod
    async def fill_form(self, text: str) -> None:
        """Answer the bot's request for text: Discord's modal, which this waits for, or a message on Telegram."""

    @abstractmethod
    async def upload_file(self, file: File) -> None:
        """Send a file in the private chat."""

    @abstractmethod
    async def forward_posts(self, *posts: SandboxPost) -> None:
        """Forward posts of this platform to the private chat. One action on Telegram; one each on Discord."""

    @abstractmethod
    async def accept_invitation(self, invitation: str) -> None:
        """Follow an invitation, given its whole text: Telegram's start link, or Discord's `/join CODE`."""

    @abstractmethod
    async def send_post(self, channel: SandboxChannel, text: str) -> SandboxPost:
        """Post in a channel from the user's own account."""

    @abstractmethod
    def close_direct_messages(self) -> None:
        """Reject the bots' direct messages. On Telegram, the block lasts until the user's next action."""

    @abstractmethod
    def select_bot(self, account: str) -> None:
        """Direct later actions to the bot `account`. The default is the fake server's first bot."""


class FakeServer(Protocol):
    """A platform on loopback, with the operations of its users and moderators. Accounts are identified by name."""

    platform: str
    changes: ChangeNotifier

    async def start(self) -> None: ...

    async def close(self) -> None: ...

    def add_bot(self, account: str) -> str:
        """Register a bot and return its token."""

    def add_user(self, name: str) -> SimulatedUser: ...

    def add_channel(
        self,
        name: str,
        *,
        admin: SimulatedUser,
        members: Sequence[SimulatedUser] = (),
        bots: Sequence[str] = (),
        kind: ChannelKind = ChannelKind.CHANNEL,
        description: str = "",
    ) -> SandboxChannel:
        """Add a channel that only `admin` and `members` can read, in which `bots` have the permissions they need."""

    def list_posts(self, channel: SandboxChannel | None = None) -> list[SandboxPost]:
        """Return the visible posts in `channel`, or in all channels, oldest first."""

    def delete_post(self, post: SandboxPost) -> None: ...

    def delete_channel(self, channel: SandboxChannel) -> None: ...

    def ban_carriers(self, channel: SandboxChannel) -> None:
        """Ban every carrier from the channel, delete its webhooks, and allow no new ones."""

    def inject_fault(self, fault: Fault, *, times: int = 1, after: int = 0) -> None:
        """Let the next `after` attempts to post succeed, in any channel, then fail `times` attempts with `fault`."""

    def set_outage(self, is_down: bool) -> None:
        """While down, every request gets a 5xx."""
