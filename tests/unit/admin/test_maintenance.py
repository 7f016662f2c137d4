"""The `people` and `rekey` commands. tests/unit/bots covers their effect on the service."""

import time

import pytest

from shadowpost.bots.store import Store
from shadowpost.config import paths
from shadowpost.config.loader import load_config
from tests.integration.flows.steps import run_command


async def test_people_works_while_service_runs_but_rekey_needs_it_stopped(admin):
    code, ada = await admin.run_init(*admin.create_token_option("telegram", "Main")), admin.telegram.add_user("Ada")
    old_key = paths.get_default_master_key_path().read_text()
    async with admin.run_service():
        await run_command(ada, "join", "^Preview", code)
        account, *rest = (await admin.run("people")).stdout.decode().splitlines()[1].split()
        assert rest == ["operator", "Ada", "Just", "me"]
        assert (await admin.run("people", "block", account)).exit_code == 0
        await run_command(ada, "send", "invitation only")
        assert "Stop it first" in (await admin.run("rekey")).stderr
    result = await admin.run("rekey")
    new_key = paths.get_default_master_key_path().read_text()
    assert (result.exit_code, new_key != old_key, new_key.strip() in result.stderr) == (0, True, False)
    assert "Ada is served again" in (await admin.run("people", "unblock", account)).stderr


@pytest.mark.parametrize("command", ["people", "rekey"])
async def test_command_does_not_create_missing_database(admin, command):
    await admin.run_init(*admin.create_token_option("telegram", "Main"))
    paths.get_default_database_path().unlink()
    assert "is missing" in (await admin.run(command)).stderr
    paths.get_default_master_key_path().unlink()
    assert "There is no database" in (await admin.run(command)).stderr
    assert not paths.get_default_database_path().exists()


async def test_people_promotes_demotes_and_forgets_person(admin):
    await admin.run_init(*admin.create_token_option("telegram", "Main"))
    config = load_config()
    async with Store.open(config.database, config.master_key_file, time.time) as store, store.transaction() as db:
        person_id = await db.insert_row("people", name="Bo", invited=True)
        await db.insert_row("accounts", person_id=person_id, platform="telegram", user_id="7")
    for command, is_guest in ("promote", False), ("demote", True):
        result = await admin.run("people", command, "telegram:7")
        assert result.exit_code == 0, result.stderr
        assert (b"guest" in (await admin.run("people")).stdout) is is_guest
    assert (await admin.run("people", "forget", "telegram:7")).exit_code == 2  # not blocked
    for command in "block", "forget":
        assert (await admin.run("people", command, "telegram:7")).exit_code == 0
    assert (await admin.run("people")).lines[1].split() == ["telegram:7", "blocked"]
