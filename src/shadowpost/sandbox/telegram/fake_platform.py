"""The `FakeServer` for Telegram."""

from collections.abc import Sequence

from shadowpost.sandbox.telegram.network import PLATFORM, TelegramState
from shadowpost.sandbox.telegram.objects import TelegramChat, TelegramMembership
from shadowpost.sandbox.telegram.server import POST_METHOD, TelegramHttpServer
from shadowpost.sandbox.telegram.user import SimulatedTelegramUser
from shadowpost.sandbox.user import ChangeNotifier, ChannelKind, Fault, SandboxChannel, SandboxPost, SimulatedUser

BOT_MEMBERSHIP = TelegramMembership(
    "administrator", frozenset({"can_manage_chat", "can_post_messages", "can_delete_messages"})
)


class FakeTelegramServer:
    platform = PLATFORM

    def __init__(self) -> None:
        self.changes = ChangeNotifier()
        self.state = TelegramState(self.changes)
        self.http = TelegramHttpServer(self.state)

    @property
    def url(self) -> str:
        return self.http.url

    async def start(self) -> None:
        await self.http.start()

    async def close(self) -> None:
        await self.http.close()

    def add_bot(self, account: str) -> str:
        return self.state.add_bot(account).token

    def add_user(self, name: str) -> SimulatedTelegramUser:
        return SimulatedTelegramUser(self.state, self.http.flood, name)

    def add_channel(
        self,
        name: str,
        *,
        admin: SimulatedUser,
        members: Sequence[SimulatedUser] = (),
        bots: Sequence[str] = (),
        kind: ChannelKind = ChannelKind.CHANNEL,
        description: str = "",
        basic: bool = False,
    ) -> SandboxChannel:
        """A `basic` group is one that has not yet become a supergroup."""
        creator = self.state.users[int(admin.id)]
        chat_type = "group" if basic else "channel" if kind == ChannelKind.CHANNEL else "supergroup"
        chat = self.state.add_chat(chat_type, "Forum" if kind == ChannelKind.THREAD else name, creator, description)
        topic = self.state.add_topic(chat, name, creator) if kind == ChannelKind.THREAD else None
        chat.members |= {self.state.users[int(member.id)]: TelegramMembership("member") for member in members}
        for account in bots:
            self.state.set_membership(chat, self.state.get_bot(account), BOT_MEMBERSHIP, actor=creator)
        channel = SandboxChannel(self.platform, f"{chat.id}/{topic}" if topic else str(chat.id), name)
        self.state.locations[channel] = chat, topic
        return channel

    def resolve_channel(self, channel: SandboxChannel) -> tuple[TelegramChat, int | None]:
        """Return the chat, and the topic id if `channel` is a forum topic."""
        return self.state.locations[channel]

    def migrate_group(self, channel: SandboxChannel) -> None:
        """Upgrade a basic group to a supergroup. `channel` then refers to the supergroup."""
        self.state.locations[channel] = self.state.migrate_group(self.resolve_channel(channel)[0]), None

    def list_posts(self, channel: SandboxChannel | None = None) -> list[SandboxPost]:
        locations = [self.resolve_channel(channel)] if channel else self.state.locations.values()
        messages = [m for chat, topic in locations for m in chat.messages if m.topic == topic and m.text]
        return [self.state.to_post(message) for message in sorted(messages, key=lambda message: message.serial)]

    def delete_post(self, post: SandboxPost) -> None:
        self.state.delete_message(self.state.get_message(post))

    def delete_channel(self, channel: SandboxChannel) -> None:
        chat, topic = self.resolve_channel(channel)
        chat.messages = [message for message in chat.messages if message.topic != topic]
        if topic and chat.topics:
            del chat.topics[topic]
        else:
            del self.state.chats[chat.id]
        self.changes.notify()

    def ban_carriers(self, channel: SandboxChannel) -> None:
        chat, _ = self.resolve_channel(channel)
        admin = next(user for user, member in chat.members.items() if member.status == "creator")
        for bot in chat.list_bots():
            self.state.set_membership(chat, bot, TelegramMembership("kicked"), actor=admin)

    def inject_fault(self, fault: Fault, *, times: int = 1, after: int = 0) -> None:
        self.http.inject_fault(POST_METHOD, fault, times=times, after=after)

    def set_outage(self, is_down: bool) -> None:
        self.http.is_down = is_down
