"""Listing the pictures of DATA for a command, without decoding them.

`read_layout` does the work: it has DATA read by the reader for its kind of source, gives the labels their meaning for
the task, and checks the result. The other public functions take from it what one kind of command needs.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.opening import OpenedData
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.random_draws import fair_sample
from sightsmith.datasets.relabelling import apply_implied_label, parse_values, rename_classes
from sightsmith.datasets.sources.dataframes import InMemoryTable
from sightsmith.datasets.sources.dispatch import read_source
from sightsmith.datasets.sources.folders.masks import remove_masks
from sightsmith.datasets.sources.folders.tree import MAX_DEPTH, Tree
from sightsmith.datasets.sources.label_values import (
    check_for_measurements,
    check_for_units,
    near_duplicate_label_warnings,
)
from sightsmith.datasets.sources.names import may_be_picture, nfc
from sightsmith.datasets.sources.pictures import ListedPictures, Pictures
from sightsmith.datasets.sources.tables.parsing import is_table
from sightsmith.datasets.sources.tables.unlisted import label_unlisted_pictures
from sightsmith.datasets.sources.videos import expand_videos
from sightsmith.support.console import say
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.tasks import DEFAULT_TASK, task_for_data
from sightsmith.tasks.parts.reading import Reading
from sightsmith.tasks.task import Task

_NO_LABEL_PATTERN = "()"  # As --label-from, this pattern gives every picture an empty label.


def read_layout(
    data: OpenedData,
    options: DataOptions = DataOptions(),
    known_classes: Collection[str] = (),
    need_labels: bool = True,
    task: Task = DEFAULT_TASK,
    scoring: bool = False,
) -> Layout:
    """List the pictures of DATA by split. Nothing is printed: the notes and warnings are in the layout.

    `known_classes` are those of a model or of the training pictures, and `task` is the model's or the one that the user
    asked for. `scoring` says that the pictures are to score or calibrate a model, so that their labels are read against
    its classes. Without `need_labels`, data in which no picture has a label is accepted.
    """
    source: Any = data.root if isinstance(data, Pictures) else data  # This is what messages call the data.
    reading = task.reading
    known_classes = reading.known_labels(known_classes, scoring)
    options = options_for_task(options, reading)
    layout = list_source(data, options, known_classes, reading)

    label_unlisted_pictures(layout, options)
    apply_implied_label(layout, reading, scoring, source)
    check_tables_are_usable(layout)
    layout.task = task_for_layout(layout, task)
    apply_meanings(layout, reading, options, known_classes, scoring, source)

    if not layout.splits and (need_labels or not layout.unlabelled):
        raise SightsmithError(explain_missing_labels(layout, source))
    check_layout(layout, options, known_classes, source)
    return layout


def options_for_task(options: DataOptions, reading: Reading) -> DataOptions:
    """Return the options with those that the task sets itself."""
    return replace(options, **reading.option_changes(labels_in_paths=bool(options.label_from)))


def list_source(data: OpenedData, options: DataOptions, known_classes: Collection[str], reading: Reading) -> Layout:
    """List one source, with its labels as the data spells them."""
    if isinstance(data, ListedPictures):
        _check_float_labels(data, reading)
    return read_source(data, options, known_classes)


def check_tables_are_usable(layout: Layout) -> None:
    """Refuse labels that were taken beside a table which could not be used, and which may have the true ones."""
    require(not (layout.splits and layout.unusable_table_message), layout.unusable_table_message)


def apply_meanings(
    layout: Layout, reading: Reading, options: DataOptions, known: Collection[str], scoring: bool, source: object
) -> None:
    """Turn the labels into the task's classes or numbers, and the videos into frames."""
    rename_classes(layout, reading, known, scoring, source)
    if options.videos:
        _replace_videos_with_frames(layout, options.max_pixels)
    parse_values(layout, reading, source)


