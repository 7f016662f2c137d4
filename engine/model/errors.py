"""Errors that the engine handles itself. Callers see them only as their base class."""

from shadowpost.common.errors import UnavailableError


class DeviceMismatchError(UnavailableError):
    """A device failed, or computed other bits than the suite defines."""
