"""Joining a table's column of file names with the columns that name their folders.

Cameras number their files alike, so exports such as Timelapse's tell IMG_0001.JPG of one station from that of another
by a column of its own. No header is relied on: a column is joined if more of the pictures are found with it.
"""

from collections.abc import Callable
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from sightsmith.datasets.sources.tables.locating import PictureLocator
from sightsmith.datasets.sources.tables.table import LabelTable

_SAMPLE_ROWS = 40
_MAX_FOLDER_COLUMNS = 3  # as in site, camera and date
_MAX_COLUMNS_TO_PAIR = 12


class JoinedPaths(NamedTuple):
    """The path of each row's picture."""

    by_number: dict[int, str]
    folder_columns: list[int]  # those that were put before the path column, from the outermost folder inwards


class _Score(NamedTuple):
    """How well some paths find their pictures. Higher is better, and the first field goes before the second."""

    certainty: float  # Each path counts by how few files it fits, so that narrowing the choice is a step forward.
    file_count: int  # Rows that all lead to one file may each have meant another.


def join_folder_columns(table: LabelTable, locator: PictureLocator) -> JoinedPaths:
    """Return each row's path, after the cells of any columns that are needed to find its picture."""
    names = {number: table.cell(number, "path") for number in table.rows}
    numbers = [number for number, name in names.items() if name]
    sample = numbers[:: len(numbers) // _SAMPLE_ROWS + 1]

    are_all_there = all(locator.follow(names[number]) for number in sample)
    # Searching the folders nearby is slow, and needless if the names lead to files as they are.
    find = locator.follow if are_all_there else locator.find

    def score(columns: list[int]) -> _Score:
        return _score([find(_join(table.rows[number], columns, names[number])) for number in sample])

    # A name that recurs may find a file, and yet mean that of another folder.
    names_recur = len(set(names.values())) < len(names)
    if score([]).certainty == len(sample) and not names_recur:
        return JoinedPaths(names, [])

    used_columns = {table.columns["path"], *table.class_columns}
    columns = _choose_columns([index for index in range(table.width) if index not in used_columns], score)
    joined_paths = {number: _join(table.rows[number], columns, names[number]) for number in numbers}
    return JoinedPaths(names | joined_paths, columns)


def _choose_columns(indices: list[int], score: Callable[[list[int]], _Score]) -> list[int]:
    """Return the columns to put before the names. They are added from the inside out, while the score rises."""
    best: list[int] = []
    while len(best) < _MAX_FOLDER_COLUMNS:
        unused = [index for index in indices if index not in best]
        # An inner folder that is the same everywhere helps only together with the one above it.
        pairs = permutations(unused, 2) if len(unused) <= _MAX_COLUMNS_TO_PAIR else ()
        candidates = [best, *([index, *best] for index in unused), *([*pair, *best] for pair in pairs)]
        winner = max(candidates, key=score)  # Of equals this is the first, which has the fewest columns.
        if winner is best:
            break
        best = winner
    return best


def _join(cells: list[str], columns: list[int], name: str) -> str:
    """Return a file's name after the row's cells in these columns. An empty cell is no folder."""
    folders = [cells[index].rstrip("/\\") for index in columns if index < len(cells)]
    return "/".join([*filter(None, folders), name])


def _score(files_by_path: list[list[Path]]) -> _Score:
    """Return how well some paths find their pictures, given the files that each of them fits."""
    certainty = sum(1 / len(files) for files in files_by_path if files)
    return _Score(certainty, len({files[0] for files in files_by_path if len(files) == 1}))
