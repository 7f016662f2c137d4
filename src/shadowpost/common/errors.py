"""One error class per situation. The text is written for the user and never quotes a secret, a share or a key."""


class ShadowpostError(Exception):
    """A one-line cause, and a hint that names the next step."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class InputError(ShadowpostError):
    """The caller's input is invalid."""


class InvalidKeyError(InputError):
    """A key or key file is mistyped or malformed."""


class TooLargeError(InputError):
    """The input exceeds a documented limit."""


class RecoveryError(ShadowpostError):
    """No secret can be recovered from the given shares."""


class TooFewSharesError(RecoveryError):
    """Fewer than k different shares."""


class InconsistentSharesError(RecoveryError):
    """No k of the shares give a payload with a valid tag."""


class UnknownFormatError(RecoveryError):
    """The shares are authentic, but this version cannot unpack their payload."""


class GenerationError(ShadowpostError):
    """No variant of a share gave a text that passes validation."""


class BusyError(ShadowpostError):
    """The engine's queue is full; the same request may succeed later."""


class UnavailableError(ShadowpostError):
    """The engine cannot be installed, started, trusted or reached."""
