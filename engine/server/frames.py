"""The messages on the socket between the server and one worker process. Many calls share it."""

import asyncio
import struct
from enum import IntEnum
from typing import NamedTuple

_HEADER = struct.Struct("!BQI")


class FrameType(IntEnum):
    READY = 0  # from the worker, once; the payload is empty, or an `ErrorBody` if the engine did not start
    CALL = 1  # from the server; the payload is the call's name, a space, and the encrypted call
    STATS = 2  # from the server
    CANCEL = 3  # from the server; ignored if the request has ended
    REPLY = 4  # from the worker; the payload is an encrypted event for CALL, and JSON for STATS


class Frame(NamedTuple):
    type: FrameType
    request_id: int = 0
    payload: bytes = b""


async def read_frame(reader: asyncio.StreamReader) -> Frame:
    """Raise `ConnectionError` if the other process has closed the socket."""
    try:
        frame_type, request_id, length = _HEADER.unpack(await reader.readexactly(_HEADER.size))
        return Frame(FrameType(frame_type), request_id, await reader.readexactly(length))
    except asyncio.IncompleteReadError:
        raise ConnectionError from None


def write_frame(writer: asyncio.StreamWriter, frame: Frame) -> None:
    """Buffer `frame` without waiting. The server's limits on open calls bound the buffer."""
    if not writer.is_closing():
        writer.write(_HEADER.pack(frame.type, frame.request_id, len(frame.payload)) + frame.payload)
