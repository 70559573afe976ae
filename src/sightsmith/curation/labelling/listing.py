"""Listing the pictures in DATA and in the folder of `--unlabelled`, and noticing when those folders change."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from sightsmith.curation.label_table import path_cell, require_pictures_on_disk
from sightsmith.curation.labelling.file_stamps import read_stamp
from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import check_table_flags, list_pictures_below, read_layout
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.dataframes import InMemoryTable
from sightsmith.datasets.sources.folders.tree import MAX_DEPTH, Tree
from sightsmith.datasets.sources.names import is_clutter, may_be_picture, nfc
from sightsmith.datasets.sources.tables.locating import find_pictures_folder
from sightsmith.support.console import warn
from sightsmith.support.errors import SightsmithError, require, short_list

_MAX_PICTURES = 200_000
_ID_LENGTH = 16


@dataclass(frozen=True, slots=True)
class ReviewItem:
    """One picture under review."""

    id: str
    path: str  # its path as the table writes it
    example: Example  # with the label that DATA gives it, if any
    split: str

    @property
    def file(self) -> str:
        """The picture's file on disk."""
        return str(self.example)


def id_of(path: str) -> str:
    """Return the id for a picture's path. It is the same in every run, and sorting by it shuffles the pictures."""
    return hashlib.sha256(nfc(path).encode()).hexdigest()[:_ID_LENGTH]


def check_picture_count(count: int) -> None:
    require(count <= _MAX_PICTURES, f"Review takes up to {_MAX_PICTURES:,} pictures; give a part of these.")


