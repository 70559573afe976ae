"""The nodes that say where a tiled model's evidence lies: its `box`, as `model/locating.py` finds it, and its heat."""

import numpy as np
from onnx import TensorProto

from sightsmith.exporting.graph.canvas import place_tiles
from sightsmith.exporting.graph.heat import enlarge, heat_of_distances, scale_by_peak
from sightsmith.exporting.graph.tile_loop import ClassMaps, TileOutputs
from sightsmith.exporting.graph.tiling import TileGrid
from sightsmith.model.engines.graph_writer import MIN_DIVISOR, GraphWriter
from sightsmith.model.heat import PEAK_SHARE
from sightsmith.model.locating import locatable_classes
from sightsmith.model.tiled import BOX_DIVISOR, TilePooling
from sightsmith.model.torch_model import Classifier
from sightsmith.support.quantities import Size

_CELLS_OF_ALL_TILES = [1, 2, 3]  # These are the axes of N × T × rows × columns that make up one picture.


def write_box_and_heat(write: GraphWriter, classifier: Classifier, tiles: TileOutputs, grid: TileGrid) -> None:
    """Write the outputs "box" and "heat", which are for the same class. Without feature maps, the box is a tile."""
    classes = _located_classes(write, classifier)
    directions = write("Gather", tiles.directions, classes)  # N×1×D
    strengths = write("ReduceSum", write("Mul", tiles.features, directions), [2], keepdims=0)  # N×T
    maps = _pick(write, tiles.class_maps, classes)
    write("Identity", _whole_heat(write, classifier, strengths, maps, grid), out="heat")

    strongest = write("ArgMax", strengths, axis=1)
    start = write("GatherND", grid.corners, strongest)
    size = grid.tile_size
    if maps:
        input_size = classifier.config.preprocessing.size
        offset, size = _box_in_tile(write, _pick(write, maps, strongest), input_size, grid.tile_size)
        start = write("Add", start, offset)
    corners = write("Concat", start, write("Add", start, size), axis=1)
    write("Gather", corners, [1, 0, 3, 2], axis=1, out="box")  # A box has its left edge before its top.


def _located_classes(write: GraphWriter, classifier: Classifier) -> str:
    """Return, as N×1, the class that each picture's box is for, as `located_class` chooses it."""
    candidates = np.flatnonzero(locatable_classes(classifier))
    outputs = write("Gather", classifier.task.deciding.output_name, candidates, axis=1)
    return write("Gather", candidates, write("ArgMax", write.as_float(outputs), axis=1))


def _pick(write: GraphWriter, maps: list[ClassMaps], numbers: str) -> list[ClassMaps]:
    """Return each stage's maps without their second axis, along which each picture's number, of N×1, picks one."""
    return [stage._replace(tensor=write("GatherND", stage.tensor, numbers, batch_dims=1)) for stage in maps]


def _enlarge_and_add(write: GraphWriter, maps: list[ClassMaps], size: Size) -> str:
    """Return the sum of the stages' maps, each blurred and enlarged to this size."""
    return write("Sum", *(enlarge(write, stage.tensor, (stage.rows, stage.columns), size) for stage in maps))


def _box_in_tile(write: GraphWriter, maps: list[ClassMaps], input_size: Size, tile_size: str) -> tuple[str, str]:
    """Return the box around the hottest point, as `box_around` does: its N×2 corners in the tile, and its size."""
    heat = _enlarge_and_add(write, maps, input_size)
    hottest = write("ArgMax", write("Flatten", heat), axis=1)
    _, width = input_size
    point = write("Concat", write.floor_divide(hottest, width), write("Mod", hottest, width), axis=1)
    shares = write("Div", write("Add", write.as_double(point), write.as_double(0.5)), write.as_double(input_size))

    box_size = write("Max", write.floor_divide(tile_size, BOX_DIVISOR), 1)
    centre = write("Mul", shares, write.as_double(tile_size))
    half_size = write("Mul", write.as_double(box_size), write.as_double(0.5))
    offset = write("Cast", write("Floor", write("Sub", centre, half_size)), to=TensorProto.INT64)
    return write("Min", write("Max", offset, 0), write("Sub", tile_size, box_size)), box_size


def _whole_heat(
    write: GraphWriter, classifier: Classifier, strengths: str, maps: list[ClassMaps], grid: TileGrid
) -> str:
    """Return the heat of the whole picture, as `model/tile_heat.py` does."""
    config = classifier.config
    cell_counts = max((stage.rows for stage in maps), default=1), max((stage.columns for stage in maps), default=1)
    limit = config.calibration.novelty_limit
    if config.feature_is_novelty and maps and limit:
        cells = heat_of_distances(write, maps[0].tensor, limit, _CELLS_OF_ALL_TILES)
        return place_tiles(write, cells, cell_counts, grid)

    cells = write("Unsqueeze", _tile_weights(write, strengths, config.pooling), [2, 3])
    if maps:
        values = _enlarge_and_add(write, maps, cell_counts)
        deviations = write("Sub", values, write("ReduceMean", values, [2, 3]))
        peaks = write("Max", write("ReduceMax", deviations, [2, 3]), MIN_DIVISOR)
        cells = write("Mul", cells, write("Div", deviations, peaks))
    # Interpolation lowers the peak a little, so it is brought back to 1.
    return scale_by_peak(write, place_tiles(write, cells, cell_counts, grid))


def _tile_weights(write: GraphWriter, strengths: str, pooling: TilePooling) -> str:
    """Return 1 for the strongest tile, and 0 for those that do not stand out. In a count, all but the weakest do."""
    shortfalls = write("Sub", write("ReduceMax", strengths, [1]), strengths)
    if pooling == "sum":
        cold_shortfall = write("ReduceMax", shortfalls, [1])
    else:
        cold_shortfall = write("Mul", write("ReduceMean", shortfalls, [1]), 1 - PEAK_SHARE)
    return write("Relu", write("Sub", 1.0, write("Div", shortfalls, write("Max", cold_shortfall, MIN_DIVISOR))))
