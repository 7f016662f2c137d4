"""The command as a process: on a pseudo-terminal, under signals, and with its pipes closed."""

import os
import select
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from tests.unit.cli.test_service import list_send_states, write_config

COMMAND = [sys.executable, "-m", "tests.unit.cli.fake_engine_main"]
TIMEOUT_SECONDS = 60


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    root = Path(__file__).parents[3]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (root / "src", root))))
    monkeypatch.setenv("TERM", "xterm")


class TerminalSession:
    """A command whose streams are on a terminal, except those given."""

    def __init__(self, arguments, **streams):
        self.master_fd, self.slave_fd = os.openpty()
        os.set_blocking(self.master_fd, False)
        self.initial_attributes = termios.tcgetattr(self.slave_fd)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave_fd) | streams
        self.process = subprocess.Popen([*COMMAND, *arguments], start_new_session=True, **streams)
        self.output = b""
        self.read_offset = 0

    def _read_output(self, timeout):
        if ready := select.select([self.master_fd], [], [], timeout)[0]:
            self.output += os.read(self.master_fd, 65536)
        return ready

    def expect(self, text):
        while (offset := self.output.find(text.encode(), self.read_offset)) < 0:
            assert self._read_output(TIMEOUT_SECONDS), f"{text!r} is not in {self.output!r}"
        self.read_offset = offset + len(text)

    def send(self, text):
        data = text.encode()
        while data:
            self._read_output(0)
            if select.select([], [self.master_fd], [], 0.01)[1]:
                data = data[os.write(self.master_fd, data) :]

    def answer_prompt(self, prompt, text):
        self.expect(prompt)
        self.send(text)

    def wait_for_exit(self):
        """Return the exit status and piped output, after checking that the terminal's state was restored."""
        while self._read_output(0.01) or self.process.poll() is None:
            pass
        assert termios.tcgetattr(self.slave_fd) == self.initial_attributes
        assert self.output.count(b"\x1b[?2004h") == self.output.count(b"\x1b[?2004l")
        assert b"Traceback" not in self.output
        return self.process.returncode, self.process.communicate()[0]


@pytest.fixture
def spawn():
    sessions = []

    def start_session(*arguments, **streams):
        sessions.append(TerminalSession(arguments, **streams))
        return sessions[-1]

    yield start_session
    for session in sessions:
        session.process.kill()
        session.process.wait()
        os.close(session.master_fd)
        os.close(session.slave_fd)


def bracket_paste(text):
    return f"\x1b[200~{text}\x1b[201~"


@pytest.mark.parametrize(
    ("keys", "secret"),
    [
        ("é" + "x" * 4094 + "\r", "é" + "x" * 4094),
        ("first line\r\tsecond line\r", "first line\n\tsecond line"),
        (bracket_paste("first line\rsecond\x7f line\r") + "\r", "first line\nsecond\x7f line\n"),
    ],
    ids=["past the line limit", "several lines", "bracketed paste"],
)
def test_split_reads_pasted_secret_completely_without_echo(spawn, shadowpost, key_words, keys, secret):
    session = spawn("split", "--key-file", "key", stdout=subprocess.PIPE)
    session.answer_prompt("Secret (hidden): ", keys)
    status, shadows = session.wait_for_exit()
    assert status == 0
    assert secret[:9].encode() not in session.output
    assert shadowpost("recover", "--key-file", "key", stdin=shadows).stdout == secret.encode()


@pytest.mark.parametrize(("confirmation", "status"), [("pin\r", 0), ("pun\r", 2)])
def test_split_asks_twice_for_typed_secret(spawn, confirmation, status):
    session = spawn("split")
    session.answer_prompt("Secret (hidden): ", "oops\x15pix\x7f\x1b[Dn\r")
    session.answer_prompt("Once more", confirmation)
    assert session.wait_for_exit()[0] == status
    assert (b"Shadow 3 of 3" in session.output) == (status == 0)


def test_split_prompts_for_key_without_echo(spawn, shadowpost, key_words):
    session = spawn("split", "--key-file", "-", stdout=subprocess.PIPE)
    session.answer_prompt("Key (hidden): ", key_words + "\r")
    session.answer_prompt("Secret (hidden): ", "pin\r")
    _, shadows = session.wait_for_exit()
    assert key_words.encode() not in session.output
    assert shadowpost("recover", "--key-file", "key", stdin=shadows).stdout == b"pin"


def test_prompt_is_visible_when_stderr_is_redirected(spawn):
    session = spawn("split", "--no-key", stderr=subprocess.DEVNULL)
    session.answer_prompt("Secret (hidden): ", "\x04")
    assert session.wait_for_exit()[0] == 2


def test_split_fails_before_prompt_if_new_key_would_be_discarded(spawn):
    session = spawn("split", stderr=subprocess.DEVNULL)
    assert session.wait_for_exit()[0] == 2
    assert b"--key-file" in session.output
    assert b"Secret" not in session.output


