"""Writes durable1.json: `python -m tests.vectors.durable_make`. Once released, its vectors may only be added to."""

import asyncio
import json
import random
import re
import textwrap
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from shadowpost.core.durable.code import BASE, MIN_FRAME_BYTES, SIZE_DIGIT_INDEX, DurableCode, advance_states
from shadowpost.core.durable.words import StemIndex
from shadowpost.core.keys import NO_KEY
from shadowpost.core.schemes import Scheme
from shadowpost.core.sealing import VARIANT_COUNT
from shadowpost.core.shares import SetId, Share
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.codecs.compact import create_cipher
from shadowpost.engine.local_engine import LocalEngine
from tests.integration.durable.spelling import build_sentences, encode_digits, encode_share, split_seeded
from tests.vectors.make import BAGS, KEY, OTHER_KEY, build_vector, expect_secret, expect_share, pack_unpadded

rng = random.Random(7)
PASSWORD = b"Tr0ub4dor&3 {x}~"
DECODE_ERROR = "nothing opens"


def build_text_vector(name, result, text, key=NO_KEY):
    """Return a vector that includes the intermediate stems and digits, to help other implementations."""
    code, stems, state, digits = DurableCode(key), StemIndex(text).stems, np.zeros(1, np.int64), ""
    while len(digits) < len(stems) and (digit := int(code.get_digits(state, stems[len(digits) :][:1])[0])) < BASE:
        state, digits = advance_states(state, digit), f"{digits}{digit:x}"
    stem_text = " ".join(int(stem).to_bytes(4).decode() for stem in stems)
    return build_vector(name, result, key, texts=[text], stems=stem_text, digits=digits)


def encode_text(digits, key=NO_KEY):
    return build_sentences(encode_digits(digits, rng, key), rng)


def replace_digit(frame, index, digit=None):
    return [*frame[:index], frame[index] ^ 1 if digit is None else digit, *frame[index + 1 :]]


def generate_frame_vectors():
    for body_bytes, parts in (16, 1), (18, 1), (46, 1), (46, 4):
        share = Share(SetId(0xBEEF, 2, parts > 1, body_bytes, parts), 32, parts - 1, rng.randbytes(body_bytes))
        yield build_text_vector(
            f"a body of {body_bytes} bytes, {parts} to a shadow", expect_share(share), encode_share(share, rng)
        )
    share = Share(SetId(1, 3, False, 22, 1), 1, 0, rng.randbytes(22))
    frame, keyed_text = DurableCode(NO_KEY).build_frame(share, 0), encode_share(share, rng, KEY)
    yield build_text_vector("a key", expect_share(share), keyed_text, KEY)
    yield build_text_vector("another key", DECODE_ERROR, keyed_text, OTHER_KEY)
    yield build_text_vector("the key is missing", DECODE_ERROR, keyed_text)
    yield build_text_vector("a key for a keyless shadow", DECODE_ERROR, encode_text(frame), KEY)
    yield build_text_vector("words under the key, and a seal under none", DECODE_ERROR, encode_text(frame, KEY), KEY)
    larger = [*replace_digit(frame, SIZE_DIGIT_INDEX, frame[SIZE_DIGIT_INDEX] + 1), 1, 2, 3, 4]
    yield build_text_vector("a frame larger than its share", expect_share(share), encode_text(larger))
    yield build_text_vector("a larger frame, cut off after its share", DECODE_ERROR, encode_text(larger[:-1]))
    yield build_text_vector(
        "a frame smaller than its share",
        DECODE_ERROR,
        encode_text(replace_digit(frame, SIZE_DIGIT_INDEX, frame[SIZE_DIGIT_INDEX] - 1)),
    )
    yield build_text_vector(
        "no size digit", DECODE_ERROR, encode_text([*frame[:SIZE_DIGIT_INDEX], *frame[SIZE_DIGIT_INDEX + 1 :], 0])
    )
    yield build_text_vector(
        "the size digit first",
        DECODE_ERROR,
        encode_text([frame[SIZE_DIGIT_INDEX], *frame[:SIZE_DIGIT_INDEX], *frame[SIZE_DIGIT_INDEX + 1 :]]),
    )
    indices = {"check": 0, "k": 9, "set's number": 13, "variant": 17, "body": 30, "last byte": len(frame) - 1}
    for name, index in indices.items():
        yield build_text_vector(
            f"a changed digit in the {name}", DECODE_ERROR, encode_text(replace_digit(frame, index))
        )
    compact_cipher = create_cipher(DEFAULT_SUITE, NO_KEY, BAGS["cooking"])
    compact = [int(digit, BASE) for digit in compact_cipher.seal_share(share, 0, MIN_FRAME_BYTES + 4).hex()]
    yield build_text_vector(
        "the seal of another scheme",
        DECODE_ERROR,
        encode_text([*compact[:SIZE_DIGIT_INDEX], 2, *compact[SIZE_DIGIT_INDEX:]]),
    )
    yield build_text_vector("the last word spells nothing", DECODE_ERROR, encode_text([*frame[:-1], None]))
    words = encode_digits(frame, rng)
    corruptions = {
        "the first word is lost": words[1:],
        "the last word is lost": words[:-1],
        "a word is lost": words[:30] + words[31:],
        "a word is doubled": words[:31] + words[30:],
        "two words are swapped": [*words[:30], words[31], words[30], *words[32:]],
        "two words are joined": [*words[:30], words[30] + words[31], *words[32:]],
        "a word is split": [*words[:30], words[30][:2], words[30][2:], *words[31:]],
        "a digit within a stem": [*words[:30], f"{words[30][:2]}1{words[30][2:]}", *words[31:]],
        "a word's fourth letter is wrong": [*words[:30], words[30][:3] + "q" + words[30][4:], *words[31:]],
        "only three letters of each word": [word[:3] for word in words],
        "no words": [],
    }
    for name, corrupted_words in corruptions.items():
        yield build_text_vector(name, DECODE_ERROR, " ".join(corrupted_words))
    yield build_text_vector("only the stems", expect_share(share), " ".join(word[:4] for word in words))
    yield build_text_vector("other endings", expect_share(share), "-".join(word[:4] + "ish" for word in words))
    yield build_text_vector(
        "an apostrophe within each stem", expect_share(share), " ".join(f"{w[:2]}'{w[2:]}" for w in words)
    )
    ignored_words = (
        "about been can't don't from have into isn't it'll let's she's thanks that their theme then there they"
    )
    ignored_words += " this we'll we're we've what when who's willow without won't you'd you'll you're you've cat 1234"
    yield build_text_vector(
        "every silent stem", expect_share(share), " ".join([*words[:30], ignored_words, *words[30:]])
    )


