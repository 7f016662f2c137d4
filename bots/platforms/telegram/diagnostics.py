"""The Telegram checks of `init` and `doctor`."""

import asyncio

from telegram import Chat, ChatMember, ChatMemberAdministrator

from shadowpost.bots.platforms.base import Channel, NotFoundError, PostResult, Webhook
from shadowpost.bots.platforms.diagnostics import BOT_TO_BOT_HINT, CheckResult, build_ok, build_warning
from shadowpost.bots.platforms.telegram.adapter import TelegramAdapter
from shadowpost.bots.platforms.telegram.connection import PAGE_SIZE

DELIVERY_WAIT_SECONDS = 2


class TelegramDiagnostics(TelegramAdapter):
    async def check_account(self, *, interactive: bool) -> list[CheckResult]:
        with self._api() as bot:
            bot_user, has_webhook = bot.bot, interactive and (await bot.get_webhook_info()).url
        results = []
        if not bot_user.can_join_groups:
            results.append(
                build_warning("It cannot be added to groups.", "Send @BotFather /setjoingroups, and enable it.")
            )
        if has_webhook:
            text = "Another program receives its updates through a webhook, which `shadowpost serve` removes."
            results.append(
                build_warning(text, "If that program is still in use, create a separate bot for Shadowpost.")
            )
        if interactive and bot_user.can_read_all_group_messages:
            results.append(build_ok("Privacy mode is off, so it sees every message of its groups."))
        elif interactive:
            results.append(build_ok("Privacy mode is on, so it sees a group's messages only as an admin."))
        return results

    def get_install_links(self, *, interactive: bool) -> dict[str, str]:
        """Return the install links. Every admin has the right `manage_chat` (core.telegram.org/api/links).

        An interactive bot needs `delete_messages` to remove /route, which would reveal its purpose to every reader.
        """
        bot_link = self.build_invitation_link("")
        return {
            "a channel": f"{bot_link}?startchannel&admin=post_messages{'+delete_messages' if interactive else ''}",
            "a group": f"{bot_link}?startgroup&admin=manage_chat+delete_messages"
            if interactive
            else f"{bot_link}?startgroup",
        }

    async def check_channel_access(self, channel: Channel) -> CheckResult | None:
        with self._api() as bot:
            chat, member = await bot.get_chat(channel.id), await bot.get_chat_member(channel.id, bot.id)
            cannot_read = (
                chat.type == Chat.CHANNEL or not bot.bot.can_read_all_group_messages or member.status != member.MEMBER
            )
        link = self.get_install_links(interactive=True)["a channel" if chat.type == Chat.CHANNEL else "a group"]
        if isinstance(member, ChatMemberAdministrator):
            if member.can_delete_messages:
                return None
            text = f"{self.username} may not delete messages here, so a /route command stays for everybody to see."
            return build_warning(text, f"Allow it: {link}")
        hint = f"Make it an admin: {link}"
        if cannot_read:
            return build_warning(f"{self.username} is not an admin here, and does not see what people post.", hint)
        return build_warning(
            f"{self.username} is not an admin here, so it may be unable to check who may use /route or links.", hint
        )

    async def check_bot_post_access(self, channel: Channel) -> CheckResult | None:
        """No method reports Bot-to-Bot Communication Mode, so only its other two conditions can be read."""
        with self._api() as bot:
            chat, member = await bot.get_chat(channel.id), await bot.get_chat_member(channel.id, bot.id)
            is_possible = member.status == ChatMember.ADMINISTRATOR and bot.bot.can_read_all_group_messages
        if chat.type == Chat.CHANNEL:
            return None
        if not is_possible:
            return self._build_hidden_posts_warning()
        return build_ok(
            f"{self.username} sees other bots' posts here if it is in Bot-to-Bot Communication Mode. "
            "Telegram does not report that mode; `shadowpost doctor --live` tests it."
        )

    def _build_hidden_posts_warning(self) -> CheckResult:
        text = f"{self.username} does not see other bots' posts in this group, so it cannot fetch them by their links."
        return build_warning(text, BOT_TO_BOT_HINT)

    async def get_webhook_channel_id(self, webhook: Webhook) -> str:
        raise NotFoundError("Telegram has no webhooks to post through")

    async def check_delivery(self, channel: Channel, posted: PostResult) -> CheckResult | None:
        """Look for `posted` among the pending updates. A poll without an offset leaves them all for the service."""
        await asyncio.sleep(DELIVERY_WAIT_SECONDS)
        with self._api() as bot:
            chat, updates = await bot.get_chat(channel.id), await bot.get_updates(limit=PAGE_SIZE)
        messages = [message for update in updates if (message := update.effective_message)]
        if any((str(message.chat.id), message.text) == (channel.id, posted.text) for message in messages):
            return build_ok(f"{self.username} is told of other bots' posts here.")
        if len(updates) == PAGE_SIZE:
            return None
        if chat.type != Chat.CHANNEL:
            return self._build_hidden_posts_warning()
        return build_ok(
            f"{self.username} is not told of other bots' posts here. The service counts its own without that."
        )
