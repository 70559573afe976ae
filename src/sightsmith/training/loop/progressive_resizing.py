"""Pictures that grow as training goes on. The early steps learn coarse shapes, which small pictures show for less."""

import math

import torch.nn.functional as F
from torch import Tensor

from sightsmith.networks.network import Network
from sightsmith.support.errors import require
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


def check_smallest(network: Network, size: Size) -> None:
    """Refuse a network that does not run on the first pictures."""
    smallest = _scaled(size, scale_at(0))
    require(network.runs_at(smallest), "This network does not run at half its size; set grow = false in the recipe.")


def _scaled(size: Size, scale: float) -> Size:
    height, width = (max(min(side, _LEAST_SIDE), round(side * scale)) for side in size)
    return height, width
