"""Reading a folder or a zip archive of pictures, whose labels come from class folders, from tables in it, or both.

Each split takes its labels from the tables that `FolderTables` chooses for it, and otherwise from its class folders.
Pictures that get a label from neither are counted as unlabelled.
"""

import os
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions, capture_from_path
from sightsmith.datasets.sources.folders.class_folders import (
    SplitFolders,
    class_folder_examples,
    find_splits_and_classes,
    warn_about_class_folders,
)
from sightsmith.datasets.sources.folders.detection import detection_advice, find_detection_layout
from sightsmith.datasets.sources.folders.folder_tables import FolderTables, has_real_classes
from sightsmith.datasets.sources.folders.tree import Folder, Tree
from sightsmith.datasets.sources.folders.unusable_tables import are_numbered_series
from sightsmith.datasets.sources.label_values import interpret_labels
from sightsmith.datasets.sources.names import OTHER_SPREADSHEET_EXTENSIONS, extension, may_be_picture, nfc, split_of
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.datasets.sources.tables.entries import add_entries
from sightsmith.datasets.sources.tables.errors import UnclearLabelColumn
from sightsmith.images import unsupported_formats
from sightsmith.support.errors import SightsmithError, short_list
from sightsmith.support.formatting import shell_word

# The --label-from pattern that is suggested for names such as cat.12.jpg. It takes what stands before the number.
_NAME_BEFORE_NUMBER = r"([^/\d]+?)[-_. ]*\(?\d[^/]*$"
_MIN_PICTURES_PER_CLASS = 3  # on average, for that pattern to be suggested


def read_folder(tree: Tree, options: DataOptions, known_classes: Collection[str], had_masks: bool) -> Layout:
    """Fill in and return the tree's layout. `had_masks` says that segmentation masks have been taken from the tree."""
    layout = tree.layout
    detection_format, annotation_files = find_detection_layout(tree)
    layout.detection_format = detection_format
    if detection_format:
        parts = _parts_without_classes(tree)
    else:
        parts = find_splits_and_classes(tree.root, known_classes, layout, options.labels_are_measurements)

    tables = FolderTables(tree, parts, options)
    tables.read(known_classes or _training_folder_names(parts), skipped_files=annotation_files)
    if not detection_format:
        tables.report_unusable()
    folder_names = (folder.name for part in parts.values() for folder in part.class_folders)
    class_by_folder = interpret_labels(folder_names, known_classes, detect_missing=False)
    if tables.entries:
        layout.from_table = True
        expected_classes = known_classes or set(class_by_folder.values())
        add_entries(layout, tables.entries, tree.root.path, tree, options, expected_classes)

    used_files = tables.used_files()
    for split, part in parts.items():
        if part.class_folders and split not in layout.splits and split not in tables.overridden_splits:
            _add_class_folders(tree, split, part, options, class_by_folder, tables.group_by_file)
            used_files |= {file for folder in part.class_folders for file, _ in folder.all_files()}
    _record_unused_files(tree, used_files)

    if "train" not in layout.splits:
        if not detection_format and had_masks and not tables.errors:
            detection_format = "pictures and masks"
        layout.no_train_message = _explain_missing_training_set(tree, parts.get("train"), tables, detection_format)
    _report_missing_held_out_splits(layout, parts, tables)
    return layout


def _parts_without_classes(tree: Tree) -> dict[str, SplitFolders]:
    """Return the splits of data that is laid out for detection, whose folders are never classes."""
    try:
        parts = find_splits_and_classes(tree.root, (), Layout())
    except SightsmithError:
        parts = {"train": SplitFolders(tree.root, tree.root)}
    return {split: replace(part, class_folders=[]) for split, part in parts.items()}


def _training_folder_names(parts: dict[str, SplitFolders]) -> set[str]:
    """Return the names of the training set's class folders, by which a table's label column can be recognised."""
    if (
        "train" not in parts
        or not has_real_classes(parts["train"])
        or are_numbered_series(parts["train"].class_folders)
    ):
        return set()
    return {folder.name for folder in parts["train"].class_folders}


