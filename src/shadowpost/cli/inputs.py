"""Reads files and standard input with a size limit, so that an endless or huge input fails immediately."""

import sys
from pathlib import Path

from shadowpost.cli.output import is_terminal
from shadowpost.common.errors import InputError, TooLargeError

STANDARD_INPUT = Path("-")


def is_terminal_input(path: Path | None) -> bool:
    """Return whether `path` means standard input, and that is a terminal."""
    return path in (None, STANDARD_INPUT) and is_terminal(sys.stdin)


def check_single_stdin(names: str, *paths: Path | None) -> None:
    """Raise if more than one of `paths` is piped standard input, which can be read only once."""
    if paths.count(STANDARD_INPUT) > 1 and not is_terminal(sys.stdin):
        raise InputError(f"Only one of {names} can come from standard input.", "Put the other in a file.")


def read_input(path: Path | None, max_bytes: int, label: str = "", hint: str = "") -> bytes:
    """Return at most `max_bytes` + 1 bytes. Errors show `label` instead of `path`, which may be a mistyped secret."""
    try:
        if path is None or path == STANDARD_INPUT:
            return sys.stdin.buffer.read(max_bytes + 1) if sys.stdin else b""
        with path.open("rb") as file:
            return file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {_describe_input(path, label)}: {error.strerror}.", hint) from None


def read_plain_text(path: Path | None, max_bytes: int, label: str = "", hint: str = "") -> str:
    """Return the decoded file. Raise if it exceeds `max_bytes` or has markup, such as RTF."""
    from shadowpost.client.text_extraction import decode_text, is_plain_text

    data = read_input(path, max_bytes, label, hint)
    if len(data) > max_bytes:
        raise TooLargeError(
            f"Cannot read {_describe_input(path, label)}: it is far too large.", "Is this the right file?"
        )
    if not is_plain_text(text := decode_text(data)):
        raise InputError(
            f"Cannot read {_describe_input(path, label)}: it is not plain text.",
            "Save it as plain text (.txt, UTF-8). In TextEdit, choose Format, Make Plain Text.",
        )
    return text


def read_document(path: Path | None) -> str:
    """Return the text of a plain file, a chat export or a saved e-mail."""
    from shadowpost.client.text_extraction import MAX_FILE_BYTES, extract_text

    data = read_input(path, MAX_FILE_BYTES)
    try:
        return extract_text(path.name if path else "", data)
    except InputError as error:
        if path in (None, STANDARD_INPUT):
            raise
        raise type(error)(f"{path}: {error.message}", error.hint) from None


def _describe_input(path: Path | None, label: str) -> str:
    return label or ("standard input" if path in (None, STANDARD_INPUT) else str(path))
