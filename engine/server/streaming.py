"""Responses, which write a call's events to its connection and cancel the call on disconnection."""

import asyncio
import json
from contextlib import aclosing
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from shadowpost.client.error_schemas import ErrorBody, ErrorEnvelope
from shadowpost.client.events import STREAM_MEDIA_TYPE, Operation, stream_events

OUTCOME_KEY = "shadowpost.outcome"  # in the ASGI scope, where a response stores "ok" or an error's code

_NO_STORE_HEADERS = {"Cache-Control": "no-store"}
_HEADERS_BY_STATUS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
}
_STREAM_HEADERS = Headers({**_NO_STORE_HEADERS, "Content-Type": STREAM_MEDIA_TYPE, "X-Accel-Buffering": "no"}).raw


class ErrorResponse(JSONResponse):
    def __init__(self, body: ErrorBody) -> None:
        super().__init__(
            ErrorEnvelope(error=body).model_dump(),
            body.status,
            _NO_STORE_HEADERS | _HEADERS_BY_STATUS.get(body.status, {}),
        )
        self._code = body.code

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[OUTCOME_KEY] = self._code
        await super().__call__(scope, receive, send)


class EventStreamResponse(Response):
    """Delays the HTTP status until the first event, so that an early error, such as overload, sets it."""

    def __init__(self, operation: Operation) -> None:
        super().__init__()
        self._operation = operation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def cancel_on_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            send_task.cancel()

        async with asyncio.TaskGroup() as group:
            send_task = group.create_task(self._send_events(scope, receive, send))
            disconnect_task = group.create_task(cancel_on_disconnect())
            send_task.add_done_callback(lambda _: disconnect_task.cancel())

    async def _send_events(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_streaming = STREAM_MEDIA_TYPE in Headers(scope=scope).get("Accept", "")
        has_started = False
        async with aclosing(stream_events(self._operation)) as stream:
            async for event in stream:
                is_last = event.progress is None
                if is_last:
                    scope[OUTCOME_KEY] = event.error.code if event.error else "ok"
                if event.error and not has_started:
                    await ErrorResponse(event.error)(scope, receive, send)
                elif is_streaming:
                    if not has_started:
                        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
                        has_started = True
                    # ASCII, because many readers also break lines at U+2028 and similar characters.
                    line = json.dumps(event.model_dump(exclude_none=True)) + "\n"
                    await send({"type": "http.response.body", "body": line.encode(), "more_body": not is_last})
                elif is_last:
                    await JSONResponse(event.result, headers=_NO_STORE_HEADERS)(scope, receive, send)
