"""Recognising the path column and the label column by their cells, where the headers do not settle it."""

import re
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path

from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.label_values import is_missing_marker
from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, extension, is_unlabelled, words_in
from sightsmith.datasets.sources.tables.errors import NoLabels, UnclearLabelColumn, UnreadableTable
from sightsmith.datasets.sources.tables.headers import (
    annotator_column,
    columns_agree,
    columns_for_role,
    columns_with_label_headers,
    is_box_header,
    is_site_header,
    list_columns_with_samples,
    presence_column,
    subject_columns,
)
from sightsmith.datasets.sources.tables.locating import PictureLocator
from sightsmith.datasets.sources.tables.table import YES_CELLS, YES_OR_NO_CELLS, LabelTable, TableParse
from sightsmith.support.errors import short_list
from sightsmith.tasks.numbers import split_quantity

_SAMPLE_ROWS = 100  # the number of rows at the top in which paths are looked for
_FEW_ROWS = 10  # in a table with fewer rows than this, no label need occur twice
_BOX_COORDINATES = 4
_BOX_LIST_WIDTH = 2 + _BOX_COORDINATES  # a list of boxes has a path and a label beside the coordinates
_ID_WORDS = {"id", "index", "no", "number"}
_LABEL_STUDIO_BOOKKEEPING = {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time"}


def find_table_by_pictures(
    file: Path, parses: list[TableParse], options: DataOptions, locator: PictureLocator
) -> LabelTable:
    """Return the table of the first parse that has a column whose cells name pictures."""
    for search_nearby in (False, True):
        tables = {}
        for parse in parses:
            if table := _table_with_path_column(file, parse, options, locator, search_nearby):
                tables[parse.description] = table
        # The parses of text are readings of one table, but those of a workbook are different sheets.
        if len(tables) > 1 and extension(file.name) == "xlsx":
            raise UnreadableTable(f"{file} lists pictures {' and '.join(tables)}", "keep one.")
        if tables:
            return next(iter(tables.values()))

    raise NoLabels(
        f"{file} has no header row with the columns '{options.path_column or 'path'}' and "
        f"'{options.label_column or 'label'}', and no column that names pictures near it",
        "name yours with --path-column and --label-column, or the pictures' folder with --pictures.",
    )


def _table_with_path_column(
    file: Path, parse: TableParse, options: DataOptions, locator: PictureLocator, search_nearby: bool
) -> LabelTable | None:
    """Return a parse's table, from the first row that names a picture, or None if no column names pictures."""
    sample = LabelTable(file, [], dict(islice(parse.rows(), _SAMPLE_ROWS)))
    columns = [sample.column_cells(index) for index in range(sample.width)]
    picture_counts = [locator.count_pictures(cells, search_nearby) for cells in columns]
    candidates = _path_candidates(columns, picture_counts, options.path_column)
    if not candidates:
        return None
    if len(candidates) > 1:
        numbers = short_list(index + 1 for index in candidates)
        raise UnreadableTable(f"{file} names pictures in the columns {numbers}", "choose with --path-column.")

    path_index = candidates[0]
    paths = columns[path_index]
    start = next(position for position, path in enumerate(paths) if locator.count_pictures([path], search_nearby))
    # The rows just above belong to the table too, if they only name pictures that are missing.
    while start > 0 and _looks_like_picture_name(paths[start - 1]):
        start -= 1

    header = _header_above(list(sample.rows.values()), start)
    body = {row.number: row.cells for row in islice(parse.rows(), start, None) if row.cells != header}
    return LabelTable(file, header, body, columns={"path": path_index}, separator=parse.separator)


def _path_candidates(columns: list[list[str]], picture_counts: list[int], flag_value: str | None) -> list[int]:
    """Return the likeliest of the columns that name pictures. `flag_value` is that of --path-column."""
    indices = [index for index, count in enumerate(picture_counts) if count]

    # The header row is not known yet, so any cell of a column may be its header.
    flag_is_number = flag_value is not None and flag_value.isdecimal()
    with_path_header = [index for index in indices if columns_for_role("path", columns[index], flag_value)]
    if with_path_header and not flag_is_number:
        return with_path_header
    if flag_value:
        return [index for index in indices if str(index + 1) == flag_value]

    # Class numbers and row numbers may happen to be the names of some pictures, so weigh the evidence.
    with_extension = [index for index in indices if extension(columns[index][-1]) in PICTURE_EXTENSIONS]
    return with_extension or [index for index in indices if picture_counts[index] == max(picture_counts)]


def _looks_like_picture_name(cell: str) -> bool:
    """Return whether a cell has a picture's extension, or is one word with a digit in it."""
    return extension(cell) in PICTURE_EXTENSIONS or bool(re.fullmatch(r"\S*\d\S*", cell))


def _header_above(rows: list[list[str]], start: int) -> list[str]:
    """Return the row above `rows[start]` if it is wide enough to be a header rather than a caption, and else []."""
    if start == 0:
        return []
    row_above = rows[start - 1]
    data_width = _count_filled(rows[start])
    is_header = len(row_above) >= data_width and _count_filled(row_above) >= min(2, data_width)
    return row_above if is_header else []


def _count_filled(cells: list[str]) -> int:
    return sum(bool(cell) for cell in cells)


def choose_among_label_headers(table: LabelTable, known_classes: Collection[str]) -> None:
    """Set the label column where several filled columns have usual headers for labels, such as class and species.

    A column of known classes is taken. Without one, the columns must agree with each other, and the first is taken.
    """
    indices = [index for index in columns_with_label_headers(table.header) if any(table.column_cells(index))]
    indices = [index for index in indices if index != table.columns.get("group")]
    if len(indices) < 2:
        return
    with_known_classes = [index for index in indices if _are_known(table.column_cells(index), known_classes)]
    if with_known_classes:
        table.columns["label"] = with_known_classes[0]
    elif columns_agree([table.column_cells(index) for index in indices]):
        table.columns["label"] = indices[0]
    else:
        raise _unclear_label_error(table, indices)


def guess_label_columns(table: LabelTable, known_classes: Collection[str]) -> None:
    """Set the label column, or a column for each class, in a table in which no flag or header names the labels."""
    unused_columns = table.unused_columns()
    candidates = _label_candidates(table, unused_columns)

    yes_no_columns = [index for index, values in unused_columns.items() if _are_yes_or_no(values)]
    if table.header and len(yes_no_columns) > 1:
        has_no_other_candidate = candidates.keys() <= set(yes_no_columns)
        if has_no_other_candidate or _is_one_hot(table, yes_no_columns):
            table.class_columns = [index for index in yes_no_columns if not is_unlabelled(table.column_name(index))]
            return

    indices = _likely_label_columns(table, candidates, known_classes)
    if len(indices) != 1:
        raise _unclear_label_error(table, candidates)
    table.columns["label"] = indices[0]
    table.label_column_is_guessed = True


def _label_candidates(table: LabelTable, unused_columns: dict[int, set[str]]) -> dict[int, set[str]]:
    """Return the unused columns that have values. Those with another purpose, such as ids, are a last resort."""
    filled_columns = {index: values for index, values in unused_columns.items() if any(values)}
    other_purposes = {*subject_columns(table.header), presence_column(table.header), annotator_column(table.header)}
    if "annotation_id" in table.header:
        other_purposes |= {index for index, name in enumerate(table.header) if name in _LABEL_STUDIO_BOOKKEEPING}
    return {index: values for index, values in filled_columns.items() if index not in other_purposes} or filled_columns


def _likely_label_columns(
    table: LabelTable, candidates: dict[int, set[str]], known_classes: Collection[str]
) -> list[int]:
    """Return those of the candidates that there is a reason to take for the labels."""
    # Classes repeat. A column in which each picture has a value of its own holds numbers or captions.
    row_count = len(table.rows)
    class_like = [index for index, values in candidates.items() if len(values) < row_count or row_count < _FEW_ROWS]

    if len(candidates) == 1:
        [(index, values)] = candidates.items()
        return [index] if class_like or _holds_measurements(table, index, values) else []

    # The known classes may be the names of folders, which a column of sites would repeat.
    with_known_classes = [index for index in class_like if _are_known(candidates[index], known_classes)]
    with_known_classes = [index for index in with_known_classes if not is_site_header(table.column_name(index))]
    if with_known_classes:
        return with_known_classes

    # In a list of bounding boxes, the labels are the one column that does not describe the box.
    box_columns = [index for index, values in candidates.items() if _describes_box(table, index, values)]
    if len(box_columns) >= _BOX_COORDINATES and len(box_columns) == len(candidates) - 1:
        return [index for index in class_like if index not in box_columns]
    return []


def _are_known(cells: Iterable[str], known_classes: Collection[str]) -> bool:
    """Return whether some classes are known, and each cell is one of them or is empty."""
    return bool(known_classes) and set(cells) - {""} <= set(known_classes)


def _are_yes_or_no(cells: Iterable[str]) -> bool:
    return all(cell.casefold() in YES_OR_NO_CELLS for cell in cells)


def _is_one_hot(table: LabelTable, indices: list[int]) -> bool:
    """Return whether each row has a yes in exactly one of these columns."""
    rows = zip(*map(table.column_cells, indices), strict=True)
    return all(sum(cell.casefold() in YES_CELLS for cell in cells) == 1 for cells in rows)


def _holds_measurements(table: LabelTable, index: int, values: set[str]) -> bool:
    """Return whether a column holds numbers, under a header that does not call them an id."""
    if not table.header or _ID_WORDS & set(words_in(table.header[index])):
        return False
    quantities = [split_quantity(value) for value in values if value and not is_missing_marker(value)]
    return all(quantity and not quantity.may_be_name for quantity in quantities)


def _describes_box(table: LabelTable, index: int, values: set[str]) -> bool:
    """Return whether a column holds a coordinate or a size of a bounding box."""
    if table.header:
        return is_box_header(table.header[index])
    is_binary = len(values) > 1 and values <= YES_OR_NO_CELLS
    is_numeric = all(re.fullmatch(r"[.\d]+", value) for value in values)
    return table.width == _BOX_LIST_WIDTH and is_numeric and not is_binary


def _unclear_label_error(table: LabelTable, indices: Collection[int]) -> UnclearLabelColumn:
    """Return the error that asks the user to choose the labels among these columns."""
    problem = f"{table.file} has no column that is clearly the labels"
    if choices := list_columns_with_samples({table.column_name(index): table.column_cells(index) for index in indices}):
        problem += f" among {choices}"
    remedy = "name it with --label-column." if table.header else "give its number with --label-column."
    if not indices:
        remedy = "add one, headed 'label'."
    may_have_classes = any(_may_be_classes(table, index) for index in indices)
    return UnclearLabelColumn(problem, remedy, len(table.rows), bool(indices), may_have_classes)


def _may_be_classes(table: LabelTable, index: int) -> bool:
    """Return whether a column has a few values that repeat, and is no size."""
    cells = [cell for cell in table.column_cells(index) if cell]
    return 1 < len(set(cells)) <= len(cells) / 2 and not is_box_header(table.column_name(index))
