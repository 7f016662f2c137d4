"""Texts about routes: the risks of an assignment, and a channel's carriers."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from shadowpost.bots.platforms.base import PlatformAdapter
from shadowpost.bots.store import Db, routes
from shadowpost.bots.store.routes import Route, StoredChannel
from shadowpost.common.formatting import format_count, format_list


def list_assignment_risks(assignment: Sequence[Route], k: int) -> list[str]:
    """Return a sentence for each way in which `assignment` lacks redundancy, or puts `k` shadows in one chat."""
    n, spare_count = len(assignment), len(assignment) - k

    def find_max_load(get_key: Callable[[Route], Hashable]) -> tuple[Route, int]:
        load = Counter(map(get_key, assignment))
        route = max(assignment, key=lambda route: load[get_key(route)])
        return route, load[get_key(route)]

    warnings = []
    route, load = find_max_load(lambda route: route.chat)
    if load >= k:
        warnings.append(f"{route.title} alone holds enough: anybody with the key needs only that channel.")
    if not spare_count:
        return [*warnings, "There is no spare: if any one post is deleted, the rest are not enough."]
    if load > spare_count:
        warnings.append(f"If {route.title} is lost, too few shadows remain.")
    if (load := find_max_load(lambda route: route.account)[1]) > spare_count:
        warnings.append(f"One account posts {load} of the {n}: if its posts are removed, too few remain.")
    route, load = find_max_load(lambda route: route.channel.platform)
    if load > spare_count:
        quantity = "All" if load == n else f"{load} of the {n}"
        warnings.append(f"{quantity} are on {route.channel.platform.title()}: if it removes them, too few remain.")
    return warnings


async def format_carrier_summary(db: Db, stored_channel: StoredChannel, running_bots: Sequence[PlatformAdapter]) -> str:
    """Return the channel's carrier count, and which of `running_bots` could be added."""
    chat_routes = await routes.list_in_chat(db, stored_channel.channel)
    active_accounts = {
        route.account for route in chat_routes if route.channel_id == stored_channel.id and not route.is_suspended
    }
    text = f"{format_count(len(active_accounts), 'carrier')}."
    if unused_bots := [
        f"{bot.username} ({bot.install_url})" if bot.install_url else bot.username
        for bot in running_bots
        if bot.name not in active_accounts
    ]:
        text += f" For more, let {format_list(unused_bots)} post there, and run /route again."
    return text
