"""Reading a table of labels, from a file or from memory: checking its rows, and finding the file of each."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.dataframes import InMemoryTable
from sightsmith.datasets.sources.folders.tree import Tree
from sightsmith.datasets.sources.names import extension, nfc, split_of, topic_words
from sightsmith.datasets.sources.tables.cells import SPREADSHEET_ERRORS
from sightsmith.datasets.sources.tables.columns import column_index, find_table
from sightsmith.datasets.sources.tables.entries import TableEntry, add_entries
from sightsmith.datasets.sources.tables.errors import NoLabels, UnreadableTable
from sightsmith.datasets.sources.tables.folder_columns import join_folder_columns
from sightsmith.datasets.sources.tables.group_columns import ImpliedGroups, find_implied_groups
from sightsmith.datasets.sources.tables.headers import (
    USUAL_HEADERS,
    annotator_column,
    empty_column_remedy,
    is_absent,
    presence_column,
    subject_note,
)
from sightsmith.datasets.sources.tables.locating import BaseFolder, NearbyPictures, PictureLocator, find_pictures_folder
from sightsmith.datasets.sources.tables.number_formats import UnclearCell
from sightsmith.datasets.sources.tables.parsing import parse_file
from sightsmith.datasets.sources.tables.table import (
    YES_CELLS,
    YES_OR_NO_CELLS,
    LabelTable,
    TableParse,
)

_SEARCH_DEPTH = 3  # the number of levels of folders in which a table's pictures are searched for


class TableContents(NamedTuple):
    """The result of reading one table."""

    table: LabelTable
    entries: list[TableEntry]
    notes: list[str]  # for the user, on how the table was read
    implied_groups: ImpliedGroups
    has_folder_columns: bool  # whether other columns were needed before the path column

    def report_to(self, layout: Layout) -> None:
        """Add to a layout what the user should be told of this table, once its labels are to be used."""
        layout.notes += self.notes
        layout.split_warnings += self.implied_groups.suggestions
        layout.split_caveats += self.implied_groups.caveats


def read_table(file: Path, options: DataOptions, known_classes: Collection[str] = ()) -> Layout:
    """Read a table file that the user gave as DATA."""
    contents = read_entries(file, parse_file(file, str(file)), locator_for_file(file, options), options, known_classes)

    layout = Layout(from_table=True)
    contents.report_to(layout)
    if "split" not in contents.table.columns and _lie_in_several_splits(contents.entries, file.parent):
        layout.warnings.append(
            f"The pictures of {file} lie in folders of several splits, but it has no split column, so all are one "
            f"set; to keep those splits, give the folder {file.parent}, or add a column and --split-column."
        )
    add_entries(layout, contents.entries, file.parent, None, options, known_classes)
    if not layout.splits:
        layout.no_train_message = f"{file} has no labelled rows below its header; check that it was saved."
    return layout


def read_in_memory_table(frame: InMemoryTable, options: DataOptions, known_classes: Collection[str] = ()) -> Layout:
    """Read a table that is in memory, such as a DataFrame. Its paths are relative to the working folder."""
    options = frame.prefer_embedded_pictures(options)
    locator, tree = locator_for_memory(frame, options)
    parse = TableParse("in memory", partial(iter, frame.rows()))
    contents = read_entries(Path(frame.display_name), [parse], locator, options, known_classes)

    layout = Layout(from_table=True)
    contents.report_to(layout)
    add_entries(layout, contents.entries, Path(), tree, options, known_classes)
    layout.splits = {split: replace(part.as_listed(), root=frame.display_name) for split, part in layout.splits.items()}
    if not layout.splits:
        layout.no_train_message = f"{frame} has no labelled rows; fill in its column of labels."
    return layout


def locator_for_file(file: Path, options: DataOptions) -> PictureLocator:
    """Return the locator for the pictures of a table file."""
    base = find_pictures_folder(options, file.parent, None)
    if base is None:
        base = BaseFolder(NearbyPictures(partial(_list_folders_near, file, options)), file.parent)
    return PictureLocator(base)


def locator_for_memory(frame: InMemoryTable, options: DataOptions) -> tuple[PictureLocator, Tree | None]:
    """Return the locator for the pictures of a table in memory, and the tree of any that the table holds itself."""
    working_folder = Path()
    # Pictures that the table holds itself are found as if they were files in the working folder.
    tree = Tree(working_folder, options, in_memory=frame.embedded_pictures) if frame.embedded_pictures else None
    base = find_pictures_folder(options, working_folder, None)
    if base is None:
        nearby = NearbyPictures(lambda: tree or Tree(working_folder, options, depth=_SEARCH_DEPTH), tree)
        base = BaseFolder(nearby, working_folder)
    return PictureLocator(base), tree


def read_entries(
    file: Path, parses: list[TableParse], locator: PictureLocator, options: DataOptions, known_classes: Collection[str]
) -> TableContents:
    """Find the table in a file's parses, check it, and return an entry for each row that names a picture."""
    table = find_table(file, parses, options, locator, known_classes)
    _check_stored_values(table)
    implied = find_implied_groups(table, options)
    paths = join_folder_columns(table, locator)
    entries = _make_entries(table, paths.by_number, implied.subjects, locator, options)

    if not entries:
        raise NoLabels(f"{file} has no labelled rows below its header", "check that it was saved.")
    if not any(locator.nearby.is_file(entry.file) for entry in entries):
        raise NoLabels(
            f"No file in {file} is there (the first is {entries[0].file})",
            "write the paths relative to the table, or name their folder with --pictures.",
        )

    notes = [_describe_columns(table), *locator.notes]
    if paths.folder_columns:
        names = " and ".join(f"'{table.column_name(index)}'" for index in paths.folder_columns)
        notes.append(f"Taking each picture's folder from {names}.")
    if implied.header and implied.header != _label_header(table):
        notes.append(subject_note(implied.header, file))
    return TableContents(table, entries, notes, implied, bool(paths.folder_columns))


