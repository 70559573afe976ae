"""A table of predictions with each class's probability, and what a model's marks do on it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sightsmith.model.config import ModelConfig
from sightsmith.model.decision import marks_of
from sightsmith.model.options import Shares
from sightsmith.model.prediction import Row
from sightsmith.model.predictor import Predictor
from sightsmith.runs.tables import Table
from sightsmith.support.errors import SightsmithError, nearest, require
from sightsmith.tasks.operators import in_numpy
from sightsmith.tasks.task import ANOMALOUS

MOST_CHANCES = 10**7  # pictures times classes, beyond which only the rows are kept


@dataclass(frozen=True)
class Answers:
    model: Predictor
    rows: Sequence[Row]
    chances: np.ndarray | None  # None for a run that did not keep them

    def __getitem__(self, part: slice) -> "Answers":
        return Answers(self.model, self.rows[part], None if self.chances is None else self.chances[part])

    @property
    def table(self) -> Table:
        """The same, as a run stores it."""
        return Table(self.rows, self.chances)

    def numbers(self, cell: str) -> list[int]:
        known = self._numbers
        return [known[cell]] if cell in known else [known[name] for name in cell.split(";") if name in known]

    def having(self, number: int) -> np.ndarray:
        """The positions of the class's pictures."""
        return np.array(self._members["label", number], int)

    def given(self, number: int) -> np.ndarray:
        """Whether each picture was given the class."""
        return np.bincount(np.array(self._members["predicted", number], int), minlength=len(self.rows)) > 0

    def column(self, key: str) -> np.ndarray:
        return np.array([row[key] for row in self.rows])  # type: ignore[literal-required]

    def needs_review(self) -> np.ndarray:
        """By the model's limits as they are now."""
        model = self.model
        if self.chances is None:
            return marks_of(self.rows, model.novelty_limit, model.review_limit)["needs_review"]
        return model.decide(in_numpy, self.chances, self.column("novelty").astype(float))["needs_review"]

    @cached_property
    def weights(self) -> np.ndarray:
        """Of each picture, so that the classes count as they are expected in use. Their mean is 1."""
        task, classes = self.model.task, self.model.classes
        if not self.model.calibration.expect:
            return np.ones(len(self.rows))
        labels = task.encode([self.numbers(row["label"]) for row in self.rows], len(classes))
        usual = task.targets(labels, len(classes)).mean(0, dtype=float)
        wanted = task.expected(by_number(self.model.calibration.expect, self.model, "--expect"), usual)
        own, other = (task.label_chances(np.tile(s, (len(labels), 1)), labels)[0] for s in (wanted, usual))
        return (ratios := (own / other).prod(1)) / ratios.mean()

    def figures(self, guarded: Iterable[int] = ()) -> dict[str, Any] | None:
        """`review` in a score; None if the model marks nothing. `guarded` are classes to list beside the watched."""
        own, weights, limit = self.model.calibration, self.weights, self.model.review_limit
        if limit is None:
            return None
        accepted, promised = ~self.needs_review(), by_number(own.catch, self.model, "--catch")
        wrong, classes = self.column("label") != self.column("predicted"), []
        for number in sorted({*promised, *guarded, *(n for n, least in enumerate(own.watch) if least <= 1)}):
            alarmed, having = self.given(number) | ~accepted, self.having(number)
            classes.append(
                {
                    "class": self.model.classes[number],
                    "target": promised.get(number),
                    "count": len(having),
                    "caught": float(alarmed[having].mean()) if len(having) else None,
                    "false_alarms": 1000 * float(np.delete(alarmed * weights, having).sum()) / len(weights),
                }
            )
        return {
            "max_error": own.max_error,
            "threshold": limit if limit <= 1 else None,
            "coverage": float(np.mean(accepted * weights)),
            "accepted": int(accepted.sum()),
            "error": float(np.average(wrong[accepted], weights=weights[accepted])) if accepted.any() else None,
        } | {key: value for key, value in {"catch": classes, "expect": dict(own.expect)}.items() if value}

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return self.model.labels.numbers

    @cached_property
    def _members(self) -> dict[tuple[str, int], list[int]]:
        members = defaultdict(list)
        for position, row in enumerate(self.rows):
            for key, cell in (("label", row["label"]), ("predicted", row["predicted"])):
                for number in self.numbers(cell):
                    members[key, number].append(position)
        return members


def by_number(shares: Shares, model: Predictor | ModelConfig, flag: str) -> dict[int, float]:
    """The share of each class that is meant. A class of its own goes before the share for each."""
    numbers, found = {name: number for number, name in enumerate(model.classes)}, dict[int, float]()
    others = model.task.to_json().get("others", ())
    numbers |= dict.fromkeys(others, 1) if len(others) == 1 else {}
    for name, share in shares:
        if not name:
            require(flag == "--catch", f"{flag} needs a class, as in {flag} {model.classes[-1]}=1%.")
            found |= dict.fromkeys([1] if model.task.normal else range(len(model.classes)), share)
        elif name not in numbers:
            meant = ANOMALOUS if name in others else nearest(name, model.classes)
            raise SightsmithError(f"{flag} names '{name}', which is no class of the model; did you mean '{meant}'?")
        else:
            require(flag != "--catch" or name != model.task.normal, f"--refuse sets how many of '{name}' are lost.")
            found[numbers[name]] = share
    return found
