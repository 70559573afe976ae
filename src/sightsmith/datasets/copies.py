"""Which pictures are copies of one another: the same bytes, or resized, recompressed, mirrored or turned."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from sightsmith.datasets.reader import Example
from sightsmith.datasets.signatures import SIDE

LIKENESS = 0.1  # thumbnails of copies differ by less than this share of their contrast
_LARGEST_STEP = 24  # and at no one place by more levels than this
_NEIGHBOURS = 8  # looked at for each picture; larger families are joined through their members
_ROUGHNESS = 3.0  # a neighbour may be passed over for one up to four times as far
_CHUNK = 4096
Pair = tuple[int, int]


def copy_pairs(examples: Sequence[Example]) -> list[Pair]:
    """Enough pairs to connect each family of copies. The examples must have been checked."""
    pairs = equal_pairs(example.digest for example in examples)
    repeated = {second for _, second in pairs}
    distinct = [index for index in range(len(examples)) if index not in repeated]
    return pairs + [(distinct[a], distinct[b]) for a, b in alike_pairs(thumbnails_of([examples[i] for i in distinct]))]


def alike_pairs(thumbnails: np.ndarray) -> list[Pair]:
    pairs, searched = list[Pair](), list(range(len(thumbnails)))
    # A large family fills its members' neighbourhoods, so the search is repeated among one member of each.
    while len(searched) > 1:
        found = _search(thumbnails[searched] if pairs else thumbnails)
        pairs += [(searched[first], searched[second]) for first, second in found]
        joined = families(len(searched), found) if found else []
        searched = [searched[family[0]] for family in joined] if any(len(f) > _NEIGHBOURS for f in joined) else []
    return pairs


def thumbnails_of(examples: Sequence[Example]) -> np.ndarray:
    return np.frombuffer(b"".join(example.thumbnail for example in examples), np.uint8).reshape(-1, SIDE, SIDE, 3)


def match(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Which of these pairs of thumbnails are copies, as they stand."""
    steps = np.abs(first.astype(np.float32) - second).reshape(len(first), SIDE * SIDE * 3)
    close = np.sqrt(np.square(steps).mean(1)) < LIKENESS * np.minimum(_contrast(first), _contrast(second))
    return close & (steps.max(1, initial=0) <= _LARGEST_STEP)


def _contrast(thumbnails: np.ndarray) -> np.ndarray:
    planes = thumbnails.reshape(len(thumbnails), SIDE * SIDE, 3).transpose(0, 2, 1)
    return planes.astype(np.float32, order="C").std(2).mean(1)


def _orientations(grids: np.ndarray) -> list[np.ndarray]:
    return [np.rot90(side, turns, (1, 2)) for side in (grids, grids[:, :, ::-1]) for turns in range(4)]


def _search(thumbnails: np.ndarray) -> list[Pair]:
    from pykdtree.kdtree import KDTree

    parts = np.array_split(thumbnails, len(thumbnails) // _CHUNK + 1)
    reach = LIKENESS * np.concatenate(list(map(_contrast, parts))) * np.sqrt(16)
    # Means of blocks differ no more than the thumbnails do. Nor do they once sorted within the corners, the edges
    # and the middle of their 4×4 grid, which makes them the same in all eight orientations.
    blocks = np.kron(np.eye(4), np.full(SIDE // 4, 4 / SIDE))
    averaging = (np.kron(blocks, blocks).repeat(3, 1).T / 3).astype(np.float32)
    coarse = np.concatenate([part.reshape(len(part), -1) @ averaging for part in parts])
    rings = np.add.outer([0, 1, 1, 0], [0, 1, 1, 0]).ravel()
    keys = np.ascontiguousarray(np.hstack([np.sort(coarse[:, rings == ring]) for ring in range(3)]))
    # A copy is far nearer than any other picture, so a rough search finds it, in time that grows linearly.
    distances, nearest = KDTree(keys).query(keys, min(len(keys), _NEIGHBOURS + 1), _ROUGHNESS)
    firsts, ranks = np.nonzero((distances <= reach[:, None]) & (nearest != np.arange(len(keys))[:, None]))
    grids, pairs = coarse.reshape(-1, 4, 4), list[Pair]()
    for chunk in np.array_split(np.stack([firsts, nearest[firsts, ranks]], 1), len(firsts) // _CHUNK + 1):
        for way, turned in enumerate(_orientations(grids[chunk[:, 1]])):
            near = chunk[np.square(grids[chunk[:, 0]] - turned).sum((1, 2)) <= np.square(reach[chunk[:, 0]])]
            close = match(thumbnails[near[:, 0]], _orientations(thumbnails[near[:, 1]])[way])
            pairs += zip(*near[close].T.tolist(), strict=True)
    return pairs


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


def copies(examples: Sequence[Example]) -> list[list[int]]:
    return [family for family in families(len(examples), copy_pairs(examples)) if len(family) > 1]


def is_crowd(members: int, pictures: int) -> bool:
    """Whether so many alike thumbnails are of things that are made alike, such as bottles, rather than copies."""
    return members > max(10, pictures / 10)
