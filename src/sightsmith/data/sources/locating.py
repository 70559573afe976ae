"""The file that a table's path means, whichever system the table was written on."""

import os
from functools import cache
from pathlib import Path, PureWindowsPath

from sightsmith.console import say
from sightsmith.data.sources.folders import nfc


class Locator:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._listing = cache(_listing)
        self._roots: set[PureWindowsPath] = set()

    def __call__(self, written: str) -> Path:
        """If nothing fits, the path as written, for reading to report."""
        plain = Path(os.path.normpath(self.folder / written.replace("\\", "/")))
        if os.path.exists(plain):  # noqa: PTH110 (false for a name that no file could have)
            return plain
        windows = PureWindowsPath(written)
        if not windows.drive:
            return (not windows.root and self._loosely(windows.parts)) or plain
        for start in range(1, len(windows.parts)):  # the longest ending that is beside the table
            if found := self._loosely(windows.parts[start:]):
                root = PureWindowsPath(*windows.parts[:start])
                if root not in self._roots:
                    self._roots.add(root)
                    say(f"Reading {root} as {self.folder}.")
                return found
        return plain

    def _loosely(self, parts: tuple[str, ...]) -> Path | None:
        """As Windows and macOS would find it: in any letter case and Unicode form, if only one name fits."""
        path = self.folder
        for part in parts:
            names = [part] if part == ".." else self._listing(path).get(nfc(part).casefold(), [])
            if part not in names and len(names) != 1:
                return None
            path /= part if part in names else names[0]
        return Path(os.path.normpath(path))


def _listing(folder: Path) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for entry in folder.iterdir() if folder.is_dir() else ():
        names.setdefault(nfc(entry.name).casefold(), []).append(entry.name)
    return names
