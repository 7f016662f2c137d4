"""Generates the experiments' texts. Each trial is cached in its own file, so that tables share batches and texts."""

import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from lab.papers.bins import select_best_per_bin
from lab.papers.gtss.language import GenerationTask, LanguageModel, Prediction, TextPrompt
from lab.papers.gtss.modular import build_modular_matrix
from lab.papers.gtss.scheme import GtssScheme, GtssVariant, create_encoding_task, get_leaf_tokens
from lab.papers.gtss.topics import PREFIXES, TOPICS, Bags
from lab.papers.study import Study
from shadowpost.core.gtss.matrix import unpack_values
from shadowpost.engine.codecs import candidate_pools

BATCH_ROWS = 96  # up to 7 GB of history, on whole captions
BINS, FLC, PLAIN = "Bins", "FLC", "plain"
EXAMPLE_SECRET = b"Secret message"


@dataclass(frozen=True)
class GtssConfig:
    """A method and its settings. A method that is no variant of GTSS writes one text."""

    method: str
    height: int
    k: int = 1
    n: int = 1
    width: int = 1

    @property
    def rate(self) -> float:
        return self.height * self.width / self.n

    @property
    def is_steered(self) -> bool:
        return self.method in GtssVariant.__members__ and GtssVariant(self.method).is_steered


@dataclass(frozen=True)
class GtssTrial:
    """One split. `number` selects the caption, prefixes, topics and matrix, identically for every method.

    With `token_count`, captions are concatenated to fill that many tokens. With `topics`, the secret is
    `EXAMPLE_SECRET`.
    """

    config: GtssConfig
    number: int
    token_count: int = 0
    topics: tuple[tuple[str, ...], ...] = ()

    @property
    def name(self) -> str:
        return "-".join(
            map(str, [*asdict(self.config).values(), self.token_count, self.number, *map("+".join, self.topics)])
        )


@dataclass(frozen=True)
class GtssShadow:
    prefix: str
    topics: list[str]
    text: str
    surprisals: list[float]


@dataclass
class GtssExperiment:
    study: Study
    model: str

    @cached_property
    def bags(self) -> Bags:
        return {topic: self.study.read_lines(f"gtss/{topic}.txt") for topic in TOPICS}

    @cached_property
    def captions(self) -> list[str]:
        return self.study.read_lines("gtss/coco_random_100.txt")

    @cached_property
    def language_model(self) -> LanguageModel:
        return LanguageModel(self.model, self.bags)

    def load_shadows(self, trials: Sequence[GtssTrial]) -> dict[GtssTrial, list[GtssShadow]]:
        """Return the shadows of `trials`, generating the missing ones in batches of similar length."""
        missing = {trial: self._create_task(trial) for trial in trials if not self._get_path(trial).exists()}
        batches = list(
            _iter_batches(sorted(missing, key=lambda trial: (trial.config.is_steered, -missing[trial].steps)))
        )
        for number, batch in enumerate(batches, 1):
            generated = self.language_model.run_tasks(
                [missing[trial] for trial in batch], f"Batch {number} of {len(batches)}"
            )
            for trial, drafts in zip(batch, generated, strict=True):
                texts = zip(missing[trial].prompts, drafts, strict=True)
                partial_path = self._get_path(trial).with_suffix(".part")
                partial_path.write_text(
                    json.dumps([[*prompt, self.language_model.decode(d.tokens), d.surprisals] for prompt, d in texts])
                )
                partial_path.replace(self._get_path(trial))
        return {trial: [GtssShadow(*row) for row in json.loads(self._get_path(trial).read_text())] for trial in trials}

    def build_scheme(self, trial: GtssTrial) -> GtssScheme:
        config = trial.config
        return GtssScheme(
            build_modular_matrix(config.k, config.n, config.height, random.Random(f"matrix {trial.number}")),
            config.width,
        )

    def _get_path(self, trial: GtssTrial) -> Path:
        return self.study.get_result_path(f"gtss/{Path(self.model).name}/{trial.name}.json")

    def _create_task(self, trial: GtssTrial) -> GenerationTask:
        config, rng = trial.config, random.Random(trial.number)
        prefixes, topics = rng.sample(PREFIXES, len(PREFIXES)), rng.sample(TOPICS, len(TOPICS))
        subjects = trial.topics or [(topic,) if config.is_steered else () for topic in topics]
        prompts = [TextPrompt(prefixes[row], subjects[row]) for row in range(config.n)]
        first = trial.number % len(self.captions)
        secret = EXAMPLE_SECRET if trial.topics else self.captions[first].encode()
        if trial.token_count:
            secret = " ".join(self.captions[first:] + self.captions).encode()
        if config.n == 1:
            return self._create_baseline_task(
                config, prompts, unpack_values(secret, config.height)[: trial.token_count or None], rng
            )
        scheme = self.build_scheme(trial)
        values = scheme.secret_to_values(secret)[: trial.token_count or None]
        return create_encoding_task(self.language_model, scheme, GtssVariant(config.method), prompts, values, rng)

    def _create_baseline_task(
        self, config: GtssConfig, prompts: Sequence[TextPrompt], values: np.ndarray, rng: random.Random
    ) -> GenerationTask:
        language_model = self.language_model
        bin_by_token = np.random.default_rng(0).permutation(len(language_model.pieces)).astype(np.int32) % (
            1 << config.height
        )

        def select_tokens(step: int, predictions: Sequence[Prediction]) -> list[int]:
            (prediction,) = predictions
            if config.method == FLC:
                return [get_leaf_tokens(language_model, prediction, config.height)[values[step]]]
            if config.method == BINS:
                return [
                    language_model.select_pool(prediction, lambda table: select_best_per_bin(table, bin_by_token))[
                        values[step]
                    ]
                ]
            return list(
                language_model.select_pool(
                    prediction, lambda table: candidate_pools.select_by_difference(table, 1, rng.randbytes(8))
                )
            )

        return GenerationTask(prompts, len(values), select_tokens)


def _iter_batches(trials: Sequence[GtssTrial]) -> Iterator[list[GtssTrial]]:
    """Yield batches of nearly equal size, because a small batch costs nearly as much as a full one."""
    for _, group in groupby(trials, lambda trial: trial.config.is_steered):
        rest = list(group)
        while rest:
            ends = np.cumsum([trial.config.n for trial in rest])
            count = int(ends.searchsorted(ends[-1] / -(-ends[-1] // BATCH_ROWS))) + 1
            yield rest[:count]
            rest = rest[count:]
