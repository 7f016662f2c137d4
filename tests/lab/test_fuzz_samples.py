"""The fuzz targets pass on their seed inputs, so that they stay in sync with the parsers."""

import pytest

from lab.fuzz.parsers import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_fuzz_target_passes_on_seed_inputs(name):
    check, samples = TARGETS[name]
    assert samples
    for sample in samples:
        check(sample)
