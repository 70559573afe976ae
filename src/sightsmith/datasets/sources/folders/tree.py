"""The files below DATA, listed once, whether they are on disk or in a zip archive."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.folders.archives import zip_members
from sightsmith.datasets.sources.names import extension, is_clutter, may_be_picture, nfc
from sightsmith.images.decoding import Deferred
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import PathLike

MAX_DEPTH = 100  # of folders


@dataclass(eq=False)
class Folder:
    path: Path
    below: str = ""  # its path below DATA, with a slash at the end
    files: list[str] = field(default_factory=list)
    folders: list["Folder"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return nfc(self.path.name)

    @cached_property
    def pictures(self) -> list[str]:
        return list(filter(may_be_picture, self.files))

    @cached_property
    def picture_count(self) -> int:
        """At any depth."""
        return len(self.pictures) + sum(folder.picture_count for folder in self.folders)

    @property
    def filled(self) -> list["Folder"]:
        """Its folders that have pictures at some depth."""
        return [folder for folder in self.folders if folder.picture_count]

    def add(self, name: str) -> "Folder":
        require(
            self.below.count("/") < MAX_DEPTH,
            f"The folders in {self.below.partition('/')[0]} are nested more than {MAX_DEPTH} deep; flatten them, "
            "or leave them out with --ignore.",
        )
        self.folders.append(Folder(self.path / name, f"{self.below}{name}/"))
        return self.folders[-1]

    def walk(self) -> Iterator["Folder"]:
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def all_files(self) -> Iterator[tuple[str, str]]:
        """The path of each file at any depth, and its path below DATA, in sorted order."""
        entries: dict[str, Folder | None] = dict.fromkeys(self.files) | {f.path.name: f for f in self.folders}
        prefix = str(self.path / "_")[:-1]
        for name in sorted(entries, key=nfc):
            if folder := entries[name]:
                yield from folder.all_files()
            else:
                yield prefix + name, self.below + name


class Tree:
    """What is ignored or cannot be listed is recorded in `layout`. Folders below `depth` are not looked into."""

    def __init__(
        self,
        path: Path,
        options: DataOptions = DataOptions(),
        layout: Layout | None = None,
        depth: int | None = None,
        held: Mapping[str, Deferred] | None = None,
    ) -> None:
        """`held` are pictures in memory, by their names, in place of any on disk."""
        self.root, self.options, self.layout = Folder(path), options, layout or Layout()
        self.members: dict[str, Deferred] = {}  # by the path that they would have if their archive were a folder
        if held is not None:
            self.members, self.root.files = dict(held), list(held)
        elif path.is_dir():
            self._list(depth)
            if depth is None and not any(may_be_picture(name) for f in self.root.walk() for name in f.files):
                for folder in list(self.root.walk()):
                    for name in [name for name in folder.files if extension(name) == "zip"]:
                        folder.files.remove(name)
                        self._list_archive(folder.add(name))
        else:
            self._list_archive(self.root)
        self.folders = {folder.path: folder for folder in self.root.walk()}
        for folder in self.folders.values():
            folder.files.sort(key=nfc)
            folder.folders.sort(key=lambda folder: folder.name)

    def source(self, path: str) -> str | Deferred:
        return self.members.get(path, path)

    def forget_counts(self) -> None:
        """After files have been taken from its folders."""
        for folder in self.root.walk():
            vars(folder).pop("pictures", None)
            vars(folder).pop("picture_count", None)

    def within(self, path: Path) -> "Tree":
        part = copy(self)
        part.root = self.folders[path]
        return part

    def _list(self, depth: int | None) -> None:
        """Each real folder is listed once. Links wait until last, so a folder is read where it really is."""
        real, linked = deque([self.root]), deque[tuple[Folder, str]]()
        seen: dict[Path, Path] = {above: above for above in self.root.path.resolve().parents}
        while real or linked:
            if not real:
                parent, name = linked.popleft()
                real.append(parent.add(name))
            folder = real.popleft()
            if (first := seen.setdefault(folder.path.resolve(), folder.path)) is not folder.path:
                self.layout.leave_out([folder.path], f"it is another way to {first}")
            elif depth is None or folder.below.count("/") <= depth:
                for entry in self._entries(folder):
                    if not _is_folder(entry):
                        folder.files.append(entry.name)
                    elif entry.is_symlink():
                        linked.append((folder, entry.name))
                    else:
                        real.append(folder.add(entry.name))

    def _entries(self, folder: Folder) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder.path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            problem = f"Cannot list {folder.path} ({error.strerror})"
            if folder is self.root:
                raise SightsmithError(f"{problem}; give a folder that you can read.") from None
            self.layout.leave_out([folder.path], str(error.strerror))
            self.layout.warnings.append(f"{problem}, so it is left out.")
            return []
        return [entry for entry in entries if self._wanted(folder, entry.name)]

    def _wanted(self, folder: Folder, name: str) -> bool:
        if is_clutter(name):
            return False
        if self.options.ignore and (glob := self.options.ignoring(folder.below + name)):
            self.layout.leave_out([folder.path / name], f"--ignore {glob}")
            return False
        return True

    def _list_archive(self, top: Folder) -> None:
        folders: dict[tuple[str, ...], Folder | None] = {(): top}  # None is one that is left out
        for parts, member in zip_members(top.path):
            for end in range(1, len(parts)):
                if parts[:end] not in folders:
                    above, name = folders[parts[: end - 1]], parts[end - 1]
                    folders[parts[:end]] = above.add(name) if above and self._wanted(above, name) else None
            if (folder := folders[parts[:-1]]) and self._wanted(folder, parts[-1]):
                folder.files.append(parts[-1])
                self.members[str(folder.path / parts[-1])] = member


def input_files(path: PathLike) -> list[PathLike]:
    """A file as it is given, or every file in a folder."""
    if not Path(path).is_dir():
        return [path]
    tree = Tree(Path(path), depth=MAX_DEPTH)
    tree.layout.announce()
    return [Path(file) for file, _ in tree.root.all_files()]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself; reading it will say so
        return False
