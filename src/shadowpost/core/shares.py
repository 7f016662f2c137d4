"""The share: one of the n binary pieces of a secret, or the part of a long piece that fits in one message."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_SHADOWS = 32
MAX_PARTS = 255
DATA_KEY_BYTES = 16
MIN_BODY_BYTES = 16
MAX_BODY_BYTES = 46  # about 110 tokens; small models lose coherence in longer messages


class SetId(NamedTuple):
    """What all shares of one secret have in common."""

    number: int  # 16 random bits
    k: int
    dispersed: bool  # the bodies hold a shared key and 1/k of the ciphertext, rather than a shared payload
    body_bytes: int
    parts: int  # the number of messages in each shadow
    height: int = 0  # of a `gtss` set: the bits in each value of its matrix


@dataclass(frozen=True)
class Share:
    set_id: SetId
    index: int  # 1 to n
    part: int  # 0 to parts - 1
    body: bytes = field(repr=False)


def count_complete_shadows(shares: Sequence[Share]) -> int:
    """Return the minimum, over all parts, of the number of distinct indices. `shares` are of one set."""
    counts_by_part = Counter(part for _, part in {(share.index, share.part) for share in shares})
    return min(counts_by_part[part] for part in range(shares[0].set_id.parts))
