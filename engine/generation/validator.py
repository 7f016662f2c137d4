"""Validates a message during generation, so that a rejected variant costs few tokens."""

from shadowpost.core.normalization import LEADING_WORDS, MAX_MESSAGE_CHARS, extract_words, get_leading_words
from shadowpost.engine.generation import content_filter
from shadowpost.engine.model.sampling_policy import MAX_MESSAGE_TOKENS, TopicPolicy
from shadowpost.engine.model.tokenizer import TokenKind

MAX_SENTENCE_WORDS = 45
WORD_START_KINDS = (TokenKind.WORD, TokenKind.CAPITALIZED)


class PrefixRegistry:
    """The first words of one secret's messages, which must all differ."""

    def __init__(self, message_count: int) -> None:
        self.word_count = 2 + sum(message_count > threshold for threshold in (32, 256))
        self._reserved: set[str] = set()

    def reserve_prefix(self, text: str) -> str:
        """Reserve and return the first `word_count` words of `text`. Return "" if another message has them."""
        if (prefix := " ".join(text.lower().split(" ")[: self.word_count])) in self._reserved:
            return ""
        self._reserved.add(prefix)
        return prefix

    def release_prefix(self, prefix: str) -> None:
        self._reserved.discard(prefix)


class MessageValidator:
    """Validates one variant of one message."""

    def __init__(self, policy: TopicPolicy, prefixes: PrefixRegistry, interval_words: int) -> None:
        """The expensive checks run every `interval_words` words, which affects only how early a variant is rejected."""
        self._policy, self._prefixes, self._interval_words = policy, prefixes, interval_words
        self._kinds = policy.vocabulary.kinds
        self._word_count = self._sentence_word_count = 0
        self._word_start, self._is_word_compound = 0, False  # the last word's index, and whether a token continues it
        self._prefix = ""
        self.rejection_reason: str | None = None
        self.accepted_text = ""

    def validate_tokens(self, tokens: list[int], is_payload_encoded: bool) -> bool | None:
        """Call after each token. Return True if complete, False if `rejection_reason` is set, and None otherwise."""
        kind, reason = self._kinds[tokens[-1]], None
        if kind is TokenKind.SENTENCE_END:
            self._sentence_word_count = 0
            if (
                is_payload_encoded
                and self._word_count >= LEADING_WORDS
                and not (reason := self._find_violation(tokens, finished=True))
            ):
                return True
        elif kind in WORD_START_KINDS:
            self._word_count += 1
            self._sentence_word_count += 1
            if self._word_count == self._prefixes.word_count + 1:
                reason = self._reserve_prefix(tokens)
            elif not (self._word_count - LEADING_WORDS - 1) % self._interval_words:
                reason = self._find_violation(tokens, finished=False)
            if self._is_word_compound:  # most tokenisation errors are here; the whole text is checked at its end
                word = tokens[self._word_start : -1]
                reason = reason or self._check_tokenization(word, self._policy.vocabulary.decode(word))
            self._word_start, self._is_word_compound = len(tokens) - 1, False
            if self._sentence_word_count > MAX_SENTENCE_WORDS:
                reason = "a run-on sentence"
        elif kind is TokenKind.CONTINUATION:
            self._is_word_compound = True
        self.rejection_reason = reason or ("too long" if len(tokens) >= MAX_MESSAGE_TOKENS else None)
        if self.rejection_reason:
            self._prefixes.release_prefix(self._prefix)
            return False
        return None

    def _reserve_prefix(self, tokens: list[int]) -> str | None:
        self._prefix = self._prefixes.reserve_prefix(self._policy.vocabulary.decode(tokens)[1:])
        return None if self._prefix else "the opening of another message"

    def _find_violation(self, tokens: list[int], finished: bool) -> str | None:
        policy = self._policy
        text = policy.vocabulary.decode(tokens)[1:]
        if (finished or self._word_count > LEADING_WORDS) and not policy.matches_topic(
            extract_words(get_leading_words(text))
        ):
            return "too few of the topic's words"
        if len(text) >= MAX_MESSAGE_CHARS:
            return "too long"
        if reason := content_filter.find_violation(text, policy.bag.posts, finished=finished):
            return reason
        if finished and not (reason := self._check_tokenization(tokens, " " + text)):
            self.accepted_text = text
        return reason

    def _check_tokenization(self, tokens: list[int], text: str) -> str | None:
        return None if self._policy.vocabulary.encode(text) == tokens else "it would tokenise differently"
