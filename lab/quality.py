"""Measures the length, fluency and topic relevance of shadows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from shadowpost import bags
from shadowpost.bags import Bag
from shadowpost.client.engine_protocol import Engine
from shadowpost.core.keys import Key
from shadowpost.core.normalization import extract_words
from shadowpost.core.schemes import Objective, Scheme
from shadowpost.engine.compression import UnbiasedPolicy
from shadowpost.engine.local_engine import LocalEngine
from shadowpost.engine.model.sampling_policy import TopicPolicy
from shadowpost.engine.model.scheduler import RequestUsage
from shadowpost.engine.runtime import ModelRuntime

EMBEDDING_MODEL = "sentence-transformers/all-mpnet-base-v2"


@dataclass(frozen=True)
class TextSample:
    bag: Bag
    text: str

    @property
    def word_count(self) -> int:
        return len(self.text.split())

    @property
    def bag_word_count(self) -> int:
        return len(extract_words(self.text).intersection(self.bag.words))


def select_bags(secret_index: int, n: int) -> list[Bag]:
    """Return the `n` bags for secret `secret_index`, cycling through the shipped bags."""
    shipped = bags.load_shipped_bags()
    return [shipped[(secret_index * n + i) % len(shipped)] for i in range(n)]


async def generate_samples(
    engine: Engine,
    secret_index: int,
    secret: bytes,
    key: Key,
    scheme: Scheme = Scheme.COMPACT,
    goal: Objective | None = None,
) -> list[TextSample]:
    """Split `secret` 3 of 5, and return one sample per shadow."""
    topics = select_bags(secret_index, 5)
    shadows = await engine.split_secret(secret, 3, topics, key, scheme=scheme, goal=goal)
    return [TextSample(bag, " ".join(shadow.messages)) for bag, shadow in zip(topics, shadows, strict=True)]


async def measure_perplexity(engine: LocalEngine, samples: Sequence[TextSample], *, prompted: bool = True) -> float:
    """Return the per-token perplexity under the unbiased model, after the bag's prompt if `prompted`."""
    bits, tokens = await _sum_surprisal(
        engine, samples, lambda policy: UnbiasedPolicy(policy.prompt if prompted else None)
    )
    return math.pow(2, bits / tokens)


async def measure_bits_per_word(engine: LocalEngine, samples: Sequence[TextSample]) -> float:
    """Return the mean surprisal per word, under the distributions that were sampled."""
    bits, _ = await _sum_surprisal(engine, samples, lambda policy: policy)
    return bits / sum(sample.word_count for sample in samples)


async def _sum_surprisal(
    engine: LocalEngine,
    samples: Sequence[TextSample],
    get_policy: Callable[[TopicPolicy], TopicPolicy | UnbiasedPolicy],
) -> tuple[float, int]:
    """Return the total surprisal in bits, and the token count."""

    async def run_with_runtime(runtime: ModelRuntime, usage: RequestUsage) -> tuple[float, int]:
        bits = list[float]()
        for sample in samples:
            tokens = runtime.vocabulary.encode(" " + sample.text)
            async with runtime.scheduler.open_sequence(
                usage, get_policy(runtime.get_policy(sample.bag)), len(tokens)
            ) as sequence:
                distributions = [sequence.initial_distribution, *await sequence.append_tokens(tokens[:-1], 0)]
            for distribution, token in zip(distributions, tokens, strict=True):
                if (surprisal := distribution.get_surprisal(token)) is None:
                    raise ValueError(f"The model could not have written this text on {sample.bag.name}.")
                bits.append(surprisal)
        return sum(bits), len(bits)

    return await engine.run_with_model(run_with_runtime)


class TopicClassifier:
    """A nearest-centroid classifier on a separate embedding model, with a bag's posts and words as its points."""

    def __init__(self) -> None:
        import transformers

        self._tokenizer = transformers.AutoTokenizer.from_pretrained(EMBEDDING_MODEL)
        self._model = transformers.AutoModel.from_pretrained(EMBEDDING_MODEL).requires_grad_(False)
        self._bags = bags.load_shipped_bags()
        centroids = [sum(map(self._embed_text, [" ".join([bag.name, *bag.words]), *bag.posts])) for bag in self._bags]
        self._centroids = np.array([centroid / np.linalg.norm(centroid) for centroid in centroids])

    def measure_accuracy(self, samples: Sequence[TextSample]) -> float:
        """Return the fraction of `samples` whose nearest shipped bag is their own."""
        return fmean(
            self._bags[(self._centroids @ self._embed_text(sample.text)).argmax()] == sample.bag for sample in samples
        )

    def _embed_text(self, text: str) -> np.ndarray:
        tokens = self._tokenizer(text, return_tensors="pt", truncation=True, max_length=384)
        mean = self._model(**tokens).last_hidden_state[0].mean(0)
        return np.asarray(mean / mean.norm())
