"""Random access to pictures in files that can only be read through: Parquet, and compressed tar."""

import tempfile
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from sightsmith.datasets.decoding import Deferred
from sightsmith.support.errors import SightsmithError

_places: dict[tuple[object, ...], dict[int, tuple[int, int]]] = {}  # each picture's offset and length in the spool
_spooling = threading.Lock()


@dataclass(frozen=True, slots=True)
class Spooled(Deferred):
    """When one of a file's pictures is first needed, all are copied to a temporary file that ends with the process."""

    file: Path
    number: int
    contents: Callable[[Path, str], Iterable[tuple[int, bytes]]]  # gives a file's pictures, by number
    column: str = ""

    def load(self) -> bytes:
        status = self.file.stat()
        key = self.file.absolute(), status.st_size, status.st_mtime_ns, self.column
        with _spooling:
            if key not in _places:
                _places[key] = {number: _append(content) for number, content in self.contents(self.file, self.column)}
            offset, length = _places[key][self.number]
            _spool().seek(offset)
            return _spool().read(length)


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
