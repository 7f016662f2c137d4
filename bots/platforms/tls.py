"""The adapters' TLS configuration."""

import ssl
from functools import cache

import httpx


@cache
def get_ssl_context() -> ssl.SSLContext:
    """Return a context that trusts the public certificate authorities, or those in SSL_CERT_FILE.

    Python's default context finds no certificates on some systems, including macOS.
    """
    return httpx.create_ssl_context()
