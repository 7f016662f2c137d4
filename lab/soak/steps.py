"""User actions, as steps that can be verified and retried after a fault."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from shadowpost.sandbox.user import DisplayedMessage, SimulatedUser

# Progress and notices. Anything else is the bot's answer.
IGNORED_REPLIES = (
    r"^($|Writing |Checking |Fetching |One moment|Pass the next|Vault [^:]+:|There is a secret|\w+ opened your"
    r"|Posted for|Still posting|This message has expired|I was interrupted)"
)


class UnexpectedReplyError(Exception):
    """The bot's reply did not match the expected pattern."""


class InvariantError(Exception):
    """The service violated one of its guarantees."""


async def _return_false() -> bool:
    return False


@dataclass(frozen=True)
class SoakStep:
    """`action` returns once the bot acknowledges it. `has_applied` tells whether a failed `action` took effect."""

    name: str
    action: Callable[[], Awaitable[object]]
    has_applied: Callable[[], Awaitable[bool]] = _return_false


async def expect_reply(user: SimulatedUser, expected: str) -> DisplayedMessage:
    """Return the next reply that matches `expected`. Each progress message restarts the timeout."""
    while not (message := await user.wait_for_reply()).matches(expected):
        if not message.matches(IGNORED_REPLIES):
            raise UnexpectedReplyError(message.text)
    return message


async def send_command(user: SimulatedUser, command: str, expected: str) -> DisplayedMessage:
    await user.run_command(command)
    return await expect_reply(user, expected)


async def press_buttons(user: SimulatedUser, message: DisplayedMessage, *path: str) -> DisplayedMessage:
    """Press buttons in turn. `path` alternates a button's label and the pattern of the expected reply."""
    for label, expected in zip(path[::2], path[1::2], strict=True):
        if not message.find_button(label):
            raise UnexpectedReplyError(f"No {label} under: {message.text}")
        await user.press_button(label, message)
        message = await expect_reply(user, expected)
    return message


def check_secret(message: DisplayedMessage, secret: str) -> None:
    if message.text.splitlines()[-1] != secret:
        raise InvariantError("The wrong secret was recovered.")
