"""Metadata, permissions and message links of groups, channels and forum topics."""

import re
from collections import OrderedDict, deque
from dataclasses import dataclass, field

import telegram
from telegram import Chat, ChatFullInfo, ChatMember, ChatMemberAdministrator, ChatMemberRestricted

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.telegram.api import TelegramApi
from shadowpost.bots.platforms.telegram.content import extract_text

LINK_PATTERN = re.compile(
    r"(?<![\w./-])(?:https?://)?(?:www\.)?(?:t|telegram)\.me/(?:c/(?P<number>\d{1,13})|(?:s/)?(?P<name>[a-z]\w{3,31}))"
    r"(?:/(?P<topic>\d{1,10}))?/(?P<message>\d{1,10})\b"
    r"(?:\?(?:single&)?(?:thread=(?P<thread>\d{1,10})|comment=(?P<comment>\d{1,10})))?",
    re.IGNORECASE | re.ASCII,
)
SUPERGROUP_ID_BASE = -(10**12)
MAX_CACHED_CHANNELS = 256
MAX_CACHED_MESSAGES = 20
MAX_CACHED_CHARS = 400


def to_channel(message: telegram.Message) -> base.Channel:
    # Outside forums, replies have a thread id too.
    thread = str(message.message_thread_id) if message.is_topic_message else ""
    return base.Channel(base.Platform.TELEGRAM, str(message.chat.id), thread)


@dataclass
class _ChannelHistory:
    topic_name: str = ""
    texts: deque[str] = field(default_factory=lambda: deque(maxlen=MAX_CACHED_MESSAGES))


class TelegramChannels:
    def __init__(self, api: TelegramApi) -> None:
        self._api = api
        self._histories: OrderedDict[base.Channel, _ChannelHistory] = OrderedDict()

    def record_message(self, message: telegram.Message, text: str) -> None:
        """Cache the topic name and the start of `text` in memory. The API returns neither history nor topic names."""
        channel = to_channel(message)
        history = self._histories.setdefault(channel, _ChannelHistory())
        self._histories.move_to_end(channel)
        if len(self._histories) > MAX_CACHED_CHANNELS:
            self._histories.popitem(last=False)
        if created := (message.reply_to_message or message).forum_topic_created:
            history.topic_name = created.name
        if text:
            history.texts.append(text[:MAX_CACHED_CHARS])

    async def get_channel_info(self, channel: base.Channel) -> base.ChannelInfo:
        with self._api() as bot:
            chat = await _fetch_group_or_channel(bot, channel.id)
            bot_member = await bot.get_chat_member(chat.id, bot.id)
        if not _is_member(bot_member):
            raise base.PermanentError("the bot is not in this chat")
        history = self._histories.get(channel, _ChannelHistory())
        pinned = extract_text(chat.pinned_message) if chat.pinned_message else None
        return base.ChannelInfo(
            title=" / ".join(filter(None, [chat.title, history.topic_name])),
            description=chat.description or "",
            recent_text="\n".join(filter(None, [pinned, *history.texts])),
            can_post=_can_post(chat, bot_member),
            is_protected=bool(chat.has_protected_content),
        )

    async def get_permissions(self, channel: base.Channel, user_id: str) -> base.ChannelPermissions:
        with self._api() as bot:
            chat = await _fetch_group_or_channel(bot, channel.id)
        try:
            with self._api() as bot:
                member = await bot.get_chat_member(chat.id, int(user_id))
        except base.PermanentError:  # anyone can read a public chat, but only a bot in it can look up its members
            return base.ChannelPermissions(can_read=bool(chat.username))
        is_admin = member.status in (ChatMember.OWNER, ChatMember.ADMINISTRATOR)
        is_public = bool(chat.username) and member.status != ChatMember.BANNED
        # If a group hides its history from new members, the API does not report which messages a member may read.
        has_history = chat.type != Chat.SUPERGROUP or bool(chat.has_visible_history)
        return base.ChannelPermissions(
            can_read=is_admin or is_public or (_is_member(member) and has_history), is_admin=is_admin
        )

    async def resolve_link(self, link: str) -> base.MessageLocation:
        match = LINK_PATTERN.fullmatch(link)
        if match is None:
            raise base.NotFoundError("this is not a link to a message")
        if match["number"]:
            chat_id = SUPERGROUP_ID_BASE - int(match["number"])
        else:
            with self._api() as bot:
                chat_id = (await _fetch_group_or_channel(bot, f"@{match['name']}")).id
        if match["comment"]:  # displayed under a channel post, but stored in the channel's discussion group
            with self._api() as bot:
                group_id = (await bot.get_chat(chat_id)).linked_chat_id
            if group_id is None:
                raise base.NotFoundError("this channel has no comments")
            return base.MessageLocation(base.Channel(base.Platform.TELEGRAM, str(group_id)), match["comment"])
        thread = match["topic"] or match["thread"] or ""
        return base.MessageLocation(base.Channel(base.Platform.TELEGRAM, str(chat_id), thread), match["message"])


async def _fetch_group_or_channel(bot: telegram.Bot, chat_id: str) -> ChatFullInfo:
    chat = await bot.get_chat(chat_id)
    if chat.type == Chat.PRIVATE:
        raise base.PermanentError("this is a private chat")
    return chat


def _is_member(member: ChatMember) -> bool:
    if isinstance(member, ChatMemberRestricted):
        return member.is_member
    return member.status not in (ChatMember.LEFT, ChatMember.BANNED)


def _can_post(chat: ChatFullInfo, member: ChatMember) -> bool:
    if isinstance(member, ChatMemberAdministrator):
        return chat.type != Chat.CHANNEL or bool(member.can_post_messages)
    if isinstance(member, ChatMemberRestricted):
        return member.can_send_messages
    return chat.type != Chat.CHANNEL and bool(chat.permissions and chat.permissions.can_send_messages)