class Listing:
    """The pictures in DATA and in the unlabelled folder, as they were at the last call of `read`.

    The pictures in the unlabelled folder have no label, even if that folder lies within DATA.
    """

    def __init__(
        self, data: Path | InMemoryTable, unlabelled_folder: Path | None, table: Path, options: DataOptions
    ) -> None:
        data_path = data.resolve() if isinstance(data, Path) else None
        is_data_the_table = data_path == table.resolve()
        is_data_unlabelled = unlabelled_folder is not None and unlabelled_folder.resolve() == data_path
        # In both those cases DATA adds nothing: the label store reads the table, and the folder is listed anyway.
        self._data = None if is_data_the_table or is_data_unlabelled else data
        self._unlabelled_folder = unlabelled_folder
        self._table = table
        self._options = options

        # Flags such as --path-column describe DATA, so they apply to the table only if it is DATA.
        self.table_options = options if is_data_the_table else DataOptions()
        self.base = table.parent  # the folder that the table's paths are relative to
        if folder_from_flag := find_pictures_folder(self.table_options, table.parent, None):
            self.base = folder_from_flag.path
        self._table_in_base = self.base / table.name

        # This names DATA in the memory file. It is relative to the table, so that the two can be moved together.
        self.data_key = str(self._data)
        if isinstance(self._data, Path):
            self.data_key = str(self.table_path_of(str(self._data / "_")))

        self.items: dict[str, ReviewItem] = {}  # by id
        self.labels_are_folder_names = False  # whether DATA's labels, if it has any, are only the names of its folders
        self._watched_states: dict[str, object] = {}  # by file or folder

    def table_path_of(self, file: str) -> str | None:
        """Return a file's path as the table writes it, or None if no table can hold its name."""
        return path_cell(file, self._table_in_base)

    def read(self, ignore_folder_names: bool, announce: bool) -> None:
        """List the pictures anew.

        With `ignore_folder_names`, every picture in DATA's folders is listed without a label, however they are sorted.
        `announce` prints the notes and warnings about how DATA was read.
        """
        self._watch_roots()
        unlabelled = list_pictures_below(self._unlabelled_folder, self._options) if self._unlabelled_folder else []
        layout = self._read_layout(self._data, ignore_folder_names) if self._data else Layout()
        if announce:
            layout.announce(notes=bool(layout.splits))

        pictures = self._examples_with_splits(layout, unlabelled)
        require_pictures_on_disk((example for example, _ in pictures), "review")
        # The two may overlap, so each is checked alone here. The label store checks the total.
        check_picture_count(max(len(unlabelled), len(pictures) - len(unlabelled)))

        items = {}
        unwritable_examples = []
        for example, split in pictures:
            path = self.table_path_of(str(example))
            if path is None:
                unwritable_examples.append(example)
            # Files found in folders exist, but a table may name missing ones.
            elif self.labels_are_folder_names or os.path.exists(str(example)):  # noqa: PTH110
                item = ReviewItem(id_of(path), path, example, split)
                items[item.id] = item
        if unwritable_examples and announce:
            names = short_list(unwritable_examples, 3)
            warn(f"The names {names} cannot be written in a table, so those pictures are left out; rename them.")

        self.watch({os.path.dirname(item.file) for item in items.values()})  # noqa: PTH120
        self.items = items

    def subfolder_names(self) -> set[str]:
        """Return the names of all the folders within DATA."""
        if not (isinstance(self._data, Path) and self._data.is_dir()):
            return set()
        tree = Tree(self._data, self._options, depth=MAX_DEPTH)
        return {folder.name for folder in tree.folders_by_path.values() if folder is not tree.root}

    def watch(self, locations: Iterable[str]) -> None:
        """Note the present state of these files or folders, unless they are watched already."""
        states = {location: self._state_of(location) for location in locations if location not in self._watched_states}
        self._watched_states = self._watched_states | states

    def has_changed(self) -> bool:
        """Return whether any watched file or folder has changed since the last `read`."""
        return any(self._state_of(location) != state for location, state in self._watched_states.items())

    def _watch_roots(self) -> None:
        """Start watching afresh, with DATA, the unlabelled folder, and every folder below them."""
        self._watched_states = {}
        for root in (self._data, self._unlabelled_folder):
            if not isinstance(root, Path):
                continue
            if root.is_dir():
                self.watch(map(str, Tree(root, self._options, depth=MAX_DEPTH).folders_by_path))
            else:
                self.watch([str(root)])

    def _state_of(self, location: str) -> object:
        """Return a value that changes when a file does, or when a folder gains or loses a picture."""
        location = location or "."
        location_stamp = read_stamp(location)
        if location_stamp and location_stamp == read_stamp(self._table.parent):
            # Every decision changes the stamp of the table's own folder, so there the pictures' names are compared.
            names = os.listdir(location)  # noqa: PTH208
            return {name for name in names if may_be_picture(name) and not is_clutter(name)}
        return location_stamp

    def _read_layout(self, data: Path | InMemoryTable, ignore_folder_names: bool) -> Layout:
        """Read DATA as `train` would. With `ignore_folder_names`, labels that come only from folders are dropped."""
        try:
            layout = read_layout(data, self._options, need_labels=False)
        except SightsmithError:
            # Folders that are not classes need not be arranged in any way that `train` understands.
            if not (ignore_folder_names and isinstance(data, Path) and data.is_dir()):
                raise
            layout = Layout()
        check_table_flags(self._options, layout)
        self.labels_are_folder_names = not (layout.from_table or self._options.label_from)
        if not (ignore_folder_names and self.labels_are_folder_names and isinstance(data, Path)):
            return layout

        # What the layout left out, such as masks, stays out. The separator lets one test match files and folders.
        left_out_prefixes = tuple(f"{path}{os.sep}" for path in layout.left_out)
        examples = list_pictures_below(data, self._options)
        return Layout(
            unlabelled=[example for example in examples if not f"{example}{os.sep}".startswith(left_out_prefixes)]
        )

    def _examples_with_splits(self, layout: Layout, unlabelled: list[Example]) -> list[tuple[Example, str]]:
        """Return each picture's example, with its group filled in, and its split. The unlabelled ones come last."""
        pictures = []
        for split, split_pictures in layout.splits.items():
            require(
                not split_pictures.multi_label,
                f"{self._data} has several labels to a picture; review takes only one, so use `sightsmith audit`.",
            )
            for example in split_pictures.as_listed().examples:
                pictures.append((replace(example, group=example.group or example.subject), split))

        for example in layout.unlabelled + unlabelled:
            if group := self._options.group_of(example.name, example.group or example.subject):
                example = replace(example, group=group)
            pictures.append((example, "train"))
        return pictures
