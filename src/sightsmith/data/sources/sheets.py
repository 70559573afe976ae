"""The cells of a CSV, TSV or xlsx file, as text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from sightsmith.errors import SightsmithError, first_line, require, require_extra
from sightsmith.files import read_text

ENDINGS = (".csv", ".tsv", ".txt", ".xlsx")
MAX_BYTES = 2**28
HEADER_ROWS = 50  # within which the header must stand
Row = tuple[int, list[str]]  # its number as an editor shows it, and its cells


def is_table(path: Path) -> bool:
    return path.suffix.lower() in ENDINGS and path.is_file()


def from_header(path: Path, is_header: Callable[[list[str]], bool]) -> list[Row] | None:
    """The header and the rows below it that are not blank, in the one way of reading that finds a header."""
    require(path.stat().st_size <= MAX_BYTES, f"{path} is over {MAX_BYTES // 2**20} MB; divide it, or use shards.")
    found: dict[str, list[Row]] = {}
    for way, rows in _sheets(path) if path.suffix.lower() == ".xlsx" else _dialects(path):
        filled = ((number, cells) for number, cells in rows if any(cells))
        if header := next((row for row in islice(filled, HEADER_ROWS) if is_header(row[1])), None):
            found[way] = [header, *filled]
    require(len(found) <= 1, f"{path} has a header {' and '.join(found)}; keep one.")
    return next(iter(found.values()), None)


def _dialects(path: Path) -> Iterator[tuple[str, Iterable[Row]]]:
    text = read_text(path)

    def rows(separator: str) -> Iterator[Row]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for cells in reader:
                yield reader.line_num, [cell.strip() for cell in cells]
        except csv.Error as error:
            raise SightsmithError(f"{path}, line {reader.line_num}: {error}; look for an unclosed quote.") from None

    for separator in ",;\t|":
        if separator in text:
            yield f"divided by {separator!r}", rows(separator)


def _sheets(path: Path) -> Iterator[tuple[str, Iterable[Row]]]:
    require_extra("xlsx", "An xlsx file", "openpyxl")
    from openpyxl import load_workbook

    try:
        book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        sheets = {}
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs store wrong ones
            sheets[sheet.title] = [(number, list(map(_shown, row))) for number, row in enumerate(sheet.rows, 1)]
    except Exception as error:  # from the zip, XML and workbook layers alike
        raise SightsmithError(f"Cannot read {path} ({first_line(error)}); save it again as xlsx or CSV.") from None
    yield from ((f"on the sheet '{title}'", rows) for title, rows in sheets.items())


def _shown(cell: Any) -> str:
    """As the spreadsheet shows it, and would save it as CSV: 7 formatted 000 is 007, and never 7.0."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return "" if value is None else str(value).strip()
