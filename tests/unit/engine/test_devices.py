"""Device selection, and the fallback from a GPU that computes wrong results. The CPU simulates the GPU."""

import asyncio
import logging
import subprocess
from unittest.mock import patch

import pytest

from lab import round_trip
from shadowpost import bags
from shadowpost.common.errors import UnavailableError
from shadowpost.core.packing import pack_secret
from shadowpost.core.schemes import Scheme
from shadowpost.core.sharing import split_payload
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.local_engine import LocalEngine
from shadowpost.engine.model import devices, self_test, synthetic
from shadowpost.engine.model.batch import POSITION
from shadowpost.engine.model.cpu import NumbaBackend
from shadowpost.engine.model.errors import DeviceMismatchError
from shadowpost.engine.model.fixed_point import MAX_POSITIONS
from shadowpost.engine.model.llama import LlamaModel
from shadowpost.engine.model.source import get_suite_source
from shadowpost.engine.model.tokenizer import TokenVocabulary
from tests.unit.engine.models import build_model

BAGS = bags.load_shipped_bags()[:1] * 2
PROSE = b"The spare key is under the blue pot by the back door, and the alarm code is on the fridge."


class FakeGpu(NumbaBackend):
    """Computes wrong residuals in the steps for which `is_faulty(batch)` holds."""

    name = "fake GPU"
    needs_verification = True

    def __init__(self, is_faulty=lambda batch: False, batch_sizes=()):
        super().__init__()
        self.is_faulty, self.batch_sizes = is_faulty, batch_sizes

    def embed_tokens(self, matrix, batch):
        return super().embed_tokens(matrix, batch) + 300 * bool(self.is_faulty(batch))


@pytest.fixture(scope="module")
def digests():
    return self_test.compute_digests(build_model())


@pytest.fixture
def select_model(digests, monkeypatch):
    def build_tested_model(backend):
        self_test.run_self_test(model := build_model(backend=backend), digests)
        return model

    def select_with_gpu(gpu, device_name):
        monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
        monkeypatch.setattr(devices, "create_cuda_backend", lambda: gpu)
        return devices.build_on_device(build_tested_model, device_name)

    return select_with_gpu


@pytest.fixture
async def gpu_engine(real_engine, monkeypatch):
    monkeypatch.setattr(devices, "create_cuda_backend", lambda: engine.gpu)
    engine = LocalEngine("cuda")
    engine.gpu = FakeGpu()
    await engine.run_with_model(lambda runtime, usage: asyncio.sleep(0))
    yield engine
    await engine.close()


def get_device_name(engine):
    return engine._runtime.scheduler.model.backend.name


def test_auto_selects_a_gpu_that_passes_the_self_test(select_model):
    assert select_model(FakeGpu(batch_sizes=(8, 16, 48)), "auto").backend.name == "fake GPU"


@pytest.mark.parametrize(
    ("is_faulty", "subject"),
    [
        (lambda batch: len(batch.fields) == 16, "a batch of 16 rows"),
        (lambda batch: MAX_POSITIONS - 1 in batch.fields[:, POSITION], "the probe"),
    ],
)
def test_auto_selects_the_cpu_if_one_batch_size_or_a_long_context_is_wrong(select_model, caplog, is_faulty, subject):
    with caplog.at_level(logging.WARNING):
        assert select_model(FakeGpu(is_faulty, (8, 16, 48)), "auto").backend.name == "cpu"
    assert f"known-answer test on {subject}" in caplog.text


def test_cuda_raises_if_the_gpu_fails_the_self_test(select_model):
    with pytest.raises(UnavailableError, match=r"GPU cannot be used\. The device fake GPU failed"):
        select_model(FakeGpu(lambda batch: True), "cuda")


