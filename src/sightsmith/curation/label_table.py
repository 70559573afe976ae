"""Writing a table of labels that `train` reads back exactly."""

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.tables.text import BYTE_ORDER_MARK
from sightsmith.datasets.sources.videos import file_of
from sightsmith.support.errors import require
from sightsmith.support.files import atomic_write, make_folder

# Control characters; a backslash, which is read as a slash; and the surrogates that stand for bytes that are not UTF-8.
_UNWRITABLE_CHARACTER = re.compile(r"[\x00-\x1f\\\ud800-\udfff]")
# A spreadsheet takes the first four for the start of a formula, and a reader may drop the others.
_UNSAFE_FIRST_CHARACTERS = ("=", "+", "-", "@", " ", "'", '"')


def require_pictures_on_disk(examples: Iterable[Example], command: str) -> None:
    """Refuse pictures that have no path for a table to name, such as those in an archive."""
    require(
        all(file_of(example) for example in examples),
        f"{command} writes a table of paths, so each picture must be a file; unpack the data first.",
    )


def path_cell(file: str, table: Path) -> str | None:
    """Return the cell that names a file, relative to the table's folder.

    Return None for a name that no table could give back, such as one with a line break or a space at its end.
    """
    folder, name = os.path.split(file)
    path = _folder_prefix(folder, str(table.parent), str(Path.cwd())) + name
    if _UNWRITABLE_CHARACTER.search(path) or path != path.rstrip():
        return None
    return f"./{path}" if path.startswith(_UNSAFE_FIRST_CHARACTERS) else path


def write_table(file: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write a CSV file, wholly or not at all."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    make_folder(file.parent)
    with atomic_write(file) as stream:
        stream.write(encode_table(text.getvalue()))


def encode_table(text: str) -> bytes:
    """Return a table's text as UTF-8, after a byte order mark if it needs one.

    Excel reads UTF-8 only after that mark. Plain ASCII needs none, and other programs prefer none.
    """
    if not text.isascii() and not text.startswith(BYTE_ORDER_MARK):
        text = BYTE_ORDER_MARK + text
    return text.encode("utf-8", errors="replace")


@lru_cache(maxsize=4096)
def _folder_prefix(folder: str, table_folder: str, working_folder: str) -> str:
    """Return the path from the table's folder to another folder, with a final slash, or "" if they are the same.

    The working folder is an argument so that it is part of the cache's key.
    """
    # Links are resolved, so that ".." leads where it seems to.
    target = Path(working_folder, folder).resolve()
    origin = Path(working_folder, table_folder).resolve()
    # No relative path leads from one Windows drive to another.
    path = Path(os.path.relpath(target, origin)) if target.drive == origin.drive else target
    return "" if path == Path() else f"{path.as_posix()}/"
