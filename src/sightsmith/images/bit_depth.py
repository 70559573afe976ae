"""Samples of more than 8 bits, and the one range that brings a data set's to bytes."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sightsmith.support.errors import UnreadablePicture

Levels = tuple[float, float]  # the samples that become black and white

_STRAYS = 0.0005  # the share of a picture's samples, at each end, that may be dead or hot pixels
_LOOKED_AT = 2**18  # samples of a picture


class Samples(NamedTuple):
    values: np.ndarray  # H×W×C; a second or fourth channel is opacity
    white: float  # as the format has it

    @property
    def colours(self) -> np.ndarray:
        return self.values[:, :, : 1 if self.values.shape[2] < 3 else 3]

    def as_bytes(self, levels: Levels | None) -> np.ndarray:
        """Without levels, the format's whole range is taken."""
        colours = self._whole(self.colours) if levels is None else self._between(*levels)
        opacity = self.values[:, :, colours.shape[2] :]
        both = np.dstack([colours, self._whole(opacity)]) if opacity.size else colours
        return both[:, :, 0] if both.shape[2] == 1 else both

    def _whole(self, values: np.ndarray) -> np.ndarray:
        if not 0 <= values.min() <= values.max() <= self.white:
            raise UnreadablePicture(
                f"{values.dtype} samples run from {values.min()} to {values.max()}; scale them to 0 to {self.white}"
            )
        return np.rint(values * np.float32(255 / self.white)).astype(np.uint8)

    def _between(self, low: float, high: float) -> np.ndarray:
        scaled = self.colours.astype(np.result_type(self.values.dtype, np.float32))
        np.nan_to_num(scaled, copy=False, nan=low, posinf=high, neginf=low)
        least, most = scaled.min(), scaled.max()
        if least < most and not (least < high and low < most):
            raise UnreadablePicture(
                f"its samples run from {least:g} to {most:g}, outside the {low:g} to {high:g} of the training "
                "pictures; save it on their scale"
            )
        scaled -= low
        scaled *= 255 / (high - low)
        return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def levels_of(pictures: Iterable[Samples]) -> Levels | None:
    """None if there are none, or if they fill their format's range as ordinary photos do."""
    ranges, fit = [], True
    for picture in pictures:
        step = math.ceil(math.sqrt(picture.colours.size / _LOOKED_AT))
        values = picture.colours[::step, ::step].astype(float).ravel()
        fit &= bool(0 <= picture.colours.min() <= picture.colours.max() <= picture.white)
        values = values[np.isfinite(values) & (np.abs(values) < 1e30)]  # no data is often marked by a float's limit
        inner = values[(values != 0) & (values != picture.white)]  # or by black; and white is saturation
        values = inner if inner.size and np.ptp(inner) else values
        if values.size and np.ptp(values):
            low, high = np.quantile(values, (_STRAYS, 1 - _STRAYS), method="nearest")
            ranges.append((low, high, picture.white) if low < high else (values.min(), values.max(), picture.white))
    if not ranges:
        return None
    lows, highs, whites = np.array(ranges, float).T
    if fit and all(highs[whites == white].max() - lows[whites == white].min() > white / 2 for white in set(whites)):
        return None
    # A few pictures that lie far from the rest are not to flatten them.
    bottom, top = np.quantile(lows, 0.05, method="higher"), np.quantile(highs, 0.95, method="lower")
    low, high = lows[lows >= bottom - 2 * (top - bottom)].min(), highs[highs <= top + 2 * (top - bottom)].max()
    # Round numbers, so that a few more pictures give the same range, and the cached features stay good.
    unit = 2.0 ** math.floor(math.log2((high - low) / 16))
    return math.floor(low / unit - 0.5) * unit, math.ceil(high / unit + 0.5) * unit


def levels_note(levels: Levels) -> str:
    return f"The pictures have more than 8 bits; {levels[0]:,g} is read as black, and {levels[1]:,g} as white."
