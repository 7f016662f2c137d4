"""The model's operations as kernel launches. They allocate only in their first run, so a graph can record them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from shadowpost.engine.model.batch import Batch
from shadowpost.engine.model.fixed_point import EXP_TABLE_SIZE, HEAD_DIM
from shadowpost.engine.model.gpu import attention_kernel, distribution_kernels, linear_kernels
from shadowpost.engine.model.gpu.tiles import PRODUCT_TILES, ROW_TILES, select_tile
from shadowpost.engine.model.llama import QuantizedRows

MAX_CHUNK_TOKENS = 2048
MIN_GROUP_BLOCK = 4  # two planes of this many heads fill the narrowest tensor core product


class GpuMatrix(NamedTuple):
    weights: Tensor  # int8 [output, input]
    scales: Tensor


class DistributionBuffers(NamedTuple):
    levels: Tensor  # int16 [row, token]
    results: Tensor  # int64 [row, RESULT_WIDTH]
    exp: Tensor


class TritonOperations:
    """Every intermediate value lives in a named buffer with a row for each token of the largest step."""

    max_batch_tokens = 512

    def __init__(self, device: torch.device, uses_pdl: bool) -> None:
        self.torch_device, self._uses_pdl = device, uses_pdl
        self.buffers: dict[tuple[str, tuple[int, ...]], Tensor] = {}

    def embed_tokens(self, matrix: GpuMatrix, batch: Batch) -> Tensor:
        row_count, width = len(batch.fields), matrix.weights.shape[1]
        residual = self._get_buffer("residual", torch.int64, row_count, width)
        self.launch_kernel(
            linear_kernels.embed_tokens, (row_count,), *matrix, batch.fields, residual,
            WIDTH=width, BLOCK=triton.next_power_of_2(width),
        )  # fmt: skip
        return residual

    def apply_rms_norm(self, residual: Tensor, norm_weight: Tensor) -> QuantizedRows:
        return self._quantize_rows("normalise", residual, norm_weight)

    def apply_attention(
        self, rows: QuantizedRows, qkv: GpuMatrix, cache: Tensor, batch: Batch, cos: Tensor, sin: Tensor, exp: Tensor
    ) -> QuantizedRows:
        (row_count, _, width), (_, kv_heads, slot_count, _) = rows[0].shape, cache.shape
        heads, sizes = width // HEAD_DIM, {"KV_HEADS": kv_heads, "CACHE_CELLS": slot_count}
        queries = self._get_buffer("queries", torch.int8, row_count, 2, width)
        arguments = batch.fields, batch.slot_mapping, cos, sin, queries, cache
        self._launch_product(linear_kernels.project_heads, "heads", rows, qkv, *arguments, **sizes)
        attention_output = self._get_buffer("attended", torch.int64, row_count, width)
        tile = select_tile(ROW_TILES["attention"], row_count)
        self.launch_kernel(
            attention_kernel.attend_heads, (row_count, kv_heads), queries, cache, batch.fields, batch.slot_mapping, exp,
            attention_output, HEADS=heads, GROUP_BLOCK=max(triton.next_power_of_2(heads // kv_heads), MIN_GROUP_BLOCK),
            BLOCK=tile.block, PREFETCH=tile.prefetch, num_warps=tile.warps, **sizes,
        )  # fmt: skip
        return self._quantize_rows("quantise_heads", attention_output, None)

    def apply_swiglu(self, rows: QuantizedRows, gate_up: GpuMatrix, sigmoid: Tensor) -> QuantizedRows:
        swiglu_output = self._get_buffer("gated", torch.int64, len(rows[1]), len(gate_up.scales) // 2)
        self._launch_product(linear_kernels.project_gate, "gate", rows, gate_up, sigmoid, swiglu_output)
        return self._quantize_rows("quantise_gate", swiglu_output, None)

    def add_linear(self, residual: Tensor, rows: QuantizedRows, matrix: GpuMatrix) -> Tensor:
        operation = "out" if matrix.weights.shape[1] == residual.shape[1] else "down"
        self._launch_product(linear_kernels.add_product, operation, rows, matrix, residual)
        return residual

    def compute_distributions(
        self, rows: QuantizedRows, matrix: GpuMatrix, batch: Batch, classes: Tensor, exp: Tensor
    ) -> DistributionBuffers:
        kernels, fields, row_count, token_count = distribution_kernels, batch.fields, len(batch.fields), len(classes)
        sizes = {"VOCABULARY": token_count, "CHUNK": math.gcd(token_count, MAX_CHUNK_TOKENS), "num_warps": 8}
        grid = row_count, token_count // sizes["CHUNK"]
        biases = self._get_buffer("biases", torch.int16, row_count, token_count)
        scores = self._get_buffer("scores", torch.int64, row_count, token_count)
        max_scores = self._get_buffer("max_scores", torch.int64, row_count)
        histograms = self._get_buffer("histograms", torch.int32, row_count, EXP_TABLE_SIZE)
        levels = self._get_buffer("levels", torch.int16, row_count, token_count)
        masses = self._get_buffer("chunk_masses", torch.int64, *grid)
        results = self._get_buffer("results", torch.int64, row_count, kernels.RESULT_WIDTH.value)
        launch = self.launch_kernel
        launch(
            kernels.expand_biases, grid, fields, batch.bias_entries, classes, biases, max_scores, histograms, **sizes
        )
        self._launch_product(linear_kernels.score_tokens, "logits", rows, matrix, biases, scores, max_scores)
        launch(kernels.count_levels, grid, scores, max_scores, biases, fields, levels, histograms, **sizes)
        launch(kernels.count_kept_levels, grid[:1], histograms, fields, exp, results, num_warps=16)
        launch(kernels.sum_chunks, grid, levels, results, exp, masses, **sizes)
        chunk_block = triton.next_power_of_2(grid[1])
        launch(kernels.find_spans, grid[:1], levels, results, exp, masses, fields, CHUNK_BLOCK=chunk_block, **sizes)
        return DistributionBuffers(levels, results, exp)

    def launch_kernel(self, kernel: Any, grid: Sequence[int], *arguments: Tensor | None, **options: Any) -> None:
        kernel[tuple(grid)](*arguments, PDL=self._uses_pdl, launch_pdl=self._uses_pdl, **options)

    def _get_buffer(self, name: str, dtype: torch.dtype, row_count: int, *row_shape: int) -> Tensor:
        if (name, row_shape) not in self.buffers:
            dimensions = self.max_batch_tokens, *row_shape
            self.buffers[name, row_shape] = torch.zeros(dimensions, dtype=dtype, device=self.torch_device)
        return self.buffers[name, row_shape][:row_count]

    def _quantize_rows(self, operation: str, values: Tensor, norm_weight: Tensor | None) -> QuantizedRows:
        row_count, width = values.shape
        planes = self._get_buffer("planes", torch.int8, row_count, 2, width)
        scales, tile = self._get_buffer("units", torch.int64, row_count), select_tile(ROW_TILES[operation], row_count)
        self.launch_kernel(
            linear_kernels.quantize_rows, (row_count,), values, norm_weight, planes, scales,
            WIDTH=width, BLOCK=triton.next_power_of_2(width), num_warps=tile.warps,
        )  # fmt: skip
        return planes, scales

    def _launch_product(
        self, kernel: Any, operation: str, rows: QuantizedRows, matrix: GpuMatrix, *arguments: Tensor, **constants: int
    ) -> None:
        row_count, (output_count, input_count) = len(rows[1]), matrix.weights.shape
        tile = select_tile(PRODUCT_TILES[operation], row_count)
        tile_outputs = math.gcd(tile.outputs, output_count)
        self.launch_kernel(
            kernel, (row_count // tile.rows, output_count // tile_outputs), *rows, *matrix, *arguments,
            OUTPUTS=output_count, INPUTS=input_count,
            PREFETCH_LINES=tile.prefetch * triton.next_power_of_2(triton.cdiv(input_count, 128)),
            TILE_OUTPUTS=tile_outputs, TILE_ROWS=tile.rows, TILE_INPUTS=tile.inputs, SPLITS=tile.splits,
            num_warps=tile.warps, num_stages=tile.stages, **constants,
        )  # fmt: skip
