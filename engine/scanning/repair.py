"""Repairs one typo in a message. The model only ranks the candidate edits; the share's tag accepts one."""

import asyncio
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from rapidfuzz import process
from rapidfuzz.distance import OSA

from shadowpost.core.results import FailureReason
from shadowpost.core.sealing import MIN_SEALED_BYTES
from shadowpost.engine.codecs import base
from shadowpost.engine.codecs.base import Codec, DecodeResult, StopReason
from shadowpost.engine.model.sampling_policy import MAX_MESSAGE_TOKENS, TopicPolicy
from shadowpost.engine.model.scheduler import RequestUsage, TokenSequence
from shadowpost.engine.model.tokenizer import SPACE_MARKER, TokenKind

STRIDE_TOKENS = 12
MAX_WORD_CHARS = 30
# Invalid tokens within INVALID_SPAN_WORDS words count once. A typo rarely gives two, and human text gives about five.
INVALID_SPAN_WORDS, MAX_INVALID_TOKENS = 4, 2
MIN_MESSAGE_BITS = 8 * MIN_SEALED_BYTES - 16  # what every message encodes, even with a word missing
# Costs in bits, to rank the candidate edits.
IMPOSSIBLE_BITS, TYPICAL_BITS, UNSEEN_BITS, SECOND_TYPO_BITS = 24, 6, 4, 5


@dataclass(frozen=True, order=True)
class _CandidateEdit:
    """Replaces the text's tokens from `start` to `stop` by `tokens`, whose first `unchanged_count` are the same."""

    cost: float
    start: int
    stop: int
    unchanged_count: int
    tokens: list[int] = field(repr=False)


