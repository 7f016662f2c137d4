"""Batched text generation, with candidate pools whose tokens survive detokenization."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from lab.papers.gtss.gpt2 import MAX_PREFIX_TOKENS, Gpt2Model
from lab.papers.gtss.pplm import EncodedPrompt, PplmBatch
from lab.papers.study import track_progress
from shadowpost.common.errors import InputError, TooLargeError
from shadowpost.engine.model.distribution import TokenDistribution

WEIGHT_SCALE = 2.0**44


class TextPrompt(NamedTuple):
    """How a text opens, and the topics that steer it."""

    prefix: str
    topics: tuple[str, ...] = ()


@dataclass
class GeneratedText:
    tokens: list[int]  # including the prefix
    surprisals: list[float] = field(default_factory=list)  # of the tokens after the prefix, to the unsteered model


class Prediction(NamedTuple):
    """A text so far, and the log-probabilities of its next token."""

    tokens: list[int]
    unsteered: np.ndarray
    steered: np.ndarray


class GenerationTask(NamedTuple):
    """Texts that grow together. `select_tokens` gives each its token at a step."""

    prompts: Sequence[TextPrompt]
    steps: int
    select_tokens: Callable[[int, Sequence[Prediction]], Iterable[int]]


class LanguageModel:
    def __init__(self, name: str, bags: Mapping[str, Sequence[str]]) -> None:
        self.gpt2 = Gpt2Model(name)
        self.tokenizer: Tokenizer = AutoTokenizer.from_pretrained(name).backend_tokenizer
        self.pieces = self.tokenizer.decode_batch([[token] for token in range(self.gpt2.config.vocab_size)])
        # A shadow is one line: no breaks, no loose spaces, no parts of characters, no end-of-text mark.
        self.allowed = np.flatnonzero([p.isprintable() and p.strip() != "" and "\ufffd" not in p for p in self.pieces])
        encoded = {topic: [self.encode(f" {word}") for word in words] for topic, words in bags.items()}
        self.bags = {topic: tuple(word[0] for word in words if len(word) == 1) for topic, words in encoded.items()}

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: Iterable[int]) -> str:
        return "".join(self.pieces[token] for token in tokens)

    def select_pool(self, prediction: Prediction, pick: Callable[[TokenDistribution], TokenDistribution]) -> np.ndarray:
        """Return the tokens that `pick` selects, among those after which the text retokenizes identically."""
        tokens = prediction.tokens
        word = tokens[max((i for i, token in enumerate(tokens) if self.pieces[token].startswith(" ")), default=0) :]
        candidates, tried = self.allowed, set[int]()
        while True:
            weights = np.exp(prediction.steered[candidates], dtype=np.float64) * WEIGHT_SCALE
            pool = pick(TokenDistribution.from_weights(candidates, weights.astype(np.int64) + 1)).tokens
            untested = set(pool.tolist()) - tried
            if not (unstable := [t for t in untested if self.encode(self.decode([*word, t])) != [*word, t]]):
                return pool
            candidates, tried = candidates[np.isin(candidates, unstable, invert=True)], tried | untested

    def run_tasks(self, tasks: Sequence[GenerationTask], label: str) -> list[list[GeneratedText]]:
        """Run `tasks` as one batch. They must be sorted longest first, and either all or none must have topics."""
        prompts, steps = [prompt for task in tasks for prompt in task.prompts], tasks[0].steps
        if steps > (limit := self.gpt2.config.n_positions - MAX_PREFIX_TOKENS):
            raise TooLargeError(f"A shadow would need {steps} tokens, and the model takes {limit}.")
        rows = PplmBatch(self.gpt2, [self._encode_prompt(prompt) for prompt in prompts], steps)
        drafts = [[GeneratedText(self.encode(prompt.prefix)) for prompt in task.prompts] for task in tasks]
        for step in track_progress(range(steps), label, steps):
            active = [(task, task_drafts) for task, task_drafts in zip(tasks, drafts, strict=True) if step < task.steps]
            log_probs = zip(
                *rows.append_tokens([draft.tokens[-1] for _, task_drafts in active for draft in task_drafts]),
                strict=True,
            )
            for task, task_drafts in active:
                predictions = [Prediction(draft.tokens, *next(log_probs)) for draft in task_drafts]
                for draft, prediction, token in zip(
                    task_drafts, predictions, task.select_tokens(step, predictions), strict=True
                ):
                    draft.tokens.append(int(token))
                    draft.surprisals.append(-float(prediction.unsteered[token]))
        return drafts

    def _encode_prompt(self, prompt: TextPrompt) -> EncodedPrompt:
        tokens = self.encode(prompt.prefix)
        if not 0 < len(tokens) <= MAX_PREFIX_TOKENS or not np.isin(tokens, self.allowed).all():
            raise InputError(f"A prefix is 1 to {MAX_PREFIX_TOKENS} tokens of plain text: {prompt.prefix!r} is not.")
        if unknown := [topic for topic in prompt.topics if not self.bags.get(topic)]:
            raise InputError(f"No bag has words for {unknown[0]!r}.", f"The topics are {', '.join(self.bags)}.")
        return EncodedPrompt(
            (self.gpt2.config.bos_token_id, *tokens), tuple(self.bags[topic] for topic in prompt.topics)
        )


def compute_perplexity(surprisals: Sequence[float]) -> float:
    """Return the perplexity, by the paper's equation 9."""
    return math.exp(math.fsum(surprisals) / len(surprisals))
