"""The code that runs in a worker process: one engine, which serves the calls that arrive on a socket."""

import asyncio
import json
import multiprocessing
import os
import pickle
import signal
import socket
import threading
from contextlib import aclosing, suppress
from functools import partial

from shadowpost.client.error_schemas import ErrorBody
from shadowpost.engine.server.frames import Frame, FrameType, read_frame, write_frame
from shadowpost.engine.server.relay import RelayCipher, Replica


def run_worker(connection: socket.socket, pickled_factory: bytes, cipher: RelayCipher, thread_count: int) -> None:
    """The factory is unpickled here, because importing its module may read NUMBA_NUM_THREADS."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the process group, and running calls may finish
    os.environ.setdefault("NUMBA_NUM_THREADS", str(thread_count))
    threading.Thread(target=_exit_with_server, daemon=True).start()
    try:
        asyncio.run(_serve_engine(connection, pickled_factory, cipher))
    except Exception as error:
        ErrorBody.from_exception(error)  # logs the traceback without the exception's text, unlike multiprocessing
        os._exit(1)


def _exit_with_server() -> None:
    """Run on a thread, so that it also works while the event loop is blocked."""
    server = multiprocessing.parent_process()
    assert server is not None
    server.join()
    os._exit(0)


async def _serve_engine(connection: socket.socket, pickled_factory: bytes, cipher: RelayCipher) -> None:
    reader, writer = await asyncio.open_connection(sock=connection)
    try:
        engine = pickle.loads(pickled_factory)()
        await engine.start()
    except Exception as error:
        write_frame(writer, Frame(FrameType.READY, payload=ErrorBody.from_exception(error).model_dump_json().encode()))
        return
    write_frame(writer, Frame(FrameType.READY))
    with suppress(ConnectionError):
        await _dispatch_frames(Replica(engine, cipher), reader, writer)
    await engine.close()


async def _dispatch_frames(replica: Replica, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    tasks: dict[int, asyncio.Task[None]] = {}

    async def run_call(frame: Frame) -> None:
        name, _, ciphertext = frame.payload.partition(b" ")
        async with aclosing(replica.run_call(name.decode(), ciphertext)) as events:
            async for event in events:
                write_frame(writer, Frame(FrameType.REPLY, frame.request_id, event))

    while True:
        frame = await read_frame(reader)
        if frame.type is FrameType.CALL:
            task = tasks[frame.request_id] = asyncio.create_task(run_call(frame))
            task.add_done_callback(partial(tasks.pop, frame.request_id))
        elif frame.type is FrameType.STATS:
            _, stats = await replica.get_stats()
            write_frame(writer, Frame(FrameType.REPLY, frame.request_id, json.dumps(stats).encode()))
        elif frame.request_id in tasks:
            tasks[frame.request_id].cancel()
