"""Renaming and removing files that another program may hold open.

Windows, and a Windows share on any system, refuses both while a file is open. A virus scanner or a backup holds a new
file for a moment, and a spreadsheet holds one until it is closed. So a refusal is tried again for a few seconds, and
then raised as `FileInUse`.
"""

import errno
import os
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from sightsmith.support.errors import FileInUse

PATIENCE_SECONDS = 5.0
_PAUSE_SECONDS = 0.1
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EBUSY)


def replace_file(source: Path, target: Path) -> None:
    """Rename a file or folder over `target`, unless the program that holds `target` saves it during the wait."""
    original_stamp = _stamp(target)

    def replace() -> None:
        if _stamp(target) != original_stamp:
            raise FileInUse(f"Another program has just changed {target}, so it is left as it is; try again.")
        source.replace(target)

    # A folder cannot be renamed while any file in it is open.
    _retry(replace, source if source.is_dir() else target)


def remove_file(file: Path) -> None:
    """Remove a file, if it exists."""
    _retry(partial(file.unlink, missing_ok=True), file)


def wait_until_free(files: Iterable[Path]) -> None:
    """Wait until no program holds any of these files, so that an update of several does not stop half-way."""
    for file in files:
        if file.is_file():
            _retry(partial(file.rename, file), file)  # This changes nothing, but is refused like any other rename.


def wait_until_readable(file: Path) -> None:
    """Wait until a file can be opened. If it is the file's permissions that forbid that, return at once."""
    if os.access(file, os.R_OK):
        _retry(lambda: file.open("rb").close(), file)


def _retry(action: Callable[[], object], path: Path) -> None:
    """Do something to a path, again and again for as long as the system refuses and patience lasts."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            action()
            return
        except OSError as error:
            if error.errno not in _REFUSALS:
                raise
            if time.monotonic() >= deadline:
                raise _in_use(path) from error
        time.sleep(_PAUSE_SECONDS)


def _in_use(path: Path) -> FileInUse:
    """Return the error for a file that stays held, or for a folder in which one does."""
    subject = f"A file in {path}" if path.is_dir() else str(path)
    return FileInUse(
        f"{subject} is open in another program, such as a spreadsheet or a virus scanner, or is read-only; "
        "close it or allow writing, then try again."
    )


def _stamp(path: Path) -> tuple[int, int] | None:
    """Return a file's size and the time of its last change, or None if there is no such file."""
    if not path.is_file():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns
