"""The client's connections: their pool, proxies, timeouts, and the causes of their failures."""

import asyncio
import ssl
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
from yarl import URL

from shadowpost.client.events import READ_TIMEOUT_SECONDS
from shadowpost.client.settings import EngineSettings, is_loopback
from shadowpost.client.trust import TrustStore
from shadowpost.common.errors import UnavailableError

CHUNK_BYTES = 2**18
CONNECT_TIMEOUT_SECONDS = 5.0
KEEPALIVE_SECONDS = 20.0  # less than the server's IDLE_TIMEOUT_SECONDS


class RetryableError(Exception):
    """The engine did not finish, for a reason that a restart may explain."""


class StreamedResponse(NamedTuple):
    status: int
    content_type: str
    chunks: AsyncIterator[bytes]


class EngineTransport:
    """Uses aiohttp, whose cost for a request does not grow with the number of open connections as httpx's does."""

    def __init__(self, settings: EngineSettings) -> None:
        url = URL(settings.url or "")
        self.url = str(url.with_scheme("https").with_port(url.port))  # an http:// URL gets TLS too
        self._proxy = _find_proxy(url)
        self._trust_store = TrustStore(settings, is_loopback(url.host or ""))
        self._session: aiohttp.ClientSession | None = None  # constructing it needs a running event loop
        self._is_closed = False

    @asynccontextmanager
    async def post(self, path: str, body: bytes, headers: dict[str, str]) -> AsyncIterator[StreamedResponse]:
        """Raise `RetryableError` if no chunk is sent or received for READ_TIMEOUT_SECONDS, or on a failure."""
        tls_context = self._trust_store.get_context()
        timeout, loop = asyncio.timeout(READ_TIMEOUT_SECONDS), asyncio.get_running_loop()

        async def upload_chunks() -> AsyncIterator[bytes]:
            for start in range(0, len(body), CHUNK_BYTES):
                extend_timeout()
                yield body[start : start + CHUNK_BYTES]

        async def download_chunks() -> AsyncIterator[bytes]:
            while chunk := await response.content.readany():
                extend_timeout()
                yield chunk

        def extend_timeout() -> None:
            if not timeout.expired():
                timeout.reschedule(loop.time() + READ_TIMEOUT_SECONDS)

        try:
            async with (
                timeout,
                self._get_session().post(
                    self.url + path,
                    data=body if len(body) <= CHUNK_BYTES else upload_chunks(),
                    headers=headers | {"Content-Length": str(len(body))},
                    ssl=tls_context,
                    proxy=self._proxy,
                    allow_redirects=False,
                ) as response,
            ):
                yield StreamedResponse(response.status, response.headers.get("Content-Type", ""), download_chunks())
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise self._convert_error(error, tls_context) from None

    async def close(self) -> None:
        self._is_closed = True
        if self._session is not None:
            await self._session.close()

    def _get_session(self) -> aiohttp.ClientSession:
        if self._is_closed:
            raise UnavailableError("The connection to the engine was closed.")
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_SECONDS),
                timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._session

    def _convert_error(self, error: Exception, tls_context: ssl.SSLContext) -> Exception:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            if self._trust_store.get_context() is not tls_context:
                return RetryableError("has a new certificate")
            reason = getattr(error.certificate_error, "verify_message", "it cannot be verified").rstrip(".")
            return UnavailableError(f"The certificate of {self.url} is not trusted: {reason}.", self._trust_store.hint)
        if isinstance(error, aiohttp.ClientSSLError) and "WRONG_VERSION_NUMBER" in str(error.os_error):
            return UnavailableError(
                f"{self.url} does not speak TLS, so nothing was sent to it.",
                "Check that the program on that port is `shadowpost engine`, of the same version.",
            )
        if isinstance(
            error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError
        ):
            return RetryableError("cannot be reached")
        return RetryableError("stopped responding" if isinstance(error, TimeoutError) else "dropped the connection")


def _find_proxy(url: URL) -> URL | None:
    """Read the proxy variables once. aiohttp's `trust_env` would read them and ~/.netrc on a thread for each call."""
    if is_loopback(url.host or "") or urllib.request.proxy_bypass(f"{url.raw_host}:{url.port}"):
        return None
    proxies = urllib.request.getproxies()
    if not (address := proxies.get("https") or proxies.get("all")):
        return None
    try:
        proxy = URL(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    except ValueError:  # its text can quote the proxy's password
        pass
    raise UnavailableError(
        "The proxy in HTTPS_PROXY or ALL_PROXY cannot be used.", "Give it an http:// address, or unset the variable."
    )
