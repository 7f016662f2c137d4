"""`shadowpost health`."""

from pathlib import Path

from shadowpost.bots.runtime.heartbeat import get_health_error, get_liveness_error
from shadowpost.cli.output import escape_controls, write_stdout
from shadowpost.common.errors import ShadowpostError
from shadowpost.config.loader import load_config


def run_health_check(liveness_only: bool, config_path: Path | None) -> bool:
    """Print the status, and return whether it passed. Errors count as failure: Docker expects exit status 0 or 1."""
    try:
        database = load_config(config_path).database
        reason = get_health_error(database)
        passed = not (get_liveness_error(database) if liveness_only else reason)
    except ShadowpostError as error:
        reason, passed = error.message, False
    except OSError as error:
        reason, passed = f"{error.filename} cannot be read: {error.strerror}.", False
    write_stdout(escape_controls(f"{'Alive' if passed else 'Unhealthy'}. {reason}\n") if reason else "Healthy.\n")
    return passed
