"""Which certificates the client trusts. It sends nothing before the engine has proved that it holds one."""

import ssl
from contextlib import suppress

from shadowpost.client.auth import get_certificate_path
from shadowpost.client.settings import EngineSettings
from shadowpost.common.errors import UnavailableError


class TrustStore:
    """Trusts `ca_file` if it is set. Otherwise it pins the engine's own certificate on loopback, and trusts the public
    authorities elsewhere.
    """

    def __init__(self, settings: EngineSettings, is_loopback: bool) -> None:
        self._pinned_path = get_certificate_path(settings) if is_loopback and settings.ca_file is None else None
        self._pinned_pem = b""
        self.hint = "Set ca_file to a copy of the engine's certificate, and use a host name that it lists."
        if self._pinned_path is not None:
            self._context = _create_pinned_context(self._pinned_pem)
            self.hint = (
                f"Nothing was sent. If the engine is on that port, copy its certificate to {self._pinned_path}, "
                "or set ca_file."
            )
        elif settings.ca_file is None:
            import httpx  # slow to import; it finds the public authorities on systems where Python finds none

            self._context = httpx.create_ssl_context()
        else:
            try:
                self._context = ssl.create_default_context(cafile=settings.ca_file)
            except OSError as error:
                raise UnavailableError(
                    f"No certificate can be read from {settings.ca_file}: {error.strerror}.",
                    "Set ca_file to a copy of the engine's certificate, as PEM.",
                ) from None

    def get_context(self) -> ssl.SSLContext:
        """Return the same object until the pinned file changes. The engine may create it after the client starts."""
        if self._pinned_path is not None:
            pem = b""
            with suppress(OSError):
                pem = self._pinned_path.read_bytes()
            if pem != self._pinned_pem:
                self._context, self._pinned_pem = _create_pinned_context(pem), pem
        return self._context


def _create_pinned_context(pem: bytes) -> ssl.SSLContext:
    """The context trusts nobody if `pem` holds no certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # the certificate identifies the engine, at any loopback address
    with suppress(ssl.SSLError, ValueError):
        context.load_verify_locations(cadata=pem.decode("ascii", errors="ignore"))
    return context
