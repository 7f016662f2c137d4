import hashlib
import logging

import pytest

from shadowpost.bots import service
from shadowpost.core.keys import Key
from tests.support.service_harness import ServiceHarness
from tests.support.vault_driver import VaultDriver


@pytest.fixture(autouse=True)
def disable_delays(monkeypatch):
    """Skip key stretching and shorten the shutdown grace period, neither of which is under test here."""
    stretch = classmethod(lambda cls, entropy: cls(entropy, hashlib.sha256(entropy).digest()))
    monkeypatch.setattr(Key, "_stretch", stretch)
    monkeypatch.setattr(service, "SHUTDOWN_GRACE_SECONDS", 0.01)


@pytest.fixture
async def harness(tmp_path, caplog, request):
    harness = ServiceHarness(tmp_path)
    yield harness
    await harness.stop()
    assert not harness.platforms.contract_violations
    if "allow_tracebacks" not in request.fixturenames:
        warnings = [r.getMessage() for r in caplog.get_records("call") if r.levelno >= logging.WARNING]
        assert not [text for text in warnings if 'File "' in text]


@pytest.fixture
def allow_tracebacks():
    """Allow tracebacks in the test's log."""


@pytest.fixture(params=["telegram", "discord"])
def platform(request):
    return request.param


@pytest.fixture
async def app(harness):
    """Ada on Telegram and Bo on Discord, in the configured circle, with three routes."""
    harness.ada, harness.bo = harness.add_member("Ada", operator=True), harness.add_member("Bo", "discord")
    harness.channels = harness.add_routes(3)
    await harness.start()
    return harness


@pytest.fixture
async def vault(app):
    """A ready vault of 2 of 3."""
    return await VaultDriver(app).create_ready_vault()
