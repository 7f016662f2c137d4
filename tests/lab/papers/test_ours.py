"""The scheme comparison, with the real vocabulary and validation, and a fake model."""

import copy
import json
import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from lab import quality
from lab.papers import detectors
from lab.papers.ours import baselines, commands
from lab.papers.ours.comparison import ENTRIES, HEADER, build_band_divergence
from lab.papers.ours.detection import normalize_texts
from lab.papers.study import Study
from shadowpost import bags
from shadowpost.core.keys import Key
from shadowpost.core.schemes import Scheme
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine import local_engine
from shadowpost.engine.codecs import base, compact
from shadowpost.engine.codecs.base import Codec
from shadowpost.engine.model.arithmetic_coder import Interval
from shadowpost.engine.model.batch import ALLOWED_CLASSES, QUERY_TOKEN, QUERY_WIDTH, OutputType
from shadowpost.engine.model.distribution import LogitBias, SpanQuery, TokenDistribution
from shadowpost.engine.model.scheduler import Scheduler

DISTRIBUTION = TokenDistribution.from_weights(np.arange(10, 18), np.array([1, 32, 2, 16, 4, 8, 1, 64]))
CODES = [
    baselines.create_flc_code(3),
    baselines.create_bins_code(3),
    baselines.create_rnn_stega_code(8),
    baselines.create_ac_stega_code(8),
]


class FakeModel:
    """A context-free model, whose token probabilities depend only on rank and logit bias."""

    backend = SimpleNamespace(
        cache_slot_count=12288, max_batch_tokens=48, validation_interval_words=4, needs_verification=False
    )

    def __init__(self, tokenizer):
        words = [word for bag in bags.load_shipped_bags() for word in bag.words[:20]]
        pieces = [".", *(f"Ġ{spelling}" for word in words for spelling in (word, word.title()))]
        self.tokens = np.array([tokenizer.ids[piece] for piece in dict.fromkeys(pieces) if piece in tokenizer.ids])
        self.classes = tokenizer.token_classes[self.tokens]

    def run_step(self, inputs):
        return [self.compute_output(output, fields, entries) for output, fields, _, entries in inputs]

    def compute_output(self, output, packed_fields, entries):
        if output is OutputType.NONE:
            return None
        fields, bias = (
            np.frombuffer(packed_fields, np.uint64).tolist(),
            LogitBias(boosts=entries).get_values(self.tokens),
        )
        ranks = np.roll(np.arange(len(bias) - 1), 37 * int(bias.sum()))
        weights = (1e6 * np.exp(bias / 256) / np.append(2, ranks + 20)).astype(np.int64) + 1
        is_allowed = fields[ALLOWED_CLASSES] >> self.classes & 1 == 1
        table = TokenDistribution.from_weights(self.tokens[is_allowed], weights[is_allowed])
        return (
            table
            if output is OutputType.DISTRIBUTION
            else table.find_span(SpanQuery(*fields[QUERY_TOKEN : QUERY_WIDTH + 1]))
        )

    def erase_slots(self, slots):
        pass


@pytest.fixture
def fake_model(real_engine, monkeypatch):
    def create_runtime(device, suite, source):
        runtime = copy.copy(real_engine._runtime)
        runtime.scheduler = Scheduler(FakeModel(runtime.vocabulary))
        return runtime

    monkeypatch.setattr("shadowpost.engine.runtime.ModelRuntime", create_runtime)


