"""The listening server: its socket, its TLS, and its backend's lifecycle."""

import asyncio
import socket
import ssl
import time
from typing import TypeGuard

import uvicorn

from shadowpost.client.auth import ensure_token
from shadowpost.client.settings import EngineSettings, is_loopback
from shadowpost.common.errors import InputError, UnavailableError
from shadowpost.engine.server.app import create_app
from shadowpost.engine.server.backend import ServerBackend
from shadowpost.engine.server.certificate import ensure_certificate
from shadowpost.engine.server.connection import TlsConnection

SHUTDOWN_GRACE_SECONDS = 5.0  # for running calls at shutdown; clients send the rest again
IDLE_TIMEOUT_SECONDS = 30  # longer than the client keeps a connection, so that the client is the one to close it
MAX_IDLE_CONNECTIONS = 512  # with the open calls, within the usual limit of 1,024 open files


class EngineServer(uvicorn.Server):
    """Listens from construction on. Setting `should_exit` stops it."""

    def __init__(self, settings: EngineSettings, backend: ServerBackend) -> None:
        _check_tls(settings)
        self.ready_event = asyncio.Event()
        self._backend = backend
        self._idle_since: dict[tuple[TlsConnection, object], float] = {}  # by connection and its last request
        super().__init__(
            uvicorn.Config(
                create_app(backend, ensure_token(settings), self.ready_event),
                http=TlsConnection.with_context(_create_tls_context(settings)),
                ws="none",
                lifespan="off",
                log_config=None,
                log_level="warning",
                access_log=False,  # a careless caller may put anything in a URL
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=IDLE_TIMEOUT_SECONDS,
            )
        )
        self._socket = _create_listener(settings.host, settings.port)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self.url = f"https://{host}:{self._socket.getsockname()[1]}"

    async def run_until_stopped(self) -> None:
        """Answer probes while the backend starts. If it cannot, stop and raise its error."""

        async def start_backend() -> None:
            try:
                await self._backend.start()
            except Exception:
                self.should_exit = True
                raise
            self.ready_event.set()

        start_task = asyncio.create_task(start_backend())
        try:
            await self.serve([self._socket])
        finally:
            self._socket.close()
            start_task.cancel()
            await asyncio.wait([start_task])
            await self._backend.close()
        if not start_task.cancelled():
            start_task.result()

    async def on_tick(self, counter: int) -> bool:
        self._drop_idle_connections()
        return await super().on_tick(counter)

    def _drop_idle_connections(self) -> None:
        """Close old and excess idle connections.

        Uvicorn's timeout starts only after a response and any byte cancels it, and its limit would reject callers.
        """
        now = time.monotonic()
        idle = [(connection, connection.cycle) for connection in self.server_state.connections if _is_idle(connection)]
        self._idle_since = {idle_key: self._idle_since.get(idle_key, now) for idle_key in idle}
        for rank, idle_key in enumerate(sorted(idle, key=self._idle_since.__getitem__, reverse=True)):
            if rank >= MAX_IDLE_CONNECTIONS or now - self._idle_since[idle_key] > IDLE_TIMEOUT_SECONDS:
                idle_key[0].abort()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        grace_seconds = SHUTDOWN_GRACE_SECONDS if self.ready_event.is_set() else 0
        timer = asyncio.get_running_loop().call_later(grace_seconds, self.drop_connections)
        await super().shutdown(sockets)
        timer.cancel()

    def drop_connections(self) -> None:
        for connection in list(self.server_state.connections):
            assert isinstance(connection, TlsConnection)
            connection.abort()


def _is_idle(connection: object) -> TypeGuard[TlsConnection]:
    """Return whether `connection` has no request in progress and no unsent response."""
    return (
        isinstance(connection, TlsConnection)
        and (connection.cycle is None or connection.cycle.response_complete)
        and not connection.transport.is_closing()  # a TLS transport that was closed twice raises on other methods
        and not connection.transport.get_write_buffer_size()
    )


def _check_tls(settings: EngineSettings) -> None:
    if settings.tls_cert is not None:
        return
    if settings.tls_key is not None:
        raise InputError("tls_key is set without tls_cert.", "Set both.")
    if not is_loopback(settings.host):
        raise InputError(
            f"Listening on {settings.host} needs TLS with a certificate for the name that clients use.",
            "Set tls_cert and tls_key, or stay on 127.0.0.1 and use an SSH tunnel.",
        )


def _create_tls_context(settings: EngineSettings) -> ssl.SSLContext:
    certificate_path = settings.tls_cert or ensure_certificate(settings)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate_path, settings.tls_key, password="")
    except OSError as error:
        raise InputError(
            f"The certificate {certificate_path} and its key cannot be used: {error.strerror}.",
            "Set tls_cert and tls_key to a matching pair of PEM files, the key without a passphrase.",
        ) from None
    return context


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UnavailableError(
            f"The engine cannot listen on {host}, port {port}: {error.strerror}.",
            "Stop the engine that runs there, or choose another host or port.",
        ) from None
    # asyncio sets this only on sockets of its own; without it, each short response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
