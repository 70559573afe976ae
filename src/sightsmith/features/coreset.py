"""A bounded bank that covers the patches of normal pictures."""

import torch
from torch import Tensor

_AXES = 48  # of the random projection that distances are judged in
_ROUNDS = 256


def coreset(patches: Tensor, count: int) -> Tensor:
    """The positions of `count` patches. Each round takes some of those that lie farthest from all taken so far."""
    if len(patches) <= count:
        return torch.arange(count) % len(patches)
    generator, step = torch.Generator().manual_seed(0), -(-count // _ROUNDS)
    projection = torch.randn(patches.shape[1], _AXES, generator=generator)
    points = torch.cat([part.float() @ projection for part in patches.split(8192)])
    lengths = points.square().sum(1)
    apart, taken = 1e9 * (1 + torch.rand(len(points), generator=generator)), list[Tensor]()
    while (left := count - sum(map(len, taken))) > 0:
        # The very farthest are often each other's neighbours, so they are drawn from among more.
        far = apart.topk(min(8 * step, len(points) - count + left)).indices
        taken.append(new := far[torch.randperm(len(far), generator=generator)[: min(step, left)]])
        apart = torch.minimum(apart, torch.addmm(lengths[new], points, points[new].T, alpha=-2).amin(1) + lengths)
        apart[new] = -torch.inf
    return torch.cat(taken)
