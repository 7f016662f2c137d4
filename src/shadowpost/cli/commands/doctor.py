"""`shadowpost doctor`."""

import asyncio
from collections import Counter
from pathlib import Path

from shadowpost.admin.doctor.runner import run_checks
from shadowpost.bots.platforms.diagnostics import CheckResult, CheckStatus, build_error_result
from shadowpost.cli.output import escape_controls, write_stdout
from shadowpost.common.formatting import format_count
from shadowpost.config import paths
from shadowpost.config.loader import load_config
from shadowpost.config.models import ConfigError

INDENT = max(map(len, CheckStatus)) + 2


def format_result(subject: str, result: CheckResult) -> str:
    hint = f"\n{'':{INDENT}}hint: {result.hint}".rstrip() if result.hint else ""
    return f"{result.status:{INDENT}}{subject}: {result.text}{hint}"


def run_doctor(live: bool, config_path: Path | None) -> bool:
    status_counts: Counter[CheckStatus] = Counter()

    def report_result(subject: str, result: CheckResult) -> None:
        status_counts[result.status] += 1
        write_stdout(escape_controls(format_result(subject, result)) + "\n")

    try:
        config = load_config(config_path)
    except ConfigError as error:
        report_result("Configuration", build_error_result(error, "Correct it, and run this again."))
    else:
        asyncio.run(run_checks(config, paths.resolve_config_path(config_path), report_result, live=live))
    write_stdout(
        f"\n{format_count(status_counts[CheckStatus.FAULT], 'fault')}, "
        f"{format_count(status_counts[CheckStatus.WARNING], 'warning')}.\n"
    )
    return not status_counts[CheckStatus.FAULT]
