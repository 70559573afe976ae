"""A small stand-in for a large picture, on which the heat of its parts is placed and its boxes are outlined."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from sightsmith.images.preprocessing import Box
from sightsmith.images.region import PixelBox

HEAT_SIDE = 1024  # A canvas has at most this many pixels a side.


class Canvas(NamedTuple):
    """The canvas for a whole upright picture of this width and height."""

    picture_width: int
    picture_height: int

    @property
    def size(self) -> tuple[int, int]:
        """The canvas's own width and height."""
        return scaled_size(self.picture_width, self.picture_height, min(HEAT_SIDE, max(self)))

    def shrink(self, picture: Image.Image) -> Image.Image:
        """Return a copy of the picture at the canvas's size."""
        return picture.resize(self.size, reducing_gap=2)

    def shares(self, box: Box) -> Box:
        """Return a box's edges as shares of the picture's width and height."""
        left, top, right, bottom = box
        width, height = self
        return left / width, top / height, right / width, bottom / height

    def place(self, maps: Iterable[np.ndarray], boxes: Iterable[PixelBox]) -> np.ndarray:
        """Stretch each map over its box, and keep the greatest value where they overlap. The rest is -inf."""
        width, height = self.size
        values = np.full((height, width), -np.inf, np.float32)
        for cells, (left, top, right, bottom) in zip(maps, boxes, strict=True):
            rows, cell_rows = _nearest_cells(top, bottom, len(cells), self.picture_height, height)
            columns, cell_columns = _nearest_cells(left, right, len(cells.T), self.picture_width, width)
            covered = np.ix_(rows, columns)
            values[covered] = np.maximum(values[covered], cells[np.ix_(cell_rows, cell_columns)])
        return values


def _nearest_cells(start: int, end: int, cells: int, picture_side: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the canvas's pixels along one side whose centres lie from `start` to `end`, and each one's cell."""
    centres = (np.arange(side) + 0.5) * picture_side / side
    pixels = np.flatnonzero((start <= centres) & (centres < end))
    return pixels, ((centres[pixels] - start) * cells / (end - start)).astype(int)


def scaled_size(width: int, height: int, longest_side: int) -> tuple[int, int]:
    """Return the width and the height that have these proportions and this longest side."""
    longest = max(width, height)
    return max(1, width * longest_side // longest), max(1, height * longest_side // longest)


def outline(picture: Image.Image, box: Box, colour: str, thickness: int) -> None:
    """Draw a box, given in shares of the picture's sides. A black edge lets it show on any ground."""
    left, top, right, bottom = (round(share * side) for share, side in zip(box, picture.size * 2, strict=True))
    right = max(left, right - 1)  # Pillow's last two edges are inside the rectangle.
    bottom = max(top, bottom - 1)
    draw = ImageDraw.Draw(picture)
    draw.rectangle((left - 1, top - 1, right + 1, bottom + 1), outline="black", width=thickness + 2)
    draw.rectangle((left, top, right, bottom), outline=colour, width=thickness)
