"""`--classes`: the names of some classes, each with an optional description, as text, in a file or from Python."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sightsmith.datasets.sources.names import nfc
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.files import PathLike, read_text
from sightsmith.support.spelling import plain_spelling

ClassList = tuple[tuple[str, str], ...]  # Each class has a name, and a description that may be empty.

MAX_CLASSES = 10_000
CLASSES_METAVAR = "A,B,C|FILE"


def parse_classes(classes: str | PathLike | Mapping[str, str] | Iterable[Any]) -> ClassList:
    """Return the classes that "a,b,c", a file, a list of names or a mapping from names to descriptions gives."""
    pairs: list[Any]
    if isinstance(classes, str | os.PathLike):
        is_file = isinstance(classes, os.PathLike) or "," not in classes or os.path.isfile(classes)  # noqa: PTH113
        pairs = _read_file(Path(classes).expanduser()) if is_file else [(name, "") for name in str(classes).split(",")]
    elif isinstance(classes, Mapping):
        pairs = list(classes.items())
    else:
        pairs = [entry if isinstance(entry, tuple | list) else (entry, "") for entry in classes]
    return _checked(pairs)


def _read_file(file: Path) -> list[tuple[str, str]]:
    """Return the name and the description on each line of a file."""
    if not file.is_file():
        raise SightsmithError(f"takes two or more names such as fox,deer, or a file, and there is no file {file}.")
    pairs = []
    for line in read_text(file).splitlines():
        name, *description = re.split(r"[\t:,;]", line, maxsplit=1)
        pairs.append((name, "".join(description)))
    return pairs


def _checked(pairs: Iterable[Any]) -> ClassList:
    """Return the classes without spare spaces and empty entries, or refuse a list that cannot make a classifier."""
    classes = []
    for name, description in pairs:
        require(isinstance(name, str), f"takes the classes' names as text, not {name!r}.")
        if name.strip():
            classes.append((nfc(name.strip()), (description or "").strip()))

    require(2 <= len(classes) <= MAX_CLASSES, f"takes from 2 to {MAX_CLASSES:,} classes, not {len(classes):,}.")
    counts = Counter(plain_spelling(name) for name, _ in classes)
    repeated = dict.fromkeys(name for name, _ in classes if counts[plain_spelling(name)] > 1)
    require(not repeated, f"has {short_list(repeated)} more than once; give each class once.")
    return tuple(classes)


def name_as_words(name: str) -> str:
    """Return a folder-style name as words: "017.Red_winged_Blackbird" and "RedWingedBlackbird" give the same three."""
    without_number = re.sub(r"^n?\d+[._-]+(?=[^\W\d_])", "", name)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_./+-]", " ", without_number)
    return " ".join(spaced.lower().split())
