"""The file that a table's path means, whichever system the table was written on."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path, PureWindowsPath

from sightsmith.datasets.sources.folders.tree import Tree
from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, extension, nfc, split_of
from sightsmith.datasets.sources.tables.json_exports import as_uploaded, from_address, uploaded_name
from sightsmith.support.errors import require, some

_SAMPLE = 200  # paths that are tried, to see where the pictures are
_LONGEST_ENDING = 32  # parts of a path; a cell that is no path may have thousands, and each ending costs its length


class Neighbourhood:
    """The pictures near some tables, by the end of their paths. They are listed only if a table needs that."""

    def __init__(self, make_tree: Callable[[], Tree], known: Tree | None = None) -> None:
        self._make_tree, self._known = make_tree, known
        self.names = cache(self._names)

    def is_file(self, path: Path) -> bool:
        # os.path's test is false for a name that no file could have.
        return bool(self._known and str(path) in self._known.members) or os.path.isfile(path)  # noqa: PTH113

    def _names(self, folder: Path) -> dict[str, list[str]]:
        """A folder's entries, by each way to write them."""
        if listed := self._known and self._known.folders.get(folder):
            entries = [*listed.files, *(inner.path.name for inner in listed.folders)]
        else:
            entries = sorted(entry.name for entry in folder.iterdir()) if os.path.isdir(folder) else []  # noqa: PTH112
        names = defaultdict(list)
        for entry in entries:
            for spelling in _spellings(entry):
                names[spelling].append(entry)
        return names

    @cached_property
    def _index(self) -> dict[tuple[str, ...], list[tuple[Path, list[str]]]]:
        index = defaultdict(list)
        for folder in self._make_tree().root.walk():
            above = nfc(folder.below).casefold().split("/")[:-1]
            for name in folder.pictures:
                entry = folder.path / name, above
                for key in {(*parent, last) for last in _spellings(name) for parent in ((), above[-1:])}:
                    index[key].append(entry)
        return index

    @cached_property
    def uploads(self) -> dict[str, list[tuple[Path, list[str]]]]:
        """The pictures by the names that Label Studio would give them."""
        found = defaultdict(list)
        for path, above in {path: above for entries in self._index.values() for path, above in entries}.items():
            found[as_uploaded(nfc(path.name))].append((path, above))
        return dict(found)

    def ending_in(self, parts: Sequence[str]) -> list[tuple[Path, list[str]]]:
        """The pictures whose paths end so, each with the folders above those parts."""
        *folders, name = (nfc(part).casefold() for part in parts)
        found = self._index.get((*folders[-1:], name), [])
        start = -len(folders) if folders else None
        return [(path, above[:start]) for path, above in found if not folders or above[start:] == folders]


class Locator:
    """Looks from `folder` first, and among the neighbours only if none of a table's pictures is there."""

    def __init__(self, folder: Path, near: Neighbourhood) -> None:
        self.folder, self.near = folder, near
        self.notes: dict[str, None] = {}

    def finds(self, cells: Iterable[str], anywhere: bool) -> int:
        """How many different pictures those cells name."""
        return sum(bool(self._elsewhere(cell) if anywhere else self.here(cell)) for cell in set(cells) - {""})

    def locate(self, paths: Sequence[str], split: str | None, table: Path) -> list[Path]:
        """Where nothing fits, the path as written, for reading to report."""
        if self.finds(paths[:: len(paths) // _SAMPLE + 1], anywhere=False):
            options = [self.here(path) for path in paths]
        else:
            found = [self._elsewhere(path) for path in paths]
            homes = {tuple(above) for entries in found for _, above in entries}
            # train/1.jpg and test/1.jpg are told apart by the split that the rows are of.
            homes = {home for home in homes if _split_of(home) in (split, None)} or homes
            options = [[file for file, above in entries if tuple(above) in homes] for entries in found]
            if places := sorted({str(files[0].parent) for files in options if files}):
                self.notes[f"The pictures of {table.name} are in {some(places, 3)}."] = None
        for path, files in zip(paths, options, strict=True):
            require(
                len(files) <= 1,
                f"'{path}' in {table} fits {some(files, 3)}; name the folder with --pictures, or write it in full.",
            )
        return [files[0] if files else self._as_written(path) for path, files in zip(paths, options, strict=True)]

    def _as_written(self, written: str) -> Path:
        return Path(os.path.normpath(self.folder / written.replace("\\", "/")))

    def here(self, written: str) -> list[Path]:
        """The files that a path or an address may mean, from `folder`."""
        return self._here(written) or (self._here(path) if (path := from_address(written)) != written else [])

    def _here(self, written: str) -> list[Path]:
        if self.near.is_file(plain := self._as_written(written)):
            return [plain]
        windows = PureWindowsPath(written)
        if not windows.anchor:
            return self._loosely(windows.parts)
        for start in range(1, len(windows.parts))[-_LONGEST_ENDING:]:  # from another machine: the longest ending here
            if found := self._loosely(windows.parts[start:]):
                self.notes[f"Reading {PureWindowsPath(*windows.parts[:start]).as_posix()} as {self.folder}."] = None
                return found
        return []

    def _elsewhere(self, written: str) -> list[tuple[Path, list[str]]]:
        found = self._by_ending(written) or self._by_ending(from_address(written))
        return found or (self.near.uploads.get(name, []) if (name := uploaded_name(nfc(written))) else [])

    def _by_ending(self, written: str) -> list[tuple[Path, list[str]]]:
        windows = PureWindowsPath(written)
        parts = [part for part in windows.parts[bool(windows.anchor) :] if part != ".."][-_LONGEST_ENDING:]
        # A path may begin with folders that were not handed on, such as ../input/ on Kaggle.
        endings = (self.near.ending_in(parts[start:]) for start in range(len(parts)))
        return next(filter(None, endings), [])

    def _loosely(self, parts: tuple[str, ...]) -> list[Path]:
        """As Windows and macOS would find it, in any letter case and Unicode form, or without its ending."""
        paths = [self.folder]
        for part in parts:
            if len(paths) != 1:
                return []
            names = [part] if part == ".." else self.near.names(paths[0]).get(nfc(part).casefold(), [])
            exact = part in names and (part is not parts[-1] or self.near.is_file(paths[0] / part))
            paths = [paths[0] / name for name in ([part] if exact else names)]
        return [Path(os.path.normpath(path)) for path in paths if self.near.is_file(path)]


def _spellings(name: str) -> set[str]:
    folded = nfc(name).casefold()
    return {folded, folded.rpartition(".")[0]} if extension(name) in PICTURE_EXTENSIONS else {folded}


def _split_of(folders: Sequence[str]) -> str | None:
    return next(filter(None, map(split_of, reversed(folders))), None)
