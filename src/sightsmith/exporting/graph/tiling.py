"""The nodes that find a picture's region and its tiles, with the rounding of `images/region.py` and `images/tiles.py`.

As in `preprocessing.py`, a size or a corner is a tensor of two numbers, with the height first. The pictures of a batch
have one size, and so they have the same region and tiles.
"""

from typing import NamedTuple

from onnx import TensorProto

from sightsmith.images.region import WHOLE_PICTURE, Edge, region_edges
from sightsmith.images.tiles import MAX_TILES, longest_step
from sightsmith.model.engines.graph_writer import GraphWriter
from sightsmith.model.onnx_model import PICTURES_INPUT


class TileGrid(NamedTuple):
    """The tensors that say where a picture's tiles lie. The tiles are numbered row by row."""

    picture_size: str
    region_size: str
    tile_size: str
    tops: str  # of each row of tiles
    lefts: str  # of each column of tiles
    corners: str  # T×2, the top left corner of each tile


def write_tile_grid(write: GraphWriter, region: str | None, tile: int | None) -> TileGrid:
    """Write the places of the tiles in the file's input. Without `tile`, the region is the only tile."""
    picture_size = write("Shape", PICTURES_INPUT, start=1, end=3)
    region_start, region_size = _region(write, region or WHOLE_PICTURE, picture_size)
    if tile:
        tile_size = write("Min", region_size, tile)
        counts = _tile_counts(write, region_size, tile)
    else:
        tile_size = region_size
        counts = write.constant([1, 1])

    last_starts = write("Sub", region_size, tile_size)
    tops, lefts = (_starts(write, region_start, last_starts, counts, axis) for axis in (0, 1))
    top_of_each = write("Expand", write("Reshape", tops, [-1, 1]), counts)
    left_of_each = write("Expand", lefts, counts)
    corners = write("Concat", write("Reshape", top_of_each, [-1, 1]), write("Reshape", left_of_each, [-1, 1]), axis=1)
    return TileGrid(picture_size, region_size, tile_size, tops, lefts, corners)


def cut_tile(write: GraphWriter, grid: TileGrid, number: str | int) -> str:
    """Return one tile of each picture, in the picture's own pixels."""
    corner = write("Gather", grid.corners, number)
    return write("Slice", PICTURES_INPUT, corner, write("Add", corner, grid.tile_size), [1, 2])


def covered_area(write: GraphWriter, grid: TileGrid) -> str:
    """Return the area that the tiles cover together, in tiles, as `Tiles.area` does."""
    sides = write("Div", write.as_float(grid.region_size), write.as_float(grid.tile_size))
    return write("ReduceProd", sides)


def _region(write: GraphWriter, region: str, picture_size: str) -> tuple[str, str]:
    """Return the top left corner and the size of the region, as `region_box` finds them."""
    left, top, right, bottom = region_edges(region)
    start = _corner(write, [top, left], picture_size)
    end = _corner(write, [bottom, right], picture_size)
    is_outside = write("Or", write("GreaterOrEqual", start, end), write("Greater", end, picture_size))
    # Slice would cut the region down to fit, and the picture would be answered from the wrong part.
    size = _fail_if(write, is_outside, write("Sub", end, start), f"the region {region} does not lie within the picture")
    return start, size


def _corner(write: GraphWriter, edges: list[Edge], picture_size: str) -> str:
    """Return the position of a horizontal and a vertical edge, as `Edge.position` does."""
    percentages = [edge.number if edge.is_percent else 0 for edge in edges]
    pixels = [0 if edge.is_percent else int(edge.number) for edge in edges]
    hundredths = write("Mul", write.as_double(picture_size), write.as_double(percentages))
    positions = write("Div", hundredths, write.as_double(100))
    rounded = write("Floor", write("Add", positions, write.as_double(0.5)))
    return write("Add", write("Cast", rounded, to=TensorProto.INT64), pixels)


def _tile_counts(write: GraphWriter, region_size: str, tile: int) -> str:
    """Return the number of rows and of columns of tiles, as `tiles_along` does."""
    step = longest_step(tile)
    remainders = write("Max", write("Sub", region_size, tile), 0)
    counts = write("Add", write.floor_divide(write("Add", remainders, step - 1), step), 1)
    is_too_many = write("Greater", write("ReduceProd", counts), MAX_TILES)
    problem = f"tiles of {tile} pixels would cut the picture into more than {MAX_TILES:,}"
    return _fail_if(write, is_too_many, counts, problem)


def _starts(write: GraphWriter, region_start: str, last_starts: str, counts: str, axis: int) -> str:
    """Return where each tile begins along one axis of the picture. The tiles are spread evenly over the region."""
    count = write("Gather", counts, axis)
    numerators = write("Mul", write("Range", 0, count, 1), write("Gather", last_starts, axis))
    offsets = write.floor_divide(numerators, write("Max", write("Sub", count, 1), 1))
    return write("Add", offsets, write("Gather", region_start, axis))


def _fail_if(write: GraphWriter, faults: str, pair: str, problem: str) -> str:
    """Return a tensor of two numbers as it is, or make the engine fail if any of `faults` is true.

    ONNX cannot raise an error, but every engine refuses to add a longer list of zeros to two numbers. An engine's error
    gives the name of the node that failed, so that name says what the problem is.
    """
    fault_count = write("ReduceSum", write("Cast", faults, to=TensorProto.INT64))
    zeros = write("Slice", [0, 0, 0], [0], write("Add", fault_count, 2))
    return write("Add", pair, zeros, out=problem)
