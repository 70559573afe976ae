"""Reading JSON and JSON Lines as a table, with an object for each picture."""

import json
from pathlib import Path
from typing import Any

from sightsmith.datasets.sources.python_values import has_fraction, value_text
from sightsmith.datasets.sources.tables.errors import UnreadableTable
from sightsmith.datasets.sources.tables.json_exports import flatten_export
from sightsmith.datasets.sources.tables.table import MAX_TABLE_BYTES, TableRow

# Every row gets a cell for every key in the file, so a small file of differing objects could make a huge table.
_MAX_CELLS = MAX_TABLE_BYTES // 8


def json_rows(file: Path, text: str) -> list[TableRow]:
    """Return a row for each object in the text. Row 0 is the header, which has the keys of all the objects."""
    objects = _numbered_objects(file, text)
    if not all(isinstance(value, dict) for value in objects.values()):
        raise UnreadableTable(f"{file} holds something other than JSON objects", "give one for each picture.")

    header = list(dict.fromkeys(key for fields in objects.values() for key in fields))
    if len(header) * len(objects) > _MAX_CELLS:
        raise UnreadableTable(f"{file} has too many different keys", "give a path and a label.")

    rows = [TableRow(0, header)]
    for number, fields in objects.items():
        rows.append(TableRow(number, [_cell_text(fields.get(key)) for key in header]))
    return rows


def _numbered_objects(file: Path, text: str) -> dict[int, Any]:
    """Return the values that are to be rows, by their line in JSON Lines, or by their position from 1 in a list."""
    try:
        content = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        if text.lstrip().startswith("["):
            raise _broken_line_error(file, getattr(error, "lineno", 1)) from None
        return _read_json_lines(file, text)

    objects = flatten_export(file, content)
    if objects is None:
        objects = content if isinstance(content, list) else [content]
    return dict(enumerate(objects, start=1))


def _read_json_lines(file: Path, text: str) -> dict[int, Any]:
    """Return the value on each line that is not blank, by the line's number."""
    values = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            values[number] = json.loads(line)
        except (json.JSONDecodeError, RecursionError):
            raise _broken_line_error(file, number) from None
    return values


def _broken_line_error(file: Path, number: int) -> UnreadableTable:
    return UnreadableTable(f"{file}, line {number} is no whole JSON object", "write one to a line.")


def _cell_text(value: Any) -> str:
    """Return a JSON value as a cell. A list stays JSON, in which form `cells.read_labels` reads it."""
    if value is None:
        return ""
    return value_text(value) if isinstance(value, str) or has_fraction(value) else json.dumps(value)
