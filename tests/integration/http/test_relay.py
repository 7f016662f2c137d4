"""Calls to replicas. Only the last test needs Ray."""

import asyncio
import base64
import importlib.util
import subprocess
import sys
from contextlib import aclosing
from functools import partial

import pytest

from lab.round_trip import join_messages
from shadowpost.common.errors import TooFewSharesError, UnavailableError
from shadowpost.engine.server import relay
from shadowpost.engine.server.backend import InProcessBackend
from tests.fakes.engine import FakeEngine
from tests.integration.http.served import BAGS, KEY, SECRET, wait_until


@pytest.fixture
def start_relay(start_server, monkeypatch):
    """A server whose calls go through the relay. Each of `faults` replaces one attempt."""

    def start_with_faults(*faults):
        cipher, engine, transmitted, faults = relay.RelayCipher(), FakeEngine(), [], list(faults)
        replica = relay.Replica(engine, cipher)

        async def dispatch_call(name, sealed_request):
            transmitted.append(sealed_request)
            if faults:
                await faults.pop(0)()
                return
            async with aclosing(replica.run_call(name, sealed_request)) as events:
                async for event in events:
                    transmitted.append(event)
                    yield event

        monkeypatch.setattr(
            InProcessBackend, "run_call", staticmethod(partial(relay.relay_call, dispatch_call, cipher))
        )
        return start_server().create_client(retry_seconds=0), engine, transmitted

    return start_with_faults


async def raise_connection_error():
    raise ConnectionError


async def return_early():
    pass


async def block_forever():
    await asyncio.Event().wait()


async def test_relay_carries_results_and_errors_only_as_ciphertext(start_relay):
    client, _, transmitted = start_relay()
    text = join_messages(await client.split_secret(SECRET, 2, BAGS, KEY))
    shares = [found.share for found in (await client.scan_text(text, [KEY])).messages]
    assert (await client.recover_secret(shares)).secret == SECRET
    with pytest.raises(TooFewSharesError, match="1 of the 2"):
        await client.recover_secret(shares[:1])
    for private in (SECRET, KEY.to_bytes(), shares[0].body, b"Talking of"):
        assert not any(private in sent or base64.b64encode(private) in sent for sent in transmitted)


async def test_call_is_retried_after_a_lost_replica(start_relay, monkeypatch):
    monkeypatch.setattr(relay, "READ_TIMEOUT_SECONDS", 0.5)
    client, _, _ = start_relay(raise_connection_error, return_early, block_forever)
    assert len(await client.split_secret(SECRET, 2, BAGS, KEY)) == 3


async def test_call_that_crashes_every_replica_stops_at_max_attempts(start_relay):
    client, _, transmitted = start_relay(*[raise_connection_error] * 10)
    with pytest.raises(UnavailableError, match="No replica"):
        await client.split_secret(SECRET, 2, BAGS, KEY)
    assert len(transmitted) == relay.MAX_ATTEMPTS


async def test_relay_forwards_progress_and_cancellation(start_relay):
    client, engine, _ = start_relay()
    engine.unblocked.clear()
    fractions = []
    call = asyncio.create_task(client.split_secret(SECRET, 2, BAGS, KEY, progress=fractions.append))
    await wait_until(lambda: fractions and engine.active_call_count)
    call.cancel()
    await wait_until(lambda: not engine.active_call_count)


@pytest.mark.skipif(not importlib.util.find_spec("ray") or sys.platform != "linux", reason="needs Linux and Ray")
def test_local_ray_cluster_answers_every_split(pytestconfig):
    command = [
        sys.executable,
        "-m",
        "lab.cluster",
        "--engine",
        "tests.integration.http.served:SlowEngine",
        "--seconds",
        "240",
    ]
    assert "All 6 splits were answered" in subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
