from contextlib import AsyncExitStack
from functools import partial

import pytest

from tests.integration.http.served import ServerHarness


@pytest.fixture(autouse=True)
def token_file(tmp_path, monkeypatch):
    """The token's default path."""
    monkeypatch.setattr("shadowpost.client.auth.user_config_path", lambda *_, **__: tmp_path / "config")
    return tmp_path / "config" / "engine-token"


@pytest.fixture
async def start_server():
    async with AsyncExitStack() as stack:
        yield partial(ServerHarness, stack)


@pytest.fixture
async def harness(start_server):
    return start_server()


@pytest.fixture(autouse=True)
def short_progress_interval(monkeypatch):
    monkeypatch.setattr("shadowpost.client.events.PROGRESS_INTERVAL_SECONDS", 0.02)
