"""A region of interest: the part of an upright picture that is seen.

A region is stored as text, in the form that `--region` takes, such as "300,150,2140,1530" or "0,0,100%,92%".
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from sightsmith.support.errors import DoesNotFit, SightsmithError

PixelBox = tuple[int, int, int, int]  # left, top, right, bottom; the last two are the first pixels outside the box

WHOLE_PICTURE = "0,0,100%,100%"
_EDGE = re.compile(r"(?P<pixels>\d{1,9})(?:\.0*)?(?:px)?|(?P<percent>\d{1,3}(?:\.\d{1,6})?)%")
_FORM = "LEFT,TOP,RIGHT,BOTTOM in whole pixels or in percentages, such as 300,150,2140,1530 or 0,0,100%,92%"


class Edge(NamedTuple):
    """One edge of a region, measured from the picture's left or top."""

    number: float
    is_percent: bool

    def __str__(self) -> str:
        return f"{self.number:.10g}%" if self.is_percent else str(int(self.number))

    def position(self, side: int) -> int:
        """Return the edge's place in pixels, along a side of this length. A half rounds up."""
        return math.floor(side * self.number / 100 + 0.5) if self.is_percent else int(self.number)


def parse_region(region: str | Sequence[int | str]) -> str:
    """Return a region in its stored form. It may be given as text, or as a sequence of its four edges."""
    text = region if isinstance(region, str) else ",".join(map(str, region))
    left, top, right, bottom = region_edges(text)
    for start, end in ((left, right), (top, bottom)):
        is_comparable = start.is_percent == end.is_percent or end.number == 0
        if is_comparable and start.number >= end.number:
            raise SightsmithError(
                f"'{text}' is an empty region; its last two numbers are the right and the bottom edge, not a width "
                "and a height."
            )
    return f"{left},{top},{right},{bottom}"


def region_edges(region: str) -> list[Edge]:
    """Return the left, top, right and bottom edge of a region."""
    cells = region.strip("()[] ").lower().split(",")
    edges = []
    for cell in cells:
        match = _EDGE.fullmatch(cell.strip().replace(" %", "%"))
        if not match or len(cells) != 4 or float(match["percent"] or 0) > 100:
            raise SightsmithError(f"'{region}' is not a region; give {_FORM}.")
        edges.append(Edge(float(match["pixels"] or match["percent"]), is_percent=match["pixels"] is None))
    return edges


def region_box(region: str | None, width: int, height: int) -> PixelBox:
    """Return a region's box in an upright picture of this size, or raise `DoesNotFit`. None is the whole picture.

    A region is never cut down to fit, since a picture of another size would then be answered from the wrong part.
    """
    if region is None:
        return 0, 0, width, height
    sides = (width, height, width, height)
    left, top, right, bottom = (edge.position(side) for edge, side in zip(region_edges(region), sides, strict=True))
    if not (left < right <= width and top < bottom <= height):
        raise DoesNotFit(
            f"the region {region} does not lie within this picture, which is {width:,} pixels wide and {height:,} high"
        )
    return left, top, right, bottom
