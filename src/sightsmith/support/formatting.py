"""Numbers, times, sizes and commands as text, written the same way in the terminal and on pages."""

import math
import re
import shlex
import sys
import unicodedata
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from string import Formatter

# The fewest and the most significant digits that a number is written with.
_MIN_DIGITS = 4
_MAX_DIGITS = 15

_PLAIN_EXPONENTS = range(-9, 16)  # A number with such a power of ten is written out in full.
_SCORE_DECIMALS = range(3, 9)

_UNITS_WITHOUT_SPACE = ("%", "‰", "°", "'", '"', "′", "″")


def abbreviate_count(number: int | None) -> str:
    """Return a large count, such as of parameters, in the form 23.83M or 1.81G. None gives a dash."""
    if number is None:
        return "-"
    if number >= 1e9:
        return f"{number / 1e9:.2f}G"
    if number >= 1e6:
        return f"{number / 1e6:.2f}M"
    return f"{number / 1e3:.2f}K"


def probability_text(probability: float) -> str:
    """Return a probability as a whole percentage. It is only an estimate, so it is never shown as 100%."""
    return ">99%" if probability > 0.99 else f"{probability:.0%}"


def number_text(value: float, scale: float) -> str:
    """Write a number with four digits, or with as many more as show a tenth of `scale`, such as its error."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    whole_digits = math.floor(math.log10(abs(value))) + 1  # 3 for 123.4, and -1 for 0.01234
    if scale > 0:
        decimals = 1 - math.floor(math.log10(scale))
        digits = max(_MIN_DIGITS, whole_digits, whole_digits + decimals)
    else:
        digits = _MAX_DIGITS
    return plain_number(value, f",.{min(digits, _MAX_DIGITS)}g")


def plain_number(value: float, spec: str) -> str:
    """Format a number by a spec such as ",.4g", but write 35,180 where that would give 3.518e+04."""
    text = format(value, spec)
    _, _, exponent = text.partition("e")
    if not exponent or int(exponent) not in _PLAIN_EXPONENTS:
        return text
    sign = "+" if text.startswith("+") else ""
    return format(Decimal(text), f"{sign},f")


class _PlainFormatter(Formatter):
    def format_field(self, value: float, format_spec: str) -> str:
        return plain_number(value, format_spec)


class PlainPattern(str):
    """A pattern such as "{:,.4g} kg", whose `format` writes numbers without an exponent."""

    def format(self, *args: object, **kwargs: object) -> str:
        return _PlainFormatter().format(self, *args, **kwargs)


def score_texts(score: float, limit: float) -> tuple[str, str]:
    """Write a picture's score and the limit that it is set against, with enough digits to tell them apart."""
    for decimals in _SCORE_DECIMALS:
        if round(score, decimals) != round(limit, decimals):
            break
    return f"{score:.{decimals}f}", f"{limit:.{decimals}f}"


def score_against_limit(score: float, limit: float) -> str:
    """Return a phrase such as "score 0.212, within the limit of 0.305"."""
    score_text, limit_text = score_texts(score, limit)
    side = "over" if score > limit else "within"
    return f"score {score_text}, {side} the limit of {limit_text}"


def with_unit(number: str, unit: str | None) -> str:
    """Return a number's text with its unit, if it has one: "20 g", "35%" or "€4.5"."""
    if not unit:
        return number
    if unicodedata.category(unit[-1]) == "Sc":  # This is a currency's symbol.
        return unit + number
    return number + unit if unit in _UNITS_WITHOUT_SPACE else f"{number} {unit}"


def interval_texts(value: float, interval: Sequence[float], unit: str | None = None) -> tuple[str, str]:
    """Write a value and its interval, with enough digits to tell the three numbers apart."""
    low, high = interval
    half_width = (high - low) / 2
    value_text, low_text, high_text = (with_unit(number_text(end, half_width), unit) for end in (value, low, high))
    return value_text, f"{low_text} to {high_text}"


def duration_text(seconds: float) -> str:
    """Return a duration as 01:37, or from an hour upwards as 2:01:37."""
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")


def cost_text(seconds: float, memory_bytes: int) -> str:
    """Return an estimate such as "about 01:37 and 2.5 GB of memory". A memory of 0 is unknown, and is left out."""
    text = f"about {duration_text(seconds)}"
    if memory_bytes:
        text += f" and {memory_bytes / 1e9:.1f} GB of memory"
    return text


def size_text(size: int | Sequence[int]) -> str:
    """Return one side as "224", or a height and a width as "224x320"."""
    return str(size) if isinstance(size, int) else f"{size[0]}x{size[1]}"


def frame_name(video: object, seconds: float | None) -> str:
    """Return the name of a video's frame, such as "clip.mp4 at 1.5 s". A still picture has no time to add."""
    return str(video) if seconds is None else f"{video} at {seconds:.10g} s"


def command_text(*words: object) -> str:
    """Return the sightsmith command with these arguments, quoted so that it can be pasted into this system's shell."""
    return " ".join(map(shell_word, ["sightsmith", *words]))


def shell_word(word: object) -> str:
    """Return one argument, in the quotes of this system's shell if it needs any. Windows' cmd knows no single ones."""
    text = str(word)
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w.:\\/=-]+", text):
        return text
    # Backslashes escape a quote that follows them, so there they are doubled.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '""')
    return f'"{escaped}"'
