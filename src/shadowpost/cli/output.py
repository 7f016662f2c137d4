"""Writes results to standard output, and notices to standard error."""

import errno
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import typer

from shadowpost.common.errors import ShadowpostError


class ClosedPipeError(Exception):
    """The reader of standard output closed the pipe."""


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def is_discarded(stream: TextIO | None) -> bool:
    """Return whether `stream` is the null device. On Windows, pipes and terminals have the same `st_rdev`."""
    if stream is None or stream.isatty():
        return False
    status = os.fstat(stream.fileno())
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == Path(os.devnull).stat().st_rdev


def is_regular_file(stream: TextIO | None) -> bool:
    return stream is not None and stat.S_ISREG(os.fstat(stream.fileno()).st_mode)


def is_stderr_merged() -> bool:
    """Return whether standard error and output are the same file, pipe or socket, as after `2>&1`."""
    if sys.stdout is None or sys.stderr is None or sys.stdout.isatty():
        return False
    status = os.fstat(sys.stdout.fileno())  # Windows gives every pipe the inode number 0
    return status.st_ino != 0 and os.path.samestat(status, os.fstat(sys.stderr.fileno()))


def is_interactive() -> bool:
    """Return whether the user can be prompted. Standard input may be a pipe while standard error is a terminal."""
    return is_terminal(sys.stdin) or is_terminal(sys.stderr)


def escape_controls(text: str) -> str:
    """Escape unprintable characters other than newline: escape sequences, carriage returns, direction marks."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def write_stream(stream: TextIO | None, data: str | bytes) -> None:
    """Write `data` past the buffer of `stream`, so that a write error is raised here and not again at exit."""
    if stream is None:
        raise OSError(errno.EBADF, "It is closed")
    with open(stream.fileno(), "wb", closefd=False) as file:
        file.write(data.encode(stream.encoding, "backslashreplace") if isinstance(data, str) else data)


def print_notice(text: str, colour: str | None = None) -> None:
    """Print `text` to standard error. Write errors are ignored, so that they cannot block the result."""
    text = escape_controls(text)
    if colour and is_terminal(sys.stderr) and not os.environ.get("NO_COLOR"):
        text = typer.style(text, fg=colour)
    with suppress(OSError):
        write_stream(sys.stderr, text + "\n")


def write_stdout(data: str | bytes) -> None:
    try:
        write_stream(sys.stdout, data.encode() if isinstance(data, str) else data)
    except BrokenPipeError:
        raise ClosedPipeError from None
    except OSError as error:
        raise ShadowpostError(
            f"Cannot write to standard output: {error.strerror}.", "The output is incomplete. Run the command again."
        ) from None


def restrict_permissions(stream: TextIO | None) -> None:
    """Remove group and other permissions if `stream` is an empty file, as after a shell's `>`."""
    if stream is not None:
        status = os.fstat(stream.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size == 0 and hasattr(os, "fchmod"):
            with suppress(OSError):  # some file systems have no modes
                os.fchmod(stream.fileno(), stat.S_IMODE(status.st_mode) & 0o700)


def write_private(data: str | bytes) -> None:
    """Write a key or a secret to standard output, restricting a new file's permissions first."""
    restrict_permissions(sys.stdout)
    write_stdout(data)


def write_secret(secret: bytes) -> None:
    """Write the exact bytes of `secret`. On a terminal, escape its control characters."""
    if not is_terminal(sys.stdout):
        write_private(secret)
        return
    text = secret.decode(errors="backslashreplace")
    escaped = "\t".join(map(escape_controls, text.split("\t")))
    if escaped.encode() != secret:
        print_notice("The secret is shown with escapes such as \\x1b. For its exact bytes, add `> FILE`.", "yellow")
    write_stdout(escaped if escaped.endswith("\n") else escaped + "\n")


def write_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write aligned columns. Rich's tables are not used, because importing them would slow `shadowpost topics`."""
    lines = [list(map(escape_controls, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    write_stdout("".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() + "\n" for line in lines))


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[float], None] | None]:
    """Yield a callback that updates a transient progress bar, or None if standard error is not a terminal.

    Until the first update only `label` is printed, so that the model's download bar can use the line.
    """
    if not is_terminal(sys.stderr):
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(label, total=1)

    def update_progress(fraction: float) -> None:
        bar.update(task, completed=fraction)
        bar.start()

    placeholder = f"{label}..."
    write_stream(sys.stderr, placeholder + "\r")
    try:
        yield update_progress
    finally:
        if bar.live.is_started:
            bar.stop()
        with suppress(OSError):
            write_stream(sys.stderr, " " * len(placeholder) + "\r")
