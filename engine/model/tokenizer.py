"""The suite's tokens, and which of them may follow which in a shadow."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
from tokenizers import Tokenizer

SPACE_MARKER = "Ġ"  # how the tokenizer spells a leading space
LONG_WORD_LETTERS = 4  # the fewest letters in a member of `long_word_tokens`


class TokenKind(IntEnum):
    OTHER = 0
    CAPITALIZED = 1
    WORD = 2
    CONTINUATION = 3  # more letters of a word
    CLITIC = 4
    HYPHEN = 5
    COMMA = 6
    SENTENCE_END = 7


_KIND_PATTERN = re.compile(
    rf"({SPACE_MARKER}[A-Z](?:[a-z]*|[A-Z]{{1,2}}))|({SPACE_MARKER}[a-z]+)|([a-z]+)|('(?:s|t|d|m|re|ve|ll))|(-)|(,)|([.!?])"
)
_AFTER_LETTERS = set(TokenKind) - {TokenKind.OTHER}
_ALLOWED_SUCCESSORS = {
    TokenKind.OTHER: _AFTER_LETTERS,  # only damaged text gets here
    TokenKind.CAPITALIZED: _AFTER_LETTERS,
    TokenKind.WORD: _AFTER_LETTERS,
    TokenKind.CONTINUATION: _AFTER_LETTERS,
    TokenKind.CLITIC: {TokenKind.CAPITALIZED, TokenKind.WORD, TokenKind.COMMA, TokenKind.SENTENCE_END},
    TokenKind.HYPHEN: {TokenKind.CONTINUATION},
    TokenKind.COMMA: {TokenKind.CAPITALIZED, TokenKind.WORD},
    TokenKind.SENTENCE_END: {TokenKind.CAPITALIZED},
}
ALLOWED_CLASSES = {
    kind: sum(1 << follower for follower in followers) for kind, followers in _ALLOWED_SUCCESSORS.items()
}
"""The `LogitBias.allowed_classes` after a token of each kind. A token's class is its kind."""


class TokenVocabulary:
    def __init__(self, definition: str) -> None:
        tokenizer: Any = Tokenizer.from_str(definition)
        # encode_special_tokens makes "<|endoftext|>" in a text only text.
        if hasattr(tokenizer, "compile"):
            self._tokenizer = tokenizer.compile()
            self._encode = partial(self._tokenizer.encode, add_special_tokens=False, encode_special_tokens=True)
        else:  # transformers requires a tokenizers release before 1.0
            self._tokenizer, tokenizer.encode_special_tokens = tokenizer, True
            self._encode = partial(tokenizer.encode, add_special_tokens=False)
        self.ids: dict[str, int] = self._tokenizer.get_vocab()
        self.pieces: list[str] = sorted(self.ids, key=self.ids.__getitem__)
        classes = bytes((match and match.lastindex) or 0 for match in map(_KIND_PATTERN.fullmatch, self.pieces))
        self.kinds = list(map(list(TokenKind).__getitem__, classes))
        self.long_word_tokens = frozenset(
            i for i, p in enumerate(self.pieces) if p[0] == SPACE_MARKER and len(p) > LONG_WORD_LETTERS
        )
        self.token_classes = np.array(memoryview(classes))

    def encode(self, text: str) -> list[int]:
        return list(self._encode(text).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=False))

    def is_word_start(self, token: int) -> bool:
        return self.pieces[token][0] == SPACE_MARKER
