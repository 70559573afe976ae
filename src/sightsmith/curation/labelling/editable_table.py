"""A CSV table of labels that is edited one cell at a time, while every other character of it stays as it was.

The file belongs to the user, who may have it open in a spreadsheet. It is parsed by the same code as for `train`, and
the original text of each row is kept beside its cells. An edit replaces one field in that text, so the quoting, the
spacing and the line breaks of the rest survive.

A column is addressed by its role, such as "path" or "label", whatever its header says. A file's stamp is what the file
system tells of it, such as its size and its time; a new stamp shows that another program has written to it.
"""

import os
import re
import shutil
import time
from bisect import bisect, insort
from collections.abc import Mapping
from pathlib import Path

from sightsmith.curation.label_table import encode_table
from sightsmith.curation.labelling.file_stamps import FileStamp, read_stamp
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.tables.columns import assign_roles, find_table_by_header
from sightsmith.datasets.sources.tables.source_column import assign_source_role
from sightsmith.datasets.sources.tables.table import MAX_TABLE_BYTES, LabelTable
from sightsmith.datasets.sources.tables.text import (
    BYTE_ORDER_MARK,
    SEPARATORS,
    decode_text,
    delimited_parses,
    split_at_separator,
    split_into_row_texts,
)
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import atomic_write, make_folder

QUIET_SECONDS = 0.25  # after this long without a change, another program is taken to have finished saving
_READ_ATTEMPTS = 20
_NEW_TABLE = "path,label\n"
_QUOTED_FIELD = r' *"(?:[^"]|"")*+"'
# Every usual separator is quoted, since a spreadsheet may split at several of them at once.
_NEEDS_QUOTES = re.compile(f'["\r\n{SEPARATORS}]')


class WriteConflict(SightsmithError):
    """Another program wrote to the table after it was read, so saving would lose that program's changes."""


class EditableTable(LabelTable):
    """A label table that can be edited and saved. A missing or empty file gives a new table."""

    def __init__(self, file: Path, options: DataOptions) -> None:
        self.stamp, text = _read_when_quiet(file)  # The stamp is that of the file as last read or saved.
        self._byte_order_mark = BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else ""
        text = text.removeprefix(BYTE_ORDER_MARK)
        self.is_new = not text.strip()  # true until the table is first saved
        self._has_unsaved_changes = self.is_new
        if self.is_new:
            text = _NEW_TABLE

        table = find_table_by_header(file, delimited_parses(file, text), options)
        if table is None:
            raise not_a_label_table(file, "has no header with the columns path and label")
        assign_roles(table, options)
        self.source_header = assign_source_role(table)
        super().__init__(file, table.header, table.rows, table.columns, table.separator)

        # The text of each row, with its line break, is at the index of its number. The other places hold "".
        self._row_texts = ["", *split_into_row_texts(text, self.separator)]
        # Tables that were joined together have several headers.
        all_rows = split_at_separator(file, text, self.separator)
        self._header_numbers = [number for number, cells in all_rows if cells == self.header]
        self._removed_numbers: list[int] = []
        self._refuse_unclosed_quote()
        self._line_break = _split_line_break(self._row_texts[self._header_numbers[0]])[1] or "\n"

    def set_cell(self, number: int, role: str, text: str) -> None:
        """Set one cell. If no column has that role yet, one is added."""
        if self.raw_cell(number, role) != text:
            self._set_field(number, self.rows[number], self.ensure_column(role), text)

    def ensure_column(self, role: str) -> int:
        """Return the index of a role's column, which is added if there is none."""
        if role not in self.columns:
            # A row may have cells beyond the header, and the new column must not take those over.
            self.columns[role] = max(map(len, [self.header, *self.rows.values()]))
            header = self.source_header if role == "source" else role
            for number in self._header_numbers:
                self._set_field(number, self.header, self.columns[role], header)
        return self.columns[role]

    def append_row(self, cell_by_role: Mapping[str, str]) -> int:
        """Add a row at the end, and return its number."""
        cell_by_index = {self.ensure_column(role): text for role, text in cell_by_role.items()}
        cells = [cell_by_index.get(index, "") for index in range(len(self.header))]

        if not self._row_texts[-1].endswith(("\r", "\n")):
            self._row_texts[-1] += self._line_break
        number = len(self._row_texts)
        self._row_texts.append(self.separator.join(map(_quote, cells)) + self._line_break)
        self.rows[number] = cells
        self._has_unsaved_changes = True
        return number

    def remove_row(self, number: int) -> None:
        """Remove a row. The other rows keep their numbers."""
        del self.rows[number]
        self._row_texts[number] = ""
        insort(self._removed_numbers, number)
        while not self._row_texts[-1]:
            self._row_texts.pop()
            self._removed_numbers.pop()
        self._has_unsaved_changes = True

    def number_in_file(self, number: int) -> int:
        """Return the number that a spreadsheet shows for a row, which is lower once rows above it are removed."""
        return number - bisect(self._removed_numbers, number)

    def is_truncated_version_of(self, earlier: "EditableTable") -> bool:
        """Return whether this table ends in the middle of a row of an earlier version, as a half-saved file does."""
        last_row, line_break = _split_line_break(self._row_texts[-1])
        if line_break:
            return False
        # With no row lost, a last row that is shorter than before is more likely the user's edit.
        if len(self.rows) >= len(earlier.rows) and len(self._raw_fields(last_row)) > 1:
            return False
        earlier_rows = (_split_line_break(text)[0] for text in earlier._row_texts)
        return any(row.startswith(last_row) and row != last_row for row in earlier_rows)

    def save(self) -> None:
        """Write any changes by replacing the whole file. Raise `WriteConflict` if another program has changed it."""
        if not self._has_unsaved_changes:
            return
        target = self.file.resolve()  # This keeps a link a link.
        existed = self.stamp is not None
        locked_message = (
            f"{self.file} is locked or read-only; close it in your spreadsheet, or allow writing, and try again."
        )
        require(not existed or os.access(target, os.W_OK), locked_message)

        make_folder(target.parent)
        try:
            self.stamp = self._replace_file(target)
        except SightsmithError as error:
            require(not (existed and isinstance(error.__cause__, PermissionError)), locked_message)
            raise
        self.is_new = False
        self._has_unsaved_changes = False

    def _replace_file(self, target: Path) -> FileStamp | None:
        """Write the table to a temporary file, move that over the target, and return the new file's stamp."""
        with atomic_write(target) as stream:
            stream.write(encode_table(self._byte_order_mark + "".join(self._row_texts)))
            if self.stamp and target.exists():
                shutil.copymode(target, stream.name)
            # Syncing is the slow step, so it comes before the last check for another program's changes.
            stream.flush()
            os.fsync(stream.fileno())
            if read_stamp(target) != self.stamp:
                raise WriteConflict(f"Another program keeps writing to {self.file}; try again when it has finished.")
            return read_stamp(stream.name)

    def _refuse_unclosed_quote(self) -> None:
        """Refuse a quote that is never closed. It takes in the rest of the file, so it can only be in the last row."""
        number = len(self._row_texts) - 1
        for field in self._raw_fields(self._row_texts[-1]):
            if field.lstrip(" ").startswith('"') and not re.match(_QUOTED_FIELD, field):
                raise SightsmithError(
                    f"{self.file}, row {number} has an unclosed quote; close it, or save the file again."
                )

    def _raw_fields(self, row_text: str) -> list[str]:
        """Return a row's fields as they are written, with their quotes and spaces."""
        separator = re.escape(self.separator)
        field_pattern = f"((?:{_QUOTED_FIELD})?[^{separator}]*){separator}"
        return re.findall(field_pattern, _split_line_break(row_text)[0] + self.separator)

    def _set_field(self, number: int, cells: list[str], index: int, text: str) -> None:
        """Set one field of a row, both in its text and in its `cells`."""
        row_text, line_break = _split_line_break(self._row_texts[number])
        fields = self._raw_fields(row_text)
        _set_with_padding(fields, index, _quote(text))
        _set_with_padding(cells, index, text)
        self._row_texts[number] = self.separator.join(fields) + line_break
        self._has_unsaved_changes = True


