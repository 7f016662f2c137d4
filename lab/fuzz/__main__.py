"""Fuzz each target for a bounded time. Exits with 1 if any finds a fault, and says where its input was kept.

python -m lab.fuzz [TARGET ...] [--seconds 60]
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from lab.fuzz.parsers import TARGETS

API_TARGET = "api"
CASE_COUNT_PATTERN = re.compile(r"number_of_executed_units: (\d+)|(\d+) generated")
TIMEOUT_MARGIN_SECONDS = 300  # for starting, and for shrinking a failure


def fuzz_target(target: str, seconds: int, seed: int) -> bool:
    directory = Path(tempfile.mkdtemp(prefix=f"fuzz-{target}-"))
    driver = ["lab.fuzz.api"] if target == API_TARGET else ["lab.fuzz.coverage", target]
    command = [sys.executable, "-m", *driver, str(directory), str(seconds), str(seed)]
    with (directory / "log").open("w") as log:
        try:
            subprocess.run(command, stdout=log, stderr=log, timeout=seconds + TIMEOUT_MARGIN_SECONDS, check=True)
        except subprocess.CalledProcessError, subprocess.TimeoutExpired:
            print(f"{target}: FAILED. The log and the input are in {directory}", flush=True)
            return False
    (cases,) = CASE_COUNT_PATTERN.findall((directory / "log").read_text("utf-8", "replace"))
    print(f"{target}: no fault in {int(''.join(cases)):,} cases", flush=True)
    shutil.rmtree(directory)
    return True


def main() -> None:
    names = [*TARGETS, API_TARGET]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", default=names, metavar="TARGET", help=f"of {', '.join(names)}")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if set(options.targets) - set(names) or options.seconds < 1:
        parser.error(f"the targets are {', '.join(names)}, and each takes at least a second")
    passed = [fuzz_target(target, options.seconds, options.seed) for target in options.targets]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
