"""Showing where in a whole picture a model's evidence lies, for `explain`, notebooks, the report and the server.

There are two steps, since the class to explain often follows from the answer. `examine` decodes the picture, once, and
what it returns has the `features` that give the answer. That is then asked for the `evidence` for a class.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from PIL import Image

from sightsmith.images.decoding import PictureSource, decoded_whole
from sightsmith.images.preprocessing import Box, Preprocessing
from sightsmith.images.region import PixelBox, region_box
from sightsmith.model.canvas import Canvas, outline, scaled_size
from sightsmith.model.engines.runtimes import cpu_batch_size
from sightsmith.model.heat import Explainable, Scheduler, class_activation_maps, draw_heat, picture_heat_map
from sightsmith.model.locating import box_in_tile, evidence_direction
from sightsmith.model.novelty import one_thread
from sightsmith.model.tile_heat import TileEvidence, tiled_heat_map
from sightsmith.model.tiled import BOX_DIVISOR, Features, TileFeatures, tile_batches

CLOSE_UP_SIDE = 384
_MIN_OUTLINED_SIDE = 256  # A smaller picture is enlarged first, or the outlines would hide it.
_BOX_COLOUR = "cyan"  # No heat has this colour.
# With up to this many classes, the tiles' one pass keeps the maps of all. More would not fit in the memory.
_MAX_KEPT_CLASSES = 16


@dataclass(frozen=True)
class Evidence:
    """Where the evidence for one class lies in one picture."""

    picture: Image.Image  # the whole picture, shrunk
    heat: np.ndarray  # from 0 to 1, for each of those pixels
    seen: Box  # the part that the network saw, in shares of the picture's sides
    canvas: Canvas | None = None  # A model with a region or tiles has one.
    box: PixelBox | None = None  # A tiled model has one, in the pixels of the picture at its full size.
    close_up: Image.Image | None = None  # the place of the box, or without tiles the region with its heat

    def draw_picture(self, max_side: int) -> Image.Image:
        """Return the picture with any region and box outlined."""
        return self._outlined(self.picture, max_side)

    def draw_heat(self, max_side: int) -> Image.Image:
        """Return the heat laid over the picture, with any region and box outlined."""
        return self._outlined(draw_heat(self.picture, self.heat), max_side)

    def _outlined(self, picture: Image.Image, max_side: int) -> Image.Image:
        """Outline a copy of at most this size, since shrinking it afterwards would blur the lines."""
        if self.canvas is None:
            return picture
        side = min(max_side, max(_MIN_OUTLINED_SIDE, *picture.size))
        picture = picture.resize(scaled_size(*picture.size, side))
        if self.seen != (0, 0, 1, 1):
            outline(picture, self.seen, "white", 1)
        if self.box:
            outline(picture, self.canvas.shares(self.box), _BOX_COLOUR, 2)
        return picture


class ExaminedPicture(ABC):
    """A decoded picture, of which a model can give both its answer and its evidence."""

    @property
    @abstractmethod
    def features(self) -> Features:
        """What the network gives for the picture."""

    @abstractmethod
    def evidence(self, class_number: int) -> Evidence:
        """Return where the evidence for a class lies."""


def examine(
    model: Explainable,
    source: PictureSource,
    max_pixels: int,
    *,
    with_close_up: bool = True,
    weight: np.ndarray | None = None,
    schedule: Scheduler = operator.call,
) -> ExaminedPicture:
    """Decode a picture for a model, or raise `UnreadablePicture`.

    For a tiled model's close-up, the region stays in memory at up to its full size. `weight` and `schedule` are as
    `heat_map` takes them.
    """
    preprocessing = model.config.preprocessing
    if not preprocessing.is_framed:
        return _WholePicture(model, preprocessing.read(source, max_pixels), weight, schedule)

    # The network runs only after this block, which holds memory that other pictures may be waiting for.
    with decoded_whole(source, max_pixels, preprocessing.levels) as picture:
        if preprocessing.tile is None:
            return _PictureWithRegion(model, picture, weight, schedule)
        return _TiledPicture(model, picture, weight, schedule, with_close_up)


class _WholePicture(ExaminedPicture):
    """A picture that the network sees at once. It comes from `Preprocessing.read`."""

    def __init__(
        self, model: Explainable, picture: Image.Image, weight: np.ndarray | None, schedule: Scheduler
    ) -> None:
        self.model = model
        self.picture = picture
        self.weight = weight
        self.schedule = schedule

    @cached_property
    def features(self) -> np.ndarray:
        pixels = self.model.config.preprocessing.pixels(self.picture)
        return self.schedule(partial(self.model.engine, np.stack([pixels])))[0]

    def evidence(self, class_number: int) -> Evidence:
        heat = picture_heat_map(self.model, self.picture, class_number, self.schedule, self.weight)
        view_box = self.model.config.preprocessing.view_box(self.picture)
        return Evidence(self.picture, heat, Canvas(*self.picture.size).shares(view_box))


class _PictureWithRegion(ExaminedPicture):
    """A picture whose region the network sees at once."""

    def __init__(
        self, model: Explainable, picture: Image.Image, weight: np.ndarray | None, schedule: Scheduler
    ) -> None:
        self.preprocessing = model.config.preprocessing
        self.region = region_box(self.preprocessing.region, *picture.size)
        self.canvas = Canvas(*picture.size)
        self.small_picture = self.canvas.shrink(picture)

        part = picture.crop(self.region)
        part.info = {}  # It is upright already, and must not be turned again.
        self.part = _WholePicture(model, replace(self.preprocessing, region=None).read(part), weight, schedule)

    @property
    def features(self) -> np.ndarray:
        return self.part.features

    def evidence(self, class_number: int) -> Evidence:
        part = self.part.evidence(class_number)
        part_heat = _without_padding(part.heat, self.region, self.preprocessing)
        heat = self.canvas.place([part_heat], [self.region]).clip(0)
        close_up = draw_heat(part.picture, part.heat)
        return Evidence(self.small_picture, heat, self._seen(part), self.canvas, close_up=close_up)

    def _seen(self, part: Evidence) -> Box:
        """Return the region, less what a crop cuts off it, in shares of the whole picture."""
        left, top, right, bottom = self.canvas.shares(self.region)
        if self.preprocessing.fit == "pad":
            return left, top, right, bottom
        x_start, y_start, x_end, y_end = np.clip(part.seen, 0, 1).tolist()
        width = right - left
        height = bottom - top
        return left + x_start * width, top + y_start * height, left + x_end * width, top + y_end * height


def _without_padding(heat: np.ndarray, region: PixelBox, preprocessing: Preprocessing) -> np.ndarray:
    """Return the heat of a region itself, from that of the region as `Preprocessing.read` gave it."""
    if preprocessing.fit != "pad":
        return heat
    left, top, right, bottom = region
    outer_height, outer_width = preprocessing.outer_size
    scale = min(outer_width / (right - left), outer_height / (bottom - top))
    width = max(1, round((right - left) * scale))
    height = max(1, round((bottom - top) * scale))
    x = (heat.shape[1] - width) // 2
    y = (heat.shape[0] - height) // 2
    return np.asarray(Image.fromarray(heat).crop((x, y, x + width, y + height)))


class _TiledPicture(ExaminedPicture):
    """A picture in tiles, each of which gives its features and its maps in one pass of the network."""

    def __init__(
        self,
        model: Explainable,
        picture: Image.Image,
        weight: np.ndarray | None,
        schedule: Scheduler,
        with_close_up: bool,
    ) -> None:
        preprocessing = model.config.preprocessing
        assert preprocessing.tile
        self.model = model
        self.weight = weight
        self.schedule = schedule
        self.tiles = preprocessing.cut_tiles(picture)
        self.region = region_box(preprocessing.region, *picture.size)
        self.canvas = Canvas(*picture.size)
        self.small_picture = self.canvas.shrink(picture)

        # The box is not known yet, so all of the region is kept, as finely as a close-up can show it.
        reduction = max(1, preprocessing.tile // BOX_DIVISOR // CLOSE_UP_SIDE)
        self._detail = picture.reduce(reduction, self.region) if with_close_up else None
        self._by_class: dict[int, list[TileEvidence]] = {}

    @cached_property
    def features(self) -> TileFeatures:
        class_count = len(self.model.classes)
        return self._run_tiles(range(class_count) if class_count <= _MAX_KEPT_CLASSES else [])

    def evidence(self, class_number: int) -> Evidence:
        if class_number not in self._by_class:
            self._run_tiles([class_number])
        tiles = self._by_class[class_number]
        config = self.model.config
        with one_thread():
            heat = tiled_heat_map(config, self.canvas, self.tiles.boxes, tiles)

        strongest = int(np.argmax([tile.strength for tile in tiles]))
        box = box_in_tile(self.tiles.boxes[strongest], tiles[strongest].maps, config.preprocessing.size)
        seen = self.canvas.shares(self.region)
        return Evidence(self.small_picture, heat, seen, self.canvas, box, self._close_up(box))

    def _run_tiles(self, class_numbers: Sequence[int]) -> TileFeatures:
        """Return the tiles' features, and keep their evidence for these classes."""
        directions = {number: evidence_direction(self.model, number, self.weight) for number in class_numbers}
        self._by_class = {number: [] for number in class_numbers}
        rows = []
        for batch in tile_batches(self.tiles, cpu_batch_size(self.model.config.preprocessing.size)):
            features, stages = self.schedule(partial(self.model.features_and_maps, batch))
            rows.append(features)
            for row, *feature_maps in zip(features, *stages, strict=True):
                for number, direction in directions.items():
                    maps = class_activation_maps(feature_maps, direction)
                    self._by_class[number].append(TileEvidence(float(np.einsum("d,d", row, direction)), maps))
        return TileFeatures(np.vstack(rows), self.tiles.area)

    def _close_up(self, box: PixelBox) -> Image.Image | None:
        """Return the place of a box, at the size of a close-up."""
        if self._detail is None:
            return None
        region_left, region_top, region_right, region_bottom = self.region
        left, top, right, bottom = box
        place = (
            (left - region_left) * self._detail.width / (region_right - region_left),
            (top - region_top) * self._detail.height / (region_bottom - region_top),
            (right - region_left) * self._detail.width / (region_right - region_left),
            (bottom - region_top) * self._detail.height / (region_bottom - region_top),
        )
        return self._detail.resize(scaled_size(right - left, bottom - top, CLOSE_UP_SIDE), box=place)
