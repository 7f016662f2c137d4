"""What `shadowpost engine` runs."""

import asyncio
import signal
from collections.abc import Callable
from functools import partial

from shadowpost.client.auth import get_certificate_path, get_token_path
from shadowpost.client.settings import EngineSettings
from shadowpost.common.errors import InputError
from shadowpost.common.extras import require_extra
from shadowpost.engine.local_engine import LocalEngine
from shadowpost.engine.model.devices import get_default_process_count
from shadowpost.engine.server.backend import InProcessBackend, ServedEngine, ServerBackend
from shadowpost.engine.server.pool import ProcessPool


def serve_engine(settings: EngineSettings, print_status: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `print_status` gets a few status lines."""
    with require_extra("engine", "Serving the engine"):
        from shadowpost.engine.server.server import EngineServer

    async def report_startup(server: EngineServer) -> None:
        print_status(f"Listening on {server.url}")
        if settings.token is None:
            print_status(f"The token is in {get_token_path(settings)}")
        if settings.tls_cert is None:
            print_status(f"The certificate is in {get_certificate_path(settings)}")
        await server.ready_event.wait()
        print_status("Ready.")

    async def run_server(server: EngineServer) -> None:
        # Uvicorn raises each signal again when it has stopped, which would end the process before the backend closes.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, server.handle_exit)
        report_task = asyncio.create_task(report_startup(server))
        await server.run_until_stopped()
        report_task.cancel()

    asyncio.run(run_server(EngineServer(settings, create_backend(settings, partial(LocalEngine, settings.device)))))


def create_backend(settings: EngineSettings, engine_factory: Callable[[], ServedEngine]) -> ServerBackend:
    """`engine_factory` must be picklable, unless the engine runs in this process."""
    if settings.replicas:
        if settings.processes is not None:
            raise InputError(
                "Both processes and replicas are set.", "Set processes for one machine, or replicas for Ray."
            )
        with require_extra("ray", "Serving from replicas"):
            from shadowpost.engine.server.ray_cluster import RayCluster

        return RayCluster(settings, engine_factory)
    if settings.ray_address:
        raise InputError("ray_address is set without replicas.", "Set replicas to 1 or more.")
    process_count = settings.processes or get_default_process_count(settings.device)
    return InProcessBackend(engine_factory()) if process_count == 1 else ProcessPool(process_count, engine_factory)
