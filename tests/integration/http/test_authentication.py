"""With default settings, another process on the engine's loopback port receives neither the token nor a secret."""

import asyncio
import base64
import shutil
import ssl

import httpx
import pytest

from shadowpost.client.settings import EngineSettings
from shadowpost.common.errors import UnavailableError
from shadowpost.engine.server import middleware
from shadowpost.engine.server.certificate import ensure_certificate, generate_key_and_certificate
from tests.integration.http.served import BAGS, KEY, SECRET, TOKEN, build_split_body, wait_until


@pytest.fixture
def certificate_path(token_file):
    return token_file.with_suffix(".crt")


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("has_tls", [False, True])
@pytest.mark.parametrize("pinned_file", ["present", "missing", "damaged"])
async def test_another_listener_receives_nothing(harness, tmp_path, certificate_path, scheme, has_tls, pinned_file):
    await harness.crash()
    if pinned_file == "missing":
        certificate_path.unlink()
    elif pinned_file == "damaged":
        certificate_path.write_bytes(b"\xff damaged")
    received, context = [], None
    if has_tls:
        (tmp_path / "other.pem").write_bytes(generate_key_and_certificate())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / "other.pem")

    async def record_request(reader, writer):
        received.append(await reader.read(2**16))
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(record_request, "127.0.0.1", harness.port, ssl=context):
        with pytest.raises(UnavailableError, match="is not trusted" if has_tls else "does not speak TLS") as caught:
            await harness.create_client(url=f"{scheme}://127.0.0.1:{harness.port}").split_secret(SECRET, 2, BAGS, KEY)
    if has_tls:
        assert received == []
        assert str(certificate_path) in caught.value.hint
    else:
        (client_hello,) = received
        assert client_hello.startswith(b"\x16\x03")
        assert TOKEN.encode() not in client_hello
        assert base64.b64encode(SECRET) not in client_hello


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_http_url_still_works_over_tls(harness, host):
    assert len(await harness.create_client(url=f"http://{host}:{harness.port}").split_secret(SECRET, 2, BAGS, KEY)) == 3
    assert [connection.scheme for connection in harness.server.server_state.connections] == ["https"]


async def test_client_needs_only_copies_of_the_token_and_certificate(start_server, tmp_path, token_file):
    served = start_server(token=None)
    for name in ("engine-token", "engine-token.crt"):
        shutil.copy(token_file.with_name(name), tmp_path)
    assert (
        await served.create_client(token=None, token_file=tmp_path / "engine-token").scan_text("", [])
    ).messages == ()


async def test_other_programs_can_verify_the_certificate(harness, certificate_path):
    context = ssl.create_default_context(cafile=certificate_path)
    async with httpx.AsyncClient(verify=context, trust_env=False) as http:
        for host in ("127.0.0.1", "localhost"):
            assert (await http.get(f"https://{host}:{harness.port}/healthz")).status_code == 200


async def test_plain_http_serves_only_the_probes(harness):
    url = harness.url.replace("https", "http")
    for path in middleware.PROBE_PATHS:
        assert (await harness.http.get(url + path)).status_code == 200
    for response in (
        await harness.http.post(f"{url}/v1/split", json=build_split_body()),
        await harness.http.get(f"{url}/metrics"),
    ):
        assert response.status_code == 400
        assert "only over TLS" in response.json()["error"]["message"]


async def test_retrying_client_loads_a_new_certificate(harness, start_server, certificate_path, caplog):
    client = harness.create_client()
    await client.scan_text("", [])
    await harness.crash()
    certificate_path.unlink()
    certificate_path.with_suffix(".key").unlink()
    call = asyncio.create_task(client.scan_text("", []))
    await wait_until(lambda: "Trying for" in caplog.text)
    start_server(port=harness.port)
    assert (await call).messages == ()


@pytest.mark.parametrize("data", [b"\x16", b"\x16\x03\x01\x00\x04junk"], ids=["cut off", "malformed"])
async def test_failed_handshake_leaves_no_connection(harness, data, caplog):
    _, writer = await asyncio.open_connection("127.0.0.1", harness.port)
    await wait_until(lambda: harness.server.server_state.connections)
    writer.write(data)
    writer.close()
    await wait_until(lambda: not harness.server.server_state.connections)
    assert caplog.text == ""


def test_certificate_is_created_once_and_restored_from_the_key_file(certificate_path):
    key_path = ensure_certificate(EngineSettings())
    expected = key_path.read_bytes(), certificate_path.read_bytes()
    certificate_path.unlink()
    ensure_certificate(EngineSettings())
    assert (key_path.read_bytes(), certificate_path.read_bytes()) == expected
    assert b"PRIVATE" not in expected[1]


@pytest.mark.parametrize(
    ("key_pem", "message"),
    [(None, "no private key"), (b"", "is damaged"), (generate_key_and_certificate(), "does not belong")],
    ids=["missing", "damaged", "different"],
)
def test_existing_certificate_is_never_replaced(certificate_path, key_pem, message):
    key_path = ensure_certificate(EngineSettings())
    expected = certificate_path.read_bytes()
    key_path.unlink()
    if key_pem is not None:
        key_path.write_bytes(key_pem)
    with pytest.raises(UnavailableError, match=message):
        ensure_certificate(EngineSettings())
    assert certificate_path.read_bytes() == expected


def test_unwritable_directory_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UnavailableError, match="cannot be stored in"):
        ensure_certificate(EngineSettings(token_file=tmp_path / "file" / "token"))
