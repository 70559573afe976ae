"""Finding, by names alone, the files that could be the masks of other pictures.

A mask has its picture's name with something changed: the extension, a prefix, a suffix, or one folder of its path.
Files whose names are changed in the same way form a series, so that a sample can show whether they are masks.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from sightsmith.datasets.sources.folders.tree import Folder
from sightsmith.datasets.sources.names import find_mask_word, is_generic_name, split_of, stem, words_in

_MAX_SISTERS = 6  # Among more folders than this, such as classes, only a folder's name can tie it to another.
_MAX_NAMESAKES = 4  # More files than this with one key are a numbered sequence, not a picture and its masks.
_PROBE_SIZE = 32  # This many of a folder's names are tried before all of them are.
# A folder of this name may be a class, beside one of drawings.
_WORDS_FOR_PHOTOS = {"photo", "photos", "picture", "pictures"}

_NUMBER = re.compile(r"\d+")
# What "12_sat" and "12_map" have in common, and "image_12" and "label_12".
_BEFORE_LAST_WORD = re.compile(r"(.*\d.*)[-_. ][a-z]+")
_AFTER_ROLE_WORD = re.compile(r"[a-z]+[-_. ]*(\d.*)")


class PictureFile(NamedTuple):
    """A picture's name, with the folder that it is in."""

    folder: Folder
    name: str

    @property
    def path(self) -> str:
        return str(self.folder.path / self.name)

    @property
    def relative_path(self) -> str:
        return self.folder.relative_path + self.name


class Naming(NamedTuple):
    """The way in which the files of a series are named after their pictures."""

    folder_mark: str  # what sets their folders apart from the pictures'; "" if they lie beside the pictures
    template: str  # such as "*_outline.png", where the star is what they share with the pictures


class _Sisters(NamedTuple):
    """Two folders whose paths differ in one name, as cat/maps and cat/rgb do, or maps/cat and rgb/cat."""

    folder: Folder  # the one that may hold masks
    picture_folder: Folder
    name: str
    picture_name: str
    context: tuple[str, ...]  # the names that they share, with a slash in place of the one that differs

    @property
    def folder_mark(self) -> str:
        return self.name.replace(self.picture_name, "*", 1)


# The files of a series, each with the pictures that it may belong to.
Series = dict[PictureFile, list[PictureFile]]


