"""A folder or an archive as people get it: class folders, tables inside it, or both."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions, captured
from sightsmith.datasets.sources.folders.class_folders import Part, class_examples, doubt_classes, find_parts
from sightsmith.datasets.sources.folders.detection import advice, detection_layout
from sightsmith.datasets.sources.folders.tree import Folder, Tree
from sightsmith.datasets.sources.label_values import meanings
from sightsmith.datasets.sources.listed import ListedPictures
from sightsmith.datasets.sources.names import TABLE_ENDINGS, extension, is_container, may_be_picture, nfc, split_of
from sightsmith.datasets.sources.tables.columns import NoLabels
from sightsmith.datasets.sources.tables.headers import subject_columns, subject_note
from sightsmith.datasets.sources.tables.locating import Locator, Neighbourhood
from sightsmith.datasets.sources.tables.reading import TableEntry, add_records, pictures_folder, read_records
from sightsmith.images import unsupported_formats
from sightsmith.support.errors import SightsmithError, some

_MOST_TABLES = 20  # in one folder; more are notes on single pictures


def read_download(tree: Tree, options: DataOptions, known: Collection[str], had_masks: bool) -> Layout:
    layout, (made_for, boxes) = tree.layout, detection_layout(tree)
    parts = _parts_without_classes(tree) if made_for else find_parts(tree.root, known, layout)
    expected = known
    if "train" in parts and not all(is_container(folder.name) for folder in parts["train"].classes):
        expected = known or {folder.name for folder in parts["train"].classes}
    tables = _Tables(tree, parts, options, expected, boxes)
    meant = meanings((folder.name for part in parts.values() for folder in part.classes), known, marks=False)
    if tables.records:
        layout.from_table = True
        add_records(layout, tables.records, tree.root.path, tree, options, known or set(meant.values()))
    used = {str(path) for record in tables.records for path in (record.file, record.table)} | tables.used
    for name, part in parts.items():
        if part.classes and name not in layout.splits and name not in tables.replaced:
            used |= _add_class_folders(name, part, tree, options, tables.groups, meant)
    _set_aside(tree, used)
    if "train" not in layout.splits:
        made_for = made_for or "pictures and masks" * (had_masks and not tables.failures)
        own = made_for and not any("clearly" in failure for failure in tables.failures.values())
        why = advice(tree.root.path, made_for) if own else tables.failures.get("train")
        layout.why_no_train = why or _why_no_labels(parts.get("train"), tree.root)
    for name in tables.failures.keys() - layout.splits.keys() - {"train"}:
        layout.warnings.append(tables.failures[name])
    for name in parts.keys() - layout.splits.keys() - {"train"}:
        layout.notes.append(f"{parts[name].top.path} has no class folders or labels, so it is not scored.")
    return layout


def _parts_without_classes(tree: Tree) -> dict[str, Part]:
    try:
        parts = find_parts(tree.root, (), Layout())
    except SightsmithError:
        parts = {"train": Part(tree.root, tree.root)}
    return {name: replace(part, classes=[]) for name, part in parts.items()}


def _add_class_folders(
    name: str, part: Part, tree: Tree, options: DataOptions, groups: dict[str, str], meant: dict[str, str]
) -> set[str]:
    layout, pairs = tree.layout, list(class_examples(part, tree, meant))
    if groups:
        pairs = [(replace(example, subject=groups.get(str(example), "")), below) for example, below in pairs]
    if options.group_from:
        pairs = [(replace(example, group=options.group_of(below, "")), below) for example, below in pairs]
    layout.splits[name] = ListedPictures(part.inner.path, [example for example, _ in pairs])
    role = f" as {name}" if part.top.below and split_of(part.top.name) else ""
    layout.notes.append(f"Reading the class folders in {part.inner.path}{role}.")
    doubt_classes(part, layout)
    return {file for folder in part.classes for file, _ in folder.all_files()}


def _set_aside(tree: Tree, used: set[str]) -> None:
    layout = tree.layout
    ignored = tuple(
        str(folder.path / "_")[:-1]
        for folder in tree.root.walk()
        if folder.picture_count and str(folder.path) in layout.left_out
    )
    for file, below in tree.root.all_files():
        if file not in used and file not in layout.left_out and not file.startswith(ignored):
            if may_be_picture(below.rpartition("/")[2]):
                layout.unlabelled.append(Example(nfc(below), "", tree.source(file)))
            else:
                layout.leave_out([file], "it is neither a picture nor a table of labels")


def _why_no_labels(part: Part | None, root: Folder) -> str:
    if part is None:
        return f"{root.path} has no train/ folder or rows; add them, or give the folder of the classes."
    names = [name for folder in part.top.walk() for name in folder.pictures]
    if not names:
        others = Counter(filter(None, (unsupported_formats.by_name(name) for f in part.top.walk() for name in f.files)))
        for kind, count in others.most_common(1):
            return f"{part.top.path} has no pictures, but {count:,} files of which each is {kind}."
        return f"{part.top.path} has no class folders with files; put each class's pictures in its own folder."
    pattern = r"([^/\d]+?)[-_. ]*\(?\d[^/]*$"
    found = Counter(captured(pattern, name) for name in names)
    fits = "" not in found and 2 <= len(found) <= len(names) / 3
    hint = f"add --label-from '{pattern}', which finds {some(sorted(found))}" if fits else "give --label-from REGEX"
    return (
        f"{part.top.path} has no class folders and no table of labels; put each class's pictures in its own folder, "
        f"or if the class is in a name such as {names[0]}, {hint}. "
        "If they are all good ones, --normal good learns from them alone."
    )


class _Tables:
    """The rows of the tables in a folder that are to label its pictures."""

    def __init__(
        self, tree: Tree, parts: dict[str, Part], options: DataOptions, known: Collection[str], boxes: set[str]
    ) -> None:
        """`boxes` are files that belong to a layout for detection."""
        self.boxes = boxes
        self.tree, self.parts, self.options, self.layout = tree, parts, options, tree.layout
        self.records: list[TableEntry] = []
        self.failures: dict[str, str] = {}  # why a table could not be read, by its split
        self.used: set[str] = set()
        self.groups: dict[str, str] = {}  # by file, from tables whose labels are not taken
        self.replaced: set[str] = set()  # splits whose folders are not the classes
        self.asked = replace(options, multi_label=False, group_column=None) != options.for_paths or bool(options.by)
        self.homes = {f.path: name for name, part in parts.items() for f in part.top.walk()}
        self.classes = {f.path: c.name for part in parts.values() for c in part.classes for f in c.walk()}
        self.has_splits = list(parts) != ["train"] or bool(
            split_of(parts["train"].top.name) and parts["train"].top.below
        )
        given, near = pictures_folder(options, tree.root.path, tree), Neighbourhood(lambda: tree, tree)
        general: list[TableEntry] = []
        for file, split in self._candidates():
            locator = Locator(given[1], given[0]) if given else Locator(file.parent, near)
            try:
                table, records, notes = read_records(file, tree, locator, options, known)
            except SightsmithError as error:
                if not (isinstance(error, NoLabels) and self._take_groups(file, locator)):
                    self._failed(file, split, error)
                continue
            if not (taken := self._taken(records, split, table.guessed)):
                self._take_groups(file, locator)
            else:
                self.layout.notes += notes
                (self.records if split or "split" in table.places else general).extend(taken)
        listed = {record.file for record in self.records}  # a table for a split goes before one for all
        self.records += [record for record in general if record.file not in listed]

    def _take_groups(self, file: Path, locator: Locator) -> bool:
        """A table beside class folders may say nothing but which pictures belong together."""
        if not self.classes or self.options.group_from:
            return False
        try:  # with a pattern for the labels, no column is looked for to give them
            table, records, _ = read_records(file, self.tree, locator, replace(self.options, label_from="()"), ())
        except SightsmithError:
            return False
        groups = {
            str(r.file): r.group or r.subject
            for r in records
            if r.file.parent in self.classes and (r.group or r.subject)
        }
        if groups:
            place = table.places["group"] if "group" in table.places else subject_columns(table.header)[0]
            self.layout.notes.append(subject_note(table.title(place), file))
            self.layout.left_out.pop(str(file), None)
            self.groups, self.layout.from_table = self.groups | groups, True
            self.used.add(str(file))
        return bool(groups)

    def _candidates(self) -> Iterator[tuple[Path, str | None]]:
        """Each table outside the class folders, and the split that its name or its folder says."""
        for folder in self.tree.root.walk():
            names = [name for name in folder.files if extension(name) in TABLE_ENDINGS and not name.startswith("~$")]
            names = [name for name in names if str(folder.path / name) not in self.boxes]
            # COCO keeps other kinds of annotation of the same pictures beside their objects.
            if any(name.startswith("instances_") for name in names):
                names = [name for name in names if not re.match("(captions|person_keypoints|stuff|panoptic)_", name)]
            inside = folder.path in self.classes and not is_container(self.classes[folder.path])
            for name in names if len(names) <= _MOST_TABLES and not inside else ():
                if re.search("submission|predictions", name, re.IGNORECASE):
                    self.layout.leave_out([folder.path / name], "its labels are placeholders or predictions")
                else:
                    yield (
                        folder.path / name,
                        split_of(name) or (self.homes.get(folder.path) if self.has_splits else None),
                    )

    def _failed(self, file: Path, split: str | None, error: SightsmithError) -> None:
        """A table that cannot be read matters only where labels are missing."""
        self.layout.leave_out([file], str(error).partition(";")[0])
        document = extension(file.name) in ("txt", "json") and not split
        if isinstance(error, NoLabels) and (split == "test" or (document and "no header row" in str(error))):
            return
        if not isinstance(error, NoLabels) and not document:
            part = self.parts.get(split or "train")
            if not part or all(is_container(folder.name) for folder in part.classes) or self.asked:
                raise error
        if not document or "clearly" in str(error):
            self.failures.setdefault(split or "train", str(error))

    def _taken(self, records: list[TableEntry], split: str | None, guessed: bool) -> list[TableEntry]:
        by_home = defaultdict(list)
        for record in records:
            home = self.homes.get(record.file.parent)
            own = record.split if split in (None, "train") else None
            record.split = own or split or home or (None if self.has_splits and not self.options.pictures else "train")
            if record.split:
                by_home[home].append(record)
        taken = []
        for home, rows in by_home.items():
            if rows[0].split == "test" and len(rows) > 2 and len({row.label for row in rows}) == 1:
                self.layout.leave_out(
                    [rows[0].table], "its test rows all have one label, which is taken for a placeholder"
                )
                self.layout.warnings.append(
                    f"The test rows of {rows[0].table} all have one label, so they are not scored."
                )
            elif home is None or self._goes_before_folders(rows, home, guessed):
                taken += rows
        return taken

    def _goes_before_folders(self, rows: list[TableEntry], home: str, guessed: bool) -> bool:
        part, table = self.parts[home], rows[0].table
        pairs = Counter((self.classes.get(row.file.parent), row.label) for row in rows)
        folders, labels = ({pair[side] for pair in pairs} for side in (0, 1))
        agree, adds = len(folders) == len(labels) == len(pairs), any(row.split != home for row in rows)
        adds |= not self.has_splits and bool(split_of(table.name))
        loose = 2 * sum(count for (folder, _), count in pairs.items() if folder is None) > len(rows)
        # Such as labels.csv beside images/, whatever folders that has.
        above = not self.has_splits and not table.is_relative_to(part.inner.path)
        if (
            loose
            or self.asked
            or (above and agree and any(row.group for row in rows))
            or all(is_container(f.name) for f in part.classes)
            or (above and (adds if agree else not guessed))
        ):
            self.replaced.add(home)
            return True
        self.layout.leave_out([table], "the class folders give the labels")
        if adds or not agree:
            self.layout.warnings.append(
                f"The class folders are read, not {table} with its {'splits' if agree else 'other labels'}; "
                "to read the table, name its column with --label-column."
            )
        return False