class MessageRepairer:
    """Analyses and repairs one text under one bag. `sequence` must have capacity for two messages."""

    def __init__(self, sequence: TokenSequence, policy: TopicPolicy, codecs: Sequence[Codec], text: str) -> None:
        self._sequence, self._codecs, self._vocabulary = sequence, codecs, policy.vocabulary
        self._tokens = policy.vocabulary.encode(" " + text)[:MAX_MESSAGE_TOKENS]
        starts = [i for i, token in enumerate(self._tokens) if policy.vocabulary.is_word_start(token)]
        self._word_spans = list(pairwise([*starts, len(self._tokens)]))
        self._distributions = [sequence.initial_distribution]
        self._surprisals: list[float | None] = []
        self.invalid_token_count = 0
        self._result = DecodeResult(0, StopReason.INVALID_TOKEN)
        self.length = len(policy.vocabulary.decode(self._tokens)) - 1

    async def check_plausibility(self) -> bool:
        """Return whether the model could have generated nearly all of the text. Human text has many invalid tokens."""
        last_invalid = -INVALID_SPAN_WORDS
        for word_index, (start, stop) in enumerate(self._word_spans):
            while len(self._distributions) <= stop:
                self._distributions += await self._sequence.append_tokens(
                    self._tokens[: len(self._distributions) + STRIDE_TOKENS], len(self._distributions) - 1
                )
            is_required = not self._has_enough_bits(self._surprisals)
            self._surprisals += [self._distributions[i].get_surprisal(self._tokens[i]) for i in range(start, stop)]
            if None in self._surprisals[start:stop] and word_index >= last_invalid + INVALID_SPAN_WORDS:
                last_invalid = word_index
                self.invalid_token_count += is_required
                if self.invalid_token_count > MAX_INVALID_TOKENS:
                    return False
            if not is_required and word_index == last_invalid + INVALID_SPAN_WORDS - 1:
                break  # decoding stops at the first invalid token, and any text may follow the share
        self._result = await base.decode_tokens(self._sequence, self._tokens, self._codecs, self._distributions)
        return True

    @staticmethod
    def _has_enough_bits(surprisals: Sequence[float | None]) -> bool:
        return sum(TYPICAL_BITS if bits is None else bits for bits in surprisals) >= MIN_MESSAGE_BITS

    @property
    def failure_reason(self) -> FailureReason | None:
        """Why the text did not decode, or None if it may be human text."""
        possible = list(takewhile(lambda bits: bits is not None, self._surprisals))
        if (
            self._has_enough_bits(possible)
            and self._vocabulary.kinds[self._tokens[len(possible) - 1]] is TokenKind.SENTENCE_END
        ):
            return FailureReason.WRONG_KEY
        if len(possible) >= self._word_spans[-1][0]:
            return FailureReason.CUT_OFF
        return FailureReason.EDITED if self._has_enough_bits(self._surprisals) else None

    async def repair_message(self, usage: RequestUsage, token_limit: int) -> tuple[list[int], DecodeResult] | None:
        """Try candidate edits until one decodes or `usage.token_count` reaches `token_limit`."""
        if not isinstance(self._result.value, StopReason):
            return self._tokens, self._result
        if not self._has_enough_bits(self._surprisals):
            return None
        edits = list[_CandidateEdit]()
        for word_index, (start, _) in enumerate(self._word_spans):
            if start <= self._result.token_count and usage.token_count < token_limit:
                edits += self._generate_edits(word_index)
                await asyncio.sleep(0)
        for edit in sorted(edits):
            if usage.token_count >= token_limit:
                break
            tokens = self._tokens[: edit.start] + edit.tokens + self._tokens[edit.stop :]
            prefix_length = edit.start + edit.unchanged_count
            sequence = self._sequence.fork(prefix_length, MAX_MESSAGE_TOKENS)
            result = await base.decode_tokens(sequence, tokens, self._codecs, self._distributions[: prefix_length + 1])
            if not isinstance(result.value, StopReason):
                return tokens, result
        return None

    def _generate_edits(self, word_index: int) -> Iterator[_CandidateEdit]:
        start, stop = self._word_spans[word_index]
        word = self._vocabulary.decode(self._tokens[start:stop])[1:]
        if len(word) > MAX_WORD_CHARS:
            return
        spellings = dict.fromkeys(self._find_similar_words(word, start), SECOND_TYPO_BITS)
        spellings |= dict.fromkeys(_generate_typos(word), 0)
        for spelling, cost in spellings.items():
            yield from self._score_edit(start, stop, spelling, cost)
        if word_index + 1 < len(self._word_spans):
            end = self._word_spans[word_index + 1][1]
            next_word = self._vocabulary.decode(self._tokens[stop:end])[1:]
            yield from self._score_edit(start, end, word + next_word, 0)  # split in two
            if word.rstrip(",.!?") == next_word.rstrip(",.!?"):
                yield from self._score_edit(start, end, next_word, 0)  # doubled

    def _find_similar_words(self, word: str, start: int) -> Iterator[str]:
        """Yield the words within edit distance 2 of `word` that the model allows at token index `start`."""
        letters = word.rstrip(",.!?")
        pieces = [self._vocabulary.pieces[token] for token in self._distributions[start].tokens]
        matches = process.extract(SPACE_MARKER + letters, pieces, scorer=OSA.distance, score_cutoff=2, limit=None)
        for piece, _, _ in matches:
            if piece[0] == SPACE_MARKER:
                yield piece[1:] + word[len(letters) :]

    def _score_edit(self, start: int, stop: int, spelling: str, cost: float) -> Iterator[_CandidateEdit]:
        old, new = self._tokens[start:stop], self._vocabulary.encode(" " + spelling)
        extended = new + self._tokens[stop : stop + 1]
        unchanged = next(
            (i for i, (a, b) in enumerate(zip(old, extended, strict=False)) if a != b), min(len(old), len(extended))
        )
        if new == old or unchanged == len(extended) or None in self._surprisals[start : start + unchanged]:
            return
        if (surprisal := self._distributions[start + unchanged].get_surprisal(extended[unchanged])) is None:
            return
        bits = [IMPOSSIBLE_BITS if s is None else s for s in self._surprisals[start + unchanged : stop + 1]]
        # A typo also raises the surprisal of the next token, or makes the text end early.
        next_bits = bits.pop() if stop < len(self._tokens) else IMPOSSIBLE_BITS
        cost += (
            surprisal + UNSEEN_BITS * max(len(new) - unchanged - 1, 0) - sum(bits) - max(next_bits - TYPICAL_BITS, 0)
        )
        yield _CandidateEdit(cost, start, stop, unchanged, new)


def _generate_typos(word: str) -> set[str]:
    """Return every spelling one keystroke away from `word`, and its other capitalisations."""
    splits = [(word[:i], word[i:]) for i in range(len(word) + 1)]
    chars = string.ascii_lowercase + "'- "
    typos = {left + char + right[drop:] for left, right in splits for char in ("", *chars) for drop in (0, 1)}
    typos |= {left + right[1::-1] + right[2:] for left, right in splits}
    typos |= {left + right[:1].swapcase() + right[1:] for left, right in splits}
    typos |= {char + word[drop:] for char in string.ascii_uppercase for drop in (0, 1)}
    typos |= {word.rstrip(",.!?") + mark for mark in ",.!?"} | {word.lower(), word.upper(), word.capitalize()}
    return {typo for typo in typos if typo and typo == typo.strip()}
