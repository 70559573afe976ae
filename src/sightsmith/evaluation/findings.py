"""A model's answers on labelled pictures: a row for each, the metrics, and a bounded number of cases to look at."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sightsmith.classifier.prediction_table import Row
from sightsmith.classifier.predictor import Answer, Predictor
from sightsmith.data.reader import Example
from sightsmith.evaluation.error_target import review_figures, unknown_share
from sightsmith.evaluation.held_out import group_of, path_of
from sightsmith.evaluation.intervals import effective_count, wilson_interval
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
    weight: np.ndarray | None = field(default=None, compare=False)  # of the last layer that answered, if another


class Findings:
    def __init__(self, model: Predictor) -> None:
        self.model, self.labels, self.thresholds = model, model.labels, model.thresholds
        self.metrics: Metrics = new_metrics(self.labels, model.thresholds)
        self.rows: list[Row] = []
        self.cells: dict[tuple[int, int], list[Case]] = defaultdict(list)  # by true and predicted class
        self.samples: dict[str, Example] = {}  # the first of each of some classes
        self._mistakes: list[Case] = []
        self._kept = 0

    def add(self, example: Example, answer: Answer, weight: np.ndarray | None = None) -> None:
        row, labels = answer.probabilities, self.labels.encode([example])
        self.metrics.add(row[None], labels)
        self.rows.append(self._row(example, answer, labels[0]))
        if len(self.samples) < MISTAKES:
            self.samples.setdefault(example.label, example)
        if self.thresholds is None:
            self._add_one_label(Case(float(row.max()), example, int(row.argmax()), weight=weight), int(labels[0]))
        elif (wrong := (row >= self.thresholds) != labels[0]).any():
            worst = int(np.where(wrong, np.abs(row - labels[0]), -1).argmax())
            self._add_mistake(
                Case(float(abs(row[worst] - labels[0, worst])), example, worst, bool(labels[0, worst]), weight)
            )

    @property
    def mistakes(self) -> list[Case]:
        return sorted(self._mistakes, reverse=True)

    def to_json(self) -> dict[str, Any]:
        model, values, groups = self.model, self.metrics.to_json(), [row["group"] for row in self.rows]
        values["top1_interval"] = list(wilson_interval(values["top1"], effective_count(groups)))
        review = None
        if model.max_error and model.review_limit is not None:
            review = review_figures(self.rows, model.max_error, model.review_limit, model.novelty_limit)
        refused = unknown_share(self.rows, model.novelty_limit)
        return {**values, "groups": len(set(groups)), "refused": refused, "review": review}

    def _row(self, example: Example, answer: Answer, label: np.ndarray) -> Row:
        task, chances = self.labels.task, answer.probabilities
        true = np.flatnonzero(label) if label.ndim else [int(label)]
        names = [sorted(self.labels.classes[n] for n in ns) for ns in (true, task.predicted(chances, self.thresholds))]
        return Row(
            path=path_of(example),
            label=";".join(names[0]),
            predicted=";".join(names[1]),
            probability=task.confidence(chances, self.thresholds),
            novelty=answer.novelty,
            group=group_of(example),
        )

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
