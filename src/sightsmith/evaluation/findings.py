"""A model's answers on labelled pictures: the metrics, and a bounded number of cases to look at."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from sightsmith.classifier.predictor import Answer, Predictor
from sightsmith.data.reader import Example
from sightsmith.evaluation.metrics import Metrics, new_metrics

MISTAKES = 12
CELL_PICTURES = 12
_KEPT_PICTURES = 4000


@dataclass(frozen=True, order=True)
class Case:
    confidence: float  # that `predicted` applies; or, for a missed label, that it does not
    example: Example = field(compare=False)
    predicted: int = field(compare=False)
    missed: bool = field(default=False, compare=False)


class Findings:
    def __init__(self, model: Predictor) -> None:
        self.labels = model.labels
        self.metrics: Metrics = new_metrics(self.labels, model.thresholds)
        self.thresholds, self.novelty_limit = model.thresholds, model.novelty_limit
        self.refused = 0
        self.cells: dict[tuple[int, int], list[Case]] = defaultdict(list)  # by true and predicted class
        self.samples: dict[str, Example] = {}  # the first of each of some classes
        self._mistakes: list[Case] = []
        self._kept = 0

    def add(self, example: Example, answer: Answer) -> None:
        row, labels = answer.probabilities, self.labels.encode([example])
        self.metrics.add(row[None], labels)
        if answer.novelty is not None and self.novelty_limit is not None:
            self.refused += bool(answer.novelty > self.novelty_limit)
        if len(self.samples) < MISTAKES:
            self.samples.setdefault(example.label, example)
        if self.thresholds is None:
            self._add_one_label(Case(float(row.max()), example, int(row.argmax())), int(labels[0]))
        elif (wrong := (row >= self.thresholds) != labels[0]).any():
            worst = int(np.where(wrong, np.abs(row - labels[0]), -1).argmax())
            self._add_mistake(Case(float(abs(row[worst] - labels[0, worst])), example, worst, bool(labels[0, worst])))

    @property
    def mistakes(self) -> list[Case]:
        return sorted(self._mistakes, reverse=True)

    def to_json(self) -> dict[str, object]:
        refused = None if self.novelty_limit is None else self.refused / self.metrics.count
        return {**self.metrics.to_json(), "refused": refused}

    def _add_one_label(self, case: Case, true: int) -> None:
        right = case.predicted == true
        if not right:
            self._add_mistake(case)
        room = self._kept < (_KEPT_PICTURES // 4 if right else _KEPT_PICTURES)
        if room and len(cell := self.cells[true, case.predicted]) < CELL_PICTURES:
            cell.append(case)
            self._kept += 1

    def _add_mistake(self, case: Case) -> None:
        (heapq.heappush if len(self._mistakes) < MISTAKES else heapq.heappushpop)(self._mistakes, case)
