"""The Discord checks of `init` and `doctor`."""

import asyncio

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.diagnostics import CheckResult, build_fault, build_ok, build_warning
from shadowpost.bots.platforms.discord.adapter import DiscordAdapter
from shadowpost.bots.platforms.discord.events import CONTENT_REVIEW_NOTICE, MESSAGE_MENU_LABEL
from shadowpost.bots.platforms.discord.transport import open_webhook, translate_errors
from shadowpost.common.formatting import format_list

MAX_GUILD_POLLS = 100
GUILD_POLL_SECONDS = 0.05
PORTAL_HINT = "In https://discord.com/developers/applications"


class DiscordDiagnostics(DiscordAdapter):
    async def start(self) -> None:
        """Log in and wait for the servers to load, because permissions depend on their roles."""
        await super().start()
        for _ in range(MAX_GUILD_POLLS):
            if not any(guild.unavailable for guild in self._client.guilds):
                break
            await asyncio.sleep(GUILD_POLL_SECONDS)

    async def check_account(self, *, interactive: bool) -> list[CheckResult]:
        client, results = self._client, []
        assert client.application
        if client.application.bot_require_code_grant:
            hint = f"{PORTAL_HINT}, under Bot, switch off Requires OAuth2 Code Grant."
            results.append(build_fault("Its link cannot add it to a server.", hint))
        if not interactive:
            return results
        if client.application.interactions_endpoint_url:
            hint = f"{PORTAL_HINT}, under General Information, clear the Interactions Endpoint URL."
            results.append(build_fault("Its commands and buttons go to another program.", hint))
        if client.has_content_intent:
            results.append(build_ok(f"The Message Content intent is on. {CONTENT_REVIEW_NOTICE}"))
        else:
            text = "The Message Content intent is off, so it cannot watch routes or follow message links."
            results.append(build_warning(text, f"{PORTAL_HINT}, under Bot, switch it on. {CONTENT_REVIEW_NOTICE}"))
        if not client.user_install_url:
            text = (
                "User Install is off, so an invited user must share a server with it, "
                f"and {MESSAGE_MENU_LABEL} is not offered in users' own direct messages."
            )
            results.append(build_warning(text, f"{PORTAL_HINT}, under Installation, allow it."))
        return results

    def get_install_links(self, *, interactive: bool) -> dict[str, str]:
        return {"a server": self.install_url}

    async def check_channel_access(self, channel: base.Channel) -> CheckResult | None:
        async with translate_errors():
            _, parent = await self._fetch_with_parent(channel)
        permissions = parent.permissions_for(parent.guild.me)
        required = {
            "Read Message History": permissions.read_message_history,
            "Manage Webhooks": permissions.manage_webhooks,
            "Manage Messages": permissions.manage_messages,
        }
        if not (missing := format_list([name for name, granted in required.items() if not granted])):
            return None
        text = (
            f"{self.username} lacks {missing} here. Message links and /status need the history, /route makes webhooks, "
            "and /retract deletes the posts of webhooks that no longer exist."
        )
        return build_warning(text, "Allow that in the channel's settings, under Permissions.")

    async def get_webhook_channel_id(self, webhook: base.Webhook) -> str:
        async with open_webhook(webhook) as client_webhook:
            return str((await client_webhook.fetch()).channel_id)

    async def check_bot_post_access(self, channel: base.Channel) -> CheckResult | None:
        """Return None: on Discord, a bot's posts are as visible as a user's."""
        return None

    async def check_delivery(self, channel: base.Channel, posted: base.PostResult) -> CheckResult | None:
        return None
