"""Selections of k shares per part to test against the payload's tag, the likeliest first."""

import random
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations, filterfalse, groupby, islice, product, zip_longest

from shadowpost.core.galois_field import GF256
from shadowpost.core.gtss import stripes
from shadowpost.core.reed_solomon import MAX_GROUPS, ReceivedWord
from shadowpost.core.shares import SetId, Share

MAX_ELIMINATED_ROWS = 8192  # over all parts and all random orders

BodyId = tuple[int, int]  # an index, and the body's rank among the conflicting bodies under that index
Bodies = dict[int, dict[BodyId, bytes]]  # by part
Selection = dict[int, Sequence[BodyId]]  # by part: k bodies with different indices
Exclusions = frozenset[tuple[BodyId, int]]  # bodies to leave out, by id and part


def group_bodies(shares: Sequence[Share]) -> Bodies:
    bodies: Bodies = {part: {} for part in range(shares[0].set_id.parts)}
    duplicate_counts = Counter[tuple[int, int]]()
    for share in shares:
        bodies[share.part][share.index, duplicate_counts[share.part, share.index]] = share.body
        duplicate_counts[share.part, share.index] += 1
    return bodies


def select_first(bodies: Bodies, k: int) -> Selection:
    return {part: _take_distinct(body_ids, k) for part, body_ids in bodies.items()}


