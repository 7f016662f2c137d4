"""The available topics: look one up by name, or find the best for a channel."""

import difflib
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from shadowpost.bags.bag import MAX_NAME_CHARS, Bag, BagError, InvalidBag
from shadowpost.bags.builder import normalize_text, normalize_topic_name
from shadowpost.bags.loader import load_shipped_bags

MAX_SAMPLE_CHARS = 1_000_000

# A word's weight in a channel's name and description, and a further multiplier if it is the topic's own name.
_NAME_WEIGHT = 4
_DESCRIPTION_WEIGHT = 2
_TOPIC_NAME_WEIGHT = 2
# Below this fraction of a text's words, matches with a bag are noise that any chat has.
_MIN_WORD_FRACTION = 0.02
# In messages, one word alone is evidence only as the topic's name or as this fraction of the text.
_MIN_SINGLE_WORD_FRACTION = 0.15
# Some topic has each of these, but in "Chess club" or "Team updates" they say what a channel is, not what it is about.
_GENERIC_CHANNEL_WORDS = re.compile(r"(?i)\b(?:club|team|fan|squad|crew|guild|lobby|corner|update|log|test|online)s?\b")


@dataclass(frozen=True)
class TopicMatch:
    bag: Bag
    score: float  # comparable within one sample only
    words: tuple[str, ...]  # the matching words, highest score first


class BagLibrary:
    """Shipped bags and the given custom ones. If a version of a topic is damaged, its others serve only to decode."""

    def __init__(self, custom: Iterable[Bag | InvalidBag] = ()) -> None:
        by_version = sorted(custom, key=lambda bag: bag.version)
        valid_bags = [bag for bag in by_version if isinstance(bag, Bag)]
        self.custom_bags = tuple({bag.digest: bag for bag in valid_bags}.values())
        self.invalid_bags = tuple(bag for bag in by_version if isinstance(bag, InvalidBag))
        self._errors = {bag.name: bag.error_message for bag in self.invalid_bags}
        # A custom topic keeps its name even if a later release ships one of that name.
        self._latest_bags = {
            bag.name: bag for bag in (*load_shipped_bags(), *valid_bags) if bag.name not in self._errors
        }

    @property
    def topics(self) -> list[Bag]:
        """The newest version of each topic, by name."""
        return [self._latest_bags[name] for name in sorted(self._latest_bags)]

    def get_bag(self, name: str) -> Bag:
        """Return the newest version of a topic, named in any case."""
        name = self.resolve_name(name)
        if name in self._errors:
            raise BagError(self._errors[name])
        return self._latest_bags[name]

    def resolve_name(self, name: str) -> str:
        """Return a topic's canonical name, even if its files are damaged, or raise `BagError` with suggestions."""
        name = normalize_topic_name(name[: 2 * MAX_NAME_CHARS])
        if name in self._latest_bags or name in self._errors:
            return name
        suggestions = [match.bag.name for match in self.match_topics(name=name)]
        suggestions += difflib.get_close_matches(name, self._latest_bags, cutoff=0.7)
        if suggestions:
            raise BagError(
                f"There is no topic {name!r}. Did you mean {' or '.join(list(dict.fromkeys(suggestions))[:3])}?"
            )
        raise BagError(f"There is no topic {name!r}. The topics are {', '.join(sorted(self._latest_bags))}.")

    def match_topics(self, text: str = "", *, name: str = "", description: str = "") -> list[TopicMatch]:
        """Rank topics for a channel by its text, name and description. Empty when nothing matches."""
        if len(text) + len(name) + len(description) > MAX_SAMPLE_CHARS:
            raise BagError(f"The sample is longer than {MAX_SAMPLE_CHARS:,} characters. A few dozen messages will do.")
        name = _GENERIC_CHANNEL_WORDS.sub(" ", re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name))
        description = _GENERIC_CHANNEL_WORDS.sub(" ", description)
        evidence: dict[str, dict[str, float]] = {}
        for weight, word_scores in (
            (1, self._score_words(text, _MIN_SINGLE_WORD_FRACTION)),
            (_DESCRIPTION_WEIGHT, self._score_words(description)),
            (_NAME_WEIGHT, self._score_words(name)),
        ):
            for topic, words in word_scores.items():
                total = evidence.setdefault(topic, {})
                for word, score in words.items():
                    total[word] = total.get(word, 0) + weight * score
        matches = [
            TopicMatch(
                self._latest_bags[topic], sum(words.values()), tuple(sorted(words, key=lambda word: -words[word]))
            )
            for topic, words in evidence.items()
        ]
        return sorted(matches, key=lambda match: (-match.score, match.bag.name))

    def _score_words(self, sample: str, min_single_fraction: float = _MIN_WORD_FRACTION) -> dict[str, dict[str, float]]:
        """Score each topic's words in `sample` by TF-IDF, with logarithmic term frequency."""
        counts = Counter(re.findall(r"[a-z]+", re.sub(r"https?://\S+", " ", normalize_text(sample).lower())))
        word_scores: dict[str, dict[str, float]] = {}
        for word, count in counts.items():
            topics = self._topics_by_stem.get(_stem_word(word), ())
            for topic in topics:
                idf = math.log(1 + len(self._latest_bags) / len(topics))
                name_weight = _TOPIC_NAME_WEIGHT if _stem_word(word) in _get_name_stems(topic) else 1
                word_scores.setdefault(topic, {})[word] = name_weight * idf * (1 + math.log(count))
        word_count = counts.total()
        for topic, words in list(word_scores.items()):
            stems = set(map(_stem_word, words))
            is_single_word = len(stems) == 1 and stems.isdisjoint(_get_name_stems(topic))
            if sum(counts[word] for word in words) < word_count * (
                min_single_fraction if is_single_word else _MIN_WORD_FRACTION
            ):
                del word_scores[topic]
        return word_scores

    @cached_property
    def _topics_by_stem(self) -> dict[str, set[str]]:
        index: dict[str, set[str]] = {}
        for bag in self._latest_bags.values():
            for word in (*bag.words, *_get_name_stems(bag.name)):
                index.setdefault(_stem_word(word), set()).add(bag.name)
        return index


def _get_name_stems(name: str) -> set[str]:
    return {_stem_word(part) for part in name.split("-") if len(part) > 2}


def _stem_word(word: str) -> str:
    """Remove a plural s, since custom bags seldom list plurals."""
    return word.removesuffix("s") if len(word) > 3 and not word.endswith("ss") else word
