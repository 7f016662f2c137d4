"""What an engine needs to load a model and to test a device against it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from shadowpost.core.suites import SuiteSpec
from shadowpost.engine.model import loader
from shadowpost.engine.model.self_test import SelfTestDigests
from shadowpost.engine.model.weights import Weights


class ModelSource(NamedTuple):
    """It can be pickled, so that worker processes load the same model."""

    load: Callable[[], tuple[Weights, str]]  # returns the weights and the tokenizer's definition
    digests: SelfTestDigests
    prompt_directory: Path | None  # of the CPU's `PrefixCache`


def get_suite_source(suite: SuiteSpec) -> ModelSource:
    digests = SelfTestDigests(suite.short_self_test_digest, suite.full_self_test_digest)
    return ModelSource(partial(loader.load_model, suite), digests, loader.get_suite_directory(suite))
