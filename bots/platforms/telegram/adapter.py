"""The `PlatformAdapter` for one Telegram bot account."""

import re

from telegram import BotCommand, BotCommandScopeAllChatAdministrators, BotCommandScopeAllPrivateChats

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.telegram import private_chat
from shadowpost.bots.platforms.telegram.api import TelegramApi
from shadowpost.bots.platforms.telegram.channels import LINK_PATTERN, TelegramChannels
from shadowpost.bots.platforms.telegram.connection import UpdatePoller
from shadowpost.bots.platforms.telegram.content import extract_text
from shadowpost.bots.platforms.telegram.events import ROUTE_COMMAND, UpdateHandler
from shadowpost.config.models import TelegramSettings

NOT_DELETABLE_PATTERN = re.compile("can't be deleted|message_delete_forbidden", re.IGNORECASE)
REMOVED_TEXT = "(removed)"


class TelegramAdapter:
    platform = base.Platform.TELEGRAM
    install_url = ""

    def __init__(self, account: base.BotAccount, settings: TelegramSettings, listener: base.EventListener) -> None:
        self.name = account.name
        self.username = ""
        self._account = account
        self._listener = listener
        self._api = TelegramApi(account.token, settings.api)
        self._channels = TelegramChannels(self._api)
        self._events = UpdateHandler(self, account, self._api, self._channels, listener)
        self._poller: UpdatePoller | None = None

    @property
    def is_connected(self) -> bool:
        return not (self._poller and self._poller.is_failing)

    async def start(self) -> None:
        try:
            await self._api.open()
            with self._api() as bot:
                self.username = bot.username
                if not self._account.commands and not self._account.watches_channels:
                    return  # a carrier does not poll, so another program may receive its updates
                await bot.delete_webhook()
                commands = [BotCommand(command.name, command.description) for command in self._account.commands]
                await bot.set_my_commands(commands, BotCommandScopeAllPrivateChats())
                admin_commands = [command for command in commands if command.command == ROUTE_COMMAND]
                await bot.set_my_commands(admin_commands, BotCommandScopeAllChatAdministrators())
        except BaseException:
            await self._api.close()
            raise
        self._poller = UpdatePoller(self.name, self._api, self._events.handle_update)

    async def stop(self) -> None:
        poller, self._poller = self._poller, None
        try:
            if poller:
                await poller.stop()
        finally:
            await self._api.close()

    def build_invitation_link(self, code: str) -> str:
        return f"https://t.me/{self.username}" + (f"?start={code}" if code else "")

    async def send_direct_message(self, user_id: str, message: base.Message) -> base.MessageRef:
        return await private_chat.send_direct_message(self._api, user_id, message)

    async def edit_message(self, message_ref: base.MessageRef, message: base.Message) -> None:
        await private_chat.edit_message(self._api, message_ref, message)

    async def delete_message(self, message_ref: base.MessageRef) -> None:
        await private_chat.delete_message(self._api, message_ref)

    async def get_channel_info(self, channel: base.Channel) -> base.ChannelInfo:
        return await self._channels.get_channel_info(channel)

    async def get_permissions(self, channel: base.Channel, user_id: str) -> base.ChannelPermissions:
        return await self._channels.get_permissions(channel, user_id)

    async def create_webhook(self, channel: base.Channel, name: str) -> base.Webhook | None:
        return None

    async def delete_webhook(self, webhook: base.Webhook) -> None:
        """Do nothing, since Telegram has no webhooks for posting."""

    async def create_post(
        self,
        channel: base.Channel,
        text: str,
        nonce: str,
        webhook: base.Webhook | None = None,
        *,
        is_retry: bool = False,
    ) -> base.PostResult:
        """Post `text`. With no nonce or history, a retry after a lost response adds a duplicate, which counts once."""
        thread = int(channel.thread) if channel.thread else None
        with self._api() as bot:
            sent = await bot.send_message(
                channel.id, text, message_thread_id=thread, link_preview_options=private_chat.NO_PREVIEW
            )
        return base.PostResult(str(sent.message_id), sent.text or "", sent.link or "")

    async def delete_post(
        self, channel: base.Channel, message_id: str, webhook: base.Webhook | None = None
    ) -> base.RemovalResult:
        """Delete the post, or overwrite it: a bot can delete a post for 48 hours, but can edit its own at any age."""
        try:
            with self._api() as bot:
                await bot.delete_message(channel.id, int(message_id))
        except base.PermanentError as error:
            if not NOT_DELETABLE_PATTERN.search(str(error)):
                raise
            with private_chat.ignore_not_modified(), self._api() as bot:
                await bot.edit_message_text(REMOVED_TEXT, channel.id, int(message_id))
            return base.RemovalResult.OVERWRITTEN
        return base.RemovalResult.DELETED

    async def read_post(
        self, channel: base.Channel, message_id: str, webhook: base.Webhook | None = None
    ) -> str | None:
        """Probe with an edit that changes nothing, since the Bot API has no method that gets a message."""
        with private_chat.ignore_not_modified(), self._api() as bot:
            await bot.edit_message_reply_markup(channel.id, int(message_id))
        return None

    def find_links(self, text: str) -> list[str]:
        return [match[0] for match in LINK_PATTERN.finditer(text)]

    async def resolve_link(self, link: str) -> base.MessageLocation:
        return await self._channels.resolve_link(link)

    async def fetch_message_text(self, location: base.MessageLocation, user_id: str) -> str:
        """Forward the message to `user_id`, read the copy and delete it. The API has no method that gets a message."""
        with self._api() as bot:
            forwarded = await bot.forward_message(
                user_id, location.channel.id, int(location.message_id), disable_notification=True
            )
        message_ref = private_chat.to_message_ref(forwarded)
        try:
            await self.delete_message(message_ref)
        except base.ChatError:
            self._listener.schedule_deletion(self, message_ref)
        return extract_text(forwarded)
