"""Finding look-alikes: pictures whose thumbnails match, also when one is mirrored or turned.

Look-alikes may be copies, or frames of one scene, or different parts before a fixed camera.

Two thumbnails match if their root-mean-square difference is small beside their contrast. To avoid comparing every pair,
each thumbnail is reduced to a 4×4 grid of mean brightness, and the grid to a descriptor that is the same in all eight
orientations. An approximate nearest-neighbour search in a k-d tree of those descriptors proposes a few candidates for
each picture, and only those are compared in full, in each orientation.
"""

from collections.abc import Sequence

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import Pair, connected_components
from sightsmith.datasets.grouping.signatures import THUMBNAIL_SIDE
from sightsmith.support.parallel import default_workers

SMALL_CLUSTER = 10  # Up to this many look-alikes may well show one object.

_MAX_RMS_DIFFERENCE = 0.1  # Matching thumbnails differ by less than this share of their contrast.
_MAX_PIXEL_DIFFERENCE = 24  # No pixel of matching thumbnails differs by more levels than this, out of 255.
_NEIGHBOURS = 8  # Each picture has this many candidates. A larger cluster is connected through its members.
_SEARCH_TOLERANCE = 3.0  # The search may miss a neighbour in favour of one that is up to 1 + this times as far.
_LEAF_SIZE = 16
_GRID_SIDE = 4
_CHUNK_SIZE = 4096  # To bound the memory, at most this many thumbnails are converted to floats at a time.


def thumbnails_of(examples: Sequence[Example]) -> np.ndarray:
    """Return the thumbnails of checked examples as one array of bytes, of shape (count, side, side, 3)."""
    pixels = np.frombuffer(b"".join(example.thumbnail for example in examples), np.uint8)
    return pixels.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)


def all_orientations(pictures: np.ndarray) -> list[np.ndarray]:
    """Return a stack of pictures in each of its eight orientations (four turns, mirrored or not), unchanged first."""
    mirrored = pictures[:, :, ::-1]
    return [np.rot90(stack, turns, (1, 2)) for stack in (pictures, mirrored) for turns in range(4)]


