"""Random access to pictures in files that can only be read from start to end: Parquet, compressed tar and video.

When one of a file's pictures is first needed, all of them are appended to the spool, and their positions in it are
noted. The spool is one temporary file, which is deleted when the process ends.
"""

import os
import tempfile
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple

from sightsmith.images.decoding import Deferred
from sightsmith.support.errors import SightsmithError, UnreadablePicture

# A function that takes a file and a column's name, and yields a number and the bytes for each picture in the file.
# Only Parquet files have columns, so the functions for other files ignore the name.
ExtractPictures = Callable[[Path, str], Iterable[tuple[int, bytes]]]


class ByteRange(NamedTuple):
    """The position of one picture in the spool."""

    offset: int
    length: int


@dataclass
class SpoolIndex:
    """The positions in the spool of one file's pictures."""

    ranges: dict[int, ByteRange] = field(default_factory=dict)  # by the picture's number
    error: str | None = None  # why the file could not be read to its end


_indexes: dict[tuple[object, ...], SpoolIndex] = {}  # one for each file that has been copied
_spool_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class SpooledPicture(Deferred):
    """A picture in a file that has no random access, which is loaded through the spool."""

    file: Path
    number: int  # the number that `extract` gives to this picture
    extract: ExtractPictures
    column: str = ""

    def load(self) -> bytes:
        """Return the picture's bytes. The first call for a file copies all its pictures."""
        index = copy_to_spool(self.file, self.extract, self.column)
        offset, length = index.ranges[self.number]
        with _spool_lock:
            _spool().seek(offset)
            return _spool().read(length)


def copy_to_spool(file: Path, extract: ExtractPictures, column: str = "") -> SpoolIndex:
    """Copy a file's pictures to the spool, and return their positions. A file is copied again only if it changes."""
    status = file.stat()
    key = (file.absolute(), status.st_size, status.st_mtime_ns, extract, column)
    with _spool_lock:
        if key not in _indexes:
            index = SpoolIndex()
            try:
                for number, content in extract(file, column):
                    index.ranges[number] = _append(content)
            except UnreadablePicture as error:
                index.error = str(error)
            _indexes[key] = index
        return _indexes[key]


@cache
def _spool() -> IO[bytes]:
    """Return this process's spool, which the first call creates."""
    return tempfile.TemporaryFile()


def _append(content: bytes) -> ByteRange:
    """Write a picture at the end of the spool, and return its position."""
    try:
        offset = _spool().seek(0, os.SEEK_END)
        length = _spool().write(content)
    except OSError as error:
        raise SightsmithError(
            f"Cannot copy the pictures to {tempfile.gettempdir()} ({error.strerror}); set TMPDIR to a larger disk."
        ) from None
    return ByteRange(offset, length)
