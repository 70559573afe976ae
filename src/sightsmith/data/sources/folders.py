"""What a folder on disk means: its splits, its classes and their files."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from sightsmith.console import warn
from sightsmith.errors import SightsmithError, require, some
from sightsmith.files import PathLike

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}


def nfc(name: str) -> str:
    """macOS spells accents apart from their letters; other systems join them."""
    return unicodedata.normalize("NFC", name)


def entries(folder: Path) -> list[Path]:
    """A folder's content in sorted order, without what systems leave there unasked."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 (names sort much faster than paths)
    except OSError as error:
        raise SightsmithError(f"Cannot list {folder} ({error.strerror}); give a folder that you can read.") from None
    wanted = (name for name in names if not name.startswith(".") and name.lower() not in _CLUTTER)
    return [folder / name for name in sorted(wanted, key=nfc)]


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if entry.is_dir()]


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file at any depth. Links are followed, except back into a folder that leads here."""
    real = folder.resolve()
    if real in above:
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from files_under(entry, above | {real})
        else:
            yield entry


def input_files(path: PathLike) -> list[PathLike]:
    """A file as it is given, or every file in a folder."""
    return list(files_under(Path(path))) if Path(path).is_dir() else [path]


def split_folders(root: Path) -> dict[str, Path]:
    """The train, val and test folders in `root`; empty if its folders are classes."""
    folders = subfolders(root)
    named = [folder for folder in folders if folder.name.lower() in SPLITS]
    others = [folder for folder in folders if folder not in named]
    # "train" may be a class beside "bus" and "car"; then it holds pictures rather than classes.
    if not named or (others and not any(map(_holds_classes, named))):
        return {}
    splits: dict[str, Path] = {}
    for folder in named:
        twin = splits.setdefault(SPLITS[folder.name.lower()], folder)
        require(twin == folder, f"Both {twin} and {folder} name the same split; merge them, or rename one.")
    if others:
        require(
            len(splits) > 1 and "train" in splits,
            f"It is unclear whether {named[0]} is a split or a class beside {some(f.name for f in others)}; "
            "if a split, put the training classes in train/ and give that; if a class, rename it.",
        )
        warn(f"Ignoring folders beside the splits in {root}: {some(folder.name for folder in others)}.")
    return splits


def class_files(root: Path) -> list[tuple[Path, str]]:
    """Each file in a class folder of `root`, with its class."""
    found = []
    for folder in subfolders(root):
        files = [(file, nfc(folder.name)) for file in files_under(folder, frozenset({root.resolve()}))]
        if not files:
            warn(f"The folder {folder} is empty, so it is left out.")
        found += files
    if found and (loose := [entry.name for entry in entries(root) if not entry.is_dir()]):
        warn(f"Ignoring files in {root} that are in no class folder: {some(loose)}.")
    return found


def _holds_classes(folder: Path) -> bool:
    content = entries(folder)
    folders = sum(entry.is_dir() for entry in content)
    return folders > 0 and folders >= len(content) - folders
