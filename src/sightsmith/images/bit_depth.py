"""Reading pictures of high bit depth, which have more than 8 bits for each sample, and bringing them to 8 bits.

Either the format's whole range is mapped to 0 to 255, or a narrower one, the data set's `Levels`. The module
`levels` finds those.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from sightsmith.support.errors import UnreadablePicture

Levels = tuple[float, float]  # the sample values that become black and white

WHITE_16_BITS = 65535


class Samples(NamedTuple):
    """A picture's values at their full bit depth."""

    values: np.ndarray  # H×W×C, where a second or a fourth channel is opacity
    white: float  # the value that stands for white in the picture's format

    @property
    def colours(self) -> np.ndarray:
        """The grey channel or the three colour channels, without the opacity."""
        channels = 1 if self.values.shape[2] < 3 else 3
        return self.values[:, :, :channels]

    def to_8_bits(self, levels: Levels | None) -> np.ndarray:
        """Return the picture as bytes, H×W if it is plain grey. Without `levels`, the format's whole range is used."""
        result = self._scale_whole_range(self.colours) if levels is None else self._scale_colours_between(*levels)
        opacity = self.values[:, :, result.shape[2] :]
        if opacity.size:
            result = np.dstack([result, self._scale_whole_range(opacity)])
        return result[:, :, 0] if result.shape[2] == 1 else result

    def _scale_whole_range(self, values: np.ndarray) -> np.ndarray:
        """Map the range from 0 to `white` to bytes, and refuse values outside it."""
        if not 0 <= values.min() <= values.max() <= self.white:
            raise UnreadablePicture(
                f"{values.dtype} samples run from {values.min()} to {values.max()}; scale them to 0 to {self.white}"
            )
        return np.rint(values * np.float32(255 / self.white)).astype(np.uint8)

    def _scale_colours_between(self, low: float, high: float) -> np.ndarray:
        """Map the range from `low` to `high` to bytes, and clip values outside it.

        A picture that lies wholly outside the range is refused, unless it is blank, since clipping would erase it.
        """
        values = self.colours.astype(np.result_type(self.values.dtype, np.float32))
        np.nan_to_num(values, copy=False, nan=low, posinf=high, neginf=low)

        smallest = values.min()
        largest = values.max()
        overlaps_range = smallest < high and low < largest
        if smallest < largest and not overlaps_range:
            raise UnreadablePicture(
                f"its samples run from {smallest:g} to {largest:g}, outside the {low:g} to {high:g} of the training "
                "pictures; save it on their scale"
            )

        # These steps work in place, since the picture may be very large.
        values -= low
        values *= 255 / (high - low)
        values.clip(0, 255, out=values)
        np.rint(values, out=values)
        return values.astype(np.uint8)


class LazySamplesImage(Image.Image):
    """A picture that Pillow would misread. It has a header, but its pixels come only from `samples`."""

    def samples(self) -> Samples:
        """Read the picture's values from its file."""
        raise NotImplementedError


def read_samples(picture: Image.Image, include_colour_png: bool) -> Samples | None:
    """Return the values of a picture of high bit depth, or None if it is left to Pillow.

    Pillow keeps only the high byte of each sample in a 16-bit colour PNG. With `include_colour_png`, such a file is
    read in full by another decoder.
    """
    if isinstance(picture, LazySamplesImage):
        return picture.samples()
    if picture.mode in ("I", "F") or picture.mode.startswith("I;16"):
        white = 1 if picture.mode == "F" else WHITE_16_BITS
        return Samples(np.asarray(picture)[:, :, None], white)
    if include_colour_png and isinstance(picture, PngImageFile) and _has_16_bits(picture):
        from imagecodecs import png_decode  # Only these files need it.

        assert picture.fp
        picture.fp.seek(0)
        return Samples(png_decode(picture.fp.read()), WHITE_16_BITS)
    return None


def convert_to_8_bits(picture: Image.Image, levels: Levels | None) -> Image.Image | None:
    """Return an 8-bit copy of a picture of high bit depth, or None if the picture is left to Pillow.

    Pillow's own conversion cannot be used for grey pictures, because it clips their values at 255.
    """
    samples = read_samples(picture, include_colour_png=levels is not None)
    if samples is None:
        return None

    values = samples.values
    is_16_bit_colour = values.shape[2] > 2 and values.dtype == np.uint16 and samples.white == WHITE_16_BITS
    if is_16_bit_colour and levels is None:
        # Taking the high byte gives a TIFF the same pixels that Pillow gives a PNG.
        return Image.fromarray((values >> 8).astype(np.uint8))

    result = Image.fromarray(samples.to_8_bits(levels))
    transparent_value = picture.info.get("transparency")
    if result.mode == "L" and transparent_value is not None:
        result.putalpha(Image.fromarray(values[:, :, 0] != transparent_value))
    return result


def _has_16_bits(picture: PngImageFile) -> bool:
    """Tell whether a PNG that is not yet loaded stores 16 bits for each sample."""
    return bool(picture.tile) and ";16" in str(picture.tile[0].args)


def levels_note(levels: Levels) -> str:
    """Return the sentence that tells the user how their pictures are scaled."""
    return f"The pictures have more than 8 bits; {levels[0]:,g} is read as black, and {levels[1]:,g} as white."