def thumbnails_match(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return whether each thumbnail of `first` matches the one at the same index of `second`, without turning it."""
    differences = np.abs(first.astype(np.float32) - second).reshape(len(first), THUMBNAIL_SIDE**2 * 3)
    rms_difference = np.sqrt(np.square(differences).mean(1))
    contrast = np.minimum(_contrast(first), _contrast(second))
    is_close_on_average = rms_difference < _MAX_RMS_DIFFERENCE * contrast
    is_close_everywhere = differences.max(1, initial=0) <= _MAX_PIXEL_DIFFERENCE
    return is_close_on_average & is_close_everywhere


def find_look_alike_pairs(thumbnails: np.ndarray) -> list[Pair]:
    """Return enough pairs of indices to connect each cluster of look-alikes."""
    if len(thumbnails) < 2:
        return []
    pairs = _match_neighbours(thumbnails)
    if not pairs:
        return []

    # The members of a large component are all of each other's nearest neighbours, which hides any match outside it.
    # So while there is a large one, the search is repeated among one representative of each component.
    representatives = list(range(len(thumbnails)))
    components = connected_components(len(thumbnails), pairs)
    while len(components) > 1 and any(len(component) > _NEIGHBOURS for component in components):
        representatives = [representatives[component[0]] for component in components]
        new_pairs = _match_neighbours(thumbnails[representatives])
        pairs += [(representatives[first], representatives[second]) for first, second in new_pairs]
        components = connected_components(len(representatives), new_pairs)
    return pairs


def nearest_neighbour_pairs(thumbnails: np.ndarray) -> list[Pair]:
    """Pair each of two or more thumbnails with its approximate nearest neighbour, in any orientation."""
    _, neighbours = _find_neighbours(_brightness_grids(thumbnails), count=1, tolerance=1.0)
    pairs: set[Pair] = set()
    for index, nearest in enumerate(neighbours.tolist()):
        pairs.update((min(index, other), max(index, other)) for other in nearest if other != index)
    return sorted(pairs)


def _match_neighbours(thumbnails: np.ndarray) -> list[Pair]:
    """Return the pairs of a thumbnail and one of its nearest neighbours that match in some orientation."""
    grids = _brightness_grids(thumbnails)
    # Grids differ no more than their thumbnails do, so a match lies within this Euclidean distance of each grid.
    contrast = np.concatenate([_contrast(chunk) for chunk in _split_into_chunks(thumbnails)])
    radii = _MAX_RMS_DIFFERENCE * contrast * np.sqrt(_GRID_SIDE**2)

    # A copy is far nearer than any other picture, so an approximate search finds it, in time that grows linearly.
    distances, neighbours = _find_neighbours(grids, _NEIGHBOURS, _SEARCH_TOLERANCE)
    is_itself = neighbours == np.arange(len(thumbnails))[:, None]
    indices, ranks = np.nonzero((distances <= radii[:, None]) & ~is_itself)
    candidates = np.stack([indices, neighbours[indices, ranks]], 1)

    pairs: list[Pair] = []
    for chunk in _split_into_chunks(candidates):
        firsts, seconds = chunk.T
        for orientation, turned_grids in enumerate(all_orientations(grids[seconds])):
            # The grids are cheaper to compare than the thumbnails, and rule out most orientations.
            squared_distances = np.square(grids[firsts] - turned_grids).sum((1, 2))
            near = chunk[squared_distances <= np.square(radii[firsts])]
            turned_thumbnails = all_orientations(thumbnails[near[:, 1]])[orientation]
            is_match = thumbnails_match(thumbnails[near[:, 0]], turned_thumbnails)
            pairs += [(first, second) for first, second in near[is_match].tolist()]
    return pairs


def _find_neighbours(grids: np.ndarray, count: int, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and indices of each grid's approximate nearest neighbours, in any orientation.

    Each row has one entry more than `count`, since a grid is usually found among its own neighbours.
    """
    from scipy.spatial import KDTree  # It loads slowly.

    descriptors = _orientation_free_descriptors(grids)
    wanted = min(len(grids), count + 1)
    # Equal points share one leaf of the tree, which every search among them would read whole.
    in_tree = _first_occurrences(descriptors, wanted)
    tree = KDTree(descriptors[in_tree], _LEAF_SIZE, compact_nodes=False, balanced_tree=False)

    # The search waits mostly for memory, so it goes in the tree's order, in which each point lies near the one before.
    order = np.concatenate([in_tree[tree.indices], np.setdiff1d(np.arange(len(grids)), in_tree)])
    distances, neighbours = tree.query(descriptors[order], range(1, wanted + 1), tolerance, workers=default_workers())
    rows = np.argsort(order)
    return distances[rows], in_tree[neighbours[rows]]


def _first_occurrences(rows: np.ndarray, limit: int) -> np.ndarray:
    """Return the indices of the rows in order, without those that repeat `limit` earlier ones."""
    order = np.lexsort(rows.T)  # The sort is stable, so equal rows keep their order.
    is_kept = np.ones(len(rows), bool)
    is_kept[order[limit:]] = (rows[order[limit:]] != rows[order[:-limit]]).any(1)
    return np.flatnonzero(is_kept)


def _orientation_free_descriptors(grids: np.ndarray) -> np.ndarray:
    """Return each grid's cells in an order that does not depend on how the picture is turned or mirrored.

    Turning and mirroring only permute the cells within the corners, within the edges and within the middle, so each of
    those three zones is sorted by value.
    """
    is_inner = [0, 1, 1, 0]
    zones = np.add.outer(is_inner, is_inner).ravel()  # A corner is 0, an edge 1 and the middle 2.
    cells = grids.reshape(len(grids), -1)
    return np.ascontiguousarray(np.hstack([np.sort(cells[:, zones == zone]) for zone in range(3)]))


def _brightness_grids(thumbnails: np.ndarray) -> np.ndarray:
    """Return each thumbnail's mean brightness in the cells of a 4×4 grid, in an array of shape (count, 4, 4)."""
    # The average pooling is written as one matrix, which takes a flattened thumbnail to a flattened grid.
    cell_side = THUMBNAIL_SIDE // _GRID_SIDE
    pool_one_axis = np.kron(np.eye(_GRID_SIDE), np.full(cell_side, 1 / cell_side))
    pool_both_axes = np.kron(pool_one_axis, pool_one_axis)
    pool_axes_and_channels = (pool_both_axes.repeat(3, 1).T / 3).astype(np.float32)

    grids = [chunk.reshape(len(chunk), -1) @ pool_axes_and_channels for chunk in _split_into_chunks(thumbnails)]
    return np.concatenate(grids).reshape(-1, _GRID_SIDE, _GRID_SIDE)


def _contrast(thumbnails: np.ndarray) -> np.ndarray:
    """Return each thumbnail's contrast: the standard deviation of its pixels, averaged over the three channels."""
    channels = thumbnails.reshape(len(thumbnails), THUMBNAIL_SIDE**2, 3).transpose(0, 2, 1)
    return channels.astype(np.float32, order="C").std(2).mean(1)


def _split_into_chunks(array: np.ndarray) -> list[np.ndarray]:
    return np.array_split(array, len(array) // _CHUNK_SIZE + 1)
