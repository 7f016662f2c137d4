"""Worker processes behind one server. The processes are real, and their engines are fakes."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from lab.round_trip import join_messages
from shadowpost.client.settings import EngineSettings
from shadowpost.common.errors import InputError, ShadowpostError, TooFewSharesError, UnavailableError
from shadowpost.common.retry import RetryPolicy
from shadowpost.engine.server import pool, serve, worker_process
from shadowpost.engine.server.backend import InProcessBackend
from shadowpost.engine.server.pool import ProcessPool
from tests.fakes.engine import FakeEngine
from tests.integration.http.served import BAGS, KEY, SECRET, wait_until


class ControlledEngine(FakeEngine):
    """Files in `directory` control it: `hold` blocks calls; `fail`, `single`, `exit` and `block` break the start."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory

    async def start(self):
        (self.directory / f"{os.getpid()}.pid").touch()
        if (self.directory / "fail").exists() or (
            (self.directory / "single").exists() and len(list(self.directory.glob("*.pid"))) > 1
        ):
            raise UnavailableError("The known-answer test failed.")
        if (self.directory / "exit").exists():
            os._exit(7)
        if (self.directory / "block").exists():
            time.sleep(600)  # noqa: ASYNC251

    def get_stats(self):
        return super().get_stats() | {"pid": os.getpid()}

    async def _simulate_work(self, progress):
        self.active_call_count += 1
        try:
            if progress:
                progress(0.5)
            while (self.directory / "hold").exists():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        finally:
            self.active_call_count -= 1

    async def rewrite_shadow(self, shares, *_, **__):
        raise KeyError(SECRET)


@pytest.fixture
def start_pool(start_server, tmp_path):
    async def start_pool_server(process_count):
        backend = ProcessPool(process_count, partial(ControlledEngine, tmp_path))
        harness = start_server(backend=backend)
        await wait_until(lambda: harness.server.ready_event.is_set() or harness.task.done())
        if harness.task.done():
            harness.task.result()
        return harness, backend

    return start_pool_server


async def get_stat(backend, name):
    return [stats[name] for _, stats in sorted((await backend.get_stats()).items())]


async def wait_for_stat(backend, name, expected):
    async with asyncio.timeout(60):
        while await get_stat(backend, name) != expected:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_pool_carries_results_and_errors_and_logs_no_secret(start_pool, capfd):
    harness, _ = await start_pool(2)
    client = harness.create_client()
    text = join_messages(await client.split_secret(SECRET, 2, BAGS, KEY)) + "\n" + "0" * 3_000_000
    shares = [found.share for found in (await client.scan_text(text, [KEY])).messages]
    assert (await client.recover_secret(shares)).secret == SECRET
    with pytest.raises(TooFewSharesError, match="1 of the 2"):
        await client.recover_secret(shares[:1])
    with pytest.raises(ShadowpostError, match="failed with KeyError"):
        await client.rewrite_shadow(shares[:1], BAGS[0], KEY)
    output = "".join(capfd.readouterr())
    assert "KeyError in a call" in output
    assert "horse" not in output
    metrics = await harness.get_metrics()
    assert [metrics[f'shadowpost_engine_calls_total{{replica="worker-{index}"}}'] for index in (0, 1)] == [5, 0]
    assert metrics["shadowpost_replicas_ready"] == 2


async def test_calls_are_balanced_and_cancellation_reaches_the_worker(start_pool, tmp_path):
    harness, backend = await start_pool(2)
    client, fractions, calls = harness.create_client(), [], []
    (tmp_path / "hold").touch()
    for expected in [1, 0], [1, 1], [2, 1]:
        calls.append(asyncio.create_task(client.split_secret(SECRET, 2, BAGS, KEY, progress=fractions.append)))
        await wait_for_stat(backend, "requests", expected)
    await wait_until(lambda: fractions == [0.5] * 3)
    calls.pop(1).cancel()
    await wait_for_stat(backend, "requests", [2, 0])

    calls += [asyncio.create_task(client.split_secret(bytes([index]), 2, BAGS, KEY)) for index in range(200)]
    await wait_for_stat(backend, "requests", [101, 101])
    (tmp_path / "hold").unlink()
    engine = FakeEngine()
    for index, shadows in enumerate((await asyncio.gather(*calls))[2:]):
        found = (await engine.scan_text(join_messages(shadows), [KEY])).messages
        assert (await engine.recover_secret([item.share for item in found])).secret == bytes([index])


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGSTOP"])
async def test_lost_worker_is_restarted_and_its_call_is_retried(start_pool, tmp_path, monkeypatch, signal_name):
    monkeypatch.setattr(worker_process, "HEARTBEAT_SECONDS", 0.05)
    harness, backend = await start_pool(2)
    (tmp_path / "hold").touch()
    call = asyncio.create_task(harness.create_client(retry_seconds=0).split_secret(SECRET, 2, BAGS, KEY))
    await wait_for_stat(backend, "requests", [1, 0])
    pid, _ = await get_stat(backend, "pid")
    with monkeypatch.context() as patch:
        patch.setattr(worker_process, "PING_TIMEOUT_SECONDS", 2)
        await asyncio.sleep(0.2)  # the next ping has the short timeout
        os.kill(pid, getattr(signal, signal_name))
        await wait_until(lambda: not is_running(pid))
    await wait_for_stat(backend, "restarts_total", [1, 0])
    assert await get_stat(backend, "requests") == [0, 1]
    (tmp_path / "hold").unlink()
    assert len(await call) == 3


