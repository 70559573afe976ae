"""Which pictures are copies of one another: the same bytes, or resized or recompressed."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from sightsmith.data.reader import Example
from sightsmith.data.signatures import SIDE

LIKENESS = 0.1  # thumbnails of copies differ by less than this share of their contrast
_LARGEST_STEP = 24  # and at no one place by more levels than this
_NEIGHBOURS = 8  # looked at for each picture; larger families are joined through their members
Pair = tuple[int, int]


def copy_pairs(examples: Sequence[Example]) -> list[Pair]:
    """Enough pairs to connect each family of copies. The examples must have been checked."""
    from scipy.spatial import KDTree

    pairs = equal_pairs(example.digest for example in examples)
    repeated = {second for _, second in pairs}
    distinct = np.array([index for index in range(len(examples)) if index not in repeated], int)
    if len(distinct) < 2:
        return pairs
    thumbnails = np.frombuffer(b"".join(examples[i].thumbnail for i in distinct), np.uint8).reshape(-1, SIDE, SIDE, 3)
    parts = np.array_split(thumbnails, len(thumbnails) // 4096 + 1)
    contrast = np.concatenate([part.std((1, 2), dtype=np.float32).mean(1) for part in parts])
    # Means of blocks differ no more than the thumbnails do, so a search among them loses no pair.
    coarse = thumbnails.reshape(-1, 4, SIDE // 4, 4, SIDE // 4, 3).mean((2, 4, 5), dtype=np.float32).reshape(-1, 16)
    reach = LIKENESS * contrast.max() * np.sqrt(16) + 1e-3
    distances, nearest = KDTree(coarse).query(coarse, _NEIGHBOURS + 1, distance_upper_bound=reach, workers=-1)
    firsts, ranks = np.nonzero(distances <= LIKENESS * contrast[:, None] * np.sqrt(16))
    for chunk in np.array_split(np.stack([firsts, nearest[firsts, ranks]], 1), len(firsts) // 4096 + 1):
        first, second = chunk[chunk[:, 0] != chunk[:, 1]].T
        steps = np.abs(thumbnails[first].astype(np.float32) - thumbnails[second]).reshape(len(first), SIDE * SIDE * 3)
        close = np.sqrt(np.square(steps).mean(1)) < LIKENESS * np.minimum(contrast[first], contrast[second])
        close &= steps.max(1) <= _LARGEST_STEP
        pairs += zip(distinct[first[close]].tolist(), distinct[second[close]].tolist(), strict=True)
    return pairs


def equal_pairs(keys: Iterable[Hashable]) -> list[Pair]:
    """Each position with the first that has its key. Empty keys match nothing."""
    first: dict[Hashable, int] = {}
    return [(first[key], index) for index, key in enumerate(keys) if key and first.setdefault(key, index) != index]


def families(count: int, pairs: Iterable[Pair]) -> list[list[int]]:
    """The positions up to `count`, gathered as the pairs connect them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.array(list(pairs), int).reshape(-1, 2).T
    _, numbers = connected_components(coo_array((np.ones(ends.shape[1]), ends), (count, count)), directed=False)
    members = defaultdict(list)
    for position, number in enumerate(numbers.tolist()):
        members[number].append(position)
    return list(members.values())


def copies(examples: Sequence[Example]) -> list[list[int]]:
    return [family for family in families(len(examples), copy_pairs(examples)) if len(family) > 1]
