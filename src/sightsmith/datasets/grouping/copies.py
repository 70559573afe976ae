"""Finding copies: files with the same bytes, or one picture resized, recompressed, mirrored or turned.

Matching thumbnails only propose copies. Parts before a fixed camera and filled-in forms have matching thumbnails too,
and their small differences are the whole point, so the pixels decide. Both pictures are scaled to one size and
subtracted. Resizing and compression change pixels mostly at edges, so a share of the local contrast is allowed for at
each pixel. The pictures are copies if what remains is small everywhere. If both files were saved with the same size and
settings, neither resizing nor compression can explain a difference, and a much stricter limit applies.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import Pair, find_clusters, pairs_with_equal_keys, pairs_within
from sightsmith.datasets.grouping.look_alikes import (
    SMALL_CLUSTER,
    all_orientations,
    find_look_alike_pairs,
    nearest_neighbour_pairs,
    thumbnails_match,
    thumbnails_of,
)
from sightsmith.datasets.reader import Reader
from sightsmith.images.decoding import open_header
from sightsmith.support.errors import UnreadablePicture
from sightsmith.support.parallel import ordered_map

_MAX_COMPARED_SIDE = 384  # Two pictures are compared at a size whose longer side is at most this.
_LOSSLESS_FORMATS = (None, "PNG", "BMP", "TIFF", "PPM")  # A picture in memory has the format None.

# Resizing and compression change a pixel by up to this share of the contrast around it.
_EDGE_ALLOWANCE = 0.25
# Beyond that, they change Y, Cb and Cr by up to this many levels. JPEG keeps colour less well than brightness.
_MAX_COMPRESSION_RESIDUALS = np.array([16, 60, 60])
# Saving a picture again with the same settings changes it by at most this many levels, on average and at any pixel.
_MAX_RESAVING_MEAN = 0.25
_MAX_RESAVING_RESIDUAL = 4


@dataclass(frozen=True)
class CopyClusters:
    """The copies and the look-alikes among some examples, each as lists of two or more indices."""

    copies: list[list[int]]
    look_alikes: list[list[int]]  # Each cluster of copies lies within one of these.


def find_copies(examples: Sequence[Example], reader: Reader, any_orientation: bool = True) -> CopyClusters:
    """Find the copies among checked examples. Without `any_orientation`, a mirrored or turned picture is no copy."""
    same_bytes = pairs_with_equal_keys(example.digest for example in examples)

    # Of files with the same bytes, only the first needs to be compared with other pictures.
    duplicates = {second for _, second in same_bytes}
    distinct = [index for index in range(len(examples)) if index not in duplicates]
    thumbnails = thumbnails_of([examples[index] for index in distinct])
    look_alikes = [
        [distinct[member] for member in cluster]
        for cluster in find_clusters(len(distinct), find_look_alike_pairs(thumbnails))
    ]

    def copy_pairs_within(cluster: list[int]) -> list[Pair]:
        pairs = _find_copy_pairs([examples[index] for index in cluster], reader, any_orientation)
        return [(cluster[first], cluster[second]) for first, second in pairs]

    same_pixels = [pair for pairs in ordered_map(copy_pairs_within, look_alikes, reader.workers) for pair in pairs]
    return CopyClusters(
        copies=find_clusters(len(examples), same_bytes + same_pixels),
        look_alikes=find_clusters(len(examples), same_bytes + pairs_within(look_alikes)),
    )


def find_conflicts(examples: Sequence[Example], copies: Sequence[Sequence[int]], reader: Reader) -> list[list[int]]:
    """Return the parts of these clusters of copies in which one picture has different labels.

    A mirrored or turned picture may rightly have another label, as an arrow does, so it is no part of a conflict.
    """

    def labels_differ(indices: Sequence[int]) -> bool:
        return len({examples[index].answer for index in indices}) > 1

    conflicts = []
    for cluster in filter(labels_differ, copies):
        members = [examples[index] for index in cluster]
        for same_orientation in find_copies(members, reader, any_orientation=False).copies:
            indices = [cluster[member] for member in same_orientation]
            if labels_differ(indices):
                conflicts.append(indices)
    return conflicts


class _FileEncoding(NamedTuple):
    """How a picture was saved."""

    sides: list[int]  # The shorter side comes first, so that turning the picture changes nothing.
    compression: str  # The format with any quantisation tables, or "" if the format is lossless.


class _LazyPicture:
    """A picture under comparison, whose header and pixels are read only when they are first needed."""

    def __init__(self, example: Example, reader: Reader) -> None:
        self.source = example.source
        self.reader = reader
        self.thumbnail = thumbnails_of([example])

    @cached_property
    def encoding(self) -> _FileEncoding:
        """The picture's size and compression, from its header."""
        with open_header(self.source, self.reader.decoding.max_pixels) as header:
            if header.format in _LOSSLESS_FORMATS:
                return _FileEncoding(sorted(header.size), "")
            return _FileEncoding(sorted(header.size), f"{header.format} {getattr(header, 'quantization', '')}")

    @cached_property
    def pixels(self) -> np.ndarray:
        """The picture's pixels, decoded large enough to be halved for the comparison."""
        return np.asarray(self.reader.decode_preview(self.source, 2 * _MAX_COMPARED_SIDE))


