"""Pictures that can be read, but perhaps not as they were meant."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import Reader
from sightsmith.images.decoding import decode, opened
from sightsmith.support.console import track

_DARK = 17  # of 255: where 12 bits of 16 end
_LONG = 3  # times as long, for its width, as the usual picture
_SMALL = 4  # times smaller than the usual picture


def oddities(examples: Sequence[Example], reader: Reader) -> list[dict[str, str]]:
    headers = []
    for example in track(examples, "Headers", len(examples)):
        with opened(example.source, reader.decoding.max_pixels) as picture:
            layout = str(picture.tile[0].args) if getattr(picture, "tile", None) else ""  # type: ignore[attr-defined]
            deep = picture.mode[0] in "IF" or ";16" in layout
            frames = getattr(picture, "is_animated", False) and picture.format != "MPO"
            headers.append((min(picture.size), max(picture.size), deep, frames))
    if not headers:
        return []
    usual_side, usual_shape = median(short for short, *_ in headers), median(b / a for a, b, *_ in headers)
    found = []
    for example, (short, long, deep, frames) in zip(examples, headers, strict=True):
        notes = {
            **_tone(example, deep, reader),
            "small": short * _SMALL <= usual_side and f"its short side is {short} px; the usual is {usual_side:.0f}",
            "long": long / short >= _LONG * usual_shape and f"it is {long}×{short}, so a centre crop sees little of it",
            "frames": frames and "it has several frames; only the first is read",
        }
        found += [{"path": str(example), "kind": kind, "note": note} for kind, note in notes.items() if note]
    return found


def _tone(example: Example, deep: bool, reader: Reader) -> dict[str, str]:
    """The thumbnail raises the suspicion; the whole picture, where a small mark still shows, settles it."""
    small = np.frombuffer(example.thumbnail, np.uint8).reshape(-1, 3)
    if small.max() > _DARK and np.ptp(small, axis=0).max() > 1:
        return {}
    whole = np.asarray(decode(example.source, reader.decoding.max_pixels, None, reader.preprocessing.levels))
    if whole.max() <= _DARK and deep:
        return {"low-bits": "it reads nearly black in the range of the other deep pictures; save it on their scale"}
    if np.ptp(whole, axis=(0, 1)).max() <= 1:
        return {"blank": "it is one flat colour"}
    return {"dark": "it is nearly black"} if whole.max() <= _DARK else {}
