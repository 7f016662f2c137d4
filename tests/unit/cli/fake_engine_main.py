"""Runs the command line with the fake engine. If BLOCK_ENGINE is set, the engine never returns."""

import os

from shadowpost import api
from shadowpost.cli import main
from tests.fakes.engine import FakeEngine


def create_fake_engine(settings):
    engine = FakeEngine()
    if os.environ.get("BLOCK_ENGINE"):
        engine.unblocked.clear()
    return engine


if __name__ == "__main__":
    api.create_client = create_fake_engine
    main()
