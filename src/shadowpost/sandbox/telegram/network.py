"""The fake server's state: users, chats, memberships and the delivery of messages."""

import itertools
import secrets
import time
from collections.abc import Callable

from shadowpost.sandbox.telegram.objects import (
    TelegramBotUser,
    TelegramChat,
    TelegramMembership,
    TelegramMessage,
    TelegramUser,
)
from shadowpost.sandbox.telegram.text import Json
from shadowpost.sandbox.user import ChangeNotifier, SandboxChannel, SandboxPost

PLATFORM = "telegram"
SUPERGROUP_ID_BASE = -1_002_000_000_000
TOPIC_COLOUR = 0x6FB9F0


class TelegramState:
    def __init__(self, changes: ChangeNotifier) -> None:
        self.changes = changes
        self.users: dict[int, TelegramUser] = {}
        self.chats: dict[int, TelegramChat] = {}
        self.private_chats: dict[tuple[TelegramBotUser, TelegramUser], TelegramChat] = {}
        self.locations: dict[SandboxChannel, tuple[TelegramChat, int | None]] = {}  # the chat and the topic id
        self.files: dict[str, bytes] = {}
        self.pending_queries: dict[str, tuple[float, Callable[[str], None]]] = {}  # unanswered button presses
        self.screens: dict[TelegramUser, Callable[[TelegramMessage], None]] = {}
        self.clock_offset_seconds = 0.0
        self.bots_see_bot_posts = False  # in channels; reports differ, so the default assumes no delivery
        self._serials = itertools.count(1)

    def get_time(self) -> float:
        return time.time() + self.clock_offset_seconds

    def allocate_serial(self) -> int:
        return next(self._serials)

    def list_bots(self) -> list[TelegramBotUser]:
        return [user for user in self.users.values() if isinstance(user, TelegramBotUser)]

    def get_bot(self, name: str) -> TelegramBotUser:
        """Return the bot whose name or username is `name`."""
        return {key: bot for bot in self.list_bots() for key in (bot.name, bot.username)}[name]

    def get_message(self, post: SandboxPost) -> TelegramMessage:
        return {str(message.serial): message for message in self.locations[post.channel][0].messages}[post.id]

    def to_post(self, message: TelegramMessage) -> SandboxPost:
        channel = next(c for c, location in self.locations.items() if location == (message.chat, message.topic))
        return SandboxPost(str(message.serial), channel, message.sender.name, message.text, message.link)

    def add_user(self, name: str) -> TelegramUser:
        user = TelegramUser(5_000_000_000 + self.allocate_serial(), name)
        self.users[user.id] = user
        return user

    def add_bot(self, name: str) -> TelegramBotUser:
        bot_id = 7_000_000_000 + self.allocate_serial()
        username = "_".join([*name.lower().split(), "bot"])
        self.users[bot_id] = bot = TelegramBotUser(bot_id, name, username, f"{bot_id}:{secrets.token_urlsafe(26)}")
        return bot

    def add_chat(self, chat_type: str, title: str, creator: TelegramUser, description: str = "") -> TelegramChat:
        chat_id = (-4_000_000_000 if chat_type == "group" else SUPERGROUP_ID_BASE) - self.allocate_serial()
        self.chats[chat_id] = chat = TelegramChat(
            chat_id, chat_type, title, description, members={creator: TelegramMembership("creator")}
        )
        return chat

    def add_topic(self, chat: TelegramChat, name: str, creator: TelegramUser) -> int:
        created = {"forum_topic_created": {"name": name, "icon_color": TOPIC_COLOUR}}
        topic = chat.last_message_id + 1
        chat.topics = (chat.topics or {}) | {topic: name}
        self.send_message(TelegramMessage(chat, creator, topic=topic, extra=created))
        return topic

    def open_private_chat(self, bot: TelegramBotUser, user: TelegramUser) -> TelegramChat:
        """Return the private chat, creating it or unblocking `bot` if needed. Only a user can start such a chat."""
        member = TelegramMembership("member")
        chat = self.private_chats.setdefault(
            (bot, user), TelegramChat(user.id, "private", user.name, members={user: member, bot: member})
        )
        self.set_membership(chat, bot, member, actor=user)
        return chat

    def set_membership(
        self, chat: TelegramChat, user: TelegramUser, new: TelegramMembership, *, actor: TelegramUser
    ) -> None:
        old = chat.get_membership(user)
        chat.members[user] = new
        if isinstance(user, TelegramBotUser) and old != new:
            change = {"old_chat_member": old.to_json(user), "new_chat_member": new.to_json(user)}
            self.enqueue_update(
                user,
                "my_chat_member",
                {"chat": chat.to_json(), "from": actor.to_json(), "date": int(self.get_time())} | change,
            )

    def migrate_group(self, group: TelegramChat) -> TelegramChat:
        """Upgrade `group` to a supergroup, which is a new chat with a new id."""
        creator = next(user for user, member in group.members.items() if member.status == "creator")
        supergroup = self.add_chat("supergroup", group.title, creator, group.description)
        supergroup.members = dict(group.members)
        self.send_message(TelegramMessage(group, creator, extra={"migrate_to_chat_id": supergroup.id}))
        self.send_message(TelegramMessage(supergroup, creator, extra={"migrate_from_chat_id": group.id}))
        group.migrated_to = supergroup
        return supergroup

    def send_message(self, message: TelegramMessage) -> TelegramMessage:
        chat = message.chat
        chat.last_message_id += 1
        message.chat_message_id, message.serial = chat.last_message_id, self.allocate_serial()
        message.date = int(self.get_time())
        for bot in [] if chat.has_shared_ids else chat.list_bots():
            bot.last_message_id += 1
            message.ids_by_bot[bot] = bot.last_message_id
        if message.topic and not message.reply_to:
            message.reply_to = next((m for m in chat.messages if m.chat_message_id == message.topic), None)
        if message.file:
            self.files[message.build_document(message.file)["file_id"]] = message.file.data
        chat.messages.append(message)
        self._broadcast_message(message, "")
        return message

    def forward_message(self, message: TelegramMessage, sender: TelegramUser, chat: TelegramChat) -> TelegramMessage:
        origin = {"forward_origin": message.build_origin()}
        content = message.text, message.entities, message.file
        return self.send_message(TelegramMessage(chat, sender, *content, rich_blocks=message.rich_blocks, extra=origin))

    def edit_message(
        self, message: TelegramMessage, text: str, entities: list[Json], markup: Json | None = None
    ) -> None:
        message.text, message.entities, message.markup = text, entities, markup
        message.extra = message.extra | {"edit_date": int(self.get_time())}
        self._broadcast_message(message, "edited_")

    def delete_message(self, message: TelegramMessage) -> None:
        """Delete `message`. Bots receive no update for a deletion."""
        message.chat.messages.remove(message)
        self.changes.notify()

    def enqueue_update(self, bot: TelegramBotUser, update_type: str, content: Json) -> None:
        if not bot.allowed_updates or update_type in bot.allowed_updates:
            bot.last_update_id += 1
            bot.updates.append({"update_id": bot.last_update_id, update_type: content})
        self.changes.notify()

    def _broadcast_message(self, message: TelegramMessage, prefix: str) -> None:
        update_type = prefix + ("channel_post" if message.chat.type == "channel" else "message")
        for bot in message.chat.list_bots():
            if self._can_receive(bot, message):
                self.enqueue_update(bot, update_type, message.to_json(bot))
        for user, member in message.chat.members.items():
            if member.is_member and user in self.screens:
                self.screens[user](message)
        self.changes.notify()

    def can_read(self, bot: TelegramBotUser, message: TelegramMessage) -> bool:
        """Return whether `bot` may refer to `message` by its id, to forward it for example."""
        chat = message.chat
        if chat.has_shared_ids and not chat.get_membership(bot).is_member:
            return False
        return message.sender is bot or chat.type == "channel" or self._can_receive(bot, message)

    def _can_receive(self, bot: TelegramBotUser, message: TelegramMessage) -> bool:
        chat, sender, is_admin = message.chat, message.sender, message.chat.get_membership(bot).is_admin
        addressee = message.text.split()[0].partition("@")[2] if message.text.startswith("/") else None
        is_addressed = addressee == bot.username or (message.reply_to is not None and message.reply_to.sender is bot)
        if sender is bot:
            return False
        if isinstance(sender, TelegramBotUser) and chat.type == "channel":
            return self.bots_see_bot_posts
        if isinstance(sender, TelegramBotUser) and is_addressed:
            return bot.bot_to_bot_mode or sender.bot_to_bot_mode
        if isinstance(sender, TelegramBotUser):
            return bot.bot_to_bot_mode and is_admin and not bot.privacy_mode
        return (
            chat.is_private
            or not message.has_content
            or is_admin
            or not bot.privacy_mode
            or is_addressed
            or addressee == ""
        )
