import random
from unittest.mock import patch

import pytest

from shadowpost import bags
from shadowpost.client.cards import render_card
from shadowpost.client.text_extraction import extract_text
from shadowpost.common.errors import UnavailableError
from shadowpost.core.durable.scanner import scan_durable
from shadowpost.core.keys import NO_KEY, Key
from shadowpost.core.schemes import Scheme
from shadowpost.engine.codecs import durable
from shadowpost.engine.generation import content_filter
from shadowpost.engine.local_engine import LocalEngine
from tests.vectors.test_vectors import VECTORS

COMPACT_VECTOR = next(vector for vector in VECTORS if "bag_digest" in vector)


async def test_durable_split_longer_than_the_window_is_valid_and_decodes(real_engine, monkeypatch):
    monkeypatch.setattr("random._urandom", random.Random(1).randbytes)  # the source of all the engine's randomness
    key = Key.generate()
    chosen, fractions = bags.load_shipped_bags()[:2], []
    with patch.object(durable, "WINDOW_TOKENS", 110), patch.object(durable, "OVERLAP_TOKENS", 20):
        shadows = await real_engine.split_secret(
            b"meet at noon", 2, chosen, key, scheme=Scheme.DURABLE, progress=fractions.append
        )
    texts = [shadow.messages[0] for shadow in shadows]
    assert [
        content_filter.find_violation(text, bag.posts, finished=True) for text, bag in zip(texts, chosen, strict=True)
    ] == [None] * 2
    assert (sorted(fractions), fractions[-1]) == (fractions, 1)
    assert not scan_durable("\n".join(texts), [NO_KEY]).has_shadows
    found = (await real_engine.scan_text("\n".join(texts).replace("'", " "), [key], repair=False)).messages
    with patch("shadowpost.engine.runtime.ModelRuntime", side_effect=AssertionError):
        assert (await LocalEngine().recover_secret([item.share for item in found])).secret == b"meet at noon"


async def test_other_schemes_are_found_beside_durable_shadows(real_engine, model_shadows):
    keys = [NO_KEY, Key.parse(COMPACT_VECTOR["key"])]
    found = (await real_engine.scan_text(f"{COMPACT_VECTOR['texts'][0]} {model_shadows[0][0]}", keys)).messages
    assert [item.scheme for item in found] == [Scheme.DURABLE, Scheme.COMPACT]


@pytest.fixture
async def modelless_engine():
    """An engine whose model cannot be loaded."""
    engine = LocalEngine()
    with patch("shadowpost.engine.runtime.ModelRuntime", side_effect=UnavailableError("No model.")) as engine.loading:
        yield engine
    await engine.close()


async def test_cards_do_not_load_the_model(modelless_engine, model_shadows):
    texts, secret = model_shadows
    pages = [
        render_card([text], index=1, k=3, n=5, has_key=keyed) for text, keyed in zip(texts, (0, 1, 0), strict=True)
    ]
    found = (
        await modelless_engine.scan_text("\n\n".join(extract_text("", page.encode()) for page in pages), [NO_KEY])
    ).messages
    assert (await modelless_engine.recover_secret([item.share for item in found])).secret == secret
    modelless_engine.loading.assert_not_called()


@pytest.mark.parametrize("is_cached", [True, False])
async def test_durable_scan_neither_downloads_nor_requires_the_model(modelless_engine, model_shadows, is_cached):
    with patch("shadowpost.engine.model.loader.is_cached", return_value=is_cached):
        assert (
            len(
                (
                    await modelless_engine.scan_text(f"{COMPACT_VECTOR['texts'][0]}\n{model_shadows[0][0]}", [NO_KEY])
                ).messages
            )
            == 1
        )
        assert modelless_engine.loading.called == is_cached
        with pytest.raises(UnavailableError, match="No model"):
            await modelless_engine.scan_text(COMPACT_VECTOR["texts"][0], [NO_KEY])


async def test_scan_of_compact_shadows_skips_the_durable_repair(real_engine):
    with patch("shadowpost.engine.local_engine.scan_durable_async", side_effect=AssertionError):
        assert (
            len((await real_engine.scan_text(COMPACT_VECTOR["texts"][0], [Key.parse(COMPACT_VECTOR["key"])])).messages)
            == 1
        )


async def test_damaged_durable_shadow_is_repaired_beside_an_ordinary_one(real_engine, model_shadows):
    words = model_shadows[0][0].split(" ")
    text = f"{COMPACT_VECTOR['texts'][0]}\n{' '.join([*words[:60], 'zebra', 'quartz', 'jungle', *words[60:]])}"
    found = (await real_engine.scan_text(text, [NO_KEY, Key.parse(COMPACT_VECTOR["key"])])).messages
    assert [(item.scheme, item.is_repaired) for item in found] == [(Scheme.DURABLE, True), (Scheme.COMPACT, False)]
