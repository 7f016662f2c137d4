"""SIGKILL before or after any commit of a vault loses no step or notification, and repeats no step."""

import asyncio

from lab.bots import BOT_NAME
from lab.soak.vault import VaultScenario
from shadowpost.bots.platforms.base import Platform
from shadowpost.config.models import LimitSettings
from tests.integration.resilience import service_process

pytestmark = service_process.needs_fork


async def test_sigkill_around_each_commit_loses_and_repeats_no_vault_step(env, tmp_path):
    env.sandbox.limits = LimitSettings(gather_seconds=0, actions_per_minute=1000)
    ada, ben = env.add_member(Platform.DISCORD, "Ada"), env.add_member(Platform.TELEGRAM, "Ben")
    scenario, crash_log = VaultScenario("Estate", "the otter swims at nine", ada, ben), tmp_path / "crash_log"
    crash_log.touch()
    steps = scenario.iter_steps()
    step, unacknowledged_steps = next(steps), []

    async def resume_steps():
        nonlocal step
        # Telegram redelivers the updates that the previous process did not acknowledge.
        await env.telegram.changes.wait_until(lambda: not env.telegram.state.get_bot(BOT_NAME).updates)
        if await step.has_applied():
            unacknowledged_steps.append(step.name)
            step = next(steps)
        while step:
            await step.action()
            step = next(steps, None)

    while step:
        async with service_process.spawn_service(env, service_process.run_until_new_commit, crash_log) as exit_task:
            steps_task = asyncio.create_task(resume_steps())
            await asyncio.wait([steps_task, exit_task], return_when=asyncio.FIRST_COMPLETED)
            if not steps_task.cancel():
                steps_task.result()

    await env.sandbox.start()
    await env.sandbox.advance_clock()
    await scenario.verify_history()
    for pattern, min_count in {
        "asks to open": 2,
        "was shown the secret": 2,
        "began a reshare": 1,
        "is ready": 2,
    }.items():
        assert sum(displayed.matches(f"^Vault Estate: .*{pattern}") for displayed in ben.history) >= min_count, pattern
    assert not await env.sandbox.service.context.store.reader.fetch_all("SELECT 1 FROM seats WHERE card IS NOT NULL")
    for statement in ("INTO vaults", "seats SET card", "INTO requests", "INTO approvals", "SET opened", "FROM seats"):
        assert {line.split()[0] for line in crash_log.read_text().splitlines() if statement in line} == {
            "before",
            "after",
        }
    assert len(unacknowledged_steps) >= 5, "too few kills occurred between a commit and its response"