def _list_folders_near(file: Path, options: DataOptions) -> Tree:
    """List the table's folder, or if that has no pictures, as annotations/ has none, the folder above it."""
    tree = Tree(file.parent, options, depth=_SEARCH_DEPTH)
    if tree.root.picture_count:
        return tree
    return Tree(file.absolute().parent.parent, options, depth=_SEARCH_DEPTH - 1)


def _lie_in_several_splits(entries: list[TableEntry], top_folder: Path) -> bool:
    """Return whether the pictures below a folder are in folders of different splits, such as train/ and test/."""
    folders = {entry.file.parent for entry in entries if entry.file.is_relative_to(top_folder)}
    names = {name for folder in folders for name in folder.relative_to(top_folder).parts}
    splits = {split_of(name) for name in names if not topic_words(name)}  # "bullet train" is a class, not a split.
    return len(splits - {None}) > 1


def _check_stored_values(table: LabelTable) -> None:
    """Refuse cells that a spreadsheet has not stored as it shows them: uncalculated formulas, dates and the like."""
    is_xlsx = extension(table.file.name) == "xlsx"
    for role, index in table.main_columns.items():
        column = f"The column '{table.column_name(index)}' of {table.file}"
        if (role == "group" or is_xlsx) and table.rows and not any(table.column_cells(index)):
            error_class = UnreadableTable if role == "group" else NoLabels
            raise error_class(f"{column} has no values", empty_column_remedy(role))

        # The other roles need no exact text: a date, for one, can serve as a group.
        if role not in ("path", "label"):
            continue
        for number in table.rows:
            cell = table.raw_cell(number, role)
            if isinstance(cell, UnclearCell):
                raise UnreadableTable(
                    f"{column} has {cell.description} in row {number} ({cell})",
                    "format the column as text and type it again, or save the sheet as CSV, which keeps what is shown.",
                )


def _make_entries(
    table: LabelTable, paths: dict[int, str], subjects: dict[int, str], locator: PictureLocator, options: DataOptions
) -> list[TableEntry]:
    """Return an entry for each row that names a picture. `paths` and `subjects` are by the row's number."""
    class_labels = _read_class_columns(table, options.empty_label)
    absences = find_absent_labels(table)
    strata = _cells_by_row(table, column_index(table, options.by)) if options.by else {}
    label_header = _label_header(table)
    annotator_header, annotators = _find_annotators(table)

    # In these two cases a row has its labels even without a label cell.
    labels_are_elsewhere = bool(table.class_columns or options.label_from)
    splits = _check_rows(table, labels_are_elsewhere)
    files = locate_files(table, paths, splits, locator)

    entries = []
    for number, split in splits.items():
        label_cell = "" if number in absences else table.cell(number, "label")
        source = table.cell(number, "source")
        entry = TableEntry(
            table_file=table.file,
            number=number,
            file=files[number],
            label=class_labels.get(number, label_cell),
            split=split,
            group=table.group(number),
            subject=subjects.get(number, ""),
            stratum=strata.get(number, ""),
            is_left_out=table.is_left_out(number) and not labels_are_elsewhere,
            is_labelled_in_review=source in ("person", "confirmed"),
            label_header=label_header,
            absence_header=absences.get(number, ""),
            annotator=annotators.get(number, ""),
            annotator_header=annotator_header,
        )
        entries.append(entry)
    return entries