async def test_calls_wait_while_a_restart_is_retried(start_pool, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pool, "RESTART_POLICY", RetryPolicy(min_delay_seconds=0.01))
    harness, backend = await start_pool(1)
    (tmp_path / "fail").touch()
    os.kill(*await get_stat(backend, "pid"), signal.SIGKILL)
    await wait_until(lambda: "did not start" in caplog.text)
    assert (await harness.http.get("/readyz")).status_code == 503
    call = asyncio.create_task(harness.create_client(retry_seconds=0).split_secret(SECRET, 2, BAGS, KEY))
    (tmp_path / "fail").unlink()
    assert len(await call) == 3
    assert (await harness.http.get("/readyz")).status_code == 200


@pytest.mark.parametrize(
    ("fault", "message"), [("fail", "^The known-answer"), ("exit", "exited with code 7"), ("single", "not all 2")]
)
async def test_failed_start_is_reported_and_leaves_no_process(start_pool, tmp_path, fault, message):
    (tmp_path / fault).touch()
    with pytest.raises(UnavailableError, match=message):
        await start_pool(2)
    assert {is_running(int(path.stem)) for path in tmp_path.glob("*.pid")} == {False}


SERVER_SCRIPT = """
import sys
from pathlib import Path
from shadowpost.client.settings import EngineSettings
from shadowpost.engine.server import serve
from tests.integration.http.test_pool import ControlledEngine
serve.LocalEngine = ControlledEngine
settings = EngineSettings(port=0, token_file=Path(sys.argv[1], "token"), processes=2)
serve.serve_engine(settings.model_copy(update={"device": Path(sys.argv[1])}), print)
"""


@pytest.mark.parametrize(("signal_name", "is_blocked"), [("SIGKILL", False), ("SIGKILL", True), ("SIGTERM", True)])
async def test_workers_exit_with_the_server(tmp_path, pytestconfig, signal_name, is_blocked):
    if is_blocked:
        (tmp_path / "block").touch()
    command = sys.executable, "-c", SERVER_SCRIPT, tmp_path
    server = await asyncio.create_subprocess_exec(*command, cwd=pytestconfig.rootpath, stdout=subprocess.DEVNULL)
    try:
        await wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == (1 if is_blocked else 2))
    finally:
        server.send_signal(getattr(signal, signal_name))
    assert await server.wait() == (0 if signal_name == "SIGTERM" else -signal.SIGKILL)
    await wait_until(lambda: not any(is_running(int(path.stem)) for path in tmp_path.glob("*.pid")))


def test_settings_choose_the_backend():
    assert isinstance(serve.create_backend(EngineSettings(device="cpu"), FakeEngine), InProcessBackend)
    assert isinstance(serve.create_backend(EngineSettings(processes=1), FakeEngine), InProcessBackend)
    assert isinstance(serve.create_backend(EngineSettings(processes=2), FakeEngine), ProcessPool)
    with pytest.raises(InputError, match="Both processes and replicas"):
        serve.create_backend(EngineSettings(processes=2, replicas=2), FakeEngine)


def test_default_process_count_follows_the_device(monkeypatch):
    monkeypatch.setattr(serve, "get_default_process_count", {"cuda": 4, "cpu": 1}.get)
    assert isinstance(serve.create_backend(EngineSettings(device="cuda"), FakeEngine), ProcessPool)
    assert isinstance(serve.create_backend(EngineSettings(device="cuda", processes=1), FakeEngine), InProcessBackend)
