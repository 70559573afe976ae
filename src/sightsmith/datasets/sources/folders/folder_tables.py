"""Finding the tables in a folder of data, and deciding which of their rows give the labels.

A folder may hold any number of files that look like tables: train.csv and test.csv, a sample submission, a README.txt.
Each is tried. Class folders go before a table unless there is a sign that they are not the classes, and even then a
table may still give the groups. A table that cannot be read matters if labels are missing without it, or if it names
the pictures (see `unusable_tables`).
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.folders.class_folders import SplitFolders
from sightsmith.datasets.sources.folders.tree import Folder, Tree
from sightsmith.datasets.sources.folders.unusable_tables import (
    UnusableTable,
    are_numbered_series,
    explain,
    ignore_advice,
    names_pictures,
)
from sightsmith.datasets.sources.names import TABLE_EXTENSIONS, extension, is_generic_name, split_of
from sightsmith.datasets.sources.tables.entries import TableEntry
from sightsmith.datasets.sources.tables.errors import NoLabels, UnclearLabelColumn, UnreadableTable
from sightsmith.datasets.sources.tables.headers import columns_agree, subject_note
from sightsmith.datasets.sources.tables.locating import BaseFolder, NearbyPictures, PictureLocator, find_pictures_folder
from sightsmith.datasets.sources.tables.parsing import parse_file
from sightsmith.datasets.sources.tables.reading import TableContents, read_entries
from sightsmith.datasets.sources.tables.table import LabelTable
from sightsmith.support.errors import SightsmithError
from sightsmith.support.formatting import shell_word
from sightsmith.support.ownership import is_run

_MAX_TABLES_PER_FOLDER = 20  # if a folder has more, they are taken for notes on single pictures
_MIN_PLACEHOLDER_ROWS = 3  # from this many test rows on, a label that they all share is taken for a placeholder
_EXCEL_LOCK_PREFIX = "~$"  # of the file that Excel keeps beside a workbook that is open
_REVIEW_NOTES = ".review.json"
_OTHER_COCO_FILES = ("captions_", "person_keypoints_", "stuff_", "panoptic_")
_PREDICTIONS_NAME = re.compile("submission|predictions", re.IGNORECASE)


def has_real_classes(part: SplitFolders) -> bool:
    """Return whether a split has a class folder that is not a mere container, such as images_part_1."""
    return not all(is_generic_name(folder.name) for folder in part.class_folders)


class FolderTables:
    """The tables in a folder of data. `read` fills in the public attributes, and adds notes to the tree's layout."""

    def __init__(self, tree: Tree, parts: dict[str, SplitFolders], options: DataOptions) -> None:
        """`parts` has the folder of each split, with its class folders."""
        self.entries: list[TableEntry] = []  # the rows that give labels
        self.overridden_splits: set[str] = set()  # those whose labels come from a table, whatever folders they have
        self.group_by_file: dict[str, str] = {}  # from tables whose labels are not used
        self.errors: dict[str, SightsmithError] = {}  # by split, the first that may explain missing labels

        self._tree = tree
        self._layout = tree.layout
        self._parts = parts
        self._options = options
        self._group_tables: set[Path] = set()
        self._unusable_tables: list[UnusableTable] = []

        # Every folder within a split's folder has that split, and every one within a class folder has that class.
        self._split_by_folder: dict[Path, str] = {}
        self._class_by_folder: dict[Path, str] = {}
        for split, part in parts.items():
            self._split_by_folder |= {folder.path: split for folder in part.top_folder.walk()}
            for class_folder in part.class_folders:
                self._class_by_folder |= {folder.path: class_folder.name for folder in class_folder.walk()}
        self._has_split_folders = _has_split_folders(parts)
        self._flags_ask_for_table = _asks_for_table(options)

    def read(self, known_classes: Collection[str], skipped_files: Collection[str]) -> None:
        """Try each table in the tree, but for `skipped_files`. The labels are expected to be in `known_classes`."""
        flag_base = find_pictures_folder(self._options, self._tree.root.path, self._tree)
        nearby = NearbyPictures(lambda: self._tree, self._tree)

        entries_without_split = []
        for file in self._table_files(skipped_files):
            table_split = self._split_of_table(file)
            locator = PictureLocator(flag_base or BaseFolder(nearby, file.parent))
            try:
                contents = self._read_table(file, locator, self._options, known_classes)
            except SightsmithError as error:
                gave_groups = isinstance(error, NoLabels) and self._take_groups(file, locator)
                if not gave_groups:
                    self._handle_error(file, table_split, error)
                self._unusable_tables.append(UnusableTable(file, table_split or "train", error))
                continue

            entries = self._choose_entries(contents, table_split)
            if not entries:
                self._take_groups(file, locator)
                continue
            contents.report_to(self._layout)
            if table_split or "split" in contents.table.columns:
                self.entries += entries
            else:
                entries_without_split += entries

        # For a picture that is in both, a table that names its split goes before one that lists all the data.
        listed_files = {entry.file for entry in self.entries}
        self.entries += [entry for entry in entries_without_split if entry.file not in listed_files]
        if not self.entries and not self._options.label_from:
            self._read_inner_tables(nearby, known_classes, skipped_files)

    def _read_inner_tables(
        self, nearby: NearbyPictures, known_classes: Collection[str], skipped_files: Collection[str]
    ) -> None:
        """Deal with tables within the class folders whose labels differ from those, as each station's own table does.

        They are used if the flags ask for a table. Otherwise the data is refused, since either may be meant.
        """
        tables = list(self._inner_tables(nearby, known_classes, skipped_files))
        entries = [entry for contents in tables for entry in contents.entries]
        folder_classes = [self._class_by_folder.get(entry.file.parent) for entry in entries]
        if not tables or columns_agree([folder_classes, [entry.label for entry in entries]]):
            return
        if self._flags_ask_for_table:
            for contents in tables:
                contents.report_to(self._layout)
                self.entries += self._choose_entries(contents, self._split_by_folder[contents.table.file.parent])
            return
        table = tables[0].table
        glob = shell_word(f"*.{extension(table.file.name)}")
        self._layout.unusable_table_message = f"{_unclear_labels(table)} If the folders do, add --ignore {glob}."

    def _inner_tables(
        self, nearby: NearbyPictures, known_classes: Collection[str], skipped_files: Collection[str]
    ) -> Iterator[TableContents]:
        """Yield the tables within the class folders that give labels to several pictures."""
        for folder in _folders_outside_runs(self._tree.root):
            if not self._is_in_real_class(folder):
                continue
            for name in _table_names(folder, skipped_files):
                # A text file there usually holds boxes or captions.
                if extension(name) == "txt" or _PREDICTIONS_NAME.search(name):
                    continue
                locator = PictureLocator(BaseFolder(nearby, folder.path))
                try:
                    contents = self._read_table(folder.path / name, locator, self._options, known_classes)
                except SightsmithError:
                    continue
                table = contents.table
                are_doubtful = are_numbered_series(self._parts[self._split_by_folder[folder.path]].class_folders)
                has_labels = "label" in table.columns and (are_doubtful or not table.label_column_is_guessed)
                if has_labels and len(table.rows) > 1:
                    yield contents

    def _is_in_real_class(self, folder: Folder) -> bool:
        """Return whether a folder is a class folder or lies in one, and that is no mere container."""
        class_name = self._class_by_folder.get(folder.path)
        return class_name is not None and not is_generic_name(class_name)

    def report_unusable(self) -> None:
        """Tell the layout of each table that names pictures but gave no labels, where no other table gave them."""
        labelled_splits = {entry.split for entry in self.entries}
        for table in self._unusable_tables:
            is_test_list = table.split == "test" and isinstance(table.error, NoLabels)
            if table.split in labelled_splits or is_test_list or not names_pictures(table, self._tree):
                continue
            part = self._parts.get(table.split) or self._parts.get("train")
            class_folders = part.class_folders if part else []

            if self._may_have_true_labels(table, class_folders):
                message = explain(table, self._unusable_tables, self._tree)
                self.errors.setdefault(table.split, SightsmithError(message))
                advice = ignore_advice(table.file, class_folders, self._tree)
                self._layout.unusable_table_message = self._layout.unusable_table_message or f"{message} {advice}"
            elif class_folders and table.file not in self._group_tables:
                self._layout.warnings.append(
                    f"{table.file} names pictures but has no column of classes, so the folders are read as the classes."
                )

    def _may_have_true_labels(self, table: UnusableTable, class_folders: list[Folder]) -> bool:
        """Return whether it would be a guess to pass over a table that names the pictures."""
        if not isinstance(table.error, UnclearLabelColumn):
            return table.file not in self._group_tables
        if are_numbered_series(class_folders):
            return table.error.has_choices
        return table.error.may_have_classes and table.file not in self._group_tables

    def used_files(self) -> set[str]:
        """Return the paths of the tables that gave labels or groups, and of the pictures that they label."""
        pictures = {entry.file for entry in self.entries}
        label_tables = {entry.table_file for entry in self.entries}
        return set(map(str, pictures | label_tables | self._group_tables))

    def _table_files(self, skipped_files: Collection[str]) -> Iterator[Path]:
        """Yield each file that may be a table of labels. Those within a class folder are not."""
        for folder in _folders_outside_runs(self._tree.root):
            if self._is_in_real_class(folder):
                continue
            for name in _table_names(folder, skipped_files):
                if _PREDICTIONS_NAME.search(name):
                    self._layout.leave_out([folder.path / name], "its labels are placeholders or predictions")
                else:
                    yield folder.path / name

    def _split_of_table(self, file: Path) -> str | None:
        """Return the split that a table's name gives, or else that of the folder that it is in, if any."""
        if split := split_of(file.name):
            return split
        return self._split_by_folder.get(file.parent) if self._has_split_folders else None

    def _read_table(
        self, file: Path, locator: PictureLocator, options: DataOptions, known_classes: Collection[str]
    ) -> TableContents:
        parses = parse_file(file, self._tree.source(str(file)))
        return read_entries(file, parses, locator, options, known_classes)

    def _take_groups(self, file: Path, locator: PictureLocator) -> bool:
        """Take from a table only the groups of pictures in class folders, and return whether it had any."""
        if not self._class_by_folder or self._options.group_from:
            return False
        # With a pattern for the labels, even one that captures nothing, the table needs no label column.
        options_without_labels = replace(self._options, label_from="()")
        try:
            contents = self._read_table(file, locator, options_without_labels, known_classes=())
        except SightsmithError:
            return False

        groups = {}
        for entry in contents.entries:
            group = entry.group or entry.subject
            if group and entry.file.parent in self._class_by_folder:
                groups[str(entry.file)] = group
        if not groups:
            return False

        self.group_by_file |= groups
        self._group_tables.add(file)
        self._layout.from_table = True
        self._layout.left_out.pop(str(file), None)
        header = contents.implied_groups.header or contents.table.column_name(contents.table.columns["group"])
        self._layout.notes.append(subject_note(header, file))
        return True

    def _handle_error(self, file: Path, table_split: str | None, error: SightsmithError) -> None:
        """Leave out a table that cannot be read. Raise its error, keep it in `errors`, or drop it, as it matters."""
        self._layout.leave_out([file], error.problem if isinstance(error, UnreadableTable) else str(error))
        split = table_split or "train"

        if extension(file.name) in ("txt", "json") and not table_split:
            # This may well be a document or a config file, so it matters only if it does list pictures.
            is_worth_keeping = isinstance(error, UnclearLabelColumn)
        elif isinstance(error, NoLabels):
            # A list of test pictures often has no labels.
            is_worth_keeping = split != "test"
        else:
            # This is a table with a mistake in it. It can be passed over only if class folders give the labels.
            has_class_folders = split in self._parts and has_real_classes(self._parts[split])
            if self._flags_ask_for_table or not has_class_folders:
                raise error
            is_worth_keeping = True

        if is_worth_keeping:
            self.errors.setdefault(split, error)

    def _choose_entries(self, contents: TableContents, table_split: str | None) -> list[TableEntry]:
        """Give each of a table's entries its final split, and return those whose labels are to be used."""
        entries_by_folder_split = defaultdict(list)
        for entry in contents.entries:
            folder_split = self._split_by_folder.get(entry.file.parent)
            entry.split = self._final_split(entry.split, table_split, folder_split)
            if entry.split:
                entries_by_folder_split[folder_split].append(entry)

        table = contents.table
        chosen_entries = []
        for folder_split, entries in entries_by_folder_split.items():
            if _have_placeholder_label(entries):
                self._layout.leave_out(
                    [table.file], "its test rows all have one label, which is taken for a placeholder"
                )
                self._layout.warnings.append(
                    f"The test rows of {table.file} all have one label, so they are not scored."
                )
            elif folder_split is None or self._override_folders(entries, folder_split, contents):
                chosen_entries += entries
        return chosen_entries

    def _final_split(self, row_split: str | None, table_split: str | None, folder_split: str | None) -> str | None:
        """Return a picture's split from those of its row, its table and its folder, or None if it belongs to none."""
        # The rows of train.csv may hold some pictures out, but all those of val.csv or test.csv stay in that split.
        if row_split and table_split in (None, "train"):
            return row_split
        if split := table_split or folder_split:
            return split
        lies_beside_the_splits = self._has_split_folders and not self._options.pictures
        return None if lies_beside_the_splits else "train"

    def _override_folders(self, entries: list[TableEntry], split: str, contents: TableContents) -> bool:
        """Decide between a table's entries and the class folders of their split. Return whether the table is used."""
        part = self._parts[split]
        table_file = contents.table.file
        label_column_is_guessed = contents.table.label_column_is_guessed
        folder_classes = [self._class_by_folder.get(entry.file.parent) for entry in entries]
        labels_agree = columns_agree([folder_classes, [entry.label for entry in entries]])
        table_names_a_split = not self._has_split_folders and split_of(table_file.name) is not None
        adds_splits = table_names_a_split or any(entry.split != split for entry in entries)

        most_are_in_no_class_folder = folder_classes.count(None) > len(entries) / 2
        # Such a table is labels.csv beside images/, which may have folders of its own.
        table_is_above_folders = not self._has_split_folders and not table_file.is_relative_to(part.inner_folder.path)
        if self._flags_ask_for_table or most_are_in_no_class_folder or not has_real_classes(part):
            use_table = True
        elif not labels_agree and (contents.has_folder_columns or are_numbered_series(part.class_folders)):
            # Such folders say where the pictures were taken, rather than what they show.
            self._require_named_labels(contents.table, part)
            use_table = True
        elif not table_is_above_folders:
            use_table = False
        elif labels_agree:
            use_table = adds_splits or any(entry.group for entry in entries)
        else:
            use_table = not label_column_is_guessed

        if use_table:
            self.overridden_splits.add(split)
            return True
        self._layout.leave_out([table_file], "the class folders give the labels")
        if adds_splits or not labels_agree:
            difference = "splits" if labels_agree else "other labels"
            self._layout.warnings.append(
                f"The class folders are read, not {table_file} with its {difference}; "
                "to read the table, name its column with --label-column."
            )
        return False

    def _require_named_labels(self, table: LabelTable, part: SplitFolders) -> None:
        """Refuse to choose between doubtful class folders and a column that is only guessed to be the labels."""
        if not table.label_column_is_guessed:
            return
        raise SightsmithError(f"{_unclear_labels(table)} {ignore_advice(table.file, part.class_folders, self._tree)}")


