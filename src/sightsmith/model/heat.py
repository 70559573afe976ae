"""Heat maps, which show where in a picture the evidence for a class lies.

A model whose features have positions gets a class activation map, which takes one pass of the network. Any other
model gets an occlusion map, for which parts of the picture are covered in turn. Both show what stands out within one
picture, so each has a hottest spot. A bank of patches has a limit, by which its heat is scaled, so a good part is cold.

These are the maps of one input of the network. `evidence.py` shows them on the whole picture.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.runtimes import Engine
from sightsmith.support.parallel import batched
from sightsmith.tasks.line import names_ordinary_pictures
from sightsmith.tasks.parts.pools import Pool

_WINDOWS = 7  # An occlusion map has this many windows along each side.
# A patch has no heat unless its distance from the bank is over these shares of the limit for novelty, and of the
# picture's greatest distance. A gross defect lifts every patch over the limit, and the second keeps it from flooding.
COLD_SHARE = 0.9
PEAK_SHARE = 0.4
_MIN_DRAWN_SIDE = 256
_COLOURS = np.array([(60, 20, 160), (170, 20, 170), (255, 40, 50), (255, 150, 0), (255, 255, 60)])  # Violet to yellow.

# A function that makes one short call of the model. The server passes one that lets predictions run in between.
Scheduler = Callable[[Callable[[], Any]], Any]


class Explainable(Protocol):
    """What a heat map needs of a model. `single_model.Model` has it all."""

    config: ModelConfig
    engine: Engine

    @property
    def linear(self) -> tuple[np.ndarray, np.ndarray]: ...

    @property
    def classes(self) -> list[str]: ...

    @property
    def defects(self) -> Pool | None: ...

    def feature_maps(self, pixels: np.ndarray) -> list[np.ndarray]: ...

    def features_and_maps(self, pixels: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]: ...


class HeatBaselines(NamedTuple):
    """What a heat map subtracts from a class's row of the last layer's weight. Many classes share one baseline."""

    rows: np.ndarray
    row_by_class: np.ndarray


def heat_map(
    model: Explainable,
    pixels: np.ndarray,
    class_number: int,
    weight: np.ndarray | None = None,
    schedule: Scheduler = operator.call,
) -> np.ndarray:
    """Return the heat, from 0 to 1, at each of the network's input pixels.

    `weight` replaces that of the model's last layer, to explain an answer that another head gave.
    """
    height, width, _ = pixels.shape
    feature_maps = schedule(partial(model.feature_maps, pixels))
    limit = model.config.calibration.novelty_limit
    if model.config.feature_is_novelty and feature_maps and limit:
        distances = feature_maps[0][:, :, 0]
        return heat_by_limit(distances, distances.max(), limit, height, width)

    direction = heat_direction(model, class_number, weight)
    maps = class_activation_maps(feature_maps, direction)
    if not maps:
        maps = [_occlusion_map(model, pixels, direction, schedule)]

    heat = enlarge_and_add(maps, height, width)
    above_median = (heat - np.median(heat)).clip(0)
    return (above_median / max(above_median.max(), 1e-12)).astype(np.float32)


def heat_direction(model: Explainable, class_number: int, weight: np.ndarray | None = None) -> np.ndarray:
    """Return the direction in feature space that is evidence for a class. `weight` replaces the model's own."""
    if weight is None:
        weight, _ = model.linear
    baselines = heat_baselines(model, weight)
    return weight[class_number] - baselines.rows[baselines.row_by_class[class_number]]


def good_classes(model: Explainable) -> np.ndarray:
    """Mark the classes of good parts: those that `--catch` does not name, or else those with a name such as "good"."""
    if model.defects:
        defect_classes = set(model.defects.members(model.classes))
        return np.array([name not in defect_classes for name in model.classes])
    return np.array([names_ordinary_pictures(name) for name in model.classes])


def heat_baselines(model: Explainable, weight: np.ndarray) -> HeatBaselines:
    """Return what each class's evidence is set against: the good parts for a defect, and else the task's baseline."""
    deciding = model.config.task.deciding
    is_good = good_classes(model)
    baseline = deciding.heat_baseline(weight)
    if not is_good.any():
        return HeatBaselines(baseline[None], np.zeros(len(weight), np.int64))
    rows = np.stack([baseline, deciding.defect_heat_baseline(weight, is_good)])
    return HeatBaselines(rows, (~is_good).astype(np.int64))


def enlarge_and_add(maps: list[np.ndarray], height: int, width: int) -> np.ndarray:
    """Return the sum of maps of any sizes, each blurred and enlarged to this size."""
    enlarged = [
        upsampling_matrix(len(cells), height) @ cells @ upsampling_matrix(len(cells.T), width).T for cells in maps
    ]
    return np.sum(enlarged, 0)


