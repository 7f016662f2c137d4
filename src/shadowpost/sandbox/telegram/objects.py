"""Accounts, chats and messages, and their Bot API JSON."""

from dataclasses import dataclass, field

from shadowpost.bots.platforms.base import File
from shadowpost.sandbox.telegram.text import Json, add_auto_entities

ADMIN_RIGHTS = (
    "can_manage_chat",
    "can_delete_messages",
    "can_manage_video_chats",
    "can_restrict_members",
    "can_promote_members",
    "can_change_info",
    "can_invite_users",
    "can_post_stories",
    "can_edit_stories",
    "can_delete_stories",
    "can_post_messages",
)
ANONYMOUS_ADMIN = {"id": 1087968824, "is_bot": True, "first_name": "Group", "username": "GroupAnonymousBot"}


class TelegramApiError(Exception):
    """An error response of the Bot API."""

    def __init__(self, code: int, description: str, **parameters: int) -> None:
        super().__init__(description)
        self.response: Json = {"ok": False, "error_code": code, "description": description}
        if parameters:
            self.response["parameters"] = parameters


def build_bad_request(reason: str, **parameters: int) -> TelegramApiError:
    return TelegramApiError(400, f"Bad Request: {reason}", **parameters)


def build_forbidden_error(reason: str) -> TelegramApiError:
    return TelegramApiError(403, f"Forbidden: {reason}")


@dataclass(eq=False)
class TelegramUser:
    id: int
    name: str

    def to_json(self) -> Json:
        return {"id": self.id, "is_bot": False, "first_name": self.name}


@dataclass(eq=False)
class TelegramBotUser(TelegramUser):
    username: str
    token: str = field(repr=False)
    privacy_mode: bool = True
    bot_to_bot_mode: bool = False  # a switch in BotFather, which no method reports
    updates: list[Json] = field(default_factory=list, repr=False)  # not yet confirmed
    allowed_updates: list[str] = field(default_factory=list)
    commands: dict[str, list[Json]] = field(default_factory=dict)  # by scope
    webhook_url: str = ""
    last_update_id: int = 0
    last_message_id: int = 0
    poll_count: int = 0
    last_poll: tuple[int, float] = (-1, 0)  # its offset and time

    def to_json(self) -> Json:
        return super().to_json() | {"is_bot": True, "username": self.username}


@dataclass(frozen=True)
class TelegramMembership:
    status: str = "left"
    rights: frozenset[str] = frozenset()

    @property
    def is_member(self) -> bool:
        return self.status not in ("left", "kicked")

    @property
    def is_admin(self) -> bool:
        return self.status in ("creator", "administrator")

    def to_json(self, user: TelegramUser) -> Json:
        by_status: dict[str, Json] = {
            "creator": {"is_anonymous": False},
            "administrator": {"can_be_edited": False, "is_anonymous": False}
            | {right: right in self.rights for right in ADMIN_RIGHTS},
            "kicked": {"until_date": 0},
        }
        return {"status": self.status, "user": user.to_json()} | by_status.get(self.status, {})


@dataclass(eq=False)
class TelegramChat:
    id: int
    type: str
    title: str
    description: str = ""
    username: str | None = None
    linked_chat_id: int = 0  # a channel's discussion group
    protected: bool = False
    visible_history: bool = True
    topics: dict[int, str] | None = None  # of a forum
    migrated_to: TelegramChat | None = None
    members: dict[TelegramUser, TelegramMembership] = field(default_factory=dict, repr=False)
    messages: list[TelegramMessage] = field(default_factory=list, repr=False)
    last_message_id: int = 0

    @property
    def is_private(self) -> bool:
        return self.type == "private"

    @property
    def has_shared_ids(self) -> bool:
        """Whether message ids are the same for all accounts. Private chats and basic groups have no message links."""
        return self.type in ("supergroup", "channel")

    def get_membership(self, user: TelegramUser) -> TelegramMembership:
        return self.members.get(user, TelegramMembership())

    def list_bots(self) -> list[TelegramBotUser]:
        return [user for user, member in self.members.items() if isinstance(user, TelegramBotUser) and member.is_member]

    def to_json(self) -> Json:
        return omit_empty(
            id=self.id,
            type=self.type,
            **{"first_name" if self.is_private else "title": self.title},
            username=self.username,
            is_forum=self.topics is not None,
        )


@dataclass(eq=False)
class TelegramMessage:
    chat: TelegramChat
    sender: TelegramUser
    text: str = field(default="", repr=False)
    entities: list[Json] = field(default_factory=list)  # those that the sender gave
    file: File | None = None
    markup: Json | None = None
    topic: int | None = None
    reply_to: TelegramMessage | None = None
    protected: bool = False
    anonymous: bool = False
    rich_blocks: list[Json] = field(default_factory=list, repr=False)  # of a rich message, which has no `text`
    extra: Json = field(default_factory=dict)  # forward_origin, edit_date and the fields of service messages
    date: int = 0
    serial: int = 0  # unique in the fake server
    chat_message_id: int = 0  # in its chat
    ids_by_bot: dict[TelegramBotUser, int] = field(default_factory=dict, repr=False)

    def get_id(self, bot: TelegramBotUser) -> int | None:
        return self.chat_message_id if self.chat.has_shared_ids else self.ids_by_bot.get(bot)

    @property
    def has_content(self) -> bool:
        """False for a service message."""
        return bool(self.text or self.file or self.rich_blocks)

    @property
    def link(self) -> str | None:
        if not self.chat.has_shared_ids:
            return None
        chat_path = self.chat.username or f"c/{str(self.chat.id).removeprefix('-100')}"
        return "/".join(str(part) for part in ("https://t.me", chat_path, self.topic, self.chat_message_id) if part)

    def build_origin(self) -> Json:
        if "forward_origin" in self.extra:
            return dict(self.extra["forward_origin"])
        if self.chat.type == "channel":
            return {
                "type": "channel",
                "date": self.date,
                "chat": self.chat.to_json(),
                "message_id": self.chat_message_id,
            }
        return {"type": "user", "date": self.date, "sender_user": self.sender.to_json()}

    def build_document(self, file: File) -> Json:
        file_id = f"file{self.serial}"
        return {"file_id": file_id, "file_unique_id": file_id, "file_name": file.name, "file_size": len(file.data)}

    def to_json(self, bot: TelegramBotUser, *, nested: bool = False) -> Json:
        in_channel = self.chat.type == "channel"
        sender = ANONYMOUS_ADMIN if self.anonymous else self.sender.to_json()
        text, entities = ("caption", "caption_entities") if self.file else ("text", "entities")
        return self.extra | omit_empty(
            message_id=self.get_id(bot),
            date=self.date,
            chat=self.chat.to_json(),
            sender_chat=(in_channel or self.anonymous) and self.chat.to_json(),
            message_thread_id=self.topic,
            is_topic_message=self.topic is not None,
            reply_to_message=self.reply_to and not nested and self.reply_to.to_json(bot, nested=True),
            has_protected_content=self.protected or self.chat.protected,
            rich_message=omit_empty(blocks=self.rich_blocks),
            document=self.file and self.build_document(self.file),
            reply_markup=self.markup if "inline_keyboard" in (self.markup or {}) else None,
            **{
                "from": not in_channel and sender,
                text: self.text,
                entities: add_auto_entities(self.text, self.entities),
            },
        )


def omit_empty(**fields: object) -> Json:
    """Return the truthy `fields`, since Telegram omits empty and false values."""
    return {name: value for name, value in fields.items() if value}
