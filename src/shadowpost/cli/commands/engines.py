"""`shadowpost engine` and `shadowpost engine check`."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from shadowpost.cli.output import print_notice, write_table
from shadowpost.client.settings import EngineSettings
from shadowpost.common.errors import InputError, UnavailableError
from shadowpost.common.extras import require_extra
from shadowpost.config.loader import load_engine_settings


def run_engine_server(config_path: Path | None, options: Mapping[str, object]) -> None:
    """Serve the engine. Values in `options` other than None override the configuration."""
    from shadowpost.engine.server.serve import serve_engine

    overrides = {name: value for name, value in options.items() if value is not None}
    if "token_file" in overrides:
        overrides["token"] = None
    try:
        settings = EngineSettings.model_validate(dict(load_engine_settings(config_path)) | overrides)
    except ValidationError as error:
        first_error = error.errors()[0]
        option = "".join(f"--{name}: ".replace("_", "-") for name in first_error["loc"])
        raise InputError(f"{option}{first_error['msg']}.", "See `shadowpost engine --help`.") from None
    serve_engine(settings, print_notice)


def run_engine_check() -> None:
    print_notice("Checking with a synthetic model of the real dimensions. The first run also compiles the kernels...")
    with require_extra("engine", "Checking the engine"):
        from shadowpost.engine.model.device_check import compare_devices_in_subprocess
        from shadowpost.engine.server.service_check import H100_TARGETS, time_service

    results = compare_devices_in_subprocess()
    write_table(
        ["Device", "Exact", "Step of 5 rows", "Step of 40 rows", "Tokens a second, at most"],
        (
            [
                result.device,
                "yes" if result.is_exact else "NO",
                f"{result.ms_for_5_rows:,.1f} ms",
                f"{result.ms_for_40_rows:,.1f} ms",
                f"{result.tokens_per_second:,.0f}",
            ]
            for result in results
        ),
    )
    if failed_devices := [result.device for result in results if not result.is_exact]:
        raise UnavailableError(
            f"The results on {' and '.join(failed_devices)} differ from the expected ones.",
            "Do not use it, and please report this table.",
        )
    device = results[-1].device
    print_notice(f"Timing 3-of-5 splits of a password through HTTP, on {device}...")
    timings, targets = asyncio.run(time_service("cpu" if device == "cpu" else "cuda")), H100_TARGETS
    write_table(
        ["Through HTTP", "Measured", "Target on an H100"],
        [
            ["Split", f"{timings.split_seconds:.3f} s", f"{targets['split_seconds']} s"],
            ["Recovery", f"{timings.recovery_seconds:.3f} s", f"{targets['recovery_seconds']} s"],
            ["Splits a second", f"{timings.splits_per_second:.1f}", f"{targets['splits_per_second']}"],
        ],
    )
    print_notice(
        f"The times are means of {timings.sample_count}. A split took {timings.tokens_per_split:.0f} tokens in "
        f"{timings.steps_per_split:.0f} steps. The rate is for {timings.concurrency} splits at once, "
        f"with processes = {timings.process_count}."
    )
