"""The nodes that put the heat of a picture's tiles, or of its region, on one small canvas of the whole picture.

They follow `model/canvas.py`, but interpolate between the cells of a map.
"""

import numpy as np

from sightsmith.exporting.graph.preprocessing import View
from sightsmith.exporting.graph.tiling import TileGrid
from sightsmith.model.canvas import HEAT_SIDE
from sightsmith.model.engines.graph_writer import GraphWriter
from sightsmith.support.quantities import Size


def place_tiles(write: GraphWriter, cells: str, cell_counts: Size, grid: TileGrid) -> str:
    """Return an N×h×w canvas for the tiles' N × T × rows × columns.

    Where tiles overlap, the hotter one counts. What no tile covers is 0, and so is what is negative.
    """
    rows, columns = cell_counts
    down = _stretching_matrices(write, _shares_of_tiles(write, grid, 0), rows)
    across = _stretching_matrices(write, _shares_of_tiles(write, grid, 1), columns)

    # The R×C tiles are joined first across and then down, which takes far less memory than a canvas for each tile.
    shape = write("Concat", [0], write("Shape", grid.tops), write("Shape", grid.lefts), cell_counts, axis=0)
    wide_tiles = write("MatMul", write("Reshape", cells, shape), across)  # N × R × C × rows × w
    strips = write("Transpose", write("ReduceMax", wide_tiles, [2], keepdims=0), perm=[0, 1, 3, 2])
    canvas = write("ReduceMax", write("MatMul", strips, down), [1], keepdims=0)  # N × w × h
    return write("Transpose", write("Relu", canvas), perm=[0, 2, 1])


def place_region(write: GraphWriter, heat: str, input_size: Size, grid: TileGrid, view: View) -> str:
    """Return an N×h×w canvas for the heat at the network's input size. What the network has not seen is 0."""
    matrices = []
    for axis, side in enumerate(input_size):
        shares_of_region = _shares_of_tiles(write, grid, axis)
        resized_side = write.as_float(write("Gather", view.resized_size, axis))
        view_start = write.as_float(write("Gather", view.start, axis))
        shares_of_view = write(
            "Div", write("Sub", write("Mul", shares_of_region, resized_side), view_start), float(side)
        )
        matrix = _stretching_matrices(write, shares_of_view, side)
        matrices.append(write("Mul", matrix, _is_inside(write, shares_of_region)))
    down, across = matrices
    return write("MatMul", write("Transpose", down, perm=[0, 2, 1]), write("MatMul", heat, across))


def _shares_of_tiles(write: GraphWriter, grid: TileGrid, axis: int) -> str:
    """Return where the centres of the canvas's pixels lie in each tile along an axis, as tiles × 1 × pixels.

    A tile begins at 0 and ends at 1.
    """
    longer_side = write("ReduceMax", grid.picture_size, keepdims=0)
    picture_side = write("Gather", grid.picture_size, axis)
    scaled_side = write("Mul", picture_side, write("Min", longer_side, HEAT_SIDE))
    canvas_side = write("Max", write.floor_divide(scaled_side, longer_side), 1)

    centres = write("Add", write.as_float(write("Range", 0, canvas_side, 1)), 0.5)
    centres = write("Div", write("Mul", centres, write.as_float(picture_side)), write.as_float(canvas_side))
    starts = write("Reshape", (grid.tops, grid.lefts)[axis], [-1, 1, 1])
    tile_side = write("Gather", grid.tile_size, axis)
    return write("Div", write("Sub", centres, write.as_float(starts)), write.as_float(tile_side))


def _stretching_matrices(write: GraphWriter, shares: str, cell_count: int) -> str:
    """Return tiles × cells × pixels weights that interpolate each tile's cells at these shares of its side."""
    positions = write("Sub", write("Mul", shares, float(cell_count)), 0.5)
    positions = write("Clip", positions, 0.0, cell_count - 1.0)
    distances = write("Abs", write("Sub", positions, np.arange(cell_count, dtype=np.float32)[:, None]))
    return write("Mul", write("Relu", write("Sub", 1.0, distances)), _is_inside(write, shares))


def _is_inside(write: GraphWriter, shares: str) -> str:
    """Return 1 for each share of a side that lies within that side, and 0 for the others."""
    return write.as_float(write("And", write("GreaterOrEqual", shares, 0.0), write("Less", shares, 1.0)))
