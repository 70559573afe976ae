"""Finding the file that a table's path means, whichever system the table was written on.

Paths are first followed from a base folder, which is the table's own or the one that --pictures names. They may have
either slash, any letter case and no extension, and may be URLs or absolute paths from another machine. If no picture
is found that way, the folders nearby are searched for pictures whose paths have the same tail (the same last parts).
"""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.folders.tree import Tree
from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, extension, nfc, split_of
from sightsmith.datasets.sources.tables.errors import UnreadableTable
from sightsmith.datasets.sources.tables.urls import path_in_url, upload_name, upload_name_in_url
from sightsmith.support.errors import SightsmithError, short_list

_SAMPLE_SIZE = 200  # the number of paths that are tried, to see whether they lead from the base folder
# A cell that is no path may have thousands of parts, and trying a tail takes time in proportion to its length.
_MAX_TAIL_PARTS = 32
_SYSTEM_IGNORES_CASE = sys.platform in ("win32", "darwin")


class NearbyMatch(NamedTuple):
    """A picture whose path has the tail that was looked for."""

    file: Path
    leading_folders: tuple[str, ...]  # the names before that tail, from the top of the search, in lower case


class NearbyPictures:
    """The pictures near a table, indexed by the tails of their paths. They are listed only when first searched."""

    def __init__(self, list_tree: Callable[[], Tree], listed_tree: Tree | None = None) -> None:
        """`listed_tree` is one that has been listed already. Its files need not be on disk, as in a zip archive."""
        self._list_tree = list_tree
        self._listed_tree = listed_tree
        self.entries_by_spelling = cache(self._list_entries_by_spelling)

    def is_file(self, path: Path) -> bool:
        """Return whether a file is at that path, in the listed tree or on disk."""
        if self._listed_tree and str(path) in self._listed_tree.deferred_files:
            return True
        # For a name that no file could have, os.path returns False where pathlib raises an error.
        return os.path.isfile(path)  # noqa: PTH113

    def find_by_tail(self, tail: Sequence[str]) -> list[NearbyMatch]:
        """Return the pictures whose paths end with these parts, in any letter case and with or without an extension."""
        *folders, name = (_fold(part) for part in tail)
        if not folders:
            return self._pictures_by_tail.get((name,), [])
        depth = len(folders)
        return [
            NearbyMatch(file, parents[:-depth])
            for file, parents in self._pictures_by_tail.get((folders[-1], name), [])
            if parents[-depth:] == tuple(folders)
        ]

    @cached_property
    def pictures_by_upload_name(self) -> dict[str, list[NearbyMatch]]:
        """The pictures, by the names that they would have after an upload to Label Studio."""
        all_pictures = dict.fromkeys(match for matches in self._pictures_by_tail.values() for match in matches)
        pictures = defaultdict(list)
        for match in all_pictures:
            pictures[upload_name(nfc(match.file.name))].append(match)
        return dict(pictures)

    @cached_property
    def _pictures_by_tail(self) -> dict[tuple[str, ...], list[NearbyMatch]]:
        """The pictures, by `(name,)` and by `(folder, name)`. Each has the names of all the folders that it is in."""
        pictures: dict[tuple[str, ...], list[NearbyMatch]] = defaultdict(list)
        for folder in self._list_tree().root.walk():
            parents = tuple(_fold(folder.relative_path).split("/")[:-1])
            for name in folder.pictures:
                match = NearbyMatch(folder.path / name, parents)
                for spelling in _spellings(name):
                    pictures[(spelling,)].append(match)
                    if parents:
                        pictures[(parents[-1], spelling)].append(match)
        return pictures

    def _list_entries_by_spelling(self, folder: Path) -> dict[str, list[str]]:
        """Return the names of a folder's files and folders, by each way in which a table may spell them."""
        if self._listed_tree and folder in self._listed_tree.folders_by_path:
            listed_folder = self._listed_tree.folders_by_path[folder]
            names = [*listed_folder.files, *(child.path.name for child in listed_folder.subfolders)]
        elif os.path.isdir(folder):  # noqa: PTH112
            names = sorted(entry.name for entry in folder.iterdir())
        else:
            names = []

        entries = defaultdict(list)
        for name in names:
            for spelling in _spellings(name):
                entries[spelling].append(name)
        return entries


