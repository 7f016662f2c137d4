import asyncio
import re
import stat
from types import SimpleNamespace

import pytest

from shadowpost.config import paths
from shadowpost.config.loader import load_config
from shadowpost.config.models import Role
from tests.integration.flows.steps import opt_in, press_button, reveal_secret, run_command
from tests.unit.cli.test_terminal import environment, spawn  # noqa: F401


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


async def test_init_with_one_telegram_token_allows_test_secret_recovery(admin):
    result = await admin.run("init", *admin.create_token_option("telegram", "Shadowpost"))
    output = result.stdout.decode()
    assert "https://t.me/shadowpost_bot?startchannel&admin=post_messages" in output
    assert "GB of memory free" in result.stderr
    written = read_files(admin.directory / "home")
    assert {"shadowpost.toml", "master.key", "shadowpost.db", "telegram"} <= {path.name for path in written}
    assert {stat.S_IMODE(path.stat().st_mode) for path in written} == {0o600}
    assert stat.S_IMODE(paths.get_default_config_path().parent.stat().st_mode) == 0o700
    ada = admin.telegram.add_user("Ada")
    async with admin.run_service():
        await ada.accept_invitation(output)
        await ada.wait_for_reply("^Preview for Just me")
        await ada.press_button("Give me the shadows")
        shadows = [(await ada.wait_for_reply("^Talking of")).text for _ in range(3)]
        await ada.send_text("\n".join(shadows[1:]))
        assert await reveal_secret(ada, await ada.wait_for_reply("That is enough")) == b"Shadowpost works"


async def test_init_with_one_discord_token_allows_posting_test_secret(admin):
    code = await admin.run_init(*admin.create_token_option("discord", "Shadowpost"))
    ada = admin.discord.add_user("Ada")
    channel = admin.discord.add_channel("cooking", admin=ada, bots=["Shadowpost"])
    async with admin.run_service() as service:
        await run_command(ada, "join", "^Preview for Just me", code, channel=channel)
        await opt_in(ada, channel, "everything you send")
        await press_button(ada, "Test again", "3 messages to cooking")
        await press_button(ada, "Post", "all 3 shadows are up")
        await service.wait_until_idle()
        assert len({post.account for post in admin.discord.list_posts()}) == 3
        status = await run_command(ada, "status", "all 3 shadows are up")
        assert (
            await reveal_secret(ada, await press_button(ada, "Open it myself", "enough", status)) == b"Shadowpost works"
        )


async def test_init_with_config_option_keeps_data_beside_extensible_file(admin, monkeypatch):
    tokens = [*admin.create_token_option("telegram", "Main"), *admin.create_token_option("telegram", "Second")]
    await admin.run_init(*tokens, "--config", "here/s.toml")
    monkeypatch.delenv("SHADOWPOST_TELEGRAM__API")
    path = admin.directory / "here" / "s.toml"
    path.write_text(path.read_text() + '[[bots]]\nname = "more"\nplatform = "discord"\ntoken_env = "T"\n')
    config = load_config(path)
    assert [bot.roles for bot in config.bots] == [set(Role), {Role.CARRY}, set(Role)]
    assert [bot.read_token() for bot in config.bots[:2]] == list(admin.tokens.values())
    assert config.database.parent == config.master_key_file.parent == config.topics_folder.parent == path.parent
    assert config.telegram.api == admin.telegram.url
    assert not (admin.directory / "home").exists()


async def test_init_never_overwrites_config_or_master_key(admin):
    option = admin.create_token_option("telegram", "Main")
    code = await admin.run_init(*option)
    before = read_files(admin.directory / "home")
    result = await admin.run("init", *admin.create_token_option("telegram", "Other"))
    assert (result.exit_code, "is already there" in result.stderr) == (2, True)
    assert read_files(admin.directory / "home") == before

    paths.get_default_config_path().unlink()
    assert await admin.run_init(*option) == code
    assert paths.get_default_master_key_path().read_bytes() == before[paths.get_default_master_key_path()]

    paths.get_default_config_path().unlink()
    paths.get_default_master_key_path().unlink()
    assert "Restore the master key" in (await admin.run("init", *option)).stderr
    assert not paths.get_default_master_key_path().exists()


@pytest.mark.parametrize(
    ("platform", "token", "cause"),
    [
        ("telegram", "1234567:" + "x" * 35, "Telegram does not accept the token"),
        ("discord", "x" * 70, "Discord does not accept the token"),
        ("discord", "1234567:" + "x" * 35, "Telegram token, so it was not sent"),
        ("telegram", "two words", "does not hold just one token"),
    ],
)
async def test_init_writes_nothing_for_invalid_token(admin, platform, token, cause):
    valid_option = admin.create_token_option("telegram", "Main")
    result = await admin.run("init", *valid_option, f"--{platform}-token-file", "-", stdin=token)
    assert (result.exit_code, cause in result.stderr, token in result.stderr) == (2, True, False)
    assert not (admin.directory / "home").exists()


async def test_init_does_not_echo_token_given_as_argument(admin):
    admin.create_token_option("telegram", "Main")
    for before in ([], ["--telegram-token-file"]):
        assert "never an argument" in (await admin.run("init", *before, admin.tokens["telegram", "Main"])).stderr


async def test_init_without_tokens_requires_terminal(admin):
    assert "no terminal" in (await admin.run("init")).stderr


async def test_init_warns_of_low_memory_and_disk(admin, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**9))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**9))
    result = await admin.run("init", *admin.create_token_option("telegram", "Main"))
    assert re.findall(r"warning +Machine: 1.0 GB of (\w+)", result.stderr) == ["memory", "disk"]


async def test_init_reports_outage_instead_of_invalid_token(admin):
    admin.telegram.set_outage(True)
    result = await admin.run("init", *admin.create_token_option("telegram", "Main"))
    assert (result.exit_code, "could not be checked" in result.stderr) == (3, True)


async def test_init_prompts_until_token_is_valid(admin, spawn):  # noqa: F811
    telegram, discord = admin.telegram.add_bot("Main"), admin.discord.add_bot("Main", message_content=False)

    def run_session():
        session = spawn("init")
        session.expect("/newbot")
        session.answer_prompt("Telegram token", "mistake\r")
        session.expect("does not accept")
        session.answer_prompt("Telegram token", f"{telegram}\r")
        session.answer_prompt("A further", "\r")
        session.answer_prompt("Discord token", f"{discord}\r")
        session.expect("Message Content intent is off")
        return session.wait_for_exit()[0], session.output.decode()

    status, output = await asyncio.to_thread(run_session)
    assert (status, telegram in output, discord in output) == (0, False, False)
    assert [bot.read_token() for bot in load_config().bots] == [telegram, discord]
