"""A picture's fine structure, and the evidence that two pictures show the very same thing."""

import hashlib
import io
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import Reader
from sightsmith.support import cache
from sightsmith.support.console import track
from sightsmith.support.parallel import batched, ordered_map

T = TypeVar("T")
SIDE = 112  # a sketch has the area of a square of this side
POINTS = 80
_DECODED_SIDE = 448  # as the default model decodes, so that its pictures can be used
_CELL = 16
_FLAT = 12.0  # the deviation of a cell of a sketch that holds little but noise
_FEWEST_MATCHES, _FOREGROUND_MATCHES = 6, 8
_MISPLACED = 2.0  # pixels of a sketch
_TURN = 20  # degrees, within which matches agree on how the picture is turned


class Sketch(NamedTuple):
    detail: np.ndarray  # bytes: fine structure with its local contrast evened out, so that exposure plays no part
    points: np.ndarray  # of each SIFT key point: x, y and its angle
    descriptors: np.ndarray  # bytes


class Likeness(NamedTuple):
    matches: int = 0  # key points that agree on one shift, turn and scale
    usual: float = 0.0  # once aligned, the correlation of fine structure in the median cell...
    least: float = 0.0  # ...and in nearly the worst


def details_of(examples: Sequence[Example], reader: Reader) -> list[np.ndarray]:
    """Return the fine structure of each checked example. The rest of a sketch follows from that."""

    def made(example: Example) -> list[np.ndarray]:
        return [detail_of(reader.at_least(example, _DECODED_SIDE))]

    prefix = f"detail 1 {cv2.__version__} {reader.preprocessing.levels}".encode()
    keyed = [(prefix + example.digest, example) for example in examples]
    return [detail for [detail] in _cached(keyed, made, reader.workers, "Looking for repeated shots")]


def sketches_of(details: Sequence[np.ndarray], workers: int) -> list[Sketch]:
    """Return the sketches that have these details."""
    prefix = f"key points 1 {cv2.__version__}".encode()
    keyed = [(prefix + hashlib.sha256(repr(one.shape).encode() + one.tobytes()).digest(), one) for one in details]
    found = _cached(keyed, _key_points, workers, "Finding key points")
    return [Sketch(detail, *key_points) for detail, key_points in zip(details, found, strict=True)]


def _cached(
    keyed: Sequence[tuple[bytes, T]], make: Callable[[T], list[np.ndarray]], workers: int, title: str
) -> Iterator[list[np.ndarray]]:
    """Yield the arrays that `make` gives for each item, which are kept in the cache under the item's key."""

    def packed(item: T) -> bytes:
        stream = io.BytesIO()
        for array in make(item):
            np.save(stream, array)
        return stream.getvalue()

    for chunk in batched(track(keyed, title, len(keyed)), 256):
        known = cache.fetch(key for key, _ in chunk)
        missing = {key: item for key, item in chunk if key not in known}
        made = dict(zip(missing, ordered_map(packed, missing.values(), workers, 8), strict=True))
        cache.keep(made)
        known |= made
        for key, _ in chunk:
            stream, arrays = io.BytesIO(known[key]), []
            while stream.tell() < len(known[key]):
                arrays.append(np.load(stream))
            yield arrays


def detail_of(picture: Image.Image) -> np.ndarray:
    """Return a picture's fine structure, as `Sketch.detail` holds it."""
    scale = min(1, SIDE / math.sqrt(picture.width * picture.height))
    sides = max(8, round(picture.width * scale)), max(8, round(picture.height * scale))
    grey = np.asarray(picture.convert("L").resize(sides, Image.Resampling.BILINEAR), np.float32)
    band = cv2.GaussianBlur(grey, (0, 0), 0.7) - cv2.GaussianBlur(grey, (0, 0), 2.5)
    return (128 + 45 * band / (np.sqrt(cv2.GaussianBlur(band**2, (0, 0), 4)) + 0.5)).clip(0, 255).astype(np.uint8)


