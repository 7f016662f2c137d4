"""Install the last commit as users will, from its wheel and from its git URL, and run the demo outside the checkout.

    python -m lab.release [PYTHON ...]

Each installation is in a new environment, and takes the newest versions that pyproject.toml allows.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
STEP_TIMEOUT_SECONDS = 1800
RECOVERY_SCRIPT = """
import importlib.util, json, subprocess, sys
assert not any(map(importlib.util.find_spec, ["discord", "telegram", "numba"]))
vector = next(v for v in json.load(open(sys.argv[1], "rb")) if v["name"] == "three of five, in the model's words")
command = [sys.executable, "-m", "shadowpost", "recover", "--no-key"]
assert subprocess.check_output(command, input=" ".join(vector["texts"]).encode()).hex() == vector["secret"]
"""
BOTS_IMPORT_SCRIPT = (
    "import shadowpost.bots.service, shadowpost.bots.platforms.discord, shadowpost.bots.platforms.telegram, "
    "shadowpost.client.http_engine"
)


def run_command(directory: Path, *command: str | Path) -> None:
    """Run `command` without PYTHONPATH, which could point to the checkout. Show its output only if it fails."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, timeout=STEP_TIMEOUT_SECONDS)
    if process.returncode:
        sys.stderr.buffer.write(process.stdout + process.stderr)
        sys.exit(f"Failed: {' '.join(map(str, command))}")


def create_venv(python: str, directory: Path) -> Path:
    """Create a virtual environment in `directory`, and return the directory of its executables."""
    run_command(directory, python, "-m", "venv", "venv")
    return directory / "venv" / ("Scripts" if os.name == "nt" else "bin")


def build_wheel(directory: Path) -> Path:
    run_command(directory, "git", "clone", "--quiet", ROOT, "clone")
    run_command(directory, sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", "./clone")
    (wheel,) = (directory / "dist").glob("*.whl")
    return wheel


def check_installation(python: str, source: str) -> None:
    """Install `source` in three steps: enough to recover cards, then for bots with a remote engine, then the demo."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        bin_directory = create_venv(python, directory)
        install = bin_directory / "python", "-m", "pip", "install", "--no-compile"
        run_command(directory, *install, f"shadowpost @ {source}")
        run_command(directory, bin_directory / "python", "-c", RECOVERY_SCRIPT, ROOT / "tests/vectors/durable1.json")
        run_command(directory, bin_directory / "shadowpost", "topics")
        run_command(directory, *install, f"shadowpost[bots] @ {source}")
        run_command(directory, bin_directory / "python", "-c", BOTS_IMPORT_SCRIPT)
        run_command(directory, *install, f"shadowpost[bots,engine] @ {source}")
        run_command(directory, bin_directory / "shadowpost", "demo")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pythons", nargs="*", default=["python3.14", "python3.15"], metavar="PYTHON")
    pythons = parser.parse_args().pythons
    with tempfile.TemporaryDirectory() as name:
        wheel = build_wheel(Path(name))
        url = Path(name, "clone").as_uri().replace("file://", "git+file://localhost")  # older pips need a host
        for python in pythons:
            for kind, source in ("wheel", wheel.as_uri()), ("git URL", url):
                check_installation(python, source)
                print(f"{python}, from the {kind}: the demo passed.", flush=True)


if __name__ == "__main__":
    main()
