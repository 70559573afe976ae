"""The cells of a CSV, TSV, JSON Lines or xlsx file, as text."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, TABLE_ENDINGS, extension
from sightsmith.datasets.sources.tables.headers import subject_columns, titled
from sightsmith.datasets.sources.tables.json_exports import exported_rows
from sightsmith.datasets.sources.tables.number_formats import shown
from sightsmith.images.decoding import Deferred
from sightsmith.support.errors import SightsmithError, first_line, require, require_extra

MAX_BYTES = 2**28
Row = tuple[int, list[str]]  # its number as an editor shows it, and its cells
Rows = Callable[[], Iterator[Row]]
BY_SPACES = "divided by spaces"
_GAP = r"\s{2,}|\t"  # between aligned columns
_NUMBER = re.compile(r"[-+]?\.?\d[-+.\de]*")
_PATH_FIRST = re.compile(rf"(.+?\.(?:{'|'.join(PICTURE_EXTENSIONS)}))\s+(.*)", re.IGNORECASE)


def is_table(path: Path) -> bool:
    return extension(path.name) in TABLE_ENDINGS and path.is_file()


def readings(path: Path, source: str | Deferred) -> dict[str, Rows]:
    """Each way to divide the file into cells, with its rows that are not blank."""
    try:
        with Path(source).open("rb") if isinstance(source, str) else io.BytesIO(cast(bytes, source.load())) as stream:
            content = stream.read(MAX_BYTES + 1)
        _check_size(path, len(content))
        if extension(path.name) == "xlsx":
            ways = {f"on the sheet '{title}'": partial(iter, rows) for title, rows in _sheets(path, content).items()}
        else:
            ways = _text_readings(path, io.StringIO(content.decode("utf-8-sig"), newline=None).read())
    except UnicodeDecodeError:
        raise SightsmithError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except (OSError, zipfile.BadZipFile) as error:
        raise SightsmithError(f"Cannot read {path} ({first_line(error)}); save it again.") from None
    return {way: partial(_filled, rows) for way, rows in ways.items()}


def _filled(rows: Rows) -> Iterator[Row]:
    return (row for row in rows() if any(row[1]))


def _check_size(path: Path, size: int) -> None:
    require(size <= MAX_BYTES, f"{path} holds over {MAX_BYTES // 2**20} MB; divide it, or use shards.")


def _text_readings(path: Path, text: str) -> dict[str, Any]:
    if "json" in extension(path.name):
        return {"as JSON": partial(iter, _json_rows(path, text))}
    ways = {f"divided by {mark!r}": partial(divided, path, text, mark) for mark in ",;\t|" if mark in text}
    return ways | {BY_SPACES: partial(_spaced, text)}


def divided(path: Path, text: str, separator: str) -> Iterator[Row]:
    """Every row, numbered by its last line."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise SightsmithError(f"{path}, line {reader.line_num}: {error}; look for an unclosed quote.") from None


def _spaced(text: str) -> Iterator[Row]:
    """A path runs to its ending, so it may have spaces. So may a label, unless the words make columns."""
    lines = [line.strip() for line in text.split("\n")]
    matches = [_PATH_FIRST.fullmatch(line) for line in lines]
    rests = [match[2].split() for match in matches if match]
    even = len({*map(len, rests)}) == 1
    numbers = even and any(all(map(_NUMBER.fullmatch, column)) for column in zip(*rests, strict=True))
    aligned = 2 * sum(bool(re.search(_GAP, match[2])) for match in matches if match) > len(rests)
    if even and (aligned or any(rest[-1][-1].isdigit() for rest in rests) or numbers):
        gaps = {len(re.split(_GAP, match[2])) for match in matches if match}
        gap = _GAP if aligned and len(gaps) == 1 else r"\s+"
    else:
        gap = _GAP if aligned else r"\n"
    for number, (line, match) in enumerate(zip(lines, matches, strict=True), 1):
        cells = [match[1], *re.split(gap, match[2])] if match else line.split()
        yield number, [cell.strip('"') for cell in cells]


def _json_rows(path: Path, text: str) -> list[Row]:
    """An object for each picture, on a line of its own or in one list. The keys make the header."""
    try:
        content = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        if text.lstrip().startswith("["):
            raise _broken(path, getattr(error, "lineno", 1)) from None
        objects = [(n, _json_line(path, n, line)) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    else:
        exported = exported_rows(path, content)
        rows = content if exported is None else list(map(_with_subjects, exported))
        objects = list(enumerate(rows if isinstance(rows, list) else [rows], 1))
    require(all(isinstance(row, dict) for _, row in objects), f"{path} needs a JSON object for each picture.")
    header = list(dict.fromkeys(key for _, row in objects for key in row))
    require(
        len(header) * len(objects) <= MAX_BYTES // 8, f"{path} has too many different keys; give a path and a label."
    )
    return [(0, header), *((number, [_json_cell(row.get(key)) for key in header]) for number, row in objects)]


def _json_line(path: Path, number: int, line: str) -> Any:
    try:
        return json.loads(line)
    except (json.JSONDecodeError, RecursionError):
        raise _broken(path, number) from None


def _broken(path: Path, line: int) -> SightsmithError:
    return SightsmithError(f"{path}, line {line} is no whole JSON object; write one to a line.")


def _with_subjects(row: dict[str, Any]) -> dict[str, Any]:
    """Of what an export says about a picture, only its split and what it shows count."""
    about = row.pop("about")
    titles = list(about)
    places = subject_columns(titles) + titled("group", titles, None) + titled("split", titles, None)
    return {titles[place]: about[titles[place]] for place in places} | row


def _json_cell(value: Any) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)


def _sheets(path: Path, content: bytes) -> dict[str, list[Row]]:
    require_extra("xlsx", "An xlsx file", "openpyxl")
    from openpyxl import load_workbook

    _check_size(path, sum(info.file_size for info in zipfile.ZipFile(io.BytesIO(content)).infolist()))
    try:
        book = load_workbook(io.BytesIO(content), data_only=True)
    except Exception as error:  # from the zip, XML and workbook layers alike
        raise SightsmithError(f"Cannot read {path} ({first_line(error)}); save it again as xlsx or CSV.") from None
    sheets = {}
    for sheet in book.worksheets:
        require(
            sheet.max_row * sheet.max_column <= MAX_BYTES // 16,
            f"The sheet '{sheet.title}' of {path} reaches to {sheet.dimensions}; delete the unused rows and columns.",
        )
        rows = [list(map(shown, row)) for row in sheet.rows]
        for merged in sheet.merged_cells.ranges:  # only the first of its cells stores the value
            for row in rows[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
        sheets[sheet.title] = list(enumerate(rows, 1))
    return sheets
