"""The local features by which an object is recognised in another shot: a detail map, and SIFT key points on it.

A detail map is a small grey copy of a picture that keeps only its fine structure. It is band-pass filtered with a
difference of Gaussians and then divided by its local contrast, so that exposure and lighting play no part. The key
points are computed from the map alone. A run therefore needs to store only the maps to recognise its pictures later.
Both steps are cached on disk.
"""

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

DESCRIPTOR_LENGTH = 128  # SIFT describes a key point by this many numbers.
_MAX_KEY_POINTS = 80
_DECODED_SIDE = 448  # The default model decodes at this size too, so the pictures that it holds can be reused.
_MAP_SIDE = 112  # A detail map keeps the picture's shape, and has at most the area of a square with this side.
_MIN_MAP_SIDE = 8
_CACHE_BATCH_SIZE = 256

# The standard deviations, in pixels of the map, of the two blurs of the band-pass filter and of the window over which
# the local contrast is measured.
_FINE_SIGMA = 0.7
_COARSE_SIGMA = 2.5
_CONTRAST_SIGMA = 4
_CONTRAST_FLOOR = 0.5  # This is added to the local contrast, so that a flat area is not amplified without limit.
# A map is stored as bytes: 0 becomes mid-grey, and one unit of local contrast becomes this many levels.
_MID_GREY = 128
_LEVELS_PER_UNIT = 45


class LocalFeatures(NamedTuple):
    """A picture's detail map and its SIFT key points."""

    detail_map: np.ndarray  # Bytes, of shape (height, width).
    key_points: np.ndarray  # One row for each key point: x, y and the angle in degrees.
    descriptors: np.ndarray  # Bytes, with one row for each key point.


def compute_detail_maps(examples: Sequence[Example], reader: Reader) -> list[np.ndarray]:
    """Return the detail map of each checked example."""

    def compute(example: Example) -> list[np.ndarray]:
        return [_detail_map(reader.read_preview(example, _DECODED_SIDE))]

    key_prefix = f"detail 1 {cv2.__version__} {reader.preprocessing.levels}".encode()
    if region := reader.preprocessing.region:
        key_prefix += f" {region}".encode()
    keyed_examples = [(key_prefix + example.digest, example) for example in examples]
    results = _map_with_cache(compute, keyed_examples, reader.workers, "Looking for repeated shots")
    return [detail_map for [detail_map] in results]


def compute_local_features(detail_maps: Sequence[np.ndarray], workers: int) -> list[LocalFeatures]:
    """Return each detail map together with its key points and their descriptors."""
    key_prefix = f"key points 1 {cv2.__version__}".encode()
    keyed_maps = [(key_prefix + _array_digest(detail_map), detail_map) for detail_map in detail_maps]
    results = _map_with_cache(_detect_key_points, keyed_maps, workers, "Finding key points")
    return [
        LocalFeatures(detail_map, key_points, descriptors)
        for detail_map, (key_points, descriptors) in zip(detail_maps, results, strict=True)
    ]


def root_sift(descriptors: np.ndarray) -> np.ndarray:
    """Convert SIFT descriptors to RootSIFT. These have length 1, so a dot product is their cosine similarity."""
    sums = descriptors.sum(1, keepdims=True, dtype=np.float32)
    return np.sqrt(descriptors / sums.clip(1))


def _detail_map(picture: Image.Image) -> np.ndarray:
    """Return a picture's fine structure: shrunk, grey, band-pass filtered and normalised by its local contrast."""
    scale = min(1, _MAP_SIDE / math.sqrt(picture.width * picture.height))
    width = max(_MIN_MAP_SIDE, round(picture.width * scale))
    height = max(_MIN_MAP_SIDE, round(picture.height * scale))
    grey = np.asarray(picture.convert("L").resize((width, height), Image.Resampling.BILINEAR), np.float32)

    band = _blur(grey, _FINE_SIGMA) - _blur(grey, _COARSE_SIGMA)
    local_contrast = np.sqrt(_blur(band**2, _CONTRAST_SIGMA)) + _CONTRAST_FLOOR
    levels = _MID_GREY + _LEVELS_PER_UNIT * band / local_contrast
    return levels.clip(0, 255).astype(np.uint8)


def _blur(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), sigma)  # The size (0, 0) has OpenCV choose the kernel's size from sigma.


def _detect_key_points(detail_map: np.ndarray) -> list[np.ndarray]:
    """Return the `key_points` and the `descriptors` of a detail map, as `LocalFeatures` holds them."""
    sift = cv2.SIFT.create(nfeatures=_MAX_KEY_POINTS, nOctaveLayers=3, contrastThreshold=0.02)
    points, descriptors = sift.detectAndCompute(detail_map, None)
    if not points:
        return [np.empty((0, 3), np.float32), np.empty((0, DESCRIPTOR_LENGTH), np.uint8)]

    # OpenCV may return more points than it was asked for.
    key_points = np.array([(*point.pt, point.angle) for point in points[:_MAX_KEY_POINTS]], np.float32)
    return [key_points, np.array(descriptors[:_MAX_KEY_POINTS], np.uint8)]


def _array_digest(array: np.ndarray) -> bytes:
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).digest()


def _map_with_cache(
    compute: Callable[[T], list[np.ndarray]], keyed_items: Sequence[tuple[bytes, T]], workers: int, progress_label: str
) -> Iterator[list[np.ndarray]]:
    """Yield the arrays that `compute` returns for each item. They are cached under the key that comes with the item."""

    def compute_as_bytes(item: T) -> bytes:
        return _arrays_to_bytes(compute(item))

    for batch in batched(track(keyed_items, progress_label, len(keyed_items)), _CACHE_BATCH_SIZE):
        entries = cache.fetch(key for key, _ in batch)
        missing_items = {key: item for key, item in batch if key not in entries}
        results = ordered_map(compute_as_bytes, missing_items.values(), workers, 8)
        new_entries = dict(zip(missing_items, results, strict=True))
        cache.store(new_entries)

        entries |= new_entries
        for key, _ in batch:
            yield _arrays_from_bytes(entries[key])


def _arrays_to_bytes(arrays: list[np.ndarray]) -> bytes:
    """Return the arrays in NumPy's .npy format, one after another."""
    stream = io.BytesIO()
    for array in arrays:
        np.save(stream, array)
    return stream.getvalue()


def _arrays_from_bytes(data: bytes) -> list[np.ndarray]:
    """Read the arrays that `_arrays_to_bytes` wrote."""
    stream = io.BytesIO(data)
    arrays = []
    while stream.tell() < len(data):
        arrays.append(np.load(stream))
    return arrays
