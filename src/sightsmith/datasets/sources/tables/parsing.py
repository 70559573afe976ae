"""Opening a table's file, of any format, and listing the ways to split it into rows."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import cast

from sightsmith.datasets.sources.names import TABLE_EXTENSIONS, extension
from sightsmith.datasets.sources.tables.errors import UnreadableTable
from sightsmith.datasets.sources.tables.json_tables import json_rows
from sightsmith.datasets.sources.tables.table import MAX_TABLE_BYTES, TableParse, TableRow
from sightsmith.datasets.sources.tables.text import BYTE_ORDER_MARK, decode_text, delimited_parses, space_parse
from sightsmith.datasets.sources.tables.xlsx import read_sheets, unpacked_size
from sightsmith.images.decoding import Deferred
from sightsmith.support.errors import first_line, require_extra


def is_table(path: Path) -> bool:
    return extension(path.name) in TABLE_EXTENSIONS and path.is_file()


def parse_file(file: Path, source: str | Deferred) -> list[TableParse]:
    """Return each way to split a file into rows: one for JSON, one for each sheet of xlsx, and several for text.

    `source` is where the bytes are: the file's path, or a member of a zip archive. The parses skip blank rows.
    """
    content = read_bytes(file, source)
    if extension(file.name) == "xlsx":
        with _explaining_damage(file):
            return _xlsx_parses(file, content)

    text = decode_text(file, content).removeprefix(BYTE_ORDER_MARK)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "json" in extension(file.name):
        return [_parse_of_rows("as JSON", json_rows(file, text))]
    return [*delimited_parses(file, text), space_parse(text)]


def read_bytes(file: Path, source: str | Deferred) -> bytes:
    """Return a table's content. A file on disk is read only far enough to tell that it is too large."""
    with _explaining_damage(file):
        if isinstance(source, str):
            with Path(source).open("rb") as stream:
                content = stream.read(MAX_TABLE_BYTES + 1)
        else:
            content = cast(bytes, source.load())
    _check_size(file, len(content))
    return content


@contextmanager
def _explaining_damage(file: Path) -> Iterator[None]:
    """Turn the errors of a file that cannot be opened or unpacked into one for the user."""
    try:
        yield
    except (OSError, zipfile.BadZipFile) as error:
        raise UnreadableTable(f"Cannot read {file} ({first_line(error)})", "save it again.") from None


def _check_size(file: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise UnreadableTable(f"{file} holds over {MAX_TABLE_BYTES // 2**20} MB", "divide it, or use shards.")


def _xlsx_parses(file: Path, content: bytes) -> list[TableParse]:
    """Return a parse for each sheet of a workbook."""
    require_extra("xlsx", "An xlsx file", "openpyxl")
    _check_size(file, unpacked_size(content))
    return [_parse_of_rows(f"on the sheet '{name}'", rows) for name, rows in read_sheets(file, content).items()]


def _parse_of_rows(description: str, rows: list[TableRow]) -> TableParse:
    """Return a parse that yields those of the rows that are not blank."""
    filled_rows = [row for row in rows if any(row.cells)]
    return TableParse(description, partial(iter, filled_rows))
