"""Checks whether a generated text may be posted. The filter only rejects variants, so it is not part of a suite."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from pathlib import Path

COPIED_NGRAM_WORDS = 6
COPIED_PREFIX_WORDS = 4
REPEATED_NGRAM_WORDS = 5

_DISALLOWED_CHAR = re.compile(r"[^A-Za-z .,!?'-]")
# Telegram links "fine.so", but not "a.m." or "U.S.".
_AUTOLINK = re.compile(r"\.(?:[A-Za-z][A-Za-z-]|(?<=[A-Za-z]{2}\.)[A-Za-z])")
# Clients rewrite "--", "..." and runs of spaces; the other sequences look unnatural.
_INVALID_SEQUENCES = ("  ", "..", "--", "''", " -", "- ", " .", " ,", " !", " ?", ",,", ",.", "-.", "-,")
_MISSING_SPACE = re.compile(r"[,!?][A-Za-z-]|\.-")
_LAST_WORD = re.compile(r"(?:^|[ .])'?([A-Za-z'-]+)([.!?]+)$")
_PUNCTUATION_TO_SPACE = str.maketrans(".,!?", "    ")


@dataclass(frozen=True)
class _TokenPattern:
    """Consecutive slots, each a set of tokens and whether the token there must be in it or out of it."""

    reason: str
    slots: tuple[tuple[frozenset[str], bool], ...]
    anchor_index: int  # the slot by whose tokens the pattern is looked up

    def matches_at(self, tokens: list[str], index: int) -> bool:
        index -= self.anchor_index
        if index < 0 or index + len(self.slots) > len(tokens):
            return False
        for members, must_match in self.slots:
            if (tokens[index] in members) != must_match:
                return False
            index += 1
        return True


class _FilterRules:
    """The rules in content_filter.toml, indexed so that a word with no pattern costs one lookup."""

    def __init__(self) -> None:
        table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
        self._lists: dict[str, str] = table["lists"]
        self.fragments = self._expand_list("@fragment")
        self.abbreviations = self._expand_list("@abbreviation")
        self.dangling_words = self._expand_list("@dangling")
        self.patterns_by_token: dict[str, list[_TokenPattern]] = {}
        for reason, sources in table["patterns"].items():
            for pattern in (pattern for source in sources for pattern in self._compile_patterns(reason, source)):
                for token in pattern.slots[pattern.anchor_index][0]:
                    self.patterns_by_token.setdefault(token, []).append(pattern)

    def _expand_list(self, item: str) -> frozenset[str]:
        if not item.startswith("@"):
            return frozenset([item])
        return frozenset().union(*map(self._expand_list, self._lists[item[1:]].split()))

    def _compile_patterns(self, reason: str, source: str) -> Iterator[_TokenPattern]:
        """Yield one pattern for each combination of the optional slots in `source`."""
        choices = []
        for slot in source.split():
            members = frozenset().union(*map(self._expand_list, slot.strip("!?").split("|")))
            parsed_slot = (members, not slot.startswith("!"))
            choices.append([parsed_slot, None] if slot.endswith("?") else [parsed_slot])
        for choice in product(*choices):
            slots = tuple(slot for slot in choice if slot)
            # Long words are rare, so the slot whose shortest word is longest matches least often.
            rarity = [min(map(len, members)) if must_match else 0 for members, must_match in slots]
            yield _TokenPattern(reason, slots, rarity.index(max(rarity)))


_get_rules = cache(_FilterRules)


def find_violation(text: str, posts: Sequence[str], *, finished: bool) -> str | None:
    """Return why `text` must not be posted, or None. `posts` are the prompt's examples. No reason quotes `text`.

    A violation in an unfinished text remains in every continuation of it. Its last word may still grow ("ass" into
    "assist"), so that word is checked only once a space follows it.
    """
    complete_text = text + " " if finished else text[: text.rfind(" ") + 1]
    if not finished and not complete_text:
        return None
    lower = complete_text.lower()
    words = lower.translate(_PUNCTUATION_TO_SPACE).split()
    return (
        _check_format(complete_text)
        or _check_content(lower)
        or _check_prompt_leak(words, tuple(posts))
        or _check_repetition(words)
        or (_check_ending(text) if finished else None)
    )


def _check_format(text: str) -> str | None:
    if _DISALLOWED_CHAR.search(text):
        return "a character that a platform may rewrite"
    if not text[0].isupper():
        return "a start in mid-sentence"
    if any(map(text.__contains__, _INVALID_SEQUENCES)) or _MISSING_SPACE.search(text):
        return "stray punctuation or spacing"
    return "a link" if _AUTOLINK.search(text) else None


def _check_content(lower: str) -> str | None:
    rules = _get_rules()
    spaced = lower.replace("!", ".").replace("?", ".").replace(".", " . ").replace(",", " , ").replace("-", " ")
    tokens = (". " + spaced).replace(" '", " ").replace("' ", " ").replace("'s ", " 's ").split()
    for index, patterns in enumerate(map(rules.patterns_by_token.get, tokens)):
        if patterns:
            for pattern in patterns:
                if pattern.matches_at(tokens, index):
                    return pattern.reason
    return "an offensive word" if any(map(lower.__contains__, rules.fragments)) else None


def _iter_ngrams(words: list[str], length: int) -> Iterator[tuple[str, ...]]:
    return zip(*[words[start:] for start in range(length)], strict=False)


@lru_cache(maxsize=256)
def _get_prompt_ngrams(posts: tuple[str, ...]) -> frozenset[tuple[str, ...]]:
    """Return the n-grams and prefixes of `posts`. Shadows that copied a prefix would all start with the same words."""
    post_words = [post.lower().translate(_PUNCTUATION_TO_SPACE).split() for post in posts]
    prefixes = [
        ngram for words in post_words for ngram in _iter_ngrams(words[:COPIED_PREFIX_WORDS], COPIED_PREFIX_WORDS)
    ]
    return frozenset(prefixes).union(*(_iter_ngrams(words, COPIED_NGRAM_WORDS) for words in post_words))


def _check_prompt_leak(words: list[str], posts: tuple[str, ...]) -> str | None:
    prompt_ngrams = _get_prompt_ngrams(posts)
    ngrams = _iter_ngrams(words, COPIED_NGRAM_WORDS)
    if tuple(words[:COPIED_PREFIX_WORDS]) in prompt_ngrams or not prompt_ngrams.isdisjoint(ngrams):
        return "words copied from the prompt"
    return None


def _check_repetition(words: list[str]) -> str | None:
    """Reject a 5-gram that occurs twice, a 3-gram that occurs three times, or up to 4 words repeated immediately."""
    pairs = list(_iter_ngrams(words, 2))
    if len(set(pairs)) == len(pairs):  # every such repetition includes a repeated pair
        return None
    triples = Counter(_iter_ngrams(words, 3))
    is_repetitive = any(first == second == third for first, second, third in triples)
    if not is_repetitive and triples.total() > len(triples):
        ngrams = list(_iter_ngrams(words, REPEATED_NGRAM_WORDS))
        is_repetitive = (
            max(triples.values()) >= 3
            or len(set(ngrams)) < len(ngrams)
            or any(ngram[:size] == ngram[size:] for size in (3, 4) for ngram in _iter_ngrams(words, 2 * size))
        )
    return "repetition" if is_repetitive else None


def _check_ending(text: str) -> str | None:
    if ending := _LAST_WORD.search(text[text.rfind(" ") + 1 :]):
        word, mark = ending.groups()
        is_initial = len(word) == 1 and word != "I"
        is_abbreviation = mark == "." and (is_initial or word.lower() in _get_rules().abbreviations)
        if not is_abbreviation and word.lower() not in _get_rules().dangling_words:
            return None
    return "an end in mid-sentence"
