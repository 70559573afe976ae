"""From the DATA that a user names to sets of pictures."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from braceexpand import braceexpand

from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions, captured
from sightsmith.datasets.relabelling import apply_implied_label, parse_values, rename_classes
from sightsmith.datasets.sources.dataframes import InMemoryTable, as_in_memory_table, is_in_memory_table
from sightsmith.datasets.sources.folders.class_folders import pattern_labelled_examples
from sightsmith.datasets.sources.folders.detection import remove_masks
from sightsmith.datasets.sources.folders.reading import read_folder
from sightsmith.datasets.sources.folders.tree import MAX_DEPTH, Tree
from sightsmith.datasets.sources.label_values import (
    check_for_measurements,
    interpret_labels,
    missing_marker_warnings,
    near_duplicate_label_warnings,
)
from sightsmith.datasets.sources.memory import InMemoryData, read_in_memory_data
from sightsmith.datasets.sources.names import (
    PICTURE_EXTENSIONS,
    extension,
    is_shard,
    may_be_picture,
    nfc,
    split_of,
    topic_words,
)
from sightsmith.datasets.sources.pictures import ListedPictures, Pictures, with_rarest_label
from sightsmith.datasets.sources.shards.parquet import read_parquet_examples
from sightsmith.datasets.sources.shards.tars import read_shard_samples
from sightsmith.datasets.sources.shards.webdataset import ShardPictures
from sightsmith.datasets.sources.tables.parsing import is_table
from sightsmith.datasets.sources.tables.reading import read_in_memory_table, read_table
from sightsmith.datasets.sources.videos import expand_videos
from sightsmith.support.console import say
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.files import PathLike
from sightsmith.support.options import POSITIONAL, Option
from sightsmith.support.ownership import is_run
from sightsmith.tasks import DEFAULT_TASK, task_for_data
from sightsmith.tasks.parts.reading import Reading
from sightsmith.tasks.task import Task

Data = PathLike | InMemoryData | InMemoryTable | ListedPictures  # as a caller gives it
Opened = Path | ListedPictures | InMemoryTable
DataArgument = Annotated[
    Data,
    Option(
        "A folder, table, zip archive, shards or Parquet; in Python also a DataFrame, (pictures, labels) or a Dataset."
    ),
    POSITIONAL,
]
MAX_PATTERN_FILES = 100_000


def open_data(data: Data) -> Opened:
    """A path that exists, a brace pattern of such paths, or the pictures of data in memory."""
    if isinstance(data, ListedPictures):
        return data
    if isinstance(data, InMemoryTable) or is_in_memory_table(data):
        return as_in_memory_table(data)
    if not isinstance(data, str | os.PathLike):
        return read_in_memory_data(data)
    _expanded(path := Path(data).expanduser())
    return path


def read_layout(
    data: Opened,
    options: DataOptions = DataOptions(),
    known: Collection[str] = (),
    need_labels: bool = True,
    task: Task = DEFAULT_TASK,
    scoring: bool = False,
) -> Layout:
    """List the pictures without decoding them. `known` are the classes of a model or of the training pictures.

    `task` is the one that was asked for, or the model's. `scoring` says that the pictures are to score or calibrate a
    model, so that their labels are read against its classes.
    """
    source: Any = data.root if isinstance(data, Pictures) else data
    reading = task.reading
    known = reading.known_labels(known, scoring)
    options = replace(options, **reading.option_changes(labels_in_paths=bool(options.label_from)))
    layout = _list_source(data, options, known, reading)

    apply_implied_label(layout, reading, scoring, source)
    multi_label_splits = [pictures for pictures in layout.splits.values() if pictures.multi_label]
    layout.task = task_for_data(task, multi_label=bool(multi_label_splits)).with_labels(layout.labels())
    for pictures in multi_label_splits:
        layout.task.reading.check_multi_label_data(pictures.root)
    rename_classes(layout, reading, known, scoring, source)
    if options.videos:
        for name, pictures in layout.splits.items():
            if isinstance(pictures, ListedPictures):
                layout.splits[name] = replace(pictures, examples=expand_videos(pictures.examples, layout))
    parse_values(layout, reading, source)

    if not (layout.splits or (layout.unlabelled and not need_labels)):
        raise SightsmithError(layout.why_no_train or f"{data} has no labelled picture; give a table or class folders.")
    _check_flags(layout, options)
    _check_labels(layout, options, known, source)
    return layout


def _list_source(data: Opened, options: DataOptions, known: Collection[str], reading: Reading) -> Layout:
    """List the pictures with their labels as the data spells them, by the reader for its kind of source."""
    if isinstance(data, Pictures):
        for example in data.examples:
            if example.value is not None:
                reading.check_value(example.value, example)
        layout = Layout()
        rows = ((example, None) for example in data.examples)
        layout.splits = _divided(rows, data.root, replace(options, multi_label=data.multi_label), layout, known)
        return layout
    if isinstance(data, InMemoryTable):
        return read_in_memory_table(data, options, known)
    if is_table(data):
        return read_table(data, options, known)
    if data.is_dir() or extension(data.name) == "zip":
        return _read_tree(Tree(data, options), options, known)
    files = _expanded(data)
    root = Path(os.path.commonpath([file.parent for file in files]))
    return _read_packed(files, root, options, Layout(), known)


def find_splits(
    data: Opened, options: DataOptions = DataOptions(), labels: LabelEncoder | None = None
) -> dict[str, Pictures]:
    """The pictures by split name. Data without splits is all "train". `labels` are those of a model to be scored."""
    layout = (
        read_layout(data, options, labels.class_numbers, task=labels.task, scoring=True)
        if labels
        else read_layout(data, options)
    )
    check_table_flags(options, layout)
    layout.announce(notes=layout.from_table)
    return layout.splits


def find_held_out(data: Opened, options: DataOptions, labels: LabelEncoder) -> Pictures:
    """The pictures to score a model on: test, or else val, or else all."""
    splits = find_splits(data, options, labels)
    name = next(name for name in ("test", "val", "train") if name in splits)
    if len(splits) > 1:
        say(f"Taking the {name} pictures of {data}.")
    return splits[name]


def every_picture(data: Opened, options: DataOptions) -> list[Example]:
    """For a command that needs no labels, so that none is looked for."""
    if isinstance(data, ListedPictures):
        return data.examples
    table = isinstance(data, InMemoryTable) or is_table(data)
    unread = replace(options, label_from="()", split_column="none" if table else None)
    layout = read_layout(data, unread, need_labels=False)
    layout.warnings = []  # These are about labels, which are not needed here.
    examples = expand_videos(layout.unlabelled, layout)
    layout.announce(notes=False)
    return examples


def unlabelled_pictures(folder: Path, options: DataOptions) -> list[Example]:
    """Every picture below the folder that `--unlabelled` names."""
    require(folder.is_dir(), f"There is no folder {folder}; check the path given to --unlabelled.")
    files = Tree(folder, options, depth=MAX_DEPTH).root.all_files()
    examples = [Example(nfc(below), "", file) for file, below in files if may_be_picture(below.rpartition("/")[2])]
    require(examples, f"{folder} has no pictures; give --unlabelled a folder that holds some.")
    return examples


def check_table_flags(options: DataOptions, layout: Layout) -> None:
    undone: dict[str, Any] = {n: None for n in ("group_column", "label_separator") if getattr(options, n) == "none"}
    require(
        layout.from_table or replace(options, **undone) == options.for_paths,
        "The data is no table, so the flags for columns and labels would do nothing; leave them out.",
    )


def _expanded(path: Path) -> list[Path]:
    """The path, or the files of a pattern such as train-{000..099}.tar."""
    if os.path.exists(path):  # noqa: PTH110 (false for a name that no file could have)
        return [path]
    try:
        files = [Path(name) for name in islice(braceexpand(str(path), escape=False), MAX_PATTERN_FILES + 1)]
    except ValueError:  # its braces are not in pairs
        files = [path]
    require(len(files) <= MAX_PATTERN_FILES, f"{path} names over {MAX_PATTERN_FILES:,} files; give their folder.")
    missing = [file for file in files if not os.path.exists(file)]  # noqa: PTH110
    require(not missing, f"There is no folder or table {short_list(missing, 3)}; check the path.")
    return list(dict.fromkeys(files))


def _read_tree(tree: Tree, options: DataOptions, known: Collection[str]) -> Layout:
    layout, root = tree.layout, tree.root
    require(  # its held_out.csv would pass for a table of labels, with only some of the pictures
        not is_run(root.path) or any(extension(name) in PICTURE_EXTENSIONS for f in root.walk() for name in f.files),
        f"{root.path} is a run, not data; give the folder of the pictures.",
    )
    packed = [f.path / name for f in root.walk() for name in f.files if is_shard(name) or extension(name) == "parquet"]
    # An archive left beside the folders that were unpacked from it is not the data.
    # An index beside a shard is no picture.
    homes = {file.parent for file in packed}
    loose = (n for f in root.walk() for n in f.pictures if f.path not in homes or extension(n) in PICTURE_EXTENSIONS)
    if packed and not tree.deferred_files and len(list(islice(loose, 4))) <= 3:
        return _read_packed(packed, root.path, options, layout, known)
    require(
        root.picture_count or not packed, f"{root.path} holds shards or Parquet files; unpack it, and give the folder."
    )
    masks = remove_masks(tree, also_beside_pictures=options.label_from is None)
    if options.label_from is None or replace(options, multi_label=False) != options.for_paths:
        return read_folder(tree, options, known, masks)
    layout.splits = _divided(pattern_labelled_examples(tree, options.label_from), root.path, options, layout, known)
    return layout


def _read_packed(files: list[Path], root: Path, options: DataOptions, layout: Layout, known: Collection[str]) -> Layout:
    """Shards or Parquet files. A file's split is in its name, or in that of its folder."""
    kinds = {
        "shards" if is_shard(file.name) else "Parquet" if extension(file.name) == "parquet" else "" for file in files
    }
    require("" not in kinds, f"{files[0]} is no folder, table, zip, shard or Parquet file; give one of those.")
    require(len(kinds) == 1, f"{root} holds both shards and Parquet files; leave one kind out with --ignore.")
    by_split = defaultdict[str, list[Path]](list)
    for file in files:
        by_split[next(filter(None, map(split_of, file.relative_to(root).parts)), "")].append(file)
    if len(by_split) == 1 and files[0].parent == root:
        by_split = defaultdict(list, {"": files})
    if unnamed := by_split.pop("", None):
        require(
            "train" not in by_split,
            f"{short_list(unnamed, 3)} names no split, unlike the other files; rename it, "
            "or leave it out with --ignore.",
        )
        by_split["train"] = unnamed
    for name, own in by_split.items():
        folders = sorted({file.parent for file in own})
        require(
            len({topic_words(folder.name) for folder in folders}) == 1,
            f"{root} holds several data sets ({short_list(folders, 3)}); give the folder of one.",
        )
        layout.notes.append(f"Reading {short_list((file.name for file in own), 2)} as {name}.")
    rows: list[tuple[Example, str | None]] = []
    for name, own in by_split.items():
        if "Parquet" in kinds:
            layout.from_table = True
            found = (
                row
                for file in own
                for row in read_parquet_examples(file, file.relative_to(root).as_posix(), options, layout)
            )
            rows += ((example, (name == "train" and split) or name) for example, split in found)
        elif options.label_from or options.group_from:
            names = ShardPictures.read_class_names(own[0].parent, root)
            rows += (
                (example, name) for file in own for example in read_shard_samples(file, names, options, deferred=True)
            )
        elif pictures := ShardPictures.from_files(own, root, options, layout):
            layout.splits[name] = pictures
    if rows:
        divided = _divided(rows, root, options, layout, known)
        layout.splits = {n: replace(p, root=by_split.get(n, files)[0]) for n, p in divided.items()}  # type: ignore[type-var]
    layout.why_no_train = layout.why_no_train or (
        f"No training picture in {root} has a label. A sample of a shard needs a .cls member, and a Parquet file a "
        "--label-column; if an archive holds class folders, unpack it, or add --label-from."
    )
    return layout


