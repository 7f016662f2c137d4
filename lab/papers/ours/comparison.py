"""Every scheme on one model and one set of secrets."""

import asyncio
import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from lab import quality
from lab.papers import measures
from lab.papers.ours.baselines import (
    PLAIN,
    Baseline,
    create_ac_stega_code,
    create_bins_code,
    create_flc_code,
    create_rnn_stega_code,
)
from lab.papers.ours.texts import SchemeExperiment, SecretSet, ShadowGenerator, create_engine_generator
from lab.papers.study import Estimate, estimate_mean
from shadowpost.bags import Bag
from shadowpost.core.keys import Key
from shadowpost.core.normalization import LEADING_WORDS
from shadowpost.core.packing import pack_secret
from shadowpost.core.schemes import Objective, Scheme
from shadowpost.engine.codecs import registry
from shadowpost.engine.codecs.pd import POOL_SIZE
from shadowpost.engine.local_engine import LocalEngine
from shadowpost.engine.model.scheduler import RequestUsage
from shadowpost.engine.runtime import ModelRuntime

CAPTION_COUNT, QUICK_CAPTION_COUNT = 9, 1
THRESHOLD = 3  # k = n, so that every word counts, as in GTSS's embedding rate
HEIGHT = POOL_SIZE.bit_length() - 1
BLEU_ORDER = 3
SMALL_POOLS, SMALL_POOL_SPLITS = (2, 4), 10


class ComparisonEntry(NamedTuple):
    name: str
    generator: ShadowGenerator
    scheme: Scheme = Scheme.COMPACT  # whose sealed shares it carries


ENTRIES = [
    ComparisonEntry("plain", PLAIN),
    ComparisonEntry("compact", create_engine_generator()),
    ComparisonEntry("pd-hc", create_engine_generator(scheme=Scheme.PD_HC), Scheme.PD_HC),
    ComparisonEntry("RNN-Stega", Baseline(create_rnn_stega_code(POOL_SIZE))),
    ComparisonEntry("pd-ac", create_engine_generator(scheme=Scheme.PD_AC), Scheme.PD_AC),
    ComparisonEntry("AC-Stega", Baseline(create_ac_stega_code(POOL_SIZE))),
    *(
        ComparisonEntry(f"gtss-{goal}", create_engine_generator(scheme=Scheme.GTSS, goal=goal), Scheme.GTSS)
        for goal in Objective
    ),
    ComparisonEntry("FLC", Baseline(create_flc_code(HEIGHT))),
    ComparisonEntry("Bins", Baseline(create_bins_code(HEIGHT))),
]
HEADER = (
    "Scheme",
    "Words a shadow",
    "Bits a word, gross",
    "Net",
    "Perplexity",
    "ΔMP",
    "KL, millinats",
    "Bag words, %",
    f"Self-BLEU-{BLEU_ORDER}",
    "Unique words",
    "CPU s a shadow",
)


def compare_schemes(experiment: SchemeExperiment) -> None:
    captions = experiment.study.read_lines("gtss/coco_random_100.txt")[
        : experiment.study.select_size(CAPTION_COUNT, QUICK_CAPTION_COUNT)
    ]
    secrets = SecretSet("captions", [caption.encode() for caption in captions], THRESHOLD, THRESHOLD)
    runs = [_run_scheme(experiment, entry, secrets) for entry in ENTRIES]
    divergence = build_band_divergence([_split_words(text) for text in experiment.load_plain_shadows()])
    rows = [_format_row(entry, run, runs[0], secrets, divergence) for entry, run in zip(ENTRIES, runs, strict=True)]
    experiment.study.write_report("ours/comparison", HEADER, rows)


def compare_small_pools(experiment: SchemeExperiment) -> None:
    """Report perplexity for small pools. Full shares would not fit, so texts end at the first valid point."""
    secrets = SecretSet(
        "small-pools", [b"4821"] * experiment.study.select_size(SMALL_POOL_SPLITS, 1), THRESHOLD, THRESHOLD
    )
    entries = [ComparisonEntry("plain", replace(PLAIN, encodes_full_share=False))]
    for size in SMALL_POOLS[: experiment.study.select_size(len(SMALL_POOLS), 1)]:
        for scheme, name, code in (
            (Scheme.PD_HC, "RNN-Stega", create_rnn_stega_code),
            (Scheme.PD_AC, "AC-Stega", create_ac_stega_code),
        ):
            entries.append(
                ComparisonEntry(
                    f"{scheme}-{size}", Baseline(scheme=scheme, pd_pool_tokens=size, encodes_full_share=False)
                )
            )
            entries.append(ComparisonEntry(f"{name}-{size}", Baseline(code(size), encodes_full_share=False)))
    runs = [_run_scheme(experiment, entry, secrets) for entry in entries]
    rows = [
        [entry.name, f"{estimate_mean(run.perplexities):.1f}", _format_delta_mp(run, runs[0])]
        for entry, run in zip(entries, runs, strict=True)
    ]
    experiment.study.write_report("ours/small-pools", ("Scheme and pool", "Perplexity", "ΔMP"), rows)


