"""Telling a segmentation mask from a picture by its pixels.

A mask is made of flat regions, whose edges may be soft. So are silhouettes and binary digits, so the pixels alone never
prove that a file is a mask: it must also belong to a picture.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from PIL import Image

from sightsmith.images.decoding import PictureSource, open_header, preview_for_display
from sightsmith.support.errors import UnreadablePicture

_LEAST_SIDE = 256  # A larger picture is reduced to about this size.
_MIN_FLAT_SHARE = 0.5  # At least this share of a mask's pixels equal their neighbours.
# A photo's texture and a sensor's noise have speckles: pixels that are brighter or darker than all their neighbours.
_MAX_BRIGHT_SPECKLE_SHARE = 0.02  # of a mask's foreground, which has some along the ridge of a blurred crack
_MAX_DARK_SPECKLE_SHARE = 0.0025
_ALLOWED_SPECKLES = 3  # in addition, since a mask's foreground may be a few pixels
_MIN_SOLID_SHARE = 0.3  # Dark marks on a light ground are pen strokes if less of them than this is away from an edge.
_STROKES_PER_SIDE = 64  # "Away" means by this fraction of the shorter side.
_RINGING = 32  # JPEG and resizing shift the black and white beside a sharp edge by up to about this many levels.
_MIN_CONTRAST = 2 * _RINGING  # Regions that differ by less are lost in that.
_MAX_COPY_DIFFERENCE = 0.35  # the root mean square difference of a copy, in standard deviations of the original
_MIN_COPY_CORRELATION = 0.9  # of a darker or posterised copy with the original
_MIN_TONE_SHARE = 0.01  # A tone covers more of a picture than this, which a step of a soft edge does not.


@dataclass(frozen=True)
class GreyPreview:
    """A small grey copy of a picture."""

    pixels: np.ndarray
    full_size: tuple[int, int]
    is_jpeg: bool

    @property
    def is_blank(self) -> bool:
        """Whether all pixels have one value, as in the mask of a part without defects."""
        return self._contrast == 0

    @cached_property
    def looks_like_mask(self) -> bool:
        """Whether it is made of flat regions, and is no drawing or text on a light ground."""
        if self.is_jpeg and 0 < self._contrast < _MIN_CONTRAST:  # This is a dark frame that JPEG has smoothed.
            return False
        pixels = self._without_ringing
        if min(pixels.shape) < 3 or _flat_pixels(pixels).mean() < _MIN_FLAT_SHARE:
            return False
        background = np.bincount(pixels.ravel()).argmax()
        foreground = pixels != background
        if _is_speckled(pixels, int(foreground.sum())):
            return False
        return bool(background < 128) or _is_solid(foreground)

    def is_mask_of(self, picture: "GreyPreview") -> bool:
        """Return whether this could be the mask of another picture: that has its size, and is no mask or copy."""
        # A photo's EXIF orientation may swap its sides, and its mask may have been drawn either way up.
        if sorted(self.full_size) != sorted(picture.full_size):
            return False
        return self.looks_like_mask and not picture.looks_like_mask and not self._is_copy_of(picture)

    def _is_copy_of(self, picture: "GreyPreview") -> bool:
        """Return whether this shows what another picture does: in another format, darker, or with fewer tones."""
        own = self.pixels.ravel().astype(float)
        # The formats' decoders reduce by different factors.
        height, width = self.pixels.shape
        other = np.asarray(Image.fromarray(picture.pixels).resize((width, height)), float).ravel()
        if np.sqrt(np.square(own - other).mean()) < _MAX_COPY_DIFFERENCE * other.std():
            return True
        # With only two tones, a high correlation may mean that this is the mask of a bright object.
        pixels = self._without_ringing
        areas = np.bincount(pixels[:-1, :-1][_flat_pixels(pixels)])
        tone_count = int(np.count_nonzero(areas > _MIN_TONE_SHARE * pixels.size))
        return tone_count > 2 and bool(np.corrcoef(own, other)[0, 1] > _MIN_COPY_CORRELATION)

    @cached_property
    def _contrast(self) -> int:
        """The difference between the brightest and the darkest pixel."""
        return int(np.ptp(self.pixels))

    @cached_property
    def _without_ringing(self) -> np.ndarray:
        """The pixels, with the nearly black and nearly white ones made pure if most are pure already."""
        is_pure = (self.pixels == 0) | (self.pixels == 255)
        if self._contrast < _MIN_CONTRAST or is_pure.mean() < _MIN_FLAT_SHARE:
            return self.pixels
        restored = self.pixels.copy()
        restored[self.pixels < _RINGING] = 0
        restored[self.pixels > 255 - _RINGING] = 255
        return restored


def read_grey_preview(source: PictureSource, max_pixels: int) -> GreyPreview | None:
    """Return a small grey copy of a picture, or None if it cannot be read. The check of the data reports that."""
    try:
        picture = preview_for_display(source, max_pixels, _LEAST_SIDE)
    except UnreadablePicture:
        return None
    with open_header(source, max_pixels) as header:
        return GreyPreview(np.asarray(picture.convert("L")), header.size, header.format == "JPEG")


def _flat_pixels(pixels: np.ndarray) -> np.ndarray:
    """Return which pixels equal those to their right and below them. The last row and column are left off."""
    corner = pixels[:-1, :-1]
    return (corner == pixels[:-1, 1:]) & (corner == pixels[1:, :-1])


def _is_speckled(pixels: np.ndarray, foreground_size: int) -> bool:
    """Return whether a picture has more speckles than a mask with a foreground of so many pixels would."""
    height, width = pixels.shape
    centre = pixels[1:-1, 1:-1]
    offsets = [offset for offset in product(range(3), repeat=2) if offset != (1, 1)]
    neighbours = np.stack([pixels[top : top + height - 2, left : left + width - 2] for top, left in offsets])
    bright_count = int(np.count_nonzero(centre > neighbours.max(0)))
    dark_count = int(np.count_nonzero(centre < neighbours.min(0)))
    return (
        bright_count > _ALLOWED_SPECKLES + _MAX_BRIGHT_SPECKLE_SHARE * foreground_size
        or dark_count > _ALLOWED_SPECKLES + _MAX_DARK_SPECKLE_SHARE * foreground_size
    )


def _is_solid(foreground: np.ndarray) -> bool:
    """Return whether a foreground is made of areas rather than of strokes."""
    distance = max(2, min(foreground.shape) // _STROKES_PER_SIDE)
    interior = foreground.copy()
    for shift, axis in product((distance, -distance), (0, 1)):
        interior &= np.roll(foreground, shift, axis)
    return bool(interior.sum() >= _MIN_SOLID_SHARE * foreground.sum())
