import math
import random
from collections import Counter

import pytest

from lab.papers import measures

TEXTS = [["the", "rocket", "left"], ["the", "rocket", "and", "the", "moon"]]


def count_ngrams(text, n):
    return Counter(zip(*(text[i:] for i in range(n)), strict=False))


def compute_reference_bleu(text, references, order):
    """Papineni's definition, with a tenth of a match where there is none."""
    product = 1.0
    for n in range(1, order + 1):
        text_ngrams = count_ngrams(text, n)
        matched = sum(
            min(count, max(count_ngrams(other, n)[gram] for other in references)) for gram, count in text_ngrams.items()
        )
        if n == 1 and not matched:
            return 0.0
        product *= (matched or 0.1) / max(1, text_ngrams.total())
    nearest = min((abs(len(other) - len(text)), len(other)) for other in references)[1]
    return product ** (1 / order) * (1 if len(text) > nearest else math.exp(1 - nearest / len(text)))


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("count", [2, 5, 40])
def test_self_bleu_matches_reference_implementation(order, count):
    rng = random.Random(count)
    texts = [rng.choices("abcdef", k=rng.randint(1, 14)) for _ in range(count)] + [["alone"], []]
    expected = [compute_reference_bleu(text, texts[:i] + texts[i + 1 :], order) for i, text in enumerate(texts)]
    assert measures.compute_self_bleu(texts, order) == pytest.approx(expected)


def test_self_bleu_rejects_single_text():
    with pytest.raises(ValueError, match="two texts"):
        measures.compute_self_bleu([["a"]], 2)


def test_kl_divergence_is_finite_for_word_missing_from_normal():
    stego, normal = [["a", "a"], ["a", "c"]], [["a", "b"]]
    expected = 0.75 * math.log(0.75 / (1.5 / 3.5)) + 0.25 * math.log(0.25 / (0.5 / 3.5))
    assert measures.compute_kl_divergence(stego, normal) == pytest.approx(expected)
    assert measures.compute_kl_divergence(normal, normal) == pytest.approx(0)


def test_count_unique_words_ignores_repeats():
    assert measures.count_unique_words(TEXTS) == 5


def test_embedding_rate_is_bits_per_word():
    assert measures.compute_embedding_rate(20, TEXTS) == 2.5


def test_topic_relevance_counts_repeats():
    assert measures.compute_topic_relevance(TEXTS[1] + ["moon"], {"rocket", "moon", "orbit"}) == 0.5


def test_delta_mp_is_symmetric():
    assert measures.compute_delta_mp([10, 30], [50]).value == measures.compute_delta_mp([50], [10, 30]).value == 30


def test_delta_mp_margin_combines_both_sets():
    assert measures.compute_delta_mp([0, 6], [10, 18]).margin == pytest.approx(12.706 * 5, rel=1e-4)
