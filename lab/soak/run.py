"""Runs the workloads of three pairs of users while faults are injected."""

import asyncio
import itertools
import random
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import run
from urllib.request import urlopen

from lab.bots import BOT_NAME, BotEnvironment, open_environment
from lab.soak.faults import FaultInjector
from lab.soak.processes import ManagedProcess, TmpfsDisk, get_cpu_seconds
from lab.soak.recorder import StepRecorder
from lab.soak.send import N, SendScenario
from lab.soak.steps import SoakStep, press_buttons, send_command
from lab.soak.vault import VaultScenario
from shadowpost.admin import install
from shadowpost.api import create_client
from shadowpost.bots.platforms.base import Platform
from shadowpost.bots.runtime import heartbeat
from shadowpost.client.settings import EngineSettings
from shadowpost.core.key_file import KeyFile
from shadowpost.core.share_groups import group_shares
from shadowpost.sandbox.user import SimulatedUser

ENGINE_URL = "http://127.0.0.1:8470"
LIMITS = {"actions_per_minute": 600, "sends_per_hour": 600}
MAX_AVERAGE_CORES = 0.35  # on average, for all processes together
TIMEOUT_SECONDS = 60
SAMPLE_INTERVAL_SECONDS = 5
MIN_UPTIME_SECONDS = 600  # a shorter uptime cannot show growth
MAX_MEMORY_GROWTH = 1.05
MAX_HANDLE_GROWTH = 2  # connections and pool threads come and go


