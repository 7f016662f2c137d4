"""Installing the model on an offline machine, with a tiny suite."""

import hashlib
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from shadowpost.common.errors import UnavailableError
from shadowpost.core.suites import DEFAULT_SUITE, ModelDimensions
from shadowpost.engine.model import cache_files, loader
from shadowpost.engine.model.weights import ModelConfig, generate_random_weights

DIMENSIONS = ModelDimensions(
    layer_count=1, head_count=1, kv_head_count=1, intermediate_size=64, vocab_size=128, rope_theta=100_000
)
WEIGHTS = generate_random_weights(ModelConfig(*DIMENSIONS))


@pytest.fixture
def suite(workdir, monkeypatch):
    monkeypatch.setattr(cache_files, "CHUNK_BYTES", 4096)
    (workdir / "weights").write_bytes(WEIGHTS.buffer.data)
    return replace(
        DEFAULT_SUITE,
        dimensions=DIMENSIONS,
        tokenizer_sha256=hashlib.sha256(b"{}").hexdigest(),
        safetensors_sha256=hashlib.sha256(b"{}").hexdigest(),
        weights_sha256=WEIGHTS.compute_digest(),
        weights_checksum=cache_files.read_with_checksum(workdir / "weights", WEIGHTS.buffer.copy().data).hex(),
    )


@pytest.fixture
def download_mock(suite, workdir, monkeypatch):
    (workdir / "published").write_text("{}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(workdir / "online"))
    monkeypatch.setattr("shadowpost.cli.commands.model.DEFAULT_SUITE", suite)
    monkeypatch.setattr(loader, "_quantize_checkpoint", lambda *_: WEIGHTS)
    monkeypatch.setattr(loader, "_download_file", Mock(return_value=workdir / "published"))
    return loader._download_file


@pytest.fixture
def offline_directory(shadowpost, suite, download_mock, workdir, monkeypatch):
    """A directory from `model fetch --to`, on a machine with an empty cache and no network."""
    assert shadowpost("model", "fetch", "--to", "stick").exit_code == 0
    download_mock.side_effect = AssertionError
    monkeypatch.setenv("XDG_CACHE_HOME", str(workdir / "offline"))
    assert not loader.is_cached(suite)
    return Path("stick")


def test_fetch_from_a_directory_fills_the_cache(suite, shadowpost, offline_directory):
    assert "The model is ready" in shadowpost("model", "fetch", "--from", "stick").stderr
    offline_directory.rename("gone")
    assert loader.is_cached(suite)
    assert loader.load_model(suite)[0].compute_digest() == suite.weights_sha256


@pytest.mark.parametrize("published", [False, True])
def test_load_model_does_not_write_to_the_source_directory(suite, offline_directory, monkeypatch, published):
    if published:
        (offline_directory / "weights.bin").unlink()
        (offline_directory / "model.safetensors").write_text("{}")
    before = sorted(offline_directory.iterdir())
    monkeypatch.setenv("SHADOWPOST_MODEL_FOLDER", str(offline_directory))
    assert loader.load_model(suite)[0].compute_digest() == suite.weights_sha256
    assert sorted(offline_directory.iterdir()) == before


@pytest.mark.parametrize("name", ["weights.bin", "tokenizer.json"])
def test_load_model_rejects_a_damaged_or_incomplete_directory(suite, offline_directory, name):
    (offline_directory / name).write_bytes((offline_directory / name).read_bytes()[:1])
    with pytest.raises(UnavailableError, match=f"{name} is damaged"):
        loader.load_model(suite, offline_directory)
    (offline_directory / name).unlink()
    with pytest.raises(UnavailableError, match="does not hold the model"):
        loader.load_model(suite, offline_directory)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-4096],
        lambda data: data[:9000] + bytes([data[9000] ^ 1]) + data[9001:],
        lambda data: data[:-1] + bytes([data[-1] ^ 0x80]),
        lambda data: data[4096:8192] + data[:4096] + data[8192:],
    ],
    ids=["empty", "truncated", "bit flipped", "last bit flipped", "chunks swapped"],
)
def test_load_model_replaces_damaged_cached_weights(suite, download_mock, damage):
    loader.load_model(suite)
    path = loader.get_suite_directory(suite) / loader.WEIGHTS_FILE
    expected = path.read_bytes()
    path.write_bytes(damage(expected))
    assert loader.load_model(suite)[0].buffer.tobytes() == expected
    assert path.read_bytes() == expected
    assert sorted(entry.name for entry in path.parent.iterdir() if entry.name != "lock") == [
        loader.TOKENIZER_FILE,
        path.name,
    ]


def test_load_model_reuses_intact_cached_weights(suite, download_mock):
    loader.load_model(suite)
    download_mock.side_effect = AssertionError
    assert loader.load_model(suite)[0].compute_digest() == suite.weights_sha256
