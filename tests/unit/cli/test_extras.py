"""The command line in an installation without the `bots` extra."""

import subprocess
import sys

import pytest

from tests.unit.cli.test_terminal import environment  # noqa: F401

SCRIPT = """
import runpy, sys
sys.modules.update(dict.fromkeys(["aiosqlite", "discord", "telegram"]))
runpy.run_module("tests.unit.cli.fake_engine_main", run_name="__main__")
"""


def run_without_extra(*arguments, stdin=""):
    return subprocess.run([sys.executable, "-c", SCRIPT, *arguments], input=stdin, capture_output=True, text=True)


def test_split_and_recover_work_without_bots_extra():
    assert run_without_extra("key", "new", "key").returncode == 0
    shadows = run_without_extra("split", "--key-file", "key", stdin="pin").stdout
    assert run_without_extra("recover", "--key-file", "key", stdin=shadows).stdout == "pin"


def test_model_and_engine_commands_import_without_bots_extra():
    for command in ["model", "fetch"], ["engine"]:
        assert "There is no configuration" in run_without_extra(*command, "--config", "missing.toml").stderr


@pytest.mark.parametrize(
    "command", ["serve", "demo", "init", "doctor", "health", "backup x", "restore x", "rekey", "people", "split --post"]
)
def test_bot_command_names_missing_extra(command):
    result = run_without_extra(*command.split())
    assert result.returncode == 3
    assert "needs the `bots` extra" in result.stderr
