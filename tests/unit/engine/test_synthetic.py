"""The synthetic model must give the engine about as much work as the suite's, or `engine check` would mislead."""

import random

from shadowpost.core.keys import Key
from shadowpost.engine.local_engine import LocalEngine
from shadowpost.engine.model.synthetic import get_synthetic_source, get_synthetic_topics
from shadowpost.engine.server import service_check


async def test_scan_takes_as_many_tokens_as_with_the_suite(monkeypatch):
    monkeypatch.setattr("random._urandom", random.Random(1).randbytes)
    engine, key = LocalEngine("cpu", source=get_synthetic_source()), Key.generate()
    shadows = await engine.split_secret(b"x7#Lq9!vR2@mK4$z", 3, get_synthetic_topics(), key)
    initial_token_count = engine.get_stats()["tokens_total"]
    result = await engine.scan_text("\n".join(shadow.messages[0] for shadow in shadows), [key])
    assert len(result.messages) == len(shadows)
    tokens_per_shadow = (engine.get_stats()["tokens_total"] - initial_token_count) / len(shadows)
    assert 45 < tokens_per_shadow < 100  # the suite takes about 63, and a wrong guess of the bag adds a prompt
    await engine.close()


async def test_time_service_measures_a_round_trip_through_http(monkeypatch):
    monkeypatch.setattr(service_check, "PHASE_SECONDS", 0.5)
    monkeypatch.setattr(service_check, "CPU_CONCURRENCY", 1)
    timings = await service_check.time_service("cpu")
    assert (timings.process_count, timings.concurrency) == (1, 1)
    assert timings.tokens_per_split > timings.steps_per_split > 30
    assert min(timings.split_seconds, timings.recovery_seconds, timings.splits_per_second) > 0
