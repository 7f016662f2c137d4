"""Runs every flow and its failures with verbose logging, and checks that no secret, key or token leaks."""

import base64
import binascii
import json
import logging
import re
import sqlite3
import tempfile
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from lab.bots import BOT_NAME, begin_send, reveal_secret, submit_secret
from shadowpost.admin.local_send import open_local_sender
from shadowpost.bots.handlers import dispatcher
from shadowpost.bots.platforms.base import File, Platform
from shadowpost.bots.runtime import log_redaction
from shadowpost.bots.store import sends
from shadowpost.common.errors import BusyError, UnavailableError
from shadowpost.config.models import LimitSettings, Role
from shadowpost.core.key_file import KeyFile
from shadowpost.core.keys import NO_KEY, Key
from shadowpost.core.schemes import Scheme
from shadowpost.core.share_groups import group_shares
from shadowpost.sandbox.user import Fault
from tests.fakes import engine as fake_engine
from tests.integration.platforms.discord import spec
from tests.integration.resilience.search import LeakDetector

SECRET = "planted-Zq8 marmalade under the ninth stair"
FILE_SECRET = b"\x00\xffplanted-file-" + bytes(range(128, 192))
INVALID_TOKEN = "987654:planted-bad-token-" + "k" * 20
CANARY_LABELS = {
    *("a secret", "a key", "a share", "a shadow", "a card", "a code"),
    *("a bot's token", "a webhook's token", "an interaction's token"),
}


