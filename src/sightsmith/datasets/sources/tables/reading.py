"""Tables of paths and labels, as examples by split."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions, captured
from sightsmith.datasets.sources.dataframes import Frame
from sightsmith.datasets.sources.folders.tree import Tree
from sightsmith.datasets.sources.listed import ListedPictures, with_rarest_label
from sightsmith.datasets.sources.names import extension, is_unlabelled, nfc, split_of, topic
from sightsmith.datasets.sources.tables.cells import SPREADSHEET_ERRORS, read_labels
from sightsmith.datasets.sources.tables.columns import (
    NO,
    YES,
    NoLabels,
    Table,
    find_columns,
    place_of,
)
from sightsmith.datasets.sources.tables.headers import (
    absence_note,
    is_absent,
    no_values,
    presence_column,
    subject_columns,
    subject_note,
    subjects_in,
    titled,
)
from sightsmith.datasets.sources.tables.locating import Locator, Neighbourhood
from sightsmith.datasets.sources.tables.number_formats import Unclear
from sightsmith.datasets.sources.tables.sheets import Rows, readings
from sightsmith.support.errors import SightsmithError, require, some
from sightsmith.support.files import from_text

LEFT_OUT = "left out"  # what review writes as the source of a row whose label it took away
_NEAR = 3  # levels of folders in which a table's pictures are looked for


@dataclass(slots=True)
class TableEntry:
    """One row."""

    table: Path
    number: int
    file: Path
    label: str | frozenset[str]  # a cell, or the labels from a column for each class
    split: str | None  # empty where the row has neither a split nor a label
    group: str
    left_out: bool = False
    subject: str = ""
    reviewed: bool = False  # whether a person labelled it in review
    title: str = ""  # of the column of labels
    denied_by: str = ""  # the title of a column that says that the row's label is absent
    stratum: str = ""

    @property
    def where(self) -> str:
        return f"{self.table}, row {self.number}"


def read_table(file: Path, options: DataOptions, known: Collection[str] = ()) -> Layout:
    """For a table that is given as DATA."""

    def neighbours() -> Tree:
        tree = Tree(file.parent, options, depth=_NEAR)
        return tree if tree.root.picture_count else Tree(file.absolute().parent.parent, options, depth=_NEAR - 1)

    layout = Layout(from_table=True)
    near, base = pictures_folder(options, file.parent, None) or (Neighbourhood(neighbours), file.parent)
    table, records, layout.notes = read_records(file, None, Locator(base, near), options, known)
    folders = {record.file.parent for record in records if record.file.is_relative_to(file.parent)}
    parts = {part for folder in folders for part in folder.relative_to(file.parent).parts}
    if "split" not in table.places and len({split_of(part) for part in parts if not topic(part)} - {None}) > 1:
        layout.warnings.append(
            f"The pictures of {file} lie in folders of several splits, but it has no split column, so all are one "
            f"set; to keep those splits, give the folder {file.parent}, or add a column and --split-column."
        )
    add_records(layout, records, file.parent, None, options, known)
    layout.why_no_train = (
        "" if layout.splits else f"{file} has no labelled rows below its header; check that it was saved."
    )
    return layout


def read_frame(frame: Frame, options: DataOptions, known: Collection[str] = ()) -> Layout:
    """Its paths are relative to the working folder."""
    here, layout, options = Path(), Layout(from_table=True), frame.with_own_pictures(options)
    tree = Tree(here, options, held=frame.held) if frame.held else None
    usual = Neighbourhood(lambda: tree or Tree(here, options, depth=_NEAR), tree), here
    near, base = pictures_folder(options, here, None) or usual
    ways: dict[str, Rows] = {"in memory": partial(iter, frame.rows())}
    _, records, layout.notes = read_records(Path(frame.title), tree, Locator(base, near), options, known, ways)
    add_records(layout, records, here, tree, options, known)
    layout.splits = {name: replace(part.listed(), root=frame.title) for name, part in layout.splits.items()}
    layout.why_no_train = "" if layout.splits else f"{frame} has no labelled rows; fill in its column of labels."
    return layout


def pictures_folder(options: DataOptions, data: Path, tree: Tree | None) -> tuple[Neighbourhood, Path] | None:
    """The folder that --pictures names, from the working folder or from DATA."""
    if options.pictures is None:
        return None
    for folder in (Path(options.pictures).expanduser(), data / options.pictures):
        if tree and (inside := [path for path in tree.folders if path.resolve() == folder.resolve()]):
            return Neighbourhood(lambda: tree.within(inside[0]), tree), inside[0]
        if folder.is_dir():
            return Neighbourhood(lambda: Tree(folder, options)), folder  # noqa: B023
    raise SightsmithError(f"There is no folder {options.pictures}; check the path given to --pictures.")


def read_records(
    file: Path,
    tree: Tree | None,
    locator: Locator,
    options: DataOptions,
    known: Collection[str],
    ways: dict[str, Rows] | None = None,
) -> tuple[Table, list[TableEntry], list[str]]:
    """The table, its rows with their files, and notes on how it was read."""
    ways = ways or readings(file, tree.source(str(file)) if tree else str(file))
    table = find_columns(file, ways, options, locator, known)
    _check_cells(table)
    empty = [""] * len(table.rows)
    columns = [
        table.cells(table.places[r]) if r in table.places else empty for r in ("path", "label", "split", "group")
    ]
    ticked = _ticked(table) if table.classes else None
    sources = next((table.cells(place) for place in titled("", table.header, "source")), empty)
    subject, subjects = _subjects(table, options)
    title = table.title(table.places["label"]) if table.header and "label" in table.places else ""
    presence = presence_column(table.header) if title else None
    denials = empty if presence is None or presence in table.places.values() else table.cells(presence)
    strata = table.cells(place_of(table, options.by)) if options.by else empty
    records, written = [], defaultdict(list)
    for index, ((number, cells), path, label, split, group) in enumerate(zip(table.rows, *columns, strict=True)):
        where = f"{file}, row {number}"
        require(not any(cells[len(table.header or cells) :]), f"{where} has more cells than the header; quote them.")
        require("\n" not in path + label + split + group, f"{where} has a line break or an unclosed quote.")
        labelled = bool(ticked or label or options.label_from)
        if not (path or labelled):  # a remark
            continue
        require(path, f"{where} has no path; fill it in, or delete the row.")
        require(group not in SPREADSHEET_ERRORS, f"{where} has {group} for its group; fill it in.")
        denied = is_absent(denials[index])
        record = TableEntry(
            file,
            number,
            file,
            ticked[index] if ticked else "" if denied else label,
            _split(table, split, where, labelled),
            from_text(group).casefold(),
            not labelled and sources[index] == LEFT_OUT,
            subjects[index] if subjects else "",
            sources[index] in ("person", "confirmed"),
            title,
            table.title(presence or 0) * denied,
            strata[index],
        )
        records.append(record)
        written[record.split].append((record, path))
    for split_name, pairs in written.items():
        own = split_name or split_of(file.name) or split_of(file.parent.name) or "train"
        for (record, _), found in zip(pairs, locator.locate([path for _, path in pairs], own, file), strict=True):
            record.file = found
    if not records:
        raise NoLabels(f"{file} has no labelled rows below its header; check that it was saved.")
    if not any(locator.near.is_file(record.file) for record in records):
        raise NoLabels(
            f"No file in {file} is there (the first is {records[0].file}); write the paths relative to the table, "
            "or name their folder with --pictures."
        )
    notes = [table.describe(), *locator.notes]
    return (
        table,
        records,
        notes + [subject_note(subject, file)] * (subject not in ("", table.title(table.places.get("label", 0)))),
    )


def _check_cells(table: Table) -> None:
    """Refuse what a spreadsheet has not stored as it shows it."""
    for role, place in table.places.items():
        column = f"The column '{table.title(place)}' of {table.file}"
        if table.rows and not any(table.cells(place)) and (role == "group" or extension(table.file.name) == "xlsx"):
            raise (SightsmithError if role == "group" else NoLabels)(no_values(column, role))
        for number, cells in table.rows if role in ("path", "label") else ():
            if isinstance(cell := cells[place] if place < len(cells) else "", Unclear):
                raise SightsmithError(
                    f"{column} has {cell.reason} in row {number} ({cell}); format the column as text and type it "
                    "again, or save the sheet as CSV, which keeps what is shown."
                )


def _subjects(table: Table, options: DataOptions) -> tuple[str, list[str]]:
    """The title and the values of a column that implies groups, where none are given."""
    if options.group_column or options.group_from or "group" in table.places:
        return "", []
    for place in subject_columns(table.header):
        guessed = table.guessed and place == table.places["label"]  # folders may yet give the labels
        labels = table.cells(table.places["label"]) if "label" in table.places and not guessed else []
        names = subjects_in(table.title(place), table.cells(place))
        # A column that only repeats the classes would leave nothing to hold out.
        if names and (not labels or len({*zip(names, labels, strict=True)}) > len({*labels})):
            return table.title(place), names
    return "", []


def add_records(
    layout: Layout,
    records: Sequence[TableEntry],
    data: Path,
    tree: Tree | None,
    options: DataOptions,
    known: Collection[str],
) -> None:
    """Make splits of the rows. Several tables are read as one, so that their cells mean the same in all."""
    source = some(dict.fromkeys(record.table for record in records), 3)
    records = _wanted(layout, records, data, options)
    cells = {record.label for record in records if isinstance(record.label, str)}
    meanings, separated = read_labels(cells, source, options, layout, known)
    labels_of = [meanings[r.label] if isinstance(r.label, str) else set(r.label) for r in records]
    layout.label_title = records[0].title if records else ""
    if denied := Counter((record.denied_by, record.table) for record in records if record.denied_by):
        layout.warnings += [absence_note(title, count, file) for (title, file), count in denied.items()]
    multi = options.multi_label or separated or any(len(labels) > 1 for labels in labels_of)
    subjects = {(record.subject, record.label) for record in records}
    layout.tables += dict.fromkeys(record.table for record in records)
    examples, firsts, unlabelled = dict[Path, Example](), dict[Path, TableEntry](), dict[Path, TableEntry]()
    for record, labels in zip(records, labels_of, strict=True):
        file, first = record.file, firsts.get(record.file)
        if not labels and (not multi or _is_marked(record)):
            unlabelled[file] = record
            continue
        require(
            record.split != "", f"{record.where} has no split; write train, val or test, or add --split-column none."
        )
        if first:
            given = f"{record.where} gives {file.name} a second"
            after = f" after {first.where}" if first.table != record.table else ""
            require(
                (first.split, first.group) == (record.split, record.group), f"{given} split or group{after}; keep one."
            )
            require(
                multi or set(examples[file].labels) == labels,
                f"{given} label{after}; correct it, or add --multi-label if both are meant.",
            )
            labels = labels | set(examples[file].labels)
        name = nfc(_below(file, firsts.setdefault(file, record).table.parent))
        subject = record.subject * (len(subjects) > len(meanings) or not meanings)
        source_of = tree.source(str(file)) if tree else str(file)
        example = Example(name, "", source_of, tuple(sorted(labels)), record.group, subject, record.reviewed)
        examples[file] = replace(example, row=record.number, stratum=record.stratum)
    if missed := [record for file, record in unlabelled.items() if file not in examples]:
        layout.unlabelled += [
            Example(
                nfc(_below(r.file, data)),
                "",
                tree.source(str(r.file)) if tree else str(r.file),
                group=r.group,
                subject=r.subject,
            )
            for r in missed
        ]
        layout.warnings.append(
            f"{missed[0].table} has no label in the rows {some(r.number for r in missed)}, so they are left out."
        )
    files, by_split = sorted(examples), defaultdict(list)  # sorted, so that the order of the rows changes nothing
    roots = {record.split or "train": record.table for record in reversed(firsts.values())}
    for file, example in zip(files, with_rarest_label([examples[file] for file in files]), strict=True):
        by_split[firsts[file].split or "train"].append(example)
    layout.splits |= {name: ListedPictures(roots[name], part, multi) for name, part in by_split.items()}


def _is_marked(record: TableEntry) -> bool:
    """Where a picture has any number of labels, an empty cell means that it has none, and "?" that nobody knows."""
    return isinstance(record.label, str) and (record.label == "?" or is_unlabelled(record.label))


def _wanted(layout: Layout, records: Sequence[TableEntry], data: Path, options: DataOptions) -> list[TableEntry]:
    """The rows that count, with what the flags take from their paths."""
    wanted, errors = [], []
    for record in records:
        path = _below(record.file, data) if options.for_paths != DataOptions() else ""
        if options.label_from:
            record = replace(record, label=frozenset({captured(options.label_from, path)} - {""}))
        if options.group_from:
            record = replace(record, group=options.group_of(path, record.group))
        if glob := options.ignoring(path):
            layout.leave_out([record.file], f"--ignore {glob}")
        elif record.left_out:
            layout.leave_out([record.file], "it was left out in review")
        elif record.label in SPREADSHEET_ERRORS:
            layout.leave_out([record.file], f"its label is the spreadsheet error {record.label}")
            errors.append(record)
        else:
            wanted.append(record)
    if errors:
        rows = some(record.number for record in errors)
        layout.warnings.append(
            f"{errors[0].table} has {errors[0].label} for a label, so these rows are left out: {rows}."
        )
    return wanted


def _below(file: Path, folder: Path) -> str:
    return (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix()


def _ticked(table: Table) -> list[frozenset[str]]:
    """Each row's labels, where each class has a column."""
    names, rows = [nfc(table.title(place)) for place in table.classes], []
    for (number, _), *cells in zip(table.rows, *map(table.cells, table.classes), strict=True):
        odd = [cell for cell in cells if cell.casefold() not in YES and cell.casefold() not in NO]
        require(not odd, f"{table.file}, row {number} has '{some(odd, 1)}' in a column for a class; write 0 or 1.")
        rows.append(frozenset(name for name, cell in zip(names, cells, strict=True) if cell.casefold() in YES))
    return rows


def _split(table: Table, cell: str, where: str, labelled: bool) -> str | None:
    if "split" not in table.places:
        return None
    marked, word = split_of(table.title(table.places["split"])), cell.casefold()
    if marked and (word in YES or word in NO):  # such as is_valid
        return marked if word in YES else "val" if marked == "train" else "train"
    split = split_of(cell) if cell or labelled else ""
    require(split is not None, f"{where} has the split '{word}'; write train, val or test, or add --split-column none.")
    return split
