import re
import time
from types import SimpleNamespace

import pytest

from shadowpost import bags
from shadowpost.config import paths
from shadowpost.sandbox.discord import payloads
from shadowpost.sandbox.discord.model import Permission
from shadowpost.sandbox.telegram.objects import TelegramMembership
from shadowpost.sandbox.user import ChannelKind, Fault
from tests.integration.flows.steps import opt_in, press_button, run_command


def append_config(text):
    paths.get_default_config_path().write_text(paths.get_default_config_path().read_text() + text)


def append_route(carrier, channel, topic="cooking", extra_toml=""):
    append_config(f'[[routes]]\ncarrier = "{carrier}"\nchannel = {channel.id}\ntopic = "{topic}"\n')
    append_config(f'title = "{channel.name}"\n{extra_toml}\n')


async def run_doctor(admin, *options, exit_code):
    """Return the output of `doctor`, after checking that every fault and warning has a hint."""
    result = await admin.run("doctor", *options)
    text = result.stdout.decode()
    assert result.exit_code == exit_code, text + result.stderr
    assert len(re.findall(r"(?m)^(?:fault|warning) ", text)) == len(re.findall(r"(?m)^ +hint: \S", text))
    return text


def find_result(text, severity, pattern):
    return re.search(rf"(?m)^{severity} +.*{pattern}", text)


@pytest.fixture
async def telegram_admin(admin):
    """Two bots, not yet started, and a route that the second carries."""
    admin.claim_code = await admin.run_init(
        *admin.create_token_option("telegram", "Main"), *admin.create_token_option("telegram", "Second")
    )
    admin.ada = admin.telegram.add_user("Ada")
    admin.channel = admin.telegram.add_channel("soup", admin=admin.ada, bots=["Main", "Second"])
    append_route("telegram-2", admin.channel)
    return admin


@pytest.fixture
async def discord_admin(admin):
    admin.claim_code = await admin.run_init(*admin.create_token_option("discord", "Main"))
    admin.ada = admin.discord.add_user("Ada")
    admin.channel = admin.discord.add_channel("cooking", admin=admin.ada, bots=["Main"])
    return admin


async def test_live_check_posts_reads_and_deletes_while_service_runs(discord_admin):
    async with discord_admin.run_service():
        await run_command(discord_admin.ada, "join", "^Preview", discord_admin.claim_code)
        await opt_in(discord_admin.ada, discord_admin.channel, "all circles")
        text = await run_doctor(discord_admin, "--live", exit_code=0)
        await run_command(discord_admin.ada, "help", "To send")
    assert not find_result(text, "warning", "(?<!Machine)")
    assert [text.count(part) for part in ("It may post", "read back from what Main fetched", "Deleted.")] == [4] * 3
    for part in (
        "It is running",
        "intent is on.*10,000 users.*review",
        "Clock: It agrees",
        "is intact",
        "known answer",
        "not post twice",
        "with a file",
    ):
        assert find_result(text, "ok", part)
    assert not discord_admin.discord.list_posts()


async def test_live_check_reports_telegram_delivery_without_consuming_updates(telegram_admin):
    async with telegram_admin.run_service():
        await run_command(telegram_admin.ada, "join", "^Preview", telegram_admin.claim_code)
        poll_count = len([call for call in telegram_admin.telegram.http.calls if call.method == "getUpdates"])
        assert "other bots' posts" not in await run_doctor(telegram_admin, "--live", exit_code=0)
        assert not [
            call for call in telegram_admin.telegram.http.calls[poll_count:] if "Conflict" in str(call.response)
        ]
    await telegram_admin.ada.run_command("help")
    for sees_bot_posts in (False, True):
        telegram_admin.telegram.state.bots_see_bot_posts = sees_bot_posts
        telegram_admin.telegram.state.clock_offset_seconds += 2  # in place of the wait for delivery
        text = await run_doctor(telegram_admin, "--live", exit_code=0)
        assert find_result(text, "ok", f"is {'' if sees_bot_posts else 'not '}told of other bots' posts")
        assert find_result(text, "ok", "read back from what main_bot fetched")
    assert not telegram_admin.telegram.list_posts()
    async with telegram_admin.run_service():
        await telegram_admin.ada.wait_for_reply("To send")


async def test_live_check_reports_and_deletes_altered_post(telegram_admin):
    telegram_admin.telegram.inject_fault(Fault.ALTERED_TEXT)
    assert find_result(await run_doctor(telegram_admin, "--live", exit_code=1), "fault", "changed the text")
    assert not telegram_admin.telegram.list_posts()


