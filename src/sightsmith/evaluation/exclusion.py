"""A list of pictures to leave out of an evaluation."""

import re
from pathlib import Path, PurePosixPath

from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.names import nfc
from sightsmith.support.errors import require
from sightsmith.support.files import read_text


class Exclusion:
    """One entry to a line: a file's name, its name without the ending, its path, or its ImageNet number."""

    def __init__(self, file: Path) -> None:
        self.file = file
        lines = (line.strip() for line in read_text(file).splitlines())
        self.entries = {_spelled(line.strip('"')) for line in lines if line and not line.startswith("#")}
        require(self.entries, f"{file} names no pictures; list one to a line.")
        self.matched: dict[str, str] = {}

    def covers(self, example: Example) -> bool:
        path = Path(example.source).absolute().as_posix() if isinstance(example.source, str) else example.name
        parts = PurePosixPath(_spelled(path)).parts
        stem = PurePosixPath(parts[-1]).stem
        spellings = {str(PurePosixPath(*parts[start:])) for start in range(len(parts))} | {stem}
        if number := re.fullmatch(r"ilsvrc2012_val_0*(\d+)", stem):
            spellings.add(number[1])
        found = spellings & self.entries
        for entry in found:
            first = self.matched.setdefault(entry, example.name)
            require(
                first == example.name,
                f"'{entry}' in {self.file} fits both {first} and {example.name}; write its folder and ending too.",
            )
        return bool(found)

    def unmatched(self) -> list[str]:
        return sorted(self.entries - self.matched.keys())


def _spelled(path: str) -> str:
    """Lists travel between systems that differ in separators and in minding letter case."""
    return str(PurePosixPath(nfc(path).replace("\\", "/").casefold()))
