import asyncio
import base64
import random
import string
from unittest.mock import AsyncMock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mnemonic import Mnemonic

from shadowpost.common.errors import UnknownFormatError
from shadowpost.core.packing import SIZE_CLASSES, pack_secret, unpack_secret
from shadowpost.core.sharing import split_payload

RANDOM_BYTES = random.Random(0).randbytes(32)
BIP39_PHRASE = Mnemonic("english").to_mnemonic(RANDOM_BYTES[:16]).encode()
alphabets = st.sampled_from(["01", "0a", "0A", "a2", "A2=", "Aa+/=", "Aa-_=", " ~\t\r\n", "é\0\n"])
secrets = st.binary(min_size=1) | alphabets.flatmap(lambda symbols: st.text(symbols, min_size=1)).map(str.encode)


@given(secrets, st.integers(0, 40), st.integers(0, 4))
def test_every_secret_round_trips_with_any_padding(secret, pad_to, zeros):
    assert asyncio.run(unpack_secret(bytes(zeros) + asyncio.run(pack_secret(secret, pad_to)))) == secret


@pytest.mark.parametrize("ending", [b"", b"\n", b"\r\n"])
@pytest.mark.parametrize(
    ("secret", "size"),
    [
        (b"~" * 16, 14),
        (b"0" * 3 + b"9" * 16, 9),
        (RANDOM_BYTES.hex().encode(), 33),
        (RANDOM_BYTES.hex().upper().encode(), 33),
        (base64.b32encode(RANDOM_BYTES[:20]), 21),
        (base64.b32encode(RANDOM_BYTES[:20]).lower(), 21),
        (base64.b32encode(RANDOM_BYTES[:16]), 17),
        (base64.b64encode(RANDOM_BYTES), 33),
        (base64.urlsafe_b64encode(b"\xfb\xff" + RANDOM_BYTES[2:]).rstrip(b"="), 34),
        (BIP39_PHRASE, 17),
        (Mnemonic("english").to_mnemonic(bytes(32)).encode(), 32),
        (RANDOM_BYTES, 33),
    ],
)
async def test_each_kind_packs_to_its_entropy_with_any_line_ending(secret, ending, size):
    payload = await pack_secret(secret + ending)
    assert len(payload.lstrip(b"\0")) <= size + (size in (17, 32, 33) and secret != BIP39_PHRASE)
    assert await unpack_secret(payload) == secret + ending


@pytest.mark.parametrize(
    "secret",
    [
        BIP39_PHRASE.upper(),
        BIP39_PHRASE + b" ",
        BIP39_PHRASE.replace(b" ", b"  "),
        b"zoo " * 11 + b"zoo",
        bytes(4096),
        b"\xff" * 4096,
    ],
)
async def test_invalid_seed_phrases_and_maximum_sizes_round_trip(secret):
    assert await unpack_secret(await pack_secret(secret)) == secret


@given(secrets.filter(lambda secret: len(secret) <= 64), st.integers(2, 8))
def test_padding_hides_the_size(secret, k):
    ours, largest = (split_payload(asyncio.run(pack_secret(s, 64)), k, k)[0][0].set_id for s in (secret, b"\xff" * 64))
    assert ours[1:] == largest[1:]


@pytest.mark.parametrize("payload", [b"\0", b"\x4f", b"\x70", b"\x4d", b"\x4e", b"\x7f" * 4000 + b"\3"])
async def test_unpack_rejects_unassigned_and_oversized_payloads(payload):
    with pytest.raises(UnknownFormatError, match="cannot unpack"):
        await unpack_secret(payload)


@given(secrets)
def test_every_payload_has_a_size_class(secret):
    assert len(asyncio.run(pack_secret(secret))) in SIZE_CLASSES


@given(st.text(string.printable[:-2], min_size=1, max_size=40).filter(lambda text: text[-1] not in "\r\n"))
def test_short_ascii_payload_size_depends_only_on_length(text):
    compress = AsyncMock(return_value=1)
    expected = 14 if len(text) <= 16 else 18 if len(text) <= 20 else 34
    for secret in text, text + "\r\n", "0" * len(text), "~" * len(text):
        assert len(asyncio.run(pack_secret(secret.encode(), 0, compress))) == expected
    compress.assert_not_called()


@pytest.mark.parametrize(("low", "high"), [(b"\0", b"\xff"), (b" ", b"~"), (b"0", b"9"), (b"A", b"Z")])
async def test_size_class_does_not_depend_on_the_first_symbols(low, high):
    for length in range(2, 160):
        assert len(await pack_secret(low * (length - 1) + high)) == len(await pack_secret(high * (length - 1) + low))


@pytest.mark.parametrize(("entropy_bytes", "expected"), [(16, 18), (20, 34), (32, 34)])
async def test_seed_phrases_of_one_word_count_have_one_size(entropy_bytes, expected):
    for entropy in bytes(32), RANDOM_BYTES, b"\xff" * 32:
        assert len(await pack_secret(Mnemonic("english").to_mnemonic(entropy[:entropy_bytes]).encode())) == expected


@pytest.mark.parametrize("secret", [b"Tr0ub4dor&3 {x}~", b"x7Kq2mVb9RtLw4Zp", BIP39_PHRASE])
async def test_padding_does_not_lengthen_password_or_seed_phrase_shares(secret):
    payload = await pack_secret(secret)
    for k in range(2, 17):
        padded, unpadded = (split_payload(data, k, k)[0][0].set_id for data in (payload, payload.lstrip(b"\0")))
        assert padded[3:] == unpadded[3:]


@pytest.mark.parametrize(("char_count", "size", "smaller_size"), [(41, 50, 34), (120, 130, 98), (399, 386, 258)])
async def test_compressor_is_limited_to_the_next_smaller_size_class(char_count, size, smaller_size):
    text, compress = ("Some prose. " * 40)[:char_count], AsyncMock(return_value=None)
    assert len(await pack_secret(text.encode(), 0, compress)) == size
    compress.assert_awaited_once_with(text, 8 * smaller_size - 6)


@pytest.mark.parametrize(("compressed_bits", "expected"), [(8, 34), (266, 34), (267, 50), (500, 66)])
async def test_compressed_prose_is_padded_to_a_size_class(compressed_bits, expected):
    secret, value = b"Some prose. " * 10, 1 << compressed_bits - 1
    payload, decompress = await pack_secret(secret, 0, AsyncMock(return_value=value)), AsyncMock(return_value=secret)
    assert (len(payload), await unpack_secret(payload, decompress)) == (expected, secret)
    decompress.assert_awaited_once_with(value)
