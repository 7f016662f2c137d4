"""The papers' measures of a set of texts. A text is a sequence of words."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from statistics import fmean, geometric_mean

from lab.papers.study import Estimate, estimate_mean

Words = Sequence[str]
PRIOR_COUNT = 0.5
UNMATCHED_COUNT = 0.1  # what BLEU counts in place of no match: Chen and Cherry's first smoothing, as in Texygen


def compute_delta_mp(stego_perplexities: Sequence[float], normal_perplexities: Sequence[float]) -> Estimate:
    """Return the absolute difference between the two sets' mean perplexities."""
    stego, normal = estimate_mean(stego_perplexities), estimate_mean(normal_perplexities)
    return Estimate(abs(stego.value - normal.value), math.hypot(stego.margin, normal.margin))


def compute_kl_divergence(stego: Iterable[Words], normal: Iterable[Words]) -> float:
    """Return the KL divergence of `stego`'s word frequencies from `normal`'s, in nats.

    `PRIOR_COUNT` is added to the `normal` count of every word in either set, which keeps the result finite.
    """
    p, q = Counter(chain.from_iterable(stego)), Counter(chain.from_iterable(normal))
    p_total, q_total = p.total(), q.total() + PRIOR_COUNT * len(p.keys() | q.keys())
    return sum(n / p_total * math.log(n / p_total * q_total / (q[word] + PRIOR_COUNT)) for word, n in p.items())


def compute_self_bleu(texts: Sequence[Words], order: int) -> list[float]:
    """Return each text's BLEU up to n-grams of `order`, with all the other texts as references."""
    if len(texts) < 2:
        raise ValueError("Self-BLEU needs at least two texts.")
    matches = zip(*(_count_ngram_matches(texts, n) for n in range(1, order + 1)), strict=True)
    lengths, scores = sorted(map(len, texts)), []
    for text, matched in zip(texts, matches, strict=True):
        precisions = [(count or UNMATCHED_COUNT) / max(1, len(text) - i) for i, count in enumerate(matched)]
        scores.append(_compute_brevity_penalty(len(text), lengths) * geometric_mean(precisions) if matched[0] else 0.0)
    return scores


def count_unique_words(texts: Iterable[Words]) -> int:
    return len(set(chain.from_iterable(texts)))


def compute_embedding_rate(bits: float, texts: Iterable[Words]) -> float:
    """Return the bits per word, where `texts` together carry `bits`."""
    return bits / sum(map(len, texts))


def compute_topic_relevance(text: Words, bag: Collection[str]) -> float:
    """Return the fraction of the words of `text`, with repeats, that are in `bag`. Case-sensitive."""
    return fmean(word in bag for word in text)


def _count_ngram_matches(texts: Sequence[Words], n: int) -> list[int]:
    """Return each text's clipped n-gram matches. Only an n-gram's two highest counts are needed."""
    counts = [Counter(tuple(text[i : i + n]) for i in range(len(text) - n + 1)) for text in texts]
    highest: dict[tuple[str, ...], tuple[int, int]] = {}
    for gram, count in chain.from_iterable(text_counts.items() for text_counts in counts):
        first, second = highest.get(gram, (0, 0))
        highest[gram] = max(first, count), max(second, min(first, count))
    return [sum(min(count, highest[gram][1]) for gram, count in text_counts.items()) for text_counts in counts]


def _compute_brevity_penalty(length: int, sorted_lengths: Sequence[int]) -> float:
    """Return BLEU's brevity penalty against the nearest other length, the shorter one on a tie."""
    index = bisect_left(sorted_lengths, length)
    neighbours = [sorted_lengths[i] for i in (index - 1, index + 1) if 0 <= i < len(sorted_lengths)]
    nearest = min(neighbours, key=lambda other: abs(other - length))
    return min(1.0, math.exp(1 - nearest / length))
