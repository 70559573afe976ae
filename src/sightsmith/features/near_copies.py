"""Cropped, recoloured and burst copies: pairs whose features are far nearer to each other than to any others."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

RATIO = 0.45  # of the distance to the pictures' other neighbours
NEIGHBOURS = 10  # the last of them stands for the others, so a burst may be nearly this long
_WIDTH = 768  # of a random projection, which the features are first brought down to
_LEAF = 4096  # pictures that are all compared with each other
_TREES = 3


def near_copies(rows: np.ndarray) -> list[tuple[int, int]]:
    """Judging by each picture's own neighbourhood spares sets in which all pictures look alike."""
    if len(rows) <= 4 * NEIGHBOURS:
        return []
    generator = torch.Generator().manual_seed(0)
    points, pairs = _directions(torch.from_numpy(rows), generator), set[tuple[int, int]]()
    ratio = RATIO * min(1, points.shape[1] / 256) ** 0.25  # along few axes, pictures come near by chance
    for _ in range(1 if len(points) <= _LEAF else _TREES):
        for leaf in _leaves(points, torch.arange(len(points)), generator):
            distances, nearest = (1 - points[leaf] @ points[leaf].T).fill_diagonal_(3).topk(NEIGHBOURS, largest=False)
            usual = distances[:, -1]
            firsts, ranks = (distances < ratio * torch.minimum(usual[:, None], usual[nearest])).nonzero().T
            ends = torch.stack([leaf[firsts], leaf[nearest[firsts, ranks]]], 1).sort().values
            pairs.update(map(tuple, ends.tolist()))
    return sorted(pairs)


def _directions(rows: Tensor, generator: torch.Generator) -> Tensor:
    """Whitened, so that what is particular to a picture counts as much as what it shares with its kind."""
    sample, width = rows[:: len(rows) // _LEAF + 1], rows.shape[1]
    deviation, mean = torch.std_mean(sample, 0)
    projection = torch.randn(width, _WIDTH, generator=generator) if width > _WIDTH else torch.eye(width)
    projection /= deviation.clamp(min=0.1 * float(deviation.mean()) + 1e-12)[:, None]
    projected = (sample - mean) @ projection
    variances, axes = torch.linalg.eigh(projected.T @ projected)
    kept = max(32, len(sample) // 3)  # with as many axes as pictures, all would be equally far apart
    projection = projection @ (axes / variances.clamp(min=1e-5 * float(variances[-1]) + 1e-12).sqrt())[:, -kept:]
    return torch.cat([F.normalize((part - mean) @ projection) for part in rows.split(_LEAF)])


def _leaves(points: Tensor, members: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
    """Halve the pictures along the line between two of them, again and again. That seldom parts near ones."""
    if len(members) <= _LEAF:
        yield members
        return
    first, second = points[members[torch.randint(len(members), (2,), generator=generator)]]
    for half in members[(points[members] @ (first - second)).argsort()].chunk(2):
        yield from _leaves(points, half, generator)
