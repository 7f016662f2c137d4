"""Writes format1.json: `python -m tests.vectors.make`. Once a format is released, its vectors may only be added to."""

import asyncio
import base64
import json
import random
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from shadowpost import bags
from shadowpost.core import packing, sealing, sharing
from shadowpost.core.crypto import apply_keystream
from shadowpost.core.keys import NO_KEY, Key, get_mnemonic
from shadowpost.core.schemes import Scheme
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.codecs import gtss
from shadowpost.engine.codecs.compact import create_cipher
from shadowpost.engine.local_engine import LocalEngine

rng = random.Random(1)
KEY, OTHER_KEY = (Key._stretch(rng.randbytes(10)) for _ in range(2))
BAGS = {bag.name: bag for bag in bags.load_shipped_bags()}
CIPHER = create_cipher(DEFAULT_SUITE, KEY, BAGS["cooking"])
SECRETS = {
    "raw bytes": b"\x00\xff\x80 raw \xfe",
    "printable ASCII": b"Tr0ub4dor&3 {x}~",
    "ASCII with line breaks": b"one\ttwo\nthree\r\nfour",
    "digits, and a newline": b"004821\n",
    "hex, and CRLF": b"00deadbeef0123456789abcdef\r\n",
    "upper-case hex": b"00DEADBEEF0123456789ABCDEF",
    "lower-case base32": b"jbswy3dpehpk3pxpjbswy3dp",
    "base32": b"JBSWY3DPEHPK3PXPJBSWY3DP",
    "padded base32": base64.b32encode(b"padded thirty-two"),
    "base64": b"u+/7vLw9Pj9AQUJDREVGR0hJ",
    "padded base64": base64.b64encode(b"\xfb\xff\xfe padded 64 bit"),
    "URL-safe base64": b"u-_7vLw9Pj9AQUJDREVGR0hJ",
    "padded URL-safe base64": base64.urlsafe_b64encode(b"\xfb\xff\xfe padded 64 bit"),
    "a BIP-39 phrase": get_mnemonic().to_mnemonic(rng.randbytes(16)).encode(),
    "a dispersed secret": rng.randbytes(48),
    "a secret in parts": rng.randbytes(150),
}


async def pack_unpadded(secret, pad_to=0, compress=None):
    """Pack without the default padding, which is the encoder's choice and not part of the format."""
    payload = await packing.pack_secret(secret, pad_to, compress)
    return payload if pad_to else payload.lstrip(b"\0")


def build_vector(name, result, key=KEY, **inputs):
    words = key if isinstance(key, str) else None if key is NO_KEY else key.words
    return {"name": name, "key": words, **inputs, **({"error": result} if isinstance(result, str) else result)}


def expect_secret(value):
    return {"secret": value.hex()}


def expect_share(share):
    return {"share": {**share.set_id._asdict(), "index": share.index, "part": share.part, "body": share.body.hex()}}


def seal_share(share, cipher=CIPHER):
    return cipher.seal_share(share, rng.randrange(sealing.VARIANT_COUNT), cipher.get_sealed_size(share))


def build_sealed_vector(name, result, items, key=KEY, bag="cooking"):
    hex_strings = [(item if isinstance(item, bytes) else seal_share(item)).hex() for item in items]
    return build_vector(name, result, key, bag=bag, sealed=hex_strings)


def split_seeded(payload, k=3, n=5):
    return sharing.split_payload(payload, k, n, rng.randbytes)


def flatten_shares(share_lists):
    return [share for shares in share_lists for share in shares]


def flip_bit(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1 << rng.randrange(8)]) + data[offset + 1 :]


def generate_key_vectors():
    words = KEY.words.split()
    yield build_vector(
        "a key in capitals, numbered",
        {"root": KEY.root.hex()},
        " ".join(f"{i}. {w.upper()}" for i, w in enumerate(words, 1)),
    )
    for name, invalid_words in {
        "no words": [],
        "seven words": words[:7],
        "nine words": [*words, words[0]],
        "a misspelt word": [words[0] + "x", *words[1:]],
        "a word cut to two letters": [*words[:7], words[7][:2]],
        "two words swapped": [words[1], words[0], *words[2:]],
        "another word": [*words[:3], "zoo", *words[4:]],
        "its words reversed": words[::-1],
    }.items():
        yield build_vector(f"a key with {name}", "bad key", " ".join(invalid_words))


