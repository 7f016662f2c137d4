"""Recovery from what people really paste. The shadows are the golden ones, so every run reads the same texts."""

import random
import textwrap
from dataclasses import replace

import pytest

from lab import corruptions, round_trip
from shadowpost import bags
from shadowpost.client.engine_protocol import MAX_TEXT_CHARS
from shadowpost.common.errors import TooLargeError, UnavailableError
from shadowpost.core.keys import Key
from shadowpost.core.results import FailureReason
from shadowpost.core.share_groups import group_shares
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.local_engine import LocalEngine
from tests.vectors.test_vectors import VECTORS

GOLDEN_VECTORS = [vector for vector in VECTORS if "share" in vector]
KEY = Key.parse(GOLDEN_VECTORS[0]["key"])
TEXTS = [vector["texts"][0] for vector in GOLDEN_VECTORS]
(PROSE_TEXTS,) = (vector["texts"] for vector in VECTORS if vector["name"] == "prose")
(KEYLESS_TEXTS,) = (vector["texts"] for vector in VECTORS if vector["name"] == "keyless shadows")
NOISE_LINES = [
    "lol same",
    "Has anybody seen my umbrella? I left it by the door on Tuesday.",
    "We had pasta with garlic and olive oil for dinner again, because honestly nobody could be bothered to go to the "
    "shop after the match, and the oven is still broken, so that was that. Ten out of ten, would sulk again.",
    "https://example.org/a?b=c <|endoftext|> \x00 日本語のテキスト",
]


def get_share_indices(result):
    return sorted(decoded.share.index for decoded in result.messages)


@pytest.mark.parametrize("index, layout", list(enumerate(corruptions.LAYOUTS)))
async def test_scan_text_finds_shadows_in_every_layout(real_engine, index, layout):
    result = await real_engine.scan_text(corruptions.LAYOUTS[layout](TEXTS[index : index + 2]), [KEY])
    assert (get_share_indices(result), result.failures) == ([index + 1, index + 2], ())
    assert not any(message.is_repaired for message in result.messages)


@pytest.mark.parametrize("typo", corruptions.TYPOS)
@pytest.mark.parametrize("index", [3, 14])
async def test_scan_text_repairs_one_typo(real_engine, typo, index):
    (message,) = (
        await real_engine.scan_text(corruptions.TYPOS[typo](TEXTS[index], random.Random(index)), [KEY])
    ).messages
    assert message.share.body.hex() == GOLDEN_VECTORS[index]["share"]["body"]


async def test_recovery_ignores_duplicates_other_shadows_and_chat(real_engine):
    text = corruptions.embed_in_chat(
        [TEXTS[0], TEXTS[0], KEYLESS_TEXTS[0], TEXTS[1]], NOISE_LINES, 12, random.Random(1)
    )
    assert await round_trip.recover_secret(real_engine, text, KEY) == b"golden"


@pytest.mark.parametrize("before", ["[2:05 PM] Garden Notes\n", "word " * 39 + "\n", "Mira\t", "Mira,", "2:05 PM "])
async def test_shadow_at_the_start_of_a_line_or_column_is_a_primary_candidate(real_engine, before, monkeypatch):
    monkeypatch.setattr("shadowpost.engine.scanning.scanner.MAX_FALLBACK_CANDIDATES", 0)
    text = textwrap.fill(TEXTS[1], 200)
    assert get_share_indices(await real_engine.scan_text(before + text, [KEY], repair=False)) == [2]


async def test_decoded_fallback_candidate_raises_the_fallback_budget(real_engine, monkeypatch):
    monkeypatch.setattr("shadowpost.engine.scanning.scanner.MAX_FALLBACK_CANDIDATES", 4)
    text = corruptions.LAYOUTS["a name and no colon"](TEXTS[:6])
    assert get_share_indices(await real_engine.scan_text(text, [KEY], repair=False)) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("changes", [{"id": "other/1"}, {"inverse_temperature": 230}])
async def test_engine_of_another_suite_decodes_only_its_own_shadows(real_engine, changes):
    engine = LocalEngine("cpu", suite=replace(DEFAULT_SUITE, **changes))
    (message,) = (await real_engine.scan_text(TEXTS[0], [KEY])).messages
    shadow = await engine.rewrite_shadow([message.share], bags.load_shipped_bags()[1], KEY)
    text = f"{shadow.messages[0]}\n{TEXTS[1]}"
    assert get_share_indices(await engine.scan_text(text, [KEY], repair=False)) == [1]
    assert get_share_indices(await real_engine.scan_text(text, [KEY], repair=False)) == [2]
    await engine.close()


async def test_closed_engine_raises_unavailable_error():
    await (engine := LocalEngine()).close()
    with pytest.raises(UnavailableError, match="engine was closed"):
        await engine.scan_text(TEXTS[0], [KEY])


async def test_scan_text_reports_nothing_for_ordinary_text(real_engine):
    result = await real_engine.scan_text("\n".join(NOISE_LINES), [KEY])
    assert (result.messages, result.failures) == ((), ())


async def test_scan_text_accepts_a_lone_surrogate(real_engine):
    assert get_share_indices(await real_engine.scan_text(f"{TEXTS[0]}\n{NOISE_LINES[2]} \ud83d", [KEY])) == [1]


async def test_shadows_of_two_secrets_form_two_share_groups(real_engine):
    result = await real_engine.scan_text("\n".join([PROSE_TEXTS[0], TEXTS[2], PROSE_TEXTS[1]]), [KEY])
    assert [(group.shadow_count, group.threshold) for group in group_shares(result.messages)] == [(2, 2), (1, 2)]


@pytest.mark.parametrize(
    "reason, damage",
    [
        (FailureReason.CUT_OFF, lambda words: [*words[:33], words[33][:2]]),
        (FailureReason.EDITED, lambda words: [*words[:12], "xylophones", *words[14:]]),
    ],
)
async def test_scan_text_reports_the_reason_for_an_unrepairable_shadow(real_engine, reason, damage):
    words = TEXTS[4].split(" ")
    result = await real_engine.scan_text("\n".join([*TEXTS[:2], " ".join(damage(words))]), [KEY])
    assert get_share_indices(result) == [1, 2]
    assert [(failure.prefix, failure.reason) for failure in result.failures] == [(" ".join(words[:6]), reason)]


async def test_scan_text_reports_a_wrong_key_despite_trailing_text(real_engine):
    result = await real_engine.scan_text(corruptions.LAYOUTS["Discord"](TEXTS[:3]), [Key._stretch(bytes(range(10)))])
    assert (result.messages, [failure.reason for failure in result.failures]) == ((), [FailureReason.WRONG_KEY] * 3)


async def test_scan_text_rejects_oversized_text_before_running_the_model(real_engine):
    before = real_engine.get_stats()["tokens_total"]
    with pytest.raises(TooLargeError, match="text is longer than"):
        await real_engine.scan_text("a" * (MAX_TEXT_CHARS + 1), [KEY])
    assert real_engine.get_stats()["tokens_total"] == before
