"""The server's handle on one worker process, from its start to its exit."""

import asyncio
import itertools
import json
import multiprocessing
import socket
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from shadowpost.client.error_schemas import ErrorBody
from shadowpost.client.events import HEARTBEAT_SECONDS, READ_TIMEOUT_SECONDS
from shadowpost.common.errors import UnavailableError
from shadowpost.engine.server.frames import Frame, FrameType, read_frame, write_frame
from shadowpost.engine.server.relay import RelayCipher
from shadowpost.engine.server.worker_main import run_worker

PING_TIMEOUT_SECONDS = READ_TIMEOUT_SECONDS - 2 * HEARTBEAT_SECONDS  # so that no call is retried on a hung worker
EXIT_TIMEOUT_SECONDS = 2.0


class WorkerProcess:
    """Call `start`, then `wait_until_lost`, and `stop` in every case."""

    def __init__(self, pickled_factory: bytes, cipher: RelayCipher, thread_count: int) -> None:
        self._socket, self._worker_socket = socket.socketpair()
        self._process = multiprocessing.get_context("spawn").Process(
            target=run_worker, args=(self._worker_socket, pickled_factory, cipher, thread_count), daemon=True
        )
        self._writer: asyncio.StreamWriter | None = None
        self._request_ids = itertools.count()
        self._replies: dict[int, asyncio.Queue[bytes | None]] = {}  # None means that the worker is lost
        self.is_ready = False
        self.open_call_count = 0

    async def start(self) -> None:
        """Return when the engine can serve, or raise the reason why it cannot."""
        try:
            with self._worker_socket:
                self._process.start()
            self._reader, self._writer = await asyncio.open_connection(sock=self._socket)
            failure = (await read_frame(self._reader)).payload
        except ConnectionError:
            raise UnavailableError(
                f"An engine process exited with code {await self.stop()} while it was starting.",
                "Check that the machine has enough memory.",
            ) from None
        except OSError as error:
            raise UnavailableError(f"An engine process cannot be started: {error.strerror}.") from None
        if failure:
            raise ErrorBody.model_validate_json(failure).to_exception()
        self.is_ready = True

    async def wait_until_lost(self) -> None:
        """Deliver replies until the worker exits or stops answering."""
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(self._deliver_replies())
                group.create_task(self._ping_periodically())

    async def stop(self) -> int | None:
        """Fail the open requests, end the process, and return its exit code."""
        self.is_ready = False
        for replies in self._replies.values():
            replies.put_nowait(None)
        if self._writer is None:
            self._socket.close()
        else:
            self._writer.transport.abort()
        if self._process.pid is not None:
            try:
                await asyncio.to_thread(self._process.join, EXIT_TIMEOUT_SECONDS)
            finally:
                self._process.kill()
            await asyncio.to_thread(self._process.join)
        return self._process.exitcode

    async def run_call(self, name: str, ciphertext: bytes) -> AsyncGenerator[bytes, None]:
        """Yield the call's encrypted events. Closing the generator cancels the call."""
        self.open_call_count += 1
        try:
            async with aclosing(self._send_request(FrameType.CALL, b"%s %s" % (name.encode(), ciphertext))) as events:
                async for event in events:
                    yield event
        finally:
            self.open_call_count -= 1

    async def get_stats(self, timeout_seconds: float) -> dict[str, float]:
        async with asyncio.timeout(timeout_seconds), aclosing(self._send_request(FrameType.STATS)) as replies:
            stats: dict[str, float] = json.loads(await anext(replies))
        return stats

    async def _send_request(self, frame_type: FrameType, payload: bytes = b"") -> AsyncGenerator[bytes, None]:
        if not self.is_ready or self._writer is None:
            raise ConnectionError
        request_id = next(self._request_ids)
        replies = self._replies[request_id] = asyncio.Queue()
        try:
            write_frame(self._writer, Frame(frame_type, request_id, payload))
            while (reply := await replies.get()) is not None:
                yield reply
            raise ConnectionError
        finally:
            del self._replies[request_id]
            write_frame(self._writer, Frame(FrameType.CANCEL, request_id))

    async def _deliver_replies(self) -> None:
        while True:
            frame = await read_frame(self._reader)
            if (replies := self._replies.get(frame.request_id)) is not None:
                replies.put_nowait(frame.payload)

    async def _ping_periodically(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            await self.get_stats(PING_TIMEOUT_SECONDS)
