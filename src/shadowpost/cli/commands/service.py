"""The commands that run the bots: `serve`, `demo` and `split --post`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from shadowpost import api
from shadowpost.admin import service_process
from shadowpost.admin.local_send import open_local_sender
from shadowpost.cli.commands.split import SplitArguments
from shadowpost.cli.output import escape_controls, is_interactive, print_notice, show_progress, write_stdout
from shadowpost.cli.remote import announce_remote_engine
from shadowpost.client.engine_protocol import Engine
from shadowpost.client.settings import EngineSettings
from shadowpost.common.errors import ShadowpostError
from shadowpost.config.loader import load_config, load_engine_settings
from shadowpost.config.models import Config


@asynccontextmanager
async def _open_engine(settings: EngineSettings) -> AsyncIterator[Engine]:
    engine = api.create_client(settings)
    try:
        yield engine
    finally:
        await engine.close()


def run_serve(config_path: Path | None, verbose: bool) -> None:
    config = load_config(config_path)
    asyncio.run(service_process.run_service(config, print_notice, verbose=verbose))


def run_sandbox_demo(config_path: Path | None) -> None:
    from rich.console import Console

    from shadowpost.sandbox.demo import run_demo

    async def run_with_engine() -> None:
        async with _open_engine(load_engine_settings(config_path)) as engine:
            await run_demo(engine, Console())

    asyncio.run(run_with_engine())


def run_post(
    options: SplitArguments, k: int | None, n: int | None, circle: str | None, yes: bool, config_path: Path | None
) -> None:
    """Queue the shadows for the service to post. If `k` or `n` is None, the circle's routes determine it."""
    config = load_config(config_path)
    announce_remote_engine(config.engine)
    asyncio.run(
        _post_shadows(config, options, options.read_secret(), k, n, circle, confirm=is_interactive() and not yes)
    )


async def _post_shadows(
    config: Config,
    options: SplitArguments,
    secret: bytes,
    k: int | None,
    n: int | None,
    circle: str | None,
    confirm: bool,
) -> None:
    async with _open_engine(config.engine) as engine, open_local_sender(config, engine) as sender:
        with show_progress("Writing") as progress:
            draft = await sender.create_draft(
                secret,
                circle=circle,
                k=k,
                n=n,
                scheme=options.scheme,
                objective=options.objective,
                pad_to=options.pad_to,
                progress=progress,
            )
        print_notice(draft.preview)
        if confirm and not await _confirm_post():
            raise ShadowpostError("Nothing was posted.")
        write_stdout(escape_controls(await sender.post_draft(draft)) + "\n")


async def _confirm_post() -> bool:
    from shadowpost.cli.prompts import open_terminal

    with open_terminal() as terminal:
        entry = await terminal.read_input("Post? [y/N] ")
    return entry is not None and entry.text.strip().lower() in ("y", "yes")
