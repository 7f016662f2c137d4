"""The quantised model: named integer arrays in one buffer, so that one digest covers them."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from shadowpost.engine.model.fixed_point import HEAD_DIM, MAX_ACTIVATION, build_lookup_tables

LANES = 16  # a matrix is stored as [block of LANES outputs, pair of inputs, output, 2], the order a CPU reads it in
MAX_WEIGHT = 127
CHUNK_ROWS = 1024  # quantised at a time, to bound memory

TensorReader = Callable[[str, int, int], np.ndarray]
"""Returns rows start..stop of a tensor, by its name in the published model, as Q24 integers."""


@dataclass(frozen=True)
class ModelConfig:
    layer_count: int
    head_count: int
    kv_head_count: int
    intermediate_size: int
    vocab_size: int
    rope_theta: int

    @property
    def hidden_size(self) -> int:
        return self.head_count * HEAD_DIM

    def iter_matrices(self) -> Iterator[tuple[str, int, dict[str, int]]]:
        """Yield each matrix's name, its input count, and the row count of each published tensor stacked in it."""
        width, kv = self.hidden_size, self.kv_head_count * HEAD_DIM
        yield "embedding", width, {"model.embed_tokens": self.vocab_size}
        for i in range(self.layer_count):
            attention, mlp = f"model.layers.{i}.self_attn", f"model.layers.{i}.mlp"
            yield f"{i}.qkv", width, {f"{attention}.{x}_proj": width if x == "q" else kv for x in "qkv"}
            yield f"{i}.out", width, {f"{attention}.o_proj": width}
            yield f"{i}.gate_up", width, {f"{mlp}.{x}_proj": self.intermediate_size for x in ("gate", "up")}
            yield f"{i}.down", self.intermediate_size, {f"{mlp}.down_proj": width}

    def iter_norm_weights(self) -> Iterator[tuple[str, str]]:
        yield "final_gain", "model.norm"
        for i in range(self.layer_count):
            yield f"{i}.attention_gain", f"model.layers.{i}.input_layernorm"
            yield f"{i}.mlp_gain", f"model.layers.{i}.post_attention_layernorm"


class Weights:
    def __init__(self, config: ModelConfig) -> None:
        """Allocate zeros and the lookup tables. Then call `quantize_tensors`, or read a file into `buffer`."""
        self.config = config
        lookup_tables = build_lookup_tables(config.rope_theta)
        layout: dict[str, tuple[str, tuple[int, ...]]] = {}
        for name, input_count, parts in config.iter_matrices():
            layout[name] = "i1", (sum(parts.values()) // LANES, input_count // 2, LANES, 2)
            layout[f"{name}.steps"] = "<i4", (sum(parts.values()),)
        layout |= {name: ("<i4", (config.hidden_size,)) for name, _ in config.iter_norm_weights()}
        layout |= {name: ("<i4", table.shape) for name, table in lookup_tables.items()}
        ends = np.cumsum([np.dtype(dtype).itemsize * math.prod(dims) for dtype, dims in layout.values()])
        self.buffer = np.zeros(ends[-1], np.uint8)
        pieces = zip(layout.items(), np.split(self.buffer, ends[:-1]), strict=True)
        self.arrays = {name: piece.view(dtype).reshape(dims) for (name, (dtype, dims)), piece in pieces}
        for name, table in lookup_tables.items():
            self.arrays[name][...] = table

    def compute_digest(self) -> str:
        return hashlib.sha256(self.buffer.data).hexdigest()

    def quantize_tensors(self, read_rows: TensorReader) -> None:
        """Store int8 weights with one Q24 scale for each row, and Q12 norm weights."""
        for name, _, parts in self.config.iter_matrices():
            row = 0
            for part, rows in parts.items():
                for start in range(0, rows, CHUNK_ROWS):
                    chunk = read_rows(f"{part}.weight", start, min(start + CHUNK_ROWS, rows))
                    self._store_chunk(name, row, chunk)
                    row += len(chunk)
        for name, part in self.config.iter_norm_weights():
            self.arrays[name][:] = (read_rows(f"{part}.weight", 0, self.config.hidden_size) + (1 << 11)) >> 12

    def _store_chunk(self, name: str, row: int, chunk: np.ndarray) -> None:
        scales = np.abs(chunk).max(1, keepdims=True) // MAX_WEIGHT + 1
        values = ((chunk + scales // 2) // scales).astype(np.int8)
        if np.abs(values).sum(1).max() * MAX_ACTIVATION >= 2**31:
            raise OverflowError(f"The sums of matrix {name} may overflow 32 bits.")
        self.arrays[f"{name}.steps"][row : row + len(chunk)] = scales[:, 0]
        blocks = values.reshape(-1, LANES, chunk.shape[1] // 2, 2).transpose(0, 2, 1, 3)
        self.arrays[name][row // LANES :][: len(blocks)] = blocks


def generate_random_weights(config: ModelConfig) -> Weights:
    """Return seeded weights that are the same on every machine, to test and time a device without the real ones."""
    rng = np.random.PCG64(0)  # unlike a Generator's, its stream is stable across versions

    def read_rows(name: str, start: int, stop: int) -> np.ndarray:
        width = config.intermediate_size if "down" in name else config.hidden_size
        dims = (stop - start,) if "norm" in name else (stop - start, width)
        noise = rng.random_raw(math.prod(dims) // 4).astype("<u8").view("<i2").reshape(dims).astype(np.int32)
        return (1 << 24) + noise * 256 if "norm" in name else noise * 48

    weights = Weights(config)
    weights.quantize_tensors(read_rows)
    return weights
