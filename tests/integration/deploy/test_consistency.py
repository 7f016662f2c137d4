"""The files in deploy/ use only commands and settings that the product has, and their bots can reach their engine."""

import asyncio
import os
import ssl
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import pytest
import typer.main
import yaml

from shadowpost.cli.app import app
from shadowpost.cli.commands import engines
from shadowpost.config import loader
from shadowpost.core.keys import NO_KEY
from shadowpost.engine.model.paths import get_cache_directory
from shadowpost.engine.server import serve
from tests.integration.deploy.files import (
    DEPLOY_DIRECTORY,
    load_compose_services,
    load_container,
    load_directives,
    load_unit,
)
from tests.integration.http.served import ServerHarness

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the files are for Linux")

CREDENTIALS_DIRECTORY = "/etc/shadowpost-engine"


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    directory = tmp_path_factory.mktemp("credentials")
    for name in ("shared", "private"):
        (directory / name).mkdir()
    create_credentials(directory)
    return directory


def create_credentials(directory):
    subprocess.run([DEPLOY_DIRECTORY / "engine-credentials", directory], check=True, capture_output=True)


def patch_environment(process, credentials=CREDENTIALS_DIRECTORY):
    environment = {
        name: value.replace(CREDENTIALS_DIRECTORY, str(credentials)) for name, value in process.environment.items()
    }
    return mock.patch.dict(os.environ, environment | {"HOME": "/nonexistent"}, clear=True)


def parse_server_settings(process, credentials=CREDENTIALS_DIRECTORY):
    """Return the settings that `shadowpost engine` reads from its command line and environment."""
    arguments = [word.replace(CREDENTIALS_DIRECTORY, str(credentials)) for word in process.command[1:]]
    settings_patch = mock.patch.object(
        engines, "load_engine_settings", lambda _: loader.parse_config({}, Path()).engine
    )
    with (
        patch_environment(process, credentials),
        settings_patch,
        mock.patch.object(serve, "serve_engine") as serve_mock,
    ):
        app(arguments, standalone_mode=False)
    return serve_mock.call_args.args[0]


def test_every_command_parses():
    processes = [*map(load_container, load_compose_services()), *map(load_unit, ("bots", "engine", "model"))]
    lines = [line for process in processes for line in (process.command, process.health_command)]
    shadowpost_commands = [line[1:] for line in lines if line and Path(line[0]).name == "shadowpost"]
    assert len(shadowpost_commands) == 9
    for words in shadowpost_commands:
        command = typer.main.get_command(app)
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        assert command.make_context(command.name, words).args == []


@pytest.mark.parametrize(
    ("bots", "engine"), [(load_container("bots"), load_container("engine")), (load_unit("bots"), load_unit("engine"))]
)
def test_persistent_files_are_in_mounted_volumes(bots, engine):
    with patch_environment(bots):
        settings = loader.parse_config({}, Path())
    with patch_environment(engine):
        cache = get_cache_directory()
    persistent_paths = [settings.master_key_file.parent, settings.database.parent, cache]
    assert list(map(str, persistent_paths)) == ["/etc/shadowpost", "/var/lib/shadowpost", "/var/cache/shadowpost"]
    assert Path(engine.environment["HF_HOME"]).is_relative_to(cache)
    mounted = {
        volume.split(":")[1] for name in ("bots", "engine") for volume in load_compose_services()[name]["volumes"]
    }
    assert mounted >= set(map(str, persistent_paths))


@pytest.mark.parametrize(
    ("bots", "engine"),
    [
        (load_container("bots"), load_container("engine")),
        (load_container("admin"), load_container("engine-gpu")),
        (load_unit("bots"), load_unit("engine", "systemd/gpu.conf")),
    ],
)
async def test_deployed_bots_and_engine_authenticate_each_other(credentials, bots, engine):
    server_settings = parse_server_settings(engine, credentials)
    with patch_environment(bots, credentials):
        client_settings = loader.parse_config({}, Path()).engine
    address = urlsplit(client_settings.url)
    assert address.port == server_settings.port
    async with AsyncExitStack() as stack:
        served = ServerHarness(stack, **dict(server_settings) | {"host": "127.0.0.1", "port": 0})
        client = served.create_client(**dict(client_settings) | {"url": served.url, "retry_seconds": 0})
        assert (await client.scan_text("Is the engine there?", [NO_KEY])).messages == ()
        tls = ssl.create_default_context(cafile=client_settings.ca_file)
        _, writer = await asyncio.open_connection("127.0.0.1", served.port, ssl=tls, server_hostname=address.hostname)
        writer.close()
        if engine.health_command:
            url = urlsplit(engine.health_command[-1])
            assert url.port == server_settings.port
            assert (await served.http.get(url.path)).status_code == 200


def test_credentials_are_made_once_and_the_key_is_private(credentials):
    def read_credentials():
        return {path: path.read_bytes() for path in credentials.glob("*/*")}

    before = read_credentials()
    create_credentials(credentials)
    assert read_credentials() == before
    assert (credentials / "private/engine.key").stat().st_mode & 0o077 == 0


def test_ray_drop_in_asks_for_replicas_with_a_token_and_tls():
    engine = load_unit("engine", "ray/cluster.conf")
    assert parse_server_settings(engine).replicas == 2
    assert (engine.environment["RAY_AUTH_MODE"], engine.environment["RAY_USE_TLS"]) == ("token", "1")


def test_engine_has_no_outbound_network_access():
    assert load_directives("systemd/shadowpost-engine.service")["IPAddressDeny"] == ["any"]
    assert [list(load_compose_services()[name]["networks"]) for name in ("engine", "engine-gpu")] == [["inner"]] * 2


def test_compose_cannot_delete_the_master_key_or_the_database():
    volumes = yaml.safe_load((DEPLOY_DIRECTORY / "compose.yaml").read_text("utf-8"))["volumes"]
    for name in ("config", "data"):  # the names that Compose gave them before they were external
        assert volumes[name] == {"external": True, "name": f"${{COMPOSE_PROJECT_NAME}}_{name}"}


def test_no_service_can_swap_or_dump_core():
    for service in load_compose_services().values():
        assert (service["memswap_limit"], service["ulimits"]["core"]) == (service["mem_limit"], 0)
    assert load_directives()["MemorySwapMax"] == load_directives()["LimitCORE"] == ["0"]
