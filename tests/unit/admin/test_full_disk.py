"""Runs full_disk_cases.py on a small tmpfs, in a private mount namespace."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DISK_BYTES = 16 * 2**20
MOUNT_COMMAND = f'mount -t tmpfs -o size={DISK_BYTES} small "$0" && exec "$@"'


def test_reveal_erasure_and_backup_work_on_a_full_disk(tmp_path):
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT_COMMAND, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no mount namespace")
    cases = Path(__file__).with_name("full_disk_cases.py")
    options = "-p", "no:cacheprovider", "--basetemp", tmp_path / "tests"
    result = subprocess.run([*command, sys.executable, "-m", "pytest", cases, *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
