"""The paper's Algorithms 1 and 2, for any method. Each is a task, so that many can share the model's steps."""

import copy
import math
import random
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field

import numpy as np

from lab.papers.pd.corpus import MAX_WORDS, PREFIX_WORDS, Sentence
from lab.papers.pd.lstm import END_TOKEN, Lstm
from lab.papers.pd.methods import StegoMethod
from shadowpost.common.errors import InputError, RecoveryError, TooLargeError
from shadowpost.core.crypto import compute_mac
from shadowpost.engine.codecs import candidate_pools
from shadowpost.engine.model.arithmetic_coder import Interval
from shadowpost.engine.model.distribution import TokenDistribution

WEIGHT_SCALE = 1 << 28
MAX_SECRET_BYTES = 4096
# The last word may carry more bits than are left, so a marker ends the secret. Zero filler might never resolve.
END_MARKER, FILLER, FILLER_BYTES = b"\x80", b"\x55", 16
HINT = "Give the whole text, with the key, method, pool and corpus that wrote it."

type CodingTask[Result] = Generator[int, TokenDistribution, Result]
"""Yields a token and is sent the next token's distribution. The terminator starts a new sentence."""


@dataclass(frozen=True)
class PdScheme:
    """The parameters shared by encoder and decoder. If `method` is None, sentences are plain samples."""

    method: StegoMethod | None
    pool_size: int
    key: bytes = field(repr=False)

    def build_code(self, distribution: TokenDistribution, step: int) -> TokenDistribution | None:
        return (
            self.method.build_code(distribution, self.pool_size, compute_mac(self.key, "pd lstm", step.to_bytes(8)))
            if self.method
            else None
        )


@dataclass
class StegoText:
    sentences: list[list[int]] = field(default_factory=list)
    interval: Interval = field(default_factory=Interval)
    step_count: int = 0  # steps at which payload bits selected the token


def encode_secret(
    scheme: PdScheme, secret: bytes, rng: random.Random, max_sentences: float = math.inf
) -> CodingTask[StegoText]:
    """Encode `secret`, then emit one word from outside the pool, and plain samples to the sentence's end."""
    text, stream = StegoText(), secret + END_MARKER + FILLER * FILLER_BYTES
    is_encoded = is_terminated = False
    while not is_encoded and len(text.sentences) < max_sentences:
        sentence: list[int] = []
        while len(sentence) < MAX_WORDS:
            distribution = yield sentence[-1] if sentence else END_TOKEN
            if len(sentence) < PREFIX_WORDS:
                token = _sample_token(
                    TokenDistribution.from_weights(
                        distribution.tokens[END_TOKEN + 1 :], distribution.weights[END_TOKEN + 1 :]
                    ),
                    rng,
                )
            elif is_terminated or not (code := scheme.build_code(distribution, text.step_count)):
                token = _sample_token(distribution, rng)
            elif is_encoded:
                token, is_terminated = (
                    _sample_token(candidate_pools.exclude_pool(distribution, code) or distribution, rng),
                    True,
                )
            else:
                token, text.interval = code.select_token(text.interval, stream)
                text.step_count, is_encoded = text.step_count + 1, len(text.interval.determined_bytes) > len(secret)
            if token == END_TOKEN:
                break
            sentence.append(token)
        text.sentences.append(sentence)
    return text


def decode_sentences(scheme: PdScheme, sentences: Sequence[Sequence[int]]) -> CodingTask[bytes]:
    """Return the complete bytes that `sentences` encode, up to the first word outside its pool."""
    interval, step = Interval(), 0
    for sentence in sentences:
        tokens = [END_TOKEN, *sentence, END_TOKEN]
        for index in range(min(len(sentence) + 1, MAX_WORDS)):
            distribution = yield tokens[index]
            if index >= PREFIX_WORDS:
                code = scheme.build_code(distribution, step)
                if not (narrowed := code and code.narrow_interval(interval, tokens[index + 1])):
                    return interval.determined_bytes
                interval, step = narrowed, step + 1
    return interval.determined_bytes


def _sample_token(distribution: TokenDistribution, rng: random.Random) -> int:
    return int(distribution.tokens[distribution.find_index(rng.randbytes(8))])


class LstmCodec:
    """Runs the model in double precision, whose rounding is too fine for a batch's shape to change a weight."""

    def __init__(self, model: Lstm) -> None:
        self._model = copy.deepcopy(model).double()

    def run_tasks[Result](self, tasks: Sequence[CodingTask[Result]]) -> list[Result]:
        model, results = self._model, dict[int, Result]()
        state, all_tokens = model.create_state(len(tasks)), np.arange(len(model.words))
        inputs = {number: next(task) for number, task in enumerate(tasks)}
        while inputs:
            probabilities, state = model.run_step(list(inputs.values()), state)
            active_rows = []
            for row, number in enumerate(list(inputs)):
                weights = (probabilities[row] * WEIGHT_SCALE).astype(np.int64) + 1
                try:
                    inputs[number] = tasks[number].send(TokenDistribution.from_weights(all_tokens, weights))
                    active_rows.append(row)
                except StopIteration as stop:
                    results[number] = stop.value
                    del inputs[number]
            state = state[0][:, active_rows], state[1][:, active_rows]
        return [results[number] for number in range(len(tasks))]

    def to_words(self, text: StegoText) -> list[Sentence]:
        return [tuple(self._model.words[token] for token in sentence) for sentence in text.sentences]

    def hide_secret(self, method: StegoMethod, pool_size: int, key: bytes, secret: bytes, rng: random.Random) -> str:
        """Return `secret` encoded as text, one sentence per line."""
        if len(secret) > MAX_SECRET_BYTES:
            raise TooLargeError(f"The secret is longer than {MAX_SECRET_BYTES} bytes.")
        (text,) = self.run_tasks([encode_secret(self._build_scheme(method, pool_size, key), secret, rng)])
        return "\n".join(map(" ".join, self.to_words(text)))

    def extract_secret(self, method: StegoMethod, pool_size: int, key: bytes, text: str) -> bytes:
        """Decode `text`. As in the paper there is no checksum: only a missing end marker reveals an error."""
        tokens = self._model.tokens
        if not text.strip() or not tokens.keys() >= set(text.split()):
            raise RecoveryError("The text is not made of this model's words.", HINT)
        sentences = [[tokens[word] for word in line.split()] for line in text.splitlines() if line.strip()]
        (bits,) = self.run_tasks([decode_sentences(self._build_scheme(method, pool_size, key), sentences)])
        if not (marked := bits.rstrip(FILLER)).endswith(END_MARKER):
            raise RecoveryError("The text's bits stop before the secret's end.", HINT)
        return marked.removesuffix(END_MARKER)

    def _build_scheme(self, method: StegoMethod, pool_size: int, key: bytes) -> PdScheme:
        if not 2 <= pool_size < len(self._model.words):  # the stopping rule needs a word outside the pool
            raise InputError(f"A pool holds 2 to {len(self._model.words) - 1} words, not {pool_size}.")
        return PdScheme(method, pool_size, key)