@pytest.fixture
def detector(env, tmp_path, monkeypatch, caplog):
    leak_detector = LeakDetector(tmp_path)
    leak_detector.add_canaries("a secret", SECRET, FILE_SECRET)
    for variable in ("HOME", "TMPDIR", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for name in (None, *log_redaction.LIBRARY_LOGGERS):
        caplog.set_level(1, name)
    generate_key, build_shadow = Key.generate, fake_engine._build_shadow

    def create_tracked_key():
        key = generate_key()
        leak_detector.add_canaries("a key", key.words, key.root, key.entropy)
        return key

    def build_tracked_shadow(*arguments):
        shadow = build_shadow(*arguments)
        leak_detector.add_canaries("a shadow", *shadow.messages)
        return shadow

    monkeypatch.setattr(Key, "generate", create_tracked_key)
    monkeypatch.setattr(fake_engine, "_build_shadow", build_tracked_shadow)
    logging.getLogger().addHandler(leak_detector)
    yield leak_detector
    logging.getLogger().removeHandler(leak_detector)


@contextmanager
def record_handlers():
    """Yield the set of handlers that are called, so that the test fails if it omits a new command or form."""
    reached_handlers, check_access = set(), dispatcher.Dispatcher._check_access

    def record_handler(self, context, handler):
        reached_handlers.add(handler)
        check_access(self, context, handler)

    with patch.object(dispatcher.Dispatcher, "_check_access", record_handler):
        yield reached_handlers


class LeakScenario:
    def __init__(self, env, detector, platform):
        self.env, self.sandbox, self.detector, self.platform = env, env.sandbox, detector, platform
        self.server = env.sandbox.servers[platform]
        self.other_server = next(server for server in env.sandbox.servers.values() if server is not self.server)
        self.ann, self.bob = env.add_member(platform, "Ann"), env.add_member(platform, "Bob")
        self.eve = self.server.add_user("Eve")
        self.channels = [env.add_route(topic, self.ann, self.bob) for topic in ("cooking", "football", "movies")]
        self.garden_channel = self.server.add_channel("gardening", admin=self.ann, members=[self.bob], bots=[BOT_NAME])

    async def advance_and_snapshot(self, seconds=0):
        self.detector.snapshot_files()
        await self.sandbox.advance_clock(seconds)
        self.detector.snapshot_files()

    async def act_and_wait(self, person, action):
        reply_count = sum(not item.is_own for item in person.history)
        await action
        await person.wait_until(lambda: sum(not item.is_own for item in person.history) > reply_count, "an answer")
        await self.advance_and_snapshot()

    async def navigate(self, person, command, *labels, expected="", channel=None):
        await self.act_and_wait(person, person.run_command(*command.split(" ", 1), channel=channel))
        for label in labels:
            await self.act_and_wait(person, person.press_button(label))
        return await person.wait_for_reply(expected)

    async def send_secret(self, secret, *labels):
        earlier_posts = self.env.list_posts()
        await begin_send(self.ann, "2 of 3")
        await submit_secret(self.ann, secret)
        await self.advance_and_snapshot()
        for label in labels:
            await self.act_and_wait(self.ann, self.ann.press_button(label))
        for _ in range(3):
            await self.advance_and_snapshot(20)
        return [post for post in self.env.list_posts() if post not in earlier_posts]

    async def assert_reveals(self, secret):
        await self.advance_and_snapshot()
        assert await reveal_secret(self.bob) == secret
        await self.advance_and_snapshot()

    async def run_membership_flows(self):
        ann, eve = self.ann, self.eve
        await self.navigate(eve, "start", expected="invitation only")
        await self.navigate(eve, f"join {self.sandbox.service.claim_code}", expected="operator")
        for command in ("start", "help", "privacy"):
            await self.navigate(ann, command)
        await self.navigate(ann, "route", "Opt in for Home", expected="Opted in", channel=self.garden_channel)
        self.detector.add_canaries(
            "a webhook's token", *(item.token for item in self.env.discord.state.webhooks.values())
        )
        await self.navigate(ann, "circle", "New circle", expected="name")
        await ann.fill_form("Family")
        await ann.press_button("Invite")
        invitation = (await ann.wait_for_reply("works once")).text
        await eve.accept_invitation(invitation)
        await eve.wait_for_reply("joined Family")
        await self.navigate(ann, "circle", "Family", "Remove somebody", "Eve", "Yes, remove", expected="is removed")
        code = (await self.navigate(ann, "link", expected="link your other")).text
        second_account = self.other_server.add_user("Ann")
        await second_account.accept_invitation(code)
        await second_account.press_button("That is me")
        await ann.press_button("Yes, link my account")
        await second_account.wait_for_reply("are linked")
        self.detector.add_canaries("a code", *re.findall(r"(?:start=|/join )(\S+)", f"{invitation} {code}"))
        exported = await self.navigate(ann, "circle", "Home", "Export", "Yes, export", expected="^The key file")
        return KeyFile.parse(exported.files[0].data.decode()).key

    async def run_send_flows(self, key):
        ann, bob, engine = self.ann, self.bob, self.sandbox.engine
        posts = await self.send_secret(SECRET, "Rewrite", "Change the numbers", "2 of 4", "Post")
        text = "\n".join(post.text for post in posts)
        self.detector.add_canaries(
            "a share", *(share.body for share in group_shares((await engine.scan_text(text, [key])).messages)[0].shares)
        )
        await bob.forward_posts(posts[0])
        await bob.wait_for_reply("1 of 2")
        await self.sandbox.restart()
        await bob.send_text(posts[1].text)
        await self.assert_reveals(SECRET.encode())
        await bob.send_text(" ".join(post.link for post in posts))
        await self.assert_reveals(SECRET.encode())
        await bob.upload_file(
            File("result.json", json.dumps({"messages": [{"text": post.text} for post in posts]}).encode())
        )
        await self.assert_reveals(SECRET.encode())
        if self.platform is Platform.DISCORD:
            await bob.use_message_menu(posts[0])
            await bob.wait_for_reply("1 of 2")
        await self.navigate(ann, "status", expected="Opened by Bob")
        await self.navigate(ann, "retract", "Retract 1", "Yes, retract", expected="^Retracted")

        await self.send_secret(FILE_SECRET, "Post")
        await self.navigate(bob, "inbox", "Collect", expected="That is enough")
        await bob.press_button("Reveal")
        assert (await bob.wait_for_reply("^Here is")).files[0].data == FILE_SECRET
        await self.send_secret(SECRET, "Give me the shadows")
        await self.send_secret(SECRET, "Cancel")

        topics = [self.sandbox.service.context.topics.library.get_bag("music")] * 2
        local_shadows = [shadow.messages[0] for shadow in await engine.split_secret(SECRET.encode(), 2, topics, key)]
        await self.navigate(ann, "post", "Give the shadows", expected="All the shadows")
        await ann.fill_form("\n".join(local_shadows))
        await ann.press_button("Post", await ann.wait_for_reply("^Preview"))
        await ann.wait_for_reply("^Posted for")
        for shadow in await engine.split_secret(SECRET.encode(), 2, topics, key):
            await ann.send_post(self.garden_channel, shadow.messages[0])
        async with open_local_sender(self.sandbox.build_config(), engine) as sender:
            await sender.post_draft(await sender.create_draft(SECRET.encode(), circle="Home"))
        await self.advance_and_snapshot(self.sandbox.limits.reveal_seconds)

    async def run_vault_flows(self):
        ann, bob, engine = self.ann, self.bob, self.sandbox.engine
        await self.navigate(ann, "vault", "New vault")
        await self.act_and_wait(ann, ann.fill_form("Safe"))
        invitation = await self.navigate(
            ann, "vault", "Safe", "Choose the holders", "Hold a", "Invite", expected="works once"
        )
        await self.act_and_wait(bob, bob.accept_invitation(invitation.text))
        await self.act_and_wait(bob, bob.press_button("Accept"))
        topics = [self.sandbox.service.context.topics.library.get_bag("music")] * 2
        local_shadows = await engine.split_secret(SECRET.encode(), 2, topics, NO_KEY, scheme=Scheme.DURABLE)
        await self.act_and_wait(bob, bob.send_text(local_shadows[0].messages[0]))
        await self.act_and_wait(bob, bob.press_button("Recover without a key"))
        await self.act_and_wait(bob, bob.fill_form("\n".join(shadow.messages[0] for shadow in local_shadows)))
        await self.navigate(ann, "vault", "Safe", "Choose the holders", "Hand in")
        await self.act_and_wait(ann, ann.fill_form("\n".join(shadow.messages[0] for shadow in local_shadows)))
        await self.act_and_wait(ann, ann.press_button("Yes, deal"))
        await self.navigate(ann, "vault", "Safe", "Void", "Yes, void", "Give the secret")
        await self.act_and_wait(ann, ann.fill_form(SECRET))
        await self.act_and_wait(ann, ann.press_button("Show me the secret"))
        await self.act_and_wait(ann, ann.press_button("Yes, deal"))
        cards = {}
        for holder in (ann, bob):
            displayed = await self.navigate(holder, "vault", "Safe", "Get my card", expected="^Your card")
            card = cards[holder] = displayed.files[0]
            text = re.search("Thinking of [^<]+", card.data.decode())[0]
            self.detector.add_canaries("a card", text, (await engine.scan_text(text, [NO_KEY])).messages[0].share.body)
            await self.act_and_wait(holder, holder.press_button("Return my copy"))
            await self.act_and_wait(holder, holder.upload_file(card))
        await self.navigate(bob, "vault", "Safe", "Ask to open", "Yes, ask")
        for holder, card in cards.items():
            await self.act_and_wait(holder, holder.press_button("Approve"))
            await self.act_and_wait(holder, holder.upload_file(card))
        await self.navigate(ann, "vault", "Safe", "Requests", "Waive", "Yes, waive")
        assert SECRET in (await self.navigate(bob, "vault", "Safe", "Requests", "Reveal", expected="^Here is")).text

    async def run_failure_flows(self, key):
        ann, bob, engine = self.ann, self.bob, self.sandbox.engine
        await self.navigate(ann, f"send {SECRET}", expected="next step")
        await self.navigate(ann, f"join {key.words}", expected="code")
        await ann.press_button("Cancel", await self.navigate(ann, "forget"))
        for text in (SECRET, key.words):
            await bob.send_text(text)
            await bob.wait_for_reply("no shadows")
        await self.eve.upload_file(File(f"{SECRET}.json", b"{" + SECRET.encode()))
        await self.eve.wait_for_reply()
        await begin_send(ann)
        await ann.upload_file(File("large", SECRET.encode() * 200))
        await ann.wait_for_reply("longer than")
        for error in (ValueError(SECRET, key.words), BusyError("Busy."), UnavailableError("Down.")):
            with patch.object(engine, "split_secret", side_effect=error):
                await begin_send(ann)
                await ann.fill_form(SECRET)
                await ann.wait_for_reply("try again|^Busy")
        with patch.object(sends, "create_send", side_effect=sqlite3.IntegrityError(SECRET)):
            await begin_send(ann)
            await ann.fill_form(SECRET)
            await ann.wait_for_reply("went wrong")
        for fault in Fault:
            self.server.inject_fault(fault)
        assert len(await self.send_secret(SECRET, "Post")) >= 3

        await begin_send(ann, "2 of 4")
        preview = await submit_secret(ann, SECRET)
        self.server.ban_carriers(self.garden_channel)
        self.server.delete_channel(self.channels[0])
        self.other_server.set_outage(True)
        bob.close_direct_messages()
        await ann.press_button("Post", preview)
        await ann.wait_for_reply("shadows are up")
        await self.advance_and_snapshot(60)
        await self.sandbox.restart()
        self.other_server.set_outage(False)
        await self.navigate(ann, "forget", "Yes, erase", expected="^Erased")


@pytest.mark.parametrize("platform", list(Platform))
async def test_no_canary_is_logged_or_stored(env, detector, platform, capfd):
    sandbox = env.sandbox
    sandbox.limits = LimitSettings(gather_seconds=0.02, actions_per_minute=1000, sends_per_hour=100)
    sandbox.add_bot(platform, "Broken", Role.CARRY, token=INVALID_TOKEN)
    scenario = LeakScenario(env, detector, platform)
    with record_handlers() as reached_handlers:
        await sandbox.start()
        key = await scenario.run_membership_flows()
        await scenario.run_send_flows(key)
        await scenario.run_vault_flows()
        await scenario.run_failure_flows(key)
        await sandbox.stop()
    detector.snapshot_files()
    detector.add_canaries("a bot's token", *(bot.read_token() for bot in sandbox.build_config().bots))
    detector.add_canaries("an interaction's token", *env.discord.state.interactions)

    assert reached_handlers >= {*dispatcher.COMMAND_HANDLERS.values(), *dispatcher.FORM_HANDLERS.values()}
    assert set(detector.canaries.values()) >= CANARY_LABELS - (
        {"a webhook's token"} if platform is Platform.TELEGRAM else set()
    )
    assert any("A handler failed" in line for line in detector.log_lines)
    console_output = "".join([*capfd.readouterr(), *sandbox.console_lines]).encode()
    assert detector.find_leaks(console=console_output) == set()

    detector.add_canaries("a line that is logged", "A handler failed")
    detector.add_canaries("a table's name", "CREATE TABLE invitations")
    assert detector.find_leaks() >= {"a line that is logged in the log", "a table's name in shadowpost.db"}
    spec.validate_calls(env.discord.calls)


@pytest.mark.parametrize("encode", [bytes, binascii.hexlify, base64.b64encode, lambda raw: repr(raw).encode()])
@pytest.mark.parametrize("size", [10, 32])  # a key's entropy, and its root
def test_leak_detector_finds_canary_in_each_encoding(tmp_path, encode, size):
    leak_detector, value = LeakDetector(tmp_path), bytes(range(200, 200 + size))
    leak_detector.add_canaries("a key", value)
    assert leak_detector.find_leaks(page=encode(b"?" + value + b"?")) == {"a key in page"}
