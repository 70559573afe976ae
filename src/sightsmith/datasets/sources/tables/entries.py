"""Turning the rows of tables into examples by split. Several rows may be about one picture."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions, capture_from_path
from sightsmith.datasets.sources.folders.tree import Tree
from sightsmith.datasets.sources.label_values import says_label_is_unknown
from sightsmith.datasets.sources.names import nfc
from sightsmith.datasets.sources.pictures import ListedPictures, with_rarest_label
from sightsmith.datasets.sources.tables.cells import SPREADSHEET_ERRORS, read_labels
from sightsmith.datasets.sources.tables.headers import absence_warning
from sightsmith.datasets.sources.tables.votes import agreement_note, majority_labels
from sightsmith.images.decoding import Deferred
from sightsmith.support.errors import SightsmithError, require, short_list


@dataclass(slots=True)
class TableEntry:
    """What one row of a table says about a picture, whose file has been located."""

    table_file: Path
    number: int  # the row's number in that file
    file: Path  # the picture's
    label: str | frozenset[str]  # a cell that is still to be read, or labels that are known already
    split: str | None  # None if the table has no split column; "" if the row has neither a split nor a label
    group: str
    subject: str  # the group that a column such as patient_id implies
    stratum: str  # the cell in the column that `evaluate --by` names
    is_left_out: bool  # whether a person took the picture out in `review`
    is_labelled_in_review: bool
    label_header: str  # the header of the label column
    absence_header: str  # the header of a column that says that the row's label does not apply, if one does
    annotator: str  # who gave the label, if a column says so
    annotator_header: str

    @property
    def location(self) -> str:
        """The table and the row, for a message."""
        return f"{self.table_file}, row {self.number}"


@dataclass(slots=True)
class _LabelledPicture:
    """A picture with the labels of all its rows."""

    first_entry: TableEntry
    last_entry: TableEntry
    labels_by_annotator: dict[str, set[str]]  # Without a column of annotators, the only key is "".
    labels: set[str]  # These are final only once the votes have been settled.
    votes: tuple[str, ...] = ()  # see `Example.votes`


def add_entries(
    layout: Layout,
    entries: Sequence[TableEntry],
    data_folder: Path,
    tree: Tree | None,
    options: DataOptions,
    known_classes: Collection[str],
) -> None:
    """Add the entries' pictures to a layout. Several tables are read as one, so that a cell means the same in all.

    `tree` is needed for pictures that are not on disk, such as the members of a zip archive.
    """
    table_names = short_list(dict.fromkeys(entry.table_file for entry in entries), 3)
    entries = _select_entries(layout, entries, data_folder, options)
    layout.tables += dict.fromkeys(entry.table_file for entry in entries)
    layout.label_header = entries[0].label_header if entries else ""

    cells = {entry.label for entry in entries if isinstance(entry.label, str)}
    column = read_labels(cells, table_names, options, layout, known_classes)
    label_sets = [column.by_cell[e.label] if isinstance(e.label, str) else set(e.label) for e in entries]
    is_multilabel = options.multi_label or column.has_separator or any(len(labels) > 1 for labels in label_sets)
    _warn_of_absent_labels(layout, entries)

    pictures, unlabelled_entries = _merge_by_picture(entries, label_sets, is_multilabel)
    _add_unlabelled(layout, unlabelled_entries, data_folder, tree)
    pictures = _settle_votes(layout, pictures, is_multilabel, options.labels_are_measurements)

    # Subjects that only repeat the classes would leave nothing to hold out.
    subject_label_pairs = {(entry.subject, entry.label) for entry in entries}
    use_subjects = options.labels_are_measurements or not cells or len(subject_label_pairs) > len(cells)
    layout.splits |= _make_splits(pictures, tree, is_multilabel, use_subjects)


def _select_entries(
    layout: Layout, entries: Iterable[TableEntry], data_folder: Path, options: DataOptions
) -> list[TableEntry]:
    """Return the entries that count, with the labels and groups that the flags take from their paths.

    The others are recorded in `layout` as left out.
    """
    # Relative paths are slow to make, so they are made only for the flags that read them.
    needs_paths = bool(options.label_from or options.group_from or options.ignore)
    selected_entries, error_entries = [], []
    for entry in entries:
        path = relative_path(entry.file, data_folder) if needs_paths else ""
        if options.label_from:
            entry = replace(entry, label=frozenset({capture_from_path(options.label_from, path)} - {""}))
        if options.group_from:
            entry = replace(entry, group=options.group_of(path, entry.group))

        if glob := options.matching_ignore_glob(path):
            layout.record_ignored(entry.file, glob)
        elif entry.is_left_out:
            layout.leave_out([entry.file], "it was left out in review")
        elif entry.label in SPREADSHEET_ERRORS:
            layout.leave_out([entry.file], f"its label is the spreadsheet error {entry.label}")
            error_entries.append(entry)
        else:
            selected_entries.append(entry)

    if error_entries:
        first = error_entries[0]
        numbers = short_list(entry.number for entry in error_entries)
        layout.warnings.append(
            f"{first.table_file} has {first.label} for a label, so these rows are left out: {numbers}."
        )
    return selected_entries


def _warn_of_absent_labels(layout: Layout, entries: Iterable[TableEntry]) -> None:
    """Add a warning for each table in which a column such as Confidence takes the labels from some rows."""
    counts = Counter((entry.absence_header, entry.table_file) for entry in entries if entry.absence_header)
    for (header, table_file), count in counts.items():
        layout.warnings.append(absence_warning(header, count, table_file))


def _merge_by_picture(
    entries: Sequence[TableEntry], label_sets: Sequence[set[str]], is_multilabel: bool
) -> tuple[dict[Path, _LabelledPicture], list[TableEntry]]:
    """Return the labelled pictures by file, and one entry for each picture that no row labels."""
    pictures: dict[Path, _LabelledPicture] = {}
    unlabelled: dict[Path, TableEntry] = {}
    for entry, labels in zip(entries, label_sets, strict=True):
        # Where a picture can have any number of labels, an empty cell says that no class applies to it.
        if not labels and (not is_multilabel or _says_label_is_unknown(entry)):
            unlabelled[entry.file] = entry
            continue
        if entry.split == "":
            raise SightsmithError(
                f"{entry.location} has no split; write train, val or test, or add --split-column none."
            )

        if picture := pictures.get(entry.file):
            _check_repeated_row(picture, entry, labels, is_multilabel)
            # These are new sets, since rows with the same cell share theirs.
            earlier_labels = picture.labels_by_annotator.get(entry.annotator, set())
            picture.labels_by_annotator[entry.annotator] = earlier_labels | labels
            picture.labels = picture.labels | labels
            picture.last_entry = entry
        else:
            pictures[entry.file] = _LabelledPicture(entry, entry, {entry.annotator: labels}, labels)
    return pictures, [entry for file, entry in unlabelled.items() if file not in pictures]


def _says_label_is_unknown(entry: TableEntry) -> bool:
    """Return whether the cell is "?", "unlabelled" or the like."""
    return isinstance(entry.label, str) and says_label_is_unknown(entry.label)


def _check_repeated_row(picture: _LabelledPicture, entry: TableEntry, labels: set[str], is_multilabel: bool) -> None:
    """Refuse a further row for a picture if it contradicts the earlier ones."""
    first = picture.first_entry
    repeats = f"{entry.location} gives {entry.file.name} a second"
    after = f" after {first.location}" if first.table_file != entry.table_file else ""
    require(first.split == entry.split and first.group == entry.group, f"{repeats} split or group{after}; keep one.")
    if is_multilabel or picture.labels_by_annotator.get(entry.annotator, labels) == labels:
        return
    message = f"{repeats} label{after}; correct it, or add --multi-label if both are meant."
    if not entry.annotator_header:
        message += " If the rows are votes, a column headed 'annotator' must say who gave each."
    raise SightsmithError(message)


def _settle_votes(
    layout: Layout, pictures: dict[Path, _LabelledPicture], is_multilabel: bool, are_measurements: bool
) -> dict[Path, _LabelledPicture]:
    """Give the pictures that several annotators have labelled their majority's labels, and drop those with a tie."""
    votes_by_file = {
        file: list(map(frozenset, picture.labels_by_annotator.values()))
        for file, picture in pictures.items()
        if len(picture.labels_by_annotator) > 1
    }
    if not votes_by_file:
        return pictures

    tied_files = set()
    for file, votes in votes_by_file.items():
        if are_measurements:
            pictures[file].votes = tuple(label for vote in votes for label in vote)
        elif (labels := majority_labels(votes, is_multilabel)) is not None:
            pictures[file].labels = labels
        else:
            tied_files.add(file)
    layout.leave_out(sorted(tied_files), "its annotators' votes are tied")

    header = pictures[next(iter(votes_by_file))].first_entry.annotator_header or "annotator"
    rule = "median" if are_measurements else "majority"
    note = agreement_note(list(votes_by_file.values()), header, rule, len(tied_files))
    have_disagreed = any(len(set(votes)) > 1 for votes in votes_by_file.values())
    messages = layout.warnings if have_disagreed else layout.notes
    messages.append(note)
    require(len(tied_files) < len(pictures), f"{note} No picture remains; add another annotator's rows.")
    return {file: picture for file, picture in pictures.items() if file not in tied_files}


