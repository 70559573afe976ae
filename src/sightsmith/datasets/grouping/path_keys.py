"""Listing the keys that the paths of some pictures offer. `path_groups` decides which of them are groups.

A key is one part of every path, such as the folder below the class or the beginning of the file's name. In
`benign/patient_07/slide2_003.png`, the keys have the values "patient 07", "slide 2" and "003", among others.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sightsmith.datasets.sources.names import SUBJECT_KINDS, extension, is_generic_name, is_shard, words_in

_MAX_FOLDER_DEPTH = 12
_MAX_LEADING_FIELDS = 8
_MAX_TRAILING_FIELDS = 3

# A field of a name lies between separators. One such as "007a" or "P07T3" is divided after its first number.
_SEPARATORS = re.compile(r"[\W_]+")
_JOINED_FIELDS = re.compile(r"([^\W\d]*\d+)([^\W\d]+\d*)")

# In a path, "tile_3" and "part_1" are more often a piece of a subject or of the data than a subject.
_PATH_SUBJECT_KINDS = [kind for kind in SUBJECT_KINDS if kind not in ("tile", "part")]
_NAMED_SUBJECT = re.compile(
    rf"(?<![a-z])({'|'.join(_PATH_SUBJECT_KINDS)})[-_ ]?(?:id|no|nr)?[-_ #]?([a-z]{{0,3}}\d+)(?!\d)"
)
# Cameras, phones and browsers begin the names of unrelated pictures with these words.
_CAMERA_WORDS = {"dsc", "dscn", "dscf", "pxl", "dji", "gopr", "screenshot", "download", "frame", "scan", "untitled"}


class PicturePath(NamedTuple):
    """A file's path within the data, in lower case and with forward slashes, and what its picture shows."""

    path: str
    label: str  # its class, which is the same for all pictures that are labelled with a number
    answer: tuple[str, ...]


@dataclass(frozen=True)
class PathKey:
    """One part of the paths. Both lists have an entry for each file."""

    description: str  # for messages, such as "the folder"
    values: list[str]  # A file whose path lacks this part has "".
    # Two files repeat a value only if they have the same scope too. Otherwise cat.12.jpg would go with dog.12.jpg.
    scopes: Sequence[object]
    is_folder: bool = False
    is_below_class: bool = False  # whether it is a folder within a class's folder
    is_name_end: bool = False
    follows_number: bool = False  # as the counter does in 2023_0001.jpg and 2024_0001.jpg
    subject_kind: str = ""  # a word such as "patient", if the values begin with one
    # Whether the values include the class, so that their going with the labels says nothing.
    includes_class: bool = False
    # Such a part often recurs by chance, so it counts only if it goes with the labels, and no likelier key was found.
    is_last_resort: bool = False


def list_path_keys(files: Sequence[PicturePath]) -> Iterator[PathKey]:
    """Yield the keys of these paths. People name things from the whole to the part, so the likeliest come first."""
    yield from _subject_keys(files)
    yield from _folder_keys(files)
    fields_by_file = _fields_without_labels(files)
    yield from _name_keys(files, fields_by_file)
    yield from _last_resort_keys(files, fields_by_file)


def _subject_keys(files: Sequence[PicturePath]) -> Iterator[PathKey]:
    """Yield a key for each kind of subject that the paths name with a number, as in "patient_07", the widest first.

    Each is followed by the same key within each class, for numbers that start anew there.
    """
    values_by_kind: dict[str, list[str]] = defaultdict(lambda: [""] * len(files))
    for index, file in enumerate(files):
        # In person_12.jpg of the class "person", the number only counts the pictures.
        for kind, identifier in reversed(_NAMED_SUBJECT.findall(file.path)):
            if kind not in map(str.casefold, file.answer):
                values_by_kind[kind][index] = f"{kind} {identifier}"

    one_scope = [None] * len(files)
    for kind in sorted(values_by_kind, key=SUBJECT_KINDS.index):
        values = values_by_kind[kind]
        key = PathKey(f"the {kind} in the path", values, one_scope, subject_kind=kind)
        yield key
        with_classes = [f"{value} of {file.label}" if value else "" for value, file in zip(values, files, strict=True)]
        if len(set(with_classes)) > len(set(values)):
            yield replace(key, values=with_classes, includes_class=True)


def named_subjects(paths: Sequence[str]) -> list[str]:
    """Return each path up to the end of the widest kind of subject that divides them into groups, or else "".

    The folders before it are kept, since each camera may well have its own "seq_1".
    """
    prefixes_by_kind: dict[str, list[str]] = defaultdict(lambda: [""] * len(paths))
    for index, path in enumerate(paths):
        for match in re.finditer(_NAMED_SUBJECT.pattern, path, re.IGNORECASE):
            prefixes_by_kind[match[1].casefold()][index] = path[: match.end()]

    for kind in filter(prefixes_by_kind.__contains__, SUBJECT_KINDS):
        named = list(filter(None, prefixes_by_kind[kind]))
        if 1 < len(set(named)) < len(named):
            return prefixes_by_kind[kind]
    return [""] * len(paths)


def _folder_keys(files: Sequence[PicturePath]) -> Iterator[PathKey]:
    """Yield two keys for each depth of folders: the folder's name, and then its whole path.

    The name joins a subject that has a folder in several classes. The path is for numbers that start anew in each.
    """
    folders_by_file = [file.path.split("/")[:-1] for file in files]
    greatest_depth = max(map(len, folders_by_file))
    is_below_class = False
    for depth in range(min(greatest_depth, _MAX_FOLDER_DEPTH)):
        names = [folders[depth] if depth < len(folders) else "" for folders in folders_by_file]
        if _are_class_folders(names, files):
            is_below_class = True
            continue
        is_identifying = {name: _is_identifying_folder(name) for name in set(names)}
        names = [name if is_identifying[name] else "" for name in names]
        paths = [
            "/".join(folders[: depth + 1]) if name else "" for name, folders in zip(names, folders_by_file, strict=True)
        ]
        key = PathKey("the folder", names, paths, is_folder=True, is_below_class=is_below_class)
        yield key
        if len(set(paths)) > len(set(names)):
            yield replace(key, values=paths, includes_class=True)