@pytest.mark.parametrize(
    ("device", "smi_output", "core_count", "expected_count"),
    [
        ("auto", b"81000, 9.0\n", 16, 4),
        ("cuda", b"81000, 9.0\n13000, 9.0\n", 16, 2),
        ("auto", b"3000, 9.0\n", 16, 1),
        ("auto", b"81000, 9.0\n", 4, 2),
        ("auto", b"[N/A], 9.0\n", 16, 1),
        ("auto", b"16000, 7.5\n", 16, 1),
        ("cpu", b"81000, 9.0\n", 16, 1),
    ],
)
def test_default_process_count_fits_memory_and_cores(monkeypatch, device, smi_output, core_count, expected_count):
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(devices, "has_gpu_libraries", lambda: True)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(core_count), raising=False)
    with patch("subprocess.run", return_value=subprocess.CompletedProcess([], 0, smi_output)):
        assert devices.get_default_process_count(device) == expected_count


@pytest.mark.parametrize("source", [get_suite_source(DEFAULT_SUITE), synthetic.get_synthetic_source()])
def test_compute_digests_on_the_cpu_matches_the_expected_digests(real_engine, source):
    weights, tokenizer = source.load()
    model = LlamaModel(weights, NumbaBackend(), TokenVocabulary(tokenizer).token_classes)
    assert self_test.compute_digests(model) == source.digests


@pytest.mark.parametrize("scheme", [Scheme.COMPACT, Scheme.PD_HC])
async def test_split_secret_keeps_using_a_correct_gpu(gpu_engine, real_engine, key, scheme):
    shadows = await gpu_engine.split_secret(b"4821", 2, BAGS, key, scheme=scheme)
    assert get_device_name(gpu_engine) == "fake GPU"
    assert await round_trip.recover_secret(real_engine, round_trip.join_messages(shadows), key) == b"4821"


async def test_split_secret_falls_back_to_the_cpu_in_every_concurrent_request(gpu_engine, real_engine, key, caplog):
    gpu_engine.gpu.is_faulty = lambda batch: batch.span_count == len(batch.fields) <= 4
    secrets = b"4821", b"9035"
    with caplog.at_level(logging.ERROR):
        results = await asyncio.gather(*(gpu_engine.split_secret(secret, 2, BAGS, key) for secret in secrets))
    assert get_device_name(gpu_engine) == "cpu"
    assert [record.getMessage().split(". ")[0] for record in caplog.records] == [
        "Using the CPU from now on, because the GPU gave wrong bits"
    ]
    for secret, shadows in zip(secrets, results, strict=True):
        assert await round_trip.recover_secret(real_engine, round_trip.join_messages(shadows), key) == secret


async def test_open_sequence_detects_a_transient_gpu_error_in_the_prompt(gpu_engine):
    errors = iter([True])
    gpu_engine.gpu.is_faulty = lambda batch: next(errors, False)

    async def open_sequence(runtime, usage):
        async with runtime.scheduler.open_sequence(usage, runtime.get_policy(BAGS[0]), 1):
            pass

    with pytest.raises(DeviceMismatchError, match="Two computations of a prompt"):
        await gpu_engine.run_with_model(open_sequence)
    assert gpu_engine.get_stats()["cache_fill"] == 0


async def test_compress_text_detects_a_gpu_error(gpu_engine):
    gpu_engine.gpu.is_faulty = lambda batch: len(batch.fields) > 1
    with pytest.raises(DeviceMismatchError, match="compressed secret"):
        await gpu_engine.run_with_model(
            lambda runtime, usage: runtime.create_compressor(usage).compress_text(PROSE[:20].decode(), 999)
        )


async def test_recover_secret_falls_back_to_the_cpu_after_a_decompression_error(gpu_engine, real_engine):
    payload = await real_engine.run_with_model(
        lambda runtime, usage: pack_secret(PROSE, 0, runtime.create_compressor(usage).compress_text)
    )
    errors = iter([False] * 5 + [True])
    gpu_engine.gpu.is_faulty = lambda batch: next(errors, False)
    assert (await gpu_engine.recover_secret([shares[0] for shares in split_payload(payload, 2, 2)])).secret == PROSE
    assert get_device_name(gpu_engine) == "cpu"
