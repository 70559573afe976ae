"""What Pillow leaves to its caller in a TIFF: bands that are no colours, and the range of deep samples."""

from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import TiffImagePlugin as tiff

from sightsmith.support.errors import UnreadablePicture

_WHITE_IS_ZERO, _RGB, _CMYK = 0, 2, 5  # values of the tag PhotometricInterpretation
_ALPHA = ((1,), (2,), (999,))  # values of ExtraSamples
_VISIBLE = 2**24  # a 32-bit sample below this shows as black

# Pillow has decoders for these layouts of unsigned grey samples, but lists only some of them.
for _order in (tiff.II, tiff.MM):
    _big = "B" * (_order == tiff.MM)
    for _bits, _modes in {12: ("I;16", "I;12"), 16: (f"I;16{_big}",) * 2, 32: ("I", f"I;32{_big}")}.items():
        for _photometric in (0, 1):
            tiff.OPEN_INFO.setdefault((_order, _photometric, (1,), 1, (_bits,), ()), _modes)


def check_bands(stream: BinaryIO) -> None:
    """Pillow would drop a fourth band, or take it for opacity."""
    stream.seek(0)
    header, tags = stream.read(8), {}
    with suppress(Exception):  # a damaged header is for Pillow to report
        directory = tiff.ImageFileDirectory_v2(header + stream.read(8 * (43 in header[2:4])))  # 43 is BigTIFF
        stream.seek(directory.next)
        directory.load(stream)
        tags = {
            tag: directory.get(tag)
            for tag in (tiff.SAMPLESPERPIXEL, tiff.PHOTOMETRIC_INTERPRETATION, tiff.EXTRASAMPLES)
        }
    bands, photometric = tags.get(tiff.SAMPLESPERPIXEL) or 1, tags.get(tiff.PHOTOMETRIC_INTERPRETATION)
    colours = 4 if photometric == _CMYK else 1 if photometric in (0, 1, 3) else 3
    if bands > colours + (tags.get(tiff.EXTRASAMPLES) in _ALPHA):
        raise UnreadablePicture(
            f"a TIFF with {bands} bands that are not colour and alpha, of which one or three must be chosen"
        )


def grey_samples(picture: tiff.TiffImageFile) -> tuple[np.ndarray, int]:
    """Samples of more than 8 bits, with 0 for black, and the value that is white."""
    tags, swapped = picture.tag_v2, _is_swapped(picture)
    samples = np.asarray(picture)
    samples = samples.byteswap() if swapped else samples
    [bits], unsigned = tags[tiff.BITSPERSAMPLE][:1], tags.get(tiff.SAMPLEFORMAT, (1,))[0] == 1
    samples = samples.view(np.uint32) if bits == 32 and unsigned else samples
    if picture.mode == "F":
        white = 1
    elif bits == 32 and samples.max() >= _VISIBLE:
        white = 2 ** (32 if unsigned else 31) - 1
    else:  # 16-bit data is often stored in 32 bits
        white = 2 ** min(bits, 16) - 1
    inverted = tags.get(tiff.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
    return white - samples if inverted and samples.max() <= white else samples, white


def _is_swapped(picture: tiff.TiffImageFile) -> bool:
    """libtiff hands over samples in this machine's byte order, which Pillow then swaps, except in I;16."""
    layout = picture.tile[0].args[0] if picture.tile and picture.use_load_libtiff else ""  # type: ignore[index]
    return layout in ("I;32B", "I;32BS", "F;32BF")
