"""An xlsx cell as it is shown."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

_LITERAL = r"""(?:"[^"]*"|\\.|_.|\[[A-Za-z]{3,}\]|[-+$€£() :%])*"""
_PLAIN = re.compile(rf"({_LITERAL})(?:(General|@)|([#,]*)(0*)(?:\.(0*)(#*))?)({_LITERAL})")


class Unclear(str):
    """The stored value of a cell whose shown form depends on the reader's language, or is not worked out here."""

    reason: str


def shown(cell: Any) -> str:
    """As the spreadsheet would save it as CSV: 7 formatted 000 is 007, and never 7.0."""
    value, pattern = cell.value, cell.number_format or "General"
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value).upper()
    if isinstance(value, str):
        parts = _PLAIN.fullmatch(pattern.split(";")[-1]) if "@" in pattern else None
        return (_text(parts[1]) + value + _text(parts[7]) if parts and value[:1] != "#" else value).strip()
    if not isinstance(value, int | float):
        return _unclear(value, "a date or a time, which a spreadsheet also makes of text such as 3-1")
    sections = pattern.split(";")
    own = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    parts = _PLAIN.fullmatch(sections[own])
    if not parts or not any(parts.group(2, 3, 4)) or (parts[3] or "").endswith(",") > bool(parts[4]):
        return _unclear(value, f"a number in the format {pattern}")
    before, general, grouping, zeros, places, optional, after = parts.groups("")
    percents = re.sub(r'"[^"]*"|[\\_].', "", before + after).count("%")
    number = abs(Decimal(str(value) if isinstance(value, int) else f"{value:.15g}")) * 100**percents
    digits = f"{number:f}"
    if not general:
        rounded = number.quantize(Decimal(10) ** -len(places + optional), ROUND_HALF_UP, Context(400))
        whole, _, fraction = f"{rounded:{',' * (',' in grouping)}f}".partition(".")
        digits = whole.lstrip("0").zfill(len(zeros)) + "." * bool(places + optional)
        digits += fraction.rstrip("0").ljust(len(places), "0")
    return ("-" * (value < 0 and own == 0) + _text(before) + digits + _text(after)).strip()


def _text(literal: str) -> str:
    """Without the quotes, the escapes, the colours and the marks for alignment."""
    return re.sub(r'"([^"]*)"|\\(.)|_.|\[\w+\]', lambda found: found[1] or found[2] or "", literal)


def _unclear(value: object, reason: str) -> Unclear:
    text = Unclear(value)
    text.reason = reason
    return text
