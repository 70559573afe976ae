"""Selecting a bank of limited size that covers the patches of normal pictures.

This is greedy farthest-point sampling, made faster in two ways. Distances are measured in a random projection of the
patches' features, and each round selects several patches rather than one.
"""

import math

import torch
from torch import Tensor

_PROJECTED_WIDTH = 48  # the number of dimensions in which distances are measured
_MAX_ROUNDS = 256
_CANDIDATES_PER_PICK = 8  # A round picks at random among this many times as many patches as it needs.
_CHUNK_ROWS = 8192  # This many patches are converted to fp32 at a time, to save memory.


def select_coreset(patches: Tensor, count: int) -> Tensor:
    """Return the indices of `count` rows of `patches` that lie far apart. If there are too few rows, they repeat."""
    if len(patches) <= count:
        return torch.arange(count) % len(patches)

    generator = torch.Generator().manual_seed(0)
    projection = torch.randn(patches.shape[1], _PROJECTED_WIDTH, generator=generator)
    points = torch.cat([chunk.float() @ projection for chunk in patches.split(_CHUNK_ROWS)])
    square_norms = points.square().sum(1)

    # Each point's square distance to the nearest selected one. Huge random values make the first round random.
    distances = 1e9 * (1 + torch.rand(len(points), generator=generator))
    per_round = math.ceil(count / _MAX_ROUNDS)
    selections = []
    for selected_count in range(0, count, per_round):
        # The very farthest points are often each other's neighbours, so the picks are drawn from among more.
        candidate_count = min(_CANDIDATES_PER_PICK * per_round, len(points) - selected_count)
        candidates = distances.topk(candidate_count).indices
        candidates = candidates[torch.randperm(candidate_count, generator=generator)]
        picks = candidates[: min(per_round, count - selected_count)]
        selections.append(picks)

        # This is |x − y|² = |y|² − 2x·y + |x|², for each point x and the pick y that is nearest to it.
        to_picks = torch.addmm(square_norms[picks], points, points[picks].T, alpha=-2).amin(1) + square_norms
        distances = torch.minimum(distances, to_picks)
        distances[picks] = -torch.inf  # No point is selected twice.
    return torch.cat(selections)
