"""Settings, the token, TLS, and installs that lack the engine."""

import asyncio
import datetime
import ipaddress
import signal
import ssl
import subprocess
import sys

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import ValidationError

from shadowpost.client.settings import EngineSettings
from shadowpost.common.errors import InputError, UnavailableError
from shadowpost.engine.local_engine import LocalEngine
from tests.integration.http.served import BAGS, KEY, SECRET, TOKEN, wait_until


def create_certificate(directory, name, address="127.0.0.1"):
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), False)
    files = {"tls_cert": directory / f"{name}.crt", "tls_key": directory / f"{name}.key"}
    pem = serialization.Encoding.PEM
    files["tls_cert"].write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    files["tls_key"].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return files


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1:1", "http://LOCALHOST", "http://[::1]:1", "https://a.example/engine"]
)
def test_settings_accept_https_and_loopback_urls(url):
    assert EngineSettings(url=f" {url}/\n").url == url.lower()


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("http://192.0.2.1:8470", "needs https"),
        ("http://localhost.example", "needs https"),
        ("127.0.0.1:8470", "looks like"),
        ("https://a.example/?token=hunter2", "looks like"),
        ("https://me:hunter2@a.example", "no user or password"),
        ("https://me:hunter2", "looks like"),
        ("https://a.example:0", "looks like"),
        ("https://a b.example", "looks like"),
    ],
)
def test_other_urls_are_refused_and_not_quoted(url, expected_message):
    with pytest.raises(ValidationError, match=expected_message) as caught:
        EngineSettings(url=url)
    assert "hunter2" not in str(caught.value)


async def test_default_token_is_private_and_persists_across_restarts(start_server, token_file):
    served = start_server(token=None)
    assert len(await served.create_client(token=None).split_secret(SECRET, 2, BAGS, KEY)) == 3
    assert (token_file.stat().st_mode & 0o777, token_file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    modes = {path.name: path.stat().st_mode & 0o777 for path in token_file.parent.iterdir()}
    assert modes == dict.fromkeys(["engine-token", "engine-token.crt", "engine-token.key"], 0o600)
    token = token_file.read_text()
    assert len(token) > 40
    assert len(await start_server(token=None).create_client(token=token).split_secret(SECRET, 2, BAGS, KEY)) == 3


async def test_token_file_may_have_a_bom_and_whitespace(harness, tmp_path, token_file):
    (tmp_path / "token").write_bytes(f"\ufeff {TOKEN}\r\n\r\n".encode())
    client = harness.create_client(token=None, token_file=tmp_path / "token", ca_file=f"{token_file}.crt")
    assert (await client.scan_text("", [])).messages == ()


@pytest.mark.parametrize("token", ["", "short", "two words that are long enough", "é" * 20])
async def test_server_rejects_a_short_or_malformed_token(start_server, tmp_path, token):
    (tmp_path / "token").write_text(token)
    with pytest.raises(UnavailableError, match="16 or more"):
        start_server(token=None, token_file=tmp_path / "token")


async def test_missing_or_wrong_token_is_explained(harness, token_file):
    with pytest.raises(UnavailableError, match=str(token_file)):
        await harness.create_client(token=None).scan_text("", [])
    with pytest.raises(UnavailableError, match="refused the token"):
        await harness.create_client(token=TOKEN + "x").scan_text("x" * 3_000_000, [])
    assert not token_file.exists()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "a.example"])
async def test_server_rejects_a_public_host_without_a_certificate(start_server, host, monkeypatch):
    monkeypatch.setattr(
        "shadowpost.engine.server.server._create_listener", lambda *_: pytest.fail("It tried to listen.")
    )
    with pytest.raises(InputError, match="needs TLS"):
        start_server(host=host)


async def test_custom_certificate_is_trusted_only_through_its_ca_file(start_server, tmp_path):
    files = create_certificate(tmp_path, "engine")
    served = start_server(**files)
    assert served.url.startswith("https://")
    assert len(await served.create_client(ca_file=files["tls_cert"]).split_secret(SECRET, 2, BAGS, KEY)) == 3
    for ca_file in (None, create_certificate(tmp_path, "other")["tls_cert"]):
        with pytest.raises(UnavailableError, match="not trusted"):
            await served.create_client(ca_file=ca_file).split_secret(SECRET, 2, BAGS, KEY)
    assert served.server.server_state.total_requests == 1


