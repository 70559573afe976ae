"""Reading a data set that is packed into WebDataset shards or into Parquet files.

Each file belongs to the split that its path names, as in val/0001.tar or train-00000.parquet. Shards stay a stream
where they can, since they may be too many to list. The rows of Parquet files are always listed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.collecting import ExampleWithSplit, collect_splits
from sightsmith.datasets.sources.names import extension, is_shard, split_of, topic_words
from sightsmith.datasets.sources.shards.parquet import read_parquet_examples
from sightsmith.datasets.sources.shards.tars import read_shard_samples
from sightsmith.datasets.sources.shards.webdataset import ShardPictures
from sightsmith.support.errors import require, short_list


def is_packed_file(name: str) -> bool:
    """Return whether a file's name is that of a shard or of a Parquet file."""
    return is_shard(name) or extension(name) == "parquet"


def read_packed_files(
    files: list[Path], root: Path, options: DataOptions, layout: Layout, known_classes: Collection[str]
) -> Layout:
    """Fill in and return a layout with the pictures of some shards or Parquet files, which all lie below `root`."""
    _check_one_format(files, root)
    files_by_split = _assign_splits(files, root)
    for split, split_files in files_by_split.items():
        _check_one_data_set(split_files, root)
        layout.notes.append(f"Reading {short_list((file.name for file in split_files), 2)} as {split}.")

    examples: list[ExampleWithSplit] = []
    for split, split_files in files_by_split.items():
        if not is_shard(split_files[0].name):
            layout.from_table = True
            examples += _list_parquet_rows(split_files, split, root, options, layout)
        elif options.label_from or options.group_from:
            # These flags need the name of every sample, so the shards are listed.
            examples += _list_shard_samples(split_files, split, root, options, layout)
        elif stream := ShardPictures.from_files(split_files, root, options, layout):
            layout.splits[split] = stream

    if examples:
        for split, pictures in collect_splits(examples, root, options, layout, known_classes).items():
            # A split that only a Parquet column names has no files of its own.
            first_file = files_by_split.get(split, files)[0]
            layout.splits[split] = replace(pictures.as_listed(), root=first_file)

    if not layout.no_train_message:
        layout.no_train_message = (
            f"No training picture in {root} has a label. A sample of a shard needs a .cls member, and a Parquet file a "
            "--label-column; if an archive holds class folders, unpack it, or add --label-from."
        )
    return layout


def _check_one_format(files: list[Path], root: Path) -> None:
    """Refuse files that are neither all shards nor all Parquet files."""
    require(
        all(is_packed_file(file.name) for file in files),
        f"{files[0]} is not a folder, table, zip, shard or Parquet file; give one of those.",
    )
    shard_count = sum(is_shard(file.name) for file in files)
    require(
        shard_count in (0, len(files)), f"{root} holds both shards and Parquet files; leave one kind out with --ignore."
    )


def _assign_splits(files: list[Path], root: Path) -> dict[str, list[Path]]:
    """Return the files of each split. Those that name no split are "train", unless other files are named so."""
    files_by_split = defaultdict[str, list[Path]](list)
    for file in files:
        files_by_split[_split_in_path(file.relative_to(root))].append(file)

    # A user who gives only test.parquet, say, has given data without splits.
    if len(files_by_split) == 1 and files[0].parent == root:
        return {"train": files}

    if files_without_split := files_by_split.pop("", None):
        require(
            "train" not in files_by_split,
            f"{short_list(files_without_split, 3)} names no split, unlike the other files; rename it, "
            "or leave it out with --ignore.",
        )
        files_by_split["train"] = files_without_split
    return files_by_split


def _split_in_path(relative_path: Path) -> str:
    """Return the first split that a path names, in a folder or in the file's own name, or "" if it names none."""
    for name in relative_path.parts:
        if split := split_of(name):
            return split
    return ""


def _check_one_data_set(files: list[Path], root: Path) -> None:
    """Refuse the files of a split if the names of their folders suggest that they are of different data sets."""
    folders = sorted({file.parent for file in files})
    require(
        len({topic_words(folder.name) for folder in folders}) == 1,
        f"{root} holds several data sets ({short_list(folders, 3)}); give the folder of one.",
    )


def _list_parquet_rows(
    files: list[Path], split: str, root: Path, options: DataOptions, layout: Layout
) -> Iterator[ExampleWithSplit]:
    """Yield an example for each row in the Parquet files of one split.

    A split column is obeyed only in the "train" files, which include any that name no split.
    """
    for file in files:
        name = file.relative_to(root).as_posix()
        for example, row_split in read_parquet_examples(file, name, options, layout):
            if split == "train" and row_split:
                yield example, row_split
            else:
                yield example, split


def _list_shard_samples(
    files: list[Path], split: str, root: Path, options: DataOptions, layout: Layout
) -> Iterator[ExampleWithSplit]:
    """Yield an example for each sample in the shards of one split. Its picture is loaded only when it is needed."""
    class_names = ShardPictures.read_class_names(files[0].parent, root)
    for file in files:
        for example in read_shard_samples(file, class_names, options, deferred=True, layout=layout):
            yield example, split
