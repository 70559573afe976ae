"""Connected components of a graph whose nodes are the indices of pictures, and whose edges are pairs of indices.

A component with two or more members is called a cluster.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

Pair = tuple[int, int]


def connected_components(count: int, pairs: Iterable[Pair]) -> list[list[int]]:
    """Return the connected components of the indices below `count`, found by union-find.

    Each component is in rising order, and the components are in the order of their first members.
    """
    parents = list(range(count))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]  # Halving the path keeps later searches short.
            index = parents[index]
        return index

    for first, second in pairs:
        parents[find_root(first)] = find_root(second)

    members_by_root = defaultdict(list)
    for index in range(count):
        members_by_root[find_root(index)].append(index)
    return list(members_by_root.values())


def find_clusters(count: int, pairs: Iterable[Pair]) -> list[list[int]]:
    """Return the clusters: the connected components that have more than one member."""
    return [component for component in connected_components(count, pairs) if len(component) > 1]


def component_ids(count: int, pairs: Iterable[Pair]) -> dict[int, int]:
    """Return the ID of each index's component, which is that component's first member."""
    return {index: component[0] for component in connected_components(count, pairs) for index in component}


def pairs_with_equal_keys(keys: Iterable[Hashable]) -> list[Pair]:
    """Pair the index of each repeated key with the index at which that key first appears. Empty keys match nothing."""
    first_indices: dict[Hashable, int] = {}
    pairs = []
    for index, key in enumerate(keys):
        if not key:
            continue
        if key in first_indices:
            pairs.append((first_indices[key], index))
        else:
            first_indices[key] = index
    return pairs


def pairs_within(clusters: Iterable[Sequence[int]]) -> list[Pair]:
    """Return enough pairs to connect each cluster: its first member with each of the others."""
    return [(cluster[0], other) for cluster in clusters for other in cluster[1:]]
