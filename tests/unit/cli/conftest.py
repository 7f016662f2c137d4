import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest

from shadowpost.cli import run_cli
from tests.fakes.engine import FakeEngine


class CommandResult(NamedTuple):
    exit_code: int
    stdout: bytes
    stderr: str

    @property
    def lines(self):
        return self.stdout.decode().splitlines()


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    """An empty working directory, with no configuration and no custom topics."""
    for name in [name for name in os.environ if name.startswith("SHADOWPOST_")]:
        monkeypatch.delenv(name)
    for name in ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def engine():
    fake = FakeEngine()
    with patch("shadowpost.api.create_client", return_value=fake) as fake.create_client:
        yield fake


def run_on_files(arguments, stdin, stdout, stderr):
    """Run the command in this process, with its three streams on these paths."""
    with ExitStack() as stack:
        for name, path, mode in (("stdin", stdin, "r"), ("stdout", stdout, "a"), ("stderr", stderr, "a")):
            stream = stack.enter_context(Path(path).open(mode, encoding="utf-8")) if path else None
            stack.enter_context(patch.object(sys, name, stream))
        return run_cli(arguments)


@pytest.fixture
def shadowpost(engine, workdir):
    def run_command(*arguments, stdin=b""):
        stdin_path, stdout_path, stderr_path = (workdir / name for name in (".in", ".out", ".err"))
        stdin_path.write_bytes(stdin.encode() if isinstance(stdin, str) else stdin)
        stdout_path.write_bytes(b"")
        stderr_path.write_bytes(b"")
        exit_code = run_on_files(arguments, stdin_path, stdout_path, stderr_path)
        return CommandResult(exit_code, stdout_path.read_bytes(), stderr_path.read_text())

    return run_command


@pytest.fixture
def key_words(shadowpost, workdir):
    """A key's words, which are also in the file `key`."""
    (workdir / "key").write_bytes(shadowpost("key", "new").stdout)
    return (workdir / "key").read_text().strip()


@pytest.fixture
def run_split(shadowpost, key_words):
    """Return a function that splits a secret under `key_words`, and returns the messages."""
    return lambda secret, *options: shadowpost("split", "--key-file", "key", *options, stdin=secret).lines
