"""The rows of the table by picture: what they say, and how a decision changes them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, cast, get_args

from sightsmith.curation.labelling.journal import Cells
from sightsmith.curation.labelling.listing import Item, Listing, id_of
from sightsmith.curation.labelling.sheet import Sheet, no_label_table
from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.folders.tree import Tree
from sightsmith.datasets.sources.label_values import meanings
from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, extension, may_be_picture, nfc, split_of
from sightsmith.datasets.sources.tables.cells import SPREADSHEET_ERRORS, label_cell, read_labels
from sightsmith.datasets.sources.tables.columns import NO, YES
from sightsmith.datasets.sources.tables.locating import Locator, Neighbourhood
from sightsmith.datasets.sources.tables.reading import LEFT_OUT
from sightsmith.support.errors import SightsmithError, require, some
from sightsmith.support.files import as_text, from_text

MAX_LABEL = 200  # characters
# Where a label is from: the data; a person's choice; a suggestion that a person confirmed; a finding that one checked.
Source = Literal["", "data", "person", "confirmed", "checked", "left out"]
LABEL_SOURCES, NOTED = ("data", "person", "confirmed", "checked"), ("checked", LEFT_OUT)
_SOURCES = frozenset(get_args(Source))


class Decision(NamedTuple):
    label: str = ""
    source: Source = ""

    def check(self) -> None:
        label, source = self
        require(
            label == nfc(label).strip()
            and not re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", label)
            and len(label) <= MAX_LABEL,
            f"A class's name is one line of up to {MAX_LABEL} characters, without spaces at its ends.",
        )
        fits = source in LABEL_SOURCES if label else source in ("", *NOTED)
        require(fits, "That label does not go with that source; reload the page.")


class Rows:
    """One reading of the table. Pictures are known by `Item.cell`, however their rows spell the path."""

    def __init__(self, sheet: Sheet, listing: Listing, located: dict[str, tuple[str, Item | None]]) -> None:
        """`located` keeps what each path was found to mean, from one reading to the next."""
        self.sheet, self.listing = sheet, listing
        self.numbers: dict[str, list[int]] = {}
        self.items = {item.cell: item for item in listing.items.values()}  # those whose files are there
        self._faults: dict[int, str] = {}  # by row
        self._labels = cache(self._read_label)
        self._whole = listing.table_options.literal
        # What a label means can depend on the others.
        written = {from_text(sheet.cell(number, "label")) for number in sheet.rows}
        self._classes = {*meanings(written, marks=not self._whole).values()} - {""}
        locator = Locator(listing.base, Neighbourhood(lambda: Tree(listing.base)))
        for number in sheet.rows:
            if not (cell := sheet.cell(number, "path")):
                continue
            if cell not in self.items:
                cell, item = located.get(cell) or located.setdefault(cell, self._locate(cell, locator))
                if item:
                    self.items.setdefault(cell, item)
            self.numbers.setdefault(cell, []).append(number)

    def check(self) -> None:
        """Refuse a table that is for something else."""
        file, rows = self.sheet.file, self.sheet.rows
        if rows and not any(cell in self.items or extension(cell) in PICTURE_EXTENSIONS for cell in self.numbers):
            raise no_label_table(file, "names no picture")
        several = sum(len(self._labels(self.sheet.cell(number, "label"))) > 1 for number in rows)
        require(
            several <= max(3, len(rows) // 10), f"{file} has several labels to a picture; review takes one, audit any."
        )

    def cells(self, cell: str) -> Cells:
        return tuple((self.sheet.cell(n, "label"), self.sheet.cell(n, "source")) for n in self.numbers.get(cell, ()))

    def decision(self, cell: str, note: str = "") -> Decision:
        """What a picture's rows say. Its note speaks only where no cell can."""
        cells = self.cells(cell)
        labels = {label for written, _ in cells for label in self._labels(written)}
        source = next((source for _, source in cells if source in _SOURCES), note)
        if len(labels) == 1:
            return Decision(labels.pop(), cast(Source, source if source in LABEL_SOURCES else "data"))
        return Decision("", cast(Source, source if source in NOTED and not labels else ""))

    def item(self, cell: str) -> Item:
        """With the split and the group that its row gives."""
        item, places = self.items[cell], self.sheet.places
        if cell not in self.numbers or not ("split" in places or "group" in places):
            return item
        number = self.numbers[cell][0]
        split = self._split(number) or item.split
        group = from_text(self.sheet.cell(number, "group")).casefold() or item.example.group
        if (split, group) == (item.split, item.example.group):
            return item
        return Item(item.id, cell, replace(item.example, group=group), split)

    def put(self, cell: str, decision: Decision, spelling: Cells = ()) -> None:
        """Change the label and the source, where they differ. A source that the user typed stays."""
        sheet, (label, source) = self.sheet, decision
        written = as_text(label) if self._whole or not label else label_cell([label])
        if label and cell not in self.numbers:
            item = self.items[cell]
            own = {"split": self._split_cell(item.split), "group": as_text(item.example.group)}
            row = {"path": cell, "label": written} | {role: own[role] for role in own if role in sheet.places}
            self.numbers[cell] = [sheet.append(row | {"source": source})]
            return
        numbers = self.numbers.get(cell, [])
        keeps = source == "checked" and label == self.decision(cell).label  # also a cell that cannot be used
        for place, number in enumerate(numbers):
            old_label, old_source = sheet.cell(number, "label"), sheet.cell(number, "source")
            new_label = old_label if keeps or self._labels(old_label) == (label,) else written
            new_source: str = old_source if (old_source, source) == ("", "data") else source
            if len(spelling) == len(numbers):
                new_label, new_source = spelling[place]
            sheet.put(number, "label", new_label)
            if old_source in _SOURCES:
                sheet.put(number, "source", new_source)

    def other_cells(self, cell: str) -> list[str]:
        """What a picture's rows hold beside its path and its decision."""
        sheet, found = self.sheet, list[str]()
        for number in self.numbers[cell]:
            own = ("path", "label", *["source"] * (sheet.cell(number, "source") in _SOURCES))
            places = [sheet.places.get(role) for role in own]
            found += [text for place, text in enumerate(sheet.rows[number]) if text and place not in places]
        return found

    def remove(self, cell: str) -> None:
        for number in self.numbers.pop(cell):
            self.sheet.remove(number)

    def move(self, moves: dict[str, str]) -> None:
        moved = {new: self.numbers.pop(old) for old, new in moves.items() if old in self.numbers}
        for cell, numbers in moved.items():
            for number in numbers:
                self.sheet.put(number, "path", cell)
        self.numbers |= moved

    def add_columns(self, items: list[Item]) -> None:
        """Those that these pictures need for their splits and groups."""
        sheet = self.sheet
        if "split" not in sheet.places and any(item.split != "train" for item in items):
            sheet.column("split")
            for cell, numbers in self.numbers.items():
                for number in numbers:
                    sheet.put(number, "split", self.items[cell].split if cell in self.items else "train")
        if any(item.example.group for item in items):
            sheet.column("group")

    def problems(self, changed: Iterable[str] | None = None) -> list[str]:
        """The rows that are kept as typed but cannot be used, a sentence for each kind.

        Given the pictures that have `changed` since the last call, it looks only at theirs.
        """
        sheet = self.sheet
        if changed is None:
            pathless = (n for n in sheet.rows if sheet.cell(n, "label") and not sheet.cell(n, "path"))
            self._faults = dict.fromkeys(pathless, "the label has no path; fill it in, or delete the row")
        for cell in self.numbers if changed is None else changed:
            for number in self.numbers.get(cell, ()):
                self._faults.pop(number, None)
                if fault := self._fault(cell, number):
                    self._faults[number] = fault
        found = defaultdict(list)
        for number in sorted(number for number in self._faults if number in sheet.rows):
            found[self._faults[number]].append(number)
        return [f"{sheet.file.name}, row{'s' * (len(n) > 1)} {some(n)}: {what}." for what, n in found.items()]

    def _fault(self, cell: str, number: int) -> str | None:
        sheet, label = self.sheet, self.sheet.cell(number, "label")
        if cell not in self.items:
            wanted = label or sheet.cell(number, "source") != LEFT_OUT
            return "no picture is at that path, so the row does not count" if wanted else None
        if label in SPREADSHEET_ERRORS:
            return f"{label} is a spreadsheet's error, and counts as no label"
        if len(self._labels(label)) > 1:
            return "the cell holds several labels, and review takes one"
        if len(self.numbers[cell]) > 1 and len({self._labels(label) for label, _ in self.cells(cell)} - {()}) > 1:
            return "one picture has two labels; keep one, or label it on the page"
        if label and "split" in sheet.places and not self._split(number):
            return "the split must be train, val or test"
        return (
            "a cell has no title above it; give its column one"
            if any(sheet.rows[number][len(sheet.header) :])
            else None
        )

    def _read_label(self, written: str) -> tuple[str, ...]:
        if written in SPREADSHEET_ERRORS:
            return ()
        try:
            options = DataOptions(label_separator="none" * self._whole)
            meant, _ = read_labels([written], "", options, Layout(), self._classes)
        except SightsmithError:  # several, in a form that is unclear
            return written, ""
        return tuple(sorted(meant[written]))

    def _marked_split(self) -> str | None:
        """The split that a column of yes and no, such as is_valid, is about."""
        return _split_of(self.sheet.header[self.sheet.places["split"]]) if "split" in self.sheet.places else None

    def _split(self, number: int) -> str | None:
        word, marked = self.sheet.cell(number, "split").casefold(), self._marked_split()
        if marked and (word in YES or word in NO):
            return marked if word in YES else "val" if marked == "train" else "train"
        return _split_of(word)

    def _split_cell(self, split: str) -> str:
        return str(int(split == marked)) if (marked := self._marked_split()) else split

    def _locate(self, written: str, locator: Locator) -> tuple[str, Item | None]:
        path = os.path.normpath(os.path.join(locator.folder, written.replace("\\", "/")))  # noqa: PTH118
        if not (there := os.path.isfile(path)) and (there := len(found := locator.here(written)) == 1):  # noqa: PTH113
            path = str(found[0])
        if "\0" in path or (cell := self.listing.cell(path)) is None:
            return written, None
        is_picture = there and may_be_picture(Path(path).name)
        return cell, Item(id_of(cell), cell, Example(written, "", path), "train") if is_picture else None


_split_of = cache(split_of)
