"""The HTTP API as another program sees it."""

import asyncio
import base64
import gc
import json
import re
import weakref
from unittest.mock import AsyncMock

import jsonschema
import pytest

from shadowpost.client import error_schemas, events, requests
from shadowpost.common.errors import BusyError, UnavailableError
from shadowpost.engine.server import middleware, server
from tests.fakes.engine import FakeEngine
from tests.integration.http.served import BAGS, KEY, SECRET, STREAM_HEADERS, TOKEN, build_split_body, wait_until

JSON_HEADERS = {"Content-Type": "application/json"}


async def stream_chunks(*parts):
    for part in parts:
        yield part


async def test_requests_and_responses_conform_to_the_openapi_schema(harness):
    description = (await harness.http.get("/openapi.json")).json()

    def assert_conforms(value, content, kind="application/json"):
        jsonschema.validate(value, content["content"][kind]["schema"] | {"components": description["components"]})

    async def post(name, body):
        operation = description["paths"][f"/v1/{name}"]["post"]
        assert operation["security"]
        assert_conforms(body, operation["requestBody"])
        for line in (await harness.http.post(f"/v1/{name}", json=body, headers=STREAM_HEADERS)).text.splitlines():
            assert_conforms(json.loads(line), operation["responses"]["200"], STREAM_HEADERS["Accept"])
        response = await harness.http.post(f"/v1/{name}", json=body)
        assert response.headers["Cache-Control"] == "no-store"
        assert_conforms(response.json(), operation["responses"][str(response.status_code)])
        return response.json()

    shadows = (await post("split", build_split_body()))["shadows"]
    text = " ".join(shadow["messages"][0] for shadow in shadows[:2])
    found = (await post("read", {"text": text, "keys": [None, KEY.words.upper()], "bags": ["cooking"]}))["found"]
    assert [item["key"] for item in found] == [1, 1]
    shares = [item["share"] for item in found]
    assert (await post("rewrite", {"shares": shares[:1], "bag": "music", "key": KEY.words}))["topic"] == "music"
    assert base64.b64decode((await post("recover", {"shares": shares}))["secret"]) == SECRET
    assert (await post("recover", {"shares": shares[:1]}))["error"]["code"] == "too_few_shares"


