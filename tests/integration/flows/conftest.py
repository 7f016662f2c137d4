"""The real service and libraries against the fake servers. Each test runs once for every `server_kind`."""

import pytest

from shadowpost.config.models import LimitSettings
from shadowpost.sandbox.discord import FakeDiscordServer
from shadowpost.sandbox.sandbox import Sandbox
from shadowpost.sandbox.telegram import FakeTelegramServer
from tests.fakes.engine import FakeEngine
from tests.fakes.simcord.fake_platform import SimcordServer
from tests.integration.flows.steps import AppDriver
from tests.integration.platforms.telegram import spec
from tests.support.fake_servers import disable_deadlines

LIMITS = LimitSettings(gather_seconds=0.05, actions_per_minute=1000)


@pytest.fixture(params=["telegram", "discord", "simcord"])
def server_kind(request):
    """The server under test. To run on fewer, parametrise over this name."""
    return request.param


@pytest.fixture
async def sandbox(server_kind, tmp_path):
    """A sandbox with both fake servers and no bots."""
    telegram, discord = FakeTelegramServer(), SimcordServer() if server_kind == "simcord" else FakeDiscordServer()
    if server_kind != "simcord":
        disable_deadlines(discord)
    async with Sandbox(FakeEngine(), [telegram, discord], tmp_path) as sandbox:
        sandbox.limits = LIMITS
        yield sandbox
    spec.validate_calls(telegram)


@pytest.fixture
def unstarted_app(sandbox, server_kind):
    """The platform under test, with one bot and, on Telegram, two carriers. The service has not started."""
    return AppDriver(sandbox, "telegram" if server_kind == "telegram" else "discord")


@pytest.fixture
async def app_without_routes(unstarted_app):
    """The running service, with Ada (the operator) and Ben in the circle Home, and no routes."""
    await unstarted_app.start()
    return unstarted_app


@pytest.fixture
async def app(app_without_routes):
    """The same with three routes for Home. Ada is their admin, and Ben and Eve (not a member) can read them."""
    await app_without_routes.add_routes()
    return app_without_routes


@pytest.fixture
async def both_apps(unstarted_app):
    """`app`, and the same on the other platform, where Ada and Ben have accounts too."""
    other_app = AppDriver(unstarted_app.sandbox, "discord" if unstarted_app.platform == "telegram" else "telegram")
    await unstarted_app.start(other_app)
    await unstarted_app.add_routes()
    await other_app.add_routes("music", "movies")
    return unstarted_app, other_app
