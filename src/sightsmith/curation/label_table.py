"""Writing a table of labels that `train` reads back exactly."""

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.support.errors import require
from sightsmith.support.files import make_folder, replacing

BOM = "\ufeff"


def check_files(examples: Iterable[Example], command: str) -> None:
    require(
        all(isinstance(example.source, str) for example in examples),
        f"{command} writes a table of paths, so each picture must be a file; unpack the data first.",
    )


def path_cell(file: str, table: Path) -> str | None:
    """Relative to the table. None for a name that no table could give back, such as one with a line break."""
    folder, name = os.path.split(file)
    path = _between(folder, str(table.parent), str(Path.cwd())) + name
    if re.search(r"[\x00-\x1f\\\ud800-\udfff]", path) or path != path.rstrip():
        return None
    return f"./{path}" if path.startswith(("=", "+", "-", "@", " ", "'", '"')) else path


def write_table(file: Path, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([columns, *rows])
    make_folder(file.parent)
    with replacing(file) as stream:
        stream.write(table_bytes(text.getvalue()))


def table_bytes(text: str) -> bytes:
    """Excel reads UTF-8 only after a byte order mark. Plain ASCII needs none, and other programs prefer none."""
    return text.encode("utf-8" if text.isascii() or text.startswith(BOM) else "utf-8-sig", errors="replace")


@lru_cache(maxsize=4096)
def _between(folder: str, start: str, working: str) -> str:
    """With links resolved, so that ".." leads where it seems to."""
    real, origin = (Path(working, path).resolve() for path in (folder, start))
    path = Path(os.path.relpath(real, origin)) if real.drive == origin.drive else real
    return "" if path == Path() else f"{path.as_posix()}/"