def _key_points(detail: np.ndarray) -> list[np.ndarray]:
    points, descriptors = cv2.SIFT.create(POINTS, 3, 0.02).detectAndCompute(detail, None)
    places = np.array([(*point.pt, point.angle) for point in points[:POINTS]], np.float32).reshape(-1, 3)
    return [places, np.array(descriptors[:POINTS] if points else [], np.uint8).reshape(-1, 128)]


def directions(descriptors: np.ndarray) -> np.ndarray:
    """RootSIFT: of length 1, so that a product is a likeness."""
    return np.sqrt(descriptors / descriptors.sum(1, keepdims=True, dtype=np.float32).clip(1))


def likeness(first: Sketch, second: Sketch) -> Likeness:
    if min(len(first.points), len(second.points)) < _FEWEST_MATCHES:
        return Likeness()
    products = directions(first.descriptors) @ directions(second.descriptors).T
    nearest = products.argmax(1)
    mutual = (products.argmax(0)[nearest] == np.arange(len(nearest))) & (products.max(1) > 0.8)
    ours, theirs = first.points[mutual], second.points[nearest[mutual]]
    move, agreeing = _move(ours, theirs)
    if move is None:
        return Likeness()
    usual, least = correlation(first, second, move)
    # A backdrop agrees on one move. If what stands before it agrees on another, nothing is left unexplained.
    rest = np.linalg.norm(ours[:, :2] @ move[:, :2].T + move[:, 2] - theirs[:, :2], axis=1) > _MISPLACED
    if usual > least and _move(ours[rest], theirs[rest])[1] >= _FOREGROUND_MATCHES:
        least = usual
    return Likeness(agreeing, usual, least)


def _move(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray | None, int]:
    """The shift, turn and scale that most of these matches agree on, and how many do."""
    turns = np.radians(ours[:, 2] - theirs[:, 2])
    agreeing = np.cos(turns[:, None] - turns) > math.cos(math.radians(_TURN))
    if not len(turns) or (chosen := agreeing[agreeing.sum(1).argmax()]).sum() < _FEWEST_MATCHES:
        return None, 0
    places = ours[chosen, :2].copy(), theirs[chosen, :2].copy()
    move, inliers = cv2.estimateAffinePartial2D(*places, ransacReprojThreshold=_MISPLACED, maxIters=100)
    return (None, 0) if move is None or inliers.sum() < _FEWEST_MATCHES else (move, int(inliers.sum()))


def correlation(first: Sketch, second: Sketch, move: np.ndarray | None = None) -> tuple[float, float]:
    """`usual` and `least` of `Likeness`, once the first is moved so. They are 0 if too little of the two overlaps."""
    ours, theirs = (one.detail.astype(np.float32) for one in (first, second))
    moved = cv2.warpAffine(ours, np.eye(2, 3) if move is None else move, theirs.shape[::-1], borderValue=math.nan)
    a, b = map(_cells, (moved, theirs))
    spreads = np.stack([np.sqrt(np.square(cells).mean((1, 2))) for cells in (a, b)])
    inside = np.isfinite(spreads[0])
    telling = inside & (spreads.max(0) > _FLAT)
    if telling.sum() < 3 or inside.mean() < 0.25:
        return 0.0, 0.0
    each = np.sort((a * b)[telling].mean((1, 2)) / (spreads[:, telling].prod(0) + 1))
    return float(each[len(each) // 2]), float(each[len(each) // 16])


def _cells(detail: np.ndarray) -> np.ndarray:
    """Without the lines along rows and columns, which all things of one make may share."""
    rows, columns = (side // _CELL for side in detail.shape)
    top, left = (side % _CELL // 2 for side in detail.shape)
    whole = detail[top : top + rows * _CELL, left : left + columns * _CELL]
    cells = whole.reshape(rows, _CELL, columns, _CELL).swapaxes(1, 2).reshape(-1, _CELL, _CELL)
    cells = cells - cells.mean(1, keepdims=True)
    return cells - cells.mean(2, keepdims=True)
