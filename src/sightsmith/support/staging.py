"""Changing several files of a folder wholly or not at all.

No file system replaces several files in one operation, so an update has three steps:

1. `partial_folder` gives a hidden folder to write the new files in. A failure here leaves the old files as they were.
2. `commit` renames that folder to `.incoming`. This one rename is the moment at which the update takes effect, because
   readers go through `files.newest_version`, which looks there first.
3. `move_into_place` moves the files from `.incoming` over the old ones, one at a time. If the process is killed during
   this step, a later command can move the rest.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sightsmith.support.files import INCOMING_FOLDER, PARTIAL_SUFFIX, make_folder, write_failure
from sightsmith.support.interrupts import uninterrupted


@contextmanager
def partial_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder inside `folder` for the new files. Unless the block commits it, it is removed again."""
    partial = folder / PARTIAL_SUFFIX
    try:
        shutil.rmtree(partial, ignore_errors=True)  # A process that was killed may have left one behind.
        make_folder(partial)
        yield partial
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def commit(finished: Path, folder: Path, move_files: Callable[[], None]) -> None:
    """Make `finished` the incoming folder of `folder`, and then call `move_files`. Ctrl-C waits until both are done.

    `move_files` chooses the order in which the files arrive, and passes them to `move_into_place`.
    """
    with uninterrupted():
        try:
            finished.replace(folder / INCOMING_FOLDER)
            move_files()
        except OSError as error:
            raise write_failure(folder, error) from error


def move_into_place(folder: Path, names: Sequence[str | Path]) -> None:
    """Move files from the incoming folder to `folder`, in order, and remove the incoming folder if that empties it.

    `names` are the files' paths within the incoming folder, which may go through subfolders.
    """
    incoming = folder / INCOMING_FOLDER
    for name in names:
        destination = folder / name
        make_folder(destination.parent)
        (incoming / name).replace(destination)

    for name in names:
        _remove_empty_parents(incoming / name, incoming)
    remove_if_empty(incoming)


def remove_files(files: Iterable[Path], root: Path) -> None:
    """Remove files, and any folder below `root` that this leaves empty."""
    for file in files:
        file.unlink(missing_ok=True)
        _remove_empty_parents(file, root)


def is_empty_folder(folder: Path) -> bool:
    """Return whether a folder exists and holds nothing but what killed writes have left behind."""
    # The pattern fits `PARTIAL_SUFFIX`, and also the shorter ".partial" that earlier releases used.
    return folder.is_dir() and all(path.match(".*partial") for path in folder.iterdir())


def remove_if_empty(folder: Path) -> None:
    """Remove a folder if it is empty in the sense of `is_empty_folder`."""
    if is_empty_folder(folder):
        shutil.rmtree(folder, ignore_errors=True)


def _remove_empty_parents(file: Path, root: Path) -> None:
    """Remove the empty folders between a file's place and `root`, the innermost first. `root` itself stays."""
    for parent in file.relative_to(root).parents[:-1]:
        remove_if_empty(root / parent)
