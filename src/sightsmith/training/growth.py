"""Pictures that grow as training goes on. The early steps learn coarse shapes, which small pictures show for less."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from sightsmith.networks.network import Network
from sightsmith.support.errors import SightsmithError
from sightsmith.support.schema import Size

_PHASES = ((0.3, 0.5), (0.35, 0.75), (0.35, 1.0))  # each one's share of the time, and its scale
_LEAST_SIDE = 16


def scale_at(done: float) -> float:
    """The scale of the pictures' sides once this share of the run is over."""
    for share, scale in _PHASES:
        if (done := done - share) < 0:
            return scale
    return 1.0


def pace(size: Size) -> float:
    """About how many steps a growing run takes in the time of one at the full size."""
    return sum(share * math.prod(size) / math.prod(_scaled(size, scale)) for share, scale in _PHASES)


def shrunk(pictures: Tensor, scale: float) -> Tensor:
    if scale == 1:
        return pictures
    return F.interpolate(pictures, _scaled((pictures.shape[2], pictures.shape[3]), scale), mode="bilinear")


@torch.no_grad()
def check_smallest(network: Network, size: Size) -> None:
    """Refuse a network that does not run on the first pictures."""
    try:
        network.eval()(shrunk(torch.zeros(1, 3, *size), scale_at(0)))
    except (RuntimeError, AssertionError):  # timm asserts the size of a transformer's input
        raise SightsmithError("This network does not run at half its size; set grow = false in the recipe.") from None
    finally:
        network.train()


def _scaled(size: Size, scale: float) -> Size:
    height, width = (max(min(side, _LEAST_SIDE), round(side * scale)) for side in size)
    return height, width