@pytest.fixture
def run_command(fake_model, tmp_path, monkeypatch):
    monkeypatch.setattr(detectors, "MAX_EPOCHS", 1)
    monkeypatch.setattr(detectors, "FOLD_COUNT", 2)
    rng = random.Random(1)
    corpus = "\n".join(" ".join(rng.choices(["we", "Go", "far", "now,"], k=35)) for _ in range(12))
    files = {f"human/{name}.txt": corpus for name in ("topical_chat", "reddit_goemotions", "news")}
    for name, text in (files | {"gtss/coco_random_100.txt": "A red bus."}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def run_command(command):
        study = Study(tmp_path, tmp_path / "out", is_quick=True)
        result = CliRunner().invoke(commands.app, [command], obj=study, catch_exceptions=False)
        return [[cell.strip() for cell in line.split("|")[1:-1]] for line in result.stdout.strip().splitlines()[2:]]

    return run_command


def test_comparison_counts_overhead_and_reruns_without_model(run_command, monkeypatch):
    table = run_command("comparison")
    rows = {row[0]: dict(zip(HEADER, row, strict=True)) for row in table}
    assert list(rows) == [entry.name for entry in ENTRIES]
    ours = rows["compact"]
    words = float(ours["Words a shadow"].split()[0])
    assert float(ours["Bits a word, gross"]) * words == pytest.approx(8 * (9 + 14 + 8), rel=0.02)  # padded to 14
    assert float(ours["Net"]) * 3 * words == pytest.approx(8 * len("A red bus."), rel=0.03)
    assert float(rows["FLC"]["Bits a word, gross"]) < float(ours["Bits a word, gross"])
    monkeypatch.setattr("shadowpost.engine.runtime.ModelRuntime", None)
    assert run_command("comparison") == table


def test_small_greedy_pool_has_lowest_perplexity(run_command):
    perplexities = {row[0]: float(row[1].split()[0]) for row in run_command("sizes")}
    assert list(perplexities) == ["plain", "pd-hc-2", "RNN-Stega-2", "pd-ac-2", "AC-Stega-2"]
    assert perplexities["RNN-Stega-2"] < min(perplexities["plain"], perplexities["pd-hc-2"])


def test_detection_commands_resume_from_cached_shadows(run_command, tmp_path):
    assert [row[:3] for row in run_command("detection")] == [
        [name, "15", detector] for name in ("FLC, 1-bit", "FLC, 2-bit", "`compact`") for detector in detectors.Detector
    ]
    cache_path = tmp_path / "out/quick/ours/pins/compact.jsonl"
    first = cache_path.read_text().splitlines(keepends=True)[0]
    cache_path.write_text(first)
    assert [row[3] for row in run_command("human")] == ["12"] * 6
    assert cache_path.read_text().startswith(first)
    assert [len(json.loads(line)["value"]) for line in cache_path.read_text().splitlines()] == [5, 5, 5]
    assert [row[:2] for row in run_command("pools")] == [
        [name, "15"] for name in ("RNN-Stega", "pd-hc", "AC-Stega", "pd-ac")
    ]


@pytest.mark.parametrize("code", CODES)
async def test_baseline_text_decodes_to_its_share(fake_model, monkeypatch, key, code):
    engine, bag = local_engine.LocalEngine(), bags.load_shipped_bags()[0]
    monkeypatch.setattr(Key, "generate", lambda: key)
    _, (text,) = await baselines.Baseline(code)(engine, b"1234", 2, [bag, bag])

    async def decode_text(runtime, usage):
        tokens = runtime.vocabulary.encode(" " + text)
        async with runtime.scheduler.open_sequence(usage, runtime.get_policy(bag), len(tokens)) as row:
            recoded = replace(
                compact.create_codecs(DEFAULT_SUITE, [key], bag, 0)[0], transform=lambda table, _: code(table)
            )
            return await base.decode_tokens(row, tokens, [recoded], [row.initial_distribution])

    outcome = await engine.run_with_model(decode_text)
    await engine.close()
    assert outcome.value.share.index == 2


async def test_measure_perplexity_rejects_impossible_token(fake_model):
    engine = local_engine.LocalEngine()
    with pytest.raises(ValueError, match="could not have written"):
        await quality.measure_perplexity(engine, [quality.TextSample(bags.load_shipped_bags()[0], "Soup in {braces}.")])
    await engine.close()


@pytest.mark.parametrize("code", CODES[:2])
def test_fixed_length_code_shrinks_for_small_distribution(code):
    assert code(TokenDistribution.from_weights(np.array([7]), np.array([5]))).tokens.tolist() == [7]
    assert code(TokenDistribution(DISTRIBUTION.tokens[:7], DISTRIBUTION.cumulative_weights[:8])).weights.tolist() in (
        [1] * 2,
        [1] * 4,
    )


async def test_plain_sampler_follows_distribution_and_ignores_stream(monkeypatch):
    monkeypatch.setattr(baselines, "random", random.Random(1))
    counts = Counter()
    for _ in range(4000):
        sampler = baselines.PlainSampler(
            SimpleNamespace(initial_distribution=DISTRIBUTION), Codec(Scheme.COMPACT, {}), bytes(8), 1
        )
        assert list(sampler.append_token()) == []  # the first table needs no lookup
        counts.update(sampler.tokens)
        assert sampler.interval == DISTRIBUTION.narrow_interval(Interval(), sampler.tokens[0])
    assert [counts[token] / 4000 for token in DISTRIBUTION.tokens] == pytest.approx(
        DISTRIBUTION.weights / 128, abs=0.02
    )


def test_band_divergence_separates_greedy_from_true_source():
    rng = random.Random(1)

    def generate_texts(count, words):
        return [
            rng.choices([str(i) for i in range(words)], [1 / (i + 1) for i in range(words)], k=50) for _ in range(count)
        ]

    divergence = build_band_divergence(generate_texts(400, 2000))
    true, greedy = divergence(generate_texts(20, 2000)), divergence(generate_texts(20, 200))
    assert abs(true.value) < true.margin < 0.02
    assert greedy.value - greedy.margin > 0.1


def test_normalize_texts_removes_typing_differences():
    texts = ["We're HERE, now!", "we ' re here , now .", "Café time", "at 5", "Hi [NAME]", "It\u2019s so"]
    assert normalize_texts(texts) == ["we re here now", "it s so"]
