"""How a model answers for a picture that it sees in tiles.

The network gives each tile a row of features, and the last layer gives each row its logits. The picture's logits are
those of its tiles, pooled in one of three ways:

    strongest   each class takes its highest tile, as for a defect that may be anywhere
    mean        the tiles are averaged, as for a texture
    sum         the tiles' values are added up, as for a count

The rules that take `operate` run in NumPy and are also written into an exported file. In their shapes, N counts the
pictures, T a picture's tiles, D the features and K the classes.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sightsmith.images.region import PixelBox
from sightsmith.images.tiles import Tiles
from sightsmith.model.engines.runtimes import Engine
from sightsmith.tasks.operators import Operate, in_numpy
from sightsmith.tasks.task import Task

TilePooling = Literal["strongest", "mean", "sum"]

MAX_TILING_THREADS = 4  # Each thread holds all the tiles of a picture, so more would only take memory.
BOX_DIVISOR = 2  # The sides of the box around the strongest evidence are those of a tile, divided by this.


@dataclass(frozen=True)
class TileFeatures:
    """The features of one picture's tiles."""

    rows: np.ndarray  # T×D
    area: float  # as `Tiles.area` gives it

    @classmethod
    def compute(cls, engine: Engine, tiles: Tiles, batch_size: int) -> "TileFeatures":
        """Run a picture's tiles through an engine."""
        return cls(np.vstack([engine(batch) for batch in tile_batches(tiles, batch_size)]), tiles.area)

    @classmethod
    def from_bytes(cls, content: bytes, width: int) -> "TileFeatures":
        """Return the features that `tobytes` has written, each row of which has `width` numbers."""
        numbers = np.frombuffer(content, np.float32)
        return cls(numbers[1:].reshape(-1, width), float(numbers[0]))

    def tobytes(self) -> bytes:
        return np.float32(self.area).tobytes() + self.rows.tobytes()

    def pooled(self, feature_is_novelty: bool = False) -> np.ndarray:
        """Return one row of features for the whole picture."""
        return pool_features(in_numpy, self.rows[None], feature_is_novelty)[0]


Features = np.ndarray | TileFeatures  # what the network gives for one picture: one row, or those of its tiles


def tile_batches(tiles: Tiles, batch_size: int) -> list[np.ndarray]:
    """Divide a picture's tiles into batches of at most this size."""
    return np.array_split(tiles.pixels, math.ceil(len(tiles.pixels) / batch_size))


def pool_features(operate: Operate, features: Any, feature_is_novelty: bool) -> Any:
    """Return N×D features for the N×T×D of the tiles: their mean, or for an anomaly score the strangest tile's."""
    return operate("ReduceMax" if feature_is_novelty else "ReduceMean", features, [1], keepdims=0)


def pool_logits(operate: Operate, logits: Any, area: Any, pooling: TilePooling, task: Task) -> Any:
    """Return N×K logits for the N×T×K of the tiles."""
    if pooling == "strongest":
        return operate("ReduceMax", logits, [1], keepdims=0)
    means = operate("ReduceMean", logits, [1], keepdims=0)
    if pooling == "mean":
        return means

    # A plain sum would count twice what lies where two tiles overlap, so the mean is multiplied by the area instead.
    zero = task.deciding.logit_of_zero
    return operate("Add", operate("Mul", operate("Sub", means, zero), area), zero)


def box_around(tile: PixelBox, x_share: float, y_share: float) -> PixelBox:
    """Return the box around a point of a tile, moved as far as keeps it within the tile.

    The point is given as shares of the tile's width and height.
    """
    tile_left, tile_top, tile_right, tile_bottom = tile
    left, right = _span_around(tile_left, tile_right, x_share)
    top, bottom = _span_around(tile_top, tile_bottom, y_share)
    return left, top, right, bottom


def _span_around(tile_start: int, tile_end: int, share: float) -> tuple[int, int]:
    """Return the start and the end of the box along one side."""
    tile_length = tile_end - tile_start
    length = max(1, tile_length // BOX_DIVISOR)
    offset = math.floor(share * tile_length - length / 2)
    start = tile_start + min(max(0, offset), tile_length - length)
    return start, start + length
