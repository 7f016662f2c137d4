"""A model of the suite's dimensions that needs no download, so that any machine can check and time the whole engine.

Its weights are seeded and its text is nonsense. The scales below make it spend about as many bits a token as the
suite's model, end sentences as often, and use a bag's words, so a split takes about as many tokens and steps.
"""

import json
import string
from collections.abc import Sequence
from itertools import chain, islice, product

import numpy as np

from shadowpost import bags
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.model.loader import get_model_config
from shadowpost.engine.model.self_test import SelfTestDigests
from shadowpost.engine.model.source import ModelSource
from shadowpost.engine.model.tokenizer import SPACE_MARKER
from shadowpost.engine.model.weights import ModelConfig, Weights

MODEL_CONFIG = get_model_config(DEFAULT_SUITE)
TOPIC_COUNT, WORDS_PER_TOPIC = 6, 130
WORD_COUNT = 2400  # a fixed number, so that a new bag changes no digest
CAPITALIZED_COUNT = 400
UNIT_NORM_WEIGHT = 1 << 12
# Q24 scales of the int8 weights. An embedding row's scale sets the spread of its token's logit.
MATRIX_SCALE, WORD_SCALE, PUNCTUATION_SCALE = 12_000, 27_600, 47_500
UNKNOWN_TOKEN, PUNCTUATION = "<unknown>", ".!?,"
DIGESTS = SelfTestDigests(
    short="a4294ec5fd564d08afa38cda191ac8ab111d6d85985205ce173df5ab8bd84c85",
    full="6e2f2bb9f489539df1d7006e77b196e4c743d764ce706514abbbb8084ee08307",
)


def get_synthetic_source() -> ModelSource:
    return ModelSource(build_synthetic_model, DIGESTS, None)


def get_synthetic_topics() -> Sequence[bags.Bag]:
    """Return the bags whose words the model has."""
    return bags.load_shipped_bags()[:TOPIC_COUNT]


def build_synthetic_model() -> tuple[Weights, str]:
    """Return the weights and the tokenizer's definition."""
    return build_synthetic_weights(MODEL_CONFIG), _build_tokenizer_definition()


def build_synthetic_weights(config: ModelConfig) -> Weights:
    """Return weights that are the same on every machine, for tokens in the order of the synthetic tokenizer."""
    weights, rng = Weights(config), np.random.PCG64(0)  # unlike a Generator's, its stream is stable across versions
    for name, _, _ in config.iter_matrices():
        blocks = weights.arrays[name]
        blocks[...] = rng.random_raw(blocks.size // 8).astype("<u8").view(np.int8).reshape(blocks.shape)
        weights.arrays[f"{name}.steps"][:] = MATRIX_SCALE
    token_scales = (
        [MATRIX_SCALE] + [PUNCTUATION_SCALE] * len(PUNCTUATION) + [WORD_SCALE] * (WORD_COUNT + CAPITALIZED_COUNT)
    )
    weights.arrays["embedding.steps"][: len(token_scales)] = token_scales
    for name, _ in config.iter_norm_weights():
        weights.arrays[name][:] = UNIT_NORM_WEIGHT
    return weights


def _build_tokenizer_definition() -> str:
    """Return a tokenizer with one token for each word: punctuation, likely words, and then improbable fillers.

    As in real text, most likely words are short and in no bag. A reader's work depends on both proportions.
    """
    bag_words = (word for bag in get_synthetic_topics() for word in bag.words[:WORDS_PER_TOPIC])
    short_words = map("".join, product("bcdfghjlmnpqrvwxz", repeat=3))
    words = list(dict.fromkeys(chain(bag_words, short_words)))[:WORD_COUNT]
    words += [word.capitalize() for word in words[-CAPITALIZED_COUNT:]]
    fillers = ("zq" + "".join(letters) for letters in product(string.ascii_lowercase, repeat=4))
    pieces = chain([UNKNOWN_TOKEN, *PUNCTUATION], (SPACE_MARKER + word for word in chain(words, fillers)))
    ids = {piece: index for index, piece in enumerate(islice(pieces, MODEL_CONFIG.vocab_size))}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    model = {"type": "WordLevel", "vocab": ids, "unk_token": UNKNOWN_TOKEN}
    return json.dumps({"version": "1.0", "pre_tokenizer": byte_level, "decoder": byte_level, "model": model})
