"""`--classes`: the names of some classes, each with an optional description, as text, in a file or from Python."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sightsmith.datasets.class_file import EXTENSIONS, is_json, read_class_file, read_class_line
from sightsmith.datasets.sources.names import extension, nfc
from sightsmith.datasets.sources.tables.text import SEPARATORS
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.files import PathLike
from sightsmith.support.spelling import plain_spelling

ClassList = tuple[tuple[str, str], ...]  # Each class has a name, and a description that may be empty.

MAX_CLASSES = 10_000
CLASSES_METAVAR = "A,B,C|FILE"
# These words only number or sort classes.
_EMPTY_WORDS = {"category", "class", "cluster", "code", "grade", "group", "item", "kind", "label", "level", "type"}


def parse_classes(classes: str | PathLike | Mapping[str, str] | Iterable[Any]) -> ClassList:
    """Return the classes that "a,b,c", a file, a list of names or a mapping from names to descriptions gives."""
    entries: list[Any]
    if file := class_file_of(classes):
        require(file.is_file(), f"takes two or more names such as fox,deer, or a file, and there is no file {file}.")
        entries = read_class_file(file)
    elif isinstance(classes, str):
        entries = read_class_line(classes)
    elif isinstance(classes, Mapping):
        entries = list(classes.items())
    else:
        assert isinstance(classes, Iterable)
        entries = [entry if isinstance(entry, tuple | list) else (entry, "") for entry in classes]
    return _checked(entries)


def class_file_of(classes: object) -> Path | None:
    """Return the file that a value of `--classes` means, whether or not it exists, or None if it lists the names."""
    if not isinstance(classes, str | os.PathLike):
        return None
    path = os.path.expanduser(classes)  # noqa: PTH111 (unlike `Path`, these two do not raise for an impossible name)
    if isinstance(classes, str) and not os.path.isfile(path):  # noqa: PTH113
        has_several = any(separator in classes for separator in SEPARATORS) and extension(classes) not in EXTENSIONS
        if has_several or is_json(classes):
            return None
    return Path(path)


def classes_argument(classes: ClassList) -> str:
    """Return a value of `--classes` that gives exactly these classes: their names, or JSON if those cannot."""
    names = ",".join(name for name, _ in classes)
    with suppress(SightsmithError):
        if parse_classes(names) == classes:
            return names
    return json.dumps(dict(classes), ensure_ascii=False)


def _checked(entries: Iterable[Any]) -> ClassList:
    """Return the classes without spare spaces and empty entries, or refuse a list that cannot make a classifier."""
    classes = []
    for entry in entries:
        require(len(entry) == 2, f"takes a name, or a name and its description, not {entry!r}.")
        name, description = entry
        require(isinstance(name, str), f"takes the classes' names as text, not {name!r}.")
        require(isinstance(description, str | None), f"takes the description of {name} as text, not {description!r}.")
        require(name.strip() or not description, f"has no name for the description '{description}'; give it one.")
        if name.strip():
            classes.append((nfc(" ".join(name.split())), " ".join((description or "").split())))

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


def looks_like_words(name: str) -> bool:
    """Tell whether a name may say what its pictures show, which "class_3", "B" and "n02084071" do not."""
    words = [word for word in name_as_words(name).split() if word.isalpha() and word not in _EMPTY_WORDS]
    return any(not word.isascii() or (len(word) > 2 and re.search("[aeiouy]", word)) for word in words)
