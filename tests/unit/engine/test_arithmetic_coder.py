from itertools import accumulate

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shadowpost.engine.model.arithmetic_coder import Interval
from shadowpost.engine.model.distribution import TokenDistribution

weight_lists = st.lists(st.sampled_from([1, 2, 1000, 2**30]), min_size=2, max_size=6)
distributions = weight_lists.map(
    lambda w: TokenDistribution(np.arange(len(w), dtype=np.int32), np.array([0, *accumulate(w)]))
)
streams = st.binary(max_size=40) | st.sampled_from([b"\x7f" + b"\xff" * 39, b"\x80", b"\xff" * 40])


@given(st.lists(distributions, max_size=60), streams)
def test_narrow_interval_recovers_the_bits_of_select_token(steps, stream):
    encoded = decoded = Interval()
    for distribution in steps:
        token, encoded = distribution.select_token(encoded, stream)
        decoded = distribution.narrow_interval(decoded, token)
        assert decoded == encoded
        assert (stream + bytes(300)).startswith(decoded.determined_bytes)


@given(st.lists(distributions, max_size=40), st.data())
def test_shortest_fraction_selects_the_same_tokens(steps, data):
    tokens, interval = [data.draw(st.integers(0, len(distribution.tokens) - 1)) for distribution in steps], Interval()
    for distribution, token in zip(steps, tokens, strict=True):
        interval = distribution.narrow_interval(interval, token)
    digits = interval.shortest_fraction
    assert len(digits) <= interval.bit_count + 1
    stream, interval = int(digits.ljust(1600, "0"), 2).to_bytes(200), Interval()
    for distribution, token in zip(steps, tokens, strict=True):
        selected, interval = distribution.select_token(interval, stream)
        assert selected == token
