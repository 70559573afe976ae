"""Gathering positions into families, by the pairs that connect them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

Pair = tuple[int, int]


def equal_pairs(keys: Iterable[Hashable]) -> list[Pair]:
    """Each position with the first that has its key. Empty keys match nothing."""
    first: dict[Hashable, int] = {}
    return [(first[key], index) for index, key in enumerate(keys) if key and first.setdefault(key, index) != index]


def families(count: int, pairs: Iterable[Pair]) -> list[list[int]]:
    """The positions up to `count`, gathered as the pairs connect them."""
    parents = list(range(count))

    def root(position: int) -> int:
        while parents[position] != position:
            parents[position] = parents[parents[position]]
            position = parents[position]
        return position

    for first, second in pairs:
        parents[root(first)] = root(second)
    members = defaultdict(list)
    for position in range(count):
        members[root(position)].append(position)
    return list(members.values())


def connected_sets(count: int, pairs: Iterable[Pair]) -> list[list[int]]:
    """Return the families that have more than one member."""
    return [family for family in families(count, pairs) if len(family) > 1]


def pairs_within(sets: Iterable[Sequence[int]]) -> list[Pair]:
    """Return enough pairs to connect the members of each set."""
    return [(members[0], other) for members in sets for other in members[1:]]
