"""Runs the files in transcripts/.

A line that starts with `$ ` is a command, and the lines after it are all that it prints, with `*` for any run of
characters within a line. `[exit N]` follows unless N is 0. Commands other than `shadowpost` go to the shell.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.unit.cli.conftest import run_on_files

TRANSCRIPTS = sorted(Path(__file__).with_name("transcripts").glob("*.txt"))


def run_transcript_command(command, output_path):
    if not command.startswith("shadowpost "):
        result = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return result.returncode, result.stdout
    output_path.write_text("")
    arguments = shlex.split(command)[1:]
    streams = {"<": os.devnull, ">": output_path, "2>": output_path}
    while len(arguments) > 1 and arguments[-2] in streams:
        *arguments, operator, streams[operator] = arguments
        if operator != "<":
            Path(streams[operator]).write_text("")
    return run_on_files(arguments, *streams.values()), output_path.read_text()


@pytest.mark.parametrize("transcript", TRANSCRIPTS, ids=lambda path: path.stem)
def test_command_output_matches_transcript(transcript, engine, workdir):
    steps = re.split(r"(?m)^\$ ", re.sub(r"(?m)^(#.*)?\n", "", transcript.read_text()))[1:]
    assert steps
    for step in steps:
        command, *expected = step.splitlines()
        status, output = run_transcript_command(command, workdir / ".screen")
        actual = output.splitlines() + [f"[exit {status}]"] * (status != 0)
        pattern = re.escape("\n".join(expected)).replace(r"\*", ".*")
        assert re.fullmatch(pattern, "\n".join(actual)), "\n".join([f"$ {command}", *actual])
