import pytest

from lab.bots import open_environment
from shadowpost.config.models import LimitSettings
from tests.fakes.engine import FakeEngine
from tests.support.fake_servers import disable_deadlines


@pytest.fixture
async def env(tmp_path):
    async with open_environment(FakeEngine(), tmp_path) as environment:
        environment.sandbox.limits = LimitSettings(gather_seconds=0.02)
        disable_deadlines(environment.discord)
        yield environment
