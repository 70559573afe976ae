"""The pictures under review, and what has been decided about each. A decision is on disk before it counts."""

import csv
import hashlib
import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from sightsmith.console import warn
from sightsmith.data.label_table import COLUMNS, path_cell, write_table
from sightsmith.data.layout import Layout
from sightsmith.data.options import DataOptions
from sightsmith.data.reader import Example
from sightsmith.data.sources.cells import label_cell, read_labels
from sightsmith.data.sources.names import SPLITS, nfc
from sightsmith.errors import SightsmithError, require, some
from sightsmith.files import as_text, from_text, read_json, read_text, write_json

MAX_LABEL = 200  # characters
# Where a label is from: the data; a person's choice; a suggestion that a person confirmed; a finding that one checked.
Source = Literal["", "data", "person", "confirmed", "checked", "left out"]
_LABEL_SOURCES = ("data", "person", "confirmed", "checked")


class Decision(NamedTuple):
    label: str = ""
    source: Source = ""


@dataclass(frozen=True)
class Item:
    id: str  # the same whenever the command is run, and in no order that follows the names
    cell: str  # its path in the table
    example: Example
    split: str

    @property
    def path(self) -> str:
        return str(self.example)


class Book:
    """The table holds the labels. A JSON file beside it holds the decisions that give no label."""

    def __init__(self, file: Path, pictures: Iterable[tuple[Example, str]]) -> None:
        """`pictures` come with their splits."""
        self.file, self.notes = file, file.with_suffix(".review.json")
        self.items: dict[str, Item] = {}
        self.decisions: dict[str, Decision] = {}  # in the order in which they were made
        self.version = 0
        self._written: dict[str, str] = {}  # the cell for each label
        unfit = []
        for example, split in pictures:
            if not (item := self._item(example, split)):
                unfit.append(example)
            elif example.label:
                self.decisions[item.id] = Decision(example.label, "data")
        if unfit:
            warn(f"No table can hold the names {some(unfit, 3)}, so they are left out; rename them.")
        self._read()

    def __getitem__(self, id: str) -> Decision:
        return self.decisions.get(id, Decision())

    def decide(self, changes: Mapping[str, tuple[Decision, Decision]]) -> list[str]:
        """Make each change from the first decision to the second. Returns the ids where the first no longer stood."""
        for id, (_, now) in changes.items():
            require(id in self.items, "That picture is not under review; reload the page.")
            _check(now)
        self.follow_file()
        stale = [id for id, (was, now) in changes.items() if self[id] not in (was, now)]
        decisions = self.decisions | {id: changes[id][1] for id in changes.keys() - set(stale)}
        self._write(decisions)
        self.decisions, self.version = decisions, self.version + 1
        return stale

    def follow_file(self) -> None:
        """Take up what another program has written to the table."""
        if self._stamp() != self._stamped:
            self._read()

    def _item(self, example: Example, split: str) -> Item | None:
        if (cell := path_cell(str(example), self.file)) is None:
            return None
        id = hashlib.sha256(nfc(cell).encode()).hexdigest()[:16]
        return self.items.setdefault(id, Item(id, cell, example, split))

    def _stamp(self) -> tuple[int, int] | None:
        return (self.file.stat().st_mtime_ns, self.file.stat().st_size) if self.file.exists() else None

    def _read(self) -> None:
        stamp, by_cell = self._stamp(), {item.cell: id for id, item in self.items.items()}
        self._unlabelled = read_json(self.notes) if self.notes.exists() else {}
        require(isinstance(self._unlabelled, dict), f"{self.notes} is damaged; restore it, or delete it.")
        read = {
            by_cell[c]: Decision("", s)
            for c, s in self._unlabelled.items()
            if c in by_cell and s in ("checked", "left out")
        }
        rows = self._rows() if stamp else []
        meanings, _ = read_labels({row["label"] for row in rows}, str(self.file), DataOptions(), Layout())
        folder = self.file.parent.resolve()
        for row in rows:
            split, labels = (row.get("split") or "train").casefold(), meanings[row["label"]]
            require(split in SPLITS, f"{self.file} has the split '{split}'; write train, val or test.")
            require(len(labels) <= 1, f"{self.file} gives {row['path']} several labels; review takes one to a picture.")
            item = self.items.get(by_cell.get(row["path"], ""))
            if item is None:
                path = os.path.normpath(folder / row["path"].replace("\\", "/"))
                example = Example(row["path"], "", path, group=from_text(row.get("group", "")))
                item = self._item(example, SPLITS[split])
            if item is None:
                raise SightsmithError(
                    f"{self.file} has the path '{row['path']}', which cannot be kept; remove its row."
                )
            if labels:
                source = row.get("source") if row.get("source") in _LABEL_SOURCES else "data"
                read[item.id] = Decision(min(labels), source)  # type: ignore[arg-type]
        kept = {id: decision for id, decision in self.decisions.items() if id not in read}
        self.decisions, self._stamped, self.version = kept | read, stamp, self.version + 1

    def _rows(self) -> list[dict[str, str]]:
        """A table with other columns is refused, since they would be lost when it is written."""
        text = read_text(self.file)
        for separator in ",;\t":
            try:
                rows = [
                    [c.strip() for c in row] for row in csv.reader(io.StringIO(text), delimiter=separator) if any(row)
                ]
            except csv.Error:
                continue
            header = [title.casefold() for title in rows[0]] if rows else ["path", "label"]
            if {"path", "label"} <= set(header) <= set(COLUMNS) and all(len(row) <= len(header) for row in rows):
                return [{"label": ""} | dict(zip(header, row, strict=False)) for row in rows[1:]]
        raise SightsmithError(
            f"{self.file} is not a table of the columns {', '.join(COLUMNS)}, so review will not write over it; "
            "give it as DATA, with another --out."
        )

    def _write(self, decisions: Mapping[str, Decision]) -> None:
        """A row of the table goes before a note, so a picture's note is written first and removed last."""
        cells = {item.cell for item in self.items.values()}
        notes = {cell: source for cell, source in self._unlabelled.items() if cell not in cells}
        notes |= {self.items[id].cell: source for id, (label, source) in decisions.items() if source and not label}
        if notes.items() - self._unlabelled.items():
            write_json(self.notes, self._unlabelled | notes)
        items = self.items.values()
        splits, groups = any(item.split != "train" for item in items), any(item.example.group for item in items)
        rows = (
            self._row(self.items[id], decision, splits, groups) for id, decision in decisions.items() if decision.label
        )
        write_table(self.file, ["path", "label", *["split"] * splits, *["group"] * groups, "source"], rows)
        self._stamped = self._stamp()
        if self._unlabelled.keys() - notes.keys():
            write_json(self.notes, notes)
        self._unlabelled = notes

    def _row(self, item: Item, decision: Decision, splits: bool, groups: bool) -> Sequence[str]:
        label = self._written.get(decision.label) or self._written.setdefault(
            decision.label, label_cell([decision.label])
        )
        return [
            item.cell,
            label,
            *[item.split] * splits,
            *([as_text(item.example.group)] if groups else []),
            decision.source,
        ]


def _check(decision: Decision) -> None:
    label, source = decision
    require(
        label == nfc(label).strip()
        and not re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", label)
        and len(label) <= MAX_LABEL,
        f"A class's name is one line of up to {MAX_LABEL} characters, without spaces at its ends.",
    )
    fits = source in _LABEL_SOURCES if label else source in ("", "checked", "left out")
    require(fits, "That label does not go with that source; reload the page.")
