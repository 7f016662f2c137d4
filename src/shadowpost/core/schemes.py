"""The schemes that encode a share as text, and the limits of each."""

from dataclasses import dataclass
from enum import StrEnum

from shadowpost.common.errors import InputError, TooLargeError
from shadowpost.core.shares import MAX_BODY_BYTES, MAX_SHADOWS

MAX_SECRET_BYTES = 4096
MAX_SHORT_SECRET_BYTES = 256


@dataclass(frozen=True)
class SchemeSpec:
    max_secret_bytes: int = MAX_SHORT_SECRET_BYTES  # including padding
    max_body_bytes: int = MAX_BODY_BYTES  # of one message's share
    heights: tuple[int, ...] = (0,)  # the valid values of `SetId.height`, in ascending order
    needs_model: bool = True  # to decode, and so does the bag. If false, the model must not compress the secret either
    can_post: bool = True  # false if the shadows are for holders' cards, and cannot be configured for channels


class Scheme(StrEnum):
    """How a share's bits are encoded as words."""

    COMPACT = "compact"
    DURABLE = "durable"
    GTSS = "gtss"
    PD_HC = "pd-hc"
    PD_AC = "pd-ac"

    @property
    def spec(self) -> SchemeSpec:
        return _SPECS[self]


# Bodies of 32 and 34 bytes are about 130 tokens in their schemes.
_SPECS = {
    Scheme.COMPACT: SchemeSpec(max_secret_bytes=MAX_SECRET_BYTES),
    Scheme.DURABLE: SchemeSpec(needs_model=False, can_post=False),
    Scheme.GTSS: SchemeSpec(max_body_bytes=34, heights=(4, 5)),  # GF(2**height) allows 2**height shadows
    Scheme.PD_HC: SchemeSpec(max_body_bytes=32),
    Scheme.PD_AC: SchemeSpec(max_body_bytes=32),
}


class Objective(StrEnum):
    """What to prefer among several variants of each message. For `gtss`, what its goal programme maximises."""

    FLUENCY = "fluency"
    TOPIC = "topic"


@dataclass(frozen=True)
class SplitOptions:
    scheme: Scheme = Scheme.COMPACT
    goal: Objective | None = None
    pad_to: int = 0


def validate_split(secret: bytes, k: int, n: int, pad_to: int = 0, scheme: Scheme = Scheme.COMPACT) -> None:
    """Raise `InputError` if the arguments exceed the limits of the format or of `scheme`. It loads no model."""
    if not secret:
        raise InputError("The secret is empty.")
    if len(secret) > MAX_SECRET_BYTES:
        raise TooLargeError(
            f"The secret is longer than {MAX_SECRET_BYTES:,} bytes.",
            "Encrypt the file (with age, for example) and split its key instead.",
        )
    max_bytes = scheme.spec.max_secret_bytes
    if max_bytes < MAX_SECRET_BYTES and max(len(secret), pad_to) > max_bytes:
        raise TooLargeError(
            f"The {scheme} scheme takes secrets of up to {max_bytes} bytes, padding included.",
            "Encrypt the secret (with age, for example) and split its key instead.",
        )
    if not 2 <= k <= n <= MAX_SHADOWS:
        raise InputError(f"{k} of {n} is not possible.", f"Choose k and n with 2 <= k <= n <= {MAX_SHADOWS}.")
    if not 0 <= pad_to <= MAX_SECRET_BYTES:
        raise InputError(f"Padding goes from 0 to {MAX_SECRET_BYTES:,} bytes, not {pad_to}.")
    if 0 < pad_to < len(secret):
        raise InputError(
            f"The secret is longer than {pad_to:,} bytes, so padding to that would not hide its size.",
            "Pad to a larger size. A final newline counts.",
        )
