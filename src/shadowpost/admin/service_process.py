"""Runs the service as a process, with logging, an engine and signal handlers."""

import asyncio
import logging
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from shadowpost.admin import rekey
from shadowpost.api import create_client
from shadowpost.bots.runtime import heartbeat
from shadowpost.bots.runtime.outages import PROBE_INTERVAL_SECONDS
from shadowpost.bots.service import Service
from shadowpost.client.engine_protocol import Engine
from shadowpost.config.models import Config


async def run_service(config: Config, print_line: Callable[[str], None], verbose: bool = False) -> None:
    """Run until cancelled, SIGINT or SIGTERM."""
    level = "DEBUG" if verbose else config.log_level.upper()
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    stop_requested = asyncio.Event()
    loop = asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            with suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task instead
                loop.add_signal_handler(signal_number, stop_requested.set)
                stack.callback(loop.remove_signal_handler, signal_number)
        engine = create_client(config.engine)
        stack.push_async_callback(engine.close)
        tasks = [
            asyncio.create_task(_serve_forever(config, engine, print_line)),
            asyncio.create_task(stop_requested.wait()),
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if not tasks[0].cancelled():
            tasks[0].result()


async def _serve_forever(config: Config, engine: Engine, print_line: Callable[[str], None]) -> None:
    heartbeat.remove_stale_heartbeat(config.database)
    async with Service(config, engine, print_line=print_line) as service, asyncio.TaskGroup() as group:
        rekey.remove_pending_key(config.master_key_file)
        monitor = service.health_monitor
        group.create_task(heartbeat.write_heartbeats(config.database, monitor.get_status))
        print_line("Shadowpost is serving.")
        while True:
            await monitor.probe_engine()
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
