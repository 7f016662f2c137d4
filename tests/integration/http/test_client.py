"""Through the client, the engine behaves as it does in-process."""

import asyncio
import dataclasses
import inspect
import logging
import os
import random
import ssl
import traceback
from unittest.mock import AsyncMock

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Stub

from lab.round_trip import join_messages
from shadowpost import bags
from shadowpost.api import create_client
from shadowpost.client import events, schemas, transport
from shadowpost.client import http_engine as client_module
from shadowpost.client.engine_protocol import Engine
from shadowpost.client.settings import EngineSettings
from shadowpost.common import errors
from shadowpost.core import results, shares
from shadowpost.core.keys import NO_KEY
from shadowpost.core.results import DecodedMessage, DecodeFailure, FailureReason, ScanResult
from shadowpost.core.schemes import Objective, Scheme
from shadowpost.engine.server.certificate import ensure_certificate
from tests.fakes.engine import FakeEngine
from tests.integration.http.served import BAGS, KEY, SECRET, STREAM_HEADERS, TOKEN, wait_until

SHARE = shares.Share(shares.SetId(0xFFFF, 2, True, 16, 3, 5), 32, 2, bytes(range(240, 256)))


@pytest.mark.parametrize("secret", [SECRET, random.Random(1).randbytes(4096)], ids=["short", "longest"])
async def test_secret_round_trips_over_http(harness, secret):
    client = harness.create_client()
    shadows = await client.split_secret(secret, 2, BAGS, KEY)
    scan_result = await client.scan_text(join_messages(shadows[1:]), [NO_KEY, KEY])
    assert scan_result == await FakeEngine().scan_text(join_messages(shadows[1:]), [NO_KEY, KEY])
    assert (await client.recover_secret([found.share for found in scan_result.messages])).secret == secret

    second = [found.share for found in scan_result.messages if found.share.index == 2]
    rewritten = await client.rewrite_shadow(second, BAGS[0], KEY)
    assert [found.share for found in (await client.scan_text(join_messages([rewritten]), [KEY])).messages] == second


async def test_arguments_and_results_are_transmitted_unchanged(harness):
    scan_result = ScanResult(
        (DecodedMessage(SHARE, 1, "one", "a\u2028b\x85 \U0001f600", True, Scheme.GTSS),),
        (DecodeFailure("c\nd", FailureReason.CUT_OFF),),
    )
    recovered = results.RecoveryResult(SECRET, (SHARE,))
    engine, client = harness.engine, harness.create_client()
    engine.split_secret = AsyncMock(return_value=[])
    engine.scan_text = AsyncMock(return_value=scan_result)
    engine.recover_secret = AsyncMock(return_value=recovered)

    await client.split_secret(SECRET, 2, BAGS, KEY, scheme=Scheme.PD_HC, goal=Objective.TOPIC, pad_to=64)
    assert engine.split_secret.call_args.args == (SECRET, 2, BAGS, KEY)
    assert (
        engine.split_secret.call_args.kwargs.items()
        >= {"scheme": Scheme.PD_HC, "goal": Objective.TOPIC, "pad_to": 64}.items()
    )
    assert (
        await client.scan_text("\ufeff\x00\r\n\U0001f600 \ud83d.", (KEY, NO_KEY), tuple(BAGS), repair=False)
        == scan_result
    )
    assert engine.scan_text.call_args.args == ("\ufeff\x00\r\n\U0001f600 \ufffd.", [KEY, NO_KEY], BAGS)
    assert engine.scan_text.call_args.kwargs["repair"] is False
    assert await client.recover_secret([SHARE]) == recovered
    assert engine.recover_secret.call_args.args == ([SHARE],)


def test_schemas_have_the_fields_of_their_domain_types():
    for value, schema in (
        (bags.Bag, schemas.BagSchema),
        (shares.Share, schemas.ShareSchema),
        (results.Shadow, schemas.ShadowSchema),
        (DecodedMessage, schemas.DecodedMessageSchema),
        (DecodeFailure, schemas.DecodeFailureSchema),
        (ScanResult, schemas.ScanResponse),
        (results.RecoveryResult, schemas.RecoverResponse),
    ):
        assert [f.name for f in dataclasses.fields(value)] == list(schema.model_fields)
    assert shares.SetId._fields == tuple(schemas.SetIdSchema.model_fields)


def test_http_engine_has_the_signatures_of_the_protocol():
    for name, method in inspect.getmembers(Engine, inspect.iscoroutinefunction):
        assert inspect.signature(getattr(client_module.HttpEngine, name)) == inspect.signature(method)


