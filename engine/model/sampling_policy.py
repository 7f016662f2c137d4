"""A bag's prompt and logit bias, which define the distribution that shadows are sampled from. Part of the format."""

from dataclasses import dataclass
from functools import cached_property

from shadowpost.bags import Bag
from shadowpost.core.suites import SuiteSpec
from shadowpost.engine.model.distribution import BIAS_ENTRY, LogitBias, SamplingParams
from shadowpost.engine.model.tokenizer import ALLOWED_CLASSES, SPACE_MARKER, TokenKind, TokenVocabulary

MAX_PROMPT_TOKENS = 320
MAX_MESSAGE_TOKENS = 176
# Biases are Q8 nats.
INITIAL_BOOST, MIN_TOPIC_WORDS = 512, 2  # for the bag's words, until MIN_TOPIC_WORDS of them have occurred
TOPIC_BOOST = 256
MIN_BOOSTED_TOKENS = 60  # a bag with fewer single-token words is exempt from MIN_TOPIC_WORDS
REPEAT_PENALTY = 256  # for a long word that the text already has
STOP_BOOST, STOP_AFTER_TOKENS, MAX_STOP_BOOST = 32, 8, 1024  # for a sentence end, per token past STOP_AFTER_TOKENS
_MAX_BOOST_LENGTH = STOP_AFTER_TOKENS + MAX_STOP_BOOST // STOP_BOOST  # in tokens; from here the boost is its maximum


def build_prompt_text(bag: Bag) -> str:
    posts = "".join(f"- {post}\n" for post in bag.posts)
    return f"Short comments from members of a friendly {bag.name} forum\n\n{posts}-"


@dataclass(slots=True)
class TopicBias(LogitBias):
    """A bias, with what `TopicPolicy.advance_bias` needs to know of the message so far."""

    sentence_length: int = 0  # in tokens
    boosted_tokens: frozenset[int] = frozenset()  # the first MIN_TOPIC_WORDS different ones
    repeat_overrides: bytes = b""


class TopicPolicy:
    def __init__(self, suite: SuiteSpec, vocabulary: TokenVocabulary, bag: Bag) -> None:
        self.suite, self.vocabulary, self.bag = suite, vocabulary, bag
        self.cache_key = bag.digest
        self.sampling = SamplingParams(suite.inverse_temperature, suite.top_p)
        self._boosted_tokens = {
            vocabulary.ids[SPACE_MARKER + word] for word in bag.words if SPACE_MARKER + word in vocabulary.ids
        }
        self.words = frozenset(bag.words)

    @cached_property
    def prompt(self) -> list[int]:
        return self.vocabulary.encode(build_prompt_text(self.bag))[-MAX_PROMPT_TOKENS:]

    def matches_topic(self, leading_words: set[str]) -> bool:
        """Return whether enough of `leading_words` are in the bag. Generation ensures it, so scans skip other bags."""
        return len(self._boosted_tokens) < MIN_BOOSTED_TOKENS or len(self.words & leading_words) >= MIN_TOPIC_WORDS

    @cached_property
    def initial_bias(self) -> TopicBias:
        return TopicBias(ALLOWED_CLASSES[TokenKind.SENTENCE_END], self._pack_boosts(INITIAL_BOOST))

    def advance_bias(self, bias: TopicBias, token: int) -> TopicBias:
        kind, is_boosted = self.vocabulary.kinds[token], token in self._boosted_tokens
        boosts, boosted_tokens, repeats = bias.boosts, bias.boosted_tokens, bias.repeat_overrides
        if token in self.vocabulary.long_word_tokens:
            repeats += BIAS_ENTRY.pack(token, -REPEAT_PENALTY)
        elif is_boosted:
            repeats += BIAS_ENTRY.pack(token, 0)
        if is_boosted and len(boosted_tokens) < MIN_TOPIC_WORDS:
            boosted_tokens |= {token}
            if len(boosted_tokens) == MIN_TOPIC_WORDS:
                boosts = self._late_boosts
        length = 0 if kind is TokenKind.SENTENCE_END else bias.sentence_length + 1
        stops = self._stop_overrides[length if length < _MAX_BOOST_LENGTH else _MAX_BOOST_LENGTH]
        return TopicBias(ALLOWED_CLASSES[kind], boosts, stops + repeats, length, boosted_tokens, repeats)

    @cached_property
    def _late_boosts(self) -> bytes:
        return self._pack_boosts(TOPIC_BOOST)

    @cached_property
    def _stop_overrides(self) -> list[bytes]:
        """The packed biases of the sentence-ending tokens, indexed by the sentence's length."""
        stops = [self.vocabulary.ids[mark] for mark in ".!?"]
        boosts = (STOP_BOOST * max(length - STOP_AFTER_TOKENS, 0) for length in range(_MAX_BOOST_LENGTH + 1))
        return [b"".join(BIAS_ENTRY.pack(token, boost) for token in stops) for boost in boosts]

    def _pack_boosts(self, boost: int) -> bytes:
        return b"".join(BIAS_ENTRY.pack(token, boost) for token in self._boosted_tokens)
