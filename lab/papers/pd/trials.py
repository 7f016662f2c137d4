"""Trains and caches the experiments' models, generates their sentences, and computes the measures."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from statistics import stdev
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file

from lab.papers import measures
from lab.papers.detectors import MIN_TEXTS, Detector, evaluate_detector, match_lengths
from lab.papers.pd.codec import CodingTask, LstmCodec, PdScheme, StegoText, encode_secret
from lab.papers.pd.corpus import MAX_WORDS, SUBSTITUTE_CORPORA, Corpus, CorpusName, prepare_corpus
from lab.papers.pd.lstm import Lstm, train_model
from lab.papers.pd.methods import StegoMethod
from lab.papers.study import Estimate, Study, estimate_mean, track_progress

TEXT_SENTENCES = 20  # sentences that share one key and one bit stream
BATCH_TEXTS = 100
SECRET_BYTES = 2 * MAX_WORDS * TEXT_SENTENCES  # more than a text can carry: no codeword is over 15 bits


class Measure(StrEnum):
    BPW = "bpw"
    RATE = "rate"
    LENGTH = "length"
    PERPLEXITY = "perplexity"
    DELTA_MP = "ΔMP"
    KL = "KL"
    BLEU2 = "self-BLEU2"
    BLEU3 = "self-BLEU3"
    UNIQUE = "unique"
    TS_BIRNN = "TS-BiRNN"
    LS_CNN = "LS-CNN"
    MATCHED = "LS-CNN, lengths matched"
    TIME = "time"


class PoolConfig(NamedTuple):
    """A method and the size of its pool."""

    method: StegoMethod | None = None
    size: int = 0

    def __str__(self) -> str:
        return f"{self.method}-{self.size}" if self.method else "plain"


@dataclass
class PdExperiment:
    """The experiments on one corpus, with `sentence_count` sentences per table cell."""

    study: Study
    name: CorpusName
    sentence_count: int

    @cached_property
    def corpus(self) -> Corpus:
        return prepare_corpus(
            self.study.read_lines(f"human/{SUBSTITUTE_CORPORA[self.name]}.txt"), self.study.select_size(2000, 20)
        )

    @cached_property
    def model(self) -> Lstm:
        path = self.study.get_result_path(f"pd/{self.name}/lstm.safetensors")
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            model, epochs = Lstm(self.corpus.words, self.study.select_size(128, 8)), self.study.select_size(5, 1)
            if not path.exists():
                losses = train_model(model, self.corpus.training, epochs)
                list(track_progress(losses, f"{self.name} LSTM", epochs))
                save_file(model.state_dict(), path.with_suffix(".part"))
                path.with_suffix(".part").replace(path)
        model.load_state_dict(load_file(path))
        return model.eval()

    @cached_property
    def codec(self) -> LstmCodec:
        return LstmCodec(self.model)

    @cached_property
    def normal_perplexities(self) -> list[float]:
        normal = self.corpus.normal
        return self.study.load_results(
            f"pd/{self.name}/normal", len(normal), lambda i: self.model.compute_perplexities(normal[i:])
        )

    def load_measure(self, config: PoolConfig, measure: Measure) -> Estimate:
        name = f"pd/{self.name}/{self.sentence_count}/{config}-{measure.name.lower()}"
        texts = self.load_texts(config)  # first, so that two progress bars never nest
        return Estimate(*self.study.load_results(name, 1, lambda _: [self._compute_measure(config, measure, texts)])[0])

    def load_texts(self, config: PoolConfig) -> list[dict[str, Any]]:
        count, codec = math.ceil(self.sentence_count / TEXT_SENTENCES), self.codec

        def generate_missing(done_count: int) -> Iterator[dict[str, Any]]:
            for start in range(done_count, count, BATCH_TEXTS):
                numbers = range(start, min(start + BATCH_TEXTS, count))
                for text in codec.run_tasks([self._create_task(config, number, TEXT_SENTENCES) for number in numbers]):
                    sentences = codec.to_words(text)
                    yield {
                        "sentences": list(map(" ".join, sentences)),
                        "perplexities": self.model.compute_perplexities(sentences),
                        "bits": text.interval.bit_count,
                        "steps": text.step_count,
                    }

        return self.study.load_results(f"pd/{self.name}/{config}", count, generate_missing)

    def _create_task(self, config: PoolConfig, number: int, sentence_count: int) -> CodingTask[StegoText]:
        rng = random.Random(f"{self.name} {config} {number}")
        return encode_secret(PdScheme(*config, rng.randbytes(16)), rng.randbytes(SECRET_BYTES), rng, sentence_count)

    def _compute_measure(self, config: PoolConfig, measure: Measure, texts: list[dict[str, Any]]) -> Estimate:
        lines = [line for text in texts for line in text["sentences"]]
        sentences, normal = [line.split() for line in lines], self.corpus.normal
        perplexities = [perplexity for text in texts for perplexity in text["perplexities"]]
        match measure:
            case Measure.BPW:  # as the paper counts: of the steps that carry bits
                return estimate_mean([text["bits"] / (text["steps"] or 1) for text in texts])
            case Measure.RATE:
                return estimate_mean(
                    [measures.compute_embedding_rate(t["bits"], map(str.split, t["sentences"])) for t in texts]
                )
            case Measure.LENGTH:
                return estimate_mean(list(map(len, sentences)))
            case Measure.PERPLEXITY:
                return estimate_mean(perplexities)
            case Measure.DELTA_MP:
                return measures.compute_delta_mp(perplexities, self.normal_perplexities)
            case Measure.KL:
                return _estimate_divergence(sentences, normal, self.study.select_size(30, 2))
            case Measure.BLEU2 | Measure.BLEU3:
                return estimate_mean(measures.compute_self_bleu(sentences, 2 if measure is Measure.BLEU2 else 3))
            case Measure.UNIQUE:
                return Estimate(measures.count_unique_words(sentences), 0)
            case Measure.TS_BIRNN | Measure.LS_CNN:
                return _estimate_accuracy(Detector(measure.value), list(map(" ".join, normal)), lines)
            case Measure.MATCHED:
                return _estimate_accuracy(Detector.LS_CNN, *match_lengths(list(map(" ".join, normal)), lines))
            case Measure.TIME:
                return estimate_mean(
                    [self._time_sentence(config, number) for number in range(self.study.select_size(100, 2))]
                )

    def _time_sentence(self, config: PoolConfig, number: int) -> float:
        """Return the CPU seconds to generate one sentence without batching."""
        task, start = self._create_task(config, number, 1), time.process_time()
        self.codec.run_tasks([task])
        return time.process_time() - start


def _estimate_accuracy(detector: Detector, normal: Sequence[str], stego: Sequence[str]) -> Estimate:
    return (
        evaluate_detector(detector, normal, stego).estimate if len(stego) >= MIN_TEXTS else Estimate(math.nan, math.nan)
    )


def _estimate_divergence(
    stego: Sequence[measures.Words], normal: Sequence[measures.Words], round_count: int
) -> Estimate:
    """Return the KL divergence, with a bootstrap interval over `round_count` resamples."""
    rng = random.Random(0)
    samples = ((rng.choices(stego, k=len(stego)), rng.choices(normal, k=len(normal))) for _ in range(round_count))
    deviation = stdev(measures.compute_kl_divergence(*sample) for sample in samples)
    return Estimate(measures.compute_kl_divergence(stego, normal), 1.96 * deviation)
