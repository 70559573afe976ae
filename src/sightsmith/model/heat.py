"""Where in a picture the evidence for a class lies."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from sightsmith.model.predictor import Model
from sightsmith.support.parallel import batched

_WINDOWS = 7  # to a side, for covering
_LEAST_SIDE = 256
_COLOURS = np.array([(60, 20, 160), (170, 20, 170), (255, 40, 50), (255, 150, 0), (255, 255, 60)])

Turn = Callable[[Callable[[], Any]], Any]  # runs one short use of the model; a server lets other work pass in between


def heat_map(
    model: Model, pixels: np.ndarray, target: int, weight: np.ndarray | None = None, turn: Turn = operator.call
) -> np.ndarray:
    """From 0 to 1, for each of the network's input pixels. `weight` stands in for the last layer's own."""
    weight = model.linear[0] if weight is None else weight
    direction = weight[target] - model.task.neutral(weight)
    parts = _by_position(turn(partial(model.positions, pixels)), direction)
    parts = parts or [_by_covering(model, pixels, direction, turn)]
    height, width, _ = pixels.shape
    heat = np.sum([enlarging(part.shape[0], height) @ part @ enlarging(part.shape[1], width).T for part in parts], 0)
    above = (heat - np.median(heat)).clip(0)
    return (above / max(above.max(), 1e-12)).astype(np.float32)


def enlarging(cells: int, side: int) -> np.ndarray:
    """The side×cells matrix that enlarges one axis of a map.

    It also blurs a fine map, whose single positions would otherwise outweigh whole regions of a coarse one.
    """
    places = np.arange(cells)
    near = np.abs(places[:, None] - places) <= cells // (2 * _WINDOWS)
    centres = ((np.arange(side) + 0.5) * cells / side - 0.5).clip(0, cells - 1)
    return (1 - np.abs(centres[:, None] - places)).clip(0) @ (near / near.sum(1, keepdims=True))


def _by_position(taps: list[np.ndarray], direction: np.ndarray) -> list[np.ndarray]:
    """Class activation maps. A tap of one position, such as a class token, shows nothing."""
    shares = np.split(direction, np.cumsum([tap.shape[2] for tap in taps], dtype=int))
    return [np.einsum("hwc,c", tap, share) for tap, share in zip(taps, shares, strict=False) if tap.shape[:2] != (1, 1)]


def _by_covering(model: Model, pixels: np.ndarray, direction: np.ndarray, turn: Turn) -> np.ndarray:
    """For any model: the evidence with only a window showing, less that with only the window covered.

    Covering alone would miss evidence that is repeated outside the window.
    """

    def both_ways(row: int, column: int) -> list[np.ndarray]:
        (top, bottom), (left, right) = (
            (max(0, int((place - 0.5) * side / _WINDOWS)), int((place + 1.5) * side / _WINDOWS) + 1)
            for place, side in zip((row, column), pixels.shape, strict=False)
        )
        inside = np.zeros((*pixels.shape[:2], 1), bool)
        inside[top:bottom, left:right] = True
        return [np.where(inside, pixels, cover), np.where(inside, cover, pixels)]

    cover = np.median(pixels, (0, 1)).astype(np.uint8)
    views = (view for row in range(_WINDOWS) for column in range(_WINDOWS) for view in both_ways(row, column))
    features = np.vstack([turn(partial(model.engine, np.stack(pair))) for pair in batched(views, 2)])
    shown, covered = (features @ direction).reshape(_WINDOWS, _WINDOWS, 2).transpose(2, 0, 1)
    return shown - covered


def overlaid(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """The picture in grey, so that no colour of its own can pass for heat, and from violet to yellow where that is."""
    heat = np.asarray(Image.fromarray(heat).resize(picture.size, Image.Resampling.BILINEAR)).clip(0, 1)
    heat = (heat / max(np.percentile(heat, 99), 0.25)).clip(0, 1)  # a single peak is not to dim the rest
    colour = np.stack([np.interp(heat, np.linspace(0, 1, len(_COLOURS)), levels) for levels in _COLOURS.T], 2)
    grey, cover = 0.75 * np.asarray(picture.convert("L"))[:, :, None], 0.75 * np.minimum(1, 3 * heat)[:, :, None]
    return Image.fromarray((grey + cover * (colour - grey)).astype(np.uint8))


def drawn(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """Overlaid, and large enough to look at."""
    scale = max(1, _LEAST_SIDE // max(picture.size))
    return overlaid(picture.resize((picture.width * scale, picture.height * scale), Image.Resampling.NEAREST), heat)


def on_whole_picture(model: Model, picture: Image.Image, target: int, turn: Turn = operator.call) -> np.ndarray:
    """The heat in the picture's own pixels; what a crop leaves out gets none."""
    preprocessing = model.config.preprocessing
    heat = Image.fromarray(heat_map(model, preprocessing.pixels(picture), target, turn=turn))
    left, top, right, bottom = map(round, preprocessing.region(picture))
    whole = Image.new("F", picture.size)
    whole.paste(heat.resize((max(1, right - left), max(1, bottom - top)), Image.Resampling.BILINEAR), (left, top))
    return np.array(whole)
