"""A simulated user of Discord's client app."""

from dataclasses import replace

from shadowpost.bots.platforms.base import File
from shadowpost.sandbox.discord import client, interactions, limits, payloads
from shadowpost.sandbox.discord.model import (
    ComponentType,
    DiscordBotUser,
    DiscordChannel,
    DiscordMessage,
    DiscordUser,
    Interaction,
    InteractionType,
    Json,
    MessageFlag,
    Permission,
)
from shadowpost.sandbox.discord.state import DiscordState
from shadowpost.sandbox.user import DisplayedMessage, SandboxChannel, SandboxPost, SimulatedUser

PLATFORM = "discord"


def to_sandbox_channel(channel: DiscordChannel) -> SandboxChannel:
    return SandboxChannel(
        PLATFORM, f"{channel.parent.id}/{channel.id}" if channel.parent else str(channel.id), channel.name
    )


def to_post(message: DiscordMessage) -> SandboxPost:
    channel = message.channel
    link = f"https://discord.com/channels/{channel.guild.id if channel.guild else '@me'}/{channel.id}/{message.id}"
    return SandboxPost(str(message.id), to_sandbox_channel(channel), message.author.name, message.content, link)


class SimulatedDiscordUser(SimulatedUser):
    """A user who has installed the app on their account. Actions wait until its bot is online."""

    def __init__(self, state: DiscordState, user: DiscordUser) -> None:
        super().__init__(PLATFORM, str(user.id), user.name, state.changes)
        self.user = user
        self._state = state
        self._account: str | None = None
        self._screen: dict[str, DisplayedMessage] = {}
        self._messages: dict[str, DiscordMessage] = {}
        self._button_data: dict[DisplayedMessage, dict[str, Json]] = {}
        self._modal: tuple[Interaction, Json] | None = None

    def display_message(self, message: DiscordMessage) -> None:
        buttons = client.list_buttons(message.components)
        displayed = DisplayedMessage(
            str(message.id),
            client.render_markdown((message.forwarded or message).content),
            tuple(button for button, _ in buttons),
            tuple(File(item.name, item.data) for item in message.attachments),
            is_own=message.author is self.user,
            is_private=message.channel.guild is None or bool(message.flags & MessageFlag.EPHEMERAL),
            account=message.author.name,
        )
        self._screen[displayed.id], self._messages[displayed.id] = displayed, message
        self._button_data[displayed] = dict(reversed(buttons))
        self.record_message(displayed)

    def remove_message(self, message: DiscordMessage) -> None:
        self._screen.pop(str(message.id), None)

    def open_modal(self, interaction: Interaction, modal: Json) -> None:
        self._modal = interaction, modal
        self._screen["modal"] = DisplayedMessage("modal", client.render_modal(modal), account=interaction.bot.name)
        self.record_message(self._screen["modal"])

    def begin_action(self) -> None:
        super().begin_action()
        self._modal = None
        self._screen.pop("modal", None)

    def get_screen(self) -> list[DisplayedMessage]:
        return list(self._screen.values())

    def select_bot(self, account: str) -> None:
        self._account = account

    def close_direct_messages(self) -> None:
        self.user.accepts_direct_messages = False

    async def send_button_event(self, displayed: DisplayedMessage, label: str) -> None:
        message = self._messages[displayed.id]
        bot = await self._wait_for_bot(self._state.get_bot(message.author.name))
        self.begin_action()
        # An old version's button can still be pressed, as on a second device with a stale view.
        data = self._button_data[displayed][label]
        interactions.create_interaction(
            self._state, InteractionType.COMPONENT, bot, self.user, message.channel, data, message
        )

    async def run_command(self, name: str, argument: str = "", *, channel: SandboxChannel | None = None) -> None:
        bot, command = await self._find_command(name)
        target = self._state.resolve_channel(channel) if channel else self._state.open_dm(self.user, bot)
        self._invoke_command(bot, command, target, {"options": client.build_options(command, argument)})

    async def use_message_menu(self, post: SandboxPost, name: str | None = None) -> None:
        """Select the entry `name`, by default the first, in the Apps menu of `post`."""
        bot, command = await self._find_command(name, limits.MESSAGE_COMMAND)
        message = self._get_message(post)
        target = {"target_id": post.id, "resolved": {"messages": {post.id: payloads.build_message(message)}}}
        self._invoke_command(bot, command, message.channel, target)

    async def accept_invitation(self, invitation: str) -> None:
        await self.run_command("join", client.parse_join_code(invitation))

    async def fill_form(self, text: str) -> None:
        await self.submit_modal(text=text)

    async def submit_modal(self, text: str = "", file: File | None = None) -> None:
        """Fill in the open modal. Discord does not trim what is typed there."""
        opener, modal = await self.wait_until(lambda: self._modal, "a modal")
        await self._wait_for_bot(opener.bot)
        uploads = [self._state.add_attachment(opener.channel, file)] if file else []
        rows = []
        for row in modal["components"]:
            inner = row.get("component") or next(iter(row.get("components", ())), None)
            submitted_row = {"type": row["type"], "id": row["id"]}
            if inner:
                field = {key: inner[key] for key in ("type", "id", "custom_id")}
                if inner["type"] == ComponentType.TEXT_INPUT:
                    field["value"] = text
                    min_length = int(inner.get("required", True))
                    limits.check_length("text", text, min_length, inner.get("max_length") or limits.MAX_INPUT_CHARS)
                else:
                    field["values"] = [str(item.id) for item in uploads]
                submitted_row |= {"component": field} if "component" in row else {"components": [field]}
            rows.append(submitted_row)
        resolved = {"attachments": {str(item.id): payloads.build_attachment(item) for item in uploads}}
        data = {"custom_id": modal["custom_id"], "components": rows} | ({"resolved": resolved} if uploads else {})
        self.begin_action()
        interactions.create_interaction(
            self._state, InteractionType.MODAL, opener.bot, self.user, opener.channel, data, opener.source
        )

    async def send_text(self, text: str) -> None:
        if len(text) > limits.MAX_CONTENT_CHARS:
            self._send_message(await self._open_dm(), files=(File("message.txt", text.encode()),))
        else:
            self._send_message(await self._open_dm(), text)

    async def upload_file(self, file: File) -> None:
        """Upload `file` in the open modal if that accepts files, and otherwise in the direct chat."""
        if self._modal and client.find_modal_field(self._modal[1], ComponentType.FILE_UPLOAD):
            await self.submit_modal(file=file)
        else:
            self._send_message(await self._open_dm(), files=(file,))

    async def forward_posts(self, *posts: SandboxPost, to: SandboxChannel | None = None) -> None:
        for post in posts:
            channel = self._state.resolve_channel(to) if to else await self._open_dm()
            self._send_message(channel, forwarded=replace(self._get_message(post)))

    async def send_post(self, channel: SandboxChannel, text: str) -> SandboxPost:
        return to_post(self._send_message(self._state.resolve_channel(channel), text))

    async def send_direct_message(self, recipient: SimulatedDiscordUser, text: str) -> SandboxPost:
        return to_post(self._send_message(self._state.open_dm(self.user, recipient.user), text))

    def _send_message(
        self,
        channel: DiscordChannel,
        text: str = "",
        files: tuple[File, ...] = (),
        forwarded: DiscordMessage | None = None,
    ) -> DiscordMessage:
        channel.require_permission(self.user, Permission.SEND_IN_THREADS if channel.parent else Permission.SEND)
        self.begin_action()
        flags = MessageFlag.HAS_SNAPSHOT if forwarded else 0
        message = DiscordMessage(self._state.allocate_id(), channel, self.user, flags=flags, forwarded=forwarded)
        return self._state.write_message(message, {"content": text}, files)

    def _get_message(self, post: SandboxPost) -> DiscordMessage:
        channel = self._state.resolve_channel(post.channel)
        channel.require_permission(self.user, Permission.READ_HISTORY)
        return channel.messages[int(post.id)]

    async def _wait_for_bot(self, bot: DiscordBotUser | None = None) -> DiscordBotUser:
        selected = bot or (self._state.get_bot(self._account) if self._account else self._state.list_bots()[0])
        await self.wait_until(lambda: self._state.is_online(selected), f"{selected.name} online")
        self.user.installed_apps.add(selected)
        return selected

    async def _open_dm(self) -> DiscordChannel:
        return self._state.open_dm(self.user, await self._wait_for_bot())

    async def _find_command(
        self, name: str | None, command_type: int = limits.SLASH_COMMAND
    ) -> tuple[DiscordBotUser, Json]:
        bot = await self._wait_for_bot()
        await self.wait_until(lambda: bot.commands, "any command")
        for command in bot.commands:
            if command["type"] == command_type and name in (None, command["name"]):
                return bot, command
        raise LookupError(f"{bot.name} offers no command {name!r}.")

    def _invoke_command(self, bot: DiscordBotUser, command: Json, channel: DiscordChannel, fields: Json) -> None:
        channel.require_permission(self.user, Permission.USE_COMMANDS)
        if channel.get_interaction_context(bot) not in command.get("contexts", (0, 1)) or (
            not channel.has_member(bot) and 1 not in command.get("integration_types", ())
        ):
            raise LookupError(f"{command['name']!r} is not offered here.")
        self.begin_action()
        data = {key: command[key] for key in ("id", "name", "type")} | fields
        interactions.create_interaction(self._state, InteractionType.COMMAND, bot, self.user, channel, data)
