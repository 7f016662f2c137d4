"""Generates messages in a `StreamCoding`: independently, or a whole set in lockstep if its shares are optimised."""

from dataclasses import dataclass

from shadowpost.common.concurrency import run_concurrently
from shadowpost.core.schemes import Objective
from shadowpost.engine.codecs import registry
from shadowpost.engine.codecs.base import STREAM_BYTES, TokenEncoder, decode_in_one_pass
from shadowpost.engine.codecs.coding import ShareOptimizer
from shadowpost.engine.generation.generator import GenerationRequest, MessageGenerator, MessageVariant, PendingMessage
from shadowpost.engine.generation.validator import MessageValidator, PrefixRegistry
from shadowpost.engine.model.errors import DeviceMismatchError
from shadowpost.engine.model.sampling_policy import MAX_MESSAGE_TOKENS
from shadowpost.engine.model.scheduler import ForwardProgram, TokenSequence
from shadowpost.engine.model.tokenizer import TokenKind

PROGRESS_STEP_BITS = 16
MAX_OPTIMIZED_SHADOWS = 16  # only these are scored, so that their sequences always fit in the KV cache together


@dataclass
class _PartialMessage:
    variant: int
    encoder: TokenEncoder
    validator: MessageValidator
    reported_bits: int = 0  # already reported as progress
    share_token_count: int = 0  # how many tokens encode the whole share; 0 until it is encoded


class ArithmeticGenerator(MessageGenerator):
    tokens_per_bit = 0.25

    def _build_stream(self, message: PendingMessage, variant: int) -> bytes:
        return self._codecs[message].ciphers[0].seal_share(message.share, variant, STREAM_BYTES)

    def _count_bits(self, message: PendingMessage) -> int:
        return 8 * self._codecs[message].ciphers[0].get_sealed_size(message.share)

    def _prepare_messages(self, messages: list[PendingMessage]) -> None:
        scheme, key = self._options.scheme, self._key
        self._codecs = {m: registry.get_encoding_codec(scheme, m.share.set_id, key, m.policy) for m in set(messages)}
        self._prefixes = PrefixRegistry(len(messages))
        super()._prepare_messages(messages)

    async def _generate_variant(self, message: PendingMessage) -> None:
        async with self._scheduler.open_sequence(self._usage, message.policy, MAX_MESSAGE_TOKENS) as sequence:
            await self._resume_draft(message, sequence)

    async def _resume_draft(
        self,
        message: PendingMessage,
        sequence: TokenSequence,
        draft: _PartialMessage | None = None,
        stop_bit: int | None = None,
    ) -> _PartialMessage:
        """Extend `draft` to its end, or until `stop_bit` bits are encoded. A rejected draft restarts from bit 0."""
        draft = await sequence.run_program(self._extend_draft(message, sequence, draft, stop_bit))
        if text := draft.validator.accepted_text:
            encoder = draft.encoder
            if self._scheduler.model.backend.needs_verification:
                tokens = encoder.tokens[: draft.share_token_count]
                if await decode_in_one_pass(sequence, tokens, self._codecs[message]) != message.share:
                    raise DeviceMismatchError("A message did not decode to the share that it was written from.")
            message.accepted_variants.append(MessageVariant(text, len(encoder.tokens), encoder.surprisal))
        return draft

    def _extend_draft(
        self, message: PendingMessage, sequence: TokenSequence, draft: _PartialMessage | None, stop_bit: int | None
    ) -> ForwardProgram[_PartialMessage]:
        codec, size, kinds = self._codecs[message], self._count_bits(message), message.policy.vocabulary.kinds
        while True:
            if not draft or draft.validator.rejection_reason:
                draft = self._start_draft(message, sequence)
            encoder, validator = draft.encoder, draft.validator
            bit_count = encoder.interval.bit_count
            if bit_count == stop_bit and codec.transform((yield from encoder.fetch_distribution()), encoder.tokens):
                return draft
            yield from encoder.append_token()
            if not draft.share_token_count and encoder.interval.bit_count >= size and encoder.is_payload_encoded:
                draft.share_token_count = len(encoder.tokens)
            may_end = draft.share_token_count > 0 and kinds[encoder.tokens[-1]] is TokenKind.SENTENCE_END
            if validator.validate_tokens(
                encoder.tokens,
                may_end and codec.ciphers[0].open_share(encoder.interval.determined_bytes) == message.share,
            ):
                self._advance_progress(size - draft.reported_bits)
                return draft
            if validator.rejection_reason:
                self._rejections[validator.rejection_reason] += 1
                self._advance_progress(-draft.reported_bits)
            elif draft.reported_bits + PROGRESS_STEP_BITS <= bit_count <= size:
                self._advance_progress(bit_count - draft.reported_bits)
                draft.reported_bits = bit_count

    def _start_draft(self, message: PendingMessage, sequence: TokenSequence) -> _PartialMessage:
        if (variant := next(message.untried_variants, None)) is None:
            raise self._build_rejection_error(message)
        stream = self._build_stream(message, variant)
        encoder = TokenEncoder(sequence, self._codecs[message], stream, self._count_bits(message) // 8)
        interval_words = self._scheduler.model.backend.validation_interval_words
        return _PartialMessage(variant, encoder, MessageValidator(message.policy, self._prefixes, interval_words))


class OptimizingGenerator(ArithmeticGenerator):
    """Generates a whole set, ordered by index, while a `ShareOptimizer` changes the values of its shares."""

    def __init__(self, request: GenerationRequest, optimizer: ShareOptimizer) -> None:
        super().__init__(request)
        self._optimizer = optimizer

    async def _generate_all(self, messages: list[PendingMessage]) -> None:
        self._prepare_messages(messages)
        parts = [[m for m in messages if m.share.part == part] for part in range(messages[0].share.set_id.parts)]
        concurrency = max(self._scheduler.max_request_sequences // len(parts[0]), 1)
        await run_concurrently(parts, self._generate_part, concurrency)
        await self._generate_each([message for message in messages if not message.accepted_variants])

    async def _generate_part(self, messages: list[PendingMessage]) -> None:
        """Generate one part of every shadow in lockstep, and choose each position's values when all have reached it."""
        optimizer, optimized = self._optimizer, messages[:MAX_OPTIMIZED_SHADOWS]
        goal, drafts = self._options.goal or Objective.FLUENCY, dict[PendingMessage, _PartialMessage]()
        policies = [message.policy for message in optimized]
        async with self._scheduler.open_sequences(self._usage, policies, MAX_MESSAGE_TOKENS) as sequences:

            async def advance_all(stop_bit: int | None) -> None:
                async def advance_one(pair: tuple[PendingMessage, TokenSequence]) -> None:
                    drafts[pair[0]] = await self._resume_draft(*pair, drafts.get(pair[0]), stop_bit)

                await run_concurrently(list(zip(optimized, sequences, strict=True)), advance_one, len(sequences))

            for position, bit_offset in enumerate(optimizer.list_bit_offsets(messages[0].share)):
                await advance_all(bit_offset)
                scores = [
                    optimizer.score_values(m.share, position, drafts[m].encoder, m.policy, goal) for m in optimized
                ]
                shares = optimizer.optimize_shares([m.share for m in messages], position, scores)
                for message, share in zip(messages, shares, strict=True):
                    message.share = share
                for message, draft in drafts.items():
                    draft.encoder.stream = self._build_stream(message, draft.variant)
            await advance_all(None)
