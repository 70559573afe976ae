"""The pictures that DATA and --unlabelled hold, listed again whenever their folders change."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from sightsmith.curation.label_table import check_files, path_cell
from sightsmith.curation.labelling.sheet import stamp
from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import check_table_flags, read_layout, unlabelled_pictures
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.dataframes import Frame
from sightsmith.datasets.sources.folders.tree import MAX_DEPTH, Tree
from sightsmith.datasets.sources.names import is_clutter, may_be_picture, nfc
from sightsmith.datasets.sources.tables.reading import pictures_folder
from sightsmith.support.console import warn
from sightsmith.support.errors import SightsmithError, require, some

MOST_PICTURES = 200_000


@dataclass(frozen=True, slots=True)
class Item:
    id: str  # the same whenever the command is run, and in no order that follows the names
    cell: str  # its path in the table
    example: Example  # with the label that DATA gives it
    split: str

    @property
    def path(self) -> str:
        return str(self.example)


def id_of(cell: str) -> str:
    return hashlib.sha256(nfc(cell).encode()).hexdigest()[:16]


def check_count(count: int) -> None:
    require(count <= MOST_PICTURES, f"Review takes up to {MOST_PICTURES:,} pictures; give a part of these.")


class Listing:
    """The pictures in `more` have no label, even if they lie within the data."""

    def __init__(self, data: Path | Frame, more: Path | None, table: Path, options: DataOptions) -> None:
        place = data.resolve() if isinstance(data, Path) else None
        continues = place == table.resolve()
        self.data = None if continues or (more and more.resolve() == place) else data
        self.more, self.table, self.options = more, table, options
        self.table_options = options if continues else DataOptions()
        named = pictures_folder(self.table_options, table.parent, None)
        self.base = named[1] if named else table.parent  # what the table's paths are relative to
        self._anchor = self.base / table.name
        self.home = str(
            self.cell(str(self.data / "_")) if isinstance(self.data, Path) else self.data
        )  # stands for DATA
        self.items: dict[str, Item] = {}
        self.by_folders = False  # whether DATA's labels, if it has any, are only the names of its folders
        self._watched: dict[str, object] = {}

    def cell(self, file: str) -> str | None:
        return path_cell(file, self._anchor)

    def read(self, began_loose: bool, announce: bool) -> None:
        """Where DATA `began_loose`, all its pictures count, however they have been sorted since."""
        self._watched = {}
        for root in (root for root in (self.data, self.more) if isinstance(root, Path)):
            self.watch(map(str, Tree(root, self.options, depth=MAX_DEPTH).folders if root.is_dir() else [root]))
        unlabelled = unlabelled_pictures(self.more, self.options) if self.more else []
        layout = self._layout(self.data, began_loose) if self.data else Layout()
        if announce:
            layout.announce(notes=bool(layout.splits))
        pictures = []
        for split, part in layout.splits.items():
            several = f"{self.data} has several labels to a picture; review takes one, audit any."
            require(not part.several, several)
            pictures += [(replace(e, group=e.group or e.subject), split) for e in part.listed().examples]
        for example in layout.unlabelled + unlabelled:
            group = self.options.group_of(example.name, example.group or example.subject)
            pictures.append((replace(example, group=group) if group else example, "train"))
        check_files((example for example, _ in pictures), "review")
        check_count(max(len(unlabelled), len(pictures) - len(unlabelled)))
        items, unfit = {}, []
        for example, split in pictures:
            if (cell := self.cell(str(example))) is None:
                unfit.append(example)
            elif self.by_folders or os.path.exists(str(example)):  # noqa: PTH110 (a table may name a missing file)
                item = Item(id_of(cell), cell, example, split)
                items[item.id] = item
        if unfit and announce:
            warn(f"No table can hold the names {some(unfit, 3)}, so they are left out; rename them.")
        self.watch({os.path.dirname(item.path) for item in items.values()})  # noqa: PTH120
        self.items = items

    def watch(self, paths: Iterable[str]) -> None:
        self._watched = self._watched | {path: self._state(path) for path in paths if path not in self._watched}

    def has_changed(self) -> bool:
        return any(self._state(path) != state for path, state in self._watched.items())

    def _state(self, path: str) -> object:
        if (found := stamp(path or ".")) and found == stamp(self.table.parent):  # which every decision changes
            return {name for name in os.listdir(path or ".") if may_be_picture(name) and not is_clutter(name)}  # noqa: PTH208
        return found

    def _layout(self, data: Path | Frame, began_loose: bool) -> Layout:
        try:
            layout = read_layout(data, self.options, need_labels=False)
        except SightsmithError:
            if not (began_loose and isinstance(data, Path) and data.is_dir()):
                raise
            layout = Layout()
        check_table_flags(self.options, layout)
        self.by_folders = not (layout.from_table or self.options.label_from)
        if not (began_loose and self.by_folders and isinstance(data, Path)):
            return layout
        aside = tuple(f"{path}{os.sep}" for path in layout.left_out)
        found = (e for e in unlabelled_pictures(data, self.options) if not f"{e}{os.sep}".startswith(aside))
        return Layout(unlabelled=list(found))
