"""Fuzzes the HTTP API with schemathesis, on a private loopback server.

The engine is the tests' fake, which has real packing, sharing and sealing, and no model.
"""

import asyncio
import os
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from shadowpost.bags import Bag
from shadowpost.client.auth import get_certificate_path, read_token
from shadowpost.client.settings import EngineSettings
from shadowpost.core.keys import Key
from shadowpost.core.schemes import Scheme
from shadowpost.core.shares import Share
from shadowpost.engine.codecs.registry import validate_rewrite
from shadowpost.engine.server.backend import InProcessBackend, ServedEngine
from shadowpost.engine.server.server import EngineServer


def _create_engine() -> ServedEngine:
    """Return the fake engine, with the real engine's validation added to `rewrite_shadow`."""
    engine = pkgutil.resolve_name("tests.fakes.engine:FakeEngine")()
    rewrite = engine.rewrite_shadow

    async def validate_and_rewrite(shares: Sequence[Share], bag: Bag, key: Key, *, scheme: Scheme) -> object:
        validate_rewrite(scheme, shares)
        return await rewrite(shares, bag, key, scheme=scheme)

    engine.rewrite_shadow = validate_and_rewrite
    return cast(ServedEngine, engine)


async def main(directory: str, seconds: str, seed: str) -> int:
    settings = EngineSettings(host="127.0.0.1", port=0, token_file=Path(directory, "engine-token"))
    server = EngineServer(settings, InProcessBackend(_create_engine()))
    server_task = asyncio.create_task(server.run_until_stopped())
    await server.ready_event.wait()
    fuzzer = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "--config-file", Path(__file__).with_name("schemathesis.toml")),
        *("run", f"{server.url}/openapi.json", "--tls-verify", get_certificate_path(settings)),
        *("--header", f"Authorization: Bearer {read_token(settings)}", "--seed", seed, "--max-time", seconds),
        cwd=directory,
        env=os.environ
        | {"SCHEMATHESIS_HOOKS": "lab.fuzz.hooks", "PYTHONPATH": str(Path(__file__).parents[2]), "no_proxy": "*"},
    )
    status = await fuzzer.wait()
    server.should_exit = True
    await server_task
    return status


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
