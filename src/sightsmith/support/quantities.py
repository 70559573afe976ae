"""Parsing the sizes, shares and durations that people write in flags and arguments."""

import re
from decimal import Decimal

from sightsmith.support.errors import SightsmithError, require

Size = tuple[int, int]  # height, width
MAX_SIDE = 4096

_SIZE = re.compile(r"\s*(?P<height>\d{1,9})\s*(?:[xX×]\s*(?P<width>\d{1,9}))?\s*")
_SHARE = re.compile(r"\s*(?P<number>[-+.\de]+)\s*(?P<percent>%?)\s*")

_NUMBER = r"(\d+(?:\.\d+)?)"
# A duration is any of hours, minutes and seconds, in that order; or a bare number of seconds; or milliseconds.
_DURATION = re.compile(rf"(?:{_NUMBER}h)?(?:{_NUMBER}m(?:in)?)?(?:{_NUMBER}s)?|{_NUMBER}|{_NUMBER}ms")
_UNIT_SECONDS = (3600, 60, 1, 1, 0.001)  # the unit of each number in that pattern


def parse_size(size: int | str | Size) -> Size:
    """Return the (height, width) of a size that is written as 224, "224", "224x320" or (224, 320)."""
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    match = _SIZE.fullmatch(text)
    if not match:
        raise SightsmithError(f"'{text}' is not a size; give one side (224) or HEIGHTxWIDTH (224x320).")
    height = int(match["height"])
    width = int(match["width"] or match["height"])
    require(
        1 <= height <= MAX_SIDE and 1 <= width <= MAX_SIDE,
        f"'{text}' is out of range; keep each side from 1 to {MAX_SIDE}.",
    )
    return height, width


def parse_share(share: float | str) -> float:
    """Return the number for a share that is written as 0.05 or "5%". The caller checks its range."""
    error = SightsmithError(f"takes a share, such as 0.05 or 5%, not '{share}'.")  # the flag's name is put before this
    match = _SHARE.fullmatch(str(share))
    if not match:
        raise error
    divisor = 100 if match["percent"] else 1
    try:
        # Dividing as a Decimal makes "0.7%" the very same float as 0.007.
        return float(Decimal(match["number"]) / divisor)
    except ArithmeticError:
        raise error from None


def parse_duration(duration: float | str) -> float:
    """Return the seconds in a duration that is written as 90, "90s", "10m", "1.5h", "1h30m" or "250ms"."""
    text = str(duration).lower().replace(" ", "")
    match = _DURATION.fullmatch(text)
    if not text or not match:
        raise SightsmithError(f"'{duration}' is not a duration; write it as 90s, 10m or 1h30m.")
    numbers = [float(number or 0) for number in match.groups()]
    return sum(number * unit for number, unit in zip(numbers, _UNIT_SECONDS, strict=True))
