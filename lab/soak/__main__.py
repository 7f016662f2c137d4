"""Run `shadowpost serve` and `shadowpost engine` against fake servers, through restarts, outages and a full disk.

    python -m lab.soak

All of it runs in Linux namespaces of its own, with only loopback and a small tmpfs for the database, so the model must
already be cached. The processes' logs are left in a temporary directory.
"""

import argparse
import os
import subprocess
import sys
import tempfile

from lab.cluster import UNSHARE_COMMAND

TIMEOUT_MARGIN_SECONDS = 900  # for start-up; verification may take as long as the run itself
THREAD_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30, help="all the faults need about 10 (default: 30)")
    parser.add_argument("--seed", type=int, default=0, help="seeds the secrets and the users' choices")
    options = parser.parse_args()
    seconds, directory = options.minutes * 60, tempfile.mkdtemp(prefix="shadowpost-soak-")
    print(f"Logs: {directory}", flush=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SHADOWPOST_")}
    environment |= dict.fromkeys(THREAD_VARIABLES, "1") | {"HF_HUB_OFFLINE": "1", "NO_PROXY": "127.0.0.1"}
    inner_command = [sys.executable, "-uc", "import lab.soak.run; lab.soak.run.run_in_namespace()"]
    command = [*UNSHARE_COMMAND, *inner_command, directory, str(seconds), str(options.seed)]
    try:
        sys.exit(subprocess.run(command, env=environment, timeout=2 * seconds + TIMEOUT_MARGIN_SECONDS).returncode)
    except subprocess.TimeoutExpired:
        sys.exit("The soak did not finish in time.")


if __name__ == "__main__":
    main()
