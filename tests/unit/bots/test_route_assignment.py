from collections import Counter
from itertools import combinations_with_replacement

from hypothesis import given, settings
from hypothesis import strategies as st

from shadowpost.bots.platforms.base import Channel, Platform
from shadowpost.bots.services.route_assignment import assign_routes, find_replacement_route, get_default_k_and_n
from shadowpost.bots.store.routes import Route
from shadowpost.bots.views.routes import list_assignment_risks


def build_routes(triples):
    """Build a route for each triple of indices: (platform, account, channel)."""
    platforms = list(Platform)
    return [
        Route(
            id_,
            0,
            Channel(platforms[platform], str(chat)),
            f"room {platform}.{chat}",
            "music",
            f"{platform}.{account}",
            "bot",
        )
        for id_, (platform, account, chat) in enumerate(triples)
    ]


def compute_loads(routes):
    """Return the shadow count of each account and channel, in descending order."""
    return sorted([*Counter(r.account for r in routes).values(), *Counter(r.channel for r in routes).values()])[::-1]


small_route_sets = st.sets(st.tuples(st.integers(0, 1), st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=7)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(small_route_sets.map(sorted).map(build_routes), st.integers(2, 5))
def test_assign_routes_minimizes_account_and_channel_loads(routes, n):
    chosen = assign_routes(routes, n)
    assert len(chosen) == n
    assert compute_loads(chosen) == min(map(compute_loads, combinations_with_replacement(routes, n)))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(small_route_sets.map(sorted).map(build_routes), st.integers(2, 6), st.integers(0, 4))
def test_assignment_has_no_risks_iff_redundant_and_no_channel_holds_k(routes, k, spare_count):
    chosen = assign_routes(routes, k + spare_count)
    by_platform, by_channel = Counter(r.channel.platform for r in chosen), Counter(r.channel for r in chosen)
    is_safe = max(*compute_loads(chosen), *by_platform.values()) <= spare_count and max(by_channel.values()) < k
    assert is_safe == (not list_assignment_risks(chosen, k))


def test_assign_routes_balances_platforms_on_ties():
    routes = build_routes([(0, i, i) for i in range(40)] + [(1, i, i) for i in range(20)])
    chosen = assign_routes(routes, 32)
    assert len(set(chosen)) == 32
    assert set(Counter(route.channel.platform for route in chosen).values()) == {16}


def test_replacement_puts_k_shadows_in_one_channel_only_if_required():
    one, two = build_routes([(0, 0, 0), (0, 1, 1)])
    assert find_replacement_route([one, two], [one], 2, is_required=False) == two
    assert find_replacement_route([one], [one], 2, is_required=False) is None
    assert find_replacement_route([one], [one], 2, is_required=True) == one


def test_default_k_and_n_grow_with_channel_count():
    assert get_default_k_and_n([]) == get_default_k_and_n(build_routes([(1, i, 0) for i in range(9)])) == (2, 3)
    assert get_default_k_and_n(build_routes([(0, 0, i) for i in range(5)])) == (3, 5)
