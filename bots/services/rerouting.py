"""Chooses new routes for shadows that could not be posted."""

from collections.abc import Sequence

from shadowpost.bots.runtime.route_catalog import RouteCatalog
from shadowpost.bots.services import route_assignment
from shadowpost.bots.store import Db, refusals, routes
from shadowpost.bots.store.outgoing import ShadowState, StoredShadow
from shadowpost.bots.store.routes import Route
from shadowpost.bots.store.sends import Send

MAX_SAME_ROUTE_REWRITES = 2
MAX_REWRITES = 5


async def _list_allowed_routes(catalog: RouteCatalog, db: Db, send: Send) -> list[Route]:
    """List the routes outside every chat that refused `send`: new wording or a new account there evades moderation."""
    refusing_chats = await refusals.list_refusing_chats(db, send.id)
    offered = await catalog.list_routes(db, send.circle_id, send.sender_id)
    return [route for route in offered if route.chat not in refusing_chats]


async def _list_occupied_routes(db: Db, send: Send, shadows: Sequence[StoredShadow]) -> list[Route | None]:
    """List the route of each of `shadows` that is posted or will be. It is None if the route was deleted since."""
    # A shadow queued on an unusable route will fail when it is tried, so it must not make another look redundant.
    usable_ids = {route.id for route in await routes.list_usable_routes(db, send.circle_id, send.sender_id)}
    return [
        await routes.get_route(db, shadow.route_id)
        for shadow in shadows
        if shadow.state is ShadowState.POSTED or (shadow.state is ShadowState.QUEUED and shadow.route_id in usable_ids)
    ]


async def list_route_choices(
    catalog: RouteCatalog, db: Db, send: Send, shadows: Sequence[StoredShadow]
) -> dict[Route, int]:
    """Map the best carrier of each allowed channel to the number of `shadows` in its chat, in ascending order."""
    allowed = await _list_allowed_routes(catalog, db, send)
    pending_routes = [
        await routes.get_route(db, shadow.route_id) for shadow in shadows if shadow.state is ShadowState.REROUTING
    ]
    occupied = [route for route in [*await _list_occupied_routes(db, send, shadows), *pending_routes] if route]
    choices = {}
    for channel in dict.fromkeys(route.channel for route in allowed):
        (best,) = route_assignment.assign_routes([route for route in allowed if route.channel == channel], 1, occupied)
        choices[best] = route_assignment.count_in_chat(occupied, best)
    return dict(sorted(choices.items(), key=lambda choice: choice[1]))


async def choose_new_route(
    catalog: RouteCatalog, db: Db, send: Send, shadow: StoredShadow, shadows: list[StoredShadow]
) -> Route | None:
    if shadow.rewrite_count > MAX_REWRITES:
        return None
    usable_routes = await _list_allowed_routes(catalog, db, send)
    old_route = await routes.get_route(db, shadow.route_id)
    if old_route in usable_routes and shadow.rewrite_count <= MAX_SAME_ROUTE_REWRITES:
        return old_route
    active_routes = await _list_occupied_routes(db, send, shadows)
    occupied = [route for route in active_routes if route]
    other_routes = [route for route in usable_routes if not old_route or route.channel_id != old_route.channel_id]
    is_required = len(active_routes) < send.k
    return route_assignment.find_replacement_route(
        other_routes, occupied, send.k, is_required=is_required
    ) or route_assignment.find_replacement_route(
        [route for route in usable_routes if route != old_route], occupied, send.k, is_required=is_required
    )
