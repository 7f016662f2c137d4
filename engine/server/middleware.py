"""The checks before a request is parsed: TLS, the token, the body's size limit, and the server's capacity."""

import asyncio
import hmac
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shadowpost.client.error_schemas import AuthenticationError, ErrorBody
from shadowpost.client.events import READ_TIMEOUT_SECONDS
from shadowpost.client.requests import MIB, REQUEST_TYPES, check_body_size
from shadowpost.common.errors import BusyError, InputError, ShadowpostError
from shadowpost.engine.server.streaming import ErrorResponse

MAX_OPEN_REQUESTS = 256
UNMETERED_BODY_BYTES = MIB // 4  # of each body; so scans that use all of SHARED_BODY_BYTES cannot block short requests
SHARED_BODY_BYTES = 96 * MIB
PROBE_PATHS = ("/healthz", "/readyz")

_BODY_LIMITS = {call.get_path(): call.max_body_bytes for call in REQUEST_TYPES}


class AuthMiddleware:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()
        self._request_count = 0
        self._shared_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in PROBE_PATHS:
            return await self._app(scope, receive, send)
        try:
            if scope["scheme"] != "https":
                raise InputError(
                    "The engine takes this request only over TLS, since plain HTTP does not show who receives it.",
                    "Upgrade Shadowpost, or use https:// and trust the certificate that `shadowpost engine` names.",
                )
            headers = Headers(scope=scope)
            self._check_token(headers)
            limit = _BODY_LIMITS.get(scope["path"])
            if limit is None:  # no other route reads a body
                return await self._app(scope, receive, send)
            check_body_size(int(headers.get("Content-Length", 0)), limit)
            with self._reserve_capacity() as reserve_bytes:
                await self._app(scope, await _buffer_body(receive, limit, reserve_bytes), send)
        except ShadowpostError as error:
            await ErrorResponse(ErrorBody.from_exception(error))(scope, receive, send)

    def _check_token(self, headers: Headers) -> None:
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(), self._token):
            raise AuthenticationError(
                "The engine refused the token.", "Set token_file to a copy of the file that `shadowpost engine` names."
            )

    @contextmanager
    def _reserve_capacity(self) -> Iterator[Callable[[int], None]]:
        """Count one open request, and yield a function that reserves shared bytes as its body grows."""
        reserved = 0

        def reserve_bytes(size: int) -> None:
            nonlocal reserved
            extra = max(size - UNMETERED_BODY_BYTES, 0) - reserved
            if self._shared_bytes + extra > SHARED_BODY_BYTES:
                raise BusyError("The engine is busy with other long texts.", "Try again in a moment.")
            self._shared_bytes += extra
            reserved += extra

        if self._request_count >= MAX_OPEN_REQUESTS:
            raise BusyError("The engine is busy.", "Try again in a moment.")
        self._request_count += 1
        try:
            yield reserve_bytes
        finally:
            self._request_count -= 1
            self._shared_bytes -= reserved


async def _buffer_body(receive: Receive, limit: int, reserve_bytes: Callable[[int], None]) -> Receive:
    """Buffer the body, counting the bytes actually received, and return a `receive` that replays it."""
    body, has_more = bytearray(), True
    while has_more:
        try:
            async with asyncio.timeout(READ_TIMEOUT_SECONDS):
                message = await receive()
        except TimeoutError:
            message = {"type": "http.disconnect"}
        if message["type"] == "http.disconnect":
            raise InputError("The request's body stopped before its end.", "Send it again.")
        body += message.get("body", b"")
        check_body_size(len(body), limit)
        reserve_bytes(len(body))
        has_more = message.get("more_body", False)
    pending: deque[Message] = deque([{"type": "http.request", "body": bytes(body)}])

    async def replay_body() -> Message:
        return pending.pop() if pending else await receive()

    return replay_body