async def generate_secret_vectors():
    def encode_texts(shadows, key=NO_KEY):
        return [encode_share(share, rng, key) for shadow in shadows for share in shadow]

    shadows, other = (split_seeded(payload, 2, 3, rng) for payload in [await pack_unpadded(PASSWORD)] * 2)
    yield build_vector("two of three, under a key", expect_secret(PASSWORD), KEY, texts=encode_texts(shadows[1:], KEY))
    yield build_vector("one of three", "too few shares", NO_KEY, texts=encode_texts(shadows[:1]))
    yield build_vector("one share in two wordings", "too few shares", NO_KEY, texts=encode_texts(shadows[:1] * 2))
    yield build_vector("shares of two sets", "too few shares", NO_KEY, texts=encode_texts([shadows[0], other[1]]))
    forged = [replace(shadows[1][0], body=other[1][0].body)]
    yield build_vector("a forged share", "shares disagree", NO_KEY, texts=encode_texts([shadows[0], forged]))
    yield build_vector(
        "an unassigned packer", "unknown format", NO_KEY, texts=encode_texts(split_seeded(b"\x12\x4f", 2, 2, rng))
    )
    long_secret = rng.randbytes(256)
    parts = encode_texts(split_seeded(await pack_unpadded(long_secret), 2, 2, rng))
    yield build_vector(
        "256 bytes, in parts and in any order", expect_secret(long_secret), NO_KEY, texts=rng.sample(parts, len(parts))
    )
    yield build_vector("a part is missing", "too few shares", NO_KEY, texts=parts[1:])


async def generate_model_vectors():
    engine, texts = LocalEngine(device="cpu"), []
    shadows = split_seeded(await pack_unpadded(PASSWORD), 3, 5, rng)
    with (
        patch(
            "shadowpost.engine.generation.generator.shuffle_variants",
            lambda: iter(rng.sample(range(VARIANT_COUNT), VARIANT_COUNT)),
        ),
        patch("numpy.random.default_rng", lambda: seeded_rng),
    ):
        seeded_rng = np.random.Generator(np.random.PCG64(7))
        for shares, topic in zip(shadows[::2], ("gardening", "travel", "pets"), strict=True):
            texts += (await engine.rewrite_shadow(shares, BAGS[topic], NO_KEY, scheme=Scheme.DURABLE)).messages
    await engine.close()
    yield build_text_vector("the model's words", expect_share(shadows[0][0]), texts[0])
    yield build_vector("three of five, in the model's words", expect_secret(PASSWORD), NO_KEY, texts=texts)
    retyped = [
        textwrap.fill(re.sub("[^a-z]", " ", texts[0].lower()), 50),
        "Dear Sam, here is mine: " + texts[1].upper().replace("'", "") + " Love to all.",
        texts[2].replace("'", "\u2019"),
    ]
    yield build_vector("the same, retyped", expect_secret(PASSWORD), NO_KEY, texts=retyped)


async def main():
    vectors = [
        *generate_frame_vectors(),
        *[v async for v in generate_secret_vectors()],
        *[v async for v in generate_model_vectors()],
    ]
    lines = ",\n".join(map(json.dumps, vectors))
    Path(__file__).with_name("durable1.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    asyncio.run(main())
