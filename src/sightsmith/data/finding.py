"""From the DATA that a user names to sets of pictures."""

from pathlib import Path

from sightsmith.console import say, warn
from sightsmith.data.folders import class_files, nfc, split_folders
from sightsmith.data.pictures import FilePictures, Pictures
from sightsmith.data.reader import Example
from sightsmith.data.shards import ShardPictures, shard_files
from sightsmith.data.sheets import is_table
from sightsmith.data.tables import Columns, read_table
from sightsmith.errors import require


def find_splits(data: Path, columns: Columns = Columns()) -> dict[str, Pictures]:
    """By split name; data without splits is all "train"."""
    if is_table(data):
        return {name: FilePictures(data, examples) for name, examples in read_table(data, columns).items()}
    splits = {}
    for name, folder in _folders(data).items():
        pictures = _pictures(folder)
        if name == "test" and not pictures:
            warn(f"{folder} has no class folders, so it is not scored.")
        else:
            splits[name] = _not_empty(pictures)
    return splits


def find_held_out(
    data: Path, columns: Columns = Columns(), preference: tuple[str, ...] = ("test", "val", "train")
) -> Pictures:
    """The pictures to score: all of `data`, or if it has splits, the first that is preferred and labelled."""
    if is_table(data):
        splits = find_splits(data, columns)
        name = next(name for name in preference if name in splits)
        if len(splits) > 1:
            say(f"Taking the {name} rows of {data}.")
        return splits[name]
    folders = _folders(data)
    for folder in (folders[name] for name in preference if name in folders):
        if pictures := _pictures(folder):
            if folder != data:
                say(f"Taking {folder} from the splits in {data}.")
            return pictures
    return _not_empty(FilePictures(data, []))


def check_columns(columns: Columns, *data: Path) -> None:
    require(
        columns == Columns() or any(map(is_table, data)),
        f"{data[0]} is no table, so the flags for columns and labels would do nothing; leave them out.",
    )


def check_outside(out: Path, *data: Path, flag: str = "--out") -> None:
    for folder in data:
        require(
            not out.resolve().is_relative_to(folder.resolve()),
            f"{out} is inside the data folder {folder}, which is never written to; put {flag} outside it.",
        )


def _folders(data: Path) -> dict[str, Path]:
    require(data.exists(), f"There is no folder or table {data}; check the path.")
    require(
        data.is_dir() or shard_files(data),
        f"{data} is no folder, shard or table (.csv, .tsv, .xlsx); give one of those.",
    )
    return (data.is_dir() and split_folders(data)) or {"train": data}


def _pictures(folder: Path) -> Pictures:
    # An archive left beside the folders that were unpacked from it is not the data.
    files = class_files(folder) if folder.is_dir() else []
    if not files and shard_files(folder):
        return ShardPictures.at(folder)
    depth = len(folder.parts)
    return FilePictures(folder, [Example(nfc("/".join(f.parts[depth:])), label, str(f)) for f, label in files])


def _not_empty(pictures: Pictures) -> Pictures:
    require(
        pictures,
        f"{pictures.root} has no class folders with files; put each class's pictures in its own folder.",
    )
    return pictures
