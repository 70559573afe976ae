"""Finding a table's header, and which column holds what.

A column gets its role from the user's flags, or else from its header, or else from what its cells look like. Where
that leaves several columns for one role, the table is refused, with the flag that would settle it.

`review` uses only `find_table_by_header` and `assign_roles`. It writes to the label column, so it never picks that
column by its cells.
"""

from collections.abc import Callable, Collection
from functools import partial
from itertools import islice
from pathlib import Path

from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.names import SPLIT_WORDS, split_of, words_in
from sightsmith.datasets.sources.tables.errors import NoLabels, UnreadableTable
from sightsmith.datasets.sources.tables.guessing import (
    choose_among_label_headers,
    find_table_by_pictures,
    guess_label_columns,
)
from sightsmith.datasets.sources.tables.headers import MAX_COLUMNS_SHOWN, USUAL_HEADERS, columns_for_role, columns_named
from sightsmith.datasets.sources.tables.locating import PictureLocator
from sightsmith.datasets.sources.tables.source_column import assign_source_role
from sightsmith.datasets.sources.tables.table import YES_OR_NO_CELLS, LabelTable, TableParse
from sightsmith.support.errors import short_list

_HEADER_SEARCH_ROWS = 50  # the header must be among this many rows at the top


def find_table(
    file: Path, parses: list[TableParse], options: DataOptions, locator: PictureLocator, known_classes: Collection[str]
) -> LabelTable:
    """Return the table in a file, with the roles of its columns. The labels are expected to be in `known_classes`."""
    table = find_table_by_header(file, parses, options) or find_table_by_pictures(file, parses, options, locator)
    if options.group_column:  # The column that the user names is then no candidate for the other roles.
        assign_role(table, "group", options.group_column)
    if not (options.label_column or options.label_from):
        choose_among_label_headers(table, known_classes)
    assign_roles(table, options)
    if not ("label" in table.columns or table.class_columns or options.label_from):
        guess_label_columns(table, known_classes)
    return table


def find_table_by_header(file: Path, parses: list[TableParse], options: DataOptions) -> LabelTable | None:
    """Return the table below a row that names both a path column and a label column, or None if no row does."""
    return find_table_below_header(file, parses, partial(_is_header, options=options))


def find_table_below_header(
    file: Path, parses: list[TableParse], is_header: Callable[[list[str]], bool]
) -> LabelTable | None:
    """Return the table below the first row that passes for a header, or None if no row does."""
    tables = {}
    for parse in parses:
        if parse.is_fallback and len(parses) > 1:
            continue
        rows = parse.rows()
        header = next((row.cells for row in islice(rows, _HEADER_SEARCH_ROWS) if is_header(row.cells)), None)
        if header:
            # The iterator now stands just below the header. Tables that were joined together repeat their header.
            body = {row.number: row.cells for row in rows if row.cells != header}
            tables[parse.description] = LabelTable(file, header, body, separator=parse.separator)

    if len(tables) > 1:
        raise UnreadableTable(f"{file} has a header {' and '.join(tables)}", "keep one.")
    return next(iter(tables.values()), None)


def assign_roles(table: LabelTable, options: DataOptions) -> None:
    """Fill in `table.columns` from the flags and the headers. A split column is also recognised by its cells."""
    flagged_roles = [role for role in USUAL_HEADERS if options.column(role)]
    for role in [*flagged_roles, *USUAL_HEADERS]:
        if role not in table.columns:
            assign_role(table, role, options.column(role))
    if "split" not in table.columns and not options.split_column:
        _assign_split_by_cells(table)
    assign_source_role(table)


def column_index(table: LabelTable, name: str) -> int:
    """Return the index of the column that the user named, by its header or by its number from 1."""
    if indices := columns_named(table.header, name):
        return indices[0]
    if name.isdecimal() and 1 <= int(name) <= table.width:
        return int(name) - 1

    if table.header:
        choices = short_list(table.header, MAX_COLUMNS_SHOWN)
    else:
        choices = f"the columns 1 to {table.width} without a header"
    raise NoLabels(f"{table.file} has no column '{name}', only {choices}", "name one of those, or count from 1.")


def _is_header(cells: list[str], options: DataOptions) -> bool:
    """Return whether a row names both the path column and the label column."""
    path_indices = columns_for_role("path", cells, options.path_column)
    label_indices = columns_for_role("label", cells, options.label_column)
    if not (path_indices and label_indices):
        return False

    # With a flag such as --label-column 2, any row with a 2 in it would match. Numbers make a header only if they are
    # the 0, 1, 2... that pandas writes above columns without names.
    if any(cells[index].isdecimal() for index in path_indices + label_indices):
        filled_cells = [cell for cell in cells if cell]
        return filled_cells == [str(number) for number in range(len(filled_cells))]
    return True


def assign_role(table: LabelTable, role: str, flag_value: str | None) -> None:
    """Give a role to the column that its flag names, or without a flag, to the column with a usual header."""
    indices = columns_for_role(role, table.header, flag_value)
    group_index = table.columns.get("group")
    if group_index in indices and len(indices) > 1:
        indices.remove(group_index)
    if len(indices) > 1:
        names = short_list(map(table.column_name, indices))
        raise UnreadableTable(
            f"{table.file} has several columns that could hold the {role} ({names})",
            f"choose with --{role}-column, or rename one.",
        )
    if indices:
        # Only a flag can give one column a second role, and the paths or the labels may serve as the groups too.
        is_free = indices[0] not in table.columns.values()
        if flag_value or is_free or (role in ("path", "label") and indices[0] == group_index):
            table.columns[role] = indices[0]
        return

    # No header fits, but a flag may also give a column's number, list a column for each class, or turn the role off.
    is_turned_off = flag_value == "none" and role in ("split", "group")
    if not flag_value or is_turned_off:
        return
    if role == "label" and "," in flag_value:
        table.class_columns = [column_index(table, name.strip()) for name in flag_value.split(",")]
    else:
        table.columns[role] = column_index(table, flag_value.strip())


def _assign_split_by_cells(table: LabelTable) -> None:
    """Give the role "split" to the one unused column that looks like splits, if there is any."""
    candidates = [index for index, cells in table.unused_columns().items() if _looks_like_splits(table, index, cells)]
    if len(candidates) > 1:
        names = short_list(map(table.column_name, candidates))
        raise UnreadableTable(
            f"{table.file} has several columns that could hold the split ({names})", "choose with --split-column."
        )
    if candidates:
        table.columns["split"] = candidates[0]


def _looks_like_splits(table: LabelTable, index: int, cells: set[str]) -> bool:
    """Return whether a column holds train, val and test under any header, or yes and no under one such as is_valid."""
    values = {cell.casefold() for cell in cells}
    name = table.column_name(index)
    if words_in(name)[:1] == ["is"] and split_of(name) and values <= YES_OR_NO_CELLS:
        return True
    # While no other column has the labels, words such as "train" and "test" may be the classes.
    if "label" not in table.columns:
        return False
    return values <= SPLIT_WORDS.keys() and len({SPLIT_WORDS[value] for value in values}) > 1
