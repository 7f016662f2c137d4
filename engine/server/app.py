"""The routes, and their OpenAPI description."""

import asyncio
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from shadowpost.client import requests, schemas
from shadowpost.client.engine_protocol import ProgressCallback
from shadowpost.client.error_schemas import ErrorBody, ErrorEnvelope, SuiteMismatchError, convert_validation_errors
from shadowpost.client.events import STREAM_MEDIA_TYPE, StreamEvent
from shadowpost.common.errors import InputError, UnavailableError
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.server.backend import ServerBackend
from shadowpost.engine.server.metrics import ServerMetrics
from shadowpost.engine.server.middleware import AuthMiddleware
from shadowpost.engine.server.streaming import ErrorResponse, EventStreamResponse

METRICS_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ERROR_DESCRIPTIONS = {
    400: "The input cannot be used.",
    401: "The token is missing or wrong.",
    409: "The engine has another suite.",
    413: "The input exceeds a limit.",
    422: "The shares give no secret, or no shadow could be written.",
    429: "The engine is full. Try again.",
    500: "The engine failed.",
    503: "The engine cannot serve now.",
}
_RESPONSES: dict[int | str, dict[str, Any]] = {
    **{status: {"model": ErrorEnvelope, "description": text} for status, text in _ERROR_DESCRIPTIONS.items()},
    200: {
        "description": f"The result, or with `Accept: {STREAM_MEDIA_TYPE}` one event a line, the last a result or an "
        "error.",
        "content": {STREAM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Event"}}},
    },
}


class HealthResponse(schemas.ResponseModel):
    suite: str = DEFAULT_SUITE.id


def create_app(backend: ServerBackend, token: str, started: asyncio.Event) -> FastAPI:
    """The caller starts and closes the backend. Calls wait until it sets `started`."""
    app = FastAPI(
        title="Shadowpost engine",
        summary="Secrets to shadows and back. Nothing is kept between requests.",
        version="1",
        docs_url=None,  # these two pages run a third party's scripts, and people would type secrets into them
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
        # FastAPI's telemetry would hand request bodies and errors' texts to any exporter in the process.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    server_metrics = ServerMetrics()
    app.add_middleware(AuthMiddleware, token=token)
    app.add_middleware(server_metrics.wrap_app)
    app.add_exception_handler(RequestValidationError, _handle_request_error)
    app.add_exception_handler(HTTPException, _handle_request_error)
    # This only declares the token to OpenAPI. `AuthMiddleware` checks it, before the body is read.
    router = APIRouter(dependencies=[Depends(HTTPBearer(auto_error=False))])

    def create_response(call: requests.EngineRequest) -> EventStreamResponse:
        async def run_request(progress: ProgressCallback) -> BaseModel:
            if call.suite != DEFAULT_SUITE.id:
                raise SuiteMismatchError(
                    f"The engine has the suite {DEFAULT_SUITE.id}, and the caller expects another.",
                    "Install the same version of Shadowpost at both ends.",
                )
            await started.wait()
            return await backend.run_call(call, progress)

        return EventStreamResponse(run_request)

    @router.post(requests.SplitRequest.get_path(), response_model=schemas.SplitResponse, responses=_RESPONSES)
    async def split(call: requests.SplitRequest) -> Response:
        """Write one shadow for each bag, of which any k give the secret back."""
        return create_response(call)

    @router.post(requests.RewriteRequest.get_path(), response_model=schemas.ShadowSchema, responses=_RESPONSES)
    async def rewrite(call: requests.RewriteRequest) -> Response:
        """Write one shadow's shares again, in new words."""
        return create_response(call)

    @router.post(requests.ScanRequest.get_path(), response_model=schemas.ScanResponse, responses=_RESPONSES)
    async def read(call: requests.ScanRequest) -> Response:
        """Find the shadows in any text, and return their shares."""
        return create_response(call)

    @router.post(requests.RecoverRequest.get_path(), response_model=schemas.RecoverResponse, responses=_RESPONSES)
    async def recover(call: requests.RecoverRequest) -> Response:
        """Combine shares of one set into their secret."""
        return create_response(call)

    @router.get("/metrics", response_class=Response, responses={401: _RESPONSES[401]})
    async def metrics() -> Response:
        """Prometheus metrics, as text."""
        return Response(
            server_metrics.render_text(await backend.get_stats() if started.is_set() else {}),
            media_type=METRICS_MEDIA_TYPE,
        )

    @app.get("/healthz")
    async def health() -> HealthResponse:
        """The server is alive."""
        return HealthResponse()

    @app.get("/readyz", response_model=HealthResponse, responses={503: {"model": ErrorEnvelope}})
    async def readiness() -> HealthResponse | Response:
        """The model is loaded and has passed its known-answer test."""
        if started.is_set() and await backend.is_ready():
            return HealthResponse()
        return ErrorResponse(
            ErrorBody.from_exception(UnavailableError("The engine is starting.", "Try again in a moment."))
        )

    app.include_router(router)
    event = StreamEvent.model_json_schema(ref_template="#/components/schemas/{model}")
    del event["$defs"]
    app.openapi()["components"]["schemas"]["Event"] = event
    return app


async def _handle_request_error(request: Request, error: Exception) -> Response:
    """Replace FastAPI's error responses, which quote the input and do not follow the engine's error schema."""
    if isinstance(error, HTTPException):
        response = ErrorResponse(
            ErrorBody.from_exception(InputError(f"{error.detail}.", "See the engine's /openapi.json."))
        )
        response.status_code = error.status_code
        response.headers.update(error.headers or {})
        return response
    assert isinstance(error, RequestValidationError)
    if isinstance(error.body, bytes):
        return ErrorResponse(
            ErrorBody.from_exception(InputError("The request is not JSON.", "Send Content-Type: application/json."))
        )
    return ErrorResponse(ErrorBody.from_exception(convert_validation_errors(error.errors())))