@pytest.mark.parametrize("is_mid_stream", [False, True])
async def test_errors_are_raised_as_their_original_classes(harness, is_mid_stream):
    client = harness.create_client()
    known = [cls("The cause.", "The next step.") for _, cls in inspect.getmembers(errors, inspect.isclass)]
    for error in [*known, bags.BagError("The cause.")]:
        has_progress = asyncio.Event()

        async def raise_error(shares, progress, error=error, has_progress=has_progress):
            if is_mid_stream:
                progress(0.5)
                await has_progress.wait()
            raise error

        harness.engine.recover_secret = raise_error
        with pytest.raises(type(error)) as caught:
            await client.recover_secret([SHARE], progress=lambda _, has_progress=has_progress: has_progress.set())
        assert (type(caught.value), str(caught.value), vars(caught.value)) == (type(error), str(error), vars(error))


async def test_unexpected_error_logs_its_traceback_but_not_its_text(harness, caplog):
    caplog.set_level(logging.DEBUG)
    harness.engine.split_secret = AsyncMock(side_effect=KeyError(SECRET))
    with pytest.raises(errors.ShadowpostError, match="failed with KeyError") as caught:
        await harness.create_client().split_secret(SECRET, 2, BAGS, KEY)
    assert harness.engine.split_secret.await_count == 1
    assert "requests.py" in caplog.text
    for private in ("horse", "Y29ycmVjdCBob3Jz", TOKEN):
        assert private not in caplog.text + repr(vars(caught.value))


async def test_impossible_input_is_refused_without_a_request(harness):
    client = harness.create_client()
    with pytest.raises(errors.TooLargeError, match="4,096 bytes"):
        await client.split_secret(bytes(4097), 2, BAGS, KEY)
    with pytest.raises(errors.TooLargeError, match="at keys"):
        await client.scan_text("", [KEY] * 4097)
    with pytest.raises(errors.InputError, match=r"shares\.0\.index"):
        await client.recover_secret([dataclasses.replace(SHARE, index=0)])
    assert not [name for name in await harness.get_metrics() if name.startswith("shadowpost_calls_total")]


async def test_progress_is_streamed_and_cancellation_reaches_the_engine(harness):
    harness.engine.unblocked.clear()
    fractions = []
    call = asyncio.create_task(harness.create_client().split_secret(SECRET, 2, BAGS, KEY, progress=fractions.append))
    await wait_until(lambda: fractions == [0.5] and harness.engine.active_call_count == 1)
    call.cancel()
    await wait_until(lambda: harness.engine.active_call_count == 0)


async def test_closing_the_client_ends_its_calls(harness):
    harness.engine.unblocked.clear()
    client = harness.create_client()
    call = asyncio.create_task(client.split_secret(SECRET, 2, BAGS, KEY))
    await wait_until(lambda: harness.engine.active_call_count)
    await client.close()
    with pytest.raises(errors.UnavailableError, match="was closed"):
        await call
    await wait_until(lambda: not harness.engine.active_call_count)


async def test_concurrent_calls_get_their_own_results(harness):
    harness.engine.unblocked.clear()
    client = harness.create_client()
    calls = asyncio.gather(*(client.split_secret(bytes([i]), 2, BAGS, KEY) for i in range(110)))
    await wait_until(lambda: harness.engine.active_call_count == 110)
    harness.engine.unblocked.set()
    for i, shadows in enumerate(await calls):
        found = (await harness.engine.scan_text(join_messages(shadows), [KEY])).messages
        assert (await harness.engine.recover_secret([item.share for item in found])).secret == bytes([i])


async def test_call_is_retried_after_a_crash_mid_stream(harness, start_server):
    harness.engine.unblocked.clear()
    fractions = []
    call = asyncio.create_task(harness.create_client().split_secret(SECRET, 2, BAGS, KEY, progress=fractions.append))
    await wait_until(lambda: fractions)
    await harness.crash()
    start_server(port=harness.port)
    assert len(await call) == 3
    assert fractions == [0.5, 1.0]


async def test_call_waits_for_an_engine_that_is_down(harness, start_server, caplog):
    await harness.crash()
    call = asyncio.create_task(harness.create_client().split_secret(SECRET, 2, BAGS, KEY))
    await wait_until(lambda: "cannot be reached" in caplog.text)
    start_server(port=harness.port)
    assert len(await call) == 3


async def test_retry_timeout_error_names_the_url(harness):
    await harness.crash()
    with pytest.raises(errors.UnavailableError, match=f"{harness.url} cannot be reached"):
        await harness.create_client(retry_seconds=0.1).recover_secret([])


async def test_call_that_keeps_crashing_the_engine_stops_at_max_restarts(harness):
    harness.engine.unblocked.clear()
    attempts = []

    async def crash_on_call(shares, progress):
        attempts.append(1)
        progress(len(attempts) / 100)
        await harness.engine.unblocked.wait()

    harness.engine.recover_secret = crash_on_call
    with pytest.raises(errors.UnavailableError, match="dropped the connection"):
        await harness.create_client().recover_secret([], progress=lambda _: harness.server.drop_connections())
    assert len(attempts) == 1 + client_module.MAX_RESTARTS


