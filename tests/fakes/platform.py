"""In-memory `PlatformAdapter` and users for both platforms. Every message is checked against the platform limits."""

import asyncio
import inspect
import itertools
import math
import re
from dataclasses import dataclass, field
from functools import wraps

from shadowpost.bots.platforms import base as chat
from shadowpost.bots.platforms.base import Channel, Platform
from shadowpost.common.formatting import count_utf16_units


@dataclass
class FakeChannel:
    channel: Channel
    title: str
    admins: set
    readers: set = field(default_factory=set)
    description: str = ""
    is_protected: bool = False
    banned_bots: set = field(default_factory=set)  # bots' names
    absent_bots: set = field(default_factory=set)  # names of bots that cannot resolve the chat
    is_deleted: bool = False
    migrated_to: str = ""
    alters_text: bool = False
    rejects_deletion: bool = False


@dataclass
class FakePost:
    id: str
    chat: FakeChannel
    account: str
    text: str

    @property
    def link(self):
        return f"https://{self.chat.channel.platform}.test/{self.chat.channel.id}/{self.id}"


class FakePlatforms:
    """`fault_hook(method, when)` may raise before a call takes effect, or after."""

    def __init__(self):
        self.id_generator = map(str, itertools.count(1000))
        self.channels = {}
        self.posts = []
        self.post_attempts = []  # (nonce, text)
        self.webhooks = {}
        self.users = {}
        self.invalid_tokens = set()
        self.unavailable = set()
        self.contract_violations = []
        self.clear_faults()
        self.posts_unblocked = asyncio.Event()  # clear it to block `create_post`
        self.posts_unblocked.set()

    def inject_fault(self, method, error, times=math.inf, when="before"):
        call_counter = itertools.count()

        def raise_fault(name, phase):
            if (name, phase) == (method, when) and next(call_counter) < times:
                raise error

        self.fault_hook = raise_fault

    def clear_faults(self):
        self.fault_hook = lambda method, when: None

    def validate_message(self, message):
        is_valid = (
            (message.text or message.file)
            and count_utf16_units(message.text + message.verbatim) <= chat.MAX_TEXT_UNITS
            and "`" not in message.verbatim
            and len(message.buttons) <= chat.MAX_BUTTONS
            and len({button.action for button in message.buttons}) == len(message.buttons)
            and all(0 < len(button.label) <= chat.MAX_LABEL_CHARS for button in message.buttons)
            and all(len(button.action.encode()) <= chat.MAX_ACTION_BYTES for button in message.buttons)
        )
        if not is_valid:
            self.contract_violations.append((message.text, message.buttons))

    def create_adapter_factories(self):
        return {p: lambda account, _, listener, p=p: FakeAdapter(self, p, account, listener) for p in Platform}


def platform_request(method):
    @wraps(method)
    async def call_with_faults(self, *args, **kwargs):
        await asyncio.sleep(0)
        if self.platform in self.platforms.unavailable:
            raise chat.TransientError("down")
        self.platforms.fault_hook(method.__name__, "before")
        result = method(self, *args, **kwargs)
        result = await result if inspect.isawaitable(result) else result
        self.platforms.fault_hook(method.__name__, "after")
        return result

    return call_with_faults


