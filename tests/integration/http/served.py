"""A real server on a loopback socket, around the fake engine."""

import asyncio
import base64
import ssl

import httpx

from shadowpost.api import create_client
from shadowpost.bags import Bag
from shadowpost.client.auth import get_certificate_path
from shadowpost.client.settings import EngineSettings
from shadowpost.core.keys import Key
from shadowpost.engine.server.backend import InProcessBackend
from shadowpost.engine.server.server import EngineServer
from tests.fakes.engine import FakeEngine

TOKEN = "a-token-for-these-tests"
SECRET = b"correct horse \xff\x00 battery"
KEY = Key.generate()
BAGS = [Bag(name, 1, ("pan", "salt"), ("The soup was good.",)) for name in ("one", "two", "three")]
STREAM_HEADERS = {"Accept": "application/x-ndjson"}


def build_split_body(**overrides):
    return {"secret": base64.b64encode(SECRET).decode(), "k": 2, "bags": ["cooking"] * 3, "key": KEY.words} | overrides


async def wait_until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


class ServerHarness:
    def __init__(self, stack, engine=None, backend=None, **settings):
        self.stack = stack
        self.engine = engine or FakeEngine()
        backend = backend or InProcessBackend(self.engine)
        self.server = EngineServer(EngineSettings(**{"port": 0, "token": TOKEN} | settings), backend)
        self.url = self.server.url
        self.port = httpx.URL(self.url).port
        self.task = asyncio.create_task(self.server.run_until_stopped())
        self.http = httpx.AsyncClient(
            base_url=self.url, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, verify=False, timeout=20
        )
        stack.push_async_callback(self.crash)
        stack.push_async_callback(self.http.aclose)

    def create_client(self, **settings):
        client = create_client(EngineSettings(**{"url": self.url, "token": TOKEN} | settings))
        self.stack.push_async_callback(client.close)
        return client

    async def open_connection(self):
        context = ssl.create_default_context(cafile=get_certificate_path(EngineSettings()))
        return await asyncio.open_connection("127.0.0.1", self.port, ssl=context)

    async def crash(self):
        """Stop as a killed process does: no connection gets another byte."""
        await wait_until(lambda: self.server.started or self.task.done())
        for listener in self.server.servers:
            listener.close()
        self.server.drop_connections()
        await wait_until(lambda: not self.server.server_state.tasks)
        self.task.cancel()
        await asyncio.wait([self.task])

    async def get_metrics(self):
        lines = (await self.http.get("/metrics")).text.splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


class SlowEngine(FakeEngine):
    """Takes long enough over each call to be killed in the middle of one."""

    async def _simulate_work(self, progress):
        self.unblocked.clear()
        asyncio.get_running_loop().call_later(1, self.unblocked.set)
        await super()._simulate_work(progress)
