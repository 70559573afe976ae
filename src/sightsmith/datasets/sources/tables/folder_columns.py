"""Joining a table's column of file names with the columns that name their folders.

Cameras number their files alike, so exports such as Timelapse's tell IMG_0001.JPG of one station from that of another
by a column of its own. No header is relied on: a column is joined if more of the pictures are found with it.
"""

from typing import NamedTuple

from sightsmith.datasets.sources.tables.locating import PictureLocator
from sightsmith.datasets.sources.tables.table import LabelTable

_SAMPLE_ROWS = 60
_MAX_FOLDER_COLUMNS = 3  # as in site, camera and date


class JoinedPaths(NamedTuple):
    """The path of each row's picture."""

    by_number: dict[int, str]
    folder_columns: list[int]  # those that were put before the path column, from the outermost folder inwards


def join_folder_columns(table: LabelTable, locator: PictureLocator) -> JoinedPaths:
    """Return each row's path, after the cells of any columns that are needed to find its picture."""
    names = {number: table.cell(number, "path") for number in table.rows}
    numbers = [number for number, name in names.items() if name]
    sample = numbers[:: len(numbers) // _SAMPLE_ROWS + 1]

    def paths(rows: list[int], columns: list[int]) -> list[str]:
        return [_join(table.rows[number], columns, names[number]) for number in rows]

    # The first rows of each folder may not be in the sample, so only names that never recur are surely enough.
    if len(set(names.values())) == len(names) and all(locator.follow(names[number]) for number in sample):
        return JoinedPaths(names, [])

    other_columns = [index for index in range(table.width) if index != table.columns["path"]]
    other_columns = [index for index in other_columns if index not in table.class_columns]
    best_columns: list[int] = []
    best_score = _score(paths(sample, []), locator)
    for _ in range(_MAX_FOLDER_COLUMNS):
        candidates = [[index, *best_columns] for index in other_columns if index not in best_columns]
        scores = [_score(paths(sample, columns), locator) for columns in candidates]
        if not scores or max(scores) <= best_score:
            break
        best_score = max(scores)
        best_columns = candidates[scores.index(best_score)]

    return JoinedPaths(names | dict(zip(numbers, paths(numbers, best_columns), strict=True)), best_columns)


def _join(cells: list[str], columns: list[int], name: str) -> str:
    """Return a file's name after the row's cells in these columns. An empty cell is no folder."""
    folders = [cells[index].rstrip("/\\") for index in columns if index < len(cells)]
    return "/".join([*filter(None, folders), name])


def _score(paths: list[str], locator: PictureLocator) -> tuple[float, int]:
    """Return how well some paths find their pictures, as numbers of which higher is better.

    First, each path counts by how few files it fits, so that a column which only narrows the choice is a step forward.
    Then the files count, since rows that all lead to one file may each have meant another.
    """
    files_by_path = [locator.find(path) for path in paths]
    certainty = sum(1 / len(files) for files in files_by_path if files)
    return certainty, len({files[0] for files in files_by_path if len(files) == 1})