def _unclear_labels(table: LabelTable) -> str:
    """Return the sentence that says how to have a table read instead of the class folders."""
    index = table.columns["label"]
    column = table.header[index] if table.header else str(index + 1)
    return (
        f"It is unclear whether {table.file} or the folders give the labels; if the table does, add "
        f"--label-column {shell_word(column)}."
    )


def _folders_outside_runs(top: Folder) -> Iterator[Folder]:
    """Yield a folder and those within it, except for any runs there, whose files list pictures for other reasons."""
    yield top
    for subfolder in top.subfolders:
        if not is_run(subfolder.path):
            yield from _folders_outside_runs(subfolder)


def _has_split_folders(parts: dict[str, SplitFolders]) -> bool:
    """Return whether the data has folders for its splits, even if only one for training."""
    if list(parts) != ["train"]:
        return True
    top = parts["train"].top_folder
    return bool(top.relative_path and split_of(top.name))


def _asks_for_table(options: DataOptions) -> bool:
    """Return whether the user gave a flag that makes sense only if a table gives the labels, such as --label-column."""
    # These two flags are of use beside class folders too.
    other_options = replace(options, multi_label=False, group_column=None)
    return other_options != options.without_table_flags or bool(options.by)


def _table_names(folder: Folder, skipped_files: Collection[str]) -> list[str]:
    """Return the names of the files in one folder that are worth trying as tables."""
    names = [name for name in folder.files if extension(name) in TABLE_EXTENSIONS]
    names = [name for name in names if not (name.startswith(_EXCEL_LOCK_PREFIX) or name.endswith(_REVIEW_NOTES))]
    names = [name for name in names if str(folder.path / name) not in skipped_files]
    # Beside its objects, which give the labels, COCO keeps other kinds of annotation of the same pictures.
    if any(name.startswith("instances_") for name in names):
        names = [name for name in names if not name.startswith(_OTHER_COCO_FILES)]
    return names if len(names) <= _MAX_TABLES_PER_FOLDER else []


def _have_placeholder_label(entries: list[TableEntry]) -> bool:
    """Return whether these are test rows that all have one label, as a competition's unlabelled test set has."""
    if entries[0].split != "test" or len(entries) < _MIN_PLACEHOLDER_ROWS:
        return False
    return len({entry.label for entry in entries}) == 1
