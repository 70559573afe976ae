"""A listing of the data's folders and files, which is the same whether they are on disk or in a zip archive."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.folders.archives import list_zip_members
from sightsmith.datasets.sources.names import extension, is_clutter, may_be_picture, nfc
from sightsmith.images.decoding import Deferred
from sightsmith.support.errors import SightsmithError, require, system_reason
from sightsmith.support.files import PathLike

MAX_DEPTH = 100  # the deepest that folders may be nested


class TreeFile(NamedTuple):
    """The two paths of a file in a `Tree`."""

    path: str
    relative_path: str  # from the tree's root, with forward slashes


@dataclass(eq=False)
class Folder:
    """One folder of a `Tree`, with the names of its files and with its subfolders."""

    path: Path
    relative_path: str = ""  # the path from the tree's root, with a slash after each name; "" for the root
    files: list[str] = field(default_factory=list)
    subfolders: list["Folder"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return nfc(self.path.name)

    @cached_property
    def pictures(self) -> list[str]:
        """The names of the files directly in this folder that may be pictures."""
        return list(filter(may_be_picture, self.files))

    @cached_property
    def picture_count(self) -> int:
        """The number of pictures in this folder, at any depth."""
        return len(self.pictures) + sum(subfolder.picture_count for subfolder in self.subfolders)

    @property
    def picture_subfolders(self) -> list["Folder"]:
        """The subfolders that have pictures, at any depth."""
        return [subfolder for subfolder in self.subfolders if subfolder.picture_count]

    def add_subfolder(self, name: str) -> "Folder":
        """Add an empty subfolder to the listing, and return it."""
        require(
            self.relative_path.count("/") < MAX_DEPTH,
            f"The folders in {self.relative_path.partition('/')[0]} are nested more than {MAX_DEPTH} deep; "
            "flatten them, or leave them out with --ignore.",
        )
        subfolder = Folder(self.path / name, f"{self.relative_path}{name}/")
        self.subfolders.append(subfolder)
        return subfolder

    def walk(self) -> Iterator["Folder"]:
        """Yield this folder, and then every folder in it at any depth."""
        yield self
        for subfolder in self.subfolders:
            yield from subfolder.walk()

    def all_files(self) -> Iterator[TreeFile]:
        """Yield every file in this folder at any depth. Files and subfolders are sorted together, by name."""
        subfolders = {subfolder.path.name: subfolder for subfolder in self.subfolders}
        names = dict.fromkeys([*self.files, *subfolders])
        # Adding a name to this prefix gives the same text as `self.path / name`, and is much faster.
        prefix = str(self.path / "_").removesuffix("_")
        for name in sorted(names, key=nfc):
            if name in subfolders:
                yield from subfolders[name].all_files()
            else:
                yield TreeFile(prefix + name, self.relative_path + name)


class Tree:
    """The folders and files under a path, listed once when the tree is made.

    Hidden files and system clutter are not listed. What --ignore leaves out, and what cannot be listed, is recorded in
    `layout`. A zip archive is listed as if it were a folder.
    """

    def __init__(
        self,
        path: Path,
        options: DataOptions = DataOptions(),
        layout: Layout | None = None,
        depth: int | None = None,
        in_memory: Mapping[str, Deferred] | None = None,
    ) -> None:
        """List a folder or a zip archive.

        With a `depth`, folders that are nested more deeply are not looked into, and neither are archives in a folder.
        With `in_memory`, which has pictures in memory by name, those are the tree's only files, and the disk is not
        read.
        """
        self.root = Folder(path)
        self.options = options
        self.layout = layout or Layout()
        self.deferred_files: dict[str, Deferred] = {}  # the files that are in an archive or in memory, by their path

        if in_memory is not None:
            self.deferred_files = dict(in_memory)
            self.root.files = list(in_memory)
        elif path.is_dir():
            self._list_disk(depth)
            if depth is None and not self._has_pictures():
                self._replace_archives_with_folders()
        else:
            self._list_archive(self.root)

        self.folders_by_path = {folder.path: folder for folder in self.root.walk()}
        for folder in self.folders_by_path.values():
            folder.files.sort(key=nfc)
            folder.subfolders.sort(key=lambda subfolder: subfolder.name)

    def source(self, path: str) -> str | Deferred:
        """Return what to read a file from: its path if it is on disk, and otherwise an object that loads it."""
        return self.deferred_files.get(path, path)

    def clear_cached_pictures(self) -> None:
        """Make the folders find and count their pictures again. Call this after removing anything from the tree."""
        for folder in self.root.walk():
            vars(folder).pop("pictures", None)
            vars(folder).pop("picture_count", None)

    def subtree(self, path: Path) -> "Tree":
        """Return a view of this tree whose root is one of its folders. Relative paths still start at the old root."""
        view = copy(self)
        view.root = self.folders_by_path[path]
        return view

    def _has_pictures(self) -> bool:
        """Return whether any picture is listed yet. `picture_count` is not used, as it would cache too low a count."""
        return any(may_be_picture(name) for folder in self.root.walk() for name in folder.files)

    def _list_disk(self, depth: int | None) -> None:
        """List the folders on disk, breadth first, and each only once even if links lead to it.

        Links are followed last, so that a folder is listed where it really is, if that is in the tree.
        """
        queue = deque([self.root])
        links: deque[tuple[Folder, str]] = deque()  # the parent and the name of each link to a folder
        # The root's ancestors count as visited, so that a link to one of them is not followed.
        first_paths = {ancestor: ancestor for ancestor in self.root.path.resolve().parents}  # by the real path
        while queue or links:
            if queue:
                folder = queue.popleft()
            else:
                parent, name = links.popleft()
                folder = parent.add_subfolder(name)

            real_path = folder.path.resolve()
            if real_path in first_paths:
                self.layout.leave_out([folder.path], f"it is another way to {first_paths[real_path]}")
                continue
            first_paths[real_path] = folder.path
            if depth is not None and folder.relative_path.count("/") > depth:
                continue

            for entry in self._scan(folder):
                if not _is_folder(entry):
                    folder.files.append(entry.name)
                elif entry.is_symlink():
                    links.append((folder, entry.name))
                else:
                    queue.append(folder.add_subfolder(entry.name))

    def _scan(self, folder: Folder) -> list[os.DirEntry[str]]:
        """Return the entries of a folder on disk that belong in the tree, sorted by name.

        A folder that cannot be listed is left out with a warning, unless it is the root, which is an error.
        """
        try:
            with os.scandir(folder.path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            problem = f"Cannot list {folder.path} ({system_reason(error)})"
            if folder is self.root:
                raise SightsmithError(f"{problem}; give a folder that you can read.") from None
            self.layout.leave_out([folder.path], str(system_reason(error)))
            self.layout.file_warnings.append(f"{problem}, so it is left out.")
            return []
        return [entry for entry in entries if self._admit(folder, entry.name)]

    def _admit(self, parent: Folder, name: str) -> bool:
        """Return whether a file or folder belongs in the tree. If --ignore leaves it out, record that in `layout`."""
        if is_clutter(name):
            return False
        if not self.options.ignore:
            return True
        if glob := self.options.matching_ignore_glob(parent.relative_path + name):
            self.layout.record_ignored(parent.path / name, glob)
            return False
        return True

    def _replace_archives_with_folders(self) -> None:
        """Replace each zip file in the tree with a folder of the same name, which lists its content."""
        for folder in list(self.root.walk()):
            archive_names = [name for name in folder.files if extension(name) == "zip"]
            for name in archive_names:
                folder.files.remove(name)
                self._list_archive(folder.add_subfolder(name))

    def _list_archive(self, archive: Folder) -> None:
        """Fill a folder with the content of the zip archive at its path."""
        folders: dict[tuple[str, ...], Folder | None] = {(): archive}  # by the parts of the path; None if left out
        for parts, member in list_zip_members(archive.path).items():
            for length in range(1, len(parts)):
                folder_parts = parts[:length]
                if folder_parts not in folders:
                    parent = folders[folder_parts[:-1]]
                    folders[folder_parts] = self._add_if_admitted(parent, folder_parts[-1])

            folder = folders[parts[:-1]]
            name = parts[-1]
            if folder and self._admit(folder, name):
                folder.files.append(name)
                self.deferred_files[str(folder.path / name)] = member

    def _add_if_admitted(self, parent: Folder | None, name: str) -> Folder | None:
        """Add a subfolder and return it. Return None if it is left out, or if its parent was."""
        if parent and self._admit(parent, name):
            return parent.add_subfolder(name)
        return None


def input_files(path: PathLike) -> list[PathLike]:
    """Return every file in a folder, at any depth. A path that is not a folder is returned alone, as it was written."""
    if not Path(path).is_dir():
        return [path]
    tree = Tree(Path(path), depth=MAX_DEPTH)
    tree.layout.announce()
    return [Path(file.path) for file in tree.root.all_files()]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """Return whether an entry is a folder, or a link to one."""
    try:
        return entry.is_dir()
    except OSError:  # A link to itself is listed as a file, and the error is reported when that is read.
        return False
