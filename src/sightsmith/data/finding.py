"""From the DATA that a user names to sets of pictures."""

import os
from pathlib import Path

from sightsmith.console import say, warn
from sightsmith.data.reader import Example
from sightsmith.data.sources.base import Pictures
from sightsmith.data.sources.folders import class_files, nfc, split_folders
from sightsmith.data.sources.listed import ListedPictures
from sightsmith.data.sources.memory import InMemory, from_memory
from sightsmith.data.sources.shards import ShardPictures, shard_files
from sightsmith.data.sources.sheets import is_table
from sightsmith.data.sources.tables import Columns, read_table
from sightsmith.errors import require
from sightsmith.files import PathLike

Data = PathLike | InMemory  # as a caller gives it
Opened = Path | ListedPictures


def open_data(data: Data) -> Opened:
    """A path that exists, or the pictures of data in memory."""
    if isinstance(data, ListedPictures):
        return data
    if not isinstance(data, str | os.PathLike):
        return from_memory(data)
    path = Path(data).expanduser()
    require(path.exists(), f"There is no folder or table {path}; check the path.")
    return path


def find_splits(data: Opened, columns: Columns = Columns()) -> dict[str, Pictures]:
    """The pictures by split name. Data without splits is all "train"."""
    if isinstance(data, Pictures):
        return {"train": data}
    if is_table(data):
        return dict(read_table(data, columns))
    splits = {}
    for name, folder in _folders(data).items():
        pictures = _pictures(folder)
        if name == "test" and not pictures:
            warn(f"{folder} has no class folders, so it is not scored.")
        else:
            splits[name] = _not_empty(pictures)
    return splits


def find_held_out(
    data: Opened, columns: Columns = Columns(), preference: tuple[str, ...] = ("test", "val", "train")
) -> Pictures:
    """The pictures to score: all of `data`, or if it has splits, the first that is preferred and labelled."""
    if isinstance(data, Pictures) or is_table(data):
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
    return _not_empty(ListedPictures(data, []))


def check_columns(columns: Columns, *data: Opened) -> None:
    require(
        columns == Columns() or any(isinstance(one, Path) and is_table(one) for one in data),
        "The data is no table, so the flags for columns and labels would do nothing; leave them out.",
    )


def check_outside(out: Path, *data: Opened | None, flag: str = "--out") -> None:
    for folder in (one for one in data if isinstance(one, Path)):
        require(
            not out.resolve().is_relative_to(folder.resolve()),
            f"{out} is inside the data folder {folder}, which is never written to; put {flag} outside it.",
        )


def _folders(data: Path) -> dict[str, Path]:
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
    return ListedPictures(folder, [Example(nfc("/".join(f.parts[depth:])), label, str(f)) for f, label in files])


def _not_empty(pictures: Pictures) -> Pictures:
    require(
        pictures,
        f"{pictures.root} has no class folders with files; put each class's pictures in its own folder.",
    )
    return pictures
