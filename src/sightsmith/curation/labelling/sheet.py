"""A CSV file that is changed a cell at a time. Every other character of it stays as it was."""

import io
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from sightsmith.curation.label_table import BOM, table_bytes
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.tables.columns import by_header, find_roles
from sightsmith.datasets.sources.tables.headers import titled
from sightsmith.datasets.sources.tables.sheets import MAX_BYTES, Row, divided
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import make_folder, replacing

QUIET = 0.25  # seconds without a change, after which another program is taken to have finished saving
_QUOTED = r' *"(?:[^"]|"")*+"'
Stamp = tuple[int, int, int]


def stamp(path: Path | str) -> Stamp | None:
    """What changes when a file does. None if it is not there."""
    try:
        status = os.stat(path)  # noqa: PTH116 (Path would double the time)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino


class Overtaken(SightsmithError):
    """Another program wrote to the file after it was read."""


class Sheet:
    """Its rows are numbered, and its columns found, as `train` does it. A missing or empty file is a new table."""

    def __init__(self, file: Path, options: DataOptions) -> None:
        self.file = file
        self.stamp, text = _read(file)
        self.new = self.changed = not text.removeprefix(BOM).strip()
        self._mark = BOM * text.startswith(BOM)
        text = "path,label\n" if self.new else text.removeprefix(BOM)
        # A row's text is at its number. Where it has several lines, the places before that are empty.
        self.lines = ["", *io.StringIO(text, newline="")]
        plain = io.StringIO(text, newline=None).read()
        for self._separator in ",;\t|":
            self._starts, self._filled = dict[int, int](), list[Row]()
            if table := by_header(file, {"": partial(self._divided, plain)}, options):
                find_roles(table, options)
                break
        else:
            raise no_label_table(file, "has no header with the columns path and label")
        self.header, self.rows, self.places = table.header, dict(table.rows), table.places
        if found := titled("", self.header, "source"):
            self.places["source"] = found[0]
        self._headers = [number for number, cells in self._filled if cells == self.header]
        for number, start in self._starts.items():
            self.lines[start : number + 1] = [""] * (number - start) + ["".join(self.lines[start : number + 1])]
        self._ending = _parted(self.lines[self._headers[0]])[1] or "\n"
        last = len(self.lines) - 1
        require(
            all(re.match(_QUOTED, f) for f in self._fields(self.lines[last]) if f.lstrip(" ").startswith('"')),
            f"{file}, row {self._starts.get(last, last)} has an unclosed quote; close it, or save the file again.",
        )

    def cell(self, number: int, role: str) -> str:
        cells, place = self.rows[number], self.places.get(role)
        return cells[place] if place is not None and place < len(cells) else ""

    def put(self, number: int, role: str, text: str) -> None:
        """Change one cell. Its column is added if there is none."""
        if self.cell(number, role) != text:
            self._put(number, self.rows[number], self.column(role), text)

    def column(self, role: str) -> int:
        """The place of a column. A new one goes after every cell, with a title or without."""
        if role not in self.places:
            self.places[role] = max(map(len, [self.header, *self.rows.values()]))
            for number in self._headers:
                self._put(number, self.header, self.places[role], role)
        return self.places[role]

    def append(self, cells: Mapping[str, str]) -> int:
        """Add a row with these cells, by role, and return its number."""
        placed = {self.column(role): text for role, text in cells.items()}
        row = [placed.get(place, "") for place in range(len(self.header))]
        last = next(number for number in range(len(self.lines) - 1, 0, -1) if self.lines[number])
        if not _parted(self.lines[last])[1]:
            self.lines[last] += self._ending
        self.lines.append(self._separator.join(map(_quoted, row)) + self._ending)
        self.rows[len(self.lines) - 1], self.changed = row, True
        return len(self.lines) - 1

    def remove(self, number: int) -> None:
        del self.rows[number]
        self.lines[number], self.changed = "", True
        while not self.lines[-1]:
            self.lines.pop()

    def is_cut_from(self, earlier: "Sheet") -> bool:
        """Whether it ends in the middle of a row that was whole, as a file does while it is being saved."""
        last, ending = _parted(self.lines[-1])
        if ending or (len(self.rows) >= len(earlier.rows) and len(self._fields(last)) > 1):
            return False
        return any(line.startswith(last) and _parted(line)[0] != last for line in earlier.lines)

    def save(self) -> None:
        """Replace the file whole, unless another program has changed it meanwhile."""
        if not self.changed:
            return
        target = self.file.resolve()  # a link stays a link
        locked = f"{self.file} is locked or read-only; close it in your spreadsheet, or allow writing, and try again."
        require(not self.stamp or os.access(target, os.W_OK), locked)
        make_folder(target.parent)
        try:
            with replacing(target) as stream:
                stream.write(table_bytes(self._mark + "".join(self.lines)))
                if self.stamp and target.exists():
                    shutil.copymode(target, stream.name)
                stream.flush()
                os.fsync(stream.fileno())  # the slow step, so it goes before the last look
                if stamp(target) != self.stamp:
                    raise Overtaken(f"Another program keeps writing to {self.file}; try again when it has finished.")
                written = stamp(stream.name)
        except SightsmithError as error:
            require(not (self.stamp and isinstance(error.__cause__, PermissionError)), locked)
            raise
        self.stamp, self.changed, self.new = written, False, False

    def _divided(self, text: str) -> Iterator[Row]:
        start = 1
        for number, cells in divided(self.file, text, self._separator):
            if number > start:
                self._starts[number] = start
            start = number + 1
            if any(cells):
                self._filled.append((number, cells))
                yield number, cells

    def _fields(self, line: str) -> list[str]:
        """A row's cells as they are spelt."""
        mark = re.escape(self._separator)
        return re.findall(f"((?:{_QUOTED})?[^{mark}]*){mark}", _parted(line)[0] + self._separator)

    def _put(self, number: int, cells: list[str], place: int, text: str) -> None:
        fields = self._fields(self.lines[number])
        for row, value in ((fields, _quoted(text)), (cells, text)):
            row += [""] * (place + 1 - len(row))
            row[place] = value
        self.lines[number], self.changed = self._separator.join(fields) + _parted(self.lines[number])[1], True


def no_label_table(file: Path, why: str) -> SightsmithError:
    return SightsmithError(
        f"{file} {why}, so review will not write over it; correct that if it is your table of labels, "
        "or give another --out."
    )


def _read(file: Path) -> tuple[Stamp | None, str]:
    for _ in range(20):
        if not (before := stamp(file)):
            return None, ""
        require(before[0] <= MAX_BYTES, f"{file} holds over {MAX_BYTES // 2**20} MB; divide it.")
        time.sleep(min(QUIET, max(0, QUIET - time.time() + before[1] / 1e9)))
        try:
            content = file.read_bytes()
            if stamp(file) == before:
                return before, content.decode()
        except OSError as error:
            raise SightsmithError(f"Cannot read {file} ({error.strerror}); close it, and try again.") from None
        except UnicodeDecodeError:
            raise SightsmithError(f"{file} is not UTF-8 text; save it as UTF-8 ('CSV UTF-8' in Excel).") from None
    raise SightsmithError(f"Another program keeps writing to {file}; try again when it has finished.")


def _parted(line: str) -> tuple[str, str]:
    """A row's text, and its line ending."""
    text = line.rstrip("\r\n")
    return text, line[len(text) :]


def _quoted(text: str) -> str:
    """Any usual separator is quoted, since a spreadsheet may divide by several at once."""
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t|\r\n]', text) else text
