"""The options that say which part of a picture is seen, and in what pieces."""

from dataclasses import dataclass, replace
from typing import Annotated

from sightsmith.images.preprocessing import Preprocessing
from sightsmith.images.region import WHOLE_PICTURE, parse_region, region_box
from sightsmith.images.tiles import MIN_TILE, tile_boxes
from sightsmith.support.options import Option, Options, at_least
from sightsmith.support.quantities import Size


@dataclass(frozen=True, kw_only=True)
class FramingOptions(Options):
    """The options `--region` and `--tile`, which several commands share. A model stores them in its preprocessing."""

    title = "Large pictures"
    region: Annotated[
        str | None,
        Option(
            "See only this part of each upright picture, in pixels or percentages.",
            "LEFT,TOP,RIGHT,BOTTOM",
            parse=parse_region,
        ),
    ] = None
    tile: Annotated[
        int | None,
        Option("Cut each picture, or its region, into overlapping tiles of this many pixels.", "N", at_least(MIN_TILE)),
    ] = None

    def applied_to(self, preprocessing: Preprocessing) -> Preprocessing:
        """Return a preprocessing with this region and tile in place of its own. No edge of either is cropped away."""
        if self.region is None and self.tile is None:
            return preprocessing
        region = self.region or preprocessing.region
        return replace(
            preprocessing,
            region=None if region == WHOLE_PICTURE else region,
            tile=self.tile or preprocessing.tile,
            fit="squash",
            crop_fraction=1.0,
        )

    def view_size(self, picture_size: Size) -> Size:
        """Return the height and width of what the network is given at a time: a picture, its region or one tile."""
        height, width = picture_size
        box = region_box(self.region, width, height)
        left, top, right, bottom = tile_boxes(box, self.tile)[0] if self.tile else box
        return bottom - top, right - left

    def view_count(self, picture_size: Size) -> int:
        """Return the number of tiles in a picture of this height and width, which is 1 without `--tile`."""
        height, width = picture_size
        box = region_box(self.region, width, height)
        return len(tile_boxes(box, self.tile)) if self.tile else 1
