"""Maps each error to a message and an exit status."""

import traceback
from enum import IntEnum
from pathlib import PurePath

import typer

from shadowpost.bags import BagError
from shadowpost.cli.output import ClosedPipeError, print_notice
from shadowpost.common.errors import InputError, RecoveryError, ShadowpostError


class ExitStatus(IntEnum):
    NOT_RECOVERED = 1
    BAD_INPUT = 2
    FAILED = 3
    INTERRUPTED = 130  # this and the next are what a shell reports for SIGINT and SIGPIPE
    CLOSED_PIPE = 141


def report_error(error: BaseException) -> ExitStatus:
    match error:
        case KeyboardInterrupt():
            return ExitStatus.INTERRUPTED
        case ClosedPipeError():
            return ExitStatus.CLOSED_PIPE
        case ExceptionGroup():
            return report_error(error.exceptions[0])
        case RecoveryError():
            status, message, hint = ExitStatus.NOT_RECOVERED, error.message, error.hint
        case InputError():
            status, message, hint = ExitStatus.BAD_INPUT, error.message, error.hint
        case ShadowpostError():
            status, message, hint = ExitStatus.FAILED, error.message, error.hint
        case BagError():
            status, message, hint = ExitStatus.BAD_INPUT, str(error), ""
        case typer.TyperException():
            command = getattr(getattr(error, "ctx", None), "command_path", "shadowpost")
            status, message, hint = ExitStatus.BAD_INPUT, error.format_message(), f"See `{command} --help`."
        case OSError(strerror=str(reason)):
            status, message, hint = ExitStatus.FAILED, f"{reason}{f': {error.filename}' if error.filename else ''}.", ""
        case MemoryError():
            status, message, hint = ExitStatus.FAILED, "Out of memory.", "Close other programs, and try again."
        case _:
            # An unexpected error's message could contain a secret, so only its type and location are shown.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            location = "/".join(PurePath(frame.filename).parts[-2:])
            message = f"Unexpected {type(error).__name__} at {location}:{frame.lineno}."
            status, hint = ExitStatus.FAILED, "This is a bug in Shadowpost. Please report the line above."
    print_notice(f"error: {message}", "red")
    if hint:
        print_notice(f"hint: {hint}")
    return status