def not_a_label_table(file: Path, problem: str) -> SightsmithError:
    """Return the error for an existing file that review must not take for its table."""
    return SightsmithError(
        f"{file} {problem}, so review will not write over it; correct that if it is your table of labels, "
        "or give another --out."
    )


def _read_when_quiet(file: Path) -> tuple[FileStamp | None, str]:
    """Return a file's stamp and text, once no other program is saving it. A missing file gives None and ""."""
    for _ in range(_READ_ATTEMPTS):
        stamp_before = read_stamp(file)
        if stamp_before is None:
            return None, ""
        require(stamp_before.size <= MAX_TABLE_BYTES, f"{file} holds over {MAX_TABLE_BYTES // 2**20} MB; divide it.")

        # The age is negative if the file system's clock is ahead of ours.
        age = max(0, time.time() - stamp_before.modified_ns / 1e9)
        if age < QUIET_SECONDS:
            time.sleep(QUIET_SECONDS - age)
        try:
            content = file.read_bytes()
        except OSError as error:
            raise SightsmithError(f"Cannot read {file} ({error.strerror}); close it, and try again.") from None
        if read_stamp(file) == stamp_before:
            return stamp_before, decode_text(file, content)
    raise SightsmithError(f"Another program keeps writing to {file}; try again when it has finished.")


def _split_line_break(row_text: str) -> tuple[str, str]:
    """Return a row's text without its line break, and that line break."""
    content = row_text.rstrip("\r\n")
    return content, row_text[len(content) :]


def _set_with_padding(cells: list[str], index: int, text: str) -> None:
    """Set a cell, first adding empty ones if the row is too short."""
    cells.extend([""] * (index + 1 - len(cells)))
    cells[index] = text


def _quote(text: str) -> str:
    """Return a cell as a CSV field, in quotes if it needs them."""
    if not _NEEDS_QUOTES.search(text):
        return text
    return '"' + text.replace('"', '""') + '"'
