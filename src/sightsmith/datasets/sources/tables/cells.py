"""Reading the labels in a table's cells, and writing a cell that is read back exactly.

A cell holds one label ("cat"), several with a separator between them ("cat;dog"), or a list as JSON, pandas or
Label Studio writes it. What a cell means can depend on the rest of its column, so the cells are read together.
"""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.label_values import (
    interpret_labels,
    is_missing_marker,
    missing_marker_warnings,
    says_label_is_unknown,
    stripped,
)
from sightsmith.datasets.sources.names import nfc
from sightsmith.datasets.sources.python_values import value_text
from sightsmith.datasets.sources.tables.json_exports import label_studio_labels
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import escape_formula, unescape_formula
from sightsmith.support.formatting import shell_word
from sightsmith.tasks.numbers import split_quantity

SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}

# A label with a separator in it, or one that begins like a list or a spreadsheet's error, could be misread.
_NEEDS_QUOTING = re.compile(r"[;|,]|^[\[{#]")
_EMPTY_LIST = "[]"  # the cell of a picture that an export lists without annotations
_MAX_CHARACTERS_SHOWN = 60  # of a cell in a message


class ColumnLabels(NamedTuple):
    """The labels in a column of cells."""

    by_cell: dict[str, set[str]]
    has_separator: bool  # whether the cells were split into several labels at some character


def read_labels(
    cells: Collection[str], table_name: str, options: DataOptions, layout: Layout, known_classes: Collection[str] = ()
) -> ColumnLabels:
    """Return the labels that each of a column's distinct cells means. Notes and warnings are added to `layout`."""
    lists = _parse_listed_numbers(cells) if options.has_literal_labels else _parse_lists(cells, table_name)
    if _EMPTY_LIST in cells:
        lists[_EMPTY_LIST] = []
    if options.empty_label:
        lists |= {cell: [options.empty_label] for cell in ("", _EMPTY_LIST) if cell in cells}
    plain_cells = sorted(set(cells) - lists.keys())
    separator = _choose_separator(plain_cells, table_name, options, layout)

    names_by_cell = {}
    for cell in plain_cells:
        text = unescape_formula(cell)
        names_by_cell[cell] = _clean_names(text.split(separator) if separator else [text])
    all_names = {name for names in names_by_cell.values() for name in names}
    class_by_name = interpret_labels(all_names, known_classes, detect_missing=not options.has_literal_labels)
    if options.empty_label:
        markers = [name for name, label in class_by_name.items() if not label and not says_label_is_unknown(name)]
        class_by_name |= {name: nfc(options.empty_label) for name in markers if name in cells}
    layout.warnings += missing_marker_warnings(class_by_name, table_name)

    # A name in a list is meant as it stands, even if it is "NA" or "1.0".
    labels_by_cell = {cell: _clean_names(entries) - {""} for cell, entries in lists.items()}
    for cell, names in names_by_cell.items():
        labels_by_cell[cell] = {class_by_name[name] for name in names} - {""}

    # Where pictures can have several labels, those without annotations are kept, as examples of no class.
    is_multi_label = options.multi_label or separator or any(len(labels) > 1 for labels in labels_by_cell.values())
    if _EMPTY_LIST in cells and not (options.empty_label or is_multi_label):
        layout.warnings.append(
            f"{table_name} has pictures without annotations. If they are a class, such as good parts, "
            "keep them under its name, as with --empty-label good."
        )
    return ColumnLabels(labels_by_cell, has_separator=bool(separator))


def format_label_cell(labels: Sequence[str]) -> str:
    """Return the cell that `read_labels` reads as exactly these labels, and that a spreadsheet shows as text."""
    if not labels:
        return ""
    if len(labels) == 1:
        label = labels[0]
        is_read_as_missing = not interpret_labels([label])[label]
        if not is_read_as_missing and not _NEEDS_QUOTING.search(label):
            return escape_formula(label)
    return json.dumps(list(labels), ensure_ascii=False)