def _add_class_folders(
    tree: Tree,
    split: str,
    part: SplitFolders,
    options: DataOptions,
    class_by_folder: dict[str, str],
    group_by_file: dict[str, str],
) -> None:
    """Add a split to the tree's layout, with the pictures in its class folders."""
    examples = []
    for example, relative_path in class_folder_examples(part, tree, class_by_folder):
        if group_by_file:
            example = replace(example, subject=group_by_file.get(str(example), ""))
        if options.group_from:
            example = replace(example, group=options.group_of(relative_path, ""))
        examples.append(example)

    layout = tree.layout
    layout.splits[split] = ListedPictures(part.inner_folder.path, examples)
    is_split_folder = part.top_folder.relative_path and split_of(part.top_folder.name)
    as_split = f" as {split}" if is_split_folder else ""
    layout.notes.append(f"Reading the class folders in {part.inner_folder.path}{as_split}.")
    warn_about_class_folders(part, layout)


def _record_unused_files(tree: Tree, used_files: set[str]) -> None:
    """Count the pictures that got no label as unlabelled, and record every other unused file as left out."""
    layout = tree.layout
    left_out_prefixes = tuple(
        f"{folder.path}{os.sep}"
        for folder in tree.root.walk()
        if folder.picture_count and str(folder.path) in layout.left_out
    )
    for file, relative_path in tree.root.all_files():
        if file in used_files or file in layout.left_out or file.startswith(left_out_prefixes):
            continue
        name = relative_path.rpartition("/")[2]
        if may_be_picture(name):
            layout.unlabelled.append(Example(nfc(relative_path), "", tree.source(file)))
        elif extension(name) in OTHER_SPREADSHEET_EXTENSIONS:
            layout.leave_out([file], "it is a spreadsheet of a format that is not read")
            if not layout.from_table:
                layout.warnings.append(f"{file} is not read; if it has the labels, save it as CSV or xlsx instead.")
        else:
            layout.leave_out([file], "it is neither a picture nor a table of labels")


def _report_missing_held_out_splits(layout: Layout, parts: dict[str, SplitFolders], tables: FolderTables) -> None:
    """Say why a validation or test split, for which there is a table or a folder, has no labelled pictures."""
    for split, error in tables.errors.items():
        if split != "train" and split not in layout.splits:
            layout.warnings.append(str(error))
    for split, part in parts.items():
        if split != "train" and split not in layout.splits:
            layout.notes.append(f"{part.top_folder.path} has no class folders or labels, so it is not scored.")


def _explain_missing_training_set(
    tree: Tree, part: SplitFolders | None, tables: FolderTables, detection_format: str
) -> str:
    """Return the message for data in which no training picture has a label."""
    # A table that lacks only the choice of its label column is nearer to working than the advice about detection.
    needs_label_column = any(isinstance(error, UnclearLabelColumn) for error in tables.errors.values())
    if detection_format and not needs_label_column:
        return detection_advice(tree.root.path, detection_format)
    if "train" in tables.errors:
        return str(tables.errors["train"])
    if part is None:
        return f"{tree.root.path} has no train/ folder or rows; add them, or give the folder of the classes."

    picture_names = [name for folder in part.top_folder.walk() for name in folder.pictures]
    if not picture_names:
        return _explain_missing_pictures(part.top_folder)
    return (
        f"{part.top_folder.path} has no class folders and no table of labels; "
        f"put each class's pictures in its own folder, or if the class is in a name such as {picture_names[0]}, "
        f"{_suggest_label_from(picture_names)}. If they are all good ones, --normal good learns from them alone."
    )


def _explain_missing_pictures(top: Folder) -> str:
    """Return the message for a folder without pictures. It names the commonest unsupported format there, if any."""
    formats = [unsupported_formats.find_by_name(name) for folder in top.walk() for name in folder.files]
    format_counts = Counter(filter(None, formats))
    if not format_counts:
        return f"{top.path} has no class folders with files; put each class's pictures in its own folder."
    [(description, count)] = format_counts.most_common(1)
    return f"{top.path} has no pictures, but {count:,} files of which each is {description}."


def _suggest_label_from(picture_names: list[str]) -> str:
    """Return the advice to use --label-from, with a ready pattern if one finds plausible classes in these names."""
    labels = {capture_from_path(_NAME_BEFORE_NUMBER, name) for name in picture_names}
    if "" not in labels and 2 <= len(labels) <= len(picture_names) / _MIN_PICTURES_PER_CLASS:
        return f"add --label-from {shell_word(_NAME_BEFORE_NUMBER)}, which finds {short_list(sorted(labels))}"
    return "give --label-from a regular expression whose parentheses match it"
