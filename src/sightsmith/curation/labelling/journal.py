"""A history of review's own writes, which tells an out-of-date save from an edit that takes decisions away.

A spreadsheet saves the table as it was when it was opened, plus the user's edits, so it drops every decision made since
then. The journal numbers review's writes, and keeps the versions of each picture's cells. When another program has
saved the table, the latest write that has left a trace in it shows which version that program had opened. A picture
that looks as it did in that version, although review has changed it since, has lost a decision.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

DecisionCells = tuple[
    tuple[str, str], ...
]  # the text of the label cell and of the source cell, in each of a picture's rows


class CellsChange(NamedTuple):
    """A picture's label and source cells before and after a write."""

    before: DecisionCells
    after: DecisionCells


class _CellsVersion(NamedTuple):
    """A picture's cells from one write onwards."""

    write_number: int  # 0 for the cells as they were before review changed them
    cells: DecisionCells


class Journal:
    """What review has written since the last version of the table that another program is known to have read."""

    def __init__(self) -> None:
        self._write_count = 0
        self._histories: dict[str, list[_CellsVersion]] = {}  # by path, the oldest version first

    def record(self, changes: Mapping[str, CellsChange]) -> None:
        """Record one write of the table, given its changes by path."""
        self._write_count += 1
        for path, change in changes.items():
            if change.before != change.after:
                history = self._histories.setdefault(path, [_CellsVersion(0, change.before)])
                history.append(_CellsVersion(self._write_count, change.after))

    def follow_moves(self, moves: Mapping[str, str]) -> None:
        """File the histories of moved pictures under their new paths."""
        # All are taken out first, since two pictures may have swapped their names.
        moved = {new: self._histories.pop(old) for old, new in moves.items() if old in self._histories}
        self._histories.update(moved)

    def find_lost_decisions(self, current_cells: Callable[[str], DecisionCells]) -> list[str]:
        """Return the paths whose latest decisions the table lacks because its writer had opened an earlier version."""
        seen_writes = (_write_that_explains(current_cells(path), history) for path, history in self._histories.items())
        last_seen_write = max(seen_writes, default=0)

        lost_paths = []
        for path, history in self._histories.items():
            seen_versions = [version for version in history if version.write_number <= last_seen_write]
            cells_when_opened = seen_versions[-1].cells
            has_changed_since = history[-1].cells != cells_when_opened
            if has_changed_since and current_cells(path) == cells_when_opened:
                lost_paths.append(path)
        return lost_paths

    def keep_only(self, paths: Iterable[str]) -> None:
        """Forget the histories of all other pictures."""
        self._histories = {path: self._histories[path] for path in paths if path in self._histories}


def _write_that_explains(cells: DecisionCells, history: list[_CellsVersion]) -> int:
    """Return the number of the earliest write that gave a picture these cells, or 0 if none did.

    The user may have edited the label or the source. So if no version matches wholly, one matching cell is enough.
    """
    for version in history:
        if version.cells == cells:
            return version.write_number
    for version in history:
        if _share_a_cell(version.cells, cells):
            return version.write_number
    return 0


def _share_a_cell(first: DecisionCells, second: DecisionCells) -> bool:
    """Return whether any row of the one has the same label, or the same source, as any row of the other."""
    for label, source in first:
        for other_label, other_source in second:
            if (label and label == other_label) or (source and source == other_source):
                return True
    return False