async def test_doctor_posts_nothing_without_live(telegram_admin):
    await run_doctor(telegram_admin, exit_code=0)
    assert {call.method[:3] for call in telegram_admin.telegram.http.calls} == {"get"}


async def test_live_check_skips_opted_out_channel(telegram_admin):
    async with telegram_admin.run_service():
        await run_command(telegram_admin.ada, "start", "invitation only")
        await run_command(telegram_admin.ada, "route", "I may post", channel=telegram_admin.channel)
        await press_button(telegram_admin.ada, "Opt out", "Opted out")
    del telegram_admin.telegram.http.calls[:]
    assert find_result(await run_doctor(telegram_admin, "--live", exit_code=0), "warning", "admin opted out")
    assert "sendMessage" not in {call.method for call in telegram_admin.telegram.http.calls}


async def test_doctor_reports_each_telegram_fault(telegram_admin):
    server, ada = telegram_admin.telegram, telegram_admin.ada
    main, second = server.state.list_bots()
    channels = {
        name: server.add_channel(name, admin=ada, bots=["Main", "Second"]) for name in ("mute", "locked", "odd")
    }
    channels["group"] = server.add_channel("group", admin=ada, bots=["Main", "Second"], kind=ChannelKind.GROUP)
    channels["absent"] = server.add_channel("absent", admin=ada)
    for name, channel in channels.items():
        append_route("telegram-2", channel, "nonesuch" if name == "odd" else "cars")
    server.resolve_channel(channels["mute"])[0].members[second] = TelegramMembership("administrator")
    server.resolve_channel(channels["locked"])[0].protected = True
    server.resolve_channel(channels["group"])[0].members[main] = TelegramMembership("member")
    main.webhook_url = "https://hooks.example/main"
    append_config(f'[[bots]]\nname = "old"\nplatform = "telegram"\ntoken = "1234567:{"x" * 35}"\n')
    append_config('[[bots]]\nname = "unset"\nplatform = "telegram"\ntoken_env = "UNSET"\n')
    append_config('[[bots]]\nname = "twin"\nplatform = "telegram"\ntoken_file = "tokens/telegram"\n')
    paths.get_default_master_key_path().chmod(0o644)
    text = await run_doctor(telegram_admin, exit_code=1)
    for part in ("mute.*may not post", "locked.*cannot be forwarded", "odd.*no topic", "absent.*cannot see"):
        assert find_result(text, "fault", part)
    for part in ("old.*does not accept", "unset.*holds nothing", "twin.*token of bot telegram"):
        assert find_result(text, "fault", part)
    for part in ("group.*does not see what people post", "through a webhook", "master.key is open", "claimed"):
        assert find_result(text, "warning", part)
    assert find_result(text, "ok", "Privacy mode is on")
    assert "\n7 faults" in text


async def test_doctor_reports_each_discord_fault(discord_admin, monkeypatch):
    build_application, portal = (
        payloads.build_application,
        {"bot_require_code_grant": True, "integration_types_config": {"0": {}}},
    )
    portal["interactions_endpoint_url"] = "https://hooks.example/main"
    monkeypatch.setattr(payloads, "build_application", lambda bot: build_application(bot) | portal)
    server, bot = discord_admin.discord, discord_admin.discord.state.get_bot("Main")
    bot.message_content = False
    mute, blind = (server.add_channel(name, admin=discord_admin.ada, bots=["Main"]) for name in ("mute", "blind"))
    server.deny_permission(mute, bot, Permission.SEND)
    server.deny_permission(blind, bot, Permission.READ_HISTORY)
    append_route("discord", mute)
    append_route("discord", blind)
    append_route("discord", discord_admin.channel, extra_toml='webhook = "https://discord.com/api/webhooks/12/gone"')
    text = await run_doctor(discord_admin, "--live", exit_code=1)
    for part in ("mute.*may not post", "cooking.*webhook was deleted", "cannot add it", "go to another program"):
        assert find_result(text, "fault", part)
    for part in (
        "intent is off",
        "User Install is off",
        "blind.*lacks Read Message History here",
        "blind.*cannot fetch it",
    ):
        assert find_result(text, "warning", part)
    assert not server.list_posts()


