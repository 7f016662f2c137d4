"""The host's processor time for each token, with a stub in place of the GPU: `python -m lab.host_cost`.

Everything else is the product's: the tokenizer, the writer and its filters, the scheduler, the GPU's staging buffers,
and the verification of each message. The stub's own time is subtracted.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from lab import round_trip
from shadowpost.common.concurrency import run_concurrently
from shadowpost.core.keys import Key
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.local_engine import LocalEngine
from shadowpost.engine.model import devices
from shadowpost.engine.model.batch import (
    BOOST_COUNT,
    FIRST_ENTRY,
    OVERRIDE_COUNT,
    POSITION,
    QUERY_TOKEN,
    QUERY_WIDTH,
    TOKEN,
    Batch,
)
from shadowpost.engine.model.distribution import SpanQuery, TokenDistribution, TokenSpan
from shadowpost.engine.model.gpu.device import MAX_CACHE_SLOTS, TritonBackend
from shadowpost.engine.model.source import get_suite_source
from shadowpost.engine.model.tokenizer import SPACE_MARKER, TokenVocabulary
from shadowpost.engine.model.weights import ModelConfig

CONCURRENCY, SPLIT_COUNT = 50, 300
CHOICE_COUNT = 20  # equally likely tokens at each position, which gives messages of the usual length
SENTENCE_TOKENS = 14
FIRST_WORDS = "My Our The This That Some Most Every One Two Last Next Old New Good Big Small Long Fresh Real"


class StubBackend(TritonBackend):
    """Offers some of the bag's words at each position, and a full stop at regular ones."""

    def __init__(self, vocabulary: TokenVocabulary) -> None:
        super().__init__(torch.device("cpu"), "stub", MAX_CACHE_SLOTS)
        self._period_token, self._first_tokens = (
            vocabulary.ids["."],
            [vocabulary.ids[SPACE_MARKER + word] for word in FIRST_WORDS.split()],
        )
        self.stub_seconds = 0.0

    def allocate_cache(self, config: ModelConfig) -> torch.Tensor:
        return torch.zeros(1, 1, 1, self.cache_slot_count, 8, dtype=torch.int8)

    def run_batch(self, forward: Callable[[Batch], Any], batch: Batch) -> list[TokenDistribution | TokenSpan]:
        start = time.thread_time()
        distributions = [
            self._build_distribution(fields, batch.bias_entries) for fields in batch.fields.view(np.uint64).tolist()
        ]
        queries = batch.fields.view(np.uint64)[:, QUERY_TOKEN : QUERY_WIDTH + 1].tolist()
        spans = [
            distribution.find_span(SpanQuery(*query))
            for distribution, query in zip(distributions, queries, strict=True)
        ]
        self._host_results.numpy()[: len(spans), :-1] = spans
        self._distributions = distributions[: batch.distribution_count]
        del distributions, queries, spans
        self.stub_seconds += time.thread_time() - start
        return super().run_batch(forward, batch)

    def _record_step(self, forward: Callable[[Batch], Any], row_count: int) -> Callable[[], Any]:
        return lambda: None

    def _build_distributions(self, distributions: Any, kept_level_counts: np.ndarray) -> list[TokenDistribution]:
        return self._distributions

    def _build_distribution(self, fields: list[int], entries: np.ndarray) -> TokenDistribution:
        if fields[TOKEN] == self._period_token or not fields[OVERRIDE_COUNT]:
            tokens = np.array(self._first_tokens)
        elif not fields[POSITION] % SENTENCE_TOKENS:
            tokens = np.array([self._period_token])
        else:
            first = fields[FIRST_ENTRY] + 31 * fields[POSITION] % max(fields[BOOST_COUNT] - CHOICE_COUNT, 1)
            tokens = entries[first : first + CHOICE_COUNT, 0].view(np.uint16)
        return TokenDistribution(tokens, np.arange(len(tokens) + 1))


async def main() -> None:
    key, source = Key.generate(), get_suite_source(DEFAULT_SUITE)
    stub = StubBackend(TokenVocabulary(source.load()[1]))
    with patch.object(devices, "create_cuda_backend", lambda: stub), patch("shadowpost.engine.runtime.run_self_test"):
        await (engine := LocalEngine("cuda")).start()

    async def split_password(_: int) -> None:
        await round_trip.split_secret(engine, round_trip.generate_password(), key)

    await run_concurrently(range(CONCURRENCY), split_password, CONCURRENCY)
    first_token_count, start = engine.get_stats()["tokens_total"], time.process_time() - stub.stub_seconds
    await run_concurrently(range(SPLIT_COUNT), split_password, CONCURRENCY)
    seconds = time.process_time() - stub.stub_seconds - start
    token_count = engine.get_stats()["tokens_total"] - first_token_count
    print(f"{1e3 * seconds / SPLIT_COUNT:.2f} ms and {token_count / SPLIT_COUNT:.0f} tokens a split, with verification")
    print(f"{1e6 * seconds / token_count:.1f} us a token")
    await engine.close()


if __name__ == "__main__":
    asyncio.run(main())
