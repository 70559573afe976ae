"""Noticing that a file or a folder has changed, without reading it."""

import os
from pathlib import Path
from typing import NamedTuple


class FileStamp(NamedTuple):
    """The facts about a file that change when it is edited or replaced."""

    size: int
    modified_ns: int
    inode: int


def read_stamp(path: Path | str) -> FileStamp | None:
    """Return a file's or a folder's stamp, or None if nothing is at that path."""
    try:
        status = os.stat(path)  # noqa: PTH116 (Path would double the time)
    except (OSError, ValueError):
        return None
    return FileStamp(status.st_size, status.st_mtime_ns, status.st_ino)