def explain_missing_labels(layout: Layout, source: object) -> str:
    """Return the error message for a source in which no picture has a label."""
    return layout.no_train_message or f"{source} has no labelled picture; give a table or class folders."


def check_layout(layout: Layout, options: DataOptions, known_classes: Collection[str], source: object) -> None:
    """Refuse groups and labels that cannot be meant, and add warnings for doubtful ones and for idle flags."""
    _check_ignore_globs(layout, options)
    _check_group_pattern(layout, options)
    _check_groups_are_undivided(layout)
    _check_labels(layout, options, known_classes, source)


def find_splits(
    data: OpenedData, options: DataOptions = DataOptions(), labels: LabelEncoder | None = None
) -> dict[str, Pictures]:
    """Return the labelled pictures of each split, and print any warnings. Data without splits is all "train".

    If the pictures are for a model that has been trained, `labels` gives its classes and its task.
    """
    return _announced_layout(data, options, labels).splits


def find_scored_splits(data: OpenedData, options: DataOptions, labels: LabelEncoder) -> dict[str, Pictures]:
    """Return the splits to score or calibrate a model on, without the pictures that `review` chose for being hard."""
    layout = _announced_layout(data, options, labels)
    # Review's pictures join the training split, which is scored only if there is no other.
    tables = layout.tables if len(layout.splits) == 1 else []
    splits = dict(layout.splits)
    for name, pictures in layout.splits.items():
        if isinstance(pictures, ListedPictures):
            splits[name] = replace(pictures, examples=fair_sample(pictures.examples, tables))
    return splits


def _announced_layout(data: OpenedData, options: DataOptions, labels: LabelEncoder | None) -> Layout:
    """Read the layout of labelled data, and print any warnings."""
    if labels:
        layout = read_layout(data, options, labels.class_numbers, task=labels.task, scoring=True)
    else:
        layout = read_layout(data, options)
    check_table_flags(options, layout)
    layout.announce(notes=layout.from_table)
    return layout


def find_held_out(data: OpenedData, options: DataOptions, labels: LabelEncoder) -> Pictures:
    """Return the pictures to score a model on: the test split, or else the validation split, or else all."""
    splits = find_scored_splits(data, options, labels)
    name = next(name for name in ("test", "val", "train") if name in splits)
    if len(splits) > 1:
        say(f"Taking the {name} pictures of {data}.")
    return splits[name]


def list_all_pictures(data: OpenedData, options: DataOptions) -> list[Example]:
    """Return every picture of DATA, for a command that needs neither labels nor splits."""
    if isinstance(data, ListedPictures):
        return data.examples

    # With these options no label is looked for, so the readers set every picture aside as unlabelled.
    is_a_table = isinstance(data, InMemoryTable) or is_table(data)
    options = replace(options, label_from=_NO_LABEL_PATTERN, split_column="none" if is_a_table else None)
    layout = read_layout(data, options, need_labels=False)
    layout.warnings = []  # These are about labels, which are not needed here.

    examples = expand_videos(layout.unlabelled, layout, options.max_pixels)
    layout.announce(notes=False)
    return examples


def list_pictures_below(folder: Path, options: DataOptions) -> list[Example]:
    """Return every picture at any depth below a folder, such as that of --unlabelled."""
    require(folder.is_dir(), f"There is no folder {folder}; check the path given to --unlabelled.")
    examples = []
    tree = Tree(folder, options, depth=MAX_DEPTH)
    remove_masks(tree)
    for file in tree.root.all_files():
        _, _, file_name = file.relative_path.rpartition("/")
        if may_be_picture(file_name):
            examples.append(Example(name=nfc(file.relative_path), label="", source=file.path))
    require(examples, f"{folder} has no pictures; give --unlabelled a folder that holds some.")
    return examples


