"""Creates the routes of a channel that opts in: one for each bot and webhook that can post there."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from shadowpost.bots.platforms.base import ChatError, PermanentError, PlatformAdapter
from shadowpost.bots.runtime.bot_registry import BotRegistry
from shadowpost.bots.runtime.platform_retry import PlatformRetrier
from shadowpost.bots.store import Store, refusals, routes
from shadowpost.bots.store.routes import OptInScope, StoredChannel
from shadowpost.common.errors import InputError
from shadowpost.common.formatting import format_list
from shadowpost.config.models import Role

WEBHOOK_NAMES = ("Field Notes", "Daily Digest", "Small Talk")


@dataclass
class CarrierService:
    store: Store
    bots: BotRegistry
    retrier: PlatformRetrier

    async def provision_carriers(
        self,
        webhook_bot: PlatformAdapter,
        stored_channel: StoredChannel,
        opt_in: tuple[OptInScope, int | None, int] | None = None,
    ) -> None:
        """Add a route for every carrier that can post in the channel, then store `opt_in` (scope, circle, person).

        A channel's webhooks count as unused until it has an opt-in, so after a failure here they are deleted again.
        """
        channel = stored_channel.channel
        async with self.bots.webhook_locks[channel.platform]:
            carrier_count = 0
            for bot in self.bots.list_bots(channel.platform, Role.CARRY):
                with suppress(ChatError):
                    if (
                        bot.name in self.bots.started
                        and (await self.retrier.call_with_retry(partial(bot.get_channel_info, channel))).can_post
                    ):
                        async with self.store.transaction() as db:
                            await routes.add_route(db, stored_channel.id, bot.name)
                        carrier_count += 1
            carrier_count += await self._add_webhooks(webhook_bot, stored_channel)
            if opt_in and not carrier_count:
                names = (
                    format_list([bot.username for bot in self.bots.list_bots(channel.platform, Role.CARRY)])
                    or "a carrier"
                )
                raise InputError(
                    f"No carrier can post in {stored_channel.title}.",
                    f"Let {names} post there or, on Discord, let me manage webhooks. Then press the button again.",
                )
            async with self.store.transaction() as db:
                await refusals.clear_refusals(db, channel)  # an admin has renewed the channel's consent
                if opt_in:
                    await routes.add_opt_in(db, stored_channel.id, *opt_in)

    async def _add_webhooks(self, webhook_bot: PlatformAdapter, stored_channel: StoredChannel) -> int:
        """Add the channel's webhook routes and return their count. Threads share them, since a channel may have 15."""
        existing = [
            route
            for route in await routes.list_in_chat(self.store.reader, stored_channel.channel)
            if route.webhook and not route.is_configured
        ]
        suspended_routes = {route.account: route for route in existing if route.is_suspended}
        active_routes = {route.account: route for route in existing if route.account not in suspended_routes}
        for route in suspended_routes.values():
            if route.webhook:
                with suppress(PermanentError):
                    await webhook_bot.delete_webhook(route.webhook)
        async with self.store.transaction() as db:
            for route in existing:
                if route.account in suspended_routes:
                    await routes.delete_route(db, route.id)
            for route in active_routes.values():
                await routes.add_route(db, stored_channel.id, route.bot_name, route.webhook)
        webhook_count = len(active_routes)
        with suppress(PermanentError):
            while webhook_count < len(WEBHOOK_NAMES) and (
                webhook := await webhook_bot.create_webhook(stored_channel.channel, WEBHOOK_NAMES[webhook_count])
            ):
                async with self.store.transaction() as db:
                    await routes.add_route(db, stored_channel.id, webhook_bot.name, webhook)
                webhook_count += 1
        return webhook_count
