"""Reading the sheets of an xlsx workbook as rows of text."""

import io
import zipfile
from pathlib import Path
from typing import Any

from sightsmith.datasets.sources.tables.errors import UnreadableTable
from sightsmith.datasets.sources.tables.number_formats import displayed_text
from sightsmith.datasets.sources.tables.table import MAX_TABLE_BYTES, TableRow
from sightsmith.support.errors import first_line

_MAX_SHEET_CELLS = MAX_TABLE_BYTES // 16  # empty cells count too, since each is read


def unpacked_size(content: bytes) -> int:
    """Return the number of bytes that a workbook, which is a zip archive, expands to."""
    return sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())


def read_sheets(file: Path, content: bytes) -> dict[str, list[TableRow]]:
    """Return the rows of each sheet, by its name. A formula gives the value that was saved with it."""
    # openpyxl is an extra, so it is imported only for an xlsx file.
    from openpyxl import load_workbook

    try:
        workbook = load_workbook(io.BytesIO(content), data_only=True)
    except Exception as error:  # The zip, XML and workbook layers each raise errors of their own.
        raise UnreadableTable(f"Cannot read {file} ({first_line(error)})", "save it again as xlsx or CSV.") from None
    return {sheet.title: _sheet_rows(file, sheet) for sheet in workbook.worksheets}


def _sheet_rows(file: Path, sheet: Any) -> list[TableRow]:
    """Return the rows of an openpyxl worksheet, with each cell as it is displayed."""
    if sheet.max_row * sheet.max_column > _MAX_SHEET_CELLS:
        raise UnreadableTable(
            f"The sheet '{sheet.title}' of {file} reaches to {sheet.dimensions}", "delete the unused rows and columns."
        )
    grid = [[displayed_text(cell) for cell in row] for row in sheet.rows]

    # A merged range stores its value only in its first cell, but the value counts for each of its rows.
    for merged in sheet.merged_cells.ranges:
        top_row = merged.min_row - 1  # openpyxl counts from 1
        column = merged.min_col - 1
        for cells in grid[top_row + 1 : merged.max_row]:
            cells[column] = grid[top_row][column]
    return [TableRow(number, cells) for number, cells in enumerate(grid, start=1)]
