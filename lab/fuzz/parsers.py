"""Invariants that each parser must keep on any bytes, and seed inputs. Any uncaught exception is a failure."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from unittest.mock import patch

from shadowpost.bags import Bag
from shadowpost.client import text_extraction
from shadowpost.common.errors import InputError, ShadowpostError
from shadowpost.core.crypto import apply_keystream
from shadowpost.core.durable.words import StemIndex
from shadowpost.core.key_file import KeyFile
from shadowpost.core.keys import NO_KEY, Key
from shadowpost.core.normalization import NormalizedText, iter_lines
from shadowpost.core.packing import unpack_secret
from shadowpost.core.sealing import TAG_BYTES, ShareCipher
from shadowpost.core.sharing import combine_shares, split_payload
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.codecs.gtss import GtssShareCipher

MESSAGE = (
    "There's some fog hovering above the lake as I'm typing. It could continue to sneak in until Monday morning. "
    "I'm glad it's cloudy now, but I'd much prefer to see the skies clear."
)
BAG = Bag("bees", 1, ("hive", "honey"), ("The hive was calm today.",))
SUFFIXES = ("", ".json", ".html", ".csv", ".eml", ".mbox")
HEIGHTS = (0, 4, 5)
CIPHERS = [
    GtssShareCipher(DEFAULT_SUITE, NO_KEY, BAG, height) if height else ShareCipher(NO_KEY, b"") for height in HEIGHTS
]

_stretch = cache(Key._stretch)  # scrypt would take nearly all of the time


def fuzz_paste(data: bytes) -> None:
    """Check that a message is found intact, whatever text surrounds it."""
    before, _, after = data.decode(errors="surrogateescape").partition("\0")
    text, parsed = f"{before}\n\n{MESSAGE}\n\n{after}", NormalizedText()
    for line in iter_lines(text):
        parsed.add_line(line)
    boundaries = list(parsed.iter_boundaries())
    assert all(0 <= boundary.offset < boundary.end <= len(parsed.text) for boundary in boundaries)
    assert any(parsed.match_message(boundary.offset).startswith(MESSAGE) for boundary in boundaries)
    words = StemIndex(text)
    assert words.get_prefix(0, len(words.stems))
    words.remove_ranges([(0, len(words.stems))])


def fuzz_export(data: bytes) -> None:
    """Check that extraction returns encodable text or raises `InputError`."""
    with suppress(InputError):
        text_extraction.extract_text(f"chat{SUFFIXES[sum(data[:1]) % len(SUFFIXES)]}", data[1:]).encode()


def fuzz_key_file(data: bytes) -> None:
    """Check that an accepted file round-trips, and that no error quotes the key."""
    with patch.object(Key, "_stretch", _stretch):
        try:
            parsed = KeyFile.parse(text_extraction.decode_text(data))
        except ShadowpostError as error:
            assert " ".join(NO_KEY.words.split()[:3]) not in f"{error.message} {error.hint}"
        else:
            assert KeyFile.parse(parsed.dumps()) == parsed


def fuzz_share(data: bytes) -> None:
    """Check that a header is rejected or round-trips, and that damaged shares give the right payload or an error."""
    choices, rest = data[:4].ljust(4, b"\0"), data[4:]
    kind = choices[0] % len(HEIGHTS)
    _fuzz_header(CIPHERS[kind], rest)
    with suppress(ShadowpostError):
        asyncio.run(unpack_secret(rest))
    k, payload = 2 + choices[1] % 3, b"\1" * (1 + choices[2])
    shadow_shares = split_payload(payload, k, k + 1, random.Random(choices[3]).randbytes, height=HEIGHTS[kind])
    shares = [part for parts in shadow_shares for part in parts]
    for position, index, offset, mask in list(zip(*[iter(rest)] * 4, strict=False))[:3]:
        old = shares[position % len(shares)]
        body = bytearray(old.body)
        body[offset % len(body)] ^= mask
        shares[position % len(shares)] = replace(
            old, index=1 + index % 32 if index > 127 else old.index, body=bytes(body)
        )
    with suppress(ShadowpostError):
        assert combine_shares(shares)[0].lstrip(b"\0") == payload


def _fuzz_header(cipher: ShareCipher, plaintext: bytes) -> None:
    """Parse `plaintext` as a header without verifying its tag, since anybody with the key can make a valid tag."""
    tag = bytes(TAG_BYTES)
    sealed = tag + apply_keystream(cipher._cipher_key, tag, plaintext)
    cipher.open_share(sealed)
    length = cipher.peek_sealed_size(sealed)
    if length and length <= len(sealed) and (parsed := cipher._parse_share(plaintext)):
        assert cipher.open_share(cipher.seal_share(parsed, 0, length)) == parsed
        with suppress(ShadowpostError):
            combine_shares([replace(parsed, index=index) for index in range(1, parsed.set_id.k + 1)])


_MAIL_SAMPLE = (
    "From ada@example.org Mon Jan  4 12:00:00 2027\nMIME-Version: 1.0\n"
    'Content-Type: multipart/mixed; boundary="b"\n\n--b\n'
    "Content-Type: text/plain; charset=utf-8; delsp=yes\nContent-Transfer-Encoding: quoted-printable\n\nIt=27s a=\nb\n"
    "--b\nContent-Type: text/html; charset*=us-ascii'en'utf-16\nContent-Transfer-Encoding: base64\n\nPHA+YSBiPC9wPg==\n"
    "--b\nContent-Type: message/rfc822\n\nContent-Type: text/plain; charset=utf-7\n\na +AGE- b\n--b--\n"
)
_EXPORTS = [
    '\1{"messages": [{"id": 7, "text": ["See ", {"type": "link", "text": "ok.it \\ud83d\\ude00"}], "n": 1e9}]}',
    '\2<!doctype html><meta charset="utf-8"><div class="text">It&apos;s<br>early &#33;</div><script>a b</script>',
    '\3AuthorID,Author,Content\n"42","Ada","The ""beans"" came up"\n',
    f"\4{_MAIL_SAMPLE}",
    f"\0{_MAIL_SAMPLE}",
]
_PASTES = [
    "[1/2/27 2:05\u202fPM] Ada: The beans came up\nearly.\0> Ben, [14:07]\r\n> It\u2019s a well-\nknown\tThing",
    "\n".join(["The same width, cut by a termi"] * 5) + "\0Ada\nAPP\n \u2014 2:05 PM",
]
_KEY = _stretch(NO_KEY.entropy)
_KEY_FILES = [KeyFile(_KEY, (_KEY.words,), (BAG,)).dumps(), f"```\nKey: {_KEY.words}\n```", f"# ours\n#1 {_KEY.words}"]

TARGETS: dict[str, tuple[Callable[[bytes], None], list[bytes]]] = {
    "paste": (fuzz_paste, [text.encode() for text in _PASTES]),
    "export": (fuzz_export, [*(text.encode() for text in _EXPORTS), b"\0" + _EXPORTS[0][1:].encode("utf-16")]),
    "key-file": (fuzz_key_file, [text.encode() for text in _KEY_FILES]),
    "share": (
        fuzz_share,
        [bytes([kind, 0, 40, 0, 8, form, 0, 0, 0, 0, 2]) + bytes(70) for kind in range(3) for form in (0, 16, 32)],
    ),
}
