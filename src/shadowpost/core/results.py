"""The results of splitting a secret, scanning a text and recovering a secret."""

from dataclasses import dataclass, field
from enum import StrEnum

from shadowpost.core.schemes import Scheme
from shadowpost.core.shares import SetId, Share


@dataclass(frozen=True)
class Shadow:
    """The text of one share: one message, or several for a long secret."""

    set_id: SetId
    index: int
    topic: str
    messages: tuple[str, ...] = field(repr=False)

    @property
    def text(self) -> str:
        return "\n\n".join(self.messages)


@dataclass(frozen=True)
class DecodedMessage:
    """One message whose share was decrypted and authenticated."""

    share: Share
    key_index: int  # in the `keys` of `scan_text`
    topic: str
    prefix: str = field(repr=False)  # the first words, which identify the message to a user
    is_repaired: bool = False
    scheme: Scheme = Scheme.COMPACT


class FailureReason(StrEnum):
    WRONG_KEY = "wrong key"  # it decodes to its end, but no key authenticates it; a changed word has the same effect
    CUT_OFF = "cut off"
    EDITED = "edited"


@dataclass(frozen=True)
class DecodeFailure:
    """Text that looks like a shadow and did not decode. Detecting it needs no key."""

    prefix: str = field(repr=False)
    reason: FailureReason


@dataclass(frozen=True)
class ScanResult:
    messages: tuple[DecodedMessage, ...] = ()
    failures: tuple[DecodeFailure, ...] = ()


@dataclass(frozen=True)
class RecoveryResult:
    secret: bytes = field(repr=False)
    invalid_shares: tuple[Share, ...] = ()  # authenticated under the key, but not shares of this secret
