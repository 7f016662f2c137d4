"""The configured bots: their adapters, roles and login state."""

import asyncio
from collections.abc import Iterable

from shadowpost.bots.platforms.base import Platform, PlatformAdapter
from shadowpost.bots.store.routes import Route
from shadowpost.config.models import BotSettings, Role


class BotRegistry:
    """Every mapping and set is keyed by bot name, except `webhook_locks`."""

    def __init__(self, settings: Iterable[BotSettings]) -> None:
        self.roles = {bot.name: bot.roles for bot in settings}
        self.adapters: dict[str, PlatformAdapter] = {}
        self.started: set[str] = set()
        self.rejected: set[str] = set()  # the token is invalid or missing
        self.login_attempted = {name: asyncio.Event() for name in self.roles}  # set on success and on failure
        self.webhook_locks = {platform: asyncio.Lock() for platform in Platform}  # held to create or delete webhooks

    async def wait_for_bot(self, name: str) -> PlatformAdapter | None:
        """Return the adapter after its first login attempt, so that stored jobs do not fail during start-up."""
        if name in self.adapters:
            await self.login_attempted[name].wait()
        return self.adapters.get(name)

    def can_carry(self, route: Route) -> bool:
        """Return whether `route` has a usable carrier. A webhook works even if its bot's token is rejected."""
        if route.webhook:
            return route.bot_name in self.roles
        return Role.CARRY in self.roles.get(route.bot_name, ()) and route.bot_name not in self.rejected

    def list_bots(self, platform: Platform, *roles: Role) -> list[PlatformAdapter]:
        """List the bots on `platform` that have any of `roles`: started bots first, then in the order of `roles`."""
        ranked = [bot for role in roles for bot in self.adapters.values() if role in self.roles[bot.name]]
        ranked = [bot for bot in dict.fromkeys(ranked) if bot.platform is platform]
        return sorted(ranked, key=lambda bot: bot.name not in self.started)
