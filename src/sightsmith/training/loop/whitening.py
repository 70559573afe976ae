"""Initialising the first convolution so that it whitens the pictures' patches, after airbench (Jordan, 2024).

Neighbouring pixels are so alike that random filters all give nearly the same output. The principal directions of the
patches, each divided by its standard deviation, are filters whose outputs are uncorrelated.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.support.errors import SightsmithError

SAMPLE_PICTURES = 256  # A sample of this many pictures is enough for the covariance of a patch's few dozen values.
_MIN_VARIANCE = 5e-4  # A direction with less variance gets no filter, since whitening it would only magnify noise.


def first_convolution(network: nn.Module, recipe_field: str) -> nn.Conv2d:
    """Return the convolution that takes the pictures. If there is none, tell the user to turn off `recipe_field`."""
    layer = next((module for module in network.modules() if isinstance(module, nn.Conv2d)), None)
    if layer is None or layer.weight.shape[1] != 3:
        raise SightsmithError(
            f"This network does not begin with a convolution; set {recipe_field} = false in the recipe."
        )
    return layer


@torch.no_grad()
def whiten_first_layer(network: nn.Module, batches: Iterable[Tensor]) -> None:
    """Set the first convolution's filters so that they whiten the patches of these normalised pictures.

    Each principal direction gets two filters of opposite sign, so that a ReLU loses nothing.
    Filters that are left over, as with grey pictures, keep their random values.
    """
    layer = first_convolution(network, "whiten")
    variances, directions = torch.linalg.eigh(_patch_covariance(layer, batches))
    filters = directions.T / (variances[:, None] + _MIN_VARIANCE).sqrt()

    # eigh puts the least variance first, but the directions that vary most are the ones to keep.
    filters = filters[variances > _MIN_VARIANCE].flip(0)
    filters = filters[: layer.out_channels // 2]

    paired_filters = torch.cat([filters, -filters])
    layer.weight[: len(paired_filters)] = paired_filters.reshape(-1, *layer.weight.shape[1:])


def _patch_covariance(layer: nn.Conv2d, batches: Iterable[Tensor]) -> Tensor:
    """Return the covariance of the patches that the layer sees, taking their mean to be zero."""
    patch_length = layer.weight[0].numel()
    product_sums = torch.zeros(patch_length, patch_length, dtype=torch.float64)
    count = 0
    for batch in batches:
        patches = F.unfold(batch, layer.kernel_size, stride=layer.stride)  # pictures × values × positions
        patches = patches.transpose(1, 2).flatten(0, 1).double()  # a row for each patch
        product_sums.addmm_(patches.T, patches)
        count += len(patches)
    return product_sums / count
