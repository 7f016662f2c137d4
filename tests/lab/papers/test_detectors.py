import random

import pytest

from lab.papers import detectors
from lab.papers.detectors import Detector, evaluate_detector, match_lengths, tokenize_words


@pytest.fixture
def short_training(monkeypatch):
    monkeypatch.setattr(detectors, "EARLY_STOP_STEPS", 12)


def generate_texts(count, seed, vocabulary="abcdefgh"):
    rng = random.Random(seed)
    return [" ".join(rng.choices(vocabulary, k=rng.randint(3, 9))) for _ in range(count)]


@pytest.mark.parametrize("detector", Detector)
def test_detector_learns_word_order(detector):
    cover, stego = (
        [f"{text} {pair} a" for text in generate_texts(200, seed)] for seed, pair in enumerate(("x y", "y x"))
    )
    score = evaluate_detector(detector, cover, stego)
    assert score.tested == 80
    assert score.accuracy > 0.9


def test_detector_scores_chance_on_memorizable_texts_from_one_source(short_training):
    vocabulary = [f"w{i}" for i in range(300)]
    score = evaluate_detector(
        Detector.LS_CNN, generate_texts(100, 1, vocabulary), generate_texts(130, 2, vocabulary), cross_validate=True
    )
    assert score.tested == 200
    assert abs(score.accuracy - 0.5) < score.margin
    assert score.margin == pytest.approx(0.069, abs=0.003)


def test_detection_score_treats_stego_as_positive(short_training):
    score = evaluate_detector(Detector.LS_CNN, ["a b"] * 100, ["a b", "c d", "c d", "c d"] * 25, cross_validate=True)
    assert (score.accuracy, score.precision, score.recall) == (0.875, 1, 0.75)
    assert score.f1 == pytest.approx(6 / 7)


def test_evaluate_detector_is_deterministic_for_seed(short_training):
    texts = generate_texts(60, 1), generate_texts(60, 2, "abcdefghi")
    assert evaluate_detector(Detector.TS_CSW, *texts, seed=3) == evaluate_detector(Detector.TS_CSW, *texts, seed=3)


def test_evaluate_detector_rejects_too_few_texts():
    with pytest.raises(ValueError, match="10 texts a side, not 9"):
        evaluate_detector(Detector.TS_CSW, generate_texts(50, 1), generate_texts(9, 2))


def test_tokenize_words_ignores_case_and_spacing():
    assert (
        tokenize_words("Well, I don't KNOW.")
        == tokenize_words("well , i don't know .")
        == ["well", ",", "i", "don't", "know", "."]
    )


def test_match_lengths_pairs_each_text_at_most_once():
    cover, stego = ["a", "b b", "c c", "d d d d"], ["e e", "f f f", "g.", "h h", "i"]
    assert match_lengths(cover, stego) == (["b b", "c c", "a"], ["e e", "g.", "i"])