def _find_annotators(table: LabelTable) -> tuple[str, dict[int, str]]:
    """Return the header of the column that says who gave each label, and its cells by row number, if there is one."""
    index = annotator_column(table.header)
    if index is None or index == table.columns.get("label"):
        return "", {}
    return table.header[index], {number: cell.casefold() for number, cell in _cells_by_row(table, index).items()}


def _check_rows(table: LabelTable, labels_are_elsewhere: bool) -> dict[int, str | None]:
    """Refuse any malformed row, and return the `TableEntry.split` of each row that names a picture, by its number."""
    splits = {}
    for number in table.rows:
        where = f"{table.file}, row {number}"
        if table.has_cells_beyond_header(number):
            raise UnreadableTable(f"{where} has more cells than the header", "quote them.")
        if any("\n" in table.raw_cell(number, role) for role in ("path", "label", "split", "group")):
            raise UnreadableTable(f"{where} has a line break or an unclosed quote", "correct it.")

        is_labelled = labels_are_elsewhere or bool(table.raw_cell(number, "label"))
        if not table.raw_cell(number, "path"):
            if not is_labelled:
                continue  # A row with neither a path nor a label is a remark.
            raise UnreadableTable(f"{where} has no path", "fill it in, or delete the row.")

        group_cell = table.raw_cell(number, "group")
        if group_cell in SPREADSHEET_ERRORS:
            raise UnreadableTable(f"{where} has {group_cell} for its group", "fill it in.")
        splits[number] = _checked_split(table, number, is_labelled)
    return splits


def _checked_split(table: LabelTable, number: int, is_labelled: bool) -> str | None:
    """Return a row's `TableEntry.split`. Only a row without a label may leave a split column empty."""
    if "split" not in table.columns:
        return None
    if split := table.split(number):
        return split
    cell = table.cell(number, "split")
    if not cell and not is_labelled:
        return ""
    raise UnreadableTable(
        f"{table.file}, row {number} has the split '{cell.casefold()}'",
        "write train, val or test, or add --split-column none.",
    )


def locate_files(
    table: LabelTable, paths: dict[int, str], splits: dict[int, str | None], locator: PictureLocator
) -> dict[int, Path]:
    """Return the file of each of these rows, by its number. The pictures of each split may be in a different place."""
    numbers_by_split = defaultdict(list)
    for number, split in splits.items():
        numbers_by_split[split].append(number)

    default_split = split_of(table.file.name) or split_of(table.file.parent.name) or "train"
    files: dict[int, Path] = {}
    for split, numbers in numbers_by_split.items():
        split_paths = [paths[number] for number in numbers]
        files.update(zip(numbers, locator.locate(split_paths, split or default_split, table.file), strict=True))
    return files


def _read_class_columns(table: LabelTable, empty_label: str | None) -> dict[int, frozenset[str]]:
    """Return each row's labels by its number, if each class has a column of yes and no. Otherwise return nothing."""
    if not table.class_columns:
        return {}
    classes = [nfc(table.column_name(index)) for index in table.class_columns]
    rows = zip(*map(table.column_cells, table.class_columns), strict=True)
    empty_labels = frozenset([nfc(empty_label)] if empty_label else [])

    labels = {}
    for number, cells in zip(table.rows, rows, strict=True):
        for cell in cells:
            if cell.casefold() not in YES_OR_NO_CELLS:
                raise UnreadableTable(
                    f"{table.file}, row {number} has '{cell}' in a column for a class",
                    "write 0 or 1, or if the columns are votes, give each vote a row and add a column 'annotator'.",
                )
        answers = zip(classes, cells, strict=True)
        labels[number] = frozenset(name for name, cell in answers if cell.casefold() in YES_CELLS) or empty_labels
    return labels


def find_absent_labels(table: LabelTable) -> dict[int, str]:
    """Return the numbers of the rows whose label a column such as Confidence denies, each with that column's header."""
    index = presence_column(table.header)
    if index is None or index in table.columns.values() or not _label_header(table):
        return {}
    return {number: table.header[index] for number, cell in _cells_by_row(table, index).items() if is_absent(cell)}


def _cells_by_row(table: LabelTable, index: int) -> dict[int, str]:
    return dict(zip(table.rows, table.column_cells(index), strict=True))


def _label_header(table: LabelTable) -> str:
    """Return the header of the label column, or "" if there is no header or no such column."""
    return table.header[table.columns["label"]] if table.header and "label" in table.columns else ""


def _describe_columns(table: LabelTable) -> str:
    """Return the note that tells the user which column was read as what."""
    uses = []
    roles = [role for role in USUAL_HEADERS if role in table.columns]
    for role in roles:
        name = table.column_name(table.columns[role])
        uses.append(f"{role}s from '{name}'" if table.header else f"{role}s from {name}")
    if table.class_columns:
        uses.append("a column for each class")
    return f"Reading {table.file}: {', '.join(uses)}."