def _divided(
    rows: Iterable[tuple[Example, str | None]],
    root: Path | str,
    options: DataOptions,
    layout: Layout,
    known: Collection[str],
) -> dict[str, Pictures]:
    """Examples by split, with what the flags take from their names. Those without a label are counted."""
    by_split, missed = defaultdict(list), defaultdict(list)
    for example, split in rows:
        if glob := options.ignore and options.ignoring(example.name):
            layout.leave_out([example], f"--ignore {glob}")
            continue
        labels = (captured(options.label_from, example.name),) if options.label_from else example.all_labels
        group = options.group_of(example.name, example.group)
        by_split[split or "train"].append(replace(example, label="", labels=tuple(filter(None, labels)), group=group))
    found = {label for part in by_split.values() for example in part for label in example.labels}
    meant = interpret_labels(found, known, detect_missing=not (options.label_from or options.literal))
    layout.warnings += missing_marker_warnings(meant, root)
    for part in by_split.values() if any(label != name for label, name in meant.items()) else ():
        part[:] = [replace(e, labels=tuple(sorted({meant[label] for label in e.labels} - {""}))) for e in part]
    multi = options.multi_label or any(len(e.labels) > 1 for part in by_split.values() for e in part)
    splits: dict[str, Pictures] = {}
    for name, part in by_split.items():
        labelled = [example for example in part if example.labels]
        kept = part if multi and labelled else labelled
        layout.unlabelled += [example for example in part if not example.labels and kept is not part]
        missed[name] = [example.name for example in part if not example.labels]
        if kept:
            splits[name] = ListedPictures(root, with_rarest_label(kept), multi)
    if options.label_from:
        layout.notes.append(f"Reading the labels from the paths in {root}.")
        if missed["train"]:
            problem = f"--label-from finds no label in {len(missed['train']):,} paths, such as {missed['train'][0]}"
            layout.why_no_train = f"{problem}; correct the pattern."
            layout.warnings.append(f"{problem}, so those pictures are set aside.")
    return splits


