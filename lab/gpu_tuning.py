"""Times candidate tiles on this GPU, for engine/model/gpu/tiles.py: `python -m lab.gpu_tuning [OPERATION...]`.

Each candidate is timed inside a whole step of a shortened model, and must give the same spans as the current tile.
"""

import math
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np
from triton.runtime.errors import OutOfResources

from shadowpost.engine.model import device_check
from shadowpost.engine.model.gpu.device import TritonBackend
from shadowpost.engine.model.gpu.tiles import PRODUCT_TILES, ROW_TILES, ProductTile, RowTile, select_tile
from shadowpost.engine.model.llama import LlamaModel
from shadowpost.engine.model.synthetic import MODEL_CONFIG, build_synthetic_weights

LAYER_COUNT = 8  # their weights exceed the L2 cache, as the whole model's do
SMALL_ROW_COUNTS, LARGE_ROW_COUNTS = (8, 16, 32, 64), (64, 128, 256, 384, 512)
REPEAT_COUNT, SHOWN_COUNT = 12, 5
TILE_TABLES: dict[str, dict[int, Any]] = {**PRODUCT_TILES, **ROW_TILES}

Candidate = tuple[str, ProductTile | RowTile, tuple[int, ...]]  # an operation, its tile, and the row counts to time


def generate_candidates(operation: str) -> Iterator[Candidate]:
    all_row_counts = tuple(sorted({*SMALL_ROW_COUNTS, *LARGE_ROW_COUNTS}))
    if operation == "attention":
        for (warps, block), prefetch in product([(4, 64), (4, 128), (8, 128), (4, 256), (8, 256), (16, 256)], (0, 1)):
            yield operation, RowTile(warps, block, bool(prefetch)), all_row_counts
    elif operation in ROW_TILES:
        yield from ((operation, RowTile(warps), all_row_counts) for warps in (2, 4, 8, 16, 32))
    else:
        narrow = [(16, 256, 4, 4, 2), (16, 256, 4, 4, 3), (16, 128, 8, 8, 2), (16, 128, 4, 4, 4), (32, 256, 4, 8, 2)]
        narrow += [(16, 512, 1, 2, 3), (32, 512, 1, 4, 3), (64, 256, 1, 4, 4), (64, 512, 1, 4, 2), (64, 128, 1, 4, 5)]
        for (outputs, *rest), rows in product(narrow, (4, 8, 16)):
            row_counts = tuple(count for count in (*SMALL_ROW_COUNTS, 128) if rows <= count <= 8 * rows)
            yield operation, ProductTile(outputs, rows, *rest), row_counts  # type: ignore[arg-type]
        wide = [(64, 16, 4), (64, 32, 4), (64, 64, 4), (64, 64, 8), (128, 32, 8), (128, 64, 8)]
        for (outputs, rows, warps), (inputs, stages), prefetch in product(wide, [(64, 5), (128, 3), (128, 4)], (0, 1)):
            if outputs == 64 or operation in ("gate", "logits"):
                yield operation, ProductTile(outputs, rows, inputs, 1, warps, stages, bool(prefetch)), LARGE_ROW_COUNTS


@cache
def get_model(layer_count: int) -> LlamaModel:
    weights = build_synthetic_weights(replace(MODEL_CONFIG, layer_count=layer_count))
    return LlamaModel(weights, TritonBackend.open_cuda(), np.zeros(MODEL_CONFIG.vocab_size))


def time_step(model: LlamaModel, row_count: int) -> tuple[float, object]:
    """Record the step's graph anew. Return its shortest time without the host's work, and its spans."""
    device = model.backend
    assert isinstance(device, TritonBackend)
    device.recorded_steps.clear()
    spans, durations = device_check.prepare_step(model, row_count)(), []
    for _ in range(REPEAT_COUNT):
        start = time.perf_counter()
        device.recorded_steps[row_count]()
        durations.append(time.perf_counter() - start)
    return min(durations), spans


def time_candidate(model: LlamaModel, operation: str, tile: object, row_count: int) -> tuple[float, object]:
    with patch.dict(TILE_TABLES[operation], {TritonBackend.max_batch_tokens: tile}, clear=True):
        try:
            return time_step(model, row_count)
        except OutOfResources:
            return math.inf, None


def compile_candidate(candidate: Candidate) -> None:
    """Fill Triton's cache on disk."""
    operation, tile, row_counts = candidate
    time_candidate(get_model(1), operation, tile, row_counts[-1])


def main() -> None:
    candidates = [
        candidate for operation in sys.argv[1:] or TILE_TABLES for candidate in generate_candidates(operation)
    ]
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn")) as executor:
        list(executor.map(compile_candidate, candidates))
    device_check.fill_contexts(model := get_model(LAYER_COUNT))
    for row_count in sorted({count for _, _, row_counts in candidates for count in row_counts}):
        current_seconds, expected_spans = time_step(model, row_count)
        print(f"{row_count} rows: {1e6 * current_seconds:.0f} us for {LAYER_COUNT} layers")
        for operation in sys.argv[1:] or TILE_TABLES:
            timings = []
            for tile in (tile for name, tile, counts in candidates if name == operation and row_count in counts):
                seconds, spans = time_candidate(model, operation, tile, row_count)
                if spans and spans != expected_spans:
                    print(f"  {operation}: {tile} GIVES OTHER SPANS")
                timings.append((1e6 * (seconds - current_seconds), tuple(map(int, tile))))
            best = ", ".join(f"{tile} {change:+.0f}" for change, tile in sorted(timings)[:SHOWN_COUNT])
            print(
                f"  {operation}, now {tuple(map(int, select_tile(TILE_TABLES[operation], row_count)))}: {best}",
                flush=True,
            )


if __name__ == "__main__":
    main()
