"""A table of paths and labels, as examples by split."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from sightsmith import schema
from sightsmith.console import say, warn
from sightsmith.data.reader import Example
from sightsmith.data.sources.folders import SPLITS, nfc
from sightsmith.data.sources.listed import ListedPictures, with_rarest_label
from sightsmith.data.sources.locating import Locator
from sightsmith.data.sources.sheets import from_header
from sightsmith.data.tasks import Task, task_for
from sightsmith.errors import SightsmithError, require, some

# Headers, without case, spaces or punctuation. The first of each goes before the others.
_HEADERS = {
    "path": ("path", "filepath", "file", "filename", "fname", "image", "imagepath", "imagename", "picture", "photo"),
    "label": ("label", "labels", "class", "classes", "classname", "category", "tags", "tag", "target"),
    "split": ("split", "set", "subset"),
    "group": ("group",),
}


class DataKeywords(TypedDict, total=False):
    """Args for reading a table:
    path_column: The header of the column of paths.
    label_column: The header of the column of labels.
    split_column: The header of the column that says train, val or test.
    group_column: The header of the column of groups, such as patients. No split divides a group.
    label_separator: What divides several labels in a cell, or "none" to keep cells whole.
    multi_label: Whether several rows with one path give that picture several labels.
    """

    path_column: str | None
    label_column: str | None
    split_column: str | None
    group_column: str | None
    label_separator: str | None
    multi_label: bool | None


@dataclass(frozen=True, kw_only=True)
class Columns:
    """How to read a table. Each field is a flag, and a keyword wherever data is taken."""

    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    label_separator: str | None = None  # between several labels in a cell; "none" keeps cells whole
    multi_label: bool = False  # needed only where a picture's labels stand on several rows

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Columns":
        return schema.parse(cls, {name: value for name, value in given.items() if value is not None}, "columns")

    def for_task(self, task: Task) -> "Columns":
        """For reading pictures that a model of this task is to be scored on."""
        return replace(self, multi_label=self.multi_label or task.multi_label)

    def find(self, role: str, header: list[str]) -> list[int]:
        named = getattr(self, f"{role}_column")
        usual = _HEADERS[role]
        for names in [(_bare(named),)] if named else [usual[:1], usual[1:]]:
            if places := [place for place, title in enumerate(header) if _bare(title) in names]:
                return places
        return []


def read_table(table: Path, columns: Columns) -> dict[str, ListedPictures]:
    records = _records(table, columns)
    separator = _separator(table, {record["label"] for record in records.values()}, columns)
    multi = columns.multi_label or separator is not None
    locate, examples, splits, unlabelled = Locator(table.parent), dict[Path, Example](), dict[Path, str](), []
    for number, record in records.items():
        where, cell = f"{table}, row {number}", record["label"]
        require(record["path"], f"{where} has no path; fill it in, or delete the row.")
        labels = {label.strip() for label in (cell.split(separator) if separator else [cell])} - {""}
        if not (labels or multi):
            unlabelled.append(number)
            continue
        file, split, group = locate(record["path"]), _split(record, where), record.get("group", "").casefold()
        if earlier := examples.get(file):
            same = (splits[file], earlier.group) == (split, group)
            require(same, f"{where} gives {record['path']} a second split or group; keep one.")
            require(
                multi or earlier.labels == tuple(labels),
                f"{where} gives {record['path']} a second label; correct it, or add --multi-label if both are meant.",
            )
            labels |= set(earlier.labels)
        name = file.relative_to(table.parent) if file.is_relative_to(table.parent) else file
        examples[file] = Example(nfc(name.as_posix()), "", str(file), tuple(sorted(labels)), group)
        splits[file] = split
    if unlabelled:
        warn(f"{table} has no label in the rows {some(unlabelled)}, so they are left out.")
    _check(table, examples, splits)
    files, by_split = sorted(examples), defaultdict(list)  # sorted, so that the order of the rows changes nothing
    for file, example in zip(files, with_rarest_label([examples[file] for file in files]), strict=True):
        by_split[splits[file]].append(example)
    return {name: ListedPictures(table, part, task_for(multi)) for name, part in by_split.items()}


def _bare(title: str) -> str:
    return re.sub(r"[\s_.\-#]", "", nfc(title).casefold())


def _records(table: Path, columns: Columns) -> dict[int, dict[str, str]]:
    """Each row's cells by their role, under the row's number."""
    rows = from_header(table, lambda cells: bool(columns.find("path", cells) and columns.find("label", cells)))
    if rows is None:
        raise SightsmithError(
            f"{table} has no header row with the columns '{columns.path_column or 'path'}' and "
            f"'{columns.label_column or 'label'}'; add one, or name yours with --path-column and --label-column."
        )
    (_, header), *body = rows
    places: dict[str, int] = {}
    for role in _HEADERS:
        found, named = columns.find(role, header), getattr(columns, f"{role}_column")
        require(found or not named, f"{table} has no column '{named}', only {some(header, 12)}; name one of those.")
        require(
            len(found) <= 1,
            f"{table} has several columns that could hold the {role} ({some(header[place] for place in found)}); "
            f"choose with --{role}-column, or rename one.",
        )
        if found and (named or found[0] not in places.values()):
            places[role] = found[0]
    records = {}
    for number, cells in body:
        require(not any(cells[len(header) :]), f"{table}, row {number} has more cells than the header; quote them.")
        record = {role: nfc(cells[place]) if place < len(cells) else "" for role, place in places.items()}
        require("\n" not in "".join(record.values()), f"{table}, row {number} has a line break or an unclosed quote.")
        if cells != header:  # tables joined end to end repeat it
            records[number] = record
    return records


def _separator(table: Path, cells: set[str], columns: Columns) -> str | None:
    if columns.label_separator:
        return None if columns.label_separator.lower() == "none" else columns.label_separator
    used = [mark for mark in ";|" if any(mark in cell for cell in cells)]
    require(len(used) <= 1, f"{table} has both ; and | in its labels; say which divides them with --label-separator.")
    if used:
        say(f"Reading '{used[0]}' as dividing several labels (--label-separator none keeps cells whole).")
        return used[0]
    # "crane, wading bird" is one name. "cat, dog" beside "cat" may well be two.
    parts = Counter(part for cell in cells for part in {part.strip() for part in cell.split(",")})
    if columns.multi_label and any("," in cell for cell in cells):
        return ","
    doubtful = next((c for c in sorted(cells) if "," in c and any(parts[p.strip()] > 1 for p in c.split(","))), None)
    require(
        doubtful is None,
        f"'{doubtful}' in {table} may be one label or several; add --label-separator none, or --label-separator ,",
    )
    return None


def _split(record: dict[str, str], where: str) -> str:
    word = record.get("split", "train").casefold()
    require(word in SPLITS, f"{where} has the split '{word}'; write train, val or test.")
    return SPLITS[word]


def _check(table: Path, examples: dict[Path, Example], splits: dict[Path, str]) -> None:
    require(examples, f"{table} has no labelled rows below its header; check that it was saved.")
    require(
        any(map(Path.is_file, examples)),
        f"No file in {table} is there (the first is {next(iter(examples))}); write the paths relative to the table.",
    )
    homes: dict[str, str] = {}
    for file, example in examples.items():
        home = homes.setdefault(example.group, splits[file])
        require(
            not example.group or home == splits[file],
            f"The group '{example.group}' is in both {home} and {splits[file]} in {table}, which would flatter the "
            "score; put all of it in one split, or drop the split column.",
        )
    spellings = defaultdict(set)
    for example in examples.values():
        for label in example.labels:
            spellings[label.casefold()].add(label)
    if twins := [" and ".join(sorted(labels)) for labels in spellings.values() if len(labels) > 1]:
        warn(f"{table} has labels that differ only in letter case, and so are different classes: {some(twins)}.")