def find_series(root: Folder) -> dict[Naming, Series]:
    """Return every series of files that are named after other pictures."""
    series: dict[Naming, Series] = defaultdict(lambda: defaultdict(list))
    folders = [folder for folder in root.walk() if folder.pictures]
    indexes = {folder: _NameIndex(folder.pictures) for folder in folders}
    for folder, picture_folder, folder_mark in _related_folders(folders):
        index = indexes[picture_folder]
        is_same_folder = folder is picture_folder
        probe = folder.pictures[:: len(folder.pictures) // _PROBE_SIZE + 1]
        if not is_same_folder and not any(index.find(name, is_own=False) for name in probe):
            continue
        for name in folder.pictures:
            for template, picture_name in index.find(name, is_own=is_same_folder):
                pictures = series[Naming(folder_mark, template)][PictureFile(folder, name)]
                pictures.append(PictureFile(picture_folder, picture_name))
    return series


class _NameIndex:
    """The names of a folder's pictures, by the parts of them that a mask's name may repeat."""

    def __init__(self, names: list[str]) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_core: dict[str, list[str]] = defaultdict(list)
        for name in names:
            name_stem = stem(name).lower()
            self._by_stem[name_stem].append(name)
            if core := _core(name_stem):
                self._by_core[core].append(name)
        self._stem_lengths = sorted(set(map(len, self._by_stem)), reverse=True)

    def find(self, name: str, is_own: bool) -> list[tuple[str, str]]:
        """Return the pictures that a file may be named after, each as the file's template and the picture's name.

        `is_own` says that the file is one of the indexed pictures, so that it must not be found itself.
        """
        name_stem = stem(name).lower()
        candidates = [(key, self._by_stem[key]) for key in self._stems_within(name_stem)]
        if core := _core(name_stem):
            candidates.append((core, self._by_core.get(core, []) + self._by_stem.get(core, [])))

        templates = {}
        for key, namesakes in candidates:
            if len(namesakes) > _MAX_NAMESAKES:
                continue
            for other in namesakes:
                if other not in templates and not (is_own and other == name):
                    templates[other] = _NUMBER.sub("0", name.lower().replace(key, "*", 1))
        return [(template, other) for other, template in templates.items()]

    def _stems_within(self, name_stem: str) -> Iterator[str]:
        """Yield the indexed stems with which a stem begins or ends, the longest first. No number is cut in two."""
        for length in self._stem_lengths:
            if length > len(name_stem):
                continue
            start = name_stem[:length]
            if start in self._by_stem and not _is_within_number(name_stem, length):
                yield start
            end = name_stem[-length:]
            if end != start and end in self._by_stem and not _is_within_number(name_stem, len(name_stem) - length):
                yield end


def _core(name_stem: str) -> str:
    """Return a numbered stem without a word that may tell a picture from its mask, or "" if it has no such word."""
    match = _BEFORE_LAST_WORD.fullmatch(name_stem) or _AFTER_ROLE_WORD.fullmatch(name_stem)
    return match[1] if match else ""


def _is_within_number(text: str, position: int) -> bool:
    """Return whether there are digits on both sides of a position."""
    return 0 < position < len(text) and text[position - 1 : position + 1].isdigit()


def _related_folders(folders: list[Folder]) -> Iterator[tuple[Folder, Folder, str]]:
    """Yield each folder with every folder whose masks it could hold, and with its `Naming.folder_mark`."""
    for folder in folders:
        yield folder, folder, ""
        for subfolder in folder.subfolders:
            if subfolder.pictures:
                yield subfolder, folder, subfolder.name

    for all_sisters in _find_sisters(folders).values():
        if _may_hold_masks(all_sisters):
            for sisters in all_sisters:
                yield sisters.folder, sisters.picture_folder, sisters.folder_mark


def _find_sisters(folders: list[Folder]) -> dict[tuple[str, str], list[_Sisters]]:
    """Return the pairs of sister folders, gathered by how their names differ."""
    folders_by_context: dict[tuple[str, ...], dict[str, Folder]] = defaultdict(dict)
    for folder in folders:
        names = folder.relative_path.split("/")[:-1]
        for position, name in enumerate(names):
            folders_by_context[(*names[:position], "/", *names[position + 1 :])][name] = folder

    sisters_by_difference = defaultdict(list)
    for context, by_name in folders_by_context.items():
        for name, picture_name in _name_pairs(list(by_name)):
            sisters = _Sisters(by_name[name], by_name[picture_name], name, picture_name, context)
            # cat_maps differs from cat as dog_maps does from dog.
            difference = (sisters.folder_mark, "" if picture_name in name else picture_name)
            sisters_by_difference[difference].append(sisters)
    return sisters_by_difference


def _name_pairs(names: list[str]) -> list[tuple[str, str]]:
    """Return the pairs of sisters' names that are worth a look, with that of the possible masks first."""
    if len(names) <= _MAX_SISTERS:
        return [(name, other) for name in names for other in names if name != other]
    known_names = set(names)
    shortened_names = [(name, re.sub(r"[-_. ][^-_. ]+$", "", name)) for name in names]
    return [(name, other) for name, other in shortened_names if other != name and other in known_names]


def _may_hold_masks(all_sisters: list[_Sisters]) -> bool:
    """Return whether sisters that differ alike may be masks and pictures, rather than classes or splits."""
    first = all_sisters[0]
    if split_of(first.name) != split_of(first.picture_name):
        return False
    if first.picture_name in first.name and find_mask_word(first.folder_mark):
        return True
    if is_generic_name(first.picture_name) and not _WORDS_FOR_PHOTOS.issuperset(words_in(first.picture_name)):
        return True
    # Two classes lie side by side once in each split. Pictures and masks do so once for each class.
    places = set()
    for sisters in all_sisters:
        places.add((sisters.picture_name, *(name for name in sisters.context if not split_of(name))))
    return len(places) > 1
