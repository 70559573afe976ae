"""TIFF files as instruments write them. tifffile reads those that are more than an ordinary 8-bit picture."""

from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image
from tifffile import PHOTOMETRIC

from sightsmith.images.bit_depth import Samples
from sightsmith.images.unsupported_formats import RAW
from sightsmith.support.errors import UnreadablePicture

_ALPHA = ((1,), (2,), (999,))  # values of ExtraSamples
_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_SENSOR = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_VISIBLE = 2**24  # a 32-bit sample below this shows as black
_PAGES = 64  # that are looked at


class DeepTiff(Image.Image):
    """Stands for a page that Pillow would misread, until its samples are asked for."""

    format = "TIFF"

    def __init__(self, page: Any) -> None:
        super().__init__()
        self._page, self._size, self._mode = page, (page.imagewidth, page.imagelength), "F"
        self.getexif()[0x0112] = int(page.tags.valueof("Orientation", 1))

    def samples(self) -> Samples:
        page = self._page
        values = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # planes, height, width and samples in a plane
        values = np.moveaxis(values, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        bits, kind = page.bitspersample, values.dtype.kind
        if kind == "i" and bits == 8:
            values, white = values.astype(np.int16) + 128, 255
        elif kind == "f":
            white = 1
        elif bits >= 32 and values.max() >= _VISIBLE:
            white = np.iinfo(values.dtype).max
        else:  # 16-bit data is often stored in 32 bits
            white = 2 ** min(bits, 16) - 1
        inverted = page.photometric == PHOTOMETRIC.MINISWHITE and values.max() <= white
        return Samples(white - values.astype(np.float64) if inverted else values, white)


def deep_tiff(stream: BinaryIO) -> DeepTiff | None:
    """None if it is for Pillow to read. What has no clear meaning as one picture is refused."""
    stream.seek(0)
    file = tifffile.TiffFile(stream, name="picture", is_ome=False)
    page, *later = (one.aspage() for one in islice(file.pages, _PAGES))
    inner = [one.aspage() for one in islice(page.pages or (), _PAGES)]
    if "DNGVersion" in page.tags or any(one.photometric in _SENSOR for one in (page, *later, *inner)):
        raise UnreadablePicture(str(RAW))
    # Smaller pages are previews.
    whole = [one for one in later + inner if one.imagewidth >= page.imagewidth and not (one.is_reduced or one.is_mask)]
    stacked = file.is_stk or (file.imagej_metadata or {}).get("images", 1) > 1
    if whole or page.imagedepth > 1 or (stacked and file.series[0].size > page.size):
        raise UnreadablePicture(
            "a TIFF with several pages, which may be channels, slices or frames; save the page that matters alone, "
            "or three as the red, green and blue of one picture"
        )
    grey = page.photometric in (*_GREY, PHOTOMETRIC.PALETTE)
    colours = 1 if grey else 4 if page.photometric == PHOTOMETRIC.SEPARATED else 3
    if page.samplesperpixel > colours + (tuple(page.extrasamples) in _ALPHA):
        raise UnreadablePicture(
            f"a TIFF with {page.samplesperpixel} bands that are not colour and alpha; save one of them, or three as RGB"
        )
    if page.dtype is None or page.dtype.kind == "c":
        raise UnreadablePicture("a TIFF whose samples are no plain numbers; save it with 8 or 16 bits")
    if page.dtype.kind in "ub" and page.dtype.itemsize == 1:
        return None
    if page.photometric in (*_GREY, PHOTOMETRIC.RGB):
        return DeepTiff(page)
    if page.planarconfig == tifffile.PLANARCONFIG.SEPARATE or page.dtype != np.uint16:
        raise UnreadablePicture("a deep TIFF that is neither grey nor RGB; save it as one of those")
    return None
