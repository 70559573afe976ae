"""The heat map of a picture that is seen in tiles.

Each tile's raw evidence is placed on one canvas, and that is scaled once for the whole picture. Were each tile scaled
by itself, each would have a hot spot.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sightsmith.images.region import PixelBox
from sightsmith.model.canvas import Canvas
from sightsmith.model.config import ModelConfig
from sightsmith.model.heat import PEAK_SHARE, enlarge_and_add, heat_by_limit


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

    evidence = canvas.place((_evidence_map(tile, height, width) for tile in tiles), boxes)
    usual = float(np.mean([tile.strength for tile in tiles]))
    peak = max(usual, float(evidence.max()))
    floor = usual + PEAK_SHARE * (peak - usual)
    return ((evidence - floor) / max(peak - floor, 1e-12)).clip(0, 1)


def _evidence_map(tile: TileEvidence, height: int, width: int) -> np.ndarray:
    """Return a map whose mean is the tile's strength, so that evidence without a position, as a class token's, counts.

    Without feature maps the tile is even, since covering its parts in turn would take 98 passes for each tile.
    """
    if not tile.maps:
        return np.full((1, 1), tile.strength)
    values = enlarge_and_add(tile.maps, height, width)
    return values - values.mean() + tile.strength