class BaseFolder(NamedTuple):
    """The folder that a table's paths are relative to, and the pictures to search if they lead nowhere."""

    nearby: NearbyPictures
    path: Path


def find_pictures_folder(options: DataOptions, data_folder: Path, tree: Tree | None) -> BaseFolder | None:
    """Return the folder that --pictures names, or None without that flag.

    The name is relative to the working folder, or else to `data_folder`. It may be a folder of `tree`.
    """
    if options.pictures is None:
        return None
    for folder in (Path(options.pictures).expanduser(), data_folder / options.pictures):
        if tree:
            for listed_path in tree.folders_by_path:
                if listed_path.resolve() == folder.resolve():
                    return BaseFolder(NearbyPictures(partial(tree.subtree, listed_path), tree), listed_path)
        if folder.is_dir():
            return BaseFolder(NearbyPictures(partial(Tree, folder, options)), folder)
    raise SightsmithError(f"There is no folder {options.pictures}; check the path given to --pictures.")


class PictureLocator:
    """Finds the files of one table's paths, and keeps notes for the user on where they were."""

    def __init__(self, base: BaseFolder) -> None:
        self.folder = base.path
        self.nearby = base.nearby
        self.notes: dict[str, None] = {}  # an ordered set

    def locate(self, cells: Sequence[str], split: str, table_file: Path) -> list[Path]:
        """Return the file of each path in the rows of one split.

        A path that fits no file is returned as it is written, so that it is reported with the unreadable pictures.
        """
        step = len(cells) // _SAMPLE_SIZE + 1
        if self.count_pictures(cells[::step], search_nearby=False):
            candidates = [self.follow(cell) for cell in cells]
        else:
            candidates = self._search_in_split(cells, split, table_file)

        files = []
        for cell, matches in zip(cells, candidates, strict=True):
            if len(matches) > 1:
                raise UnreadableTable(
                    f"'{cell}' in {table_file} fits {short_list(matches, 3)}",
                    "name the folder with --pictures, or write it in full.",
                )
            files.append(matches[0] if matches else Path(self.literal_path(cell)))
        return files

    def count_pictures(self, cells: Iterable[str], search_nearby: bool) -> int:
        """Return how many of the distinct cells name a file: from the base folder, or else among the nearby ones."""
        find = self._search if search_nearby else self.follow
        return sum(bool(find(cell)) for cell in set(cells) - {""})

    def find(self, cell: str) -> list[Path]:
        """Return the files that a cell may mean: from the base folder, or else among the nearby ones."""
        return self.follow(cell) or [match.file for match in self._search(cell)]

    def literal_path(self, cell: str) -> str:
        """Return a cell's path as it is written, joined to the base folder. No file need be there."""
        # os.path is quicker than pathlib, and this runs for every row.
        return os.path.normpath(os.path.join(self.folder, cell.replace("\\", "/")))  # noqa: PTH118

    def follow(self, cell: str) -> list[Path]:
        """Return the files that a path or a URL may mean, starting from the base folder."""
        if files := self._follow_path(cell):
            return files
        path = path_in_url(cell)
        return self._follow_path(path) if path != cell else []

    def _follow_path(self, path: str) -> list[Path]:
        """Return the files that a path may mean, starting from the base folder."""
        exact_file = Path(self.literal_path(path))
        if self.nearby.is_file(exact_file):
            return [self._as_listed(exact_file) if _SYSTEM_IGNORES_CASE else exact_file]

        # A Windows path takes both slashes and knows drive letters, so it can parse the paths of any system.
        parsed = PureWindowsPath(path)
        if not parsed.anchor:
            return self._follow_loosely(parsed.parts)

        # This is an absolute path from another machine, so take its longest tail that exists here.
        first_start = max(1, len(parsed.parts) - _MAX_TAIL_PARTS)
        for start in range(first_start, len(parsed.parts)):
            if files := self._follow_loosely(parsed.parts[start:]):
                foreign_folder = PureWindowsPath(*parsed.parts[:start]).as_posix()
                self.notes[f"Reading {foreign_folder} as {self.folder}."] = None
                return files
        return []

    def _as_listed(self, file: Path) -> Path:
        """Return a file's path in the letter case that its folders list, so that one picture has only one name."""
        path = self.folder if file.is_relative_to(self.folder) else file.parent
        for part in file.relative_to(path).parts:
            names = self.nearby.entries_by_spelling(path).get(_fold(part), [])
            same_names = [name for name in names if _fold(name) == _fold(part)]
            path /= same_names[0] if len(same_names) == 1 else part
        return path

    def _follow_loosely(self, parts: tuple[str, ...]) -> list[Path]:
        """Return the files at a relative path, in any letter case and Unicode form, with or without an extension."""
        paths = [self.folder]
        for position, part in enumerate(parts, start=1):
            if len(paths) != 1:
                return []
            folder = paths[0]
            names = [part] if part == ".." else self.nearby.entries_by_spelling(folder).get(_fold(part), [])

            # An exact name is preferred. But as the last part, "12" means 12.jpg rather than a folder named 12.
            is_last = position == len(parts)
            if part in names and (not is_last or self.nearby.is_file(folder / part)):
                names = [part]
            paths = [folder / name for name in names]
        return [Path(os.path.normpath(path)) for path in paths if self.nearby.is_file(path)]

    def _search_in_split(self, cells: Sequence[str], split: str, table_file: Path) -> list[list[Path]]:
        """Return the nearby pictures that each cell may mean, and note where they are."""
        matches_by_cell = [self._search(cell) for cell in cells]

        # train/1.jpg and test/1.jpg are told apart by the split that the rows belong to.
        locations = {match.leading_folders for matches in matches_by_cell for match in matches}
        locations = {folders for folders in locations if _innermost_split(folders) in (split, None)} or locations
        candidates = []
        for matches in matches_by_cell:
            candidates.append([match.file for match in matches if match.leading_folders in locations])

        if folders := sorted({str(files[0].parent) for files in candidates if files}):
            self.notes[f"The pictures of {table_file.name} are in {short_list(folders, 3)}."] = None
        return candidates

    def _search(self, cell: str) -> list[NearbyMatch]:
        """Return the nearby pictures that a cell may mean: as a path, as a URL, or as an upload to Label Studio."""
        if matches := self._search_by_tail(cell) or self._search_by_tail(path_in_url(cell)):
            return matches
        name = upload_name_in_url(nfc(cell))
        return self.nearby.pictures_by_upload_name.get(name, []) if name else []

    def _search_by_tail(self, path: str) -> list[NearbyMatch]:
        """Return the nearby pictures that have the longest tail in common with a path.

        A path may begin with folders that were not handed on with the table, such as ../input/ on Kaggle.
        """
        parsed = PureWindowsPath(path)
        parts = parsed.parts[1:] if parsed.anchor else parsed.parts
        tail = [part for part in parts if part != ".."][-_MAX_TAIL_PARTS:]
        for start in range(len(tail)):
            if matches := self.nearby.find_by_tail(tail[start:]):
                return matches
        return []


def _fold(name: str) -> str:
    """Return a name in the form in which names are compared: composed, and without letter case."""
    return nfc(name).casefold()


def _spellings(name: str) -> set[str]:
    """Return the folded forms in which a table may write a name. A picture's name may lack its extension."""
    folded_name = _fold(name)
    if extension(name) in PICTURE_EXTENSIONS:
        return {folded_name, folded_name.rpartition(".")[0]}
    return {folded_name}


def _innermost_split(folders: Sequence[str]) -> str | None:
    """Return the split that the innermost of these nested folders names, of those that name one."""
    for folder in reversed(folders):
        if split := split_of(folder):
            return split
    return None
