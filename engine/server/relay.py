"""Calls between the server and its replicas, independent of the transport."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import BaseModel, RootModel

from shadowpost.client.engine_protocol import ProgressCallback
from shadowpost.client.events import READ_TIMEOUT_SECONDS, StreamEvent, stream_events
from shadowpost.client.requests import REQUEST_TYPES, EngineRequest
from shadowpost.common.errors import UnavailableError
from shadowpost.engine.server.backend import ServedEngine

NONCE_BYTES = 12
MAX_ATTEMPTS = 4  # limits how many replicas one call can crash

log = logging.getLogger(__name__)
_REQUEST_TYPES_BY_NAME = {call.name: call for call in REQUEST_TYPES}

CallDispatcher = Callable[[str, bytes], AsyncGenerator[bytes, None]]
"""Runs `Replica.run_call` on some replica, and raises `ConnectionError` if that one is lost."""


class RelayCipher:
    """Ray keeps arguments and results after a call and may spill them to disk, so it is given only ciphertext."""

    def __init__(self) -> None:
        self._key = AESGCM.generate_key(256)

    def encrypt(self, text: str) -> bytes:
        nonce = secrets.token_bytes(NONCE_BYTES)
        return nonce + AESGCM(self._key).encrypt(nonce, text.encode(), None)

    def decrypt(self, ciphertext: bytes) -> bytes:
        return AESGCM(self._key).decrypt(ciphertext[:NONCE_BYTES], ciphertext[NONCE_BYTES:], None)


class Replica:
    def __init__(self, engine: ServedEngine, cipher: RelayCipher) -> None:
        self._engine = engine
        self._cipher = cipher
        self._call_count = 0

    async def run_call(self, name: str, ciphertext: bytes) -> AsyncGenerator[bytes, None]:
        async def execute_request(progress: ProgressCallback) -> BaseModel:
            return (
                await _REQUEST_TYPES_BY_NAME[name]
                .model_validate_json(self._cipher.decrypt(ciphertext))
                .execute(self._engine, progress)
            )

        self._call_count += 1
        async with aclosing(stream_events(execute_request)) as stream:
            async for event in stream:
                yield self._cipher.encrypt(event.model_dump_json())

    async def get_stats(self) -> tuple[str, dict[str, float]]:
        return f"{socket.gethostname()}:{os.getpid()}", self._engine.get_stats() | {"calls_total": self._call_count}


async def relay_call(
    dispatch: CallDispatcher, cipher: RelayCipher, call: EngineRequest, progress: ProgressCallback
) -> RootModel[object]:
    """Run a call on a replica, and again on another if that one is lost."""
    ciphertext = cipher.encrypt(call.model_dump_json())
    for _ in range(MAX_ATTEMPTS):
        try:
            async with aclosing(dispatch(call.name, ciphertext)) as stream:
                while True:
                    async with asyncio.timeout(READ_TIMEOUT_SECONDS):
                        event = StreamEvent.model_validate_json(cipher.decrypt(await anext(stream)))
                    if (result := event.unwrap_result(progress)) is not None:
                        return RootModel[object](result)
        except (ConnectionError, TimeoutError, StopAsyncIteration):
            log.warning("A replica was lost during a call.")
    raise UnavailableError("No replica finished the call.", "The engine's log, or Ray's, says why they stop.")
