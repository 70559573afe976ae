"""The pictures that a report shows, chosen while the predictions stream by.

Pictures from shards are held in memory, so only a bounded number of them is kept, however many are scored.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.tasks.parts.scoring import ClassClaim

CELL_PICTURES = 12  # The most for one cell of the confusion matrix.
_MISTAKES = 12
_SAMPLES = 12
_MAX_MATRIX_PICTURES = 4000  # The most for all the cells together. Right answers may fill only the first quarter.

MatrixCell = tuple[int, int]  # The numbers of a true class and of a predicted class.


@dataclass(frozen=True)
class Case:
    """One picture with the model's answer for it. Cases are ordered by the confidence of their claims."""

    example: Example
    claim: ClassClaim
    predicted: str
    novelty: float | None
    head_weight: np.ndarray | None  # The weight of the last layer that answered, if that may not be the model's own.

    def __lt__(self, other: "Case") -> bool:
        return self.claim.confidence < other.claim.confidence


class Gallery:
    """The worst mistakes, some pictures for each cell of the confusion matrix, and a sample of each class."""

    def __init__(self, thresholds: np.ndarray | None) -> None:
        self.cells: dict[MatrixCell, list[Case]] = defaultdict(list)
        self._thresholds = thresholds
        self._samples: dict[tuple[str, float | None], Example] = {}
        self._mistakes: list[Case] = []  # This is a heap, with the least confident mistake at its top.
        self._matrix_pictures = 0

    @property
    def mistakes(self) -> list[Case]:
        """The most confident mistakes, with the worst first."""
        return sorted(self._mistakes, reverse=True)

    @property
    def cases(self) -> list[Case]:
        """All the cases that have been kept."""
        return [*self._mistakes, *(case for cases in self.cells.values() for case in cases)]

    @property
    def samples(self) -> list[Example]:
        """The first picture of each of the first few classes or values."""
        return list(self._samples.values())

    def add(self, batch: PredictionTable, has_matrix: bool) -> None:
        """Keep those pictures of a batch that may be shown. `has_matrix` says that there is a confusion matrix."""
        for row, is_wrong in enumerate(batch.is_wrong):
            case = self._case(batch, row)
            if len(self._samples) < _SAMPLES:
                self._samples.setdefault((case.example.label, case.example.value), case.example)
            if is_wrong:
                self._add_mistake(case)
            if has_matrix:
                self._add_to_cell(case, int(batch.labels[row]), is_wrong)

    def _case(self, batch: PredictionTable, row: int) -> Case:
        """Return the case in one row of a batch."""
        assert batch.examples is not None and batch.outputs is not None
        claim = batch.encoder.task.scoring.claim(batch.outputs[row], batch.labels[row], self._thresholds)
        novelty = None if batch.novelties is None else float(batch.novelties[row])
        head_weight = None if batch.head_weights is None else batch.head_weights[row]
        return Case(batch.examples[row], claim, batch.predicted[row], novelty, head_weight)

    def _add_mistake(self, case: Case) -> None:
        """Keep a mistake, in place of the least confident one if there are enough already."""
        if len(self._mistakes) < _MISTAKES:
            heapq.heappush(self._mistakes, case)
        else:
            heapq.heappushpop(self._mistakes, case)

    def _add_to_cell(self, case: Case, true_class: int, is_wrong: bool) -> None:
        """Keep a picture for its cell of the confusion matrix, if there is still room."""
        limit = _MAX_MATRIX_PICTURES if is_wrong else _MAX_MATRIX_PICTURES // 4
        if self._matrix_pictures >= limit:
            return
        cases = self.cells[true_class, case.claim.class_number]
        if len(cases) < CELL_PICTURES:
            cases.append(case)
            self._matrix_pictures += 1
