"""The suite's tokenizer. `make test` also runs this file under tokenizers 1.0, whose interface differs."""

import hashlib

import pytest

from shadowpost.engine.model.tokenizer import TokenVocabulary

TEXT = " It's 3:05, and the café's <|endoftext|> keys aren't\there.\r\n Ключ 🗝"
EXPECTED_TOKENS = [
    657, 506, 216, 35, 42, 32, 37, 28, 284, 260, 37366, 506, 2067, 108, 486, 1714, 2692, 108,
    46, 8889, 4775, 982, 197, 1531, 30, 2738, 5470, 244, 12681, 38202, 22881, 15107, 241, 247,
]  # fmt: skip


@pytest.fixture(scope="module")
def tokenizer(tokenizer_definition):
    return TokenVocabulary(tokenizer_definition)


def test_encode_gives_the_released_tokens(tokenizer):
    assert tokenizer.encode(TEXT) == EXPECTED_TOKENS


def test_encode_treats_a_special_token_as_text(tokenizer):
    assert 0 not in tokenizer.encode("<|endoftext|>")


def test_decode_inverts_encode(tokenizer):
    assert tokenizer.decode(tokenizer.encode(TEXT)) == TEXT


def test_pieces_are_the_released_ones(tokenizer):
    assert hashlib.sha256("\0".join(tokenizer.pieces).encode()).hexdigest()[:32] == "0e0d60eaa849a6265d6376432d4e79de"