@pytest.mark.parametrize("header", ["", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", b"Bearer \xe9"])
async def test_only_the_probes_answer_without_the_token(harness, header):
    for method, path in [
        *(("POST", call.get_path()) for call in requests.REQUEST_TYPES),
        ("GET", "/metrics"),
        ("GET", "/openapi.json"),
    ]:
        response = await harness.http.request(method, path, content=b"{", headers={"Authorization": header})
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    for path in middleware.PROBE_PATHS:
        assert (await harness.http.get(path, headers={"Authorization": header})).status_code == 200


@pytest.mark.parametrize(
    ("body", "status", "expected_message"),
    [
        (build_split_body(secret="hunter2!"), 400, "body.secret: expected standard base64"),
        (build_split_body(secret=["hunter2"]), 400, "body.secret"),
        (build_split_body(k="hunter2"), 400, "body.k"),
        (build_split_body(k="2"), 400, "body.k"),
        (build_split_body(pad_to=False), 400, "body.pad_to"),
        (build_split_body(k=4), 400, "4 of 3"),
        (build_split_body(goal="hunter2"), 400, "body.goal"),
        (build_split_body(hunter2=1), 400, "unknown field"),
        (build_split_body(key={"stretched": "", "hunter2": 1}), 400, "unknown field"),
        (build_split_body(key={"stretched": "hunter2="}), 400, "stored key"),
        (build_split_body(key="hunter " * 8), 400, "Word 1"),
        (build_split_body(bags=["hunter2", "music"]), 400, "No shipped topic has that name. The topics are books, "),
        (build_split_body(bags=[{"name": "hunter2"}]), 400, "version"),
        (build_split_body(bags=["music"] * 2000), 413, "body.bags"),
        (build_split_body(suite="hunter2"), 409, "suite"),
        ({"secret": "aHVudGVy", "k": 2, "bags": ["music"] * 2}, 400, "body.key: Field required"),
        ("hunter2", 400, "body"),
        (b'{"secret": "hunter2', 400, "JSON"),
        (b'{"secret": "hunter2\xff"}', 400, "parsing"),
        (b"", 400, "required"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_invalid_request_is_reported_and_never_echoed(harness, caplog, body, status, expected_message):
    content = body if isinstance(body, bytes) else json.dumps(body)
    response = await harness.http.post("/v1/split", content=content, headers=JSON_HEADERS)
    assert response.status_code == status
    assert expected_message in response.json()["error"]["message"]
    assert "hunter" not in response.text + caplog.text


def test_error_codes_and_statuses_match_the_manual(pytestconfig):
    rows = re.findall(
        r"^\| (\d{3}) \| (.*?) \|", (pytestconfig.rootpath / "docs/reference/engine.md").read_text("utf-8"), re.M
    )
    documented = {code: int(status) for status, codes in rows for code in re.findall(r"`(\w+)`", codes)}
    assert documented == {code: status for code, (_, status) in error_schemas.ERROR_TYPES.items()}


async def test_half_a_surrogate_pair_does_not_reach_the_engine(harness):
    harness.engine.scan_text = AsyncMock(wraps=harness.engine.scan_text)
    await harness.http.post("/v1/read", content=rb'{"text": "a \ud83d", "keys": []}', headers=JSON_HEADERS)
    assert harness.engine.scan_text.call_args.args[0] == "a \ufffd"


async def test_routing_and_content_type_errors_use_the_error_schema(harness):
    assert (await harness.http.get("/docs")).json()["error"]["message"] == "Not Found."
    wrong_method = await harness.http.get("/v1/split")
    assert (wrong_method.status_code, wrong_method.headers["Allow"]) == (405, "POST")
    assert "Content-Type" in (await harness.http.post("/v1/split", data={"k": "2"})).json()["error"]["hint"]


async def test_oversized_content_length_is_rejected_before_the_body(harness):
    reader, writer = await harness.open_connection()
    length = requests.MAX_READ_BODY_BYTES + 1
    head = f"POST /v1/read HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {length}\r\n\r\n"
    writer.write(head.encode())
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_chunked_body_is_limited_by_its_actual_size(harness):
    body = json.dumps(build_split_body()).encode().ljust(requests.MAX_BODY_BYTES)
    assert (await harness.http.post("/v1/split", content=stream_chunks(body), headers=JSON_HEADERS)).status_code == 200
    assert (
        await harness.http.post("/v1/split", content=stream_chunks(body, b" "), headers=JSON_HEADERS)
    ).status_code == 413


async def test_stalled_body_times_out_with_400(harness, monkeypatch):
    monkeypatch.setattr(middleware, "READ_TIMEOUT_SECONDS", 0.02)
    reader, writer = await harness.open_connection()
    head = f"POST /v1/read HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 9\r\n\r\n{{"
    writer.write(head.encode())
    assert b" 400 " in await reader.readline()
    writer.close()


@pytest.mark.parametrize(
    "sent",
    [b"", b"\x16\x03", b"GET /hea", b"POST /v1/read HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n"],
    ids=["nothing", "half a handshake", "half a request", "no token"],
)
async def test_idle_timeout_closes_only_connections_without_a_call(harness, monkeypatch, sent):
    harness.engine.unblocked.clear()
    call = asyncio.create_task(harness.create_client(retry_seconds=0).scan_text("", []))
    await wait_until(lambda: harness.engine.active_call_count)
    _, writer = await asyncio.open_connection("127.0.0.1", harness.port)
    writer.write(sent)
    await wait_until(lambda: len(harness.server.server_state.connections) == 2)
    monkeypatch.setattr(server, "IDLE_TIMEOUT_SECONDS", 0)
    await wait_until(lambda: len(harness.server.server_state.connections) == 1)
    harness.engine.unblocked.set()
    assert (await call).messages == ()
    writer.close()


async def test_oldest_idle_connection_is_closed_over_the_limit(harness, monkeypatch):
    monkeypatch.setattr(server, "MAX_IDLE_CONNECTIONS", 1)
    old_reader, old = await asyncio.open_connection("127.0.0.1", harness.port)
    await wait_until(lambda: harness.server._idle_since)
    new_reader, new = await asyncio.open_connection("127.0.0.1", harness.port)
    await wait_until(old_reader.at_eof)
    new.write(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
    assert b" 200 " in await new_reader.readline()
    old.close()
    new.close()


@pytest.mark.parametrize("headers", [{}, STREAM_HEADERS])
async def test_full_engine_answers_429(harness, headers):
    harness.engine.split_secret = AsyncMock(side_effect=BusyError("Full."))
    response = await harness.http.post("/v1/split", json=build_split_body(), headers=headers)
    assert (response.status_code, response.headers["Retry-After"]) == (429, "1")


async def test_calls_over_the_open_request_limit_get_429(harness, monkeypatch):
    monkeypatch.setattr(middleware, "MAX_OPEN_REQUESTS", 2)
    harness.engine.unblocked.clear()
    client = harness.create_client()
    held = asyncio.gather(client.scan_text("", []), client.scan_text("", []))
    await wait_until(lambda: harness.engine.active_call_count == 2)
    with pytest.raises(BusyError, match=r"is busy\.$"):
        await client.scan_text("", [])
    assert (await harness.get_metrics())["shadowpost_calls_open"] == 2
    harness.engine.unblocked.set()
    await held
    assert (await client.scan_text("", [])).messages == ()


async def test_shared_body_limit_rejects_long_texts_but_not_short_calls(harness, monkeypatch):
    monkeypatch.setattr(middleware, "SHARED_BODY_BYTES", middleware.UNMETERED_BODY_BYTES)
    text = "x" * (2 * middleware.UNMETERED_BODY_BYTES - 200)
    harness.engine.unblocked.clear()
    client = harness.create_client()
    scan = asyncio.create_task(client.scan_text(text, []))
    await wait_until(lambda: harness.engine.active_call_count == 1)
    with pytest.raises(BusyError, match="long texts"):
        await client.scan_text(text, [])
    split = asyncio.create_task(client.split_secret(SECRET, 2, BAGS, KEY))
    await wait_until(lambda: harness.engine.active_call_count == 2)
    harness.engine.unblocked.set()
    await asyncio.gather(scan, split)
    assert (await client.scan_text(text, [])).messages == ()


async def test_dropped_plain_request_is_cancelled_and_counted(harness):
    harness.engine.unblocked.clear()
    request = asyncio.create_task(harness.http.post("/v1/split", json=build_split_body()))
    await wait_until(lambda: harness.engine.active_call_count == 1)
    assert (await harness.get_metrics())['shadowpost_engine_requests{replica="local"}'] == 1
    request.cancel()
    await wait_until(lambda: harness.engine.active_call_count == 0 and not harness.server.server_state.tasks)
    assert (await harness.get_metrics())['shadowpost_calls_total{call="split",outcome="dropped"}'] == 1


async def test_metrics_count_outcomes(harness):
    await harness.http.post("/v1/split", json=build_split_body())
    await harness.http.post("/v1/split", json=build_split_body(k=1))
    await harness.http.post("/v1/read", headers={"Authorization": ""})
    await harness.http.post("/v1/hunter2")
    metrics = await harness.get_metrics()
    assert {name: count for name, count in metrics.items() if name.startswith("shadowpost_calls_total")} == {
        'shadowpost_calls_total{call="split",outcome="ok"}': 1,
        'shadowpost_calls_total{call="split",outcome="input"}': 1,
        'shadowpost_calls_total{call="read",outcome="token"}': 1,
    }
    assert metrics['shadowpost_call_seconds_count{call="split"}'] == 2
    assert metrics["shadowpost_replicas_ready"] == 1
    assert 'shadowpost_engine_tokens_total{replica="local"}' in metrics


async def test_starting_server_is_alive_but_not_ready_and_calls_wait(start_server, monkeypatch):
    monkeypatch.setattr(events, "HEARTBEAT_SECONDS", 0.01)
    engine, loaded = FakeEngine(), asyncio.Event()
    engine.start = loaded.wait
    harness = start_server(engine)
    assert [(await harness.http.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]
    async with harness.http.stream("POST", "/v1/split", json=build_split_body(), headers=STREAM_HEADERS) as response:
        lines = response.aiter_lines()
        assert [json.loads(await anext(lines)) for _ in range(3)] == [{"progress": 0}] * 3
        loaded.set()
        assert "result" in json.loads([line async for line in lines][-1])
    assert (await harness.http.get("/readyz")).status_code == 200


async def test_server_exits_if_the_engine_fails_its_self_test(start_server):
    engine = FakeEngine()
    engine.start = AsyncMock(side_effect=UnavailableError("The known-answer test failed."))
    engine.close = AsyncMock()
    with pytest.raises(UnavailableError, match="known-answer"):
        await start_server(engine).task
    engine.close.assert_awaited_once()


async def test_shutdown_lets_a_running_call_finish(harness):
    harness.engine.unblocked.clear()
    call = asyncio.create_task(harness.create_client(retry_seconds=0).split_secret(SECRET, 2, BAGS, KEY))
    await wait_until(lambda: harness.engine.active_call_count)
    harness.server.should_exit = True
    await wait_until(lambda: not harness.server.servers[0].is_serving())
    harness.engine.unblocked.set()
    assert len(await call) == 3
    await harness.task


async def test_shutdown_drops_calls_after_the_grace_period(harness, monkeypatch, caplog):
    monkeypatch.setattr(server, "SHUTDOWN_GRACE_SECONDS", 0)
    harness.engine.unblocked.clear()
    call = asyncio.create_task(harness.create_client(retry_seconds=0).split_secret(SECRET, 2, BAGS, KEY))
    await wait_until(lambda: harness.engine.active_call_count)
    harness.server.should_exit = True
    await harness.task
    with pytest.raises(UnavailableError, match="dropped the connection"):
        await call
    assert "Traceback" not in caplog.text


async def test_request_is_freed_while_its_connection_stays_open(harness, monkeypatch):
    seen, run = [], requests.SplitRequest.execute

    async def execute_with_weakref(call, engine, progress):
        seen.append(weakref.ref(call))
        return await run(call, engine, progress)

    monkeypatch.setattr(requests.SplitRequest, "execute", execute_with_weakref)
    await harness.create_client().split_secret(SECRET, 2, BAGS, KEY)
    await wait_until(lambda: not harness.server.server_state.tasks)
    gc.collect()
    assert harness.server.server_state.connections
    assert [call() for call in seen] == [None]


async def test_authenticated_operations_document_status_401(harness):
    paths = (await harness.http.get("/openapi.json")).json()["paths"].values()
    assert all("401" in each["responses"] for path in paths for each in path.values() if "security" in each)
