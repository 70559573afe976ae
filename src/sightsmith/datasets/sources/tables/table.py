"""A table of labels as rows of text, and what each row says. `train` and `review` both read rows through this."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from sightsmith.datasets.sources.names import nfc, split_of
from sightsmith.support.files import unescape_formula

MAX_TABLE_BYTES = 2**28

# The ways to write yes and no in a cell, in lower case.
YES_CELLS = {"1", "1.0", "true", "yes", "y", "x"}
NO_CELLS = {"0", "0.0", "false", "no", "n", ""}
YES_OR_NO_CELLS = YES_CELLS | NO_CELLS

# What `review` writes in the column "source", to say where a label is from:
#   data       the label came with the data
#   person     a person chose it
#   confirmed  a person accepted it as a suggestion
#   checked    a person decided about the picture after the audit had flagged it
#   left out   a person took the picture out of the data
LabelSource = Literal["", "data", "person", "confirmed", "checked", "left out"]
LEFT_OUT = "left out"

# A column of splits has few distinct cells, and each is read for many rows.
_cached_split_of = lru_cache(maxsize=1024)(split_of)


class TableRow(NamedTuple):
    """One row of a file, split into cells."""

    number: int  # as a spreadsheet shows it, where a cell with line breaks is still in one row
    cells: list[str]


@dataclass(frozen=True)
class TableParse:
    """One way to split a file into rows, such as at its commas. A file often has several, of which one is right."""

    description: str  # for messages: "divided by ','", "on the sheet 'Labels'"
    rows: Callable[[], Iterator[TableRow]]  # each call starts again from the first row
    separator: str = ""  # between the cells of delimited text
    is_fallback: bool = False  # if so, a header is looked for in it only when the file has no other parse


@dataclass(eq=False)
class LabelTable:
    """The header and the rows of a table, and the role of each column.

    The roles are "path", "label", "split", "group" and "source". A row is known by its number, and a column by its
    index from 0.
    """

    file: Path
    header: list[str]  # empty if the table has none
    rows: dict[int, list[str]]  # the cells of each row below the header, by its number
    columns: dict[str, int] = field(default_factory=dict)  # the index of each role's column
    separator: str = ""  # between the cells, if the file is delimited text
    class_columns: list[int] = field(default_factory=list)  # where each class has a column of yes and no
    label_column_is_guessed: bool = False  # true if neither a flag nor a header named it

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.header) or max(map(len, self.rows.values()), default=0)

    @property
    def main_columns(self) -> dict[str, int]:
        """The columns by role, without "source", which only holds the records of `review`."""
        return {role: index for role, index in self.columns.items() if role != "source"}

    def column_name(self, index: int) -> str:
        """Return a column's header, or a name such as "column 2" if the table has no header."""
        return self.header[index] if self.header else f"column {index + 1}"

    def column_cells(self, index: int) -> list[str]:
        """Return a column's cell in each row, in Unicode's composed form."""
        return [nfc(cells[index]) if index < len(cells) else "" for cells in self.rows.values()]

    def unused_columns(self) -> dict[int, set[str]]:
        """Return the distinct cells of each column that has no main role yet, by its index.

        A column with an empty header is left out, since it only numbers the rows, as pandas' index does.
        """
        used_indices = {*self.main_columns.values(), *self.class_columns}
        return {
            index: set(self.column_cells(index))
            for index in range(self.width)
            if index not in used_indices and self.column_name(index)
        }

    def raw_cell(self, number: int, role: str) -> str:
        """Return a row's cell for a role as the file has it, or "" if there is no such cell."""
        cells = self.rows[number]
        index = self.columns.get(role)
        return cells[index] if index is not None and index < len(cells) else ""

    def cell(self, number: int, role: str) -> str:
        """Return a row's cell for a role, in Unicode's composed form."""
        return nfc(self.raw_cell(number, role))

    def group(self, number: int) -> str:
        """Return a row's group, in which letter case does not count, or "" if it has none."""
        return unescape_formula(self.cell(number, "group")).casefold()

    def split(self, number: int) -> str | None:
        """Return a row's split ("train", "val" or "test"), or None if the row names none."""
        cell = self.cell(number, "split")
        header_split = self._header_split()
        if not header_split or cell.casefold() not in YES_OR_NO_CELLS:
            return _cached_split_of(cell)
        if cell.casefold() in YES_CELLS:
            return header_split
        return "val" if header_split == "train" else "train"

    def split_cell(self, split: str) -> str:
        """Return the cell with which a new row of this table would name a split."""
        if header_split := self._header_split():
            return "1" if split == header_split else "0"
        return split

    def is_left_out(self, number: int) -> bool:
        """Return whether a person took the row's picture out in `review`, and nobody has labelled it since."""
        return self.raw_cell(number, "source") == LEFT_OUT and not self.raw_cell(number, "label")

    def has_cells_beyond_header(self, number: int) -> bool:
        return bool(self.header) and any(self.rows[number][len(self.header) :])

    def _header_split(self) -> str | None:
        """Return the split that the split column's own header names, as "is_valid" does above yes and no."""
        if "split" not in self.columns:
            return None
        return _cached_split_of(self.column_name(self.columns["split"]))
