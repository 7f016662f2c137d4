import asyncio
import random
import re
import threading
from unittest.mock import patch

import pytest

from lab.corruptions import LAYOUTS, apply_edits
from shadowpost.client.cards import render_card
from shadowpost.client.text_extraction import extract_text
from shadowpost.core.durable import scanner
from shadowpost.core.durable.code import DurableCode
from shadowpost.core.durable.scanner import scan_durable, scan_durable_async
from shadowpost.core.keys import NO_KEY
from shadowpost.core.results import FailureReason, ScanResult
from shadowpost.core.schemes import Scheme
from shadowpost.core.shares import SetId, Share
from tests.integration.durable.spelling import IGNORED_WORDS, WORDS, encode_digits, encode_share, split_seeded


@pytest.fixture
def rng():
    return random.Random(3)


@pytest.fixture
def share(rng):
    return Share(SetId(7, 3, False, 22, 1), 2, 0, rng.randbytes(22))


@pytest.fixture
def words(share, rng):
    return encode_digits(DurableCode(NO_KEY).build_frame(share, 0), rng)


def scan_text(text, keys=(NO_KEY,), repair=True):
    return scan_durable(text if isinstance(text, str) else " ".join(text), keys, repair).result


def decode_shares(text, **options):
    return [decoded.share for decoded in scan_text(text, **options).messages]


def generate_noise(rng, line_count):
    return "\n".join(" ".join(rng.choices(WORDS + IGNORED_WORDS * 100, k=rng.randrange(40))) for _ in range(line_count))


def test_every_share_size_round_trips(rng, key):
    for body_bytes, parts in [(size, parts) for size in range(16, 47, 2) for parts in (1, 3)]:
        share = Share(SetId(9, 2, parts > 1, body_bytes, parts), 5, parts - 1, rng.randbytes(body_bytes))
        (found,) = scan_text(encode_share(share, rng, key), [NO_KEY, key], repair=False).messages
        assert (found.share, found.key_index, found.topic, found.scheme) == (share, 1, "", Scheme.DURABLE)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_decodes_without_repair(model_shadows, layout):
    texts, _ = model_shadows
    actual = scan_text(LAYOUTS[layout](texts[:2]))
    assert [(found.share, found.is_repaired) for found in actual.messages] == [
        (decode_shares(text)[0], False) for text in texts[:2]
    ]
    assert all(item.reason is FailureReason.CUT_OFF for item in actual.failures)


@pytest.mark.parametrize(
    "retype",
    [
        str.upper,
        lambda text: re.sub("[^a-z]", " ", text.lower()),
        lambda text: re.sub("[^a-z ]", "", text.lower()).replace(" ", "\r\n"),
        lambda text: text.replace("fi", "\ufb01").replace("e", "e\u00ad").replace("'", "`"),
        lambda text: re.sub(r"\b([a-z]{2})([a-z]{4})", r"\1-\n\2", text),
        *(
            lambda text, cut=cut: re.sub(r"\b([a-z]{2})([a-z]{4})", rf"\1{cut}\2", text)
            for cut in ("\u00ad\n", "\u00ad\r\n", "\ufffe", "\x02", "\x1f", "\u00ac", "-\n> ")
        ),
        lambda text: text.replace("i", "\u0130").upper(),
    ],
)
def test_case_punctuation_and_line_breaks_do_not_affect_decoding(model_shadows, retype):
    for text in model_shadows[0]:
        assert decode_shares(retype(text), repair=False) == decode_shares(text) != []


def test_scan_returns_the_prefix_and_removes_the_shadow_from_the_text(model_shadows):
    text = model_shadows[0][0]
    actual = scan_durable(f"Mira's note \U0001f600: {text} Love, Mira\nBye", [NO_KEY])
    assert text.startswith(actual.result.messages[0].prefix)
    assert actual.remaining_text == "Mira's note \U0001f600: \n\n Love, Mira\nBye"


@pytest.mark.parametrize("index", [0, 1, 8, 30, 61, 62])
def test_scan_repairs_any_single_word_edit(words, share, index):
    before, word, after = words[:index], words[index], words[index + 1 :]
    for middle in [], [word, word], ["zzzz"], [word[:2], word[2:]], ["the" + word], ["indeed", word]:
        assert decode_shares(before + middle + after) == [share]
    assert scan_text([*before, "zzzz", *after]).messages[0].is_repaired
    assert scan_text([*before, "zzzz", *after], repair=False) == ScanResult()


