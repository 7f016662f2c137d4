"""The GPU's kernels against the CPU, bit for bit. Without a GPU they run in Triton's interpreter."""

from dataclasses import replace

import numpy as np
import pytest

from shadowpost.engine.model import devices, fixed_point, self_test
from shadowpost.engine.model.batch import build_token_input, pack_slot_mapping
from shadowpost.engine.model.distribution import LogitBias, SamplingParams, SpanQuery
from shadowpost.engine.model.weights import ModelConfig, generate_random_weights
from tests.unit.engine.models import build_model

pytest.importorskip("triton", reason="Triton is built for Linux only")
torch = pytest.importorskip("torch")

from shadowpost.engine.model.gpu.device import TritonBackend  # noqa: E402
from shadowpost.engine.model.gpu.primitives import IS_INTERPRETED  # noqa: E402
from shadowpost.engine.model.gpu.tiles import PRODUCT_TILES, ROW_TILES, select_tile  # noqa: E402

MODEL_CONFIG = ModelConfig(
    layer_count=1, head_count=6, kv_head_count=2, intermediate_size=192, vocab_size=768, rope_theta=100_000
)
needs_gpu = pytest.mark.skipif(IS_INTERPRETED, reason="needs a GPU")


def open_gpu():
    return TritonBackend(torch.device("cpu"), "interpreter", 1100) if IS_INTERPRETED else devices.create_cuda_backend()


def build_saturating_weights(config=MODEL_CONFIG):
    """Return weights whose large scales saturate the keys, values, residuals and both lookup tables."""
    weights = generate_random_weights(config)
    for name, _, _ in config.iter_matrices():
        weights.arrays[f"{name}.steps"] *= 43
    for name, _ in config.iter_norm_weights():
        weights.arrays[name] *= 4
    return weights


def build_zero_norm_weights():
    weights = generate_random_weights(MODEL_CONFIG)
    for name, _ in MODEL_CONFIG.iter_norm_weights():
        weights.arrays[name][:] = 0
    return weights


def convert_to_planes(cache):
    """Return a CPU cache in the GPU's layout."""
    keys, values = cache[:, 0], cache[:, 1]
    planes = np.concatenate([keys >> 7, keys & 127], -1), np.concatenate([values >> 8, (values & 255) - 128], -1)
    return np.stack(planes, 1).astype(np.int8)


def compare_probe_positions(weights, positions):
    """The CPU fills the whole context, which would take the interpreter minutes. The GPU repeats `positions`."""
    reference, model = build_model(weights), build_model(weights, open_gpu())
    outputs = self_test.SelfTestProbe(reference, fixed_point.MAX_POSITIONS).compute_outputs()
    slot_count = fixed_point.MAX_POSITIONS + 1
    model.kv_cache[:, :, :, :slot_count] = torch.from_numpy(convert_to_planes(reference.kv_cache[:, :, :, :slot_count]))
    actual = self_test.SelfTestProbe(model, fixed_point.MAX_POSITIONS).recompute_outputs(positions)
    assert actual == [outputs[position] for position in positions]
    return reference


def list_tile_limits():
    return sorted({limit for tiles in (PRODUCT_TILES | ROW_TILES).values() for limit in tiles})


def test_one_step_gives_the_cpu_outputs_and_cache():
    weights = generate_random_weights(MODEL_CONFIG)
    reference, model = build_model(weights), build_model(weights, open_gpu())
    assert (
        self_test.SelfTestProbe(model, 7).compute_outputs() == self_test.SelfTestProbe(reference, 7).compute_outputs()
    )
    assert (
        model.kv_cache[:, :, :, 1:20].cpu().numpy()[..., :7, :] == convert_to_planes(reference.kv_cache[:, :, :, 1:8])
    ).all()


@pytest.mark.parametrize("row_count", list_tile_limits())
def test_every_tile_gives_the_cpu_outputs_at_long_contexts(row_count, monkeypatch):
    if IS_INTERPRETED:  # its time grows with the rows, so these tiles get at most 4 rows
        for tiles in (PRODUCT_TILES | ROW_TILES).values():
            tile = select_tile(tiles, row_count)
            for limit in list(tiles):
                monkeypatch.setitem(
                    tiles, limit, tile._replace(rows=min(tile.rows, 4)) if hasattr(tile, "rows") else tile
                )
    compare_probe_positions(
        generate_random_weights(MODEL_CONFIG),
        np.linspace(0, 511, 8 if IS_INTERPRETED else row_count, dtype=int).tolist(),
    )


def test_saturating_weights_give_the_cpu_outputs():
    reference = compare_probe_positions(build_saturating_weights(), [0, 1, 2, 63, 127, 128, 255, 256, 300, 510, 511])
    assert abs(reference.kv_cache[:, 0]).max() == fixed_point.MAX_KEY
    assert (reference.kv_cache[:, 1].min(), reference.kv_cache[:, 1].max()) == (
        -fixed_point.MAX_VALUE,
        fixed_point.MAX_VALUE,
    )


def test_rows_of_zeros_give_the_cpu_outputs():
    compare_probe_positions(build_zero_norm_weights(), [0, 1, 2, 3, 4])


def test_queries_at_token_boundaries_give_the_cpu_spans():
    def build_inputs(requests):
        context, bias = pack_slot_mapping(np.array([1])), LogitBias(allowed_classes=0b1011)
        return [build_token_input(9, 0, context, SamplingParams(256, 900), bias, request) for request in requests]

    weights = generate_random_weights(MODEL_CONFIG)
    reference, model = build_model(weights), build_model(weights, open_gpu())
    width = 2**64 - 1
    (middle,) = reference.run_step(build_inputs([SpanQuery(0, width // 2, width)]))
    boundary = width * middle.start // middle.total
    offsets = 0, boundary - 1, boundary, width - 1
    inputs = build_inputs([*(SpanQuery(0, offset, width) for offset in offsets), SpanQuery(middle.token), SpanQuery(2)])
    expected = reference.run_step(inputs)
    assert expected[1].stop == expected[2].start
    assert expected[5].start == expected[5].stop
    assert model.run_step(inputs) == expected


def test_erase_slots_zeroes_the_cache_and_every_staging_buffer():
    model = build_model(generate_random_weights(MODEL_CONFIG), device := open_gpu())
    (probe := self_test.SelfTestProbe(model, 8)).compute_outputs()
    tensors = [model.kv_cache, *device.buffers.values(), device._host_inputs, device._inputs, device._host_results]
    assert all(tensor.any() for tensor in tensors)
    probe.erase_slots()
    assert not any(tensor.any() for tensor in tensors)


def test_every_batch_size_is_a_multiple_of_its_tiles_rows():
    for tiles in PRODUCT_TILES.values():
        assert [size for size in TritonBackend.batch_sizes if size % select_tile(tiles, size).rows] == []


@needs_gpu
@pytest.mark.parametrize("build_weights", [generate_random_weights, build_saturating_weights])
def test_a_gpu_passes_the_self_test_against_the_cpu(build_weights):
    weights = build_weights(replace(MODEL_CONFIG, layer_count=3))
    self_test.run_self_test(build_model(weights, open_gpu()), self_test.compute_digests(build_model(weights)))
