"""Random access to pictures in files that can only be read through: Parquet, compressed tar, and video."""

import tempfile
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO

from sightsmith.images.decoding import Deferred
from sightsmith.support.errors import SightsmithError, UnreadablePicture

Contents = Callable[[Path, str], Iterable[tuple[int, bytes]]]  # gives a file's pictures, by number
_spooling = threading.Lock()


@dataclass
class Entry:
    """What the spool holds of one file."""

    places: dict[int, tuple[int, int]] = field(default_factory=dict)  # each picture's offset and length, by number
    fault: str | None = None  # that ended the reading early


_entries: dict[tuple[object, ...], Entry] = {}


@dataclass(frozen=True, slots=True)
class Spooled(Deferred):
    """When one of a file's pictures is first needed, all are copied to a temporary file that ends with the process."""

    file: Path
    number: int
    contents: Contents
    column: str = ""

    def load(self) -> bytes:
        offset, length = spooled(self.file, self.contents, self.column).places[self.number]
        with _spooling:
            _spool().seek(offset)
            return _spool().read(length)


def spooled(file: Path, contents: Contents, column: str) -> Entry:
    status = file.stat()
    key = file.absolute(), status.st_size, status.st_mtime_ns, column
    with _spooling:
        if key not in _entries:
            entry = Entry()
            try:
                for number, content in contents(file, column):
                    entry.places[number] = _append(content)
            except UnreadablePicture as error:
                entry.fault = str(error)
            _entries[key] = entry
        return _entries[key]


@cache
def _spool() -> IO[bytes]:
    return tempfile.TemporaryFile()


def _append(content: bytes) -> tuple[int, int]:
    try:
        return _spool().seek(0, 2), _spool().write(content)
    except OSError as error:
        raise SightsmithError(
            f"Cannot copy the pictures to {tempfile.gettempdir()} ({error.strerror}); set TMPDIR to a larger disk."
        ) from None
