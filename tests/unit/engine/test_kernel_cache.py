"""A damaged compiled kernel is never loaded, and is compiled again."""

import shutil
import subprocess
import sys

import pytest

from shadowpost.engine.model import cpu, self_test
from shadowpost.engine.model.kernel_cache import create_compiler
from tests.unit.engine.models import build_model


def flip_bit(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


CORRUPTIONS = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "last byte lost": lambda data: data[:-1],
    "extended": lambda data: data + b"\0",
    "zeroed": lambda data: bytes(len(data)),
    "first bit flipped": lambda data: flip_bit(data, 0),
    "code changed": lambda data: flip_bit(data, data.index(b"\x7fELF" if sys.platform == "linux" else b"text") + 80),
    "last bit flipped": lambda data: flip_bit(data, len(data) - 1),
}


def triple(x):
    return 3 * x


def count_compilations(directory, argument=14):
    """Call `triple` as a new process would."""
    kernel = create_compiler(directory)(triple)
    assert kernel(argument) == 3 * argument
    return kernel.stats.cache_misses.total()


def test_each_signature_is_compiled_once(tmp_path):
    assert [count_compilations(tmp_path, argument) for argument in (1, 0.5, 2, 1.5)] == [1, 1, 0, 0]


@pytest.mark.parametrize("damage", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_damaged_kernel_is_compiled_and_stored_again(tmp_path, damage):
    count_compilations(tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [count_compilations(tmp_path) for _ in range(2)] == [1, 0]


def test_file_of_another_kernel_is_not_loaded(tmp_path):
    count_compilations(tmp_path, 0.5)
    (other_path,) = tmp_path.iterdir()
    count_compilations(tmp_path)
    (path,) = set(tmp_path.iterdir()) - {other_path}
    shutil.copyfile(other_path, path)
    assert count_compilations(tmp_path) == 1


def test_kernel_is_compiled_each_time_if_the_directory_is_unwritable(tmp_path):
    (tmp_path / "file").touch()
    assert [count_compilations(tmp_path / "file" / "kernels") for _ in range(2)] == [1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache only on Linux")
def test_model_gives_the_same_bits_from_partly_damaged_kernels(tmp_path, monkeypatch):
    expected = self_test.compute_digests(build_model())
    directory = shutil.copytree(cpu.KERNEL_DIRECTORY, tmp_path / "shadowpost" / "kernels" / cpu.KERNEL_DIRECTORY.name)
    for name, damage in (
        ("_normalize_rows", "truncated"),
        ("_quantize_row", "empty"),
        ("_embed_tokens", "code changed"),
    ):
        for path in directory.glob(f"{name}.*.kernel"):
            path.write_bytes(CORRUPTIONS[damage](path.read_bytes()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    script = (
        "from shadowpost.engine.model import cpu, self_test; from tests.unit.engine.models import build_model;"
        "print(self_test.compute_digests(build_model()).full,"
        "cpu._normalize_rows.stats.cache_misses.total(), cpu._attend_rows.stats.cache_misses.total())"
    )
    for compilation_count in "1", "0":
        output = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout
        assert output.split() == [expected.full, compilation_count, "0"]
