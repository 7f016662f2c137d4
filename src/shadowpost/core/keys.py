"""Keys: eight words that hold 80 random bits and an 8-bit checksum."""

import hashlib
import re
import secrets
from dataclasses import dataclass, field
from functools import cache
from typing import Self

from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from mnemonic import Mnemonic
from rapidfuzz import process
from rapidfuzz.distance import OSA

from shadowpost.common.errors import InvalidKeyError
from shadowpost.core.crypto import build_domain_label

KEY_WORD_COUNT = 8
WORD_BITS = 11
ENTROPY_BYTES = 10
ROOT_BYTES = 32


@cache
def get_mnemonic() -> Mnemonic:
    """Return BIP-39's English word list."""
    return Mnemonic("english")


def _compute_checksum(entropy: bytes) -> bytes:
    return hashlib.sha256(build_domain_label("key checksum") + entropy).digest()[:1]


def _encode_words(entropy: bytes) -> str:
    number = int.from_bytes(entropy + _compute_checksum(entropy))
    shifts = reversed(range(0, KEY_WORD_COUNT * WORD_BITS, WORD_BITS))
    return " ".join(get_mnemonic().wordlist[number >> shift & (1 << WORD_BITS) - 1] for shift in shifts)


def _decode_words(text: str) -> bytes:
    """Return the entropy of a key typed in any case, with any spacing, numbering or punctuation between its words."""
    words = re.findall(r"[^\W\d_]+", text.lower())
    if len(words) != KEY_WORD_COUNT:
        raise InvalidKeyError(
            f"A key has {KEY_WORD_COUNT} words, and this has {len(words)}.", "Copy the whole key again."
        )
    number = 0
    for word_number, word in enumerate(words, 1):
        if word not in get_mnemonic().wordlist:
            # The word is named by its position: its text is most of a key word, and errors may be logged.
            closest = process.extractOne(word, get_mnemonic().wordlist, scorer=OSA.distance, score_cutoff=2)
            reason = "is misspelt" if closest else "is not a key word"
            raise InvalidKeyError(
                f"Word {word_number} of the key {reason}.", "Compare it with the key that you were given."
            )
        number = number << WORD_BITS | get_mnemonic().wordlist.index(word)
    raw = number.to_bytes(ENTROPY_BYTES + 1)
    if _compute_checksum(raw[:-1]) != raw[-1:]:
        raise InvalidKeyError(
            "The key's checksum does not match: a word is wrong or out of order.",
            "Compare each word with the key that you were given.",
        )
    return raw[:-1]


def normalize_key_words(text: str) -> str:
    """Return `Key.parse(text).words`, without running the key derivation."""
    return _encode_words(_decode_words(text))


@dataclass(frozen=True)
class Key:
    """`generate` and `parse` stretch the words, which takes tens of milliseconds; `from_bytes` does not."""

    entropy: bytes = field(repr=False)
    root: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> Self:
        return cls._stretch(secrets.token_bytes(ENTROPY_BYTES))

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls._stretch(_decode_words(text))

    @classmethod
    def _stretch(cls, entropy: bytes) -> Self:
        return cls(entropy, Scrypt(build_domain_label("key"), ROOT_BYTES, n=2**14, r=8, p=1).derive(entropy))

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        if len(stored) != ENTROPY_BYTES + ROOT_BYTES:
            raise InvalidKeyError(f"A stored key has {ENTROPY_BYTES + ROOT_BYTES} bytes, and this has {len(stored)}.")
        return cls(stored[:ENTROPY_BYTES], stored[ENTROPY_BYTES:])

    def to_bytes(self) -> bytes:
        return self.entropy + self.root

    @property
    def words(self) -> str:
        return _encode_words(self.entropy)


NO_KEY = Key(bytes(ENTROPY_BYTES), bytes(ROOT_BYTES))
"""The public constant key of keyless shadows, which anybody can read. They are given to people, never posted."""
