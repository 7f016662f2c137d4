"""`shadowpost model fetch`."""

import asyncio
from pathlib import Path

from shadowpost.admin.round_trip import check_round_trip
from shadowpost.api import AsyncClient
from shadowpost.cli.output import print_notice
from shadowpost.common.extras import require_extra
from shadowpost.config.loader import load_engine_settings
from shadowpost.core.suites import DEFAULT_SUITE


def run_model_fetch(source: Path | None, target: Path | None, config_path: Path | None) -> None:
    settings = load_engine_settings(config_path).model_copy(update={"url": None})
    with require_extra("engine", "Fetching the model"):
        from shadowpost.engine.model import loader
    loader.load_model(DEFAULT_SUITE, source)
    if target:
        loader.export_model(DEFAULT_SUITE, target)
        print_notice(f"The model is in {target}. Copy that directory to the other machine, and run this there:")
        print_notice("  shadowpost model fetch --from DIR")
        return

    async def warm_up_engine() -> None:
        async with AsyncClient(settings) as client:
            await check_round_trip(client)

    print_notice("Testing the model on this machine. The first time, that takes about half a minute.")
    asyncio.run(warm_up_engine())
    print_notice(
        f"The model is ready in {loader.get_suite_directory(DEFAULT_SUITE)}, and needs no network from now on."
    )
