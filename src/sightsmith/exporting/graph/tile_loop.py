"""The loop that takes a picture's tiles through the trunk, and the pooling of what they give.

The tiles go through one at a time, so the memory for the network does not grow with the picture. Of each tile, only
its features and a small map for each class are kept. Shapes have the letters of `model/tiled.py`.
"""

from typing import NamedTuple

import numpy as np
import onnx

from sightsmith.exporting.graph.heat import map_shape, stages_with_positions
from sightsmith.exporting.graph.preprocessing import write_resizing
from sightsmith.exporting.graph.tiling import TileGrid, covered_area, cut_tile
from sightsmith.model.engines.graph_writer import GraphWriter, rename_tensor
from sightsmith.model.engines.runtimes import OUTPUT
from sightsmith.model.locating import evidence_direction
from sightsmith.model.onnx_model import BIAS_TENSOR, TILE_FEATURES, WEIGHT_TENSOR
from sightsmith.model.tiled import pool_features, pool_logits
from sightsmith.model.torch_model import Classifier


class ClassMaps(NamedTuple):
    """One stage's class activation maps, for every class and every tile."""

    tensor: str  # N × K × T × rows × columns, until a class or a tile is picked
    rows: int
    columns: int


class TileOutputs(NamedTuple):
    """What the loop gives for all the tiles."""

    features: str  # N×T×D
    directions: str  # K×D, a constant: the direction in feature space that is evidence for each class
    class_maps: list[ClassMaps]  # for each stage that the head reads, except those of only one position


def write_tile_loop(write: GraphWriter, classifier: Classifier, trunk: onnx.GraphProto, grid: TileGrid) -> TileOutputs:
    """Write a Loop whose body cuts out a tile, resizes it and runs the trunk on it."""
    rename_tensor(trunk, OUTPUT, TILE_FEATURES)  # The file's own output of that name has the pooled features.
    feature_maps = list(trunk.output[1:])
    directions = np.stack([evidence_direction(classifier, number) for number in range(len(classifier.classes))])
    stages = stages_with_positions(feature_maps)

    def write_body(number: str) -> list[str]:
        write_resizing(write, cut_tile(write, grid, number), classifier.config.preprocessing)
        write.nodes.extend(trunk.node)
        class_maps = [write("MatMul", feature_map.name, directions[:, channels].T) for feature_map, channels in stages]
        return [write("Identity", TILE_FEATURES), *class_maps]

    tile_count = write("Gather", write("Shape", grid.corners), 0)
    features, *stacked_maps = write.loop(tile_count, write_body, trunk)
    class_maps = []
    for stacked, (feature_map, _) in zip(stacked_maps, stages, strict=True):
        rows, columns, _ = map_shape(feature_map)
        class_maps.append(ClassMaps(write("Transpose", stacked, perm=[1, 4, 0, 2, 3]), rows, columns))
    return TileOutputs(write("Transpose", features, perm=[1, 0, 2]), write.constant(directions), class_maps)


def write_pooling(write: GraphWriter, classifier: Classifier, tiles: TileOutputs, grid: TileGrid) -> str:
    """Write the output "features" and the last linear layer, and return the pictures' pooled logits."""
    config = classifier.config
    write("Identity", pool_features(write, tiles.features, config.feature_is_novelty), out=OUTPUT)

    weight, bias = classifier.linear
    products = write("MatMul", tiles.features, write("Transpose", write.constant(weight, WEIGHT_TENSOR)))
    tile_logits = write("Add", products, write.constant(bias, BIAS_TENSOR))
    return pool_logits(write, tile_logits, covered_area(write, grid), config.pooling, config.task)
