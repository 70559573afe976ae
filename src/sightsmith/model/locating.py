"""Finding a tiled model's `box`: the place in a large picture where the evidence is strongest.

The strongest tile is known from its features. It goes through the network once more for its heat map, and the box is
put around the hottest point of that.
"""

import numpy as np

from sightsmith.images.region import PixelBox
from sightsmith.images.tiles import Tiles
from sightsmith.model.heat import Explainable, class_activation_maps, enlarge_and_add, good_classes, heat_direction
from sightsmith.model.novelty import one_thread
from sightsmith.model.tiled import TileFeatures, box_around
from sightsmith.support.quantities import Size


def locatable_classes(model: Explainable) -> np.ndarray:
    """Mark the classes whose evidence has a place. That of a good part has none, since it is a defect's absence."""
    is_good = good_classes(model)
    return np.ones_like(is_good) if is_good.all() else ~is_good


def located_class(model: Explainable, outputs: np.ndarray) -> int:
    """Return the class that the box is for: the likeliest one, or for a good part its likeliest defect."""
    return int(np.where(locatable_classes(model), outputs, -np.inf).argmax())


def evidence_direction(model: Explainable, class_number: int, weight: np.ndarray | None = None) -> np.ndarray:
    """Return the direction in feature space that the box follows. A bank of patches has its one feature, the score."""
    if model.config.feature_is_novelty:
        return np.ones(1, np.float32)
    return heat_direction(model, class_number, weight)


def find_box(model: Explainable, tiles: Tiles, features: TileFeatures, class_number: int) -> PixelBox:
    """Return the box around the strongest evidence for a class."""
    direction = evidence_direction(model, class_number)
    strongest = int(np.einsum("td,d", features.rows, direction).argmax())
    maps = class_activation_maps(model.feature_maps(tiles.pixels[strongest]), direction)
    return box_in_tile(tiles.boxes[strongest], maps, model.config.preprocessing.size)


def box_in_tile(tile: PixelBox, maps: list[np.ndarray], input_size: Size) -> PixelBox:
    """Return the box around the hottest point of a tile's class activation maps. With none, it is the whole tile."""
    if not maps:
        return tile

    height, width = input_size
    with one_thread():
        heat = enlarge_and_add(maps, height, width)
    row, column = divmod(int(heat.argmax()), width)
    return box_around(tile, (column + 0.5) / width, (row + 0.5) / height)