class LabelCodec:
    """Reads and writes the cells of a column one at a time, for `review`, where one bad cell must not stop the rest.

    It applies `read_labels` to a single cell. The column's classes are worked out first and passed to it as known, so
    that a value such as -1 means what it does when the whole column is read.
    """

    def __init__(self, column: Iterable[str], separator: str | None) -> None:
        """`separator` is the value of --label-separator."""
        self._options = DataOptions(label_separator=separator)
        literal = self._options.has_literal_labels
        names = {unescape_formula(cell) for cell in column}
        self._classes = set(interpret_labels(names, detect_missing=not literal).values()) - {""}
        self._labels_by_cell: dict[str, tuple[str, ...]] = {}

    def read(self, cell: str) -> tuple[str, ...]:
        """Return a cell's labels, in sorted order."""
        if cell not in self._labels_by_cell:
            self._labels_by_cell[cell] = self._parse(cell)
        return self._labels_by_cell[cell]

    def write(self, label: str) -> str:
        """Return the cell that is read as this one label. The label "" gives an empty cell."""
        if not label:
            return ""
        if self._options.has_literal_labels:
            return escape_formula(label)
        if self._options.label_separator and self._options.label_separator in label:
            return json.dumps([label], ensure_ascii=False)
        return format_label_cell([label])

    def _parse(self, cell: str) -> tuple[str, ...]:
        """Return a cell's labels, without looking in the cache."""
        if cell in SPREADSHEET_ERRORS:
            return ()
        try:
            labels = read_labels([cell], "", self._options, Layout(), self._classes).by_cell[cell]
        except SightsmithError:
            # A cell such as "a;b|c" holds several labels, though it is unclear which. Any two entries say so.
            return cell, ""
        return tuple(sorted(labels))


def decode_multi_hot(lists: list[list[Any]]) -> list[list[Any]]:
    """Turn multi-hot vectors such as [0, 1, 1] into class numbers such as [1, 2]. Other lists are returned unchanged.

    The lists are taken for such vectors if they hold only zeros and ones, and all have one length of two or more.
    """
    lengths = {len(entries) for entries in lists}
    if len(lengths) != 1 or min(lengths) < 2:
        return lists
    if not all(entry in (0, 1) for entries in lists for entry in entries):
        return lists
    return [[position for position, entry in enumerate(entries) if entry] for entries in lists]


def _clean_names(names: Iterable[object]) -> set[str]:
    return {nfc(stripped(name) if isinstance(name, str) else value_text(name)) for name in names}


def _parse_lists(cells: Iterable[str], table_name: str) -> dict[str, list[Any]]:
    """Return the entries of each cell that holds a list. The other cells are left out."""
    lists = {}
    for cell in cells:
        value = _parse_literal(cell)
        if value is None:
            continue
        lists[cell] = _labels_in_literal(value)
        require(
            all(isinstance(label, str | int | float) for label in lists[cell]),
            f"The cell {cell[:_MAX_CHARACTERS_SHOWN]} in {table_name} is not a list of labels; "
            "choose another column with --label-column.",
        )
    return dict(zip(lists, decode_multi_hot(list(lists.values())), strict=True))


def _parse_listed_numbers(cells: Iterable[str]) -> dict[str, list[Any]]:
    """Return the entry of each cell that is a list of one number, such as Label Studio's [{"number": 3}].

    These are read even where cells are otherwise kept whole, as they are under --numeric.
    """
    lists = {cell: _labels_in_literal(_parse_literal(cell)) for cell in cells if cell.startswith(("[", "{"))}
    return {cell: labels for cell, labels in lists.items() if len(labels) == 1 and split_quantity(str(labels[0]))}


def _parse_literal(cell: str) -> Any:
    """Return the collection that a cell spells in JSON or in Python, as pandas writes it. Return None for any other."""
    if cell.startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell)
    return None


