"""Cropped, recoloured and burst copies: pairs whose features are far nearer to each other than to any others."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import Pair, connected_sets, pairs_within
from sightsmith.datasets.grouping.groups import Settled

# Of the distance to the pictures' other neighbours: among the features as they are, and once whitened.
PLAIN_RATIO, WHITENED_RATIO = 0.18, 0.45
NEIGHBOURS = 10  # the last of them stands for the others, so a burst may be nearly this long
_WIDTH = 768  # at most, of the random projection that is searched
_LEAF = 4096  # pictures that are all compared with each other
_TREES = 3


def near_copies(rows: np.ndarray) -> list[tuple[int, int]]:
    """Judging by each picture's own neighbourhood spares sets in which all pictures look alike."""
    if len(rows) <= 4 * NEIGHBOURS:
        return []
    generator = torch.Generator().manual_seed(0)
    features = torch.from_numpy(rows)
    plain = _pairs(_directions(features, _WIDTH // 2, False, generator), PLAIN_RATIO, generator)
    # Whitening makes what is particular to a picture count as much as what it shares with its kind. It needs several
    # pictures for each axis, and along few axes pictures come near by chance.
    axes = min(_WIDTH, max(32, len(rows) // 3))
    ratio = WHITENED_RATIO * min(1, axes / 256) ** 0.25
    return sorted(plain | _pairs(_directions(features, axes, True, generator), ratio, generator))


def _pairs(points: Tensor, ratio: float, generator: torch.Generator) -> set[tuple[int, int]]:
    pairs: set[tuple[int, int]] = set()
    for _ in range(1 if len(points) <= _LEAF else _TREES):
        for leaf in _leaves(points, torch.arange(len(points)), generator):
            distances, nearest = (1 - points[leaf] @ points[leaf].T).fill_diagonal_(3).topk(NEIGHBOURS, largest=False)
            usual = distances[:, -1]
            firsts, ranks = (distances < ratio * torch.minimum(usual[:, None], usual[nearest])).nonzero().T
            ends = torch.stack([leaf[firsts], leaf[nearest[firsts, ranks]]], 1).sort().values
            pairs.update(map(tuple, ends.tolist()))
    return pairs


def _directions(rows: Tensor, axes: int, whitened: bool, generator: torch.Generator) -> Tensor:
    """Standardised, projected at random on that many axes, and scaled to length 1."""
    sample, width = rows[:: len(rows) // _LEAF + 1], rows.shape[1]
    deviation, mean = torch.std_mean(sample, 0)
    projection = torch.randn(width, axes, generator=generator) if width > axes else torch.eye(width)
    projection /= deviation.clamp(min=0.1 * float(deviation.mean()) + 1e-12)[:, None]
    if whitened:
        projected = (sample - mean) @ projection
        variances, basis = torch.linalg.eigh(projected.T @ projected)
        projection = projection @ (basis / variances.clamp(min=1e-5 * float(variances[-1]) + 1e-12).sqrt())
    return torch.cat([F.normalize((part - mean) @ projection) for part in rows.split(_LEAF)])


def _leaves(points: Tensor, members: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
    """Halve the pictures along the line between two of them, again and again. That seldom parts near ones."""
    if len(members) <= _LEAF:
        yield members
        return
    first, second = points[members[torch.randint(len(members), (2,), generator=generator)]]
    for half in members[(points[members] @ (first - second)).argsort()].chunk(2):
        yield from _leaves(points, half, generator)


def near_copies_among(examples: Sequence[Example], rows: np.ndarray) -> list[Pair]:
    """Return the near-copies among settled examples. In a crowd of look-alikes, near features show nothing."""
    return [(a, b) for a, b in near_copies(rows) if not (examples[a].crowded and examples[b].crowded)]


def copy_sets(settled: Settled, rows: np.ndarray | None) -> list[list[int]]:
    """Return the sets of true copies, each with the near-copies that the features show, as positions."""
    pairs = pairs_within(settled.copies) + ([] if rows is None else near_copies_among(settled.examples, rows))
    return connected_sets(len(settled.examples), pairs)
