"""Scheduling, on a small model with seeded weights."""

import asyncio
from dataclasses import dataclass

import pytest

from shadowpost.engine.model import devices
from shadowpost.engine.model.distribution import BIAS_ENTRY, LogitBias, SamplingParams, SpanQuery
from shadowpost.engine.model.scheduler import RequestUsage, Scheduler
from shadowpost.engine.model.weights import ModelConfig, generate_random_weights
from tests.unit.engine.models import build_model

WEIGHTS = generate_random_weights(
    ModelConfig(layer_count=1, head_count=2, kv_head_count=1, intermediate_size=64, vocab_size=64, rope_theta=100_000)
)


@dataclass(frozen=True)
class FakePolicy:
    cache_key: int
    sampling = SamplingParams(256, 1000)
    initial_bias = LogitBias()

    @property
    def prompt(self):
        return [(self.cache_key + i) % 64 for i in range(20)]

    def advance_bias(self, bias, token):
        """Every earlier token changes the bias."""
        return LogitBias(overrides=BIAS_ENTRY.pack((sum(bias.overrides) + token) % 64, 700))


@pytest.fixture
def scheduler():
    backend = devices.create_cpu_backend()
    backend.cache_slot_count = 801
    return Scheduler(build_model(WEIGHTS, backend))


async def run_sequence(scheduler, policy, length, step_size=1, usage=None):
    tokens = [i * 7 % 64 for i in range(length)]
    async with scheduler.open_sequence(usage or RequestUsage(), policy, length) as sequence:
        distributions = [sequence.initial_distribution]
        for start in range(0, length, step_size):
            distributions += await sequence.append_tokens(tokens[: start + step_size], start)
    return [distribution.cumulative_weights.tolist() for distribution in distributions]


async def test_concurrent_sequences_share_steps_and_the_prompt(scheduler):
    await asyncio.gather(*(run_sequence(scheduler, FakePolicy(0), 30) for _ in range(5)))
    assert (scheduler.step_count, scheduler.token_count) == (1 + 30, 20 + 5 * 30)


async def test_sequences_beyond_cache_capacity_get_their_sequential_outputs(scheduler):
    calls = [(FakePolicy(i % 50), 40 + i, 1 + i % 60) for i in range(100)]
    expected = [await run_sequence(scheduler, policy, length, 200) for policy, length, _ in calls]
    assert (
        await asyncio.gather(*(run_sequence(scheduler, *call, RequestUsage(call[1] * 25)) for call in calls))
        == expected
    )
    assert scheduler.sequence_count == 0


async def test_small_request_has_priority_over_bulk_requests(scheduler):
    bulk = [
        asyncio.create_task(run_sequence(scheduler, FakePolicy(0), 100, 100, RequestUsage(10**6))) for _ in range(30)
    ]
    while scheduler.step_count < 3:  # noqa: ASYNC110
        await asyncio.sleep(0)
    steps, tokens = scheduler.step_count, scheduler.token_count
    await run_sequence(scheduler, FakePolicy(1), 30)
    assert scheduler.step_count - steps <= 34
    assert scheduler.token_count - tokens < 400
    await asyncio.gather(*bulk)


async def test_cancelled_sequence_is_freed_and_erased(scheduler):
    await run_sequence(scheduler, FakePolicy(0), 1)
    utilization, cache = scheduler.cache_utilization, scheduler.model.kv_cache.copy()
    task = asyncio.create_task(run_sequence(scheduler, FakePolicy(0), 400))
    while scheduler.step_count < 10:  # noqa: ASYNC110
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert (scheduler.sequence_count, scheduler.cache_utilization) == (0, utilization)
    assert (scheduler.model.kv_cache == cache).all()


async def test_shared_prompt_survives_cancelling_its_first_sequence(scheduler):
    first, second = (asyncio.create_task(run_sequence(scheduler, FakePolicy(0), 5)) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert await second == await run_sequence(scheduler, FakePolicy(0), 5)


async def test_failed_step_fails_only_its_own_sequences(scheduler, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(scheduler.model, "run_step", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError, match="division by zero"):
            await run_sequence(scheduler, FakePolicy(0), 5)
    assert scheduler.cache_utilization == 0
    assert len(await run_sequence(scheduler, FakePolicy(0), 5)) == 6


async def test_append_tokens_runs_no_step_for_no_tokens(scheduler):
    async with scheduler.open_sequence(RequestUsage(), FakePolicy(0), 20) as sequence:
        assert (await sequence.append_tokens([], 0), scheduler.step_count) == ([], 1)


async def test_commit_cache_preserves_open_sequences(scheduler):
    async with scheduler.open_sequence(RequestUsage(), FakePolicy(0), 20) as sequence:
        distributions = await sequence.append_tokens([1, 2, 3], 0)
        scheduler.commit_cache()
        (recomputed,) = await sequence.append_tokens([1, 2, 3], 2)
    assert recomputed.cumulative_weights.tolist() == distributions[-1].cumulative_weights.tolist()


async def test_fork_leaves_its_parent_unchanged(scheduler):
    async with scheduler.open_sequence(RequestUsage(), FakePolicy(0), 20) as sequence:
        distributions = await sequence.append_tokens([1, 2, 3, 4], 0)
        await sequence.fork(1, 10).append_tokens([1, 9, 9, 9], 1)
        (recomputed,) = await sequence.append_tokens([1, 2, 3, 4], 3)
    assert recomputed.cumulative_weights.tolist() == distributions[-1].cumulative_weights.tolist()


@pytest.mark.parametrize("start", [0, 1, 3])
async def test_find_spans_agrees_with_the_distributions(scheduler, start):
    tokens = [1, 2, 3, 4, 5]
    async with scheduler.open_sequence(RequestUsage(), FakePolicy(0), 20) as sequence:
        distributions = [sequence.initial_distribution, *await sequence.append_tokens(tokens[:-1], 0)]
        spans = await sequence.find_spans(tokens, start)
    assert (
        spans
        == [
            distribution.find_span(SpanQuery(token)) for distribution, token in zip(distributions, tokens, strict=True)
        ][start:]
    )


async def test_failing_program_does_not_fail_another_in_its_step(scheduler):
    def fail_after_one_token(sequence):
        yield [sequence.build_input(0, 1, SpanQuery(2))]
        raise KeyError

    async with (
        scheduler.open_sequence(RequestUsage(), FakePolicy(0), 20) as sequence,
        scheduler.open_sequence(RequestUsage(), FakePolicy(0), 20) as other,
    ):
        error, distributions = await asyncio.gather(
            sequence.run_program(fail_after_one_token(sequence)), other.append_tokens([1], 0), return_exceptions=True
        )
    assert (type(error), len(distributions)) == (KeyError, 1)


async def test_failing_backend_leaks_no_slots(scheduler):
    def raise_device_error(*arguments):
        raise RuntimeError("CUDA error")

    await run_sequence(scheduler, FakePolicy(1), 100, step_size=50)
    utilization = scheduler.cache_utilization
    scheduler.model.backend.run_batch = scheduler.model.backend.erase_slots = raise_device_error
    with pytest.raises(RuntimeError, match="CUDA error"):
        await run_sequence(scheduler, FakePolicy(1), 100, step_size=50)
    assert scheduler.cache_utilization == utilization
