"""Reading TIFF files as instruments write them.

Every TIFF is first checked with tifffile, and refused if it has no clear meaning as one picture. Pillow then reads an
ordinary 8-bit picture, and tifffile reads a grey or RGB one whose samples are wider, signed or floating-point.
"""

from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from sightsmith.images.bit_depth import LazySamplesImage, Samples
from sightsmith.images.orientation import ORIENTATION_TAG, UPRIGHT
from sightsmith.images.unsupported_formats import RAW
from sightsmith.support.errors import UnreadablePicture

_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_RAW_SENSOR = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_ONE_ALPHA_BAND = ((1,), (2,), (999,))  # values of the ExtraSamples tag; 999 is Corel Draw's
_LEAST_VISIBLE_32_BIT_VALUE = 2**24  # On the full 32-bit scale, a value below this shows as black.
_MAX_PAGES_CHECKED = 64


class HighBitDepthTiff(LazySamplesImage):
    """A TIFF page that tifffile reads, because Pillow would misread it."""

    format = "TIFF"

    def __init__(self, page: Any) -> None:
        super().__init__()
        self._page = page
        self._size = (page.imagewidth, page.imagelength)
        self._mode = "F"
        self.getexif()[ORIENTATION_TAG] = int(page.tags.valueof("Orientation", UPRIGHT))

    def samples(self) -> Samples:
        """Read the page's values as H×W×C, so that 0 is black."""
        page = self._page
        # The channels may be stored as separate planes or interleaved, so both axes are merged into one.
        values = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # planes × H × W × interleaved channels
        values = np.moveaxis(values, 0, 2).reshape(page.imagelength, page.imagewidth, -1)

        if values.dtype.kind == "i" and page.bitspersample == 8:
            values = values.astype(np.int16) + 128
        white = _white_value(values, page.bitspersample)
        if page.photometric == PHOTOMETRIC.MINISWHITE and values.max() <= white:
            values = white - values.astype(np.float64)
        return Samples(values, white)


def open_high_bit_depth_tiff(stream: BinaryIO) -> HighBitDepthTiff | None:
    """Check a TIFF and return its picture, or None if Pillow is to read it."""
    stream.seek(0)
    file = tifffile.TiffFile(stream, name="picture", is_ome=False)
    page, *other_pages = (entry.aspage() for entry in islice(file.pages, _MAX_PAGES_CHECKED))
    sub_pages = page.pages or ()
    other_pages.extend(entry.aspage() for entry in islice(sub_pages, _MAX_PAGES_CHECKED))

    # The first page of a camera's raw file is often only a preview, so the other pages are checked too.
    if "DNGVersion" in page.tags or any(each.photometric in _RAW_SENSOR for each in (page, *other_pages)):
        raise UnreadablePicture(str(RAW))
    _check_single_picture(file, page, other_pages)
    _check_bands(page)
    if page.dtype is None or page.dtype.kind == "c":
        raise UnreadablePicture("a TIFF whose samples are not plain numbers; save it with 8 or 16 bits")

    has_ordinary_samples = page.dtype.kind in "ub" and page.dtype.itemsize == 1  # unsigned bytes, or single bits
    if has_ordinary_samples:
        return None
    if page.photometric in (*_GREY, PHOTOMETRIC.RGB):
        return HighBitDepthTiff(page)
    # Any other colour space is left to Pillow, but only if its samples are interleaved and have 16 bits.
    if page.planarconfig == tifffile.PLANARCONFIG.SEPARATE or page.dtype != np.uint16:
        raise UnreadablePicture("a TIFF of high bit depth that is neither grey nor RGB; save it as one of those")
    return None


def _check_single_picture(file: tifffile.TiffFile, page: Any, other_pages: list[Any]) -> None:
    """Refuse a file that holds more than one picture. Masks and smaller pages, which are previews, do not count."""
    has_second_picture = any(
        other.imagewidth >= page.imagewidth and not other.is_reduced and not other.is_mask for other in other_pages
    )
    # MetaMorph's STK files and ImageJ's can store a whole stack behind a single page.
    declares_stack = file.is_stk or (file.imagej_metadata or {}).get("images", 1) > 1
    if has_second_picture or page.imagedepth > 1 or (declares_stack and file.series[0].size > page.size):
        raise UnreadablePicture(
            "a TIFF with several pages, which may be channels, slices or frames; save the page that matters alone, "
            "or three as the red, green and blue of one picture"
        )


def _check_bands(page: Any) -> None:
    """Refuse a page that has more bands than its colour space and one alpha band account for."""
    if page.photometric in (*_GREY, PHOTOMETRIC.PALETTE):
        colour_bands = 1
    elif page.photometric == PHOTOMETRIC.SEPARATED:  # CMYK
        colour_bands = 4
    else:
        colour_bands = 3
    alpha_bands = 1 if tuple(page.extrasamples) in _ONE_ALPHA_BAND else 0

    if page.samplesperpixel > colour_bands + alpha_bands:
        raise UnreadablePicture(
            f"a TIFF with {page.samplesperpixel} bands that are not colour and alpha; save one of them, or three as RGB"
        )


def _white_value(values: np.ndarray, bits: int) -> int:
    """Return the value that stands for white among samples that are stored with this many bits."""
    if values.dtype.kind == "f":
        return 1
    if bits >= 32 and values.max() >= _LEAST_VISIBLE_32_BIT_VALUE:
        return np.iinfo(values.dtype).max
    return 2 ** min(bits, 16) - 1  # 16-bit data is often stored in 32 bits.
