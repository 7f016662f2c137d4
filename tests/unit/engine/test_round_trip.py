"""The real model, from secret to text and back."""

import asyncio
import os
import random
import re
import subprocess
import sys
from itertools import combinations

import pytest

from lab import round_trip
from shadowpost import bags
from shadowpost.common.errors import GenerationError, TooFewSharesError
from shadowpost.core.keys import Key
from shadowpost.core.packing import pack_secret
from shadowpost.core.schemes import Objective
from shadowpost.core.sharing import split_payload
from shadowpost.engine.generation import content_filter
from shadowpost.engine.generation.generator import MessageGenerator

SECRET = b"x7#Lq9!vR2@mK4$z"
BAGS = bags.load_shipped_bags()


@pytest.fixture(scope="module")
def shadows(real_engine, key):
    return asyncio.run(real_engine.split_secret(SECRET, 3, BAGS[:5], key))


async def test_recover_secret_needs_any_three_of_five_shares(real_engine, key, shadows):
    shares = [(await real_engine.scan_text(shadow.messages[0], [key])).messages[0].share for shadow in shadows]
    for three in combinations(shares, 3):
        assert (await real_engine.recover_secret(three)).secret == SECRET
    for two in combinations(shares, 2):
        with pytest.raises(TooFewSharesError, match="Found 2 of the 3"):
            await real_engine.recover_secret(two)


def test_split_secret_returns_plain_sentences_with_different_prefixes(shadows):
    for shadow, bag in zip(shadows, BAGS, strict=False):
        (text,) = shadow.messages
        assert shadow.topic == bag.name
        assert re.fullmatch(r"[A-Z][A-Za-z ,.!?'-]+[.!?]", text)
        assert content_filter.find_violation(text, bag.posts, finished=True) is None
    assert len({tuple(shadow.messages[0].split()[:2]) for shadow in shadows}) == 5


async def test_scan_text_decodes_nothing_under_a_wrong_key(real_engine, shadows):
    assert not (await real_engine.scan_text(shadows[0].messages[0], [Key.generate()])).messages


async def test_replaced_word_never_gives_a_wrong_secret(real_engine, key, shadows):
    words = round_trip.join_messages(shadows[:3]).split(" ")
    words[20] = "really"
    text = " ".join(words)
    assert await round_trip.recover_secret(real_engine, text, key) in (SECRET, None)
    assert await round_trip.recover_secret(real_engine, f"{text}\n{shadows[3].messages[0]}", key) == SECRET


async def test_scan_text_returns_the_index_of_the_matching_key(real_engine, key, shadows):
    assert [
        message.key_index
        for message in (await real_engine.scan_text(shadows[1].messages[0], [Key.generate(), key])).messages
    ] == [1]


async def test_rewrite_shadow_keeps_the_share(real_engine, key, shadows):
    (message,) = (await real_engine.scan_text(shadows[0].messages[0], [key])).messages
    rewritten = await real_engine.rewrite_shadow([message.share], BAGS[-1], key)
    assert [(f.share, f.topic) for f in (await real_engine.scan_text(rewritten.messages[0], [key])).messages] == [
        (message.share, BAGS[-1].name)
    ]


async def test_multipart_secret_is_recovered_from_messages_in_any_order(real_engine, key):
    secret = random.Random(1).randbytes(80)
    messages = round_trip.join_messages(await round_trip.split_secret(real_engine, secret, key, 2, 2)).split("\n")
    assert len(messages) == 4
    assert await round_trip.recover_secret(real_engine, "\n".join(messages[::-1]), key) == secret


@pytest.mark.parametrize(
    "text",
    [
        "The spare key is under the blue pot by the back door, and the alarm code is on the fridge.\n",
        "Ключ лежит под ковриком возле задней двери дома 🗝",
    ],
)
async def test_compressed_text_is_shorter_and_is_recovered_exactly(real_engine, text):
    payload = await real_engine.run_with_model(
        lambda runtime, usage: pack_secret(text.encode(), 0, runtime.create_compressor(usage).compress_text)
    )
    assert len(payload) < 0.7 * len(text.encode())
    assert (
        await real_engine.recover_secret([shares[0] for shares in split_payload(payload, 2, 2)])
    ).secret == text.encode()


async def test_scan_text_needs_the_custom_bag_of_a_shadow(real_engine, key):
    words = "bees hive honey queen wax swarm frames pollen nectar smoker colony"
    posts = "I opened the hive today and the bees were calm.\nOur queen is laying well, and the frames are heavy."
    bag = bags.build_bag("bees", words, posts)
    text = round_trip.join_messages(await real_engine.split_secret(b"4821", 2, [bag, bag], key))
    assert len((await real_engine.scan_text(text, [key], [bag])).messages) == 2
    assert not (await real_engine.scan_text(text, [key], repair=False)).messages


@pytest.mark.parametrize("goal", Objective)
async def test_split_secret_with_an_objective_keeps_the_best_variant(real_engine, key, goal, monkeypatch):
    scores, score_variant = {}, MessageGenerator._score_variant

    def record_score(self, variant, policy):
        scores[variant.text] = value = score_variant(self, variant, policy)
        return value

    monkeypatch.setattr(MessageGenerator, "_score_variant", record_score)
    shadows = await real_engine.split_secret(b"4821", 2, BAGS[:2], key, goal=goal)
    assert len(scores) == 8
    assert max(scores, key=scores.get) in round_trip.join_messages(shadows)
    assert await round_trip.recover_secret(real_engine, round_trip.join_messages(shadows), key) == b"4821"


async def test_split_secret_raises_if_every_variant_is_rejected(real_engine, key, monkeypatch):
    monkeypatch.setattr(content_filter, "find_violation", lambda *_, **__: "a greeting")
    monkeypatch.setattr("shadowpost.engine.generation.generator.VARIANT_COUNT", 3)
    with pytest.raises(GenerationError, match="a greeting"):
        await real_engine.split_secret(b"4821", 2, BAGS[:2], key)
    assert real_engine.get_stats()["rows"] == 0


@pytest.mark.parametrize("thread_count", ["1", "2"])
@pytest.mark.parametrize("environment", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["host", "generic"])
def test_shadows_decode_in_another_process_at_any_thread_count(key, shadows, environment, thread_count, tmp_path):
    (tmp_path / "key").write_text(key.words)
    process = subprocess.run(
        [sys.executable, "-m", "shadowpost", "recover", "--key-file", tmp_path / "key"],
        input=round_trip.join_messages(shadows[2:]).encode(),
        env=os.environ | environment | {"NUMBA_NUM_THREADS": thread_count},
        capture_output=True,
    )
    assert process.stdout == SECRET, process.stderr