class FakeAdapter:
    install_url = ""

    def __init__(self, platforms, platform, account, listener):
        self.platforms, self.platform, self.account, self.listener = platforms, platform, account, listener
        self.name = self.username = account.name
        self.is_running = False

    @property
    def is_connected(self):
        return self.platform not in self.platforms.unavailable

    @platform_request
    def start(self):
        if self.account.token in self.platforms.invalid_tokens:
            raise chat.InvalidTokenError
        self.is_running = True

    async def stop(self):
        self.is_running = False

    def build_invitation_link(self, code):
        return (
            f"https://t.test/{self.name}?start={code}" if self.platform is Platform.TELEGRAM else "https://d.test/add"
        )

    def _get_user(self, message_ref):
        return self.platforms.users[message_ref.split("/")[0]]

    @platform_request
    def send_direct_message(self, user_id, message):
        fake_user = self.platforms.users.get(user_id)
        if not fake_user or fake_user.blocks_direct_messages:
            raise chat.PermanentError
        return fake_user.display_message(message, self.name)

    @platform_request
    def edit_message(self, message_ref, message):
        if message_ref not in self._get_user(message_ref).screen:
            raise chat.NotFoundError
        self._get_user(message_ref).display_message(message, self.name, message_ref)

    @platform_request
    def delete_message(self, message_ref):
        if not self._get_user(message_ref).screen.pop(message_ref, None):
            raise chat.NotFoundError

    def _get_channel(self, channel, webhook=None):
        fake_channel = self.platforms.channels.get(channel)
        if not fake_channel or fake_channel.is_deleted or (webhook and webhook.id not in self.platforms.webhooks):
            raise chat.NotFoundError
        if self.name in fake_channel.absent_bots and not webhook:
            raise chat.ChatNotFoundError
        if self.name in fake_channel.banned_bots and not webhook:
            raise chat.PermanentError
        return fake_channel

    @platform_request
    def get_channel_info(self, channel):
        fake_channel = self._get_channel(channel)
        recent = "\n".join(post.text for post in self.platforms.posts if post.chat is fake_channel)
        return chat.ChannelInfo(
            fake_channel.title, fake_channel.description, recent, is_protected=fake_channel.is_protected
        )

    @platform_request
    def get_permissions(self, channel, user_id):
        fake_channel = self._get_channel(channel)
        return chat.ChannelPermissions(
            user_id in fake_channel.readers | fake_channel.admins, user_id in fake_channel.admins
        )

    @platform_request
    def create_webhook(self, channel, name):
        if self.platform is Platform.TELEGRAM:
            return None
        webhook = chat.Webhook(next(self.platforms.id_generator), f"webhook-token-{next(self.platforms.id_generator)}")
        self.platforms.webhooks[webhook.id] = self._get_channel(channel)
        return webhook

    @platform_request
    def delete_webhook(self, webhook):
        if not self.platforms.webhooks.pop(webhook.id, None):
            raise chat.NotFoundError

    @platform_request
    async def create_post(self, channel, text, nonce, webhook=None, *, is_retry=False):
        assert len(nonce) <= 25
        self.platforms.post_attempts.append((nonce, text))
        await self.platforms.posts_unblocked.wait()
        fake_channel = self._get_channel(channel, webhook)
        if fake_channel.migrated_to:
            raise chat.ChatMigratedError(fake_channel.migrated_to)
        post = FakePost(
            next(self.platforms.id_generator),
            fake_channel,
            webhook.id if webhook else self.name,
            text + " (!)" * fake_channel.alters_text,
        )
        self.platforms.posts.append(post)
        return chat.PostResult(post.id, post.text, post.link)

    def _get_post(self, fake_channel, message_id):
        for post in self.platforms.posts:
            if post.chat is fake_channel and post.id == message_id:
                return post
        raise chat.NotFoundError

    @platform_request
    def delete_post(self, channel, message_id, webhook=None):
        post = self._get_post(self._get_channel(channel, webhook), message_id)
        if post.chat.rejects_deletion:
            raise chat.PermanentError
        self.platforms.posts.remove(post)
        return chat.RemovalResult.DELETED

    @platform_request
    def read_post(self, channel, message_id, webhook=None):
        post = self._get_post(
            self._get_channel(channel, webhook if webhook and webhook.id in self.platforms.webhooks else None),
            message_id,
        )
        return post.text if self.platform is Platform.DISCORD else None

    def find_links(self, text):
        return re.findall(rf"https://{self.platform}\.test/\d+/\d+", text)

    @platform_request
    def resolve_link(self, link):
        *_, channel, message = link.split("/")
        return chat.MessageLocation(Channel(self.platform, channel), message)

    @platform_request
    def fetch_message_text(self, location, user_id):
        fake_user = self.platforms.users.get(user_id)
        if self.platform is Platform.TELEGRAM and (not fake_user or fake_user.blocks_direct_messages):
            raise chat.PermanentError
        fake_channel = self._get_channel(location.channel)
        if self.platform is Platform.TELEGRAM and fake_channel.is_protected:
            raise chat.PermanentError
        return self._get_post(fake_channel, location.message_id).text


class FakeResponder:
    def __init__(self, fake_user, bot, channel=None, pressed_message=None, supports_modals=False):
        self.fake_user, self.bot, self.channel, self.pressed_message, self.supports_modals = (
            fake_user,
            bot,
            channel,
            pressed_message,
            supports_modals,
        )
        self.user, self.platforms, self.platform = fake_user.user, bot.platforms, bot.platform
        self.is_acknowledged = False

    @platform_request
    def acknowledge_event(self):
        self.is_acknowledged = True

    @platform_request
    def open_form(self, form):
        if len(form.prompt) > 100 or len(form.title) > chat.MAX_LABEL_CHARS or self.is_acknowledged:
            self.platforms.contract_violations.append(form)
        if self.supports_modals:
            self.fake_user.form, self.is_acknowledged = form, True
        return self.supports_modals

    @platform_request
    def open_channel_picker(self, text):
        return self.platform is Platform.TELEGRAM and bool(
            self.fake_user.display_message(chat.Message(text), self.bot.name)
        )

    @platform_request
    def send_reply(self, message):
        return self.fake_user.display_message(message, self.bot.name)

    @platform_request
    def replace_message(self, message):
        return self.fake_user.display_message(message, self.bot.name, self.pressed_message)


