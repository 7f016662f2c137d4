"""One connection to the server. The port speaks TLS, and plain HTTP for the probes, which carry nothing private."""

import asyncio
import ssl
from asyncio.sslproto import SSLProtocol
from typing import Any, ClassVar

from uvicorn.protocols.http.h11_impl import H11Protocol

TLS_HANDSHAKE_RECORD = b"\x16"  # no HTTP request starts with this byte


class TlsConnection(H11Protocol):
    """Counts as an idle connection during its handshake too, so the limits on those apply. Use `with_context`."""

    tls_context: ClassVar[ssl.SSLContext]

    @classmethod
    def with_context(cls, tls_context: ssl.SSLContext) -> type[H11Protocol]:
        """Uvicorn takes a class, and passes it no argument of ours."""
        return type(cls.__name__, (cls,), {"tls_context": tls_context})

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._tcp_transport: asyncio.Transport | None = None  # set by the first data

    def data_received(self, data: bytes) -> None:
        if self._tcp_transport is None:
            self._tcp_transport = self.transport
            if data.startswith(TLS_HANDSHAKE_RECORD):
                self._start_tls(data)
                return
        super().data_received(data)

    def abort(self) -> None:
        """Close at once. A TLS transport that was closed twice can no longer do so."""
        (self._tcp_transport or self.transport).abort()

    def _start_tls(self, data: bytes) -> None:
        """Do what `loop.start_tls` does, which cannot be given the `data` that was already read."""
        handshake: asyncio.Future[None] = self.loop.create_future()
        handshake.add_done_callback(self._finish_handshake)
        tls = SSLProtocol(self.loop, self, self.tls_context, handshake, server_side=True)
        self.transport.set_protocol(tls)
        tls.connection_made(self.transport)  # after the handshake, it calls our `connection_made` with its transport
        tls.get_buffer(len(data))[: len(data)] = data
        tls.buffer_updated(len(data))

    def _finish_handshake(self, handshake: asyncio.Future[None]) -> None:
        """`SSLProtocol` does not call `connection_lost` after a failed handshake."""
        if handshake.exception() or self.scheme != "https":
            self.connections.discard(self)