def test_recovery_asks_for_the_key_and_counts_pastes(spawn, run_split, key_words):
    first, second, third = run_split("meet at noon", "-k", "3")
    session = spawn("recover", stdout=subprocess.PIPE)
    session.answer_prompt("Key (hidden", key_words + "zz\r")
    session.expect("Word 8 of the key")
    session.answer_prompt("Key (hidden", key_words.upper() + "\r")
    session.answer_prompt("> ", bracket_paste(f"Mira:\r{first}"))
    session.answer_prompt("Have 1 of 3", "hello there\r")
    session.answer_prompt("No whole shadow in that. Have 1 of 3", "chatter " * 1000 + f"{second}\r\rSam:\r{first}\r")
    prefix, rest = third.split(", ")
    session.answer_prompt("Have 2 of 3", prefix + ",\r")
    session.answer_prompt("Have 2 of 3", rest + "\r")
    assert session.wait_for_exit() == (0, b"meet at noon")
    assert key_words.upper().encode() not in session.output


@pytest.mark.parametrize(("keys", "expected"), [("\r", (0, b"pin")), ("\x04", (2, b""))])
def test_only_enter_at_the_key_prompt_accepts_keyless_shadows(spawn, shadowpost, workdir, keys, expected):
    (workdir / "shadows").write_bytes(shadowpost("split", "--no-key", stdin="pin").stdout)
    session = spawn("recover", "shadows", stdout=subprocess.PIPE)
    session.answer_prompt("Key (hidden", keys)
    assert session.wait_for_exit() == expected


def test_recover_reports_missing_shadows_on_ctrl_d(spawn, run_split):
    session = spawn("recover", "--key-file", "key")
    session.answer_prompt("> ", bracket_paste(run_split("pin")[0] + "\x1b]0;title\x07"))
    session.answer_prompt("Have 1 of 2", "\x04")
    assert session.wait_for_exit()[0] == 1
    assert b"found 1 of 2 shadows" in session.output
    assert b"\x1b]" not in session.output


def test_recover_prompts_on_terminal_when_stdin_is_piped(spawn, run_split, key_words, workdir):
    (workdir / "shadows").write_text("\n".join(run_split("first") + run_split("second")))
    with (workdir / "shadows").open() as shadows:
        session = spawn("recover", stdin=shadows, stdout=subprocess.PIPE)
    session.answer_prompt("Key (hidden", key_words + "\r")
    session.answer_prompt("Which one? [1-2] ", "3\r")
    session.answer_prompt("Which one? [1-2] ", "2\r")
    assert session.wait_for_exit() == (0, b"second")


def test_recover_escapes_control_characters_on_terminal(spawn, run_split, workdir):
    (workdir / "shadows").write_text("\n".join(run_split("\x1b]0;owned\x07\r\x9b\u202eé".encode() + b"\xff")))
    session = spawn("recover", "--key-file", "key", "shadows")
    assert session.wait_for_exit()[0] == 0
    assert session.output.endswith(r"\x1b]0;owned\x07\r\x9b\u202eé\xff".encode() + b"\r\n")
    assert b"For its exact bytes" in session.output


@pytest.mark.parametrize(("reply", "status", "queued"), [("y\r", 0, 1), ("\r", 3, 0)])
def test_post_queues_only_after_confirmation(spawn, workdir, reply, status, queued):
    write_config(workdir)
    session = spawn("split", "--post", "--config", "bots.toml")
    session.answer_prompt("Secret (hidden): ", "meet at noon\r")
    session.answer_prompt("Post? [y/N] ", reply)
    assert session.wait_for_exit()[0] == status
    assert len(list_send_states(workdir)) == queued


def test_recover_exits_130_on_ctrl_c_during_scan(spawn, monkeypatch):
    monkeypatch.setenv("BLOCK_ENGINE", "1")
    session = spawn("recover", "--no-key")
    session.answer_prompt("> ", "some text\r")
    session.answer_prompt("50%", "\x03")
    assert session.wait_for_exit()[0] == 130


def test_split_writes_nothing_when_interrupted(spawn, monkeypatch, workdir):
    monkeypatch.setenv("BLOCK_ENGINE", "1")
    (workdir / "secret").write_text("pin")
    session = spawn("split", "secret", stdout=subprocess.PIPE)
    session.expect("50%")
    session.process.send_signal(signal.SIGINT)
    assert session.wait_for_exit() == (130, b"")


def test_closed_pipe_exits_141_without_message(key_words):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [*COMMAND, "split", "--key-file", "key"], input=b"pin", stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize("argument", ["--help", "topics"])
def test_help_and_topics_import_no_slow_library(argument):
    command = [sys.executable, "-X", "importtime", "-m", "shadowpost", argument]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numba", "numpy", "discord", "telegram", "httpx", "cryptography", "lxml"}