class FakeUser:
    """A chat user. Each action waits until the service is idle, and returns the text that it displayed to the user."""

    def __init__(self, harness, platform, name):
        self.harness, self.platforms = harness, harness.platforms
        self.user = chat.User(Platform(platform), next(self.platforms.id_generator), name)
        self.platforms.users[self.user.id] = self
        self.bot_name = platform
        self.screen = {}  # message_ref: (message, bot_name)
        self.history = []
        self.form = None
        self.blocks_direct_messages = False
        self.action_count = 0
        self.responders = []

    @property
    def supports_modals(self):
        return self.user.platform is Platform.DISCORD

    def display_message(self, message, bot, message_ref=None):
        self.platforms.validate_message(message)
        message_ref = message_ref or f"{self.user.id}/{next(self.platforms.id_generator)}"
        self.screen.pop(message_ref, None)
        self.screen[message_ref] = message, bot
        self.history.append(message)
        return message_ref

    @property
    def last_message(self):
        return self.history[-1]

    @property
    def screen_text(self):
        """The text of every message that is currently displayed."""
        return "\n".join(message.text + message.verbatim for message, _ in self.screen.values())

    def emit_event(self, event, bot=None, **responder_options):
        bot = self.harness.service.bots[bot or self.bot_name]
        self.responders.append(FakeResponder(self, bot, **responder_options))
        return self.harness.service.on_user_event(bot, self.responders[-1], event)

    async def dispatch_events(self, *events, **responder_options):
        self.action_count += 1
        history_offset = len(self.history)
        for event in events:
            self.emit_event(event, **responder_options)
        await self.harness.service.wait_until_idle()
        return "\n".join(message.text for message in self.history[history_offset:])

    def add_own_message(self, text):
        """Display the user's own message. Return its reference, or None if the bot cannot delete it."""
        if self.supports_modals:
            return None
        message_ref = f"{self.user.id}/{next(self.platforms.id_generator)}"
        self.screen[message_ref] = chat.Message(text), ""
        return message_ref

    async def run_command(self, name, argument="", channel=None):
        command = chat.CommandEvent(name, argument, self.add_own_message(f"/{name} {argument}"))
        return await self.dispatch_events(
            command, channel=channel and channel.channel, supports_modals=self.supports_modals
        )

    def find_button(self, label):
        for message_ref, (message, bot) in reversed(self.screen.items()):
            matches = [button for button in message.buttons if label in button.label]
            if matches:
                return min(matches, key=lambda button: len(button.label)).action, message_ref, bot
        return None

    async def press_button(self, label):
        assert self.find_button(label), f"no {label!r} in:\n{self.screen_text}"
        action, message_ref, bot = self.find_button(label)
        return await self.dispatch_events(
            chat.ButtonEvent(action), bot=bot, pressed_message=message_ref, supports_modals=self.supports_modals
        )

    async def press_action(self, action):
        return await self.dispatch_events(chat.ButtonEvent(action), supports_modals=self.supports_modals)

    async def send_text(self, *texts, **event_fields):
        return await self.dispatch_events(
            *(chat.MessageEvent(text, message_ref=self.add_own_message(text), **event_fields) for text in texts)
        )

    async def forward_posts(self, *posts):
        return await self.send_text(*(post.text for post in posts), is_forwarded=True)

    async def upload_file(self, name, data, size=None):
        return await self.dispatch_events(
            chat.MessageEvent("", [create_upload(name, data, size)], self.add_own_message(name))
        )

    async def fill_form(self, content):
        text, uploads = (content, []) if isinstance(content, str) else ("", [create_upload("file", content)])
        if not self.supports_modals:
            return await self.dispatch_events(chat.MessageEvent(text, uploads, self.add_own_message(text or "file")))
        form, self.form = self.form, None
        return await self.dispatch_events(chat.FormEvent(form.action, text, uploads))

    async def create_draft(self, secret, to="Home", numbers=""):
        await self.run_command("send", numbers)
        await self.press_button(to)
        return await self.fill_form(secret)

    async def send_secret(self, secret, to="Home", numbers=""):
        await self.create_draft(secret, to, numbers)
        return await self.press_button("Post")

    async def reveal_secret(self):
        await self.press_button("Reveal")
        revealed = next(message for message in reversed(self.history) if message.verbatim or message.file)
        return revealed.file.data if revealed.file else revealed.verbatim.encode()

    async def collect_secret(self):
        await self.press_button("Collect")
        return await self.reveal_secret()

    async def create_circle(self, name, *guests):
        await self.run_command("circle")
        await self.press_button("New circle")
        await self.fill_form(name)
        for guest in guests:
            await guest.run_command("join", await self.create_invitation(name))

    async def open_circle(self, name):
        await self.run_command("circle")
        return await self.press_button(name)

    async def create_invitation(self, name):
        await self.open_circle(name)
        return extract_code(await self.press_button("Invite"))

    async def remove_member(self, name, circle):
        await self.open_circle(circle)
        for label in "Remove somebody", name, "Yes, remove":
            await self.press_button(label)

    async def link_account(self, person):
        """Link this account to `person`, with their /link code."""
        response = await self.run_command("join", extract_code(await person.run_command("link")))
        if "not an invitation" not in response:
            return response
        await self.press_button("That is me")
        return await person.press_button("Yes, link my account")

    async def export_key_file(self, name="Home"):
        await self.open_circle(name)
        await self.press_button("Export")
        await self.press_button("Yes, export")
        return self.last_message.file.data.decode()


def extract_code(text):
    return re.search(r"\b[A-Z2-9]{16}\b", text)[0]


def create_upload(name, data, size=None):
    async def read():
        assert size is None, "an upload past the limit was read"
        return data

    return chat.Upload(name, size or len(data), read)