class SoakTest:
    def __init__(self, environment: BotEnvironment, disk: TmpfsDisk, config: Path, seconds: float, seed: int) -> None:
        self.environment = environment
        self.config = config
        self.duration_seconds = seconds
        self.rng = random.Random(seed)
        self.recorder = StepRecorder()
        self.engine = ManagedProcess("engine", config, _is_engine_ready)
        self.service = ManagedProcess(
            "serve", config, lambda: not heartbeat.get_health_error(environment.sandbox.build_config().database)
        )
        self.sends: list[SendScenario] = []
        self.vaults: list[VaultScenario] = []
        self.pairs = [
            (environment.add_member(Platform.TELEGRAM, one), environment.add_member(Platform.DISCORD, other))
            for one, other in (("Ada", "Ben"), ("Cleo", "Dev"), ("Eli", "Fay"))
        ]
        self.users = list(itertools.chain(*self.pairs))
        for user in self.users:
            user.timeout_seconds = TIMEOUT_SECONDS
        self.faults = FaultInjector(environment, self.users, self.service, self.engine, disk, self.recorder, seconds)

    async def run_soak(self, engine: EngineSettings) -> None:
        await self._set_up(engine)
        self.recorder.reset_clock()
        first, second, third = self.pairs
        async with asyncio.TaskGroup() as group:
            sampling = group.create_task(self._sample_resources())
            workloads = [
                self._iter_send_steps(*first),
                self._iter_send_steps(*reversed(second)),
                self._iter_vault_steps(*third),
            ]
            await asyncio.wait(
                [
                    group.create_task(coroutine)
                    for coroutine in (*map(self._run_steps, workloads), self.faults.inject_faults())
                ]
            )
            sampling.cancel()
        self.recorder.log_message(
            f"All processes together used {get_cpu_seconds() / self.recorder.elapsed_seconds:.2f} cores."
        )
        for process in (self.service, self.engine):
            self._check_growth(process)
        await self._verify_state()
        for process in (self.service, self.engine):
            await process.stop(signal.SIGTERM)

    async def _set_up(self, engine: EngineSettings) -> None:
        environment, (on_telegram, on_discord) = self.environment, self.pairs[0]
        environment.add_route("cooking", *self.users[::2])
        environment.add_route("gardening", *self.users[1::2])
        webhook_channel = environment.discord.add_channel(
            "music", admin=on_discord, members=self.users[3::2], bots=[BOT_NAME]
        )
        config = environment.sandbox.build_config()
        tables = config.model_dump(mode="json", exclude_defaults=True)
        for table, bot in zip(tables["bots"], config.bots, strict=True):
            table["token"] = bot.read_token()
        tables |= {"limits": LIMITS, "engine": engine.model_dump(mode="json", exclude_defaults=True)}
        self.config.write_bytes(install.dump_toml(tables))
        await self.engine.start()
        await self.service.start()
        await on_discord.run_command("route", channel=webhook_channel)
        await press_buttons(on_discord, await on_discord.wait_for_reply("the topic is"), "Opt in for Home", "Opted in")
        await send_command(on_telegram, "start", "Hello")

    def _generate_secret(self) -> str:
        return self.rng.randbytes(4).hex()

    def _iter_send_steps(self, sender: SimulatedUser, recipient: SimulatedUser) -> Iterator[SoakStep]:
        while self.recorder.elapsed_seconds < self.duration_seconds:
            self.sends.append(SendScenario(self.environment, self._generate_secret(), sender, recipient, self.rng))
            yield from self.sends[-1].iter_steps()

    def _iter_vault_steps(self, owner: SimulatedUser, other: SimulatedUser) -> Iterator[SoakStep]:
        for number in itertools.count(1):
            self.vaults.append(VaultScenario(f"Box {number:03}", self._generate_secret(), owner, other))
            for step in self.vaults[-1].iter_steps():
                if self.recorder.elapsed_seconds > self.duration_seconds:
                    return
                yield step
            owner, other = other, owner

    async def _run_steps(self, steps: Iterator[SoakStep]) -> None:
        for step in steps:
            while get_cpu_seconds() > MAX_AVERAGE_CORES * self.recorder.elapsed_seconds and not self._is_unthrottled:  # noqa: ASYNC110
                await asyncio.sleep(self.rng.uniform(1, 3))
            await self.recorder.run_step(step)

    @property
    def _is_unthrottled(self) -> bool:
        return self.faults.is_active or self.recorder.elapsed_seconds > self.duration_seconds

    async def _sample_resources(self) -> None:
        while True:
            self.service.sample_resources()
            self.engine.sample_resources()
            await asyncio.sleep(SAMPLE_INTERVAL_SECONDS)

    def _check_growth(self, process: ManagedProcess) -> None:
        """Record an error if memory or handles grew. The first quarter is ignored, because caches fill during it."""
        seconds, quarters = time.monotonic() - process.started_at, process.get_quarter_medians()
        summary = "; ".join(map(str, quarters))
        self.recorder.log_message(f"`{process.command}`, by quarters of its last {seconds / 60:.1f} minutes: {summary}")
        if seconds < MIN_UPTIME_SECONDS:
            return
        _, early, _, late = quarters
        handles = max(late.file_count - early.file_count, late.thread_count - early.thread_count)
        if late.resident_mb > MAX_MEMORY_GROWTH * early.resident_mb or handles > MAX_HANDLE_GROWTH:
            self.recorder.record_error(f"`{process.command}` grows.")

    async def _verify_state(self) -> None:
        """Read every post with the exported key and no bot, and every vault's history."""
        recorder, engine, user = self.recorder, self.environment.sandbox.engine, self.users[0]
        for scenario in self.vaults:
            await scenario.verify_history()
        path = ("Home", "^Circle", "Export", ".", "Yes, export", r"^The key file\.")
        key = KeyFile.parse(
            (await press_buttons(user, await send_command(user, "circle", "^A circle"), *path)).files[0].data.decode()
        ).key
        texts = {post.text for post in self.environment.list_posts()}
        found = [item for text in texts for item in (await engine.scan_text(text, [key])).messages]
        recovered = {
            (await engine.recover_secret(group.shares)).secret.decode(): len(group.shares)
            for group in group_shares(found)
        }
        if recovered != {send.secret: N for send in self.sends if send.is_confirmed} or len(texts) != N * len(
            recovered
        ):
            recorder.record_error("The posts are not exactly the shadows of the confirmed sends.")
        recorder.counts["sends"] = len(recovered)
        for platform, server in self.environment.sandbox.servers.items():
            platform_texts = [post.text for post in server.list_posts()]
            recorder.counts[f"extra copies of posts on {platform.title()}"] = len(platform_texts) - len(
                set(platform_texts)
            )
        recorder.counts["vaults"] = len(self.vaults)
        recorder.counts["vault steps in their histories"] = sum(
            scenario.expected_events.total() for scenario in self.vaults
        )


def _is_engine_ready() -> bool:
    with suppress(OSError), urlopen(f"{ENGINE_URL}/readyz"):
        return True
    return False


async def _run_soak(disk: TmpfsDisk, directory: Path, seconds: float, seed: int) -> StepRecorder:
    settings = EngineSettings(url=ENGINE_URL, token_file=directory / "engine-token", device="cpu")
    client = create_client(settings)
    async with open_environment(client, disk.directory) as environment:
        soak = SoakTest(environment, disk, directory / "shadowpost.toml", seconds, seed)
        await soak.run_soak(settings)
    await client.close()
    return soak.recorder


def run_in_namespace() -> None:
    """Run the soak and print its counts. `main` calls this inside the namespaces."""
    directory, seconds, seed = Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
    run(["ip", "link", "set", "lo", "up"], check=True)
    recorder = asyncio.run(_run_soak(TmpfsDisk(directory / "disk"), directory, seconds, seed))
    for name, count in sorted(recorder.counts.items()):
        print(f"{count:6}  {name}")
    if recorder.errors:
        sys.exit("\n".join(["The soak failed.", *recorder.errors]))
    print("Nothing was lost.")
