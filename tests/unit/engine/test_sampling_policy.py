"""The incremental sparse bias, against the table in docs/suite.md."""

import random

import numpy as np
import pytest

from shadowpost import bags
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.model.sampling_policy import TopicPolicy
from shadowpost.engine.model.tokenizer import SPACE_MARKER, TokenKind, TokenVocabulary


@pytest.fixture(scope="module")
def tokenizer(tokenizer_definition):
    return TokenVocabulary(tokenizer_definition)


def compute_specified_bias(tokenizer, boosted_tokens, history, token):
    if tokenizer.kinds[token] is TokenKind.SENTENCE_END:
        stops = [
            index for index, earlier in enumerate(history, 1) if tokenizer.kinds[earlier] is TokenKind.SENTENCE_END
        ]
        return min(32 * max(len(history) - max(stops, default=0) - 8, 0), 1024)
    if token in history:
        piece = tokenizer.pieces[token]
        return -256 if piece[0] == SPACE_MARKER and len(piece) >= 5 else 0
    if token in boosted_tokens:
        return 512 if len(boosted_tokens.intersection(history)) < 2 else 256
    return 0


@pytest.mark.parametrize("seed", range(6))
def test_advance_bias_matches_the_specification(tokenizer, seed):
    rng, bag = random.Random(seed), bags.load_shipped_bags()[seed]
    policy = TopicPolicy(DEFAULT_SUITE, tokenizer, bag)
    boosted_tokens = {tokenizer.ids[SPACE_MARKER + word] for word in bag.words if SPACE_MARKER + word in tokenizer.ids}
    tokens = [*sorted(boosted_tokens)[:12], *rng.sample(range(49152), 50), tokenizer.ids["."]]
    bias, history = policy.initial_bias, []
    for token in rng.choices(tokens, k=176):
        expected = [compute_specified_bias(tokenizer, boosted_tokens, history, each) for each in tokens]
        assert bias.get_values(np.array(tokens)).tolist() == expected
        bias, history = policy.advance_bias(bias, token), [*history, token]
