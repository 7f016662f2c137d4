"""A simulated user of Telegram's client app."""

import re

from shadowpost.bots.platforms.base import File
from shadowpost.sandbox.telegram.flood import FloodControl
from shadowpost.sandbox.telegram.network import PLATFORM, TelegramState
from shadowpost.sandbox.telegram.objects import TelegramBotUser, TelegramChat, TelegramMembership, TelegramMessage
from shadowpost.sandbox.telegram.text import Json, compose_messages
from shadowpost.sandbox.user import DisplayedMessage, SandboxChannel, SandboxPost, SimulatedUser

START_LINK = re.compile(r"https://t\.me/(\w+)\?start=([A-Za-z0-9_-]{1,64})(?![\w-])")
MAX_FORWARD_COUNT = 100


class SimulatedTelegramUser(SimulatedUser):
    def __init__(self, state: TelegramState, flood: FloodControl, name: str) -> None:
        self.user = state.add_user(name)
        super().__init__(PLATFORM, str(self.user.id), name, state.changes)
        self.keyboard: list[Json] = []  # the buttons under the input field
        self._flood = flood
        self._state = state
        self._bot: TelegramBotUser | None = None
        self._messages: dict[str, TelegramMessage] = {}
        self._callback_data: dict[tuple[str, str], str | None] = {}
        self._state.screens[self.user] = self._on_message

    @property
    def bot(self) -> TelegramBotUser:
        return self._bot or self._state.list_bots()[0]

    def select_bot(self, account: str) -> None:
        self._bot = self._state.get_bot(account)

    def begin_action(self) -> None:
        super().begin_action()
        self._flood.record_user_action()

    def get_screen(self) -> list[DisplayedMessage]:
        return [
            self._render_message(message) for message in self._messages.values() if message in message.chat.messages
        ]

    def get_message(self, displayed: DisplayedMessage) -> TelegramMessage:
        """Return the stored message, with its entities."""
        return self._messages[displayed.id]

    async def run_command(self, name: str, argument: str = "", *, channel: SandboxChannel | None = None) -> None:
        if channel is None:
            await self.send_text(f"/{name} {argument}")
        else:
            await self.send_post(channel, f"/{name}@{self.bot.username} {argument}")

    async def send_text(self, text: str) -> None:
        self.begin_action()
        for chunk, entities in compose_messages(text):
            self._state.send_message(TelegramMessage(self._open_private_chat(), self.user, chunk, entities))

    async def fill_form(self, text: str) -> None:
        await self.send_text(text)

    async def upload_file(self, file: File) -> None:
        self.begin_action()
        self._state.send_message(TelegramMessage(self._open_private_chat(), self.user, file=file))

    async def send_rich_message(self, blocks: list[Json], channel: SandboxChannel | None = None) -> TelegramMessage:
        """Send `blocks` as a client sends a formatted or long paste, by default in the private chat."""
        self.begin_action()
        chat, topic = self._state.locations[channel] if channel else (self._open_private_chat(), None)
        return self._state.send_message(TelegramMessage(chat, self.user, topic=topic, rich_blocks=blocks))

    async def send_raw_content(self, content: Json) -> None:
        """Send a message with the fields in `content`, such as a photo or a location."""
        self.begin_action()
        self._state.send_message(TelegramMessage(self._open_private_chat(), self.user, extra=content))

    async def edit_message(self, displayed: DisplayedMessage, text: str) -> None:
        self.begin_action()
        self._state.edit_message(self.get_message(displayed), *compose_messages(text)[0])

    async def forward_posts(self, *posts: SandboxPost) -> None:
        messages = [self._state.get_message(post) for post in posts]
        if len(posts) > MAX_FORWARD_COUNT or any(m.protected or m.chat.protected for m in messages):
            raise PermissionError("The client does not offer to forward these messages.")
        self.begin_action()
        for message in messages:
            self._state.forward_message(message, self.user, self._open_private_chat())

    async def accept_invitation(self, invitation: str) -> None:
        link = START_LINK.search(invitation)
        if link is None:
            raise LookupError(f"No Telegram start link in {invitation!r}.")
        self.select_bot(link[1])
        await self.run_command("start", link[2])

    async def send_post(self, channel: SandboxChannel, text: str, *, anonymously: bool = False) -> SandboxPost:
        chat, topic = self._state.locations[channel]
        member = chat.get_membership(self.user)
        if not (member.is_admin if anonymously or chat.type == "channel" else member.is_member):
            raise PermissionError(f"{self.name} cannot post in {channel.name}.")
        self.begin_action()
        messages = [
            TelegramMessage(chat, self.user, *chunk, topic=topic, anonymous=anonymously)
            for chunk in compose_messages(text)
        ]
        for message in messages:
            self._state.send_message(message)
        return self._state.to_post(messages[0])

    async def send_button_event(self, displayed: DisplayedMessage, label: str) -> None:
        message = self.get_message(displayed)
        assert isinstance(message.sender, TelegramBotUser)
        self._bot = message.sender
        self.begin_action()
        if message.chat.is_private:
            self._open_private_chat()
        query_id = str(self._state.allocate_serial())
        self._state.pending_queries[query_id] = self._state.get_time(), lambda text: self._show_popup(query_id, text)
        query = {"id": query_id, "from": self.user.to_json(), "chat_instance": str(message.chat.id)}
        button_fields = {"message": message.to_json(self.bot), "data": self._callback_data[displayed.id, label]}
        self._state.enqueue_update(self.bot, "callback_query", query | button_fields)

    async def choose_chat(self, channel: SandboxChannel) -> None:
        """Answer the bot's request for a chat. The client adds the bot to it with the rights that were asked for."""
        chat, _ = self._state.locations[channel]

        def find_chat_request() -> Json | None:
            requests = (button["request_chat"] for button in self.keyboard if "request_chat" in button)
            return next((r for r in requests if r["chat_is_channel"] == (chat.type == "channel")), None)

        request = await self.wait_until(find_chat_request, "a button to choose a chat")
        member = chat.get_membership(self.user)
        if not (member.is_admin if "user_administrator_rights" in request else member.is_member):
            raise PermissionError(f"The client does not offer {channel.name} to {self.name}.")
        if "bot_administrator_rights" in request:
            rights = {right for right, requested in request["bot_administrator_rights"].items() if requested}
            promoted = TelegramMembership("administrator", chat.get_membership(self.bot).rights | rights)
            self._state.set_membership(chat, self.bot, promoted, actor=self.user)
        await self.send_raw_content({"chat_shared": {"request_id": request["request_id"], "chat_id": chat.id}})

    def close_direct_messages(self) -> None:
        for (bot, user), chat in self._state.private_chats.items():
            if user is self.user:
                self._state.set_membership(chat, bot, TelegramMembership("kicked"), actor=user)

    def _open_private_chat(self) -> TelegramChat:
        return self._state.open_private_chat(self.bot, self.user)

    def _show_popup(self, query_id: str, text: str) -> None:
        if text:
            self.record_message(DisplayedMessage(query_id, text, account=self.bot.name))

    def _on_message(self, message: TelegramMessage) -> None:
        # The screen shows the private chats and, from other chats, only bot messages that have markup.
        if not message.chat.is_private and not (isinstance(message.sender, TelegramBotUser) and message.markup):
            return
        if message.markup and "inline_keyboard" not in message.markup:
            self.keyboard = [button for row in message.markup.get("keyboard", []) for button in row]
        self._messages[str(message.serial)] = message
        self.record_message(self._render_message(message))

    def _render_message(self, message: TelegramMessage) -> DisplayedMessage:
        buttons = [button for row in (message.markup or {}).get("inline_keyboard", []) for button in row]
        # A client may press a button of a version that an edit has since replaced.
        self._callback_data |= {(str(message.serial), b["text"]): b.get("callback_data") for b in buttons}
        return DisplayedMessage(
            str(message.serial),
            message.text,
            tuple(button["text"] for button in buttons),
            (message.file,) if message.file else (),
            is_own=message.sender is self.user,
            is_private=message.chat.is_private,
            account=message.sender.name,
        )
