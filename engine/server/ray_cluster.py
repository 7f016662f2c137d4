"""Replicas on Ray Serve. They are reached only through the server, so its token, TLS and limits cover them."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import ray  # type: ignore[import-not-found, unused-ignore]
from pydantic import BaseModel
from ray import serve
from ray.exceptions import RayError  # type: ignore[import-not-found, unused-ignore]
from ray.serve.exceptions import RayServeException  # type: ignore[import-not-found, unused-ignore]

from shadowpost.client.engine_protocol import ProgressCallback
from shadowpost.client.requests import EngineRequest
from shadowpost.client.settings import EngineSettings
from shadowpost.common.errors import UnavailableError
from shadowpost.engine.server.backend import ServedEngine
from shadowpost.engine.server.middleware import MAX_OPEN_REQUESTS
from shadowpost.engine.server.relay import RelayCipher, Replica, relay_call

POLL_SECONDS = 0.25
STATS_TIMEOUT_SECONDS = 2.0

_LOGGING_CONFIG = {"log_level": "WARNING", "enable_access_log": False}


class EngineReplica(Replica):
    async def __init__(  # type: ignore[misc]
        self, engine_factory: Callable[[], ServedEngine], cipher: RelayCipher, thread_count: int
    ) -> None:
        """Ray awaits this, and sends no call to a replica that has not passed its known-answer test."""
        os.environ.setdefault("NUMBA_NUM_THREADS", str(thread_count))  # Ray sets only OpenMP's
        if not ray.get_gpu_ids():
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # otherwise every such replica would use the first GPU
        engine = engine_factory()
        await engine.start()
        super().__init__(engine, cipher)


class RayCluster:
    """Joins a running cluster. It starts none: by default, Ray's head queries cloud metadata addresses."""

    def __init__(self, settings: EngineSettings, engine_factory: Callable[[], ServedEngine]) -> None:
        logging.getLogger("ray.serve").setLevel(logging.WARNING)
        nodes = _connect_to_cluster(settings.ray_address)
        thread_count = _get_cores_per_replica([int(node.get("CPU", 0)) for node in nodes], settings.replicas)
        gpu_count = sum(node.get("GPU", 0) for node in nodes)
        if settings.device == "cuda" and gpu_count < settings.replicas:
            raise UnavailableError(
                f"The Ray cluster has {gpu_count:g} GPUs for {settings.replicas} replicas.", "Ask for fewer replicas."
            )
        uses_gpus = settings.device != "cpu" and gpu_count >= settings.replicas
        self._name = f"shadowpost-{socket.gethostname()}-{settings.port}"
        self._cipher = RelayCipher()
        self._handle: Any = None
        self._executor = ThreadPoolExecutor(1)
        self._application = serve.deployment(
            num_replicas=settings.replicas,
            ray_actor_options={"num_cpus": 1, "num_gpus": 1} if uses_gpus else {"num_cpus": thread_count},
            max_ongoing_requests=2 * MAX_OPEN_REQUESTS,  # so that only the engine queues and rejects calls
            max_constructor_retry_count=3,
            graceful_shutdown_timeout_s=5,
            logging_config=_LOGGING_CONFIG,
        )(EngineReplica).bind(engine_factory, self._cipher, 1 if uses_gpus else thread_count)

    async def start(self) -> None:
        # Ray's own wait cannot be cancelled, and loading a model can take minutes.
        self._handle = await self._run_serialized(self._deploy_replicas)
        while (state := (await self._run_serialized(serve.status)).applications[self._name]).status != "RUNNING":
            if state.status == "DEPLOY_FAILED":
                messages = "\n".join(
                    [state.message, *(deployment.message for deployment in state.deployments.values())]
                )
                reason = messages.strip().splitlines()[-1]
                raise UnavailableError(f"The replicas did not start: {reason}", "Ray's logs have the rest.")
            await asyncio.sleep(POLL_SECONDS)

    async def run_call(self, call: EngineRequest, progress: ProgressCallback) -> BaseModel:
        return await relay_call(self._dispatch_call, self._cipher, call, progress)

    async def is_ready(self) -> bool:
        return bool(await self.get_stats())

    async def get_stats(self) -> dict[str, dict[str, float]]:
        with suppress(RayServeException, TimeoutError):
            async with asyncio.timeout(2 * STATS_TIMEOUT_SECONDS):
                broadcast = self._handle.broadcast("get_stats")
                results = await broadcast.results_async(timeout_s=STATS_TIMEOUT_SECONDS, return_exceptions=True)
            return dict(result for result in results if not isinstance(result, BaseException))
        return {}

    async def close(self) -> None:
        await self._run_serialized(lambda: serve.delete(self._name))
        self._executor.shutdown()

    async def _run_serialized(self, function: Callable[[], Any]) -> Any:
        """Run `function` on the single executor thread, so that `close` runs after a cancelled start has deployed."""
        return await asyncio.get_running_loop().run_in_executor(self._executor, function)

    def _deploy_replicas(self) -> Any:
        serve.start(proxy_location="Disabled", logging_config=_LOGGING_CONFIG)
        serve.delete(self._name)  # replicas that a killed server left behind have another cipher key
        target = serve.RunTarget(self._application, name=self._name, route_prefix=None)
        return serve.run_many([target], wait_for_applications_running=False)[0]

    async def _dispatch_call(self, name: str, ciphertext: bytes) -> AsyncGenerator[bytes, None]:
        response = self._handle.options(stream=True).run_call.remote(name, ciphertext)
        try:
            async for event in response:
                yield event
        except (RayError, RayServeException) as error:
            raise ConnectionError from error
        finally:
            response.cancel()


def _connect_to_cluster(address: str | None) -> list[dict[str, float]]:
    """Return each node's resources. Whoever can use a cluster can read its replicas' memory, hence the checks."""
    if os.environ.get("RAY_AUTH_MODE") != "token":
        raise UnavailableError(
            "Without Ray's token, anybody who reaches the cluster could read secrets.",
            "Set RAY_AUTH_MODE=token here and for `ray start` on every node.",
        )
    if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true"):
        raise UnavailableError(
            "A Ray cluster needs TLS, on loopback too, or whoever listens at its address would get its token.",
            "Set RAY_USE_TLS=1 and Ray's certificates here and on every node.",
        )
    try:
        ray.init(address or "auto", log_to_driver=False, logging_level=logging.WARNING)
    except (ConnectionError, RayError) as error:
        raise UnavailableError(
            f"No Ray cluster could be joined: {str(error).splitlines()[0]}",
            "Start one with `ray start --head`, or set ray_address.",
        ) from None
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call, unused-ignore]


def _get_cores_per_replica(cores: list[int], replica_count: int) -> int:
    """Return the largest core count that every replica can have on one node."""
    for core_count in range(max(cores), 0, -1):
        if sum(count // core_count for count in cores) >= replica_count:
            return core_count
    raise UnavailableError(
        f"The Ray cluster has {sum(cores)} cores for {replica_count} replicas.", "Ask for fewer replicas."
    )