def _check_labels(layout: Layout, options: DataOptions, known: Collection[str], source: object) -> None:
    counts = sum((part.class_counts() for part in layout.splits.values()), Counter[str]())
    layout.warnings += near_duplicate_label_warnings(counts, source)
    if layout.from_table and not (known or options.literal or options.label_from):
        layout.warnings += check_for_measurements(counts, layout.label_title, bool(options.label_column), source)


def _check_flags(layout: Layout, options: DataOptions) -> None:
    """No flag may do nothing in silence, and no group may straddle two splits."""
    reasons = set(layout.left_out.values())
    listed = {name: part.as_listed().examples for name, part in layout.splits.items() if part.random_access}
    if listed and (idle := [glob for glob in options.ignore if f"--ignore {glob}" not in reasons]):
        layout.file_warnings.append(f"--ignore {short_list(idle)} matches no file or folder.")
    if options.group_from and (alone := [e.name for part in listed.values() for e in part if not e.group]):
        problem = f"--group-from finds no group in {len(alone):,} paths, such as {alone[0]}"
        require(len(alone) < sum(map(len, listed.values())), f"{problem}; correct the pattern.")
        layout.warnings.append(f"{problem}, so each of those pictures counts as a group of its own.")
    homes: dict[str, str] = {}
    for name, examples in listed.items():
        for group in sorted({example.group for example in examples} - {""}):
            require(
                homes.setdefault(group, name) == name,
                f"The group '{group}' is in both {homes[group]} and {name} in {layout.splits[name].root}, which would "
                "flatter the score; put all of it in one split, or give the data without its splits.",
            )
