"""The text that a spreadsheet displays for an xlsx cell.

A cell stores a value and a number format. The user sees the two combined, so 7 in the format 000 is the label "007".
A format has sections that semicolons divide: for positive numbers, negative numbers, zero and text. Only simple
sections are applied here. A cell with any other, such as a date or a fraction, becomes an `UnclearCell`.
"""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from sightsmith.tasks.numbers import StoredNumber

# What may surround the value: "quoted" or \escaped text, _ for padding, a [Colour], signs and currency symbols.
_DECORATION = r"""(?:"[^"]*"|\\.|_.|\[[A-Za-z]{3,}\]|[-+$€£() :%])*"""

# In a pattern of digits, 0 is a digit that is always shown, and # one that is shown only if it is needed.
_SIMPLE_SECTION = re.compile(
    rf"""
    (?P<prefix>{_DECORATION})
    (?:
        (?P<general>General|@)
        | (?P<grouping>[\#,]*) (?P<zeros>0*) (?: \. (?P<fixed_decimals>0*) (?P<optional_decimals>\#*) )?
    )
    (?P<suffix>{_DECORATION})
    """,
    re.VERBOSE,
)

_SIGNIFICANT_DIGITS = 15  # as many as a spreadsheet shows, so that 0.1 + 0.2 is 0.3
_WIDE_PRECISION = 400  # enough digits for the largest float, which has 309 before its point


class UnclearCell(str):
    """The stored value of a cell whose displayed text depends on the reader's language, or is not worked out here."""

    description: str  # what the cell holds, for a message


def displayed_text(cell: Any) -> str:
    """Return an openpyxl cell as the spreadsheet would save it in a CSV file: 7 may be "007", but is never "7.0"."""
    value = cell.value
    number_format = cell.number_format or "General"
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str):
        return _format_text(value, number_format)
    if isinstance(value, int | float):
        return _format_number(value, number_format)
    return _unclear_cell(value, "a date or a time, which a spreadsheet also makes of text such as 3-1")


def _format_text(text: str, number_format: str) -> str:
    """Return text with whatever the format's last section puts around its @ sign."""
    is_error_value = text.startswith("#")  # such as #N/A
    if "@" in number_format and not is_error_value:
        last_section = number_format.split(";")[-1]
        if parts := _SIMPLE_SECTION.fullmatch(last_section):
            text = _visible_text(parts["prefix"]) + text + _visible_text(parts["suffix"])
    return text.strip()


def _format_number(value: int | float, number_format: str) -> str:
    """Return a number as the format shows it, or an `UnclearCell` if the format is not a simple one."""
    sections = number_format.split(";")
    if value < 0 and len(sections) > 1:
        section, sign = sections[1], ""  # A section for negative numbers shows the sign in its own way.
    elif value == 0 and len(sections) > 2:
        section, sign = sections[2], ""
    else:
        section = sections[0]
        sign = "-" if value < 0 else ""

    match = _SIMPLE_SECTION.fullmatch(section)
    parts = match.groupdict("") if match else None
    if not parts or not _shows_number_unscaled(parts):
        return _unclear_cell(value, f"a number in the format {number_format}")

    stored_digits = str(value) if isinstance(value, int) else f"{value:.{_SIGNIFICANT_DIGITS}g}"
    magnitude = abs(Decimal(stored_digits)) * 100 ** _count_percent_signs(parts["prefix"] + parts["suffix"])
    digits = f"{magnitude:f}" if parts["general"] else _format_digits(magnitude, parts)
    return StoredNumber((sign + _visible_text(parts["prefix"]) + digits + _visible_text(parts["suffix"])).strip())


def _shows_number_unscaled(parts: dict[str, str]) -> bool:
    """Return whether a section has a place for the whole number, and no final comma, which divides it by 1,000."""
    if parts["general"] or parts["zeros"]:
        return True
    return bool(parts["grouping"]) and not parts["grouping"].endswith(",")


def _count_percent_signs(decoration: str) -> int:
    """Return the number of percent signs that multiply the value by 100, which quoted and escaped ones do not."""
    return re.sub(r'"[^"]*"|[\\_].', "", decoration).count("%")


def _format_digits(magnitude: Decimal, parts: dict[str, str]) -> str:
    """Round and pad a number by a pattern of digits such as #,##0.0#."""
    min_decimals = len(parts["fixed_decimals"])
    max_decimals = min_decimals + len(parts["optional_decimals"])
    rounded = magnitude.quantize(Decimal(10) ** -max_decimals, ROUND_HALF_UP, Context(prec=_WIDE_PRECISION))

    text = f"{rounded:,f}" if "," in parts["grouping"] else f"{rounded:f}"
    whole, _, fraction = text.partition(".")
    whole = whole.lstrip("0").zfill(len(parts["zeros"]))
    fraction = fraction.rstrip("0").ljust(min_decimals, "0")
    return f"{whole}.{fraction}" if max_decimals else whole


def _visible_text(decoration: str) -> str:
    """Return a format's decoration without its quotes, escapes, colours and padding."""
    return re.sub(r'"([^"]*)"|\\(.)|_.|\[\w+\]', lambda match: match[1] or match[2] or "", decoration)


def _unclear_cell(value: object, description: str) -> UnclearCell:
    cell = UnclearCell(value)
    cell.description = description
    return cell