def _labels_in_literal(value: Any) -> list[Any]:
    """Return the labels in a parsed cell: a list, Label Studio's {"choices": [...]}, or a list under one other key."""
    if isinstance(value, dict) and len(value) == 1 and not {"choices", "taxonomy"} & value.keys():
        [value] = value.values()
    entries = value if isinstance(value, list | set | tuple) else [value]
    return [label for entry in entries for label in _labels_in_entry(entry)]


def _labels_in_entry(entry: Any) -> list[Any]:
    """Return the labels in one entry of a list. Label Studio writes an object for a choice, and for each region."""
    if isinstance(entry, dict):
        # An object of another form is returned as it is, for the caller to refuse.
        with suppress(TypeError, AttributeError):
            return list(map(_whole_as_integer, label_studio_labels(entry))) or [entry]
    return [_whole_as_integer(entry)]


def _whole_as_integer(label: Any) -> Any:
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _choose_separator(cells: list[str], table_name: str, options: DataOptions, layout: Layout) -> str | None:
    """Return what divides several labels within a cell, or None if each cell is one label."""
    if options.has_literal_labels:
        return None
    if options.label_separator:
        return options.label_separator

    separators = [separator for separator in ";|" if any(separator in cell for cell in cells)]
    require(
        len(separators) <= 1,
        f"{table_name} has both ; and | in its labels; say which divides them with --label-separator.",
    )
    if separators:
        layout.notes.append(
            f"Reading '{separators[0]}' as dividing several labels (--label-separator none keeps cells whole)."
        )
        return separators[0]
    if options.multi_label and any("," in cell for cell in cells):
        return ","

    if ambiguous_cell := _find_comma_list(cells):
        raise _comma_error(ambiguous_cell, cells, table_name)
    if ambiguous_cell := _find_word_list(cells):
        layout.warnings.append(
            f"Each cell of {table_name}, such as '{ambiguous_cell}', is read as one class, though its words recur in "
            f"others; add --label-separator {shell_word(' ')} if they are several labels, "
            "or --label-separator none if not."
        )
    return None


def _comma_error(ambiguous_cell: str, cells: list[str], table_name: str) -> SightsmithError:
    """Return the error for a cell whose comma may divide labels, or if all the cells are numbers, a number's digits."""
    where = f"'{ambiguous_cell}' in {table_name}"
    if all(split_quantity(cell) or is_missing_marker(cell) for cell in cells if cell):
        return SightsmithError(
            f"{where} may be a number, one label or several; for measurements add --numeric, "
            "and otherwise --label-separator none, or --label-separator ,"
        )
    return SightsmithError(f"{where} may be one label or several; add --label-separator none, or --label-separator ,")


def _find_comma_list(cells: list[str]) -> str | None:
    """Return a cell whose commas may divide labels, because one of its parts also occurs in another cell.

    "crane, wading bird" is one name, but "cat, dog" beside "cat" may well be two.
    """
    parts_by_cell = {cell: {part.strip() for part in cell.split(",")} for cell in cells}
    cell_counts = Counter(part for parts in parts_by_cell.values() for part in parts)
    for cell, parts in parts_by_cell.items():
        if "," in cell and any(cell_counts[part] > 1 for part in parts):
            return cell
    return None


def _find_word_list(cells: list[str]) -> str | None:
    """Return a cell whose spaces may divide labels, because all of its words also occur in other cells.

    "golden retriever" is one name, but a few words in many combinations may be tags.
    """
    cell_counts = Counter(word for cell in cells for word in set(cell.split()))
    combinations = [cell for cell in cells if " " in cell and all(cell_counts[word] > 1 for word in cell.split())]
    if not combinations:
        return None
    has_fewer_words_than_cells = len(cell_counts) < len(cells)
    a_word_stands_alone = any(word in cells for word in combinations[0].split())
    return combinations[0] if has_fewer_words_than_cells or a_word_stands_alone else None