class ShareSelector:
    """Decodes each part on construction. A group is more than k bodies of a part that lie on the same polynomials."""

    def __init__(self, set_id: SetId, bodies: Bodies) -> None:
        self._k, self._bodies = set_id.k, bodies
        words = {part: _to_received_words(set_id, part, body_ids) for part, body_ids in bodies.items()}
        self._error_counts = {part: self._count_errors(part, words[part]) for part in bodies}
        self._groups = {part: self._find_groups(part, words[part]) for part in bodies}

    def select_decoded(self) -> Iterator[Selection]:
        """Yield what decoding suggests. Within the unique decoding bound, the first selection is right."""
        error_totals = sum(self._error_counts.values(), Counter[BodyId]())
        ranked = {
            part: sorted(body_ids, key=lambda body_id: (self._error_counts[part][body_id], error_totals[body_id]))
            for part, body_ids in self._bodies.items()
        }
        largest = {
            part: _take_distinct(groups[0] if groups else ranked[part], self._k)
            for part, groups in self._groups.items()
        }
        yield dict(largest)
        # Forgers, or another secret with this set number, can form a group: try each, and each one's complement.
        for group in dict.fromkeys(frozenset(group) for groups in self._groups.values() for group in groups):
            yield self._select_preferred(group, ranked)
            yield self._select_preferred(frozenset(self._list_body_ids()) - group, ranked)

    def select_all(self) -> Iterator[Selection]:
        """Yield every selection at least once."""
        searches = [_search_selections(self._bodies, self._k)]
        decoded = {part: _take_distinct(groups[0], self._k) for part, groups in self._groups.items() if groups}
        if decoded and (rest := {part: body_ids for part, body_ids in self._bodies.items() if part not in decoded}):
            searches.append(decoded | selection for selection in _search_selections(rest, self._k))
        return (selection for batch in zip_longest(*searches) for selection in batch if selection)

    def get_selection_key(self, selection: Selection) -> tuple[frozenset[BodyId], ...]:
        """Return one value for all selections within the same groups, which give the same payload."""
        chosen = (frozenset(selection[part]) for part in self._groups)
        return tuple(
            next((frozenset(group) for group in groups if body_ids.issubset(group)), body_ids)
            for body_ids, groups in zip(chosen, self._groups.values(), strict=True)
        )

    def _list_body_ids(self) -> list[BodyId]:
        return [body_id for body_ids in self._bodies.values() for body_id in body_ids]

    def _select_preferred(self, preferred: frozenset[BodyId], ranked: dict[int, list[BodyId]]) -> Selection:
        selection: Selection = {}
        for part, groups in self._groups.items():
            group = max(groups, key=lambda group: len(preferred.intersection(group)), default=[])
            order = group if len(preferred.intersection(group)) >= self._k else ranked[part]
            selection[part] = _take_distinct(sorted(order, key=lambda body_id: body_id not in preferred), self._k)
        return selection

    def _count_errors(self, part: int, words: Sequence[ReceivedWord]) -> Counter[BodyId]:
        """Count each body's located errors, plus one if another has its index, since decoding cannot test those."""
        body_ids, counts = list(self._bodies[part]), sum((word.count_errors() for word in words), Counter[int]())
        return Counter({h: counts[row] + ((h[0], 1) in self._bodies[part]) for row, h in enumerate(body_ids)})

    def _find_groups(self, part: int, words: Sequence[ReceivedWord]) -> list[list[BodyId]]:
        """Return the part's groups, largest first. Elimination starts from the rows with the fewest located errors."""
        body_ids = list(self._bodies[part])
        order = sorted(range(len(body_ids)), key=lambda row: self._error_counts[part][body_ids[row]])
        round_count = max(1, MAX_ELIMINATED_ROWS // (len(self._bodies) * len(body_ids)))
        by_word = [word.find_groups(order, round_count) for word in words]
        # Rows must agree in every word, but one word may have too few columns to show its groups.
        seeds = {*chain(*by_word), *(frozenset.intersection(*groups) for groups in product(*by_word))}
        selections = [sorted(seed, key=order.index)[: self._k] for seed in seeds if len(seed) > self._k]
        agreeing = {
            frozenset.intersection(*(word.get_agreeing_rows(subset) for word in words)) for subset in selections
        }
        groups = sorted(agreeing, key=len, reverse=True)
        return [[body_ids[row] for row in sorted(group)] for group in groups[:MAX_GROUPS] if len(group) > self._k]


def _to_received_words(set_id: SetId, part: int, body_ids: dict[BodyId, bytes]) -> list[ReceivedWord]:
    """A `gtss` body has the key's share over GF(256), in part 0 only, and then values over a smaller field."""
    indices, bodies = [index for index, _ in body_ids], list(body_ids.values())
    key_bytes = stripes.get_key_size(part) if set_id.height else set_id.body_bytes
    words = [ReceivedWord(GF256, set_id.k, indices, [body[:key_bytes] for body in bodies])] if key_bytes else []
    if set_id.height and key_bytes < set_id.body_bytes:
        words.append(stripes.to_received_word(set_id, part, indices, bodies))
    return words


def _search_selections(bodies: Bodies, k: int) -> Iterator[Selection]:
    yield from _select_windows(bodies, k)
    # Breadth-first search is exhaustive for few shares. Among many, random search finds a valid selection sooner.
    for pair in zip(_select_breadth_first(bodies, k), _select_randomly(bodies, k), strict=False):
        yield from pair
    # Those searches select the same ids in every part, but the invalid bodies may differ between parts.
    yield from _select_independently(bodies, k, list(bodies))


def _select_independently(bodies: Bodies, k: int, parts: Sequence[int]) -> Iterator[Selection]:
    """Yield the Cartesian product of the parts' subsets. `product` would first list them all."""
    if not parts:
        yield {}
        return
    duplicates = [list(group) for _, group in groupby(sorted(bodies[parts[0]]), key=lambda body_id: body_id[0])]
    for indices in combinations(duplicates, k):
        for body_ids in product(*indices):
            yield from ({parts[0]: body_ids} | rest for rest in _select_independently(bodies, k, parts[1:]))


def _select_windows(bodies: Bodies, k: int) -> Iterator[Selection]:
    """Yield bodies that are adjacent in the input, since shares from one source tend to arrive together."""
    order = deque(dict.fromkeys(body_id for body_ids in bodies.values() for body_id in body_ids))
    for _ in range(len(order)):
        yield {part: _take_distinct(filter(body_ids.__contains__, order), k) for part, body_ids in bodies.items()}
        order.rotate(-1)


def _select_randomly(bodies: Bodies, k: int) -> Iterator[Selection]:
    order, rng = sorted(set[BodyId]().union(*bodies.values())), random.Random(0)
    while True:
        rng.shuffle(order)
        yield {part: _take_distinct(filter(body_ids.__contains__, order), k) for part, body_ids in bodies.items()}


def _select_breadth_first(bodies: Bodies, k: int) -> Iterator[Selection]:
    """Yield selections in ascending order of the number of excluded ids."""
    queue: deque[Iterable[Exclusions]] = deque([[frozenset()]])
    seen = set[Exclusions]()
    while queue:
        for excluded in filterfalse(seen.__contains__, queue.popleft()):
            seen.add(excluded)
            selection: Selection = {
                part: _take_distinct((h for h in body_ids if (h, part) not in excluded), k)
                for part, body_ids in bodies.items()
            }
            if all(len(subset) == k for subset in selection.values()):
                yield selection
                queue.append(_expand_exclusions(excluded, selection, bodies))


def _expand_exclusions(excluded: Exclusions, selection: Selection, bodies: Bodies) -> Iterator[Exclusions]:
    """Yield `excluded` plus one selected id in all parts, or plus one conflicting body, whose rank is per part."""
    selected = [(body_id, part) for part, subset in selection.items() for body_id in subset]
    for body_id in sorted({body_id for body_id, _ in selected}):
        yield excluded | {(body_id, part) for part in bodies}
    yield from (excluded | {(body_id, part)} for body_id, part in selected if (body_id[0], 1) in bodies[part])


def _take_distinct(body_ids: Iterable[BodyId], k: int) -> list[BodyId]:
    by_index: dict[int, BodyId] = {}
    for body_id in body_ids:
        by_index.setdefault(body_id[0], body_id)
    return list(islice(by_index.values(), k))