def _add_unlabelled(layout: Layout, entries: list[TableEntry], data_folder: Path, tree: Tree | None) -> None:
    """Add the entries' pictures to the layout's unlabelled ones, with a warning that names their rows."""
    for entry in entries:
        name = nfc(relative_path(entry.file, data_folder))
        source = _picture_source(entry.file, tree)
        layout.unlabelled.append(Example(name, "", source, group=entry.group, subject=entry.subject, row=entry.number))
    if entries:
        numbers = short_list(entry.number for entry in entries)
        layout.warnings.append(f"{entries[0].table_file} has no label in the rows {numbers}, so they are left out.")


def _make_splits(
    pictures: dict[Path, _LabelledPicture], tree: Tree | None, is_multilabel: bool, use_subjects: bool
) -> dict[str, ListedPictures]:
    """Return the pictures as examples by split. The root of each split is the first table that has a row of it."""
    first_tables: dict[str, Path] = {}
    for picture in pictures.values():
        first_tables.setdefault(picture.first_entry.split or "train", picture.first_entry.table_file)

    # The files are sorted, so that the order of the rows changes nothing.
    files = sorted(pictures)
    examples = with_rarest_label([_make_example(pictures[file], tree, use_subjects) for file in files])
    examples_by_split = defaultdict(list)
    for file, example in zip(files, examples, strict=True):
        examples_by_split[pictures[file].first_entry.split or "train"].append(example)
    return {
        split: ListedPictures(first_tables[split], part, is_multilabel) for split, part in examples_by_split.items()
    }


def _make_example(picture: _LabelledPicture, tree: Tree | None, use_subjects: bool) -> Example:
    """Return a picture as an example, which is named by its path from the first table that lists it."""
    entry = picture.last_entry
    return Example(
        name=nfc(relative_path(entry.file, picture.first_entry.table_file.parent)),
        label="",  # `with_rarest_label` sets this.
        source=_picture_source(entry.file, tree),
        labels=tuple(sorted(picture.labels)),
        group=entry.group,
        subject=entry.subject if use_subjects else "",
        hard=entry.is_labelled_in_review,
        votes=picture.votes,
        row=entry.number,
        stratum=entry.stratum,
    )


def _picture_source(file: Path, tree: Tree | None) -> str | Deferred:
    return tree.source(str(file)) if tree else str(file)


def relative_path(file: Path, folder: Path) -> str:
    """Return a file's path from a folder, with forward slashes, or its whole path if it lies elsewhere."""
    path = file.relative_to(folder) if file.is_relative_to(folder) else file
    return path.as_posix()
