"""Turning the DATA that a caller gives into one of the three forms that the readers take."""

import os
from itertools import islice
from pathlib import Path
from typing import Annotated

from braceexpand import braceexpand

from sightsmith.datasets.sources.dataframes import InMemoryTable, as_in_memory_table, is_in_memory_table
from sightsmith.datasets.sources.memory import InMemoryData, read_in_memory_data
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.support.errors import require, short_list
from sightsmith.support.files import PathLike
from sightsmith.support.options import POSITIONAL, Option

# DATA in any form that a caller may give.
Data = PathLike | InMemoryData | InMemoryTable | ListedPictures
# DATA as `open_data` returns it: a path, pictures in memory, or a table in memory.
OpenedData = Path | ListedPictures | InMemoryTable

# The declaration of DATA as a command's positional argument.
DataArgument = Annotated[
    Data,
    Option(
        "A folder, table, zip archive, shards or Parquet; in Python also a DataFrame, (pictures, labels) or a Dataset."
    ),
    POSITIONAL,
]

_MAX_PATTERN_FILES = 100_000  # A brace pattern may name at most this many files.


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
