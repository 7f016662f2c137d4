"""`make trials` passes on the real sharing, and fails on one that is broken."""

import random
from functools import partial
from unittest.mock import Mock

import pytest

from lab import trials
from shadowpost.common.errors import InconsistentSharesError, InputError
from shadowpost.core import sharing
from shadowpost.core.schemes import Scheme


@pytest.fixture
def rng(monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(sharing, "split_payload", partial(sharing.split_payload, _random=rng.randbytes))
    return rng


@pytest.mark.parametrize("scheme", [Scheme.COMPACT, Scheme.GTSS])
def test_mutation_trial_gives_right_secret_or_error(rng, scheme):
    assert {trials._run_mutation_trial(scheme, rng) for _ in range(100)} == {True, False}


@pytest.mark.parametrize(
    ("combine", "expected_message"),
    [
        (Mock(return_value=(b"other", ())), "The wrong secret was recovered"),
        (Mock(side_effect=InconsistentSharesError("No.")), "The secret was not recovered"),
        (Mock(side_effect=InputError("A share does not fit.")), "does not fit"),
    ],
)
def test_mutation_trials_raise_on_wrong_or_lost_secret(rng, monkeypatch, combine, expected_message):
    monkeypatch.setattr(trials, "combine_shares", combine)
    with pytest.raises((RuntimeError, InputError), match=expected_message):
        trials.run_mutation_trials(100, Scheme.COMPACT, rng)
