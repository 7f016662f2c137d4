import errno
import os
import signal
import stat
import subprocess
import sys

import pytest

from shadowpost.common.files import create_private_file

KILLED_WRITER_SCRIPT = """
import os, pathlib, signal, sys
from shadowpost.common import files
os.fsync = lambda _: signal.raise_signal(signal.SIGKILL)
sys.platform = sys.argv[2]
files.create_private_file(pathlib.Path(sys.argv[1]), b"a master key")
"""


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_create_private_file_has_mode_0600_and_never_replaces(tmp_path, monkeypatch, has_hard_links):
    def raise_permission_error(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", raise_permission_error)
    path = tmp_path / "new" / "key"
    assert [create_private_file(path, b"first\n"), create_private_file(path, b"second\n")] == [True, False]
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"first\n", [path])
    assert os.name != "posix" or stat.S_IMODE(path.stat().st_mode) == 0o600


def kill_while_creating(path, platform):
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT, path, platform]).returncode == -signal.SIGKILL


def test_killed_writer_leaves_no_file(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except AttributeError, OSError:
        pytest.skip("this file system has no unnamed files")
    kill_while_creating(tmp_path / "key", "linux")
    assert list(tmp_path.iterdir()) == []


def test_next_write_removes_the_partial_file_of_a_killed_writer(tmp_path):
    for name in "key", "other":
        kill_while_creating(tmp_path / name, "darwin")
    assert create_private_file(tmp_path / "key", b"second")
    assert len(list(tmp_path.glob(".*"))) == 1  # the other file's may still be in use
    assert create_private_file(tmp_path / "other", b"second")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["key", "other"]
