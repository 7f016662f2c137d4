"""Discord's data model and permission rules."""

from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from typing import Any

Json = dict[str, Any]


class Permission(IntFlag):
    MANAGE_CHANNELS = 1 << 4
    VIEW = 1 << 10
    SEND = 1 << 11
    MANAGE_MESSAGES = 1 << 13
    ATTACH = 1 << 15
    READ_HISTORY = 1 << 16
    CONNECT = 1 << 20
    MANAGE_WEBHOOKS = 1 << 29
    USE_COMMANDS = 1 << 31
    MANAGE_THREADS = 1 << 34
    SEND_IN_THREADS = 1 << 38


NO_PERMISSIONS = Permission(0)
ALL_PERMISSIONS = ~NO_PERMISSIONS
DEFAULT_PERMISSIONS = (
    Permission.VIEW
    | Permission.SEND
    | Permission.ATTACH
    | Permission.READ_HISTORY
    | Permission.CONNECT
    | Permission.USE_COMMANDS
    | Permission.SEND_IN_THREADS
)


class Intent(IntFlag):
    GUILDS = 1 << 0
    GUILD_MESSAGES = 1 << 9
    DIRECT_MESSAGES = 1 << 12
    MESSAGE_CONTENT = 1 << 15


class MessageFlag(IntFlag):
    SUPPRESS_EMBEDS = 1 << 2
    EPHEMERAL = 1 << 6
    LOADING = 1 << 7
    HAS_SNAPSHOT = 1 << 14


class ChannelType(IntEnum):
    TEXT = 0
    DIRECT = 1
    VOICE = 2
    THREAD = 11
    PRIVATE_THREAD = 12
    FORUM = 15


class InteractionType(IntEnum):
    COMMAND = 2
    COMPONENT = 3
    MODAL = 5


class InteractionContext(IntEnum):
    GUILD = 0
    BOT_DM = 1
    PRIVATE_CHANNEL = 2


class ComponentType(IntEnum):
    ROW = 1
    BUTTON = 2
    TEXT_INPUT = 4
    TEXT_DISPLAY = 10
    LABEL = 18
    FILE_UPLOAD = 19


class DiscordApiError(Exception):
    """An error response, with the HTTP status and Discord's error code."""

    def __init__(self, status: int, code: int, message: str) -> None:
        super().__init__(f"{status} ({code}): {message}")
        self.status = status
        self.body: Json = {"code": code, "message": message}
        self.headers: dict[str, str] = {}


@dataclass(eq=False)
class DiscordUser:
    id: int
    name: str
    is_bot: bool = False
    accepts_direct_messages: bool = True
    installed_apps: set[DiscordBotUser] = field(default_factory=set, repr=False)


@dataclass(eq=False)
class DiscordBotUser(DiscordUser):
    """An application and its bot user, which share an id."""

    is_bot: bool = True
    token: str = field(default="", repr=False)
    message_content: bool = True  # the switch in the developer portal
    commands: list[Json] = field(default_factory=list, repr=False)
    login_count: int = 0  # IDENTIFY payloads since `login_window_start`
    login_window_start: float = 0.0


@dataclass(eq=False)
class Guild:
    id: int
    name: str
    owner: DiscordUser
    members: set[DiscordUser] = field(default_factory=set)


@dataclass(eq=False)
class DiscordChannel:
    """A channel, thread, forum or direct chat."""

    id: int
    type: ChannelType
    name: str = ""
    guild: Guild | None = None
    parent: DiscordChannel | None = None
    topic: str = ""
    overwrites: dict[int, tuple[Permission, Permission]] = field(default_factory=dict)  # allowed, denied
    members: set[DiscordUser] = field(default_factory=set)  # of a direct chat or a private thread
    archived: bool = False
    locked: bool = False
    slowmode_seconds: int = 0
    blocked_words: tuple[str, ...] = ()  # an AutoMod rule
    messages: dict[int, DiscordMessage] = field(default_factory=dict, repr=False)

    def has_member(self, user: DiscordUser) -> bool:
        return user in (self.guild or self).members

    def get_interaction_context(self, bot: DiscordBotUser) -> InteractionContext:
        if self.guild:
            return InteractionContext.GUILD
        return InteractionContext.BOT_DM if bot in self.members else InteractionContext.PRIVATE_CHANNEL

    def get_permissions(self, user: DiscordUser) -> Permission:
        if self.guild is None:
            return DEFAULT_PERMISSIONS if user in self.members else NO_PERMISSIONS
        if user not in self.guild.members:
            return NO_PERMISSIONS
        if user is self.guild.owner:
            return ALL_PERMISSIONS
        granted = DEFAULT_PERMISSIONS
        for target in (self.guild.id, user.id):
            allowed, denied = (self.parent or self).overwrites.get(target, (NO_PERMISSIONS, NO_PERMISSIONS))
            granted = granted & ~denied | allowed
        is_excluded = self.type is ChannelType.PRIVATE_THREAD and user not in self.members
        if Permission.VIEW not in granted or (is_excluded and Permission.MANAGE_THREADS not in granted):
            return NO_PERMISSIONS
        return granted

    def require_permission(self, user: DiscordUser, required: Permission = NO_PERMISSIONS) -> None:
        granted = self.get_permissions(user)
        if Permission.VIEW not in granted:
            raise DiscordApiError(403, 50001, "Missing Access")
        if required not in granted:
            raise DiscordApiError(403, 50013, "Missing Permissions")


@dataclass(eq=False)
class DiscordWebhook:
    id: int
    name: str
    channel: DiscordChannel
    creator: DiscordBotUser
    token: str = field(repr=False)


@dataclass(frozen=True)
class Attachment:
    id: int
    name: str
    url: str
    data: bytes = field(repr=False)


@dataclass(eq=False)
class DiscordMessage:
    id: int
    channel: DiscordChannel
    author: DiscordUser
    content: str = field(default="", repr=False)
    components: list[Json] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    flags: int = 0
    edited_at: float | None = None
    mentions: list[DiscordUser] = field(default_factory=list)
    mentions_everyone: bool = False
    webhook: DiscordWebhook | None = None
    interaction_user: DiscordUser | None = None  # the user whose interaction this responds to
    forwarded: DiscordMessage | None = None  # a snapshot, unaffected by later edits


@dataclass(eq=False)
class Interaction:
    id: int
    type: InteractionType
    bot: DiscordBotUser
    user: DiscordUser
    channel: DiscordChannel
    created_at: float
    token: str = field(repr=False)
    source: DiscordMessage | None = None  # the message whose button was pressed
    acknowledged_at: float | None = None
    original: DiscordMessage | None = None
    followups: list[DiscordMessage] = field(default_factory=list)

    @property
    def is_user_app_only(self) -> bool:
        """Whether only the user has installed the app: the bot is not in this server or private chat."""
        return not self.channel.has_member(self.bot)
