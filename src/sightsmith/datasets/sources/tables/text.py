"""Splitting text into rows of cells: at a separator, as in CSV, or at spaces."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS
from sightsmith.datasets.sources.tables.errors import UnreadableTable
from sightsmith.datasets.sources.tables.table import TableParse, TableRow

BYTE_ORDER_MARK = "\ufeff"
SEPARATORS = ",;\t|"

_WIDE_GAP = re.compile(r"\s{2,}|\t")  # what stands between aligned columns
_ANY_GAP = re.compile(r"\s+")
_NUMBER = re.compile(r"[-+]?\.?\d[-+.\de]*")
_PATH_AND_REST = re.compile(rf"(?P<path>.+?\.(?:{'|'.join(PICTURE_EXTENSIONS)}))\s+(?P<rest>.*)", re.IGNORECASE)


def decode_text(file: Path, content: bytes) -> str:
    """Return a table's bytes as text, with any byte order mark still at its start."""
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError:
        raise UnreadableTable(f"{file} is not UTF-8 text", "save it as UTF-8 ('CSV UTF-8' in Excel).") from None


def delimited_parses(file: Path, text: str) -> list[TableParse]:
    """Return a parse for each usual separator that occurs in the text. The parses skip blank rows."""

    def filled_rows(separator: str) -> Iterator[TableRow]:
        return (row for row in split_at_separator(file, text, separator) if any(row.cells))

    return [
        TableParse(f"divided by {separator!r}", partial(filled_rows, separator), separator)
        for separator in SEPARATORS
        if separator in text
    ]


def split_at_separator(file: Path, text: str, separator: str) -> Iterator[TableRow]:
    """Yield every row of delimited text, blank or not, without the spaces around its cells."""
    number = 0
    try:
        for number, cells in enumerate(_csv_reader(io.StringIO(text, newline=None), separator), start=1):
            yield TableRow(number, [cell.strip() for cell in cells])
    except csv.Error as error:
        raise UnreadableTable(f"{file}, row {number + 1}: {error}", "look for an unclosed quote.") from None


def split_into_row_texts(text: str, separator: str) -> list[str]:
    """Return the text of each row that `split_at_separator` yields, exactly as it is written, with its line breaks."""
    lines = list(io.StringIO(text, newline=""))
    reader = _csv_reader(io.StringIO(text, newline=None), separator)
    row_ends = [reader.line_num for _ in reader]
    return ["".join(lines[start:end]) for start, end in pairwise([0, *row_ends])]


def _csv_reader(lines: io.StringIO, separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def space_parse(text: str) -> TableParse:
    """Return the parse that splits lines at spaces, as lists such as "leaf 1.jpg rose" need. It skips blank rows."""

    def filled_rows() -> Iterator[TableRow]:
        return (row for row in _split_at_spaces(text) if any(row.cells))

    return TableParse("divided by spaces", filled_rows, is_fallback=True)


def _split_at_spaces(text: str) -> Iterator[TableRow]:
    """Yield a row for each line. A path at the start of a line runs up to its extension, so it may have spaces."""
    lines = [line.strip() for line in text.split("\n")]
    matches = [_PATH_AND_REST.fullmatch(line) for line in lines]
    gap = _gap_between_columns([match["rest"] for match in matches if match])

    for number, (line, match) in enumerate(zip(lines, matches, strict=True), start=1):
        if not match:
            cells = line.split()
        elif gap:
            cells = [match["path"], *gap.split(match["rest"])]
        else:
            cells = [match["path"], match["rest"]]
        yield TableRow(number, [cell.strip('"') for cell in cells])


def _gap_between_columns(rests: list[str]) -> re.Pattern[str] | None:
    """Return what divides the text after each line's path into columns, or None if that text is one label."""
    word_lists = [rest.split() for rest in rests]
    word_counts_agree = len({len(words) for words in word_lists}) == 1

    lines_with_wide_gap = sum(bool(_WIDE_GAP.search(rest)) for rest in rests)
    if lines_with_wide_gap > len(rests) / 2:
        gap_counts_agree = len({len(_WIDE_GAP.split(rest)) for rest in rests}) == 1
        return _ANY_GAP if word_counts_agree and not gap_counts_agree else _WIDE_GAP

    # "golden retriever" is one label, so single spaces divide columns only where numbers suggest it.
    if word_counts_agree:
        has_final_digit = any(rest[-1].isdigit() for rest in rests)
        has_number_column = any(all(map(_NUMBER.fullmatch, column)) for column in zip(*word_lists, strict=True))
        if has_final_digit or has_number_column:
            return _ANY_GAP
    return None
