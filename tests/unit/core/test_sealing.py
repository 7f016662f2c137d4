import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shadowpost.common.errors import InvalidKeyError
from shadowpost.core.keys import NO_KEY, Key
from shadowpost.core.sealing import ShareCipher, get_sealed_size
from shadowpost.core.sharing import split_payload

KEY = Key.generate()
CIPHER = ShareCipher(KEY, b"context")
shares = st.builds(
    lambda payload, k: split_payload(payload, k, 32)[-1][-1], st.binary(min_size=1, max_size=300), st.integers(2, 32)
)


@given(shares, st.integers(0, 255), st.binary(max_size=8))
def test_sealed_share_opens_with_any_trailing_bytes(share, variant, tail):
    sealed = CIPHER.seal_share(share, variant, size := get_sealed_size(share.set_id))
    assert (CIPHER.open_share(sealed + tail), CIPHER.peek_sealed_size(sealed + tail), len(sealed)) == (
        share,
        size,
        size,
    )
    assert CIPHER.open_share(sealed[:-1]) is None


@given(shares, st.data())
def test_open_share_rejects_another_key_or_context_or_a_flipped_bit(share, data):
    sealed = CIPHER.seal_share(share, 0, 80)
    bit = data.draw(st.integers(0, 8 * get_sealed_size(share.set_id) - 1))
    assert CIPHER.open_share((int.from_bytes(sealed) ^ 1 << 639 - bit).to_bytes(80)) is None
    assert ShareCipher(NO_KEY, b"context").open_share(sealed) is None
    assert ShareCipher(KEY, b"context 2").open_share(sealed) is None


def test_sealed_bits_and_trailing_keystream_are_unbiased():
    share, key = split_payload(b"\0", 2, 2, bytes)[0][0], Key(bytes(10), random.Random(0).randbytes(32))
    streams = [
        int.from_bytes(ShareCipher(key, bytes([c])).seal_share(share, v, 64)) for c in range(8) for v in range(256)
    ]
    assert all(abs(sum(stream >> bit & 1 for stream in streams) - 1024) < 100 for bit in range(512))


@pytest.mark.parametrize(
    "typed", [str.upper, str.title, "-".join, "\ufeff {} \r\n".format, lambda s: s.replace(" ", ",\u00a0\n")]
)
def test_key_parses_in_any_case_and_spacing(typed):
    assert Key.parse(typed(KEY.words.split() if typed == "-".join else KEY.words)) == KEY


def test_mistyped_key_word_is_reported_by_position_and_not_quoted():
    words = KEY.words.split()
    words[4] += "qq"
    with pytest.raises(InvalidKeyError, match="Word 5 of the key is misspelt") as error:
        Key.parse(" ".join(words))
    assert words[4] not in str(error.value)


def test_key_round_trips_through_bytes():
    assert Key.from_bytes(KEY.to_bytes()) == KEY


def test_key_repr_hides_its_bytes():
    assert repr(KEY) == "Key()"
