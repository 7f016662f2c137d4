"""The Makefile and the systemd installer replace an environment whose interpreter is too old."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.integration.deploy.files import DEPLOY_DIRECTORY, load_container, load_unit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the files are for Linux")

ROOT = DEPLOY_DIRECTORY.parent
PYTHON_VERSION = (ROOT / ".python-version").read_text("utf-8").strip()

# Runs -c with the real interpreter and a replaced sys.version_info. Its venv holds a copy of itself, and a pip that
# exits with $PIP_STATUS.
MOCK_INTERPRETER = """#!/bin/sh
case "$1 $2" in
-c*) exec {executable} -c "import sys; sys.version_info = {version_info}; $2" ;;
"-m venv") rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python"
    echo 'exit ${{PIP_STATUS:-0}}' > "$4/bin/pip"; chmod +x "$4/bin/pip" ;;
esac
"""


def create_interpreter(path, minor_version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(MOCK_INTERPRETER.format(executable=sys.executable, version_info=(3, minor_version)))
    path.chmod(0o755)
    return path


def get_minor_version(venv):
    return int(subprocess.check_output([venv / "bin/python", "-c", "print(sys.version_info[1])"]))


@pytest.fixture(params=["make", "systemd"])
def run_install(request, tmp_path):
    """Installs into tmp_path/.venv, with tmp_path/bin first on PATH."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    command = {
        "make": ["make", ".venv/engine.installed"],
        "systemd": [DEPLOY_DIRECTORY / "systemd/install-venv", tmp_path / ".venv", "engine"],
    }[request.param]

    def run_command(**environment):
        environment["PATH"] = f"{tmp_path / 'bin'}:{os.defpath}"
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    create_interpreter(tmp_path / ".venv/bin/python", 11)
    create_interpreter(tmp_path / "bin/python3", 15)
    create_interpreter(tmp_path / "bin/python3.14", 14)
    return run_command


def test_old_venv_is_replaced_with_the_pinned_version(run_install, tmp_path):
    assert run_install().returncode == 0
    assert get_minor_version(tmp_path / ".venv") == 14
    assert not (tmp_path / ".venv.previous").exists()


def test_python3_is_used_without_the_pinned_version(run_install, tmp_path):
    (tmp_path / "bin/python3.14").write_text("#!/bin/sh\nexit 127\n")  # as a version manager's shim does
    assert run_install().returncode == 0
    assert get_minor_version(tmp_path / ".venv") == 15


def test_unsupported_interpreter_is_refused_before_the_venv_is_deleted(run_install, tmp_path):
    result = run_install(PYTHON=create_interpreter(tmp_path / "old", 13))
    assert result.returncode != 0
    assert "Python 3.14 or later is required" in result.stderr
    assert get_minor_version(tmp_path / ".venv") == 11


@pytest.mark.parametrize("run_install", ["systemd"], indirect=True)
def test_failed_upgrade_restores_the_previous_venv(run_install, tmp_path):
    assert run_install(PIP_STATUS="1").returncode == 1
    assert get_minor_version(tmp_path / ".venv") == 11


def test_project_and_image_use_the_pinned_version():
    assert (
        tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["requires-python"]
        == f">={PYTHON_VERSION}"
    )
    assert set(re.findall(r"^FROM python:([\d.]+)", (DEPLOY_DIRECTORY / "Dockerfile").read_text("utf-8"), re.M)) == {
        PYTHON_VERSION
    }


@pytest.mark.parametrize("engine", [load_container("engine-gpu"), load_unit("engine", "systemd/gpu.conf")])
def test_triton_cache_is_in_the_writable_directory(engine):
    assert engine.environment["TRITON_CACHE_DIR"].startswith("/var/cache/shadowpost/")
