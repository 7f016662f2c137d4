import random
from collections import Counter
from itertools import chain, pairwise

import numpy as np
import pytest
import torch

from lab.papers.pd import corpus, lstm
from lab.papers.pd.codec import END_MARKER, MAX_SECRET_BYTES, LstmCodec, PdScheme, decode_sentences, encode_secret
from lab.papers.pd.methods import StegoMethod
from shadowpost.common.errors import InputError, RecoveryError, TooLargeError
from shadowpost.engine.model.distribution import TokenDistribution

KEY = b"shared key"
SECRET = b"Meet at the old mill at noon."


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = lstm.Lstm([f"w{i}" for i in range(60)], 8).eval()
    model.bias.data = torch.randn(61)
    model.bias.data[lstm.END_TOKEN] = 2.5
    return model


@pytest.fixture(scope="module")
def codec(model):
    return LstmCodec(model)


@pytest.mark.parametrize("size", [2, 16])
@pytest.mark.parametrize("method", StegoMethod)
def test_secret_round_trips_across_sentences(codec, method, size):
    text = codec.hide_secret(method, size, KEY, SECRET, random.Random(1))
    assert len(text.splitlines()) > 1
    assert codec.extract_secret(method, size, KEY, text) == SECRET


@pytest.mark.parametrize("method", [StegoMethod.PD_HC, StegoMethod.PD_AC])
@pytest.mark.parametrize("secret", [b"", bytes(4), b"\xff" * 4, b"\x80", b"\x80\x55\x55"])
def test_secret_resembling_end_marker_or_boundary_round_trips(codec, method, secret):
    assert codec.extract_secret(method, 8, KEY, codec.hide_secret(method, 8, KEY, secret, random.Random(2))) == secret


def test_encoding_continues_after_sentence_length_limit(model):
    endless = lstm.Lstm(model.words[1:], 8).eval()
    endless.bias.data[lstm.END_TOKEN] = -50
    codec = LstmCodec(endless)
    text = codec.hide_secret(StegoMethod.FLC, 2, KEY, SECRET[:8], random.Random(3))
    assert [len(line.split()) for line in text.splitlines()] == [corpus.MAX_WORDS] * 2
    assert codec.extract_secret(StegoMethod.FLC, 2, KEY, text) == SECRET[:8]


def test_decoding_stops_at_word_outside_pool(codec):
    scheme = PdScheme(StegoMethod.PD_HC, 4, KEY)
    texts = codec.run_tasks([encode_secret(scheme, b"hi", random.Random(seed)) for seed in range(20)])
    ended_early = [text for text in texts if sum(len(s) - 1 for s in text.sentences) > text.step_count]
    assert len(ended_early) > 10
    longer = [decode_sentences(scheme, text.sentences + texts[0].sentences) for text in ended_early]
    assert set(codec.run_tasks(longer)) == {b"hi" + END_MARKER}


def test_batched_generation_matches_unbatched(codec):
    def create_tasks():
        return [encode_secret(PdScheme(method, 4, KEY), SECRET[:5], random.Random(4)) for method in StegoMethod]

    assert codec.run_tasks(create_tasks()) == [codec.run_tasks([task])[0] for task in create_tasks()]


def test_random_prefix_varies_text_for_same_secret(codec):
    texts = {codec.hide_secret(StegoMethod.RNN_STEGA, 4, KEY, b"hi", random.Random(seed)) for seed in range(5)}
    assert len(texts) == 5


def test_keyed_target_follows_distribution():
    table, scheme = (
        TokenDistribution.from_weights(np.arange(3), np.array([60, 30, 10])),
        PdScheme(StegoMethod.PD_AC, 2, KEY),
    )
    counts = Counter(int(scheme.build_code(table, step).tokens[0]) for step in range(2000))
    assert [counts[token] / 2000 for token in range(3)] == pytest.approx([0.6, 0.3, 0.1], abs=0.03)


def test_stepwise_perplexity_matches_single_pass_after_terminator(model):
    state, tokens, nats = model.run_step([7], model.create_state(1))[1], [lstm.END_TOKEN, 3, 9, 4, lstm.END_TOKEN], 0
    for token, following in pairwise(tokens):
        probabilities, state = model.run_step([token], state)
        nats -= np.log(probabilities[0, following])
    assert model.compute_perplexities([("w2", "w8", "w3"), ("w1",) * 9])[0] == pytest.approx(np.exp(nats / 4), rel=1e-4)


def test_extract_secret_rejects_wrong_key_or_damaged_text(codec):
    rng = random.Random(5)
    text = codec.hide_secret(StegoMethod.PD_HC, 4, KEY, SECRET, rng)
    for key, damaged in [(b"other key", text), (KEY, text.splitlines()[0]), (KEY, text + " stranger"), (KEY, "\n")]:
        with pytest.raises(RecoveryError, match=r"stop before the secret's end|not made of this model's words"):
            codec.extract_secret(StegoMethod.PD_HC, 4, key, damaged)


def test_hide_secret_rejects_invalid_pool_or_oversized_secret(codec):
    rng = random.Random(5)
    for method, size in [(StegoMethod.PD_HC, 1), (StegoMethod.PD_AC, 61), (StegoMethod.BINS, 6), (StegoMethod.FLC, 3)]:
        with pytest.raises(InputError, match="pool"):
            codec.hide_secret(method, size, KEY, SECRET, rng)
    with pytest.raises(TooLargeError, match=f"longer than {MAX_SECRET_BYTES} bytes"):
        codec.hide_secret(StegoMethod.PD_HC, 4, KEY, bytes(MAX_SECRET_BYTES + 1), rng)


def test_prepare_corpus_filters_deduplicates_and_holds_out():
    messages = ["We ' re in the U . S . now .", "We\u2019re here now! Here, now? Now we're here, *now*."] * 4
    prepared = corpus.prepare_corpus([*messages, "In the zeppelin now"], 2)
    assert len(prepared.normal) == 2
    assert sorted(map(" ".join, chain(prepared.normal, prepared.training))) == [
        "in the now",
        "now we're here now",
        "we're here now",
        "we're in the u s now",
    ]
    with pytest.raises(InputError, match="4 usable sentences"):
        corpus.prepare_corpus([*messages, "In the zeppelin now"], 3)


def test_train_model_learns_word_order():
    torch.manual_seed(0)
    sentences = [tuple("abcdefgh"[i : i + 3]) for i in range(6)]
    model = lstm.Lstm(list("abcdefgh"), 16)
    list(lstm.train_model(model, sentences, 200))
    learnt, backwards = model.compute_perplexities([tuple("bcd"), tuple("dcb")])
    assert learnt < 2.5 < 8 < backwards