async def test_unresponsive_engine_times_out(harness, monkeypatch):
    monkeypatch.setattr(transport, "READ_TIMEOUT_SECONDS", 0.05)
    harness.engine.unblocked.clear()
    with pytest.raises(errors.UnavailableError, match="stopped responding"):
        await harness.create_client(retry_seconds=0).recover_secret([])


async def test_loopback_calls_bypass_the_proxy(harness, start_server, monkeypatch):
    proxy = start_server()
    for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert len(await harness.create_client().split_secret(SECRET, 2, BAGS, KEY)) == 3
    assert proxy.server.server_state.total_requests == 0


@pytest.mark.parametrize("proxy", ["socks://me:hunter2@127.0.0.1:1", "http://127.0.0.1:hunter2"])
def test_invalid_proxy_is_reported_and_not_quoted(monkeypatch, proxy):
    monkeypatch.setenv("https_proxy", proxy)
    with pytest.raises(errors.UnavailableError, match="HTTPS_PROXY") as caught:
        create_client(EngineSettings(url="https://a.example"))  # which makes no request
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("status", "text", "request_count", "expected_message"),
    [
        (502, "Bad gateway", 2, None),
        (200, '{"progress": 0.5}\n', 2, None),
        (200, '{"progress": 0.5}\n{"result": {"sec', 2, None),
        (200, "<html>", 1, "not a Shadowpost engine's"),
        (404, "Not found", 1, "not a Shadowpost engine's"),
        (307, "{}", 1, "not a Shadowpost engine's"),
    ],
)
async def test_foreign_responses_are_retried_or_rejected(status, text, request_count, expected_message):
    headers = {"Content-Type": STREAM_HEADERS["Accept"], "Location": "/engine/v1/recover"}
    responses = [web.Response(body=b'{"result": {"secret": "aGk=", "bad": [], "later": 1}}\n', headers=headers)]
    responses.append(web.Response(status=status, body=text.encode(), headers=headers if "{" in text else None))

    async def handle_request(request):
        return responses.pop()

    app = web.Application()
    app.router.add_post("/engine/v1/recover", handle_request)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ensure_certificate(EngineSettings()))
    stub = Stub(app)
    await stub.start_server(ssl=context)
    async with stub:
        client = create_client(EngineSettings(url=str(stub.make_url("/engine/")), token=TOKEN))
        if expected_message:
            with pytest.raises(errors.UnavailableError, match=expected_message):
                await client.recover_secret([])
        else:
            assert (await client.recover_secret([])).secret == b"hi"
        await client.close()
    assert len(responses) == 2 - request_count


async def test_progress_is_sampled_by_time(harness, monkeypatch):
    monkeypatch.setattr(events, "PROGRESS_INTERVAL_SECONDS", 60)

    async def report_often(shares, progress):
        for step in range(100):
            progress(step / 100)
            await asyncio.sleep(0.001)
        return results.RecoveryResult(SECRET)

    harness.engine.recover_secret, fractions = report_often, []
    await harness.create_client().recover_secret([], progress=fractions.append)
    assert fractions == [1.0]


async def test_connections_are_reused_after_a_burst(harness):
    client, connections = harness.create_client(), []
    for _ in range(2):
        harness.engine.unblocked.clear()
        calls = asyncio.gather(*(client.scan_text("", []) for _ in range(200)))
        await wait_until(lambda: harness.engine.active_call_count == 200)
        connections.append(set(harness.server.server_state.connections))
        harness.engine.unblocked.set()
        await calls
    assert connections[0] == connections[1]


def test_only_an_identical_bag_is_replaced_with_the_shipped_one():
    shipped = bags.load_shipped_bags()[0]
    assert schemas.resolve_bag(schemas.BagSchema.model_validate(shipped)) is shipped
    for change in {"name": "other"}, {"version": 99}, {"words": shipped.words[1:]}, {"posts": ("Hello.",)}:
        changed = dataclasses.replace(shipped, **change)
        assert schemas.resolve_bag(schemas.BagSchema.model_validate(changed)) == changed


@pytest.mark.parametrize("variable", ["https_proxy", "all_proxy"])
async def test_remote_engine_is_reached_through_the_proxy(monkeypatch, variable):
    requests = []

    async def refuse_tunnel(reader, writer):
        requests.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with await asyncio.start_server(refuse_tunnel, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv(variable, f"me:password@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        client = create_client(EngineSettings(url="https://a.example", token=TOKEN, retry_seconds=0))
        with pytest.raises(errors.UnavailableError, match="cannot be reached"):
            await client.recover_secret([])
        await client.close()
    (request,) = requests
    assert request.startswith(b"CONNECT a.example:443 ")
    assert b"Proxy-Authorization: Basic" in request
    assert TOKEN.encode() not in request
