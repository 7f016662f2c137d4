"""The GPU as a `Backend`: its memory, and one CUDA graph for each padded batch size."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
from torch import Tensor

from shadowpost.common.errors import UnavailableError
from shadowpost.engine.model.batch import FIELD_COUNT, Batch
from shadowpost.engine.model.distribution import BIAS_ENTRY, MAX_BIAS_ENTRIES, TokenDistribution, TokenSpan
from shadowpost.engine.model.errors import DeviceMismatchError
from shadowpost.engine.model.fixed_point import HEAD_DIM, MAX_POSITIONS
from shadowpost.engine.model.gpu import MIN_CAPABILITY_MAJOR
from shadowpost.engine.model.gpu.distribution_kernels import RESULT_WIDTH
from shadowpost.engine.model.gpu.operations import DistributionBuffers, GpuMatrix, TritonOperations
from shadowpost.engine.model.weights import ModelConfig

PDL_CAPABILITY = (9, 0)
MAX_CACHE_SLOTS = 65536
MEMORY_BYTES_PER_SLOT = 1 << 17  # so that the suite's cache takes under a third of a small GPU's memory
# The bytes that one row can need in `Batch.fields`, `Batch.slot_mapping` and `Batch.bias_entries`.
ROW_BYTES = 8 * FIELD_COUNT, 4 * MAX_POSITIONS, 2 * MAX_BIAS_ENTRIES * BIAS_ENTRY.size


@contextmanager
def _convert_cuda_errors() -> Iterator[None]:
    """Most CUDA errors make every later call fail too, so the engine must leave the GPU, as after a mismatch."""
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise DeviceMismatchError(f"The GPU failed: {cause}") from error


class TritonBackend(TritonOperations):
    """Serves one `LlamaModel`: its graphs hold the addresses of that model's weights and cache."""

    validation_interval_words = 64
    batch_sizes: Sequence[int] = (8, 16, 32, *range(64, TritonOperations.max_batch_tokens + 1, 64))
    needs_verification = True

    def __init__(self, device: torch.device, name: str, slot_count: int, uses_pdl: bool = False) -> None:
        super().__init__(device, uses_pdl)
        self.name, self.cache_slot_count = name, slot_count
        self._is_cuda = device.type == "cuda"
        self._host_inputs = torch.zeros(
            self.max_batch_tokens * sum(ROW_BYTES), dtype=torch.uint8, pin_memory=self._is_cuda
        )
        self._inputs = torch.zeros_like(self._host_inputs, device=device)
        self._host_results = torch.zeros(
            self.max_batch_tokens, RESULT_WIDTH.value, dtype=torch.int64, pin_memory=self._is_cuda
        )
        self.recorded_steps: dict[int, Callable[[], DistributionBuffers]] = {}
        self._unerased_row_count = 0  # the largest step since the last erasure
        self._exp: np.ndarray | None = None

    @classmethod
    def open_cuda(cls) -> Self:
        """Return the current CUDA device, or raise `UnavailableError`."""
        if not torch.cuda.is_available():
            raise UnavailableError(
                "PyTorch finds no CUDA device.", "Check the driver, and that PyTorch is a CUDA build."
            )
        properties = torch.cuda.get_device_properties(torch.cuda.current_device())
        capability = properties.major, properties.minor
        if properties.major < MIN_CAPABILITY_MAJOR:
            raise UnavailableError(
                f"{properties.name} has compute capability {properties.major}.{properties.minor}, and 8.0 is required."
            )
        slot_count = min(MAX_CACHE_SLOTS, properties.total_memory // MEMORY_BYTES_PER_SLOT)
        return cls(torch.device("cuda"), properties.name, slot_count, uses_pdl=capability >= PDL_CAPABILITY)

    def upload_array(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self.torch_device)

    def upload_matrix(self, blocks: np.ndarray, weight_scales: np.ndarray) -> GpuMatrix:
        return GpuMatrix(
            self.upload_array(blocks).transpose(1, 2).reshape(len(weight_scales), -1), self.upload_array(weight_scales)
        )

    def allocate_cache(self, config: ModelConfig) -> Tensor:
        # two planes for each head
        dimensions = config.layer_count, 2, config.kv_head_count, self.cache_slot_count, 2 * HEAD_DIM
        return torch.zeros(dimensions, dtype=torch.int8, device=self.torch_device)

    @_convert_cuda_errors()
    def erase_slots(self, cache: Tensor, slots: np.ndarray) -> None:
        """Nothing here waits for the GPU, which another process may be using."""
        indices = torch.from_numpy(slots.astype(np.int64)).to(self.torch_device, non_blocking=True)
        cache.view(torch.int64).index_fill_(3, indices, 0)
        if row_count := self._unerased_row_count:
            for buffer in self.buffers.values():
                buffer[:row_count].zero_()
            self._inputs[: row_count * sum(ROW_BYTES)].zero_()
            self._host_inputs.numpy()[: row_count * sum(ROW_BYTES)] = 0
            self._host_results.numpy()[:row_count] = 0
            self._unerased_row_count = 0

    @_convert_cuda_errors()
    def run_batch(
        self, forward: Callable[[Batch], DistributionBuffers], batch: Batch
    ) -> list[TokenDistribution | TokenSpan]:
        row_count = self.batch_sizes[bisect.bisect_left(self.batch_sizes, len(batch.fields))]
        self._unerased_row_count = max(self._unerased_row_count, row_count)
        self._stage_batch(batch, row_count)
        if row_count not in self.recorded_steps:
            self.recorded_steps[row_count] = self._record_step(forward, row_count)
        distributions = self.recorded_steps[row_count]()
        results = self._host_results.numpy()
        spans = results[batch.distribution_count : batch.distribution_count + batch.span_count, :-1].tolist()
        return [
            *self._build_distributions(distributions, results[: batch.distribution_count, -1]),
            *map(TokenSpan._make, spans),
        ]

    def _stage_batch(self, batch: Batch, row_count: int) -> None:
        """Copy `batch` to the pinned buffer. A padding row is all zeros, so it touches only the scratch slot."""
        staging, start = self._host_inputs.numpy(), 0
        for values, row_bytes in zip(batch[:3], ROW_BYTES, strict=True):
            staging[start : start + values.nbytes] = values.reshape(-1).view(np.uint8)
            staging[start + len(batch.fields) * row_bytes : start + row_count * row_bytes] = 0
            start += row_count * row_bytes

    def _record_step(
        self, forward: Callable[[Batch], DistributionBuffers], row_count: int
    ) -> Callable[[], DistributionBuffers]:
        """Return a function that uploads the staged batch, runs `forward`, and waits for its results."""
        inputs = self._inputs[: row_count * sum(ROW_BYTES)]
        fields, slots, entries = inputs.tensor_split([row_count * ROW_BYTES[0], row_count * sum(ROW_BYTES[:2])])
        batch = Batch(
            fields.view(torch.int64).view(row_count, -1), slots.view(torch.int32), entries.view(torch.int32), 0, 0
        )

        def launch_step() -> DistributionBuffers:
            inputs.copy_(self._host_inputs[: len(inputs)], non_blocking=True)
            distributions = forward(batch)
            self._host_results[:row_count].copy_(distributions.results, non_blocking=True)
            return distributions

        if not self._is_cuda:
            return launch_step
        distributions = launch_step()  # compiles the kernels and allocates the buffers, which a graph cannot record
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            launch_step()

        def replay_step() -> DistributionBuffers:
            graph.replay()
            stream.synchronize()
            return distributions

        return replay_step

    def _build_distributions(
        self, distributions: DistributionBuffers, kept_level_counts: np.ndarray
    ) -> list[TokenDistribution]:
        if not len(kept_level_counts):
            return []
        if self._exp is None:
            self._exp = distributions.exp.cpu().numpy()
        results = []
        all_levels = distributions.levels[: len(kept_level_counts)].cpu().numpy()
        for levels, kept_count in zip(all_levels, kept_level_counts.tolist(), strict=True):
            tokens = np.flatnonzero(levels < kept_count)
            results.append(TokenDistribution.from_weights(tokens, self._exp[levels[tokens]]))
        return results
