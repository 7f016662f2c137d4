"""Durable messages without the model: BIP-39's words encode the digits, with ignored words between them."""

import numpy as np

from shadowpost.core.durable.code import BASE, DurableCode, advance_states, encode_stem
from shadowpost.core.keys import NO_KEY, get_mnemonic
from shadowpost.core.sharing import split_payload

WORDS = [word for word in get_mnemonic().wordlist if encode_stem(word)]
STEMS = np.array([encode_stem(word) for word in WORDS])
IGNORED_WORDS = ["a", "and", "don't", "in", "is", "it's", "my", "of", "that", "the", "to", "we'll", "with", "you're"]


def encode_digits(digits, rng, key=NO_KEY):
    """Return a word for each digit. For None, the word encodes no digit."""
    code, state, words = DurableCode(key), np.zeros(1, np.int64), []
    for digit in digits:
        word_digits = code.get_digits(state, STEMS)
        words.append(WORDS[rng.choice(np.flatnonzero(word_digits >= BASE if digit is None else word_digits == digit))])
        state = advance_states(state, digit or 0)
    return words


def build_sentences(words, rng):
    phrases = [" ".join([*rng.choices(IGNORED_WORDS, k=rng.randrange(4)), word]) for word in words]
    return " ".join(" ".join(phrases[offset : offset + 5]).capitalize() + "." for offset in range(0, len(phrases), 5))


def encode_share(share, rng, key=NO_KEY):
    return build_sentences(encode_digits(DurableCode(key).build_frame(share, rng.randrange(256)), rng, key), rng)


def split_seeded(payload, k, n, rng):
    return split_payload(payload, k, n, _random=rng.randbytes)
