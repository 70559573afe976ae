"""Changing several files of a folder wholly or not at all.

No file system replaces several files in one operation, so an update has three steps:

1. `partial_folder` gives a hidden folder to write the new files in. A failure here leaves the old files as they were.
2. `commit` renames that folder to `.incoming`. This one rename is the moment at which the update takes effect, because
   readers go through `files.newest_version`, which looks there first.
3. `move_into_place` moves the files from `.incoming` over the old ones, one at a time. If the process is killed during
   this step, a later command can move the rest.

Another program may hold a file, and so stop step 2 or 3. The new files can then wait for a later command, too.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sightsmith.support.errors import FileInUse
from sightsmith.support.files import INCOMING_FOLDER, PARTIAL_SUFFIX, make_folder, write_failure
from sightsmith.support.held_files import remove_file, replace_file
from sightsmith.support.interrupts import uninterrupted

_KEPT_MARK = f".kept{PARTIAL_SUFFIX}"  # an empty file, which says that a partial folder is complete and is to stay
_MAX_INNER_LENGTH = 80  # the most characters that the hidden folders and a file's name add to a folder's path


@contextmanager
def partial_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder inside `folder` for the new files. Unless it is committed or kept, it is removed again."""
    partial = folder / PARTIAL_SUFFIX
    try:
        shutil.rmtree(partial, ignore_errors=True)  # A process that was killed may have left one behind.
        make_folder(partial)
        yield partial
    finally:
        if not kept_folder(folder):
            shutil.rmtree(partial, ignore_errors=True)


def keep(partial: Path) -> None:
    """Mark a partial folder as complete, so that it stays for a later command to commit."""
    (partial / _KEPT_MARK).touch()


def kept_folder(folder: Path) -> Path | None:
    """Return the complete partial folder that an earlier command has kept in `folder`, if there is one."""
    partial = folder / PARTIAL_SUFFIX
    return partial if (partial / _KEPT_MARK).exists() else None


def check_path_length(folder: Path) -> None:
    """Refuse a folder whose path leaves no room for an update, before hours go into the files for one."""
    probe = folder / f".{PARTIAL_SUFFIX:_>{_MAX_INNER_LENGTH}}"
    try:
        probe.touch()
        remove_file(probe)
    except OSError as error:
        raise write_failure(folder, error) from error


def commit(finished: Path, folder: Path, move_files: Callable[[], None]) -> None:
    """Make `finished` the incoming folder of `folder`, and then call `move_files`. Ctrl-C waits until both are done.

    `move_files` chooses the order in which the files arrive, and passes them to `move_into_place`.
    """
    with uninterrupted():
        try:
            replace_file(finished, folder / INCOMING_FOLDER)
            _move_or_explain(folder, move_files)
        except OSError as error:
            raise write_failure(folder, error) from error


def _move_or_explain(folder: Path, move_files: Callable[[], None]) -> None:
    """Call `move_files`. If a file is held, add to the error that the update has taken effect all the same."""
    try:
        move_files()
    except FileInUse as error:
        waiting = f"The new model is saved, and the rest of its files wait in {folder / INCOMING_FOLDER}."
        raise FileInUse(f"{error} {waiting}") from error


def move_into_place(folder: Path, names: Sequence[str | Path]) -> None:
    """Move files from the incoming folder to `folder`, in order, and remove the incoming folder if that empties it.

    `names` are the files' paths within the incoming folder, which may go through subfolders.
    """
    incoming = folder / INCOMING_FOLDER
    for name in names:
        destination = folder / name
        make_folder(destination.parent)
        replace_file(incoming / name, destination)

    for name in names:
        _remove_empty_parents(incoming / name, incoming)
    remove_if_empty(incoming)


def remove_files(files: Iterable[Path], root: Path) -> None:
    """Remove files, and any folder below `root` that this leaves empty."""
    for file in files:
        remove_file(file)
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
