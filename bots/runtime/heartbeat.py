"""The heartbeat file beside the database, so that a health check needs no port, token or model."""

import asyncio
import logging
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from shadowpost.bots.store.database import DISK_FULL_MESSAGE, is_service_running

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 5
STALE_SECONDS = 60
MIN_FREE_BYTES = 2**20


def _get_heartbeat_path(database: Path) -> Path:
    return database.with_name(f"{database.name}.health")


async def write_heartbeats(database: Path, get_status: Callable[[], str]) -> None:
    """Write `get_status()` periodically until cancelled. It runs in the service's event loop, to detect a hang."""
    path, is_failing = _get_heartbeat_path(database), False
    temporary_path = path.with_suffix(".beat")
    try:
        while True:
            try:
                temporary_path.touch(0o600)
                temporary_path.write_text(get_status(), "utf-8")
                temporary_path.replace(path)
                is_failing = False
            except OSError as error:
                if not is_failing:
                    log.warning("%s cannot be written: %s.", path, error.strerror)
                is_failing = True
                with suppress(OSError):
                    path.touch(0o600)  # needs no space, and averts a restart, which fails on a full disk
            await asyncio.sleep(HEARTBEAT_SECONDS)
    finally:
        with suppress(OSError):
            path.unlink()


def remove_stale_heartbeat(database: Path) -> None:
    """Delete the heartbeat of a killed service, which would make the next one look alive while it is starting."""
    with suppress(OSError):
        if not is_running(database):
            _get_heartbeat_path(database).unlink()


def is_running(database: Path) -> bool:
    """Check the heartbeat before the lock: a lock file created by another user would stop the service starting."""
    return _get_heartbeat_path(database).exists() and is_service_running(database)


def get_liveness_error(database: Path) -> str:
    """Describe a failure that a restart may fix. Return "" if there is none."""
    if not is_running(database):
        return "The service is not running, or is still starting."
    if (age_seconds := time.time() - _get_heartbeat_path(database).stat().st_mtime) > STALE_SECONDS:
        return f"The service has not written a heartbeat for {age_seconds:,.0f} seconds."
    return ""


def get_health_error(database: Path) -> str:
    """Describe why the service on `database` is unhealthy. Return "" if it is healthy."""
    if error := get_liveness_error(database):
        return error
    if shutil.disk_usage(database.parent).free < MIN_FREE_BYTES:
        return DISK_FULL_MESSAGE
    return _get_heartbeat_path(database).read_text("utf-8")
