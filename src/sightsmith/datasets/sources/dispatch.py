"""Choosing the reader for each kind of source.

To add a kind of source, write a reader that returns a `Layout`, and give it a branch in `read_source`. A reader only
lists pictures, with their labels as the data spells them, and decodes nothing. If it yields one `Example` for each
picture, `collecting.collect_splits` makes the splits and applies the flags that work on paths. A new type of Python
object needs a branch in `datasets.opening.open_data` too.
"""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from sightsmith.datasets.layout import Layout
from sightsmith.datasets.opening import OpenedData, expand_braces
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.collecting import collect_splits
from sightsmith.datasets.sources.dataframes import InMemoryTable
from sightsmith.datasets.sources.folders.class_folders import pattern_labelled_examples
from sightsmith.datasets.sources.folders.masks import remove_masks
from sightsmith.datasets.sources.folders.reading import read_folder
from sightsmith.datasets.sources.folders.tree import Folder, Tree
from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, extension
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.datasets.sources.shards.reading import is_packed_file, read_packed_files
from sightsmith.datasets.sources.tables.parsing import is_table
from sightsmith.datasets.sources.tables.reading import read_in_memory_table, read_table
from sightsmith.support.errors import require
from sightsmith.support.ownership import is_run

_MAX_STRAY_PICTURES = 3  # A folder of shards or Parquet files may also hold this many picture files.


def read_source(data: OpenedData, options: DataOptions, known_classes: Collection[str]) -> Layout:
    """List the pictures of DATA with the reader for its kind of source.

    `known_classes` are those of a model or of the training pictures. They help a reader to recognise the labels.
    """
    if isinstance(data, ListedPictures):
        return _read_in_memory_pictures(data, options, known_classes)
    if isinstance(data, InMemoryTable):
        return read_in_memory_table(data, options, known_classes)
    if is_table(data):
        return read_table(data, options, known_classes)
    if data.is_dir() or extension(data.name) == "zip":
        return _read_tree(Tree(data, options), options, known_classes)

    # What remains is a shard, a Parquet file, or a brace pattern of those. Their reader refuses any other file.
    files = expand_braces(data)
    root = Path(os.path.commonpath([file.parent for file in files]))
    return read_packed_files(files, root, options, Layout(), known_classes)


def _read_in_memory_pictures(pictures: ListedPictures, options: DataOptions, known_classes: Collection[str]) -> Layout:
    """Read the pictures and labels that a Python program has given. They have no splits, so all are "train"."""
    layout = Layout()
    options = replace(options, multi_label=pictures.multi_label)
    examples = ((example, None) for example in pictures.examples)
    layout.splits = collect_splits(examples, pictures.root, options, layout, known_classes)
    return layout


def _read_tree(tree: Tree, options: DataOptions, known_classes: Collection[str]) -> Layout:
    """Read a folder or a zip archive with the reader that suits what it holds."""
    root = tree.root
    _refuse_run_folder(root)

    packed_files = [folder.path / name for folder in root.walk() for name in folder.files if is_packed_file(name)]
    if packed_files:
        is_in_archive = bool(tree.deferred_files)
        # Where there are picture files too, a tar file is only the download that they were unpacked from.
        if not is_in_archive and not _has_loose_pictures(root, packed_files):
            return read_packed_files(packed_files, root.path, options, tree.layout, known_classes)
        require(root.picture_count, f"{root.path} holds shards or Parquet files; unpack it, and give the folder.")

    had_masks = remove_masks(tree)
    has_table_flags = replace(options, multi_label=False) != options.without_table_flags
    if options.label_from is None or has_table_flags:
        return read_folder(tree, options, known_classes, had_masks)

    examples = pattern_labelled_examples(tree, options.label_from)
    tree.layout.splits = collect_splits(examples, root.path, options, tree.layout, known_classes)
    return tree.layout


def _refuse_run_folder(root: Folder) -> None:
    """Refuse a run's folder that holds no pictures.

    Its held_out.csv would otherwise pass for a table of labels, though that lists only some of the run's pictures.
    """
    if is_run(root.path):
        has_pictures = any(extension(name) in PICTURE_EXTENSIONS for folder in root.walk() for name in folder.files)
        require(has_pictures, f"{root.path} is a run, not data; give the folder of the pictures.")


def _has_loose_pictures(root: Folder, packed_files: list[Path]) -> bool:
    """Return whether a folder holds more than a few picture files besides its shards or Parquet files."""
    packed_folders = {file.parent for file in packed_files}
    count = 0
    for folder in root.walk():
        if folder.path in packed_folders:
            # A file with an unknown extension may be a picture elsewhere, but beside a shard it is an index.
            count += sum(extension(name) in PICTURE_EXTENSIONS for name in folder.pictures)
        else:
            count += len(folder.pictures)
    return count > _MAX_STRAY_PICTURES
