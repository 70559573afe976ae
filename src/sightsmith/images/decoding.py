"""The decoder that turns a file, an array or a PIL image into an upright 8-bit RGB picture.

Training, prediction, export and serving all decode here, so that a picture gives the same pixels in each of them.
"""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from sightsmith.images.arrays import array_to_picture, encode_tiff, holds_raw_counts, is_tensor, tensor_to_array
from sightsmith.images.bit_depth import LazySamplesImage, Levels, Samples, convert_to_8_bits, read_samples
from sightsmith.images.headers import open_file
from sightsmith.images.levels import estimate_levels
from sightsmith.images.orientation import (
    crop_before_turning,
    read_orientation,
    reduce_before_turning,
    swaps_sides,
    turn_upright,
    upright_sides,
)
from sightsmith.images.region import region_box
from sightsmith.images.transparency import flatten, scale_colour_key
from sightsmith.support.errors import BrokenLibrary, UnreadablePicture, first_line, system_reason
from sightsmith.support.files import PathLike
from sightsmith.support.libraries import explaining_imports

MAX_PIXELS = 100_000_000
# This is part of the cache's keys. Raise it whenever `decode` gives other pixels for the same file.
PIXELS_VERSION = 2
_LEAST_DRAFTED_REGION = 384  # A region's edges are rounded to the preview's pixels, which at this side hardly shows.
BACKGROUND = (255, 255, 255)  # the colour under transparent pixels, and beside padded pictures


class Deferred(ABC):
    """A picture that is fetched only when it is needed, such as an item of a Dataset. Subclasses must be hashable."""

    __slots__ = ()

    @property
    def path(self) -> str | None:
        """The location to show to the user, or None if the picture's name within the data says enough."""
        return None

    @abstractmethod
    def load(self) -> bytes | Image.Image:
        """Return the content of the picture's file, or the picture itself."""


PictureSource = PathLike | bytes | Image.Image | np.ndarray | Deferred


