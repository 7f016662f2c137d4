"""The `shadowpost` command."""

import gc
import sys
from collections.abc import Sequence


def run_cli(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    from shadowpost.cli.errors import report_error

    try:
        from shadowpost.cli.app import app

        return int(app(arguments, prog_name="shadowpost", standalone_mode=False) or 0)
    except (Exception, KeyboardInterrupt) as error:
        return report_error(error)


def main() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would put secrets on disk
    status = run_cli()
    gc.freeze()  # otherwise the interpreter's exit searches all of Numba's and the model's objects for cycles
    sys.exit(status)
