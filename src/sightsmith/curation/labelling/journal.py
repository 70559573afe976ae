"""Telling a save from a spreadsheet that has not seen the latest decisions from an edit that takes them away."""

from collections import defaultdict
from collections.abc import Callable, Mapping

Cells = tuple[tuple[str, str], ...]  # the label and the source in each of a picture's rows


class Journal:
    """What review has written since the last version of the table that another program is known to have read."""

    def __init__(self) -> None:
        self._steps = 0
        self._states: dict[str, list[tuple[int, Cells]]] = defaultdict(list)  # by picture, each from a step onwards

    def record(self, step: Mapping[str, tuple[Cells, Cells]]) -> None:
        self._steps += 1
        for id, (before, after) in step.items():
            if before != after:
                self._states[id] = [*(self._states[id] or [(0, before)]), (self._steps, after)]

    def follow(self, moves: Mapping[str, str]) -> None:
        self._states.update({new: self._states.pop(old) for old, new in moves.items() if old in self._states})

    def unseen(self, cells: Callable[[str], Cells]) -> list[str]:
        """The pictures that the file shows as they were at the last step that it bears a trace of."""
        seen = max((_first_trace(states, cells(id)) for id, states in self._states.items()), default=0)
        then = {id: next(c for step, c in reversed(states) if step <= seen) for id, states in self._states.items()}
        return [id for id, states in self._states.items() if cells(id) == then[id] != states[-1][1]]

    def keep(self, ids: list[str]) -> None:
        """Forget the rest. These stay, because the same spreadsheet may save again."""
        self._states = defaultdict(list, {id: self._states[id] for id in ids if id in self._states})


def _first_trace(states: list[tuple[int, Cells]], now: Cells) -> int:
    """The earliest step that explains these cells, or, where one was edited, the other."""
    exact = (step for step, cells in states if cells == now)
    partly = (
        step
        for step, cells in states
        if any(own and own == theirs for row in cells for other in now for own, theirs in zip(row, other, strict=True))
    )
    return next(exact, next(partly, 0))
