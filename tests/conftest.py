import asyncio
import os

import pytest
from hypothesis import HealthCheck, settings

from shadowpost.core.keys import Key
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.model.devices import has_nvidia_driver

if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core, and more threads would only wait on each other
    os.environ.update(NUMBA_NUM_THREADS="1", OMP_NUM_THREADS="1")

os.environ.setdefault("TRITON_INTERPRET", "0" if has_nvidia_driver() else "1")  # read when Triton is imported

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Download the model now, before pytest-socket restricts the tests to loopback."""
    if any({"real_engine", "tokenizer_definition"}.intersection(item.fixturenames) for item in items):
        from shadowpost.engine.model import loader

        loader.load_model(DEFAULT_SUITE)


@pytest.fixture(scope="session")
def real_engine():
    from shadowpost.engine.local_engine import LocalEngine

    engine = LocalEngine(device="cpu")
    asyncio.run(engine.start())
    yield engine
    asyncio.run(engine.close())


@pytest.fixture(scope="session")
def tokenizer_definition():
    from shadowpost.engine.model import loader

    return loader.load_model(DEFAULT_SUITE)[1]


@pytest.fixture(scope="session")
def key():
    return Key.generate()
