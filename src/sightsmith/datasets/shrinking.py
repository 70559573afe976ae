"""Noticing that pictures are shrunk so far that a small thing in them is lost, and suggesting a region and a tile."""

from dataclasses import dataclass, replace
from itertools import count

from sightsmith.datasets.boxes import has_boxes
from sightsmith.datasets.framing import framing_of, sample_sizes
from sightsmith.datasets.layout import Layout
from sightsmith.images.options import FramingOptions
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.images.tiles import MAX_TILES, MIN_TILE, tiles_along
from sightsmith.support.formatting import size_text
from sightsmith.support.quantities import Size

_MAX_FACTOR = 8  # Pictures that are shrunk further are pointed out.
_LEAST_TILE_FACTOR = 2  # A suggested tile is at least this many times the network's input.
_FEW_TILES = 64  # It is made larger while a picture would have more tiles than this.
_MIDDLE = "10%,10%,90%,90%"  # Percentages fit a picture of any size.
_BOXES_ADVICE = (
    "The data has boxes too: to learn from what is in them, cut each out as a picture of its own, "
    "as “Labelled boxes” on the manual's page “Regions, tiles and boxes” shows."
)


@dataclass(frozen=True)
class Shrinking:
    """How far a data set's usual picture, or its region or tile, is shrunk for the network."""

    framing: FramingOptions
    view_size: Size  # that of the picture, the region or the tile
    input_size: Size
    factor: float
    suggested_tile: int
    has_boxes: bool  # whether the data says where in its pictures the labelled things are

    @property
    def note(self) -> str:
        """What `data` and `train` say, before there is any score."""
        remedy = f"--tile {self.suggested_tile} keeps the detail"
        if self.framing.region is None:
            remedy += ", and --region LEFT,TOP,RIGHT,BOTTOM takes only the part that matters"
        return self._with_boxes(f"{self._finding}; {remedy}.")

    def advice(self, changes: str = "") -> str:
        """Return the advice for a weak score. `changes` says what else the command needs in order to take tiles."""
        flags = f"--tile {self.suggested_tile}"
        if self.framing.region:
            flags = f"--region {self.framing.region} {flags}"
        text = f"{self._finding}. Train again with {flags}{changes}."
        if self.framing.region is None:
            text += f" If only a part matters, add its left, top, right and bottom: --region {_MIDDLE} is the middle."
        return self._with_boxes(text)

    @property
    def _finding(self) -> str:
        subject = "The pictures are"
        if self.framing.region:
            subject = "The region is"
        if self.framing.tile:
            subject = "The tiles are"
        sizes = f"from {size_text(list(self.view_size))} to {size_text(list(self.input_size))}"
        return f"{subject} shrunk {self.factor:.0f} times for the network, {sizes}, so a small detail may be lost"

    def _with_boxes(self, text: str) -> str:
        return f"{text} {_BOXES_ADVICE}" if self.has_boxes else text


def find_shrinking(layout: Layout, preprocessing: Preprocessing, max_pixels: int) -> Shrinking | None:
    """Return how far the median training picture is shrunk, or None if that is too little to mention."""
    framing = framing_of(preprocessing)
    sizes = sample_sizes(layout.splits["train"], framing, max_pixels)
    if not sizes:
        return None
    median_size = sizes[len(sizes) // 2]
    view_size = framing.view_size(median_size)
    factors = [side / input_side for side, input_side in zip(view_size, preprocessing.outer_size, strict=True)]
    factor = min(factors) if preprocessing.fit == "crop" else max(factors)  # A crop cuts the long side instead.
    if factor <= _MAX_FACTOR:
        return None

    untiled = replace(framing, tile=None)
    tile = _suggest_tile(untiled.view_size(median_size), untiled.view_size(sizes[-1]), min(preprocessing.size))
    return Shrinking(framing, view_size, preprocessing.size, factor, tile, has_boxes(layout))


def _suggest_tile(usual_size: Size, largest_size: Size, input_side: int) -> int:
    """Return the least multiple of the input's side that makes few tiles, or that is shrunk as far as it may be."""
    tiles = (max(MIN_TILE, factor * input_side) for factor in count(_LEAST_TILE_FACTOR))
    allowed_tiles = (tile for tile in tiles if _tile_count(largest_size, tile) <= MAX_TILES)
    return next(
        tile
        for tile in allowed_tiles
        if _tile_count(usual_size, tile) <= _FEW_TILES or tile >= _MAX_FACTOR * input_side
    )


def _tile_count(size: Size, tile: int) -> int:
    height, width = size
    return tiles_along(height, tile) * tiles_along(width, tile)
