"""The demo, with the fake engine and once with the real model."""

import io

import pytest
from rich.console import Console

from shadowpost.common.errors import GenerationError, ShadowpostError
from shadowpost.sandbox import demo
from tests.fakes.engine import FakeEngine


async def test_demo_shows_five_posts_deletes_two_and_recovers_secret():
    console = Console(file=io.StringIO(), width=400)
    await demo.run_demo(FakeEngine(), console)
    text = console.file.getvalue()
    rows = [line.split("  ")[0] for line in text.splitlines() if "Talking of" in line and "“" not in line]
    assert len(set(rows)) == 5
    assert text.count("is gone") == 2
    assert demo.SECRET in text.partition("3 of 3")[2]


async def test_demo_raises_bot_reply_when_engine_fails():
    class FailingEngine(FakeEngine):
        async def split_secret(self, *_, **__):
            raise GenerationError("No text was fit to post.")

    with pytest.raises(ShadowpostError, match="No text was fit"):
        await demo.run_demo(FailingEngine(), Console(file=io.StringIO()))


async def test_demo_recovers_secret_with_real_model(real_engine):
    console = Console(file=io.StringIO(), width=400)
    await demo.run_demo(real_engine, console)
    assert demo.SECRET in console.file.getvalue().partition("3 of 3")[2]
