"""The list of pictures that `evaluate --exclude` leaves out."""

import re
from pathlib import Path, PurePosixPath

from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.names import nfc
from sightsmith.support.console import warn
from sightsmith.support.errors import require, short_list
from sightsmith.support.files import read_text

_IMAGENET_NAME = re.compile(r"ilsvrc2012_val_0*(\d+)")


class Exclusion:
    """A file with one entry to a line.

    An entry is a picture's path, its name with or without the extension, or its number in ImageNet's validation set.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        lines = (line.strip() for line in read_text(file).splitlines())
        self._entries = {_normalised(line.strip('"')) for line in lines if line and not line.startswith("#")}
        require(self._entries, f"{file} names no pictures; list one to a line.")
        self._matches: dict[str, str] = {}  # For each entry that has matched so far, the name of its picture.

    def covers(self, example: Example) -> bool:
        """Tell whether the list names a picture. An entry that fits two pictures is refused."""
        entries = _spellings(example) & self._entries
        for entry in entries:
            first_match = self._matches.setdefault(entry, example.name)
            require(
                first_match == example.name,
                f"'{entry}' in {self.file} fits both {first_match} and {example.name}; "
                "write its folder and extension too.",
            )
        return bool(entries)

    def report_unmatched(self, strict: bool) -> None:
        """Warn of entries that have matched no picture. If none has matched, or under `strict`, refuse the list."""
        unmatched = sorted(self._entries - self._matches.keys())
        if unmatched:
            problem = f"{len(unmatched)} entries of {self.file} match no picture ({short_list(unmatched)})"
            require(self._matches and not strict, f"{problem}; list one file name or path to a line.")
            warn(f"{problem}.")


def _spellings(example: Example) -> set[str]:
    """Return every entry that would name a picture."""
    path = Path(example.source).absolute().as_posix() if isinstance(example.source, str) else example.name
    parts = PurePosixPath(_normalised(path)).parts
    spellings = {str(PurePosixPath(*parts[start:])) for start in range(len(parts))}
    stem = PurePosixPath(parts[-1]).stem
    spellings.add(stem)
    if imagenet := _IMAGENET_NAME.fullmatch(stem):
        spellings.add(imagenet[1])
    return spellings


def _normalised(path: str) -> str:
    """Return a path in lower case and with forward slashes, since lists travel between operating systems."""
    return str(PurePosixPath(nfc(path).replace("\\", "/").casefold()))
