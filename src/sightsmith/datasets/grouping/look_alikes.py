"""Finding pictures whose thumbnails match, also mirrored or turned.

Such look-alikes may be copies, or frames of one scene, or different parts before a fixed camera.
"""

from collections.abc import Sequence

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import Pair, families
from sightsmith.datasets.grouping.signatures import SIDE

LIKENESS = 0.1  # thumbnails of copies differ by less than this share of their contrast
_LARGEST_STEP = 24  # and at no one place by more levels than this
_NEIGHBOURS = 8  # looked at for each picture; larger families are joined through their members
_ROUGHNESS = 3.0  # a neighbour may be passed over for one up to four times as far
_CHUNK = 4096
SMALL_FAMILY = 10  # so many look-alikes may well show one thing


def alike_pairs(thumbnails: np.ndarray) -> list[Pair]:
    """Return enough pairs of positions to connect each family of look-alikes."""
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
    """Return which of these pairs of thumbnails are alike, as they stand."""
    steps = np.abs(first.astype(np.float32) - second).reshape(len(first), SIDE * SIDE * 3)
    close = np.sqrt(np.square(steps).mean(1)) < LIKENESS * np.minimum(_contrast(first), _contrast(second))
    return close & (steps.max(1, initial=0) <= _LARGEST_STEP)


def _contrast(thumbnails: np.ndarray) -> np.ndarray:
    planes = thumbnails.reshape(len(thumbnails), SIDE * SIDE, 3).transpose(0, 2, 1)
    return planes.astype(np.float32, order="C").std(2).mean(1)


def orientations(grids: np.ndarray) -> list[np.ndarray]:
    """Return a stack of pictures in each of its eight orientations, the unchanged one first."""
    return [np.rot90(side, turns, (1, 2)) for side in (grids, grids[:, :, ::-1]) for turns in range(4)]


def _search(thumbnails: np.ndarray) -> list[Pair]:
    from pykdtree.kdtree import KDTree

    parts = np.array_split(thumbnails, len(thumbnails) // _CHUNK + 1)
    reach = LIKENESS * np.concatenate(list(map(_contrast, parts))) * np.sqrt(16)
    coarse = _block_means(thumbnails)
    keys = _search_keys(coarse)
    # A copy is far nearer than any other picture, so a rough search finds it, in time that grows linearly.
    distances, nearest = KDTree(keys).query(keys, min(len(keys), _NEIGHBOURS + 1), _ROUGHNESS)
    firsts, ranks = np.nonzero((distances <= reach[:, None]) & (nearest != np.arange(len(keys))[:, None]))
    grids, pairs = coarse.reshape(-1, 4, 4), list[Pair]()
    for chunk in np.array_split(np.stack([firsts, nearest[firsts, ranks]], 1), len(firsts) // _CHUNK + 1):
        for way, turned in enumerate(orientations(grids[chunk[:, 1]])):
            near = chunk[np.square(grids[chunk[:, 0]] - turned).sum((1, 2)) <= np.square(reach[chunk[:, 0]])]
            close = match(thumbnails[near[:, 0]], orientations(thumbnails[near[:, 1]])[way])
            pairs += zip(*near[close].T.tolist(), strict=True)
    return pairs


def nearest_pairs(thumbnails: np.ndarray) -> list[Pair]:
    """Pair each of two or more thumbnails with the one that is nearest to it in any orientation."""
    from pykdtree.kdtree import KDTree

    keys = _search_keys(_block_means(thumbnails))
    _, nearest = KDTree(keys).query(keys, 2, 1.0)
    pairs = {(min(one, other), max(one, other)) for one, two in enumerate(nearest.tolist()) for other in two}
    return sorted((first, second) for first, second in pairs if first != second)


def _block_means(thumbnails: np.ndarray) -> np.ndarray:
    """Return each thumbnail's brightness on a 4×4 grid. These differ no more than the thumbnails do."""
    blocks = np.kron(np.eye(4), np.full(SIDE // 4, 4 / SIDE))
    averaging = (np.kron(blocks, blocks).repeat(3, 1).T / 3).astype(np.float32)
    parts = np.array_split(thumbnails, len(thumbnails) // _CHUNK + 1)
    return np.concatenate([part.reshape(len(part), -1) @ averaging for part in parts])


def _search_keys(block_means: np.ndarray) -> np.ndarray:
    """Sort the means within the corners, the edges and the middle, which makes them the same in every orientation."""
    rings = np.add.outer([0, 1, 1, 0], [0, 1, 1, 0]).ravel()
    return np.ascontiguousarray(np.hstack([np.sort(block_means[:, rings == ring]) for ring in range(3)]))