def generate_seal_vectors():
    share = split_seeded(b"payload")[0][0]
    sealed_data = seal_share(share)
    for offset in range(len(sealed_data)):
        yield build_sealed_vector(f"a bit flipped in byte {offset}", "nothing opens", [flip_bit(sealed_data, offset)])
    for length in 0, 4, 9, len(sealed_data) - 1:
        yield build_sealed_vector(f"only {length} bytes", "nothing opens", [sealed_data[:length]])
    yield build_sealed_vector("another key", "nothing opens", [sealed_data], OTHER_KEY)
    yield build_sealed_vector("no key", "nothing opens", [sealed_data], NO_KEY)
    yield build_sealed_vector("another bag", "nothing opens", [sealed_data], bag="music")
    for name, packed_fields, part_fields in (
        ("k of 1", 0, b""),
        ("form 3", 1 << 11 | 3 << 4, b""),
        ("one part in the form for several", 1 << 11 | 2 << 4, b"\0\1"),
        ("a part past the last", 1 << 11 | 2 << 4, b"\2\2"),
    ):
        plaintext = packed_fields.to_bytes(2) + b"id\0" + part_fields + rng.randbytes(16)
        tag = CIPHER._compute_tag(plaintext)
        yield build_sealed_vector(
            f"a good check over {name}", "nothing opens", [tag + apply_keystream(CIPHER._cipher_key, tag, plaintext)]
        )


async def generate_set_vectors():
    for name, value in SECRETS.items():
        share_lists = rng.sample(split_seeded(await pack_unpadded(value)), 3)
        yield build_sealed_vector(name, expect_secret(value), flatten_shares(share_lists))
        yield build_sealed_vector(f"{name}: one share short", "too few shares", flatten_shares(share_lists[:2]))
        first, *rest = flatten_shares(share_lists)
        forged = replace(first, body=flip_bit(first.body, rng.randrange(len(first.body))))
        yield build_sealed_vector(f"{name}: a forged share", "shares disagree", [forged, *rest])
    pin = await pack_unpadded(b"4821")
    a, b, c, *_ = flatten_shares(split_seeded(pin))
    yield build_sealed_vector(
        "padded to 40 bytes", expect_secret(b"4821"), flatten_shares(split_seeded(await pack_unpadded(b"4821", 40))[2:])
    )
    yield build_sealed_vector("32 of 32", expect_secret(b"4821"), flatten_shares(split_seeded(pin, 32, 32)))
    yield build_sealed_vector(
        "a forged share and a spare", expect_secret(b"4821"), [replace(a, body=bytes(16)), a, b, c]
    )
    yield build_sealed_vector("one share in two variants", "too few shares", [a, a, b])
    yield build_sealed_vector("a share under another index", "shares disagree", [replace(a, index=9), b, c])
    yield build_sealed_vector(
        "k lowered", "shares disagree", [replace(s, set_id=s.set_id._replace(k=2)) for s in (a, b)]
    )
    yield build_sealed_vector(
        "another set number", "shares disagree", [replace(s, set_id=s.set_id._replace(number=7)) for s in (a, b, c)]
    )
    yield build_sealed_vector("a share of another set", "too few shares", [a, b, split_seeded(pin)[2][0]])
    yield build_sealed_vector(
        "one part missing", "too few shares", flatten_shares(split_seeded(rng.randbytes(150))[:3])[1:]
    )
    for name, number in {
        "packer 15": 5 << 6 | 15,
        "line ending 3": 5 << 6 | 3 << 4,
        "an empty secret": 0,
        "a BIP-39 phrase of one byte": 5 << 6 | 13,
    }.items():
        yield build_sealed_vector(name, "unknown format", flatten_shares(split_seeded(number.to_bytes(8))[:3]))


