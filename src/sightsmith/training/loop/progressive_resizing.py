"""Progressive resizing: training on pictures that start small and grow, for a recipe that sets `grow`.

The early steps learn coarse shapes, which small pictures show at less cost.
"""

import math
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from sightsmith.networks.network import Network
from sightsmith.support.errors import require
from sightsmith.support.quantities import Size


class _Phase(NamedTuple):
    """A part of the run in which the pictures have one size."""

    time_share: float  # the share of the run that it takes
    scale: float  # the factor on the pictures' sides


_PHASES = (_Phase(0.3, 0.5), _Phase(0.35, 0.75), _Phase(0.35, 1.0))
_MIN_SIDE = 16  # No side is shrunk to fewer pixels than this.


def scale_at(progress: float) -> float:
    """Return the factor on the pictures' sides at this point of the run, which goes from 0 to 1."""
    for phase in _PHASES:
        if progress < phase.time_share:
            return phase.scale
        progress -= phase.time_share
    return 1.0


def speed_up(size: Size) -> float:
    """Return about how many steps a growing run takes, on average, in the time of one step at the full size."""
    full_area = math.prod(size)
    return sum(phase.time_share * full_area / math.prod(_scaled_size(size, phase.scale)) for phase in _PHASES)


def shrink(pictures: Tensor, scale: float) -> Tensor:
    """Resize an N×3×H×W batch by this factor on its sides."""
    if scale == 1:
        return pictures
    _, _, height, width = pictures.shape
    return F.interpolate(pictures, _scaled_size((height, width), scale), mode="bilinear")


def check_smallest_size(network: Network, size: Size) -> None:
    """Refuse a network that cannot run on the small pictures of the first phase."""
    smallest = _scaled_size(size, scale_at(0))
    require(network.runs_at(smallest), "This network does not run at half its size; set grow = false in the recipe.")


def _scaled_size(size: Size, scale: float) -> Size:
    height, width = size
    return _scaled_side(height, scale), _scaled_side(width, scale)


def _scaled_side(side: int, scale: float) -> int:
    """Return the length of a scaled side. One that is below the minimum already stays as it is."""
    shortest = min(side, _MIN_SIDE)
    return max(shortest, round(side * scale))
