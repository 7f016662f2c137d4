"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from shadowpost.common.errors import UnavailableError


@contextmanager
def require_extra(extra: str, purpose: str, alternative_hint: str = "") -> Iterator[None]:
    """Convert a failed import in the block into an `UnavailableError` that names the `extra` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnavailableError(
            f"{purpose} needs the `{extra}` extra, and {error.name} is not installed.",
            f"In Shadowpost's directory, run: pip install '.[{extra}]'. {alternative_hint}".strip(),
        ) from None
