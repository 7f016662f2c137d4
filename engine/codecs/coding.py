"""The two ways to encode a share as text. Each scheme's module implements one of them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

import numpy as np

from shadowpost.bags import Bag
from shadowpost.core.keys import Key
from shadowpost.core.schemes import Objective
from shadowpost.core.shares import Share
from shadowpost.core.suites import SuiteSpec
from shadowpost.engine.codecs.base import Codec, TokenEncoder
from shadowpost.engine.model.sampling_policy import TopicPolicy
from shadowpost.engine.model.scheduler import RequestUsage, Scheduler


class ShareOptimizer(Protocol):
    """Chooses the free values of one part's shares, one position at a time, while their messages are generated."""

    def list_bit_offsets(self, share: Share) -> Sequence[int]: ...
    def score_values(
        self, share: Share, position: int, encoder: TokenEncoder, policy: TopicPolicy, goal: Objective
    ) -> np.ndarray: ...
    def optimize_shares(self, shares: Sequence[Share], position: int, scores: Sequence[np.ndarray]) -> list[Share]: ...


class StreamCoding(NamedTuple):
    """The bits of a sealed share select each token, so decoding needs the model."""

    create_codecs: Callable[[SuiteSpec, Sequence[Key], Bag, int], list[Codec]]  # the int is `SetId.height`
    optimizer: ShareOptimizer | None = None


class WordEncoder(Protocol):
    """Generates one variant of a message, and can discard its last tokens."""

    tokens: list[int]

    @property
    def bit_count(self) -> int: ...
    @property
    def surprisal(self) -> float: ...
    async def append_token(self) -> bool: ...
    def backtrack_to(self, length: int) -> None: ...
    def is_decodable(self, text: str) -> bool: ...


class WordCoding(NamedTuple):
    """The words alone encode the share, so decoding needs no model. The int is the variant."""

    count_bits: Callable[[Key, Share], int]
    open_encoder: Callable[
        [Scheduler, RequestUsage, TopicPolicy, Key, Share, int], AbstractAsyncContextManager[WordEncoder]
    ]
