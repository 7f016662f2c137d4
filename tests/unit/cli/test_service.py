"""The commands that run the bots. tests/unit/bots covers the bots themselves."""

import json
import sqlite3
from contextlib import closing
from unittest.mock import patch

import pytest

from shadowpost.bots.store.sends import SendState


def write_config(directory):
    """Posting only queues shadows, so no token is read and no platform is reached."""
    routes = "".join(
        f'[[routes]]\ncarrier = "notes"\nchannel = {-number}\ntopic = {json.dumps(topic)}\ntitle = "On {topic}"\n'
        for number, topic in enumerate(("cooking", "music", "movies"), 1)
    )
    (directory / "bots.toml").write_text(
        'database = "bots.db"\nmaster_key_file = "master.key"\n'
        '[[bots]]\nname = "notes"\nplatform = "telegram"\ntoken_env = "UNSET"\n'
        '[[people]]\nname = "Ada"\ntelegram = 1\noperator = true\n'
        '[[people]]\nname = "Ben"\ntelegram = 2\n' + routes
    )


def list_send_states(directory):
    with closing(sqlite3.connect(directory / "bots.db")) as database:
        return [SendState(state) for (state,) in database.execute("SELECT state FROM sends")]


def test_post_previews_and_queues(shadowpost, workdir):
    write_config(workdir)
    result = shadowpost("split", "--post", "--config", "bots.toml", "-k", "2", "-n", "3", stdin="meet at noon")
    assert result.exit_code == 0
    assert "On cooking" in result.stderr
    assert result.stdout.startswith(b"Queued 3 messages for Home.")
    assert list_send_states(workdir) == [SendState.POSTING]


def test_post_to_an_unknown_circle_queues_nothing(shadowpost, workdir):
    write_config(workdir)
    result = shadowpost("split", "--post", "--config", "bots.toml", "--circle", "Work", stdin="meet at noon")
    assert result[:2] == (2, b"")
    assert list_send_states(workdir) == []


@pytest.mark.parametrize("options", [[], ["--verbose"]])
def test_serve_passes_configuration_to_service(shadowpost, workdir, options):
    write_config(workdir)
    with patch("shadowpost.admin.service_process.run_service") as serve:
        assert shadowpost("serve", "--config", "bots.toml", *options).exit_code == 0
    assert serve.await_args.args[0].database.name == "bots.db"
    assert serve.await_args.kwargs == {"verbose": bool(options)}


def test_demo_recovers_secret(shadowpost):
    result = shadowpost("demo")
    assert result.exit_code == 0
    assert b"The secret is back" in result.stdout


def test_post_announces_a_remote_engine(shadowpost, workdir, monkeypatch):
    write_config(workdir)
    monkeypatch.setenv("SHADOWPOST_ENGINE__URL", "https://127.0.0.1:8470")
    result = shadowpost("split", "--post", "--config", "bots.toml", stdin="meet at noon")
    assert result.stderr.startswith("Using the engine at https://127.0.0.1:8470")
