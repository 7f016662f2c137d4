"""Errors as JSON, and back as the same classes."""

import logging
import traceback
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, Self

from pydantic import Field

from shadowpost.bags import BagError
from shadowpost.client.schemas import ResponseModel
from shadowpost.common import errors

log = logging.getLogger(__name__)


class AuthenticationError(errors.UnavailableError):
    """The request did not carry the engine's token."""


class SuiteMismatchError(errors.UnavailableError):
    """The request expects another suite than the engine's."""


# The codes are part of the API, so they never change with the classes' names.
ERROR_TYPES: dict[str, tuple[type[Exception], HTTPStatus]] = {
    "input": (errors.InputError, HTTPStatus.BAD_REQUEST),
    "bad_key": (errors.InvalidKeyError, HTTPStatus.BAD_REQUEST),
    "bad_bag": (BagError, HTTPStatus.BAD_REQUEST),
    "token": (AuthenticationError, HTTPStatus.UNAUTHORIZED),
    "suite": (SuiteMismatchError, HTTPStatus.CONFLICT),
    "too_large": (errors.TooLargeError, HTTPStatus.REQUEST_ENTITY_TOO_LARGE),
    "too_few_shares": (errors.TooFewSharesError, HTTPStatus.UNPROCESSABLE_ENTITY),
    "shares_disagree": (errors.InconsistentSharesError, HTTPStatus.UNPROCESSABLE_ENTITY),
    "unknown_format": (errors.UnknownFormatError, HTTPStatus.UNPROCESSABLE_ENTITY),
    "not_recovered": (errors.RecoveryError, HTTPStatus.UNPROCESSABLE_ENTITY),
    "write": (errors.GenerationError, HTTPStatus.UNPROCESSABLE_ENTITY),
    "busy": (errors.BusyError, HTTPStatus.TOO_MANY_REQUESTS),
    "internal": (errors.ShadowpostError, HTTPStatus.INTERNAL_SERVER_ERROR),
    "unavailable": (errors.UnavailableError, HTTPStatus.SERVICE_UNAVAILABLE),
}
_CODES_BY_TYPE = {error_type: code for code, (error_type, _) in ERROR_TYPES.items()}


class ErrorBody(ResponseModel):
    code: str = Field(examples=list(ERROR_TYPES))
    message: str = Field(description="The cause, written for the user.")
    hint: str = Field(default="", description="The next step.")

    @classmethod
    def from_exception(cls, error: Exception) -> Self:
        if isinstance(error, BagError):
            return cls(code=_CODES_BY_TYPE[BagError], message=str(error))
        if not isinstance(error, errors.ShadowpostError):
            # The text of an unexpected error may quote a secret, so only its traceback is logged.
            log.error("%s in a call:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            error = errors.ShadowpostError(f"The engine failed with {type(error).__name__}.", "Its log says where.")
        code = next(_CODES_BY_TYPE[base] for base in type(error).__mro__ if base in _CODES_BY_TYPE)
        return cls(code=code, message=error.message, hint=error.hint)

    def to_exception(self) -> Exception:
        error_type, _ = ERROR_TYPES.get(self.code, ERROR_TYPES["internal"])
        return BagError(self.message) if error_type is BagError else error_type(self.message, self.hint)

    @property
    def status(self) -> HTTPStatus:
        return ERROR_TYPES[self.code][1]


class ErrorEnvelope(ResponseModel):
    error: ErrorBody


def convert_validation_errors(details: Sequence[Mapping[str, Any]]) -> errors.InputError:
    """Describe one of pydantic's errors by its location and its rule, without quoting the input."""
    # A union reports each of its members; the deepest location is in the intended one.
    detail = max(details, key=lambda detail: len(detail["loc"]))
    location, reason = detail["loc"], detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "extra_forbidden":
        location, reason = location[:-1], "it has an unknown field"
    error_type = errors.TooLargeError if detail["type"] == "too_long" else errors.InputError
    path = ".".join(map(str, location)) or "body"
    return error_type(f"The request is not valid at {path}: {reason}.", "Compare it with the engine's /openapi.json.")
