"""Which pictures are copies: the same bytes, or one picture resized, recompressed, mirrored or turned.

Thumbnails only propose copies. Parts before a fixed camera and filled-in forms have matching thumbnails too, and their
small differences are the whole point, so the pixels decide.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from PIL import Image, ImageFilter

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import Pair, connected_sets, equal_pairs, pairs_within
from sightsmith.datasets.grouping.look_alikes import (
    SMALL_FAMILY,
    alike_pairs,
    match,
    nearest_pairs,
    orientations,
    thumbnails_of,
)
from sightsmith.datasets.reader import Reader
from sightsmith.images.decoding import opened
from sightsmith.support.errors import UnreadablePicture
from sightsmith.support.parallel import ordered_map

_COMPARED_SIDE = 384  # the longest side at which two pictures are compared
_LOSSLESS_FORMATS = (None, "PNG", "BMP", "TIFF", "PPM")  # a picture in memory has no format
# Resizing and compression move a pixel by up to this share of the contrast around it, and then by a few levels more.
_EDGE_SHARE = 0.25
_MOST_CHANGE = np.array([16, 60, 60])  # of brightness, and of the two channels of colour, which JPEG keeps less well
# Saving a picture again with the same settings changes it this little, on average and at any one place.
_RESAVED_MEAN, _RESAVED_MOST = 0.25, 4


@dataclass(frozen=True)
class Copies:
    """Sets of two or more positions among some pictures."""

    sets: list[list[int]]  # of true copies
    look_alikes: list[list[int]]  # whose thumbnails match; each set of copies lies within one of these


def find_copies(examples: Sequence[Example], reader: Reader, turned: bool = True) -> Copies:
    """Find the copies among checked examples. Without `turned`, a mirrored or turned picture is no copy."""
    same_bytes = equal_pairs(example.digest for example in examples)
    repeated = {second for _, second in same_bytes}
    distinct = [index for index in range(len(examples)) if index not in repeated]
    thumbnails = thumbnails_of([examples[index] for index in distinct])
    alike = [[distinct[place] for place in family] for family in connected_sets(len(distinct), alike_pairs(thumbnails))]

    def confirmed(family: list[int]) -> list[Pair]:
        pairs = _copy_pairs([examples[index] for index in family], reader, turned)
        return [(family[first], family[second]) for first, second in pairs]

    same_pixels = [pair for pairs in ordered_map(confirmed, alike, reader.workers) for pair in pairs]
    return Copies(
        connected_sets(len(examples), same_bytes + same_pixels),
        connected_sets(len(examples), same_bytes + pairs_within(alike)),
    )


def find_conflicts(examples: Sequence[Example], sets: Sequence[Sequence[int]], reader: Reader) -> list[list[int]]:
    """Return the parts of these sets of copies that give one picture several labels.

    A mirrored or turned picture may rightly have another label, as an arrow does, so it is no part of a conflict.
    """

    def disagree(members: Sequence[int]) -> bool:
        return len({examples[index].answer for index in members}) > 1

    conflicts = []
    for members in filter(disagree, sets):
        for unturned in find_copies([examples[index] for index in members], reader, turned=False).sets:
            conflicts.append([members[place] for place in unturned])
    return list(filter(disagree, conflicts))


def _copy_pairs(family: Sequence[Example], reader: Reader, turned: bool) -> list[Pair]:
    """Return enough pairs to connect the copies within a family of look-alikes, in time that grows linearly."""

    @lru_cache(maxsize=SMALL_FAMILY + 2)
    def picture(place: int) -> _Picture:
        return _Picture(family[place], reader)

    def are_copies(first: int, second: int) -> bool:
        try:
            return _are_copies(picture(first), picture(second), turned)
        except (UnreadablePicture, OSError):  # it has changed since it was checked, which its next reader reports
            return False

    pairs, originals = [], list[int]()
    for place in range(len(family)):
        original = next((earlier for earlier in originals if are_copies(earlier, place)), None)
        if original is None:
            originals.append(place)
        else:
            pairs.append((original, place))
        if len(originals) > SMALL_FAMILY:
            # Too many different pictures to try each against all. A copy is nearer to its original than any other is.
            return pairs + [pair for pair in nearest_pairs(thumbnails_of(family)) if are_copies(*pair)]
    return pairs


class _Picture:
    """One of the pictures that are compared. Its header and its pixels are read when they are first needed."""

    def __init__(self, example: Example, reader: Reader) -> None:
        self.source, self.reader = example.source, reader
        self.thumbnail = thumbnails_of([example])

    @cached_property
    def saved_as(self) -> tuple[list[int], str]:
        """Its two sides, and its compression, which is empty if that loses nothing."""
        with opened(self.source, self.reader.decoding.max_pixels) as header:
            if header.format in _LOSSLESS_FORMATS:
                return sorted(header.size), ""
            return sorted(header.size), f"{header.format} {getattr(header, 'quantization', '')}"

    @cached_property
    def pixels(self) -> np.ndarray:
        return np.asarray(self.reader.decoded(self.source, 2 * _COMPARED_SIDE))


def _are_copies(first: _Picture, second: _Picture, turned: bool) -> bool:
    thumbnails = orientations(second.thumbnail)[: None if turned else 1]
    ways = [way for way, thumbnail in enumerate(thumbnails) if match(first.thumbnail, thumbnail)[0]]
    if not ways:
        return False
    # One camera or scanner saves every picture alike. Then neither resizing nor compression explains a difference, and
    # two shots that differ only in their noise are still two. Turning a JPEG file does change it.
    lossless = not first.saved_as[1]
    saved_alike = first.saved_as == second.saved_as and (lossless or ways[0] == 0)
    if saved_alike:
        ways = [way for way in ways if np.abs(first.thumbnail.astype(int) - thumbnails[way]).max() <= 1]
    compare = _differ_only_by_resaving if saved_alike else _differ_only_by_compression
    return any(compare(first.pixels, orientations(second.pixels[None])[way][0]) for way in ways)


def _differ_only_by_resaving(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape or np.abs(first.astype(np.int16) - second).mean() > _RESAVED_MEAN:
        return False
    return bool(_largest_changes(first, second)[0] <= _RESAVED_MOST)


def _differ_only_by_compression(first: np.ndarray, second: np.ndarray) -> bool:
    return bool((_largest_changes(first, second) <= _MOST_CHANGE).all())


def _largest_changes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the largest difference in each channel of YCbCr, less what the edges nearby explain.

    The pictures are compared at half the smaller one's size, where most of JPEG's artefacts have averaged out.
    """
    height, width = np.minimum(first.shape[:2], second.shape[:2]).tolist()
    scale = min(0.5, _COMPARED_SIDE / max(height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    levels, contrasts = [], []
    for pixels in (first, second):
        picture = Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR).convert("YCbCr")
        highest = np.asarray(picture.filter(ImageFilter.MaxFilter(3)))
        lowest = np.asarray(picture.filter(ImageFilter.MinFilter(3)))
        levels.append(np.asarray(picture, np.float32))
        contrasts.append(highest - lowest)
    unexplained = np.abs(levels[0] - levels[1]) - _EDGE_SHARE * np.minimum(*contrasts)
    return unexplained.max((0, 1))
