"""The protocol that the local engine and the HTTP client both implement."""

from collections.abc import Callable, Sequence
from typing import Protocol

from shadowpost.bags import Bag
from shadowpost.common.errors import TooLargeError
from shadowpost.core.keys import Key
from shadowpost.core.results import RecoveryResult, ScanResult, Shadow
from shadowpost.core.schemes import Objective, Scheme
from shadowpost.core.shares import Share

MAX_TEXT_CHARS = 16_000_000

ProgressCallback = Callable[[float], None]
"""Called on the caller's event loop with the fraction done, from 0 to 1."""


class Engine(Protocol):
    """No call blocks the event loop or retains its arguments. Cancelling a call frees its resources.

    Every call may raise `BusyError` or `UnavailableError`.
    """

    async def split_secret(
        self,
        secret: bytes,
        k: int,
        bags: Sequence[Bag],
        key: Key,
        *,
        scheme: Scheme = Scheme.COMPACT,
        goal: Objective | None = None,
        pad_to: int = 0,
        progress: ProgressCallback | None = None,
    ) -> list[Shadow]:
        """Return one shadow per bag, of which any `k` recover `secret`. `pad_to` hides sizes up to that many bytes."""

    async def rewrite_shadow(
        self, shares: Sequence[Share], bag: Bag, key: Key, *, scheme: Scheme = Scheme.COMPACT
    ) -> Shadow:
        """Generate new text for `shares`, in their order. They have one index, and come from `scan_text`."""

    async def scan_text(
        self,
        text: str,
        keys: Sequence[Key],
        bags: Sequence[Bag] = (),
        *,
        repair: bool = True,
        progress: ProgressCallback | None = None,
    ) -> ScanResult:
        """Find the shadows in any text. `bags` are custom bags; the shipped ones are always tried.

        Keyless shadows decode only if `NO_KEY` is in `keys`. Without `repair`, damaged shadows are skipped
        and not reported, and ordinary text is rejected sooner.
        """

    async def recover_secret(
        self, shares: Sequence[Share], *, progress: ProgressCallback | None = None
    ) -> RecoveryResult:
        """Combine shares of one set, or raise `RecoveryError`."""

    async def close(self) -> None: ...


def validate_text(text: str) -> None:
    if len(text) > MAX_TEXT_CHARS:
        raise TooLargeError(
            f"The text is longer than {MAX_TEXT_CHARS:,} characters.",
            "Export a shorter range of dates, or paste only the shadows.",
        )