def check_table_flags(options: DataOptions, layout: Layout) -> None:
    """Refuse the flags for tables if no table was read, since they would do nothing."""
    if layout.from_table:
        return
    # With the value "none", these two flags only turn something off, which is allowed for any data.
    if options.group_column == "none":
        options = replace(options, group_column=None)
    if options.label_separator == "none":
        options = replace(options, label_separator=None)
    require(
        options == options.without_table_flags,
        "The data is no table, so the flags for columns and labels would do nothing; leave them out.",
    )


def _check_float_labels(pictures: ListedPictures, reading: Reading) -> None:
    """Have the task check the labels that a Python program gave as floating-point numbers. Most tasks refuse them."""
    for example in pictures.examples:
        if example.value is not None:
            reading.check_value(example.value, example)


def task_for_layout(layout: Layout, task: Task) -> Task:
    """Return the task as the data's labels settle it. Refuse several labels to a picture if it cannot take them."""
    multi_label_splits = [pictures for pictures in layout.splits.values() if pictures.multi_label]
    task = task_for_data(task, multi_label=bool(multi_label_splits)).with_labels(layout.labels())
    task = task.with_quantity(layout.label_header)
    for pictures in multi_label_splits:
        task.reading.check_multi_label_data(pictures.root)
    return task


def _replace_videos_with_frames(layout: Layout, max_pixels: int) -> None:
    """Replace each video in the layout's splits with its frames. A stream is left as it is."""
    for split, pictures in layout.splits.items():
        if isinstance(pictures, ListedPictures):
            layout.splits[split] = replace(pictures, examples=expand_videos(pictures.examples, layout, max_pixels))


def _listed_examples(layout: Layout) -> dict[str, list[Example]]:
    """Return the examples of each split that is not a stream."""
    return {split: pictures.as_listed().examples for split, pictures in layout.splits.items() if pictures.random_access}


def _check_ignore_globs(layout: Layout, options: DataOptions) -> None:
    """Add a warning for the globs of --ignore that matched nothing."""
    unmatched_globs = [glob for glob in options.ignore if glob not in layout.matched_globs]
    if unmatched_globs:
        layout.file_warnings.append(f"--ignore {short_list(unmatched_globs)} matches no file or folder.")


def _check_group_pattern(layout: Layout, options: DataOptions) -> None:
    """Refuse a --group-from that finds no group in any path, and add a warning if it finds none in some."""
    if not options.group_from:
        return
    examples = list(chain.from_iterable(_listed_examples(layout).values()))
    unmatched_paths = [example.name for example in examples if not example.group]
    if unmatched_paths:
        problem = f"--group-from finds no group in {len(unmatched_paths):,} paths, such as {unmatched_paths[0]}"
        require(len(unmatched_paths) < len(examples), f"{problem}; correct the pattern.")
        layout.warnings.append(f"{problem}, so each of those pictures counts as a group of its own.")


def _check_groups_are_undivided(layout: Layout) -> None:
    """Refuse data in which one of the user's groups has pictures in two splits."""
    split_by_group: dict[str, str] = {}
    for split, examples in _listed_examples(layout).items():
        for group in sorted({example.group for example in examples if example.group}):
            first_split = split_by_group.setdefault(group, split)
            require(
                first_split == split,
                f"The group '{group}' is in both {first_split} and {split} in {layout.splits[split].root}, which would "
                "flatter the score; put all of it in one split, or give the data without its splits.",
            )


def _check_labels(layout: Layout, options: DataOptions, known_classes: Collection[str], source: object) -> None:
    """Add warnings for labels that are nearly the same, and check that a table's classes are not measurements."""
    counts = Counter[str]()
    for pictures in layout.splits.values():
        counts += pictures.class_counts()
    layout.warnings += near_duplicate_label_warnings(counts, source)

    are_known_to_be_classes = known_classes or options.has_literal_labels or options.label_from
    if layout.from_table and not are_known_to_be_classes:
        column_is_named = bool(options.label_column)
        layout.warnings += check_for_measurements(counts, layout.label_header, column_is_named, source)
    elif not are_known_to_be_classes:
        layout.warnings += check_for_units(counts, source)
