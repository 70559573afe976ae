"""Finding cropped, recoloured and burst copies of pictures by their features.

Two pictures are near-copies if they are far nearer to each other than either is to its tenth neighbour. Judging by
each picture's own neighbourhood spares a data set in which all the pictures look alike.

The search runs twice: on the standardised features, and on whitened ones. Whitening makes what is particular to a
picture count as much as what it shares with its kind. A large data set is not compared pair by pair, but divided by
random projection trees, and searched within each leaf.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import Pair, find_clusters, pairs_within
from sightsmith.datasets.grouping.groups import GroupedExamples

_NEIGHBOURS = 10  # The last of these gives a picture's background distance, so a burst may be nearly this long.
_MIN_PICTURES = 4 * _NEIGHBOURS + 1

# The distance between near-copies is below this share of their background distances.
_PLAIN_RATIO = 0.18
_WHITENED_RATIO = 0.45

# The features are projected at random on at most this many axes.
_PLAIN_AXES = 384
_MIN_WHITENED_AXES, _MAX_WHITENED_AXES = 32, 768
_PICTURES_PER_AXIS = 3  # Whitening needs several pictures for each axis.
_ENOUGH_AXES = 256  # Along fewer axes, pictures come near by chance, so the whitened ratio is made stricter.

_LEAF_SIZE = 4096  # Up to this many pictures are all compared with each other.
_TREES = 3


def find_near_copies(rows: np.ndarray) -> list[Pair]:
    """Return the pairs of near-copies, as sorted indices into `rows`, which holds each picture's features."""
    if len(rows) < _MIN_PICTURES:
        return []
    generator = torch.Generator().manual_seed(0)
    features = torch.from_numpy(rows)

    plain_pairs = _close_pairs(_project(features, _PLAIN_AXES, generator, whiten=False), _PLAIN_RATIO, generator)

    axes = min(_MAX_WHITENED_AXES, max(_MIN_WHITENED_AXES, len(rows) // _PICTURES_PER_AXIS))
    ratio = _WHITENED_RATIO * min(1, axes / _ENOUGH_AXES) ** 0.25
    whitened_pairs = _close_pairs(_project(features, axes, generator, whiten=True), ratio, generator)
    return sorted(plain_pairs | whitened_pairs)


def near_copies_among(examples: Sequence[Example], rows: np.ndarray) -> list[Pair]:
    """Return the pairs of near-copies among examples that have been grouped. `rows` holds their features.

    A pair is dropped if both pictures are in a crowd of look-alikes, where near features show nothing.
    """
    return [(a, b) for a, b in find_near_copies(rows) if not (examples[a].crowded and examples[b].crowded)]


def find_copy_sets(grouping: GroupedExamples, rows: np.ndarray | None) -> list[list[int]]:
    """Return the sets of pictures that are copies of each other, as indices. With features, near-copies count too."""
    pairs = pairs_within(grouping.copies)
    if rows is not None:
        pairs = pairs + near_copies_among(grouping.examples, rows)
    return find_clusters(len(grouping.examples), pairs)


def _project(features: Tensor, axes: int, generator: torch.Generator, whiten: bool) -> Tensor:
    """Standardise the features, project them at random on at most `axes` axes, and scale each row to length 1."""
    sample = features[:: len(features) // _LEAF_SIZE + 1]
    deviation, mean = torch.std_mean(sample, 0)
    min_deviation = 0.1 * float(deviation.mean()) + 1e-12  # A feature that hardly varies must not be magnified.

    width = features.shape[1]
    projection = torch.randn(width, axes, generator=generator) if width > axes else torch.eye(width)
    projection /= deviation.clamp(min=min_deviation)[:, None]
    if whiten:
        projected = (sample - mean) @ projection
        variances, directions = torch.linalg.eigh(projected.T @ projected)  # The largest variance comes last.
        min_variance = 1e-5 * float(variances[-1]) + 1e-12
        projection = projection @ (directions / variances.clamp(min=min_variance).sqrt())
    return torch.cat([F.normalize((chunk - mean) @ projection) for chunk in features.split(_LEAF_SIZE)])


def _close_pairs(points: Tensor, ratio: float, generator: torch.Generator) -> set[Pair]:
    """Return the pairs of points whose distance is below `ratio` times the background distance of each."""
    trees = (
        1 if len(points) <= _LEAF_SIZE else _TREES
    )  # A pair that one tree parts is likely to share a leaf in another.
    pairs: set[Pair] = set()
    for _ in range(trees):
        for leaf in _split_into_leaves(points, torch.arange(len(points)), generator):
            pairs.update(_close_pairs_in_leaf(points, leaf, ratio))
    return pairs


def _close_pairs_in_leaf(points: Tensor, leaf: Tensor, ratio: float) -> list[Pair]:
    """Return the close pairs among the points whose indices are in `leaf`, each with its lower index first."""
    cosine_distances = 1 - points[leaf] @ points[leaf].T
    cosine_distances.fill_diagonal_(torch.inf)  # A point is not its own neighbour.
    distances, neighbours = cosine_distances.topk(_NEIGHBOURS, largest=False)  # each points × neighbours

    background = distances[:, -1]
    is_close = distances < ratio * torch.minimum(background[:, None], background[neighbours])
    members, ranks = is_close.nonzero().T
    firsts = leaf[members].tolist()
    seconds = leaf[neighbours[members, ranks]].tolist()
    return [(min(a, b), max(a, b)) for a, b in zip(firsts, seconds, strict=True)]


def _split_into_leaves(points: Tensor, indices: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
    """Yield the leaves of a random projection tree over the points at `indices`.

    The points are halved, again and again, along the line between two of them. That seldom parts near ones.
    """
    if len(indices) <= _LEAF_SIZE:
        yield indices
        return
    first, second = points[indices[torch.randint(len(indices), (2,), generator=generator)]]
    positions_on_line = points[indices] @ (first - second)
    for half in indices[positions_on_line.argsort()].chunk(2):
        yield from _split_into_leaves(points, half, generator)