def _are_class_folders(names: list[str], files: Sequence[PicturePath]) -> bool:
    """Return whether, at one depth, most files of some class lie in a folder of that class's name.

    One class is enough, since a task may merge the other folders into one class, as it does with kinds of defect.
    """
    class_sizes = Counter[str]()
    own_counts = Counter[str]()
    for name, file in zip(names, files, strict=True):
        labels = [label.casefold() for label in file.answer]
        class_sizes.update(labels)
        if name in labels:
            own_counts[name] += 1
    # The folder of patient 1 may happen to hold the pictures with the label 1.
    return any(name and not name.isdecimal() and count > class_sizes[name] / 2 for name, count in own_counts.items())


def _is_identifying_folder(name: str) -> bool:
    """Return whether a folder's name may stand for a subject, which "images" and a Parquet file's name do not."""
    if is_shard(name) or extension(name) == "parquet":
        return False
    return has_digit(name) or not is_generic_name(name)


def _name_keys(files: Sequence[PicturePath], fields_by_file: list[list[str]]) -> Iterator[PathKey]:
    """Yield the beginnings of the files' names from short to long, and then their ends.

    Names of different lengths may share all but their last fields, as `NAME_jpg.rf.HASH` does, or all but their first.
    """
    longest = max(map(len, fields_by_file))
    beginnings = [slice(count) for count in range(1, min(longest, _MAX_LEADING_FIELDS + 1))]
    ends = [slice(-count, None) for count in range(1, min(longest, _MAX_TRAILING_FIELDS + 1))]
    if any(len(fields) < longest for fields in fields_by_file):
        beginnings += [slice(-count) for count in range(1, min(longest, _MAX_TRAILING_FIELDS + 1))]

    labels = [file.label for file in files]
    for part in beginnings:
        yield PathKey("the beginning of the name", _shared_parts(fields_by_file, part), labels)
    for part in ends:
        numbered_count = sum(any(map(has_digit, fields[: part.start])) for fields in fields_by_file)
        values = _shared_parts(fields_by_file, part)
        follows_number = numbered_count > len(files) / 2
        yield PathKey("the end of the name", values, labels, is_name_end=True, follows_number=follows_number)


def _last_resort_keys(files: Sequence[PicturePath], fields_by_file: list[list[str]]) -> Iterator[PathKey]:
    """Yield the whole name, as copies in fox/original/ and fox/flipped/ share it, and then each field in its middle."""
    labels = [file.label for file in files]
    names = [" ".join(fields) for fields in fields_by_file]
    # One path that recurs is in several splits, which are numbered alike.
    path_counts = Counter(name for name, _ in set(zip(names, (file.path for file in files), strict=True)))
    yield PathKey("the name", [name if path_counts[name] > 1 else "" for name in names], labels, is_last_resort=True)

    longest = max(map(len, fields_by_file))
    for position in range(1, min(longest - 1, _MAX_LEADING_FIELDS)):
        values = _shared_parts(fields_by_file, slice(position, position + 1))
        yield PathKey("the middle of the name", values, labels, is_last_resort=True)


def _shared_parts(fields_by_file: list[list[str]], part: slice) -> list[str]:
    """Return one part of each name, or "" where that says nothing of a subject.

    A word such as "img" says nothing. Nor does a part that no other name has, even if the whole name recurs, as
    IMG_0001.jpg does in every folder that a camera has filled.
    """
    values = [" ".join(fields[part]) for fields in fields_by_file]
    first_fields: dict[str, list[str]] = {}
    is_part_of_several_names = defaultdict[str, bool](bool)
    for value, fields in zip(values, fields_by_file, strict=True):
        is_part_of_several_names[value] |= first_fields.setdefault(value, fields) != fields

    shared_values = {value for value, is_shared in is_part_of_several_names.items() if is_shared}
    identifying_values = {value for value in shared_values if has_digit(value) or not _is_generic_word(value)}
    return [value if value in identifying_values else "" for value in values]


def _is_generic_word(value: str) -> bool:
    return is_generic_name(value) or set(words_in(value)) <= _CAMERA_WORDS


def _fields_without_labels(files: Sequence[PicturePath]) -> list[list[str]]:
    """Return the fields of each file's name, without those that only repeat its label.

    A number is taken for the label only if every name has its own, as in a data set whose names begin with the age.
    """
    fields_by_file = [_split_fields(_stem(file.path)) for file in files]
    label_fields = {answer: _split_fields(" ".join(answer).casefold()) for answer in {file.answer for file in files}}
    names_and_labels = [(fields, label_fields[file.answer]) for fields, file in zip(fields_by_file, files, strict=True)]
    all_have_labels = all(set(label) <= set(fields) for fields, label in names_and_labels)

    for fields, label in names_and_labels:
        for field in label:
            if field in fields and (all_have_labels or not field.isdecimal()):
                fields.remove(field)
    return fields_by_file


def _stem(path: str) -> str:
    """Return a file's name without its folders and its extension."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def _split_fields(name: str) -> list[str]:
    fields: list[str] = []
    for field in filter(None, _SEPARATORS.split(name)):
        match = _JOINED_FIELDS.fullmatch(field)
        fields += match.groups() if match else [field]
    return fields


def has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))
