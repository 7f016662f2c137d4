"""The arithmetic on the CPU, on a small model with seeded weights."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shadowpost.engine.model import fixed_point, self_test
from shadowpost.engine.model.batch import OutputType, build_token_input, pack_slot_mapping
from shadowpost.engine.model.distribution import BIAS_ENTRY, LogitBias, SamplingParams, SpanQuery
from shadowpost.engine.model.errors import DeviceMismatchError
from shadowpost.engine.model.weights import generate_random_weights
from tests.unit.engine.models import MODEL_CONFIG, build_model, compute_distributions

TOKENS = [i * 37 % 512 for i in range(150)]
SLOTS = np.random.default_rng(0).permutation(np.arange(1, 400, dtype=np.int32))


def pack_entries(biases):
    return b"".join(BIAS_ENTRY.pack(*entry) for entry in biases.items())


@pytest.mark.parametrize("step_size", [1, 2, 3, 4, 5, 7, 48])
def test_run_steps_gives_the_same_outputs_at_any_step_size(step_size):
    expected = compute_distributions(build_model(), TOKENS, SLOTS, step_size=150)
    assert compute_distributions(build_model(), TOKENS, SLOTS, step_size=step_size) == expected


@given(st.integers(1, 2**30), st.integers(-1, 1))
def test_integer_sqrt_is_exact_next_to_a_square(n, offset):
    assert fixed_point.integer_sqrt(n * n + offset) == math.isqrt(n * n + offset)


def test_distribution_keeps_ties_in_id_order_and_omits_banned_tokens():
    weights = generate_random_weights(MODEL_CONFIG)
    weights.arrays["final_gain"][:] = 0  # so that every logit is 0
    bias = LogitBias(0x7F, pack_entries({9: 5000, 400: 1, 3: 5000, 7: 6000}), pack_entries({400: 5256}))
    token_input = build_token_input(
        1, 0, pack_slot_mapping(SLOTS), SamplingParams(256, 700), bias, OutputType.DISTRIBUTION
    )
    (distribution,) = build_model(weights).run_step([token_input])
    assert distribution.tokens.tolist() == [3, 9, 400]
    assert distribution.weights.tolist() == [round(2**30 / math.e)] * 2 + [2**30]


def test_run_step_returns_outputs_in_input_order():
    requests = [OutputType.NONE, SpanQuery(5), OutputType.DISTRIBUTION, SpanQuery(0, 1 << 62, 1 << 63), OutputType.NONE]
    slot_mapping, sampling = pack_slot_mapping(SLOTS), SamplingParams(256, 1024)
    outputs = build_model().run_step(
        [
            build_token_input(TOKENS[i], i, slot_mapping, sampling, LogitBias(), request)
            for i, request in enumerate(requests)
        ]
    )
    cdfs = [cdf for _, cdf in compute_distributions(build_model(), TOKENS[:5], SLOTS)]
    assert outputs[0] is outputs[4] is None
    assert outputs[1] == (5, cdfs[1][5], cdfs[1][6], cdfs[1][-1])
    assert outputs[2].cumulative_weights.tolist() == cdfs[2]
    assert outputs[3].start <= cdfs[3][-1] // 2 < outputs[3].stop


def test_self_test_passes_and_leaves_the_cache_empty():
    model = build_model()
    self_test.run_self_test(model, self_test.compute_digests(build_model()))
    assert not model.kv_cache.any()


def test_self_test_rejects_other_digests():
    with pytest.raises(DeviceMismatchError, match="cpu failed the model's known-answer test"):
        self_test.run_self_test(build_model(), self_test.SelfTestDigests("other", "other"))
