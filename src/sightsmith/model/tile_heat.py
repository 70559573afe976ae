"""The heat map of a picture that is seen in tiles.

The tiles' maps are placed on one canvas, on one scale for the whole picture. A bank of patches has that in its limit.
Any other map has a hot spot in every tile, so it is weighted by how strong its tile is beside the others. The hottest
point is then in the picture's box.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sightsmith.images.region import PixelBox
from sightsmith.model.canvas import Canvas
from sightsmith.model.config import ModelConfig
from sightsmith.model.heat import PEAK_SHARE, enlarge_and_add, heat_by_limit
from sightsmith.model.tiled import TilePooling


class TileEvidence(NamedTuple):
    """The evidence for one class in one tile."""

    strength: float  # that of the tile as a whole
    maps: list[np.ndarray]  # as `class_activation_maps` gives them, so there may be none


def tiled_heat_map(
    config: ModelConfig, canvas: Canvas, boxes: Sequence[PixelBox], tiles: Sequence[TileEvidence]
) -> np.ndarray:
    """Return the heat, from 0 to 1, at each pixel of the canvas. What no tile covers gets none."""
    height, width = config.preprocessing.size
    limit = config.calibration.novelty_limit
    if config.feature_is_novelty and limit and tiles[0].maps:
        greatest = max(tile.maps[0].max() for tile in tiles)
        heats = (heat_by_limit(tile.maps[0], greatest, limit, height, width) for tile in tiles)
        return canvas.place(heats, boxes).clip(0)

    weights = _tile_weights(np.array([tile.strength for tile in tiles]), config.pooling)
    heats = (weight * _heat_within(tile, height, width) for weight, tile in zip(weights, tiles, strict=True))
    return canvas.place(heats, boxes).clip(0)


def _tile_weights(strengths: np.ndarray, pooling: TilePooling) -> np.ndarray:
    """Return 1 for the strongest tile, and 0 for those that do not stand out. In a count, all but the weakest do."""
    peak = strengths.max()
    usual = strengths.mean()
    floor = strengths.min() if pooling == "sum" else usual + PEAK_SHARE * (peak - usual)
    return (1 - (peak - strengths) / max(peak - floor, 1e-12)).clip(0)


def _heat_within(tile: TileEvidence, height: int, width: int) -> np.ndarray:
    """Return what stands out within a tile, from 0 to 1.

    Without feature maps the tile is even, since covering its parts in turn would take 98 passes for each tile.
    """
    if not tile.maps:
        return np.ones((1, 1))
    values = enlarge_and_add(tile.maps, height, width)
    above_mean = (values - values.mean()).clip(0)
    return above_mean / max(above_mean.max(), 1e-12)
