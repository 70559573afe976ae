"""From the DATA that a user names to sets of pictures."""

from pathlib import Path

from sightsmith.console import say, warn
from sightsmith.data.folders import class_files, nfc, split_folders
from sightsmith.data.pictures import FilePictures, Pictures
from sightsmith.data.reader import Example
from sightsmith.data.shards import ShardPictures, shard_files
from sightsmith.errors import require


def find_splits(data: Path) -> dict[str, Pictures]:
    """By split name; data without splits is all "train"."""
    splits = {}
    for name, folder in _folders(data).items():
        pictures = _pictures(folder)
        if name == "test" and not pictures:
            warn(f"{folder} has no class folders, so it is not scored.")
        else:
            splits[name] = _not_empty(pictures)
    return splits


def find_held_out(data: Path, preference: tuple[str, ...] = ("test", "val", "train")) -> Pictures:
    """The pictures to score: all of `data`, or if it has splits, the first that is preferred and labelled."""
    folders = _folders(data)
    for folder in (folders[name] for name in preference if name in folders):
        if pictures := _pictures(folder):
            if folder != data:
                say(f"Taking {folder} from the splits in {data}.")
            return pictures
    return _not_empty(FilePictures(data, []))


def check_outside(out: Path, *data: Path) -> None:
    for folder in data:
        require(
            not out.resolve().is_relative_to(folder.resolve()),
            f"{out} is inside the data folder {folder}, which is never written to; give an --out outside it.",
        )


def _folders(data: Path) -> dict[str, Path]:
    require(data.exists(), f"There is no folder {data}; check the path.")
    require(data.is_dir() or shard_files(data), f"{data} is a file; give a folder with one folder for each class.")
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
