"""Selects the stored routes that the configured bots and topics can serve."""

from dataclasses import dataclass

from shadowpost.bots.runtime.bot_registry import BotRegistry
from shadowpost.bots.runtime.topic_cache import TopicCache
from shadowpost.bots.store import Db, routes
from shadowpost.bots.store.routes import Route


@dataclass
class RouteCatalog:
    bots: BotRegistry
    topics: TopicCache

    async def list_routes(self, db: Db, circle_id: int | None, sender_id: int | None) -> list[Route]:
        """List the routes to assign shadows to. Those of bots that have not started count only if there is no other."""
        topic_names = {bag.name for bag in self.topics.library.topics}
        offered = await routes.list_usable_routes(db, circle_id, sender_id)
        usable = [route for route in offered if self.bots.can_carry(route) and route.topic in topic_names]
        return [route for route in usable if route.webhook or route.bot_name in self.bots.started] or usable