async def generate_text_vectors(engine):
    async def encode_shares(shares, names, key=KEY):
        return [
            (await engine.rewrite_shadow([s], BAGS[n], key)).messages[0] for s, n in zip(shares, names, strict=True)
        ]

    shares = flatten_shares(split_seeded(await pack_unpadded(b"golden"), 2, len(BAGS)))
    golden = await encode_shares(shares, BAGS)
    for name, share, text in zip(BAGS, shares, golden, strict=True):
        yield build_vector(
            f"a shadow on {name}", expect_share(share), bag=name, bag_digest=BAGS[name].digest.hex(), texts=[text]
        )
    prose = "Meet me at the old bridge at noon, and bring the café's keys.\n".encode()
    payload = await engine.run_with_model(
        lambda runtime, usage: pack_unpadded(prose, 0, runtime.create_compressor(usage).compress_text)
    )
    yield build_vector(
        "prose",
        expect_secret(prose),
        texts=await encode_shares(flatten_shares(split_seeded(payload, 2, 2)), ["pets", "space"]),
    )
    keyless = await encode_shares(
        flatten_shares(split_seeded(await pack_unpadded(b"4821"), 2, 2)), ["cars", "books"], NO_KEY
    )
    yield build_vector("keyless shadows", expect_secret(b"4821"), NO_KEY, texts=keyless)
    yield build_vector("keyless shadows under a key", "nothing opens", texts=keyless)
    yield build_vector("one shadow twice", "too few shares", texts=golden[:1] * 2)
    corruptions = {
        "cut off": lambda words: words[:32],
        "without its first word": lambda words: words[1:],
        "with a word dropped": lambda words: words[:9] + words[10:],
        "with a word added": lambda words: [*words[:20], "really", *words[20:]],
        "with two words swapped": lambda words: [*words[:5], words[6], words[5], *words[7:]],
        "in lower case": lambda words: [word.lower() for word in words],
    }
    for i, (name, text) in enumerate(zip(BAGS, golden, strict=True)):
        description, corrupt = list(corruptions.items())[i % len(corruptions)]
        yield build_vector(
            f"the shadow on {name}, {description}", "nothing opens", texts=[" ".join(corrupt(text.split(" ")))]
        )
    yield build_vector("a shadow under another key", "nothing opens", OTHER_KEY, texts=golden[:1])
    yield build_vector("a bag's own example", "nothing opens", texts=[BAGS["cooking"].posts[0]])


async def generate_matrix_vectors(height):
    cipher = gtss.GtssShareCipher(DEFAULT_SUITE, KEY, BAGS["cooking"], height)

    def build_case(name, result, items):
        streams = [item if isinstance(item, bytes) else seal_share(item, cipher) for item in items]
        return build_sealed_vector(f"gtss/{height}: {name}", result, streams) | {"height": height}

    for name in "printable ASCII", "a secret in parts":
        share_lists = rng.sample(split_with_matrix(await pack_unpadded(SECRETS[name]), 3, height), 3)
        yield build_case(name, expect_secret(SECRETS[name]), flatten_shares(share_lists))
        yield build_case(f"{name}: one share short", "too few shares", flatten_shares(share_lists[:2]))
        first, *rest = flatten_shares(share_lists)
        for field_name, offset in ("key share", 0), ("value", 16):
            forged = replace(first, body=flip_bit(first.body, offset))
            yield build_case(f"{name}: a forged {field_name}", "shares disagree", [forged, *rest])
    sealed_data = seal_share(first, cipher)
    for field_name, offset in ("header", 5), ("key share", 20), ("values", 33), ("second check", len(sealed_data) - 1):
        yield build_case(f"a bit flipped in the {field_name}", "nothing opens", [flip_bit(sealed_data, offset)])
    yield build_case("without the second check", "nothing opens", [sealed_data[:-4]])
    yield build_case("a compact share", "nothing opens", [seal_share(split_seeded(b"payload")[0][0])])


def split_with_matrix(payload, k, height):
    return sharing.split_payload(
        payload, k, 1 << height, rng.randbytes, height=height, max_body_bytes=Scheme.GTSS.spec.max_body_bytes
    )


async def generate_paper_vectors(engine):
    pin = await pack_unpadded(b"4821")
    for name, scheme, share_lists in (
        ("gtss/4", Scheme.GTSS, split_with_matrix(pin, 2, 4)),
        ("gtss/5", Scheme.GTSS, split_with_matrix(pin, 2, 5)),
        ("pd-hc", Scheme.PD_HC, split_seeded(pin, 2)),
        ("pd-ac", Scheme.PD_AC, split_seeded(pin, 2)),
    ):
        (text,) = (await engine.rewrite_shadow(share_lists[-1], BAGS["travel"], KEY, scheme=scheme)).messages
        yield build_vector(
            f"a {name} shadow", expect_share(share_lists[-1][0]), bag="travel", scheme=scheme, texts=[text]
        )
        yield build_vector(f"a {name} shadow, cut off", "nothing opens", texts=[" ".join(text.split(" ")[:32])])


async def main():
    engine = LocalEngine()
    with patch(
        "shadowpost.engine.generation.generator.shuffle_variants",
        lambda: iter(rng.sample(range(sealing.VARIANT_COUNT), sealing.VARIANT_COUNT)),
    ):
        sources = (
            generate_set_vectors(),
            generate_text_vectors(engine),
            *map(generate_matrix_vectors, Scheme.GTSS.spec.heights),
            generate_paper_vectors(engine),
        )
        vectors = [*generate_key_vectors(), *generate_seal_vectors(), *[v for source in sources async for v in source]]
    lines = ",\n".join(map(json.dumps, vectors))
    Path(__file__).with_name("format1.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    asyncio.run(main())
