"""The engine detects and rebuilds damaged cache files."""

import numpy as np
import pytest

from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.model import loader
from shadowpost.engine.model.cache_files import read_with_checksum
from shadowpost.engine.model.prefix_cache import PrefixCache
from shadowpost.engine.model.weights import Weights
from tests.unit.engine.models import build_model, compute_distributions

PROMPT = list(range(5, 70))
SLOTS = np.arange(300, 300 + len(PROMPT), dtype=np.int32)


@pytest.fixture
def model():
    return build_model()


@pytest.fixture
def prefix_cache(model, tmp_path):
    stored = PrefixCache(model, tmp_path, "model")
    stored.store_prompts([PROMPT])
    return stored


def test_restored_prompt_gives_the_same_distribution_as_a_computed_one(model, prefix_cache):
    assert prefix_cache.restore_prompt(PROMPT, SLOTS) == len(PROMPT) - 1
    expected = compute_distributions(build_model(), PROMPT, SLOTS)[-1:]
    assert compute_distributions(model, PROMPT, SLOTS, start=len(PROMPT) - 1) == expected


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: bytes(64) + data[64:]])
def test_damaged_prompt_file_is_ignored_and_rebuilt(prefix_cache, tmp_path, damage):
    (path,) = tmp_path.iterdir()
    original = path.read_bytes()
    path.write_bytes(damage(original))
    assert prefix_cache.restore_prompt(PROMPT, SLOTS) == 0
    prefix_cache.store_prompts([PROMPT])
    assert path.read_bytes() == original


def test_restore_prompt_misses_for_another_prompt_or_model(model, prefix_cache, tmp_path):
    assert prefix_cache.restore_prompt([4, *PROMPT[1:]], SLOTS) == 0
    assert PrefixCache(model, tmp_path, "another").restore_prompt(PROMPT, SLOTS) == 0


@pytest.mark.usefixtures("tokenizer_definition")  # which fetches the model
def test_weights_checksum_belongs_to_the_suite_digest():
    weights = Weights(loader.get_model_config(DEFAULT_SUITE))
    checksum = read_with_checksum(loader.get_suite_directory(DEFAULT_SUITE) / loader.WEIGHTS_FILE, weights.buffer.data)
    assert (weights.compute_digest(), checksum.hex()) == (DEFAULT_SUITE.weights_sha256, DEFAULT_SUITE.weights_checksum)
