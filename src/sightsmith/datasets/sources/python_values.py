"""Turning the values of NumPy, torch, pandas, Polars and Arrow into the plain ones that their makers meant.

None of those packages is imported: their values are recognised by their attributes and by the names of their types.
"""

import math
import re
from decimal import Decimal
from typing import Any

import numpy as np

from sightsmith.tasks.numbers import StoredNumber

# The significant bits of each narrow kind of float, by the name of its type. Arrow calls float32 just "float".
_SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "halffloat": 11, "float32": 24, "float": 24}
_FLOAT_TYPE = re.compile(rf"\b(?:{'|'.join(_SIGNIFICANT_BITS)})\b")
_FLOAT32_DIGITS = 9  # This many decimal digits tell any two float32 numbers apart.


def to_python(value: Any) -> Any:
    """Return a tensor, an array or a scalar of those as a Python list or number, and anything else as it is."""
    if isinstance(value, list | tuple):
        return [to_python(entry) for entry in value]
    if not hasattr(value, "tolist"):
        return value
    [plain] = shorten_floats([value.tolist()], getattr(value, "dtype", None))
    return plain


def shorten_floats(values: list[Any], stored_type: object) -> list[Any]:
    """Return values, or lists of them, with only the digits that the type in which they were stored can hold.

    The float32 0.1 comes to Python as 0.10000000149011612, and here becomes 0.1 again.
    """
    match = _FLOAT_TYPE.search(str(stored_type).lower())
    if not match:
        return values
    return [_shorten(value, _SIGNIFICANT_BITS[match[0]]) for value in values]


def _shorten(value: Any, bits: int) -> Any:
    """Return the shortest decimal that rounds to a float of so many bits. Whole numbers are exact, and stay."""
    if isinstance(value, list):
        return [_shorten(entry, bits) for entry in value]
    if isinstance(value, np.floating):  # Older releases of pyarrow give a float16 as NumPy's scalar.
        value = float(value)
    if not has_fraction(value):
        return value
    _, exponent = math.frexp(value)
    half_step = math.ldexp(1, exponent - bits - 1)
    roundings = (float(f"{value:.{digits}g}") for digits in range(1, _FLOAT32_DIGITS + 1))
    return next((rounded for rounded in roundings if abs(rounded - value) < half_step), value)


def has_fraction(value: Any) -> bool:
    """Return whether a value is a finite float that is not whole."""
    return isinstance(value, float) and value % 1 > 0


def is_missing(value: Any) -> bool:
    """Return whether a value is None, NaN, pandas' NA or NaT, or blank text."""
    value = to_python(value)
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def value_text(value: Any) -> str:
    """Return a plain value as text. That of a float is marked, so that its dot is sure to be a decimal point."""
    return StoredNumber(value) if isinstance(value, float | Decimal) else str(value).strip()
