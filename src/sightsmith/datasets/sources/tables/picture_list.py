"""Reading a table only for its pictures and their groups, as `predict` does.

The columns and the files are found as for training. But labels and splits are ignored, and every row is kept, in its
order, so that the answers can be set beside the table.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from sightsmith.datasets.options import DataOptions, capture_from_path
from sightsmith.datasets.sources.dataframes import EmbeddedPicture, InMemoryTable
from sightsmith.datasets.sources.input_pictures import InputPicture
from sightsmith.datasets.sources.tables.cells import SPREADSHEET_ERRORS
from sightsmith.datasets.sources.tables.columns import assign_role, find_table_below_header
from sightsmith.datasets.sources.tables.entries import relative_path
from sightsmith.datasets.sources.tables.errors import NoLabels
from sightsmith.datasets.sources.tables.folder_columns import join_folder_columns
from sightsmith.datasets.sources.tables.group_columns import find_implied_groups
from sightsmith.datasets.sources.tables.guessing import find_table_by_pictures
from sightsmith.datasets.sources.tables.headers import MAX_COLUMNS_SHOWN, columns_for_role
from sightsmith.datasets.sources.tables.locating import PictureLocator
from sightsmith.datasets.sources.tables.parsing import parse_file
from sightsmith.datasets.sources.tables.reading import locate_files, locator_for_file, locator_for_memory
from sightsmith.datasets.sources.tables.table import LabelTable, TableParse
from sightsmith.support.console import say
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.files import unescape_formula


def list_table_file(file: Path, options: DataOptions) -> list[InputPicture]:
    """Return the picture of each row of a table file."""
    locator = locator_for_file(file, options)
    parses = parse_file(file, str(file))
    table = find_table_below_header(file, parses, partial(_names_path_column, options))
    if table is None:
        try:
            table = find_table_by_pictures(file, parses, options, locator)
        except NoLabels:
            raise SightsmithError(
                f"{file} has no column '{options.path_column or 'path'}', and none that names pictures near it; "
                "name yours with --path-column, or the pictures' folder with --pictures."
            ) from None
    else:
        assign_role(table, "path", options.path_column)
    require(table.rows, f"{file} has no rows below its header; check that it was saved.")
    return _list_rows(table, locator, options, {})


def list_in_memory_table(frame: InMemoryTable, options: DataOptions) -> list[InputPicture]:
    """Return the picture of each row of a table in memory, such as a DataFrame."""
    options = frame.prefer_embedded_pictures(options)
    locator, _ = locator_for_memory(frame, options)
    header, *rows = frame.rows()
    table = LabelTable(Path(frame.display_name), header.cells, dict(rows))

    assign_role(table, "path", options.path_column)
    if table.width == 1:
        table.columns["path"] = 0
    if "path" not in table.columns:
        parse = TableParse("in memory", partial(iter, frame.rows()))
        with suppress(NoLabels):
            table.columns |= find_table_by_pictures(table.file, [parse], options, locator).columns
    require(
        "path" in table.columns,
        f"It is unclear which column of {frame} has the pictures ({short_list(table.header, MAX_COLUMNS_SHOWN)}); "
        "give that column alone, or name it with path_column.",
    )
    return _list_rows(table, locator, options, frame.embedded_pictures)


def _names_path_column(options: DataOptions, cells: list[str]) -> bool:
    """Tell whether a row is a header. With --path-column 2, a cell that holds a 2 does not make it one."""
    return any(not cells[index].isdecimal() for index in columns_for_role("path", cells, options.path_column))


def _list_rows(
    table: LabelTable, locator: PictureLocator, options: DataOptions, embedded: Mapping[str, EmbeddedPicture]
) -> list[InputPicture]:
    """Return the picture of each row of a table whose column of paths is known."""
    assign_role(table, "group", options.group_column)
    groups = _groups_by_row(table, options)
    files = _files_by_row(table, locator)
    for note in locator.notes:
        say(note)

    pictures = []
    for position, number in enumerate(table.rows):
        group = groups.get(number, "")
        picture = partial(InputPicture, row=f"{table.file}, row {number}", position=position)
        cell = table.raw_cell(number, "path")
        if number not in files:
            pictures.append(picture("", None, group, error="the row names no picture"))
        elif cell in embedded:
            pictures.append(picture(embedded[cell], None, group))
        else:
            path = str(files[number])
            if options.group_from:
                group = capture_from_path(options.group_from, relative_path(files[number], table.file.parent))
            pictures.append(picture(path, path, group))
    return pictures


def _files_by_row(table: LabelTable, locator: PictureLocator) -> dict[int, Path]:
    """Return the file of each row that names one. A column of splits may tell train/1.jpg from test/1.jpg."""
    split_columns = columns_for_role("split", table.header, None)
    if split_columns:
        table.columns["split"] = split_columns[0]
    splits = {number: table.split(number) for number in table.rows if table.cell(number, "path")}
    if not splits:
        return {}
    return locate_files(table, join_folder_columns(table, locator).by_number, splits, locator)


def _groups_by_row(table: LabelTable, options: DataOptions) -> dict[int, str]:
    """Return each row's cell in the column of groups, or else in one that implies them, such as sequence_id."""
    implied = find_implied_groups(table, options)
    index = table.header.index(implied.header) if implied.header else table.columns.get("group")
    if index is None:
        return {}
    groups = {}
    for number, cell in zip(table.rows, table.column_cells(index), strict=True):
        is_known = bool(implied.subjects[number]) if implied.header else cell not in SPREADSHEET_ERRORS
        groups[number] = unescape_formula(cell) if is_known else ""
    return groups
