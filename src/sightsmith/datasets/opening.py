"""Turning the DATA that a caller gives into one of the three forms that the readers take."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated

from braceexpand import braceexpand

from sightsmith.datasets.sources.dataframes import InMemoryTable, as_in_memory_table, is_in_memory_table
from sightsmith.datasets.sources.memory import Dataset, InMemoryData, read_in_memory_data
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.support.errors import join_with_and, require, short_list
from sightsmith.support.files import PathLike
from sightsmith.support.options import POSITIONAL, Option

# DATA in any form that a caller may give.
Data = PathLike | InMemoryData | InMemoryTable | ListedPictures
# DATA as `open_data` returns it: a path, pictures in memory, or a table in memory.
OpenedData = Path | ListedPictures | InMemoryTable

# The declaration of DATA as the positional argument of `train` and `data`.
SourcesArgument = Annotated[
    Data | list[Data],
    Option(
        "A folder, table, zip archive, shards or Parquet; in Python also a DataFrame, (pictures, labels) or a Dataset. "
        "Several, which in Python are a list, make one data set.",
        "DATA",
    ),
    POSITIONAL,
]

_MAX_PATTERN_FILES = 100_000  # A brace pattern may name at most this many files.


@dataclass(frozen=True)
class SeveralSources:
    """Two or more sources that are to be read as one data set."""

    sources: tuple[OpenedData, ...]

    def __str__(self) -> str:
        return join_with_and(map(name_of, self.sources))


def open_sources(data: Data | list[Data]) -> OpenedData | SeveralSources:
    """Open the DATA of a training run, which may be a list of sources."""
    if not (isinstance(data, list | tuple) and data and _is_list_of_sources(data)):
        return open_data(data)
    sources = tuple(map(open_data, data))
    return sources[0] if len(sources) == 1 else SeveralSources(sources)


def each_source(data: OpenedData | SeveralSources) -> tuple[OpenedData, ...]:
    """Return the sources of DATA, whether it has one or several."""
    return data.sources if isinstance(data, SeveralSources) else (data,)


def name_of(source: OpenedData) -> str:
    """Return what messages call a source."""
    return str(source.root if isinstance(source, ListedPictures) else source)


def _is_list_of_sources(items: list | tuple) -> bool:
    """Return whether these are sources, rather than `(pictures, labels)` or a list of `(picture, label)` pairs."""
    if isinstance(items, tuple):
        return all(isinstance(item, str | os.PathLike) for item in items)
    first = items[0]
    if isinstance(first, str | os.PathLike) or is_in_memory_table(first):
        return True
    if isinstance(first, tuple | list):
        # A pair begins with a picture. A source begins with its pictures, or with its first pair.
        return bool(first) and (isinstance(first[0], tuple | list) or getattr(first[0], "ndim", 0) in (1, 4))
    is_picture = isinstance(first, bytes) or hasattr(first, "shape")
    return isinstance(first, Dataset) and not is_picture and not isinstance(first, Mapping)


def open_data(data: Data) -> OpenedData:
    """Return DATA as a path, as pictures in memory, or as a table in memory. Refuse a path that does not exist.

    A path may be a brace pattern such as train-{000..099}.tar, which is returned as it is if all its files exist.
    """
    if isinstance(data, ListedPictures):
        return data
    if isinstance(data, InMemoryTable) or is_in_memory_table(data):
        return as_in_memory_table(data)
    if not isinstance(data, str | os.PathLike):
        return read_in_memory_data(data)

    path = Path(data).expanduser()
    expand_braces(path)  # This is called only to refuse missing files now, before any other work.
    return path


def expand_braces(path: Path) -> list[Path]:
    """Return the files that a pattern such as train-{000..099}.tar names, each once. Refuse it if any is missing.

    A path that exists is returned alone, even if it has braces in it.
    """
    if _exists(path):
        return [path]
    try:
        names = braceexpand(str(path), escape=False)
        files = [Path(name) for name in islice(names, _MAX_PATTERN_FILES + 1)]
    except ValueError:  # The braces are not in pairs, so the path is no pattern.
        files = [path]
    require(len(files) <= _MAX_PATTERN_FILES, f"{path} names over {_MAX_PATTERN_FILES:,} files; give their folder.")

    missing_files = [file for file in files if not _exists(file)]
    require(not missing_files, f"There is no folder or table {short_list(missing_files, 3)}; check the path.")
    return list(dict.fromkeys(files))


def _exists(path: Path) -> bool:
    """Return whether a path exists. Unlike `Path.exists`, this does not raise for a name that no file could have."""
    return os.path.exists(path)  # noqa: PTH110
