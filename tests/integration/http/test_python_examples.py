"""Runs the examples in docs/reference/python.md. A comment after `print` is the expected output."""

import asyncio
import re
from pathlib import Path

import pytest

import shadowpost
from tests.fakes.engine import FakeEngine

PAGE_TEXT = (Path(__file__).parents[3] / "docs/reference/python.md").read_text("utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE_TEXT, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
async def test_example_prints_its_commented_output(example, start_server, key, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("shadowpost.engine.local_engine.LocalEngine", lambda device: FakeEngine())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "family.key").write_text(key.words)
    await asyncio.to_thread(exec, example.replace("8470", str(start_server(token=None).port)), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", example)


@pytest.mark.usefixtures("real_engine")  # downloads the model before the tests are confined to loopback
def test_round_trip_example_has_five_lines_and_runs_on_the_real_model():
    assert len([line for line in EXAMPLES[0].splitlines() if line]) == 5
    exec(EXAMPLES[0], {})


@pytest.mark.parametrize("name", shadowpost.__all__)
def test_public_name_is_importable_and_documented(name):
    assert getattr(shadowpost, name)
    assert re.search(rf"`{name}\b", PAGE_TEXT)