async def test_tls_connection_closed_twice_does_not_stop_the_server(start_server, tmp_path):
    """As when a response ends just as its caller disconnects."""
    files = create_certificate(tmp_path, "engine")
    served, trust = start_server(**files), ssl.create_default_context(cafile=files["tls_cert"])
    _, writer = await asyncio.open_connection("127.0.0.1", served.port, ssl=trust)
    await wait_until(lambda: [each.scheme for each in served.server.server_state.connections] == ["https"])
    (connection,) = served.server.server_state.connections
    connection.transport.close()
    connection.transport.close()
    assert not await served.server.on_tick(1)
    writer.close()
    await wait_until(lambda: not served.server.server_state.connections)


async def test_serving_without_the_models_libraries_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "shadowpost.engine.model.scheduler", None)
    with pytest.raises(UnavailableError, match="`engine` extra"):
        await LocalEngine().start()


async def test_tls_configuration_errors_name_their_cause(start_server, harness, tmp_path):
    files, other_host_files = (
        create_certificate(tmp_path, "engine"),
        create_certificate(tmp_path, "elsewhere", "127.0.0.2"),
    )
    with pytest.raises(UnavailableError, match="mismatch"):
        await start_server(**other_host_files).create_client(ca_file=other_host_files["tls_cert"]).scan_text("", [])
    with pytest.raises(UnavailableError, match="No certificate"):
        harness.create_client(url="https://127.0.0.1", ca_file=files["tls_key"])
    for key in (other_host_files["tls_key"], tmp_path / "missing", None):
        with pytest.raises(InputError, match="cannot be used"):
            start_server(tls_cert=files["tls_cert"], tls_key=key)


async def test_port_in_use_is_reported(harness, start_server):
    with pytest.raises(UnavailableError, match=f"port {harness.port}"):
        start_server(port=harness.port)


BOTS_ONLY_SCRIPT = """
import asyncio, sys
sys.modules.update(dict.fromkeys("torch numba tokenizers fastapi starlette uvicorn prometheus_client".split()))
from shadowpost.api import create_client
from shadowpost.client.settings import EngineSettings
from shadowpost.common.errors import UnavailableError
from shadowpost.engine.server.serve import serve_engine
async def read_remotely():
    client = create_client(EngineSettings(url=sys.argv[1], token_file=sys.argv[2]))
    print(await client.scan_text("", []))
    await client.close()
asyncio.run(read_remotely())
for attempt in (lambda s: asyncio.run(create_client(s).scan_text("", [])), lambda s: serve_engine(s, print)):
    try:
        attempt(EngineSettings(port=0))
    except UnavailableError as error:
        print(error.hint)
"""
SERVER_SCRIPT = """
import sys
from shadowpost.client.settings import EngineSettings
from shadowpost.engine.server import serve
from tests.fakes.engine import FakeEngine
class Closing(FakeEngine):
    async def close(self):
        print("Closed.")
serve.LocalEngine = lambda device: Closing()
serve.serve_engine(EngineSettings(port=0, token_file=sys.argv[1]), print)
"""


def test_bots_only_install_uses_a_server_in_another_process(tmp_path, pytestconfig):
    token = tmp_path / "token"
    options = {"text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "cwd": pytestconfig.rootpath}
    with subprocess.Popen([sys.executable, "-uc", SERVER_SCRIPT, token], **options) as server:
        try:
            url = server.stdout.readline().removeprefix("Listening on ").strip()
            output_lines = subprocess.run(
                [sys.executable, "-c", BOTS_ONLY_SCRIPT, url, token], **options
            ).stdout.splitlines()
        finally:
            server.send_signal(signal.SIGTERM)
        assert server.stdout.read() == f"The token is in {token}\nThe certificate is in {token}.crt\nReady.\nClosed.\n"
    assert server.returncode == 0
    assert output_lines[0] == "ScanResult(messages=(), failures=())"
    assert [".[engine]" in line for line in output_lines[1:]] == [True, True]
