"""The engine's interface over HTTP. The server is stateless, so any call can be retried."""

import logging
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus
from typing import Any

from pydantic import ValidationError

from shadowpost.bags import Bag
from shadowpost.client import requests, schemas
from shadowpost.client.auth import read_token
from shadowpost.client.engine_protocol import ProgressCallback, validate_text
from shadowpost.client.error_schemas import ErrorEnvelope, convert_validation_errors
from shadowpost.client.events import STREAM_MEDIA_TYPE, StreamEvent
from shadowpost.client.schemas import ResponseModel, StretchedKeySchema
from shadowpost.client.settings import EngineSettings
from shadowpost.client.transport import EngineTransport, RetryableError
from shadowpost.common.errors import UnavailableError
from shadowpost.common.retry import RetryPolicy
from shadowpost.core.keys import Key
from shadowpost.core.results import RecoveryResult, ScanResult, Shadow
from shadowpost.core.schemes import Objective, Scheme, validate_split
from shadowpost.core.shares import Share

MAX_RESTARTS = 4  # limits the retries of a call that crashes the engine

log = logging.getLogger(__name__)


class HttpEngine:
    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self._transport = EngineTransport(settings)
        self._url = self._transport.url

    async def split_secret(
        self,
        secret: bytes,
        k: int,
        bags: Sequence[Bag],
        key: Key,
        *,
        scheme: Scheme = Scheme.COMPACT,
        goal: Objective | None = None,
        pad_to: int = 0,
        progress: ProgressCallback | None = None,
    ) -> list[Shadow]:
        validate_split(secret, k, len(bags), pad_to, scheme)
        body = _serialize_request(
            requests.SplitRequest,
            secret=secret,
            k=k,
            bags=bags,
            key=StretchedKeySchema.from_domain(key),
            scheme=scheme,
            goal=goal,
            pad_to=pad_to,
        )
        return (
            await self._post_with_retry(requests.SplitRequest.get_path(), body, schemas.SplitResponse, progress)
        ).to_domain()

    async def rewrite_shadow(
        self, shares: Sequence[Share], bag: Bag, key: Key, *, scheme: Scheme = Scheme.COMPACT
    ) -> Shadow:
        body = _serialize_request(
            requests.RewriteRequest, shares=shares, bag=bag, key=StretchedKeySchema.from_domain(key), scheme=scheme
        )
        return (
            await self._post_with_retry(requests.RewriteRequest.get_path(), body, schemas.ShadowSchema, None)
        ).to_domain()

    async def scan_text(
        self,
        text: str,
        keys: Sequence[Key],
        bags: Sequence[Bag] = (),
        *,
        repair: bool = True,
        progress: ProgressCallback | None = None,
    ) -> ScanResult:
        validate_text(text)
        body = _serialize_request(
            requests.ScanRequest,
            text=text,
            keys=[StretchedKeySchema.from_domain(key) for key in keys],
            bags=bags,
            repair=repair,
        )
        return (
            await self._post_with_retry(requests.ScanRequest.get_path(), body, schemas.ScanResponse, progress)
        ).to_domain()

    async def recover_secret(
        self, shares: Sequence[Share], *, progress: ProgressCallback | None = None
    ) -> RecoveryResult:
        body = _serialize_request(requests.RecoverRequest, shares=shares)
        return (
            await self._post_with_retry(requests.RecoverRequest.get_path(), body, schemas.RecoverResponse, progress)
        ).to_domain()

    async def close(self) -> None:
        await self._transport.close()

    async def _post_with_retry[Result: ResponseModel](
        self, path: str, body: bytes, response_type: type[Result], progress: ProgressCallback | None
    ) -> Result:
        max_fraction, has_responded, restart_count = 0.0, False, 0
        policy = RetryPolicy(min_delay_seconds=0.05, max_delay_seconds=1, timeout_seconds=self._settings.retry_seconds)

        def report_progress(fraction: float) -> None:
            """Report only increases, since a retry starts again from 0."""
            nonlocal max_fraction, has_responded
            has_responded = True
            if fraction > max_fraction:
                max_fraction = fraction
                if progress is not None:
                    progress(fraction)

        async def attempt_post() -> Result:
            nonlocal has_responded
            has_responded = False
            return await self._post_once(path, body, response_type, report_progress)

        def on_retry(error: BaseException, delay: float) -> None:
            nonlocal restart_count
            restart_count += has_responded
            if restart_count > MAX_RESTARTS:
                raise error
            if delay == policy.min_delay_seconds:  # the first failure of an outage
                log.warning("The engine at %s %s. Trying for %g s.", self._url, error, policy.timeout_seconds)

        try:
            result = await policy.call_with_retry(
                attempt_post, RetryableError, on_retry=on_retry, has_progressed=lambda: has_responded
            )
        except RetryableError as error:
            raise UnavailableError(
                f"The engine at {self._url} {error}.",
                "Check that `shadowpost engine` runs there, at the URL that it prints.",
            ) from None
        report_progress(1.0)
        return result

    async def _post_once[Result: ResponseModel](
        self, path: str, body: bytes, response_type: type[Result], progress: ProgressCallback
    ) -> Result:
        headers = {
            "Authorization": f"Bearer {read_token(self._settings)}",
            "Content-Type": "application/json",
            "Accept": STREAM_MEDIA_TYPE,
        }
        async with self._transport.post(path, body, headers) as response:
            if response.status != HTTPStatus.OK or response.content_type != STREAM_MEDIA_TYPE:
                raise self._parse_error(response.status, b"".join([chunk async for chunk in response.chunks]))
            try:
                result = None
                # Read to the end, so that the connection can be reused.
                async for line in _iter_complete_lines(response.chunks):
                    result = StreamEvent.model_validate_json(line).unwrap_result(progress)
                if result is None:
                    raise RetryableError("stopped in the middle of a call")
                return response_type.model_validate(result)
            except ValidationError:
                raise self._build_protocol_error(response.status) from None

    def _parse_error(self, status: int, body: bytes) -> Exception:
        try:
            return ErrorEnvelope.model_validate_json(body).error.to_exception()
        except ValidationError:
            if status >= HTTPStatus.INTERNAL_SERVER_ERROR:  # a reverse proxy, while the engine behind it is down
                return RetryableError(f"answers with HTTP {status}")
            return self._build_protocol_error(status)

    def _build_protocol_error(self, status: int) -> UnavailableError:
        return UnavailableError(
            f"The answer from {self._url} (HTTP {status}) is not a Shadowpost engine's.",
            "Check the URL, and that both ends have the same version.",
        )


async def _iter_complete_lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytearray]:
    """Yield lines, but not a truncated last one, which indicates an outage rather than an invalid response."""
    buffer = bytearray()
    async for chunk in chunks:
        buffer += chunk
        if b"\n" in chunk:
            *lines, buffer = buffer.split(b"\n")
            for line in lines:
                yield line


def _serialize_request(request_type: type[requests.EngineRequest], **fields: Any) -> bytes:
    try:
        body = request_type.model_validate(fields).model_dump_json().encode()
    except ValidationError as error:
        raise convert_validation_errors(error.errors()) from None
    requests.check_body_size(len(body), request_type.max_body_bytes)
    return body