def build_band_divergence(normal: Sequence[measures.Words]) -> Callable[[Sequence[measures.Words]], Estimate]:
    """Return an estimator of KL over frequency bands: the commonest word, the next two, the next four and so on.

    Over single words, a few dozen texts would be judged by how many rare ones they hold, and a greedy scheme would
    seem nearer to the model than the model is. One half of the normal texts ranks the words, and the other is the
    reference. The jackknife gives the interval, and takes out the bias that is left.
    """
    ranked = Counter(chain.from_iterable(normal[::2])).most_common()
    bands = {word: str(rank.bit_length()) for rank, (word, _) in enumerate(ranked, 1)}

    def to_bands(texts: Sequence[measures.Words]) -> list[list[str]]:
        return [[bands.get(word, "") for word in text] for text in texts]

    reference = to_bands(normal[1::2])

    def estimate_divergence(texts: Sequence[measures.Words]) -> Estimate:
        stego = to_bands(texts)
        whole, n = measures.compute_kl_divergence(stego, reference), len(stego)
        return estimate_mean(
            [
                n * whole - (n - 1) * measures.compute_kl_divergence(stego[:i] + stego[i + 1 :], reference)
                for i in range(n)
            ]
        )

    return estimate_divergence


class _SchemeRun(NamedTuple):
    texts: list[str]
    perplexities: list[float]
    sealed_bits: int
    seconds: float


def _run_scheme(experiment: SchemeExperiment, entry: ComparisonEntry, secrets: SecretSet) -> _SchemeRun:
    splits, seconds = experiment.load_splits(entry.name, entry.generator, secrets)

    async def measure_split(number: int) -> tuple[int, list[float]]:
        bags = secrets.get_bags(number)
        shadows = (
            [quality.TextSample(bag, text) for text in texts] for bag, texts in zip(bags, splits[number], strict=True)
        )
        perplexities = await asyncio.gather(
            *(quality.measure_perplexity(experiment.engine, shadow) for shadow in shadows)
        )
        return await _count_sealed_bits(
            experiment.engine, entry.scheme, secrets.values[number], secrets.k, bags
        ), perplexities

    bits, perplexities = zip(*experiment.map_secrets(f"{entry.name}-measures", secrets, measure_split)[0], strict=True)
    texts = [" ".join(shadow) for split in splits for shadow in split]
    return _SchemeRun(texts, list(chain.from_iterable(perplexities)), sum(bits), seconds)


async def _count_sealed_bits(engine: LocalEngine, scheme: Scheme, secret: bytes, k: int, bags: Sequence[Bag]) -> int:
    async def run_with_runtime(runtime: ModelRuntime, usage: RequestUsage) -> int:
        shares = registry.split_for_scheme(
            scheme, await pack_secret(secret, 0, runtime.create_compressor(usage).compress_text), k, len(bags)
        )[0]
        policy = runtime.get_policy(bags[0])
        cipher = registry.get_encoding_codec(scheme, shares[0].set_id, Key.generate(), policy).ciphers[0]
        return 8 * len(bags) * sum(map(cipher.get_sealed_size, shares))

    return await engine.run_with_model(run_with_runtime)


def _format_row(
    entry: ComparisonEntry,
    run: _SchemeRun,
    plain: _SchemeRun,
    secrets: SecretSet,
    divergence: Callable[[Sequence[measures.Words]], Estimate],
) -> list[str]:
    texts, rng = [_split_words(text) for text in run.texts], random.Random(0)
    bags = [bag for number in range(len(secrets.values)) for bag in secrets.get_bags(number)]
    # Diversity depends on how much text there is, so each shadow gives as many words, from a random offset.
    windows = [text[rng.randint(0, len(text) - LEADING_WORDS) :][:LEADING_WORDS] for text in texts]
    perplexity, has_payload = estimate_mean(run.perplexities), run is not plain
    rates = (
        measures.compute_embedding_rate(bits, texts) for bits in (run.sealed_bits, 8 * sum(map(len, secrets.values)))
    )
    return [
        entry.name,
        f"{estimate_mean([len(text) for text in texts]):.0f}",
        *(f"{rate:.2f}" if has_payload else "" for rate in rates),
        f"{perplexity:.1f}",
        _format_delta_mp(run, plain),
        f"{divergence(texts).scale_by(1000):.0f}",
        format(
            estimate_mean(
                [100 * measures.compute_topic_relevance(text, bag.words) for text, bag in zip(texts, bags, strict=True)]
            ),
            ".1f",
        ),
        f"{estimate_mean(measures.compute_self_bleu(windows, BLEU_ORDER)):.2f}",
        str(measures.count_unique_words(windows)),
        f"{run.seconds / len(texts):.2f}",
    ]


def _format_delta_mp(run: _SchemeRun, plain: _SchemeRun) -> str:
    return "" if run is plain else f"{measures.compute_delta_mp(run.perplexities, plain.perplexities):.1f}"


def _split_words(text: str) -> list[str]:
    return re.sub("[,.!?]", "", text.lower()).split()
