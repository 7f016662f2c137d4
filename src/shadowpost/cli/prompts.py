"""Terminal prompts.

Canonical mode truncates a line at 4,095 bytes, and `getpass` stops at a paste's first line break and leaves the rest to
the shell. So the terminal stays in raw mode, and is read continuously, until the last prompt.
"""

import asyncio
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from prompt_toolkit.input import Input, create_input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

from shadowpost.cli.output import escape_controls, is_terminal, write_stream

# Not every terminal has bracketed paste. A line break is part of a paste if more input follows within this time.
ENTER_DEBOUNCE_SECONDS = 0.15
DEBOUNCE_SECONDS = 0.01

_ENTER_KEYS = (Keys.ControlM, Keys.ControlJ)
_ENABLE_BRACKETED_PASTE, _DISABLE_BRACKETED_PASTE = "\x1b[?2004h", "\x1b[?2004l"


@dataclass(frozen=True)
class TerminalInput:
    text: str = field(repr=False)
    is_pasted: bool  # it arrived in one burst, so it needs no confirmation


class Terminal:
    def __init__(self, key_input: Input, output: TextIO) -> None:
        self._input = key_input
        self._output = output
        self._keys: asyncio.Queue[KeyPress] = asyncio.Queue()

    async def read_input(
        self, prompt: str, *, hidden: bool = False, submit_on_paste: bool = False
    ) -> TerminalInput | None:
        """Return the input before Enter, or None for Ctrl-D. With `submit_on_paste`, a bracketed paste submits it."""
        self.write_text(escape_controls(prompt))
        text: list[str] = []
        burst_count = 0
        while True:
            keys = await self._read_burst()
            is_submitted = _pop_trailing_enter(keys)
            start_index = len(text)
            for key in keys:
                if key.key == Keys.ControlD:
                    if not text:
                        self.write_text("\n")
                        return None
                    is_submitted = True
                elif key.key in (Keys.Backspace, Keys.ControlU):
                    erase_count = min(1, len(text)) if key.key == Keys.Backspace else len(text)
                    self.write_text("" if hidden else "\b \b" * erase_count)
                    del text[len(text) - erase_count :]
                    start_index = min(start_index, len(text))
                    burst_count += 1
                elif submit_on_paste and key.key == Keys.BracketedPaste:
                    text += key.data.rstrip() + "\n"
                    is_submitted = True
                elif not isinstance(key.key, Keys) or key.key in (*_ENTER_KEYS, Keys.Tab, Keys.BracketedPaste):
                    text += key.data
            burst_count += len(text) > start_index
            if not hidden:
                self.write_text(
                    escape_controls(_normalize_newlines(text[start_index:]).rstrip("\n").replace("\t", " "))
                )
            if is_submitted:
                self.write_text("\n")
                return TerminalInput(_normalize_newlines(text), is_pasted=burst_count == 1 and len(text) > 1)

    async def _read_burst(self) -> list[KeyPress]:
        """Return the keys that arrive together: one when typing, and all of them for a paste."""
        keys = [await self._keys.get()]
        while True:
            while not self._keys.empty():
                keys.append(self._keys.get_nowait())
            await asyncio.sleep(ENTER_DEBOUNCE_SECONDS if keys[-1].key in _ENTER_KEYS else DEBOUNCE_SECONDS)
            if self._keys.empty():
                return keys

    def write_text(self, text: str) -> None:
        with suppress(OSError):  # a terminal that hung up is noticed by `on_input_ready`
            write_stream(self._output, text)

    def on_input_ready(self) -> None:
        keys = self._input.read_keys()
        for key in keys:
            self._keys.put_nowait(key)
        if self._input.closed or any(key.key == Keys.ControlC for key in keys):
            self.write_text("\n")
            signal.raise_signal(signal.SIGINT)  # a raw terminal sends no signal itself


def _pop_trailing_enter(keys: list[KeyPress]) -> bool:
    """Remove one trailing line break from `keys`, and return whether there was one."""
    length = 2 if tuple(key.key for key in keys[-2:]) == _ENTER_KEYS else int(keys[-1].key in _ENTER_KEYS)
    del keys[len(keys) - length :]
    return length > 0


def _normalize_newlines(chars: list[str]) -> str:
    """Join `chars`, converting the terminal's carriage returns to newlines."""
    return re.sub(r"\r\n?", "\n", "".join(chars))


@contextmanager
def open_terminal() -> Iterator[Terminal]:
    """Put the terminal in raw mode. Needs a running event loop, and a terminal on standard input or error."""
    with ExitStack() as stack:
        output = sys.stderr
        if not is_terminal(output):
            output = stack.enter_context(Path(_get_tty_path()).open("w"))
        key_input = create_input(sys.stdin if is_terminal(sys.stdin) else sys.stderr)
        terminal = Terminal(key_input, output)
        stack.enter_context(key_input.raw_mode())
        stack.enter_context(key_input.attach(terminal.on_input_ready))
        if os.environ.get("TERM") != "dumb":
            terminal.write_text(_ENABLE_BRACKETED_PASTE)
            stack.callback(terminal.write_text, _DISABLE_BRACKETED_PASTE)
        yield terminal


def write_to_terminal(text: str) -> None:
    """Write `text` to the terminal of standard input, even if the output streams are redirected."""
    with suppress(OSError), Path(_get_tty_path()).open("w") as output:
        write_stream(output, escape_controls(text) + "\n")


def _get_tty_path() -> str:
    return "CONOUT$" if sys.platform == "win32" else os.ttyname(sys.stdin.fileno())
