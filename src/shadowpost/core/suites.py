"""Suites. A suite fixes the model and the sampling that a shadow's writer and reader must agree on, bit for bit."""

from dataclasses import dataclass
from typing import NamedTuple


class ModelDimensions(NamedTuple):
    layer_count: int
    head_count: int
    kv_head_count: int
    intermediate_size: int
    vocab_size: int
    rope_theta: int


@dataclass(frozen=True)
class SuiteSpec:
    """No value of a released suite may change: its shadows would no longer decode."""

    id: str  # in key files, HTTP requests and each share's seal context
    repository: str  # on Hugging Face
    revision: str
    dimensions: ModelDimensions
    tokenizer_sha256: str  # of the published tokenizer.json
    safetensors_sha256: str  # of the published model.safetensors
    weights_sha256: str  # of the quantised weights
    weights_checksum: str  # of the same bytes; fast enough to verify at each start
    short_self_test_digest: str
    full_self_test_digest: str
    inverse_temperature: int  # in the fixed-point units of the engine's `SamplingParams`, as is `top_p`
    top_p: int


DEFAULT_SUITE = SuiteSpec(
    id="smollm2-360m/1",
    repository="HuggingFaceTB/SmolLM2-360M",
    revision="f8027fd0eaeea54caa13c31d31b9fdc459c38b49",
    dimensions=ModelDimensions(
        layer_count=32, head_count=15, kv_head_count=5, intermediate_size=2560, vocab_size=49152, rope_theta=100_000
    ),
    tokenizer_sha256="9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
    safetensors_sha256="7aaff6661428bed033abba9522bec81938678642cca3181fe752b6ca9e1e540f",
    weights_sha256="8012f949fe2d34e8a766063381a1be72485421848dd4305e8101d454f55ebd90",
    weights_checksum="953d9187223e3ddc438249ce62427b8f",
    short_self_test_digest="a5fc2c6e60019bcf7a1b143b2592db797b230ca509624ac2ec8daa6a7d3eb735",
    full_self_test_digest="2a804a164e2d15dffb3471cbffee223a55dc8085c1c434c2905deaac75490712",
    inverse_temperature=253,
    top_p=962,
)
SUITES = {suite.id: suite for suite in (DEFAULT_SUITE,)}
