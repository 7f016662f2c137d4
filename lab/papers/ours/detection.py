"""Trains detectors on FLC as a control, and on `compact` against plain samples and against human text."""

import hashlib
import json
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

from lab.papers.detectors import DetectionScore, Detector, evaluate_detector, match_lengths, tokenize_words
from lab.papers.ours.baselines import Baseline, create_ac_stega_code, create_flc_code, create_rnn_stega_code
from lab.papers.ours.texts import SchemeExperiment, create_engine_generator
from lab.papers.study import Study
from shadowpost.core.normalization import LEADING_WORDS
from shadowpost.core.schemes import Scheme
from shadowpost.engine.codecs.pd import POOL_SIZE

FLC_PIN_COUNTS = {1: 42, 2: 78}  # by the height of FLC's tree
POOL_PIN_COUNT = 26
HUMAN_TEXTS = 2000
CHAT, REDDIT, NEWS = "topical_chat", "reddit_goemotions", "news"


def load_scores(
    study: Study, cover: Sequence[str], stego: Sequence[str], *, cross_validate: bool = True
) -> list[DetectionScore]:
    """Return each detector's score, cached under a digest of the texts."""

    def generate_missing(done_count: int) -> Iterator[dict[str, float]]:
        for detector in list(Detector)[done_count:]:
            yield asdict(evaluate_detector(detector, cover, stego, cross_validate=cross_validate))

    digest = hashlib.sha256(json.dumps([cover, stego, cross_validate]).encode()).hexdigest()[:12]
    return [
        DetectionScore(**score)
        for score in study.load_results(f"ours/scores/{digest}", len(Detector), generate_missing)
    ]


def format_accuracy(score: DetectionScore) -> str:
    return f"{score.estimate.scale_by(100):.1f}"


def truncate_texts(texts: Iterable[str], length: int) -> list[str]:
    """Return the first `length` tokens of each text, dropping shorter texts."""
    return [" ".join(split[:length]) for split in map(tokenize_words, texts) if len(split) >= length]


def normalize_texts(texts: Iterable[str]) -> list[str]:
    """Keep only letters and spaces, to remove differences in how corpora were typed or tokenized.

    Texts with a digit or a foreign letter, which no shadow has, are left out, and so are repeats and masked names.
    """
    kept = (text for text in texts if not re.search(r"[^\Wa-zA-Z]|\[", text))
    return list(dict.fromkeys(" ".join(re.findall("[a-z]+", text.lower())) for text in kept))


def compare_with_plain(experiment: SchemeExperiment) -> None:
    plain, compact, trials = (
        experiment.load_plain_shadows(),
        experiment.load_pin_shadows("compact", create_engine_generator()),
        {},
    )
    for height, count in FLC_PIN_COUNTS.items():
        flc_texts = truncate_texts(
            experiment.load_pin_shadows(
                f"FLC-{height}", Baseline(create_flc_code(height), encodes_full_share=False), count
            ),
            LEADING_WORDS,
        )
        trials[f"FLC, {height}-bit"] = truncate_texts(plain[: len(flc_texts)], LEADING_WORDS), flc_texts
    # A quick run has too few texts to pair them by length.
    trials["`compact`"] = (plain, compact) if experiment.study.is_quick else match_lengths(plain, compact)
    rows = [
        [name, s.tested // 2, detector, format_accuracy(s), f"{s.precision:.2f}", f"{s.recall:.2f}", f"{s.f1:.2f}"]
        for name, texts in trials.items()
        for detector, s in zip(Detector, load_scores(experiment.study, *texts), strict=True)
    ]
    header = ["Against plain samples", "Texts a side", "Detector", "Accuracy, %", "Precision", "Recall", "F1"]
    experiment.study.write_report("ours/detection", header, rows)


def compare_pools(experiment: SchemeExperiment) -> None:
    plain, rows = truncate_texts(experiment.load_plain_shadows(), LEADING_WORDS), []
    for name, generator in {
        "RNN-Stega": Baseline(create_rnn_stega_code(POOL_SIZE), encodes_full_share=False),
        "pd-hc": Baseline(scheme=Scheme.PD_HC, encodes_full_share=False),
        "AC-Stega": Baseline(create_ac_stega_code(POOL_SIZE), encodes_full_share=False),
        "pd-ac": Baseline(scheme=Scheme.PD_AC, encodes_full_share=False),
    }.items():
        stego = truncate_texts(experiment.load_pin_shadows(name, generator, POOL_PIN_COUNT), LEADING_WORDS)
        rows.append(
            [name, len(stego), *map(format_accuracy, load_scores(experiment.study, plain[: len(stego)], stego))]
        )
    experiment.study.write_report("ours/pools", ["Against plain samples", "Texts a side", *Detector], rows)


def compare_with_human(experiment: SchemeExperiment) -> None:
    study = experiment.study
    sources = {name: normalize_texts(study.read_lines(f"human/{name}.txt")) for name in (CHAT, REDDIT, NEWS)}
    sources["`compact`"] = normalize_texts(experiment.load_pin_shadows("compact", create_engine_generator()))
    sources["Plain samples"] = normalize_texts(experiment.load_plain_shadows())
    for texts in sources.values():
        random.Random(0).shuffle(texts)
    rows = []
    for stego_name, cover_name, length in (
        ("`compact`", CHAT, LEADING_WORDS),
        ("`compact`", CHAT, 16),
        ("`compact`", REDDIT, 16),
        ("`compact`", NEWS, 16),
        ("Plain samples", CHAT, 16),
        (REDDIT, CHAT, 16),
    ):
        cover, stego = (truncate_texts(sources[name], length)[:HUMAN_TEXTS] for name in (cover_name, stego_name))
        results = load_scores(study, cover, stego, cross_validate=False)
        rows.append([stego_name, cover_name, length, min(len(cover), len(stego)), *map(format_accuracy, results)])
    study.write_report("ours/human", ["Text", "Against", "First words", "Texts a side", *Detector], rows)
