"""Deciding what to say of a file in a folder of data that gives no labels, though it may have been meant to.

If such a file names the pictures, the folders may be stations or batches rather than classes, and reading them as
classes would be a silent mistake. So the data is refused, unless the file plainly holds something other than labels.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sightsmith.datasets.sources.folders.tree import Folder, Tree
from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, extension, is_document, nfc, words_in
from sightsmith.datasets.sources.tables.errors import UnclearLabelColumn
from sightsmith.datasets.sources.tables.headers import is_id_header
from sightsmith.datasets.sources.tables.parsing import parse_file, read_bytes
from sightsmith.support.errors import SightsmithError, short_list
from sightsmith.support.formatting import shell_word

_MIN_NAMED_PICTURES = 3  # A document may mention a picture or two.
_MIN_NAMED_SHARE = 0.02
_MAX_NAME_LENGTH = 100
# The end of a picture's name, from its last character that is no plain letter, digit, dash or dot. Any encoding and
# any way of quoting leave that end as it is.
_NAME_END = re.compile(
    rf"(?<![a-z0-9_.-])[a-z0-9_.-]{{0,{_MAX_NAME_LENGTH}}}\.(?:{'|'.join(PICTURE_EXTENSIONS)})(?![a-z0-9])".encode()
)
# Folders such as grade0 and grade1 are classes, though they are numbered.
_CLASS_WORDS = {"class", "c", "cls", "label", "category", "type", "grade", "level", "stage", "score", "digit", "n"}


@dataclass(frozen=True)
class UnusableTable:
    """A file that could not be read as a table of labels."""

    file: Path
    split: str
    error: SightsmithError


def are_numbered_series(folders: Sequence[Folder]) -> bool:
    """Return whether folders differ only by a number or a date, as Station1 and Station2 do, and classes seldom do."""
    if len(folders) < 2:
        return False
    if all(re.fullmatch(r"(19|20)\d\d[-_.]?\d\d([-_.]?\d\d)?", folder.name) for folder in folders):
        return True
    first_words, *other_words = {tuple(words_in(folder.name)) for folder in folders}
    return bool(first_words) and not other_words and not set(first_words) & _CLASS_WORDS


def names_pictures(table: UnusableTable, tree: Tree) -> bool:
    """Return whether a file lists the pictures of the tree, whatever its format and whatever is wrong with it."""
    if is_document(table.file.name):  # A licence may credit each picture.
        return False
    if isinstance(table.error, UnclearLabelColumn):
        return table.error.row_count >= _MIN_NAMED_PICTURES
    names = [name for folder in tree.root.walk() for name in folder.pictures]
    named_ends = set(_NAME_END.findall(_content(table.file, tree).lower()))
    named_count = sum(not named_ends.isdisjoint(_NAME_END.findall(_plain_bytes(name))) for name in names)
    return named_count >= max(_MIN_NAMED_PICTURES, _MIN_NAMED_SHARE * len(names))


def explain(table: UnusableTable, others: Iterable[UnusableTable], tree: Tree) -> str:
    """Return what a table that names the pictures lacks, and how to mend that."""
    header = _header(table.file, tree)
    for other in others:
        if other.file == table.file or names_pictures(other, tree):
            continue
        other_header = _header(other.file, tree)
        shared_headers = [name for name in header if name in other_header and is_id_header(name)]
        if shared_headers:
            return (
                f"{table.file} names the pictures but has no column that is clearly the labels. If those are in "
                f"{other.file}, join the two into one table by their column '{shared_headers[0]}', and give that."
            )
    return str(table.error)


def ignore_advice(file: Path, class_folders: Sequence[Folder], tree: Tree) -> str:
    """Return the sentence that says how to go on without a table."""
    glob = re.sub(r"[*?[]", r"[\g<0>]", file.relative_to(tree.root.path).as_posix())
    condition = f"If {file.name} is not meant to give labels"
    if len(class_folders) > 1:
        condition = f"If the folders {short_list((folder.name for folder in class_folders), 3)} are the classes"
    return f"{condition}, add --ignore {shell_word(glob)}."


def _plain_bytes(name: str) -> bytes:
    return nfc(name).encode(errors="replace").lower()


def _content(file: Path, tree: Tree) -> bytes:
    """Return a file's bytes, in which plain letters and digits stand as they do in ASCII."""
    source = tree.source(str(file))
    try:
        if extension(file.name) == "xlsx":
            cells = (cell for parse in parse_file(file, source) for row in parse.rows() for cell in row.cells)
            return "\n".join(cells).encode(errors="replace")
        return read_bytes(file, source).replace(b"\0", b"")  # UTF-16 puts a zero beside each of them.
    except SightsmithError:
        return b""


def _header(file: Path, tree: Tree) -> list[str]:
    """Return the first row of a table, under the separator that gives it the most cells."""
    try:
        first_rows = [next(parse.rows(), None) for parse in parse_file(file, tree.source(str(file)))]
    except SightsmithError:
        return []
    return max((row.cells for row in first_rows if row), key=len, default=[])
