"""The backends that run the server's calls: one engine in this process, worker processes, or replicas on Ray."""

from typing import Protocol

from pydantic import BaseModel

from shadowpost.client.engine_protocol import Engine, ProgressCallback
from shadowpost.client.requests import EngineRequest


class ServedEngine(Engine, Protocol):
    async def start(self) -> None: ...

    def get_stats(self) -> dict[str, float]: ...


class ServerBackend(Protocol):
    async def start(self) -> None:
        """Return once calls can be served, or raise."""

    async def run_call(self, call: EngineRequest, progress: ProgressCallback) -> BaseModel: ...

    async def is_ready(self) -> bool:
        """Return whether calls can be served now. Called only after `start` has returned."""

    async def get_stats(self) -> dict[str, dict[str, float]]:
        """Return each replica's statistics, by its name."""

    async def close(self) -> None: ...


class InProcessBackend:
    def __init__(self, engine: ServedEngine) -> None:
        self._engine = engine

    async def start(self) -> None:
        await self._engine.start()

    async def run_call(self, call: EngineRequest, progress: ProgressCallback) -> BaseModel:
        return await call.execute(self._engine, progress)

    async def is_ready(self) -> bool:
        return True

    async def get_stats(self) -> dict[str, dict[str, float]]:
        return {"local": self._engine.get_stats()}

    async def close(self) -> None:
        await self._engine.close()