def _find_copy_pairs(look_alikes: Sequence[Example], reader: Reader, any_orientation: bool) -> list[Pair]:
    """Return enough pairs to connect the copies within one cluster of look-alikes, in time that grows linearly."""

    @lru_cache(maxsize=SMALL_CLUSTER + 2)
    def picture_at(index: int) -> _LazyPicture:
        return _LazyPicture(look_alikes[index], reader)

    def are_copies(first: int, second: int) -> bool:
        try:
            return _are_copies(picture_at(first), picture_at(second), any_orientation)
        except (UnreadablePicture, OSError):
            return False  # A file has changed since it was checked. The next code that reads it reports that.

    # Each picture is compared with one original of each different picture before it.
    pairs: list[Pair] = []
    originals: list[int] = []
    for index in range(len(look_alikes)):
        original = next((earlier for earlier in originals if are_copies(earlier, index)), None)
        if original is None:
            originals.append(index)
        else:
            pairs.append((original, index))

        if len(originals) > SMALL_CLUSTER:
            # With so many originals that would take quadratic time. A copy is nearer to its original than any other
            # picture is, so it is enough to compare each picture with its nearest neighbour.
            candidates = nearest_neighbour_pairs(thumbnails_of(look_alikes))
            return pairs + [pair for pair in candidates if are_copies(*pair)]
    return pairs


def _are_copies(first: _LazyPicture, second: _LazyPicture, any_orientation: bool) -> bool:
    """Return whether the pixels of two pictures agree, in some orientation in which their thumbnails match."""
    turned_thumbnails = all_orientations(second.thumbnail) if any_orientation else [second.thumbnail]
    orientations = [
        orientation
        for orientation, thumbnail in enumerate(turned_thumbnails)
        if thumbnails_match(first.thumbnail, thumbnail)[0]
    ]
    if not orientations:
        return False

    # One camera or scanner saves every picture alike. Then neither resizing nor compression explains a difference, and
    # two shots that differ only in their noise are still two. But turning a JPEG file does compress it differently.
    is_lossless = not first.encoding.compression
    is_unturned = orientations[0] == 0
    are_saved_alike = first.encoding == second.encoding and (is_lossless or is_unturned)
    pixels_agree = _differ_only_by_resaving if are_saved_alike else _differ_only_by_compression

    for orientation in orientations:
        if are_saved_alike and np.abs(first.thumbnail.astype(int) - turned_thumbnails[orientation]).max() > 1:
            continue  # The thumbnails already differ by more than rounding, which spares decoding the pictures.
        turned_pixels = all_orientations(second.pixels[None])[orientation][0]
        if pixels_agree(first.pixels, turned_pixels):
            return True
    return False


def _differ_only_by_resaving(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether saving a picture again with the same settings could explain the difference between these."""
    if first.shape != second.shape:
        return False
    if np.abs(first.astype(np.int16) - second).mean() > _MAX_RESAVING_MEAN:
        return False
    brightness_residual = _largest_residuals(first, second)[0]
    return bool(brightness_residual <= _MAX_RESAVING_RESIDUAL)


def _differ_only_by_compression(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether resizing and lossy compression could explain the difference between two pictures."""
    return bool((_largest_residuals(first, second) <= _MAX_COMPRESSION_RESIDUALS).all())


def _largest_residuals(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the largest difference in each channel of YCbCr, less what the edges nearby explain.

    The pictures are compared at half the smaller one's size, where most of JPEG's artefacts have averaged out.
    """
    height, width = np.minimum(first.shape[:2], second.shape[:2]).tolist()
    scale = min(0.5, _MAX_COMPARED_SIDE / max(height, width))
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    first_small = Image.fromarray(first).resize(size, Image.Resampling.BILINEAR).convert("YCbCr")
    second_small = Image.fromarray(second).resize(size, Image.Resampling.BILINEAR).convert("YCbCr")

    differences = np.abs(np.asarray(first_small, np.float32) - np.asarray(second_small, np.float32))
    allowances = _EDGE_ALLOWANCE * np.minimum(_local_contrast(first_small), _local_contrast(second_small))
    return (differences - allowances).max((0, 1))


def _local_contrast(picture: Image.Image) -> np.ndarray:
    """Return the range of the values in the 3×3 neighbourhood of each pixel, for each channel."""
    highest = np.asarray(picture.filter(ImageFilter.MaxFilter(3)))
    lowest = np.asarray(picture.filter(ImageFilter.MinFilter(3)))
    return highest - lowest
