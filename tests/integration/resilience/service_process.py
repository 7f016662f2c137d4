"""Runs the service in a child process that tests can kill."""

import asyncio
import multiprocessing
import signal
import time
from contextlib import asynccontextmanager
from unittest.mock import patch

import pytest

from shadowpost.bots.platforms import tls
from shadowpost.bots.service import Service
from shadowpost.bots.store import Db, Store
from tests.fakes.engine import FakeEngine

PRELOADED_MODULES = [
    "shadowpost.bots.service",
    "shadowpost.bots.platforms.discord",
    "shadowpost.bots.platforms.telegram",
    __name__,
]
tls.get_ssl_context()  # read once, before the forks

needs_fork = pytest.mark.skipif("forkserver" not in multiprocessing.get_all_start_methods(), reason="needs fork")


def run_service(config, clock_offset_seconds):
    async def serve_forever():
        async with Service(
            config, FakeEngine(), print_line=lambda _: None, clock=lambda: time.time() + clock_offset_seconds
        ):
            await asyncio.Event().wait()

    asyncio.run(serve_forever())


def run_until_new_commit(config, clock_offset_seconds, crash_log):
    """Send SIGKILL before or after the first commit whose crash point is not in `crash_log` yet.

    Commits that have the same statements share their crash points.
    """
    transaction, fetch_all = Store.transaction, Db.fetch_all
    visited_points, statements = crash_log.read_text().splitlines(), set()

    def record_statement(db, sql, /, **values):
        if not sql.lstrip().startswith("SELECT"):
            statements.add(" ".join(sql.split()))
        return fetch_all(db, sql, **values)

    def crash_once(crash_point):
        if crash_point not in visited_points:
            crash_log.write_text("\n".join([*visited_points, crash_point]))
            signal.raise_signal(signal.SIGKILL)

    @asynccontextmanager
    async def run_transaction_and_crash(store):
        async with transaction(store) as db:
            statements.clear()
            yield db
            sorted_statements = sorted(statements)
            crash_once(f"before {sorted_statements}")
        crash_once(f"after {sorted_statements}")

    with patch.object(Db, "fetch_all", record_statement), patch.object(Store, "transaction", run_transaction_and_crash):
        run_service(config, clock_offset_seconds)


@asynccontextmanager
async def spawn_service(env, target=run_service, *args):
    """Fork `target` with its imports preloaded, and yield a task that ends when it exits. Send SIGKILL on exit."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    process = context.Process(target=target, args=(env.sandbox.build_config(), env.sandbox.clock_offset_seconds, *args))
    process.start()
    exit_task = asyncio.create_task(asyncio.to_thread(process.join))
    try:
        yield exit_task
    finally:
        process.kill()
        await exit_task
    assert process.exitcode == -signal.SIGKILL
    state = env.discord.state
    await env.discord.changes.wait_until(lambda: not any(map(state.is_online, state.list_bots())))
