"""The paper's Algorithms 1 and 2: a secret's values become words of n texts, and the words of k texts its values."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from lab.papers.gtss.language import GenerationTask, LanguageModel, Prediction, TextPrompt
from shadowpost.common.errors import InconsistentSharesError, InputError, RecoveryError, TooLargeError
from shadowpost.core.gtss.matrix import SharingMatrix, pack_values, unpack_values
from shadowpost.engine.codecs import candidate_pools, prefix_codes
from shadowpost.engine.model.distribution import TokenDistribution

END_MARKER = b"\x80"  # a set bit after the secret, and then zeros to the end of the last word
HINT = "They must be unedited, of one split, and read with its options on the same kind of machine."
MAX_FREE_BITS = 16  # the goal programme tries every choice of them


class GtssVariant(StrEnum):
    """The baseline; with topics; with the goal programme for perplexity, or for topic."""

    B = "B"
    BP = "BP"
    BT = "BT"
    BTP = "BTP"
    BTT = "BTT"

    @property
    def is_steered(self) -> bool:
        return self.startswith("BT")

    @property
    def is_optimized(self) -> bool:
        return self not in (GtssVariant.B, GtssVariant.BT)


@dataclass(frozen=True)
class GtssScheme:
    """What writer and reader agree on. Each word carries `width` secret values: the paper's l."""

    matrix: SharingMatrix
    width: int

    def __post_init__(self) -> None:
        if not 1 <= self.width <= self.matrix.k:
            raise InputError(f"l is 1 to k, which is {self.matrix.k}.")

    @property
    def height(self) -> int:
        return self.matrix.ring.height

    def secret_to_values(self, secret: bytes) -> np.ndarray:
        """Return the values of `secret`, one row per word."""
        bits = self.width * self.height
        steps = 8 * len(secret) // bits + 1
        return unpack_values(secret + END_MARKER + bytes(bits), self.height)[: steps * self.width].reshape(
            steps, self.width
        )

    def combine_values(self, shared: Mapping[int, Sequence[int]]) -> bytes:
        """Return the secret, from the shared values of at least k rows."""
        rows, values = list(shared), np.array(list(shared.values())).T
        vectors = self.matrix.solve_vectors(rows[: self.matrix.k], values[:, : self.matrix.k])
        if (self.matrix.encode_vectors(vectors)[:, rows] != values).any():
            raise InconsistentSharesError("The shadows disagree.", HINT)
        secret = pack_values(vectors[:, : self.width], self.height).rstrip(b"\0")
        if not secret.endswith(END_MARKER):
            raise RecoveryError("The shadows give no whole secret.", HINT)
        return secret.removesuffix(END_MARKER)

    def share_values(self, values: np.ndarray, scores: np.ndarray | None, rng: random.Random) -> np.ndarray:
        """Return one word's n shared values: the best by `scores`, or random ones if `scores` is None."""
        if scores is not None:
            return self.matrix.optimize_values(values, scores)
        free = rng.choices(range(self.matrix.ring.size), k=self.matrix.k - self.width)
        return self.matrix.encode_vectors(np.array([*values, *free]))


def get_leaf_tokens(language_model: LanguageModel, prediction: Prediction, height: int) -> np.ndarray:
    """Return the leaves of the perfect tree over the likeliest tokens. A token's index is its value."""
    return language_model.select_pool(
        prediction, lambda table: _build_tree(candidate_pools.select_top_k(table, 1 << height), height)
    )


def create_encoding_task(
    language_model: LanguageModel,
    scheme: GtssScheme,
    variant: GtssVariant,
    prompts: Sequence[TextPrompt],
    values: np.ndarray,
    rng: random.Random,
) -> GenerationTask:
    if variant.is_optimized and (scheme.matrix.k - scheme.width) * scheme.height > MAX_FREE_BITS:
        raise TooLargeError(f"The goal programme takes at most {MAX_FREE_BITS} free bits: (k - l) times h.")

    def select_tokens(step: int, predictions: Sequence[Prediction]) -> np.ndarray:
        tokens = np.stack([get_leaf_tokens(language_model, prediction, scheme.height) for prediction in predictions])
        log_probs = np.stack(
            [prediction.steered if variant is GtssVariant.BTT else prediction.unsteered for prediction in predictions]
        )
        scores = np.take_along_axis(log_probs, tokens, 1) if variant.is_optimized else None
        return np.asarray(tokens[np.arange(len(tokens)), scheme.share_values(values[step], scores, rng)])

    return GenerationTask(prompts, len(values), select_tokens)


def decode_texts(
    language_model: LanguageModel, scheme: GtssScheme, texts: Mapping[int, tuple[TextPrompt, str]]
) -> dict[int, list[int]]:
    """Return each row's shared values. Missing rows repeat another text, so the batch has the encoder's shape."""
    batch_rows = [row if row in texts else min(texts) for row in range(scheme.matrix.n)]
    words = {row: _strip_prefix(language_model, row, *texts[row]) for row in texts}
    if len({len(tokens) for tokens in words.values()}) > 1:
        raise RecoveryError("The shadows differ in length.", HINT)
    shared: dict[int, list[int]] = {row: [] for row in texts}

    def select_tokens(step: int, predictions: Sequence[Prediction]) -> list[int]:
        for row, values in shared.items():
            pool = get_leaf_tokens(language_model, predictions[row], scheme.height).tolist()
            if words[row][step] not in pool:
                raise RecoveryError(f"Token {step + 1} of shadow {row + 1} is not in its pool.", HINT)
            values.append(pool.index(words[row][step]))
        return [words[row][step] for row in batch_rows]

    language_model.run_tasks(
        [GenerationTask([texts[row][0] for row in batch_rows], len(words[batch_rows[0]]), select_tokens)], "Reading"
    )
    return shared


def _strip_prefix(language_model: LanguageModel, row: int, prompt: TextPrompt, text: str) -> list[int]:
    prefix, tokens = language_model.encode(prompt.prefix), language_model.encode(text)
    if tokens[: len(prefix)] != prefix or tokens == prefix:
        raise RecoveryError(f"Shadow {row + 1} has no tokens after its prefix, or lacks the prefix.")
    return tokens[len(prefix) :]


def _build_tree(pool: TokenDistribution, height: int) -> TokenDistribution:
    if (tree := prefix_codes.build_perfect_tree(pool, height)) is None:
        raise InputError(f"The model has too few tokens for a tree of height {height}.")
    return tree
