"""The base class of the generators. It tries variants, keeps the best, and reports progress."""

import secrets
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shadowpost.client.engine_protocol import ProgressCallback
from shadowpost.common.concurrency import run_concurrently
from shadowpost.common.errors import GenerationError
from shadowpost.core.keys import Key
from shadowpost.core.normalization import extract_words
from shadowpost.core.schemes import Objective, SplitOptions
from shadowpost.core.sealing import VARIANT_COUNT
from shadowpost.core.shares import Share
from shadowpost.engine.model.sampling_policy import TopicPolicy
from shadowpost.engine.model.scheduler import RequestUsage, Scheduler

OBJECTIVE_VARIANT_COUNT = 4  # generated for each message when there is an objective


class GenerationRequest(NamedTuple):
    scheduler: Scheduler
    usage: RequestUsage
    key: Key
    options: SplitOptions
    progress: ProgressCallback | None


class MessageVariant(NamedTuple):
    """A text that passed validation and decodes to its share."""

    text: str
    token_count: int
    surprisal: float  # of its tokens under the model's distributions, in bits


def shuffle_variants() -> Iterator[int]:
    """Yield every variant in random order, so that a shadow's variant reveals nothing about the rejected ones."""
    remaining = list(range(VARIANT_COUNT))
    while remaining:
        yield remaining.pop(secrets.randbelow(len(remaining)))


class PendingMessage:
    def __init__(self, share: Share, policy: TopicPolicy) -> None:
        self.share, self.policy = share, policy
        self.untried_variants = shuffle_variants()
        self.accepted_variants: list[MessageVariant] = []


class MessageGenerator(ABC):
    """Generates the messages of one secret."""

    tokens_per_bit: float  # an estimate, for scheduling

    def __init__(self, request: GenerationRequest) -> None:
        self._scheduler, self._usage, self._key, self._options, self._progress = request
        self._encoded_bits = self._total_bits = 0
        self._rejections = Counter[str]()

    async def generate_messages(self, shares: Sequence[tuple[Share, TopicPolicy]]) -> list[str]:
        messages = [PendingMessage(share, policy) for share, policy in shares]
        await self._generate_all(messages)
        if not self._options.goal:
            return [message.accepted_variants[0].text for message in messages]
        return [
            max(m.accepted_variants, key=lambda variant: self._score_variant(variant, m.policy)).text for m in messages
        ]

    @abstractmethod
    def _count_bits(self, message: PendingMessage) -> int:
        """Return how many bits `message` must encode."""

    @abstractmethod
    async def _generate_variant(self, message: PendingMessage) -> None:
        """Append one variant to `message.accepted_variants`, or raise `GenerationError`."""

    async def _generate_all(self, messages: list[PendingMessage]) -> None:
        self._prepare_messages(queue := messages * (OBJECTIVE_VARIANT_COUNT if self._options.goal else 1))
        await self._generate_each(queue)

    async def _generate_each(self, messages: list[PendingMessage]) -> None:
        async def generate_message(message: PendingMessage) -> None:
            try:
                await self._generate_variant(message)
            except GenerationError:
                if not message.accepted_variants:  # with an objective, one accepted variant is enough
                    raise

        await run_concurrently(messages, generate_message, self._scheduler.max_request_sequences)

    def _prepare_messages(self, messages: list[PendingMessage]) -> None:
        self._total_bits = sum(map(self._count_bits, messages))
        self._usage.expected_tokens = int(self.tokens_per_bit * self._total_bits)

    def _advance_progress(self, bit_count: int) -> None:
        """Report `bit_count` more encoded bits. It is negative for discarded text."""
        self._encoded_bits += bit_count
        if self._progress:
            self._progress(self._encoded_bits / self._total_bits)

    def _build_rejection_error(self, message: PendingMessage) -> GenerationError:
        return GenerationError(
            f"No acceptable message could be written on the topic {message.policy.bag.name} "
            f"(the most common problem: {self._rejections.most_common(1)[0][0]}).",
            "Choose another topic, or give this one more everyday words and plainer example posts.",
        )

    def _score_variant(self, variant: MessageVariant, policy: TopicPolicy) -> float:
        if self._options.goal is Objective.TOPIC:
            return len(extract_words(variant.text) & policy.words) / variant.token_count
        return -variant.surprisal / variant.token_count
