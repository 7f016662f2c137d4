import asyncio
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

import shadowpost
from shadowpost import NO_KEY, Bag, Key, KeyFile, api
from tests.fakes.engine import FakeEngine

BAG = Bag("bees", 1, ("hive", "wax"), ("The hive is calm.",))


@pytest.fixture
def engine(monkeypatch):
    engine = FakeEngine()
    monkeypatch.setattr(api, "create_client", lambda _: engine)
    return engine


@pytest.fixture
def client(engine):
    with shadowpost.Client() as client:
        yield client


def split_to_texts(client, key, secret=b"4821", **options):
    return [shadow.text for shadow in client.split_secret(secret, key, **options)]


def test_import_loads_no_submodule():
    script = "import sys, shadowpost; print([name for name in sys.modules if name.startswith('shadowpost')])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['shadowpost']\n"


def test_private_name_is_not_exported():
    with pytest.raises(AttributeError, match="create_client"):
        _ = shadowpost.create_client


def test_both_clients_have_the_same_signatures():
    for name in "__init__", "close", "split_secret", "scan_text", "recover_group", "recover_secret":
        assert inspect.signature(getattr(api.Client, name)) == inspect.signature(getattr(api.AsyncClient, name))


def test_long_secret_round_trips_through_shadow_text(client, key):
    secret = bytes(range(256)) * 2
    assert client.recover_secret(split_to_texts(client, key, secret)[1:], key) == secret


def test_keyless_shadows_open_only_with_no_key(client, key):
    texts = split_to_texts(client, NO_KEY)
    assert client.recover_secret(texts, NO_KEY) == b"4821"
    with pytest.raises(shadowpost.TooFewSharesError, match="Found no shadow"):
        client.recover_secret(texts, key)


def test_durable_split_uses_the_given_key(client, key):
    assert client.scan_text(split_to_texts(client, key, scheme="durable"), NO_KEY).messages == ()


def test_key_file_supplies_earlier_keys(client, key):
    assert client.recover_secret(split_to_texts(client, key), KeyFile(Key.generate(), (key.words,))) == b"4821"


def test_key_file_supplies_custom_topics(client, key):
    shadows = client.split_secret(b"4821", KeyFile(key, bags=(BAG,)), topics=["bees", "pets"])
    assert [shadow.topic for shadow in shadows] == ["bees", "pets", "bees"]


def test_recover_secret_rejects_a_text_with_two_secrets(client, key):
    with pytest.raises(shadowpost.RecoveryError, match="holds 2 secrets"):
        client.recover_secret(split_to_texts(client, key) + split_to_texts(client, key, b"other"), key)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"secret": "hunter2"}, "must be bytes, not str"),
        ({"key": None}, "not NoneType"),
        ({"key": "hunter2"}, "not str"),
        ({"scheme": "hunter2"}, "`scheme` must be one of compact"),
        ({"objective": "hunter2"}, "`objective` one of fluency"),
        ({"k": 4}, "4 of 3"),
        ({"topics": ["pets"] * 4}, "4 topics for 3"),
        ({"topics": "cookign"}, "Did you mean cooking"),
    ],
)
def test_split_secret_rejects_invalid_arguments(client, key, arguments, message):
    with pytest.raises(shadowpost.InputError, match=message) as caught:
        client.split_secret(**{"secret": b"4821", "key": key} | arguments)
    assert "hunter2" not in repr(vars(caught.value))


@pytest.mark.parametrize("text", [b"some bytes", None, [7]])
def test_scan_text_rejects_what_is_not_text(client, key, text):
    with pytest.raises(shadowpost.InputError, match="must be a string"):
        client.scan_text(text, key)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_load_key_file_decodes_the_file(key, tmp_path, encoding):
    (tmp_path / "key").write_text(key.words, encoding)
    assert shadowpost.load_key_file(tmp_path / "key") == KeyFile(key)


def test_load_key_file_does_not_quote_a_missing_path(key):
    with pytest.raises(shadowpost.InputError, match="Cannot read the key file") as caught:
        shadowpost.load_key_file(key.words)
    assert key.words not in repr(vars(caught.value))


async def test_blocking_client_works_inside_a_running_event_loop(client, key):
    assert asyncio.get_running_loop().is_running()
    assert len(client.split_secret(b"4821", key)) == 3


def test_close_cancels_running_calls_and_rejects_new_ones(client, engine, key):
    engine.unblocked.clear()
    has_started = Event()
    with ThreadPoolExecutor() as executor:
        call = executor.submit(client.split_secret, b"4821", key, progress=lambda _: has_started.set())
        has_started.wait()
        client.close()
        with pytest.raises(shadowpost.UnavailableError, match="closed during the call"):
            call.result()
    assert engine.active_call_count == 0
    with pytest.raises(shadowpost.UnavailableError, match="is closed"):
        client.split_secret(b"4821", key)
