"""The state of a recovery, independent of any front end: the decoded shares, grouped by secret."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shadowpost.common.errors import RecoveryError
from shadowpost.core.results import DecodedMessage
from shadowpost.core.shares import SetId, Share, count_complete_shadows
from shadowpost.core.sharing import TagBudget, combine_shares


@dataclass(frozen=True)
class ShareGroup:
    """The distinct decoded messages of one secret, under one key."""

    messages: tuple[DecodedMessage, ...]

    @property
    def set_id(self) -> SetId:
        return self.messages[0].share.set_id

    @property
    def shares(self) -> list[Share]:
        return [message.share for message in self.messages]

    @property
    def shadow_count(self) -> int:
        """The number of indices of the scarcest part, since each part may come from different shadows."""
        return count_complete_shadows(self.shares)

    @property
    def threshold(self) -> int:
        return self.set_id.k

    @property
    def is_recoverable(self) -> bool:
        return self.shadow_count >= self.threshold

    def get_prefixes(self, shares: Iterable[Share]) -> list[str]:
        """Return the first words of the messages that held `shares`."""
        requested = set(shares)
        return [message.prefix for message in self.messages if message.share in requested]

    def split_by_secret(self, budget: TagBudget | None = None) -> list["ShareGroup"]:
        """Return one group per secret. Two secrets have the same set number with probability 1/65,536.

        The search can take seconds, so forged shares are moved to the end, where no later search selects them.
        """
        if len(self.messages) < 2 * self.threshold * self.set_id.parts:
            return [self]
        budget = budget or TagBudget()
        try:
            _, invalid_shares = combine_shares(self.shares, budget)
        except RecoveryError:
            return [self]
        if not invalid_shares:
            return [self]
        valid, invalid = (
            tuple(m for m in self.messages if (m.share in invalid_shares) is is_invalid) for is_invalid in (False, True)
        )
        try:
            combine_shares(invalid_shares, budget)  # forged shares fail here; another secret's pass
        except RecoveryError:
            return [ShareGroup(valid + invalid)]
        return [ShareGroup(valid), *ShareGroup(invalid).split_by_secret(budget)]


def group_shares(messages: Iterable[DecodedMessage]) -> Sequence[ShareGroup]:
    """Group `messages` by key and set id, the fewest missing shadows first. Duplicates count once."""
    by_secret: dict[tuple[int, SetId], dict[Share, DecodedMessage]] = {}
    for message in messages:
        by_secret.setdefault((message.key_index, message.share.set_id), {}).setdefault(message.share, message)
    return sorted(
        (ShareGroup(tuple(by_share.values())) for by_share in by_secret.values()),
        key=lambda group: max(group.threshold - group.shadow_count, 0),
    )


def group_by_secret(messages: Iterable[DecodedMessage]) -> list[ShareGroup]:
    """Like `group_shares`, but also separate secrets that have the same set id. It can take seconds."""
    return [subgroup for group in group_shares(messages) for subgroup in group.split_by_secret()]
