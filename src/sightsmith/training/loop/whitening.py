"""Starting the first convolution as a whitening of the pictures' patches, after airbench (Jordan, 2024).

Neighbouring pixels are so alike that random filters all give nearly the same output. These give uncorrelated ones.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.support.errors import SightsmithError

PICTURES = 256  # enough for the covariance of a few dozen numbers
_LEAST_VARIANCE = 5e-4  # of a direction worth a filter; below it, whitening would only magnify noise


def first_convolution(network: nn.Module, field: str) -> nn.Conv2d:
    """The one that takes the pictures. `field` is that of the recipe which needs it."""
    layer = next((m for m in network.modules() if isinstance(m, nn.Conv2d)), None)
    if layer is None or layer.weight.shape[1] != 3:
        raise SightsmithError(f"This network does not begin with a convolution; set {field} = false in the recipe.")
    return layer


@torch.no_grad()
def whiten_first_layer(network: nn.Module, batches: Iterable[Tensor]) -> None:
    """Each principal direction gets two filters of opposite sign, so that a ReLU loses nothing.

    Filters that are left over, as with grey pictures, keep their random values.
    """
    layer = first_convolution(network, "whiten")
    size = layer.weight[0].numel()
    moments, count = torch.zeros(size, size, dtype=torch.float64), 0
    for batch in batches:
        patches = F.unfold(batch, layer.kernel_size, stride=layer.stride).transpose(1, 2).flatten(0, 1).double()
        moments, count = moments.addmm_(patches.T, patches), count + len(patches)
    variances, directions = torch.linalg.eigh(moments / count)  # the least variance comes first
    usable = variances > _LEAST_VARIANCE
    filters = (directions.T / (variances[:, None] + _LEAST_VARIANCE).sqrt())[usable].flip(0)[: layer.out_channels // 2]
    layer.weight[: 2 * len(filters)] = torch.cat([filters, -filters]).reshape(-1, *layer.weight.shape[1:])
