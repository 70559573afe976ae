"""Finding pictures that can be read, but are unusual: dark, blank, small, long or animated."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import Reader
from sightsmith.images.decoding import decode, open_header
from sightsmith.support.console import track

# A picture is dark if no value is above this, out of 255. That just covers 12-bit values read on a 16-bit scale.
_MAX_DARK_VALUE = 17
_LONG_FACTOR = 3  # A picture is long if its aspect ratio is this many times the median.
_SMALL_FACTOR = 4  # A picture is small if the median short side is this many times its own.


class _PictureHeader(NamedTuple):
    """What a file's header says about its picture."""

    short_side: int
    long_side: int
    has_high_bit_depth: bool
    is_animated: bool


def find_oddities(examples: Sequence[Example], reader: Reader) -> list[dict[str, str]]:
    """Return the `path`, the `kind` and a `note` for each oddity. One picture may have several."""
    headers = [_read_header(example, reader) for example in track(examples, "Reading sizes", len(examples))]
    if not headers:
        return []
    median_short_side = median(header.short_side for header in headers)
    median_aspect_ratio = median(header.long_side / header.short_side for header in headers)

    oddities = []
    for example, header in zip(examples, headers, strict=True):
        notes = _notes_on_pixels(example, header.has_high_bit_depth, reader)
        if header.short_side * _SMALL_FACTOR <= median_short_side:
            notes["small"] = f"its short side is {header.short_side} px; the usual is {median_short_side:.0f}"
        if not example.region and header.long_side / header.short_side >= _LONG_FACTOR * median_aspect_ratio:
            notes["long"] = f"it is {header.long_side}×{header.short_side}, so a centre crop sees little of it"
        if header.is_animated:
            notes["frames"] = "it has several frames; only the first is read"
        oddities += [{"path": str(example), "kind": kind, "note": note} for kind, note in notes.items()]
    return oddities


def _read_header(example: Example, reader: Reader) -> _PictureHeader:
    """Read a picture's header, without decoding its pixels."""
    with open_header(example.source, reader.decoding.max_pixels) as picture:
        # Pillow gives 16-bit colour the mode "RGB", so only its decoder's arguments, such as "RGB;16B", show the depth.
        tiles = getattr(picture, "tile", None)
        decoder_arguments = str(tiles[0].args) if tiles else ""
        return _PictureHeader(
            short_side=min(picture.size),
            long_side=max(picture.size),
            has_high_bit_depth=picture.mode.startswith(("I", "F")) or ";16" in decoder_arguments,
            # An MPO file is a camera's JPEG with further pictures embedded, such as a preview.
            is_animated=getattr(picture, "is_animated", False) and picture.format != "MPO",
        )


def _notes_on_pixels(example: Example, has_high_bit_depth: bool, reader: Reader) -> dict[str, str]:
    """Return a note, by its kind, if the picture is dark or blank.

    The thumbnail clears most pictures cheaply. The others are decoded in full, where a small mark still shows.
    """
    thumbnail = np.frombuffer(example.thumbnail, np.uint8).reshape(-1, 3)
    if not _is_dark(thumbnail) and not _is_flat(thumbnail):
        return {}

    picture = decode(example.source, reader.decoding.max_pixels, None, reader.preprocessing.levels, example.region)
    pixels = np.asarray(picture).reshape(-1, 3)
    if _is_dark(pixels) and has_high_bit_depth:
        note = "it reads nearly black in the range of the other pictures of high bit depth; save it on their scale"
        return {"low-bits": note}
    if _is_flat(pixels):
        return {"blank": "it is one flat colour"}
    if _is_dark(pixels):
        return {"dark": "it is nearly black"}
    return {}


def _is_dark(pixels: np.ndarray) -> bool:
    return bool(pixels.max() <= _MAX_DARK_VALUE)


def _is_flat(pixels: np.ndarray) -> bool:
    """Return whether no channel of these N×3 pixels varies by more than one level."""
    return bool(np.ptp(pixels, axis=0).max() <= 1)
