"""Every formula of the exact model, once. All of it is frozen by the suite.

Each function takes integers. The CPU compiles it into loops over 64-bit scalars, and Triton into GPU kernels
over int64 tensors. The devices add only sums and maxima, whose order cannot matter. "Q16" means a count of 2**-16.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

Int = Any  # an int64, or a tensor of them

HEAD_DIM = 64
MAX_POSITIONS = 512
MAX_ACTIVATION = 8191
MAX_KEY = 5792  # HEAD_DIM of its squares fit 31 bits
MAX_VALUE = 32767
MAX_RESIDUAL = 1 << 32
EPSILON = 10  # Q20
EXP_TABLE_SIZE = 5376  # steps of 1/256 nat below a maximum; the last is 21 nats down, where exp is 2**-30
SIGMOID_RANGE = 4096  # steps of 1/256 on either side of zero
BANNED_BIAS = -32768  # the bias of a token that may not come next
MASKED_SCORE = -(1 << 40)  # a score below every real one


def build_lookup_tables(rope_theta: int) -> dict[str, np.ndarray]:
    """Compute the tables in floating point. They are stored with the weights, so that the digest covers them."""
    frequencies = [rope_theta ** (-i / HEAD_DIM) for i in range(0, HEAD_DIM, 2)]
    tables = {
        "exp": [round(2**30 * math.exp(-exp_index / 256)) for exp_index in range(EXP_TABLE_SIZE)],
        "sigmoid": [round(2**16 / (1 + math.exp(-index / 256))) for index in range(-SIGMOID_RANGE, SIGMOID_RANGE + 1)],
        "cos": [
            [round(2**14 * math.cos(position * frequency)) for frequency in frequencies]
            for position in range(MAX_POSITIONS)
        ],
        "sin": [
            [round(2**14 * math.sin(position * frequency)) for frequency in frequencies]
            for position in range(MAX_POSITIONS)
        ],
    }
    return {name: np.array(values, np.int32) for name, values in tables.items()}


@register_jitable
def clip(x: Int, low: int, high: int) -> Int:
    return min(max(x, low), high)


@register_jitable
def estimate_sqrt(n: Int) -> Int:
    return int(math.sqrt(n))


@register_jitable
def round_shift(x: Int, bits: int) -> Int:
    """Return x / 2**bits, rounded half up."""
    return (x + (1 << (bits - 1))) >> bits


@register_jitable
def integer_sqrt(n: Int) -> Int:
    """Return the floor of the square root. The floating-point estimate is within one of it."""
    estimate = estimate_sqrt(n)
    return estimate - 1 + (estimate * estimate <= n) + ((estimate + 1) * (estimate + 1) <= n)


@register_jitable
def dequantize_embedding(weight: Int, weight_scale: Int) -> Int:
    """Return an int8 `weight` times its row's Q24 `weight_scale`, as Q16."""
    return round_shift(weight * weight_scale, 8)


@register_jitable
def compute_scale(max_abs: Int) -> Int:
    """Return the quantisation scale of a row whose largest magnitude is `max_abs`. Both are Q28."""
    return max_abs // MAX_ACTIVATION + 1


@register_jitable
def invert_scale(scale: Int) -> Int:
    return (1 << 48) // scale


@register_jitable
def quantize_activation(x: Int, inverse: Int) -> Int:
    return round_shift(x * inverse, 48)


@register_jitable
def rescale_sum(total: Int, weight_scale: Int, scale: Int) -> Int:
    """Convert `total`, a sum of products of activations and weights, to Q16."""
    return round_shift(round_shift(total * weight_scale, 20) * scale, 16)


@register_jitable
def add_residual(residual: Int, delta: Int) -> Int:
    return clip(residual + delta, -MAX_RESIDUAL, MAX_RESIDUAL)


@register_jitable
def square_residual(residual: Int) -> Int:
    """Return the square of a Q16 `residual`, as Q20."""
    return round_shift(residual, 6) * round_shift(residual, 6)


@register_jitable
def apply_rms_norm(scale: Int, square_sum: Int, width: int) -> Int:
    """Return the row's normalised `scale`. RMS normalisation divides a row by one number, so its values are kept."""
    return (scale << 14) // integer_sqrt((square_sum // width + EPSILON) << 8)


@register_jitable
def apply_rope(x: Int, other: Int, cos: Int, sin: Int) -> Int:
    """Rotate one coordinate of a query or key by its position, from Q16 to Q7."""
    return clip(round_shift(x * cos + other * sin, 23), -MAX_KEY, MAX_KEY)


@register_jitable
def quantize_value(x: Int) -> Int:
    """Convert an attention value from Q16 to Q10."""
    return clip(round_shift(x, 6), -MAX_VALUE, MAX_VALUE)


@register_jitable
def get_attention_exp_index(max_score: Int, score: Int) -> Int:
    """Return the index into the exp table. Scores are Q14, and not yet divided by the square root of HEAD_DIM."""
    return clip(round_shift(max_score - score, 9), 0, EXP_TABLE_SIZE - 1)


@register_jitable
def invert_attention_sum(total: Int) -> Int:
    return (MAX_VALUE << 40) // total


@register_jitable
def normalize_attention_weight(weight: Int, inverse: Int) -> Int:
    """Return the attention probability, as Q15."""
    return round_shift(weight * inverse, 40)


@register_jitable
def rescale_attention(total: Int) -> Int:
    """Convert `total`, a sum of probabilities times values, to Q28."""
    return total << 3


@register_jitable
def get_sigmoid_index(gate: Int) -> Int:
    return clip(round_shift(gate, 8), -SIGMOID_RANGE, SIGMOID_RANGE) + SIGMOID_RANGE


@register_jitable
def apply_swiglu(gate: Int, sigmoid: Int, up: Int) -> Int:
    """Apply SwiGLU, from Q16 to Q28."""
    return round_shift(round_shift(gate * sigmoid, 16) * up, 4)


@register_jitable
def is_allowed(allowed_classes: Int, token_class: Int) -> Int:
    return (allowed_classes >> token_class & 1) == 1


@register_jitable
def add_bias(logit: Int, bias: Int) -> Int:
    """Return the sum of a Q16 `logit` and its Q8 `bias`, as Q8."""
    return round_shift(logit, 8) + bias + (bias == BANNED_BIAS) * MASKED_SCORE


@register_jitable
def get_token_exp_index(max_score: Int, score: Int, inverse_temperature: Int) -> Int:
    """Return the index into the exp table. The scores and `inverse_temperature` are Q8."""
    return clip(round_shift((max_score - score) * inverse_temperature, 8), 0, EXP_TABLE_SIZE - 1)


@register_jitable
def is_within_top_p(mass_above: Int, total: Int, top_p: Int) -> Int:
    """Return whether the tokens of one exp index are kept, given the weight of all lower indices. `top_p` is Q10."""
    return (mass_above << 10) < total * top_p
