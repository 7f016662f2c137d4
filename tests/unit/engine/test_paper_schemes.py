"""GTSS and PD-Stega on the real model."""

import asyncio
import math

import pytest

from lab import round_trip
from shadowpost import bags
from shadowpost.core.schemes import Objective, Scheme
from shadowpost.engine.codecs import gtss
from shadowpost.engine.generation import content_filter

BAGS = bags.load_shipped_bags()
PIN = b"4821"


@pytest.fixture(scope="module")
def texts(real_engine, key):
    async def split_all():
        schemes = [Scheme.PD_HC, Scheme.PD_AC]
        return await asyncio.gather(
            *(real_engine.split_secret(PIN, 2, BAGS[:2], key, scheme=scheme) for scheme in schemes)
        )

    return [shadow.messages[0] for shadows in asyncio.run(split_all()) for shadow in shadows]


def test_pd_shadows_pass_the_content_filter(texts):
    assert all(content_filter.find_violation(text, (), finished=True) is None for text in texts)


async def test_scan_text_identifies_each_pd_scheme_and_repairs_a_typo(real_engine, key, texts):
    mistyped = texts[3][0].lower() + texts[3][1:]
    messages = (await real_engine.scan_text("\n".join([*texts[:3], mistyped]), [key])).messages
    assert [item.scheme for item in messages] == [Scheme.PD_HC] * 2 + [Scheme.PD_AC] * 2
    for pair in messages[:2], messages[2:]:
        assert (await real_engine.recover_secret([item.share for item in pair])).secret == PIN


async def test_gtss_split_generates_the_tokens_that_it_scored_best(real_engine, key, monkeypatch):
    """One variant is rejected during the optimisation, so that one shadow restarts."""
    scored, score_values, find_violation = [], gtss.score_values, content_filter.find_violation

    def record_scores(share, position, encoder, policy, goal):
        scored.append(
            (encoder, len(encoder.tokens), encoder.distribution, score_values(share, position, encoder, policy, goal))
        )
        return scored[-1][-1]

    def fail_once(*args, **options):
        if len(scored) < 12:
            return find_violation(*args, **options)
        monkeypatch.setattr(content_filter, "find_violation", find_violation)
        return "a test"

    monkeypatch.setattr(gtss, "score_values", record_scores)
    monkeypatch.setattr(content_filter, "find_violation", fail_once)
    shadows = await real_engine.split_secret(PIN, 2, BAGS[:2], key, scheme=Scheme.GTSS, goal=Objective.TOPIC)
    assert await round_trip.recover_secret(real_engine, round_trip.join_messages(shadows), key) == PIN
    assert len({encoder for encoder, *_ in scored}) >= 3

    def get_log_weight(encoder, index, distribution):
        return math.log(distribution.weights[distribution.tokens == encoder.tokens[index]][0])

    for one, other in zip(scored[::2], scored[1::2], strict=True):
        sums = one[3][:, None] + other[3]  # the programme can reach one of these in each row and column
        assert get_log_weight(*one[:3]) + get_log_weight(*other[:3]) >= sums.mean() - 1e-9
