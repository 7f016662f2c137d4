"""Small models with seeded weights, and helpers that feed them."""

import numpy as np

from shadowpost.engine.model import devices
from shadowpost.engine.model.batch import OutputType, build_token_input, pack_slot_mapping
from shadowpost.engine.model.distribution import LogitBias, SamplingParams
from shadowpost.engine.model.llama import LlamaModel
from shadowpost.engine.model.weights import ModelConfig, generate_random_weights

MODEL_CONFIG = ModelConfig(
    layer_count=2, head_count=6, kv_head_count=2, intermediate_size=256, vocab_size=512, rope_theta=100_000
)
WEIGHTS = generate_random_weights(MODEL_CONFIG)


def build_model(weights=WEIGHTS, backend=None):
    return LlamaModel(weights, backend or devices.create_cpu_backend(), np.arange(weights.config.vocab_size) % 8)


def compute_distributions(model, tokens, slots, start=0, step_size=None):
    """Feed tokens[start:], and return the whole unbiased distribution after each, as lists."""
    slot_mapping, sampling = pack_slot_mapping(slots), SamplingParams(256, 1024)
    inputs = [
        build_token_input(tokens[i], i, slot_mapping, sampling, LogitBias(), OutputType.DISTRIBUTION)
        for i in range(start, len(tokens))
    ]
    return [
        (distribution.tokens.tolist(), distribution.cumulative_weights.tolist())
        for distribution in model.run_steps(inputs, step_size)
    ]
