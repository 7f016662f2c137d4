"""Generates messages in a `WordCoding`. A sentence that fails validation is discarded and generated again."""

from itertools import islice

from shadowpost.core.normalization import MAX_MESSAGE_CHARS
from shadowpost.engine.codecs.coding import WordCoding, WordEncoder
from shadowpost.engine.generation import content_filter
from shadowpost.engine.generation.generator import GenerationRequest, MessageGenerator, MessageVariant, PendingMessage
from shadowpost.engine.generation.validator import MAX_SENTENCE_WORDS
from shadowpost.engine.model.sampling_policy import TopicPolicy
from shadowpost.engine.model.tokenizer import TokenKind

MAX_VARIANTS = 6
MAX_TOKENS_PER_BIT = 3  # before a variant is abandoned


class BacktrackingGenerator(MessageGenerator):
    tokens_per_bit = 1  # including discarded tokens

    def __init__(self, request: GenerationRequest, coding: WordCoding) -> None:
        super().__init__(request)
        self._coding = coding

    def _count_bits(self, message: PendingMessage) -> int:
        return self._coding.count_bits(self._key, message.share)

    async def _generate_variant(self, message: PendingMessage) -> None:
        for variant in islice(message.untried_variants, MAX_VARIANTS):
            async with self._coding.open_encoder(
                self._scheduler, self._usage, message.policy, self._key, message.share, variant
            ) as encoder:
                text = await self._generate_text(encoder, message.policy, self._count_bits(message))
            if text and encoder.is_decodable(text):
                message.accepted_variants.append(MessageVariant(text, len(encoder.tokens), encoder.surprisal))
                return
            self._rejections["no word fitted"] += 1
            self._advance_progress(-encoder.bit_count)
        raise self._build_rejection_error(message)

    async def _generate_text(self, encoder: WordEncoder, policy: TopicPolicy, total_bits: int) -> str | None:
        """Generate up to the end of the sentence that encodes the last bit. Return None on failure."""
        vocabulary = policy.vocabulary
        for _ in range(MAX_TOKENS_PER_BIT * total_bits):
            previous_count = encoder.bit_count
            is_appended = await encoder.append_token()
            self._advance_progress(encoder.bit_count - previous_count)
            if not is_appended:
                break
            stops = [
                i + 1 for i, token in enumerate(encoder.tokens) if vocabulary.kinds[token] is TokenKind.SENTENCE_END
            ]
            is_sentence_end = stops[-1:] == [len(encoder.tokens)]
            sentence_start = [0, *stops][-1 - is_sentence_end]
            text = vocabulary.decode(encoder.tokens)[1:] if is_sentence_end else ""
            if is_sentence_end:
                reason = _find_violation(text, encoder.tokens, policy)
            else:
                word_count = sum(map(vocabulary.is_word_start, encoder.tokens[sentence_start:]))
                reason = "a run-on sentence" if word_count > MAX_SENTENCE_WORDS else None
            if reason:
                self._rejections[reason] += 1
                previous_count = encoder.bit_count
                encoder.backtrack_to(sentence_start)
                self._advance_progress(encoder.bit_count - previous_count)
            elif is_sentence_end and encoder.bit_count == total_bits:
                return text
        return None


def _find_violation(text: str, tokens: list[int], policy: TopicPolicy) -> str | None:
    if policy.vocabulary.encode(" " + text) != tokens:
        return "a made-up word"
    if len(text) >= MAX_MESSAGE_CHARS:
        return "too long"
    return content_filter.find_violation(text, policy.bag.posts, finished=True)
