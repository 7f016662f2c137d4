"""Checks this machine's memory, disks and clock, the file permissions, and the model."""

import os
import shutil
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from pathlib import Path

import httpx
import psutil

from shadowpost.admin.round_trip import check_round_trip
from shadowpost.api import AsyncClient
from shadowpost.bots.platforms.diagnostics import CheckResult, build_fault, build_ok, build_warning
from shadowpost.client.settings import EngineSettings
from shadowpost.common.errors import UnavailableError
from shadowpost.common.extras import require_extra
from shadowpost.common.formatting import format_duration
from shadowpost.config.models import Config
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.model.paths import get_cache_directory

GB = 10**9
MEMORY_BYTES = {True: 1.5 * GB, False: 0.2 * GB}  # with the model in this process, and without
MODEL_DISK_BYTES = 1.3 * GB
DATA_DISK_BYTES = 0.1 * GB
MAX_SKEW_SECONDS = 30
CLOCK_TIMEOUT_SECONDS = 10


def _find_existing_ancestor(path: Path) -> Path:
    """Return `path` if it exists, or else its nearest existing ancestor."""
    return next(candidate for candidate in (path.resolve(), *path.resolve().parents) if candidate.exists())


def _check_capacity(resource: str, free_bytes: int, required_bytes: float, hint: str) -> CheckResult:
    text = f"{free_bytes / GB:,.1f} GB of {resource} free, and {required_bytes / GB:.1f} GB is needed."
    return build_ok(text) if free_bytes >= required_bytes else build_warning(text, hint)


def check_resources(config: Config, *, is_running: bool = False) -> Iterator[CheckResult]:
    """Check free memory and disk space. Memory is skipped if the service `is_running`, since it is allocated."""
    is_local = not config.engine.url
    remote_hint = "or run the engine on another machine (docs/reference/engine.md)"
    if not is_running:
        yield _check_capacity(
            "memory", psutil.virtual_memory().available, MEMORY_BYTES[is_local], f"Free some, {remote_hint}."
        )
    disks = {config.database.parent: DATA_DISK_BYTES}
    if is_local and not any(get_cache_directory().glob("*/weights.bin")):
        disks[get_cache_directory()] = MODEL_DISK_BYTES
    for directory, required_bytes in disks.items():
        if not os.access(ancestor := _find_existing_ancestor(directory), os.W_OK):
            # the service may have a cache of its own
            build_result = build_fault if directory == config.database.parent else build_warning
            yield build_result(
                f"This user cannot write in {ancestor}.",
                "Run this as the service's user, or change the directory's owner.",
            )
        else:
            yield _check_capacity(
                f"disk for {directory}", shutil.disk_usage(ancestor).free, required_bytes, "Free some space there."
            )


def check_file_permissions(config: Config, config_path: Path) -> Iterator[CheckResult]:
    """Warn of world-accessible files that hold secrets. Windows is skipped: it has no POSIX modes."""
    inline_secrets = [
        config.engine.token,
        *(bot.token for bot in config.bots),
        *(route.webhook for route in config.routes),
    ]
    paths = [
        config.master_key_file,
        config.database,
        config.engine.token_file,
        config_path if any(inline_secrets) else None,
    ]
    paths += [*(bot.token_file for bot in config.bots), *(route.webhook_file for route in config.routes)]
    for path in filter(None, paths if os.name == "posix" else ()):
        if os.access(path, os.R_OK) and path.stat().st_mode & 0o007:
            yield build_warning(f"{path} is open to every user of this machine.", f"chmod 600 {path}")


async def check_clock(api_url: str) -> CheckResult:
    """Compare the clock with the Date header from `api_url`. The request contains no token."""
    hint = "Switch on automatic time. Invitations, deletions and waiting periods depend on this clock."
    try:
        async with httpx.AsyncClient(timeout=CLOCK_TIMEOUT_SECONDS, trust_env=api_url.startswith("https:")) as client:
            date = (await client.head(api_url)).headers.get("Date")
        skew = time.time() - parsedate_to_datetime(date).timestamp()
    except httpx.HTTPError, ValueError:
        now = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
        return build_warning(f"{api_url} did not tell the time. This machine says {now}.", f"If that is wrong: {hint}")
    if abs(skew) <= MAX_SKEW_SECONDS:
        return build_ok(f"It agrees with {api_url}.")
    return build_fault(f"It is {format_duration(abs(skew))} {'ahead of' if skew > 0 else 'behind'} {api_url}.", hint)


async def check_model(settings: EngineSettings, client: AsyncClient) -> CheckResult:
    """Check the model without downloading it. Raise `ShadowpostError` if it cannot write a shadow."""
    if not settings.url:
        with require_extra("engine", "Running the model"):
            from shadowpost.engine.model import loader

        if not loader.is_cached(DEFAULT_SUITE):
            raise UnavailableError("It has not been fetched.", "Run `shadowpost model fetch`.")
    await check_round_trip(client)
    if settings.url:
        return build_ok(f"The engine at {settings.url} split and recovered a test secret.")
    return build_ok("It matches its digest, the device gave the known answer, and a test secret came back.")