class _PixelBudget:
    """A limit on the pixels that all threads together decode at one time, which bounds their memory."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.in_use = 0
        self._released = threading.Condition()

    @contextmanager
    def reserve(self, pixels: int) -> Iterator[None]:
        """Wait until there is room for `pixels`, and hold it. A picture above the limit waits until it is alone."""
        with self._released:
            self._released.wait_for(lambda: self.in_use == 0 or self.in_use + pixels <= self.limit)
            self.in_use += pixels
        try:
            yield
        finally:
            with self._released:
                self.in_use -= pixels
                self._released.notify_all()


_pixel_budget = _PixelBudget(MAX_PIXELS)


def decode(
    source: PictureSource,
    max_pixels: int = MAX_PIXELS,
    least_side: int | None = None,
    levels: Levels | None = None,
    region: str | None = None,
) -> Image.Image:
    """Return a picture as upright 8-bit RGB, or raise `UnreadablePicture`.

    A file's format is found from its content. It gives the same pixels as an array or a PIL image of the whole of it.
    With `region`, only that part of the upright picture is returned.
    With `least_side`, it shrinks by the largest whole factor that leaves no side shorter than that.
    For a picture of high bit depth, `levels` are the sample values that become black and white.
    """
    with _opened(source, max_pixels, levels) as (original, levels_left):
        return _own_copy(_to_upright_rgb(original, least_side, levels_left, region), original)


@contextmanager
def decoded_whole(source: PictureSource, max_pixels: int, levels: Levels | None) -> Iterator[Image.Image]:
    """Lend a picture at its full size, as `decode` would give it. It counts against the memory for decoding meanwhile.

    It may be the caller's own picture, so it must not be changed, nor used afterwards.
    """
    with _opened(source, max_pixels, levels) as (original, levels_left):
        yield _to_upright_rgb(original, None, levels_left, None)


def preview(
    source: PictureSource, max_pixels: int, least_side: int, levels: Levels | None = None, region: str | None = None
) -> Image.Image:
    """Read a small copy of a picture, or of its region, quickly, to show it or to compare it with others.

    The format's own decoder shrinks it where it can, as JPEG's does. That gives other pixels than `decode`, by enough
    to change a model's answer, so no network may see a preview.
    """
    with _reporting_damage():
        if isinstance(source, Deferred):
            source = source.load()
        if not isinstance(source, str | bytes | os.PathLike):
            return decode(source, max_pixels, least_side, levels, region)
        with open_header(source, max_pixels) as picture:
            region = _draft(picture, least_side, region)
            with _pixel_budget.reserve(picture.width * picture.height), closing(picture):
                return _own_copy(_to_upright_rgb(picture, least_side, levels, region), picture)


def _draft(picture: Image.Image, least_side: int, region: str | None) -> str | None:
    """Have a file's decoder shrink it as far as leaves the region `least_side`. Return the region at that scale."""
    if region is None:
        picture.draft(None, (least_side, least_side))
        return None
    if not isinstance(picture, JpegImageFile):  # No other decoder shrinks, or has the orientation in the header.
        return region

    full_width, full_height = picture.size
    left, top, right, bottom = region_box(region, *upright_sides(picture, read_orientation(picture)))
    factor = max(1, min(right - left, bottom - top) // max(least_side, _LEAST_DRAFTED_REGION))
    picture.draft(None, (full_width // factor, full_height // factor))
    scale = round(max(full_width, full_height) / max(picture.size))
    if scale == 1:
        return region
    # A pixel on the edge is a mean that may take in what lies outside the region, so it is left out.
    return f"{left // scale + 1},{top // scale + 1},{right // scale - 1},{bottom // scale - 1}"


def preview_for_display(
    source: PictureSource, max_pixels: int, least_side: int, region: str | None = None
) -> Image.Image:
    """Return a preview for a person to look at. A picture of high bit depth is scaled by its own range of values."""
    levels = find_levels([source], max_pixels)
    return preview(source, max_pixels, least_side, levels, region)


def preview_differs(source: PictureSource, max_pixels: int, least_side: int) -> bool:
    """Tell from the header whether `preview` gives other pixels than `decode`."""
    with _reporting_damage():
        if isinstance(source, Deferred):
            source = source.load()
        if not isinstance(source, str | bytes | os.PathLike):
            return False
        with open_header(source, max_pixels) as picture:
            full_size = picture.size
            picture.draft(None, (least_side, least_side))
            return picture.size != full_size


@contextmanager
def open_header(source: PictureSource, max_pixels: int) -> Iterator[Image.Image]:
    """Open a picture, reading only its header. A PIL image is passed through as it is."""
    if isinstance(source, Deferred):
        source = source.load()
    if isinstance(source, Image.Image):
        yield source
    elif isinstance(source, str | bytes | os.PathLike):
        with open_file(source, max_pixels) as picture:
            yield picture
    else:
        raise UnreadablePicture(f"a {type(source).__name__} is not a path, a PIL image or a NumPy array")


def check_header(source: PathLike | bytes, max_pixels: int) -> None:
    """Raise `UnreadablePicture` unless the header is that of a supported picture within the limit on pixels."""
    with _reporting_damage(), open_header(source, max_pixels):
        pass


def upright_size(source: PictureSource, max_pixels: int) -> tuple[int, int]:
    """Return a picture's height and width from its header. An orientation that is stored elsewhere is missed."""
    with _reporting_damage(), open_header(source, max_pixels) as picture:
        has_orientation = "exif" in picture.info or isinstance(picture, JpegImageFile | LazySamplesImage)
        if has_orientation and swaps_sides(read_orientation(picture)):
            return picture.width, picture.height
        return picture.height, picture.width


def find_levels(sources: Iterable[PictureSource], max_pixels: int) -> Levels | None:
    """Return the sample values to read as black and white in these pictures, or None if they need no scaling."""

    def high_bit_depth_samples() -> Iterator[Samples]:
        for source in sources:
            # An unreadable picture is passed over here, because the check of the data reports it.
            with suppress(UnreadablePicture), _reporting_damage(), open_header(source, max_pixels) as picture:
                samples = read_samples(picture, include_colour_png=True)
                if samples is not None:
                    yield samples

    return estimate_levels(high_bit_depth_samples())


def convert_in_memory_picture(picture: Any) -> bytes | Image.Image:
    """Convert a picture that was given in Python to the form in which a data set holds it.

    An ordinary picture is decoded. An instrument's raw counts must wait until the data set's levels are known, as a
    file's would, so they are returned as the content of a file: a TIFF, unless they came as bytes.
    """
    if isinstance(picture, Image.Image) and picture.mode[0] in "IF":  # Pillow's modes of 16 and 32 bits
        return encode_tiff(np.asarray(picture))

    array = tensor_to_array(picture) if is_tensor(picture) else picture
    if isinstance(array, np.ndarray) and holds_raw_counts(array):
        return encode_tiff(array)

    if isinstance(picture, bytes) and find_levels([picture], MAX_PIXELS) is not None:
        return picture
    return decode(picture)


@contextmanager
def _opened(
    source: PictureSource, max_pixels: int, levels: Levels | None
) -> Iterator[tuple[Image.Image, Levels | None]]:
    """Lend any kind of source as a PIL image, with the levels that it has still to be scaled by."""
    with _reporting_damage():
        if isinstance(source, Deferred):
            source = source.load()
        if is_tensor(source):
            source = tensor_to_array(source)

        if isinstance(source, np.ndarray):
            yield array_to_picture(source, levels), None
        elif isinstance(source, Image.Image):
            yield source, levels
        else:
            with (
                open_header(source, max_pixels) as picture,
                _pixel_budget.reserve(picture.width * picture.height),
                closing(picture),
            ):
                yield picture, levels


def _own_copy(picture: Image.Image, original: Image.Image) -> Image.Image:
    """Return a picture that is not the original itself, and has no metadata."""
    if picture is original:
        picture = picture.copy()
    picture.info = {}  # The orientation has been applied, and other metadata would only fill the cache.
    return picture


def _to_upright_rgb(
    original: Image.Image, least_side: int | None, levels: Levels | None, region: str | None
) -> Image.Image:
    """Return the picture 8-bit, opaque, cut to its region, reduced, upright and RGB. It may be all that already.

    Each step overwrites the result of the step before, since a large picture takes hundreds of megabytes.
    """
    picture = convert_to_8_bits(original, levels)
    if picture is None:
        scale_colour_key(original)
        picture = original
    # Pillow turns a TIFF upright as it loads it, and drops the tag, so the orientation is read only afterwards.
    if not isinstance(original, LazySamplesImage):
        original.load()
    orientation = read_orientation(original)

    if region is not None:
        box = region_box(region, *upright_sides(picture, orientation))
        picture = crop_before_turning(picture, box, orientation)
    if picture.has_transparency_data:
        picture = flatten(picture, BACKGROUND)
    if picture.mode not in ("RGB", "L"):  # Grey stays grey for now, since it is cheaper to reduce and turn.
        picture = picture.convert("RGB")
    picture = reduce_before_turning(picture, least_side, orientation)
    picture = turn_upright(picture, orientation)
    if picture.mode != "RGB":
        picture = picture.convert("RGB")
    return picture


@contextmanager
def _reporting_damage() -> Iterator[None]:
    """Raise `UnreadablePicture` in place of any failure to read a picture, unless a broken library is the cause."""
    try:
        with explaining_imports():  # Some decoders are imported only when a file needs them.
            yield
    except (UnreadablePicture, BrokenLibrary):
        raise
    except Exception as error:  # Pillow's decoders report damage with many kinds of exception.
        reason = system_reason(error) or f"damaged: {first_line(error)}"
        raise UnreadablePicture(reason) from error
