"""Assigns shadows to routes."""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise

from shadowpost.bots.store.routes import Route
from shadowpost.core.shares import MAX_SHADOWS

Edge = tuple[Hashable, Hashable]

# One more shadow on the most loaded account or chat costs more than all smaller loads together.
_LOAD_COST_BASE = 8 * MAX_SHADOWS
_LOAD_COST_SCALE = MAX_SHADOWS**2  # any account or chat cost exceeds the cost of unbalanced platforms


def get_default_k_and_n(routes: Sequence[Route]) -> tuple[int, int]:
    return (3, 5) if len({route.chat for route in routes}) >= 5 else (2, 3)


def assign_routes(routes: Sequence[Route], n: int, occupied: Sequence[Route] = ()) -> list[Route]:
    """Choose `n` routes in addition to `occupied`, minimizing the shadows lost with any one account or chat.

    A greedy choice can leave a chat unused because its only carrier is taken. So this is a minimum-cost flow through
    platform, account, route and chat, in which each further shadow on an edge costs more than the one before.
    """
    if not routes:
        return []
    routes = random.sample(routes, len(routes))
    cost_functions: dict[Edge, Callable[[int], int]] = {}
    for route in routes:
        platform_edge, account_edge, route_edge, chat_edge, sink_edge = _list_route_edges(route)
        cost_functions |= {
            platform_edge: lambda load: load,
            account_edge: lambda load: 2 * _LOAD_COST_SCALE * _LOAD_COST_BASE**load,
            route_edge: lambda load: load,
            chat_edge: lambda load: 0,
            sink_edge: lambda load: 3 * _LOAD_COST_SCALE * _LOAD_COST_BASE**load,
        }
    fixed_flow = Counter(edge for route in occupied for edge in _list_route_edges(route))
    flow: Counter[Edge] = Counter()
    for _ in range(n):
        residual_edges = [
            (edge, cost_function(fixed_flow[edge] + flow[edge])) for edge, cost_function in cost_functions.items()
        ]
        residual_edges += [
            (edge[::-1], -cost_function(fixed_flow[edge] + flow[edge] - 1))
            for edge, cost_function in cost_functions.items()
            if flow[edge]
        ]
        for edge in _find_cheapest_path(residual_edges):
            flow.update({edge: 1} if edge in cost_functions else {edge[::-1]: -1})
    return [route for route in routes for _ in range(flow[("account", route.account), route.id])]


def _list_route_edges(route: Route) -> list[Edge]:
    nodes = ["start", ("platform", route.channel.platform), ("account", route.account), route.id, route.chat, "end"]
    return list(pairwise(nodes))


def _find_cheapest_path(residual_edges: Sequence[tuple[Edge, int]]) -> list[Edge]:
    """Return the cheapest path from "start" to "end" by Bellman-Ford, since reverse edges have negative costs."""
    costs: dict[Hashable, int] = {"start": 0}
    predecessors: dict[Hashable, Hashable] = {}
    improved = True
    while improved:
        improved = False
        for (tail, head), edge_cost in residual_edges:
            if tail in costs and (head not in costs or costs[tail] + edge_cost < costs[head]):
                costs[head], predecessors[head], improved = costs[tail] + edge_cost, tail, True
    path: list[Edge] = []
    node: Hashable = "end"
    while node != "start":
        path.append((predecessors[node], node))
        node = predecessors[node]
    return path


def count_in_chat(routes: Sequence[Route], route: Route) -> int:
    """Count the `routes` that are in the same chat as `route`."""
    return sum(other.chat == route.chat for other in routes)


def find_replacement_route(
    routes: Sequence[Route], occupied: Sequence[Route], k: int, *, is_required: bool
) -> Route | None:
    """Return a new route for one shadow, or None.

    The sender confirmed an assignment, so a route that would give one chat `k` shadows is used only if `is_required`.
    """
    candidates = [route for route in routes if count_in_chat(occupied, route) != k - 1]
    return next(iter(assign_routes(candidates or (routes if is_required else []), 1, occupied)), None)
