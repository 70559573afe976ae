"""Cutting a large picture, or its region, into overlapping square tiles.

Along each side, the first tile begins at the region's edge and the last ends at the other edge. The rest are spread
evenly between them, and are as few as will give the overlap.
"""

import math
from typing import NamedTuple

import numpy as np

from sightsmith.images.region import PixelBox
from sightsmith.support.errors import DoesNotFit

MIN_TILE = 16
MAX_TILES = 2000  # A picture may make at most this many tiles.
OVERLAP_DIVISOR = 8  # Neighbours overlap by at least a tile's side divided by this, so a small defect is whole in one.


class Tiles(NamedTuple):
    """The tiles of one picture, row by row."""

    boxes: list[PixelBox]  # in the pixels of the whole upright picture
    pixels: np.ndarray  # T×H×W×3 bytes, at the network's input size

    @property
    def area(self) -> float:
        """The area that the tiles cover together, in tiles. It is less than their number, since they overlap."""
        left, top, first_right, first_bottom = self.boxes[0]
        _, _, right, bottom = self.boxes[-1]
        return (right - left) * (bottom - top) / ((first_right - left) * (first_bottom - top))


def longest_step(tile: int) -> int:
    """Return the greatest distance from the start of one tile to the start of the next."""
    return tile - tile // OVERLAP_DIVISOR


def tiles_along(length: int, tile: int) -> int:
    """Return the number of tiles along a side of this length."""
    return 1 + math.ceil(max(0, length - tile) / longest_step(tile))


def tile_boxes(region: PixelBox, tile: int) -> list[PixelBox]:
    """Return the boxes of a region's tiles, or raise `DoesNotFit`. No tile is wider or higher than the region."""
    left, top, right, bottom = region
    width = right - left
    height = bottom - top
    count = tiles_along(width, tile) * tiles_along(height, tile)
    if count > MAX_TILES:
        raise DoesNotFit(
            f"tiles of {tile} pixels would cut its {width:,} by {height:,} pixels into {count:,}, "
            f"and the limit is {MAX_TILES:,}"
        )
    return [
        (left + x, top + y, left + x + min(tile, width), top + y + min(tile, height))
        for y in _starts(height, tile)
        for x in _starts(width, tile)
    ]


def _starts(length: int, tile: int) -> list[int]:
    """Return where each tile begins along a side."""
    count = tiles_along(length, tile)
    last_start = max(0, length - tile)
    return [number * last_start // max(1, count - 1) for number in range(count)]
