"""How long each kind of stored data is kept."""

from dataclasses import dataclass
from typing import Self

from shadowpost.bots.runtime.clock import DAY_SECONDS
from shadowpost.config.models import LimitSettings


@dataclass(frozen=True)
class Retention:
    share_seconds: float  # shadows, shares and undelivered cards
    history_seconds: float  # the record of a send
    invitation_seconds: float

    @classmethod
    def from_limits(cls, limits: LimitSettings) -> Self:
        history_days = max(limits.history_days, 2 * limits.keep_days)
        return cls(limits.keep_days * DAY_SECONDS, history_days * DAY_SECONDS, limits.invitation_days * DAY_SECONDS)
