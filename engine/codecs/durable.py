"""The durable scheme's encoder: the topic-biased model, constrained to words that encode the frame's next digit.

This is not part of the format, so it may use floating point. Any text with the right words decodes.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from shadowpost.core.durable.code import BASE, STEM_LETTERS, DurableCode, advance_states, encode_stem
from shadowpost.core.durable.words import StemIndex
from shadowpost.core.keys import Key
from shadowpost.core.shares import Share
from shadowpost.engine.model.distribution import SamplingParams, TokenDistribution
from shadowpost.engine.model.fixed_point import MAX_POSITIONS
from shadowpost.engine.model.sampling_policy import TopicBias, TopicPolicy
from shadowpost.engine.model.scheduler import RequestUsage, Scheduler, TokenSequence
from shadowpost.engine.model.tokenizer import SPACE_MARKER, TokenKind, TokenVocabulary

DIGIT_BITS = 4
INVERSE_TEMPERATURE = 1.4  # high, because the digits already add randomness
# The weight factor of a word that encodes the next digit, and its growth for each word since the previous digit.
DIGIT_BOOST, BOOST_PER_WORD = 64.0, 1.4
BIGRAM_PENALTY = 0.5  # the weight factor for each earlier occurrence of the same token pair
MIN_USABLE_MASS = 0.3  # the encoder backtracks if `_ChoicePoint.usable_mass` is below this
WINDOW_TOKENS = 256
OVERLAP_TOKENS = 64  # the most tokens that are kept as context when the window is full


class DurablePolicy:
    """A `TopicPolicy` with a higher top-p, because only one long word in 32 encodes a given digit."""

    sampling = SamplingParams(inverse_temperature=256, top_p=1000)

    def __init__(self, topic_policy: TopicPolicy) -> None:
        self.topic_policy, self.prompt = topic_policy, topic_policy.prompt
        self.cache_key = "durable", topic_policy.cache_key
        self.max_token_count = min(WINDOW_TOKENS, MAX_POSITIONS - len(self.prompt))
        self.initial_bias = topic_policy.initial_bias

    def advance_bias(self, bias: TopicBias, token: int) -> TopicBias:
        return self.topic_policy.advance_bias(bias, token)


@dataclass
class _ChoicePoint:
    """The tokens that may come next. A token that was discarded by backtracking has weight 0."""

    tokens: np.ndarray
    probabilities: np.ndarray  # under the model
    encodes_digit: np.ndarray
    weights: np.ndarray
    selected_index: int = 0

    @property
    def usable_mass(self) -> float:
        """About 1 on average. It is small where most of the probability is on words that cannot be used."""
        return float(self.probabilities @ (np.where(self.encodes_digit, 2 * BASE, 1) * (self.weights > 0)))


@dataclass(frozen=True)
class _EncoderState:
    digit_count: int = 0
    word: str = ""  # the letters of the last word
    words_since_digit: int = 0


class DurableTokenEncoder:
    def __init__(self, sequence: TokenSequence, policy: DurablePolicy, key: Key, share: Share, variant: int) -> None:
        self._sequence, self._policy, self._share, self._code = sequence, policy, share, DurableCode(key)
        self._frame, self._rng = self._code.build_frame(share, variant), np.random.default_rng()
        self._vocabulary = policy.topic_policy.vocabulary
        self._code_states = [np.zeros(1, np.int64)]
        for digit in self._frame:
            self._code_states.append(advance_states(self._code_states[-1], digit))
        self._window_start = self._cached_count = 0  # the sequence holds tokens[_window_start:_cached_count]
        self.tokens: list[int] = []
        self._history = [_EncoderState()]
        self._choices = [self._build_choice(sequence.initial_distribution)]

    @property
    def bit_count(self) -> int:
        return DIGIT_BITS * self._history[-1].digit_count

    @property
    def surprisal(self) -> float:
        choices = self._choices[: len(self.tokens)]
        return -sum(float(np.log2(choice.probabilities[choice.selected_index])) for choice in choices)

    async def append_token(self) -> bool:
        """Append a token, after backtracking if necessary. Return False if no usable first token remains."""
        if len(self._choices) == len(self.tokens):
            self._choices.append(self._build_choice(await self._fetch_distribution()))
        while (choice := self._choices[-1]).usable_mass < MIN_USABLE_MASS:
            if not self.tokens:
                return False
            self.backtrack_to(len(self.tokens) - 1)
        choice.selected_index = int(self._rng.choice(len(choice.tokens), p=choice.weights / choice.weights.sum()))
        token, state = int(choice.tokens[choice.selected_index]), self._history[-1]
        encodes_digit = bool(choice.encodes_digit[choice.selected_index])
        gap = 0 if encodes_digit else state.words_since_digit + self._vocabulary.is_word_start(token)
        word = self._extend_word(state.word, token)
        self._history.append(_EncoderState(state.digit_count + encodes_digit, word, gap))
        self.tokens.append(token)
        return True

    def backtrack_to(self, length: int) -> None:
        """Keep the first `length` tokens, and ban the token that followed them at that position."""
        del self.tokens[length:], self._history[length + 1 :], self._choices[length + 1 :]
        self._choices[-1].weights[self._choices[-1].selected_index] = 0
        self._cached_count = min(self._cached_count, length)

    def is_decodable(self, text: str) -> bool:
        return self._code.decode_stems(StemIndex(text).stems) == (self._share, len(self._frame))

    async def _fetch_distribution(self) -> TokenDistribution:
        if not 0 < len(self.tokens) - self._window_start <= self._policy.max_token_count:
            earliest, kinds = max(len(self.tokens) - OVERLAP_TOKENS, 0), self._vocabulary.kinds
            starts = (
                i
                for i in range(earliest, len(self.tokens))
                if not i or kinds[self.tokens[i - 1]] is TokenKind.SENTENCE_END
            )
            self._window_start = self._cached_count = next(starts, earliest)
        window = self.tokens[self._window_start :]
        distributions = await self._sequence.append_tokens(window, self._cached_count - self._window_start)
        self._cached_count = len(self.tokens)
        return distributions[-1]

    def _extend_word(self, word: str, token: int) -> str:
        piece = self._vocabulary.pieces[token]
        return piece[1:].lower() if piece[0] == SPACE_MARKER else word + piece.strip("',.!?-")

    def _build_choice(self, distribution: TokenDistribution) -> _ChoicePoint:
        state, tokens = self._history[-1], distribution.tokens
        kinds, stems = (column[tokens] for column in _get_kinds_and_stems(self._vocabulary))
        banned = kinds == TokenKind.HYPHEN  # people retype it as a space, or as nothing
        if len(state.word) < STEM_LETTERS:
            for i in np.flatnonzero((kinds == TokenKind.CONTINUATION) | (kinds == TokenKind.CLITIC)):
                stems[i] = encode_stem(self._extend_word(state.word, tokens[i]))
            banned |= (kinds == TokenKind.CLITIC) & (stems > 0)  # "dog's", for the same reason
        encodes_digit = np.zeros(len(tokens), bool)
        if state.digit_count < len(self._frame):
            digits = self._code.get_digits(self._code_states[state.digit_count], stems)
            encodes_digit = (digits == self._frame[state.digit_count]) & (stems > 0)
            banned |= (stems > 0) & ~encodes_digit
        probabilities = distribution.weights / distribution.cumulative_weights[-1]
        is_boosted = encodes_digit & (kinds != TokenKind.CONTINUATION)
        boost = np.where(is_boosted, DIGIT_BOOST * BOOST_PER_WORD**state.words_since_digit, 1)
        weights = probabilities**INVERSE_TEMPERATURE * boost
        for last, successor in pairwise(self.tokens):
            if last == self.tokens[-1]:
                weights[tokens == successor] *= BIGRAM_PENALTY
        return _ChoicePoint(tokens[~banned], probabilities[~banned], encodes_digit[~banned], weights[~banned])


def count_bits(key: Key, share: Share) -> int:
    return DIGIT_BITS * len(DurableCode(key).build_frame(share, 0))


@asynccontextmanager
async def open_encoder(
    scheduler: Scheduler, usage: RequestUsage, topic_policy: TopicPolicy, key: Key, share: Share, variant: int
) -> AsyncIterator[DurableTokenEncoder]:
    policy = DurablePolicy(topic_policy)
    async with scheduler.open_sequence(usage, policy, policy.max_token_count) as sequence:
        yield DurableTokenEncoder(sequence, policy, key, share, variant)


@lru_cache(maxsize=1)
def _get_kinds_and_stems(vocabulary: TokenVocabulary) -> tuple[np.ndarray, np.ndarray]:
    """Return each token's kind, and the stem of the word that it starts (0 if none)."""
    stems = [
        encode_stem(piece[1:].lower()) if kind in (TokenKind.CAPITALIZED, TokenKind.WORD) else 0
        for piece, kind in zip(vocabulary.pieces, vocabulary.kinds, strict=True)
    ]
    return vocabulary.token_classes, np.array(stems, np.int64)
