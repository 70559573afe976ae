"""Finding a data set's levels: the sample values to read as black and white in its pictures of high bit depth.

An instrument often uses a narrow part of its format's range, which would become a flat grey in 8 bits. So each
picture's range is measured without its dead and hot pixels, and one range is chosen that covers them all, apart from
outliers. All pictures share it, so that their brightness stays comparable.
"""

import math
from collections.abc import Iterable

import numpy as np

from sightsmith.images.bit_depth import Levels, Samples

_SAMPLES_PER_PICTURE = 2**18  # about how many of a picture's values are looked at
_FAULTY_SHARE = 0.0005  # the share of a picture's values, at each end, that may be dead or hot pixels
_NO_DATA_MAGNITUDE = 1e30  # Missing data is often marked by a value near the limit of a float.
_OUTLIER_DISTANCE = 2  # how far outside the usual range a picture may reach, in widths of that range
_ROUNDING_STEPS = 16  # the least number of rounding steps that fit between the levels


def estimate_levels(pictures: Iterable[Samples]) -> Levels | None:
    """Return one range of values that covers these pictures.

    Return None if they need none: when all are blank, or when they fill their format's range as ordinary photos do.
    """
    ranges = []
    all_within_format = True
    for picture in pictures:
        if not 0 <= picture.colours.min() <= picture.colours.max() <= picture.white:
            all_within_format = False
        value_range = _measure_range(picture)
        if value_range is not None:
            ranges.append((*value_range, picture.white))
    if not ranges:
        return None

    lows, highs, whites = np.array(ranges, float).T
    if all_within_format and _fill_their_formats(lows, highs, whites):
        return None
    low, high = _span_without_outliers(lows, highs)
    return _round_outwards(low, high)


def _measure_range(picture: Samples) -> tuple[float, float] | None:
    """Return a picture's lowest and highest value without its dead and hot pixels, or None if it is blank."""
    stride = math.ceil(math.sqrt(picture.colours.size / _SAMPLES_PER_PICTURE))
    values = picture.colours[::stride, ::stride].astype(float).ravel()
    values = values[np.isfinite(values) & (np.abs(values) < _NO_DATA_MAGNITUDE)]

    # Black often marks missing data too, and white is saturation, so both are left out if the rest has a range.
    mid_tones = values[(values != 0) & (values != picture.white)]
    if _varies(mid_tones):
        values = mid_tones
    if not _varies(values):
        return None

    low, high = np.quantile(values, (_FAULTY_SHARE, 1 - _FAULTY_SHARE), method="nearest")
    if low < high:
        return low, high
    return values.min(), values.max()


def _varies(values: np.ndarray) -> bool:
    """Tell whether an array holds at least two different values."""
    return bool(values.size > 0 and np.ptp(values) > 0)


def _fill_their_formats(lows: np.ndarray, highs: np.ndarray, whites: np.ndarray) -> bool:
    """Tell whether the pictures of each format together span more than half of that format's range."""
    for white in set(whites):
        in_format = whites == white
        if highs[in_format].max() - lows[in_format].min() <= white / 2:
            return False
    return True


def _span_without_outliers(lows: np.ndarray, highs: np.ndarray) -> Levels:
    """Return the span of the pictures' ranges, without the few far from the rest, which would flatten the others."""
    usual_low = np.quantile(lows, 0.05, method="higher")
    usual_high = np.quantile(highs, 0.95, method="lower")
    margin = _OUTLIER_DISTANCE * (usual_high - usual_low)
    low = lows[lows >= usual_low - margin].min()
    high = highs[highs <= usual_high + margin].max()
    return low, high


def _round_outwards(low: float, high: float) -> Levels:
    """Widen a range to multiples of a power of two.

    A few more pictures then give the same levels, so that the cached features stay valid.
    """
    step = 2.0 ** math.floor(math.log2((high - low) / _ROUNDING_STEPS))
    return math.floor(low / step - 0.5) * step, math.ceil(high / step + 0.5) * step
