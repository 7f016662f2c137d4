"""Substitutes for the paper's corpora, preprocessed as it describes."""

import random
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain

from shadowpost.common.errors import InputError

PREFIX_WORDS = 2
MAX_WORDS = 50
MIN_WORD_FREQUENCY = 4

SENTENCE_END = re.compile(r"(?<=\S[.!?])\s+|\n")  # a tokenized period, as in "U . S .", is no boundary
LOOSE_APOSTROPHE = re.compile(r" ' (?=(?:s|t|d|m|re|ve|ll)\b)")
WORD = re.compile(r"[a-z0-9]+(?:'[a-z]+)?")

Sentence = tuple[str, ...]


class CorpusName(StrEnum):
    """The paper's corpora."""

    TWITTER = "Twitter"
    MOVIE = "Movie"
    NEWS = "News"


SUBSTITUTE_CORPORA = {
    CorpusName.TWITTER: "reddit_goemotions",
    CorpusName.MOVIE: "topical_chat",
    CorpusName.NEWS: "news",
}


@dataclass(frozen=True)
class Corpus:
    """No sentence occurs twice, so none of the `normal` ones is in `training`."""

    words: list[str]
    training: list[Sentence]
    normal: list[Sentence]


def prepare_corpus(messages: Iterable[str], held_out: int) -> Corpus:
    """Split `messages` into lower-case sentences without symbols or rare words, and hold out `held_out`."""
    text = LOOSE_APOSTROPHE.sub("'", "\n".join(messages).lower().replace("\u2019", "'"))
    tokenized = [WORD.findall(sentence) for sentence in SENTENCE_END.split(text)]
    counts = Counter(chain.from_iterable(tokenized))
    filtered = {tuple(word for word in sentence if counts[word] >= MIN_WORD_FREQUENCY) for sentence in tokenized}
    sentences = sorted(sentence for sentence in filtered if PREFIX_WORDS < len(sentence) <= MAX_WORDS)
    if len(sentences) < 2 * held_out:
        raise InputError(f"The corpus has {len(sentences)} usable sentences, and this size needs {2 * held_out}.")
    random.Random(0).shuffle(sentences)
    return Corpus(sorted(set(chain.from_iterable(sentences))), sentences[held_out:], sentences[:held_out])