def heat_by_limit(distances: np.ndarray, greatest: float, limit: float, height: int, width: int) -> np.ndarray:
    """Return the heat for the patches' distances from the bank, whose peak is 0.19 at the limit and 0.8 at twice that.

    It never reaches 1, so the worst patch stays the hottest. It is not blurred, which would cool a small defect.
    `greatest` is the greatest distance in the whole picture, of which these patches may be one tile.
    """
    floor = max(COLD_SHARE * limit, PEAK_SHARE * greatest)
    ratios = (distances / floor).clip(1)
    cells = 1 - 1 / ratios**2
    rows, columns = cells.shape
    return (interpolation_matrix(rows, height) @ cells @ interpolation_matrix(columns, width).T).astype(np.float32)


def picture_heat_map(
    model: Explainable,
    picture: Image.Image,
    class_number: int,
    schedule: Scheduler = operator.call,
    weight: np.ndarray | None = None,
) -> np.ndarray:
    """Return the heat at each pixel of a picture from `Preprocessing.read`. What a crop leaves out gets none."""
    preprocessing = model.config.preprocessing
    heat = Image.fromarray(heat_map(model, preprocessing.pixels(picture), class_number, weight, schedule))
    left, top, right, bottom = map(round, preprocessing.view_box(picture))
    region_size = max(1, right - left), max(1, bottom - top)
    whole = Image.new("F", picture.size)
    whole.paste(heat.resize(region_size, Image.Resampling.BILINEAR), (left, top))
    return np.array(whole)


def upsampling_matrix(cells: int, side: int) -> np.ndarray:
    """Return the side×cells matrix that enlarges one axis of a map by linear interpolation.

    It also blurs a fine map, whose single positions would otherwise outweigh whole regions of a coarse one.
    """
    positions = np.arange(cells)
    is_near = np.abs(positions[:, None] - positions) <= cells // (2 * _WINDOWS)
    blur = is_near / is_near.sum(1, keepdims=True)
    return interpolation_matrix(cells, side) @ blur


def interpolation_matrix(cells: int, side: int) -> np.ndarray:
    """Return the side×cells matrix that enlarges one axis of a map by linear interpolation alone."""
    pixel_centres = ((np.arange(side) + 0.5) * cells / side - 0.5).clip(0, cells - 1)
    return (1 - np.abs(pixel_centres[:, None] - np.arange(cells))).clip(0)


def class_activation_maps(feature_maps: list[np.ndarray], direction: np.ndarray) -> list[np.ndarray]:
    """Return a map for each stage that the head reads, except those of one position, such as a class token."""
    maps = []
    start = 0
    for features in feature_maps:
        height, width, channels = features.shape
        if (height, width) != (1, 1):
            maps.append(np.einsum("hwc,c", features, direction[start : start + channels]))
        start += channels
    return maps


def _occlusion_map(model: Explainable, pixels: np.ndarray, direction: np.ndarray, schedule: Scheduler) -> np.ndarray:
    """Return for each window the evidence with only that window showing, less the evidence with only it covered.

    Covering alone would miss evidence that is repeated outside the window.
    """
    pairs = batched(_occluded_views(pixels), 2)
    features = np.vstack([schedule(partial(model.engine, np.stack(pair))) for pair in pairs])
    evidence = (features @ direction).reshape(_WINDOWS, _WINDOWS, 2)
    return evidence[:, :, 0] - evidence[:, :, 1]


def _occluded_views(pixels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield two views for each window, row by row: the window alone, and the picture without it."""
    height, width, _ = pixels.shape
    cover = np.median(pixels, (0, 1)).astype(np.uint8)
    for row in range(_WINDOWS):
        for column in range(_WINDOWS):
            inside = np.zeros((height, width, 1), bool)
            inside[_window(row, height), _window(column, width)] = True
            yield np.where(inside, pixels, cover)
            yield np.where(inside, cover, pixels)


def _window(index: int, side: int) -> slice:
    """Return the pixels of a window along one side. It reaches halfway into each of its neighbours."""
    start = max(0, int((index - 0.5) * side / _WINDOWS))
    stop = int((index + 1.5) * side / _WINDOWS) + 1
    return slice(start, stop)


def overlay_heat(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """Return the heat laid over the picture, which is turned grey so that none of its colours passes for heat."""
    heat = np.asarray(Image.fromarray(heat).resize(picture.size, Image.Resampling.BILINEAR)).clip(0, 1)
    # Raising a high percentile to the peak keeps a single peak from dimming the rest. A faint map stays faint.
    peak = float(heat.max())
    heat = peak * (heat / max(np.percentile(heat, 99), peak / 4, 1e-12)).clip(0, 1)
    stops = np.linspace(0, 1, len(_COLOURS))
    colour = np.stack([np.interp(heat, stops, channel) for channel in _COLOURS.T], 2)
    grey = 0.75 * np.asarray(picture.convert("L"))[:, :, None]
    opacity = 0.75 * np.minimum(1, 3 * heat)[:, :, None]
    return Image.fromarray((grey + opacity * (colour - grey)).astype(np.uint8))


def draw_heat(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """Return the picture with the heat laid over it, enlarged if it is too small to look at."""
    scale = max(1, _MIN_DRAWN_SIDE // max(picture.size))
    enlarged = picture.resize((picture.width * scale, picture.height * scale), Image.Resampling.NEAREST)
    return overlay_heat(enlarged, heat)