@pytest.mark.parametrize(("edits", "min_recovered"), [(3, 29), (5, 26)])
def test_scan_repairs_several_edits_in_generated_texts(model_shadows, rng, edits, min_recovered):
    results = [(decode_shares(apply_edits(text, edits, rng)), decode_shares(text)) for text in model_shadows[0] * 10]
    assert all(actual in ([], expected) for actual, expected in results)
    assert sum(actual == expected for actual, expected in results) >= min_recovered


def test_long_paragraph_and_last_missing_shadow_get_a_larger_budget(rng):
    (good,), (bad,) = split_seeded(b"a payload", 2, 2, rng)
    words = encode_digits(DurableCode(NO_KEY).build_frame(bad, 0), rng)[2:]
    assert decode_shares(words) == [bad]
    damaged = " ".join(words[:30]) + ".\n" + " ".join(words[30:])
    assert decode_shares(damaged) == []
    assert decode_shares(f"{damaged}\n\n{encode_share(good, rng)}") == [bad, good]


def test_unrepairable_message_is_reported_with_its_reason(words):
    prefix = " ".join(words[:6])
    assert [(item.prefix, item.reason) for item in scan_text(words[:40]).failures] == [(prefix, FailureReason.CUT_OFF)]
    with patch.object(scanner, "FULL_REPAIR_BUDGET", 500_000):
        actual = scan_text(words[:35] + words[:44:-1])
    assert (actual.messages, [(item.prefix, item.reason) for item in actual.failures]) == (
        (),
        [(prefix, FailureReason.EDITED)],
    )


def test_damaged_copy_of_a_decoded_message_is_not_reported(words, share):
    actual = scan_text(f"{' '.join(words[:40])}\n\n{' '.join(words)}\n\n{' '.join(words)}")
    assert ([found.share for found in actual.messages], actual.failures) == ([share], ())


def test_repair_stops_at_max_tag_checks(words):
    with patch.object(DurableCode, "open_frame", return_value=None) as check:
        assert decode_shares(words[:-1]) == []
    assert check.call_count == scanner.MAX_TAG_CHECKS


def test_other_text_and_other_keys_give_nothing(rng, share, key):
    text = f"{generate_noise(rng, 500)}\n{encode_share(share, rng, key)}"
    assert scan_durable(text, [NO_KEY]) == scanner.DurableScanResult(ScanResult(), text, has_shadows=False)
    for odd in "", "'", "word " * 5000, "a-\n" * 1000, "\ud800 \u00e9t\u00e9":
        assert not scan_durable(odd, [NO_KEY, key]).has_shadows


def test_clean_and_damaged_shadows_are_found_in_a_long_export(rng, model_shadows):
    first, second, third = model_shadows[0]
    text = "\n".join(
        [generate_noise(rng, 900), first, apply_edits(second, 1, rng, targeted=True), generate_noise(rng, 900), third]
    )
    assert decode_shares(text) == decode_shares("\n".join(model_shadows[0]))


def test_damaged_multi_part_cards_decode_in_one_scan(rng):
    shadows = split_seeded(rng.randbytes(200), 4, 4, rng)
    texts = [[apply_edits(encode_share(share, rng), 1, rng, targeted=True) for share in shadow] for shadow in shadows]
    pages = [render_card(messages, index=i + 1, k=4, n=4, has_key=False) for i, messages in enumerate(texts)]
    for pasted in "".join(pages), "\n".join(extract_text("card.html", page.encode()) for page in pages):
        assert decode_shares(pasted) == [share for shadow in shadows for share in shadow]


async def test_cancelling_stops_the_thread(words):
    begun, ended, checks = threading.Event(), threading.Event(), []

    def open_frame_slowly(_, frame):
        begun.set()
        checks.append(frame)
        ended.wait()

    with patch.object(DurableCode, "open_frame", open_frame_slowly):
        task = asyncio.create_task(scan_durable_async(" ".join(words[:-1]), [NO_KEY], True))
        await asyncio.to_thread(begun.wait)
        task.cancel()
        await asyncio.wait([task])
        ended.set()
        await asyncio.get_running_loop().shutdown_default_executor()
    assert len(checks) < 100
