"""A call in progress, as a series of events: any number that report progress, then one result or one error."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from pydantic import BaseModel, Field

from shadowpost.client.engine_protocol import ProgressCallback
from shadowpost.client.error_schemas import ErrorBody
from shadowpost.client.schemas import ResponseModel

STREAM_MEDIA_TYPE = "application/x-ndjson"
PROGRESS_INTERVAL_SECONDS = 0.25  # a call that ends sooner has no progress event
HEARTBEAT_SECONDS = 5.0
READ_TIMEOUT_SECONDS = 30.0  # after this long without an event, the connection counts as lost

Operation = Callable[[ProgressCallback], Coroutine[Any, Any, BaseModel]]


class StreamEvent(ResponseModel):
    """One line of a streamed response. It has one of these fields."""

    progress: float | None = Field(default=None, description="The fraction done, from 0 to 1.")
    result: dict[str, Any] | None = Field(
        default=None, description="The same body as in a response that is not streamed."
    )
    error: ErrorBody | None = None

    def unwrap_result(self, progress: ProgressCallback) -> dict[str, Any] | None:
        """Report the progress, raise the error, or return the result."""
        if self.error is not None:
            raise self.error.to_exception()
        if self.progress is not None:
            progress(self.progress)
        return self.result


async def stream_events(operation: Operation) -> AsyncGenerator[StreamEvent, None]:
    """Run `operation` until done or this generator is closed. Progress is sampled every PROGRESS_INTERVAL_SECONDS."""
    fraction = reported_fraction = 0.0

    def report_progress(new_fraction: float) -> None:
        nonlocal fraction
        fraction = max(fraction, new_fraction)

    async def run_operation() -> StreamEvent:
        try:
            return StreamEvent(result=(await operation(report_progress)).model_dump(mode="json"))
        except Exception as error:
            return StreamEvent(error=ErrorBody.from_exception(error))

    task = asyncio.create_task(run_operation())
    reported_at = time.monotonic()
    try:
        while True:
            await asyncio.wait([task], timeout=PROGRESS_INTERVAL_SECONDS)
            if task.done():
                yield task.result()
                return
            if (
                fraction > reported_fraction
                or time.monotonic() - reported_at >= HEARTBEAT_SECONDS - PROGRESS_INTERVAL_SECONDS
            ):
                reported_fraction, reported_at = fraction, time.monotonic()
                yield StreamEvent(progress=fraction)
    finally:
        if task.cancel():
            await asyncio.wait([task])