async def test_doctor_reports_clock_model_topic_and_key_faults_together(telegram_admin, monkeypatch):
    monkeypatch.setattr("shadowpost.admin.doctor.system.time", SimpleNamespace(time=lambda: time.time() + 600))
    monkeypatch.setattr("shadowpost.engine.model.loader.is_cached", lambda _: False)
    paths.get_default_master_key_path().write_text("00" * 32)
    bags.get_custom_bag_directory().mkdir(parents=True)
    (bags.get_custom_bag_directory() / "bees.1.toml").write_text("not a topic")
    text = await run_doctor(telegram_admin, exit_code=1)
    assert find_result(text, "fault", "Topics: .*bees.1.toml")
    for part in ("Clock: It is 10 minutes ahead", "Model: It has not been fetched", "Database: .*not the master key"):
        assert find_result(text, "fault", part)


async def test_doctor_reports_corrupt_database(telegram_admin):
    paths.get_default_database_path().write_bytes(b"rubbish" * 1000)
    assert find_result(await run_doctor(telegram_admin, exit_code=1), "fault", "Database: .*not a database")


async def test_doctor_reports_absent_database_without_creating_it(telegram_admin):
    paths.get_default_database_path().unlink()
    paths.get_default_master_key_path().with_name("master.key.used").unlink(missing_ok=True)
    assert find_result(await run_doctor(telegram_admin, exit_code=0), "warning", "Database: There is none")
    assert not paths.get_default_database_path().exists()


async def test_doctor_reports_unknown_setting(telegram_admin):
    append_config("colour = 3")
    assert "routes[1].colour: there is no such setting" in await run_doctor(telegram_admin, exit_code=1)


async def test_doctor_does_not_use_the_last_discord_logins(discord_admin):
    state = discord_admin.discord.state
    bot = state.get_bot("Main")
    bot.login_count, bot.login_window_start = 990, state.get_time()
    assert find_result(await run_doctor(discord_admin, exit_code=1), "fault", "used 990 of its 1,000 daily logins")
    assert bot.login_count == 990


async def test_doctor_suggests_links_with_delete_permission(telegram_admin):
    main, _ = telegram_admin.telegram.state.list_bots()
    group = telegram_admin.telegram.add_channel(
        "group", admin=telegram_admin.ada, bots=["Main", "Second"], kind=ChannelKind.GROUP
    )
    append_route("telegram-2", group)
    assert "may not delete" not in await run_doctor(telegram_admin, exit_code=0)
    for channel in (telegram_admin.channel, group):
        telegram_admin.telegram.resolve_channel(channel)[0].members[main] = TelegramMembership("administrator")
    text = await run_doctor(telegram_admin, exit_code=0)
    assert find_result(text, "warning", r"soup.*may not delete.*\n.*startchannel&admin=post_messages\+delete_messages$")
    assert find_result(text, "warning", r"group.*may not delete.*\n.*startgroup&admin=manage_chat\+delete_messages$")


async def test_doctor_checks_bot_to_bot_mode_in_group_with_other_carrier(telegram_admin):
    main, _ = telegram_admin.telegram.state.list_bots()
    hidden_posts_pattern = "group.*does not see other bots' posts.*\n.*Bot-to-Bot Communication Mode"
    assert "Bot-to-Bot" not in await run_doctor(telegram_admin, exit_code=0)
    append_route(
        "telegram-2",
        telegram_admin.telegram.add_channel(
            "group", admin=telegram_admin.ada, bots=["Main", "Second"], kind=ChannelKind.GROUP
        ),
    )
    assert find_result(await run_doctor(telegram_admin, exit_code=0), "warning", hidden_posts_pattern)
    main.privacy_mode = False
    assert find_result(await run_doctor(telegram_admin, exit_code=0), "ok", "does not report that mode")
    async with telegram_admin.run_service():
        await run_command(telegram_admin.ada, "join", "^Preview", telegram_admin.claim_code)
        assert find_result(
            await run_doctor(telegram_admin, "--live", exit_code=0), "warning", "group.*cannot fetch it.*\n.*Bot-to-Bot"
        )
    telegram_admin.telegram.state.clock_offset_seconds += 2
    assert find_result(await run_doctor(telegram_admin, "--live", exit_code=0), "warning", hidden_posts_pattern)
    main.bot_to_bot_mode = True
    telegram_admin.telegram.state.clock_offset_seconds += 2
    text = await run_doctor(telegram_admin, "--live", exit_code=0)
    assert find_result(text, "ok", "group.*is told of other bots' posts")
    assert not find_result(text, "warning", "group")


async def test_doctor_detects_group_migration_that_get_chat_omits(telegram_admin):
    group = telegram_admin.telegram.add_channel("group", admin=telegram_admin.ada, bots=["Main", "Second"], basic=True)
    append_route("telegram-2", group)
    telegram_admin.telegram.migrate_group(group)
    assert find_result(await run_doctor(telegram_admin, exit_code=0), "warning", "group has a new id")
