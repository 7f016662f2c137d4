"""Keeps secrets, shares, keys and tokens out of logs, at every level and whatever the handler."""

import logging
import re
import sqlite3
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from shadowpost.bots.platforms.base import ChatError
from shadowpost.bots.platforms.token_redaction import REDACTED, known_tokens, redact_tokens
from shadowpost.common.errors import ShadowpostError

# Below WARNING these log whole requests, events or queries.
LIBRARY_LOGGERS = ("telegram", "discord", "httpx", "httpcore", "aiohttp", "aiosqlite", "asyncio")
_SAFE_ERROR_TYPES = (ChatError, ShadowpostError, sqlite3.OperationalError)


def format_redacted_traceback(error: BaseException) -> str:
    """Format the traceback of `error` and its causes, without any exception message that might quote user data."""
    chain: list[BaseException] = []
    exception: BaseException | None = error
    while exception and exception not in chain:
        chain.append(exception)
        exception = exception.__cause__ or (None if exception.__suppress_context__ else exception.__context__)
    return "\nwhich led to\n".join(_format_exception(exception) for exception in reversed(chain))


def _format_exception(error: BaseException) -> str:
    text = error if isinstance(error, _SAFE_ERROR_TYPES) else error.strerror if isinstance(error, OSError) else REDACTED
    return f"{''.join(traceback.format_tb(error.__traceback__))}{type(error).__name__}: {text}"


class _RedactedLogRecord(logging.LogRecord):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A library's arguments can be whole payloads even in a warning, and asyncio quotes a failed call's.
        if self.name.partition(".")[0] in LIBRARY_LOGGERS and isinstance(self.args, tuple):
            self.args = tuple(arg if isinstance(arg, int | float) else REDACTED for arg in self.args)
        try:
            text = self.getMessage()
        except TypeError, ValueError:
            text = str(self.msg)
        if self.name == "asyncio":
            text = re.split(r"[\n(]", text)[0]
        if self.exc_info and self.exc_info[1]:
            text += f"\n{format_redacted_traceback(self.exc_info[1])}"
        self.msg, self.args, self.exc_info = redact_tokens(text), None, None


@contextmanager
def redact_logs(tokens: Iterable[str]) -> Iterator[None]:
    """Redact every log record of this process until the context exits."""
    token_counts = Counter(tokens)
    loggers = {logger: logger.level for logger in map(logging.getLogger, LIBRARY_LOGGERS)}
    factory = logging.getLogRecordFactory()
    known_tokens.update(token_counts)
    logging.setLogRecordFactory(_RedactedLogRecord)
    for logger in loggers:
        logger.setLevel(max(logger.level, logging.WARNING))
    try:
        yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
        logging.setLogRecordFactory(factory)
        known_tokens.__isub__(token_counts)
