"""The base class of the metrics, and the pieces that several tasks share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

ECE_BINS = 15  # The expected calibration error is taken over this many bins of confidence.
DENSE_CONFUSION_CLASSES = 2000  # With more classes, a confusion matrix is mostly zeros and too large to write.
_FINE_BINS = 20 * ECE_BINS
_SUREST_SHARE = 0.8


class ReliabilityPoint(NamedTuple):
    """The answers in one bin of confidence."""

    confidence: float
    accuracy: float
    count_of_answers: int


class CoveragePoint(NamedTuple):
    """What is kept if only answers with at least some confidence are accepted."""

    share: float
    accuracy: float
    confidence: float


class ConfidenceBins:
    """A histogram of answers by their confidence.

    Each row of `totals` is a narrow bin. It holds the number of answers, their summed confidence, and the number that
    were right.
    """

    def __init__(self) -> None:
        self.totals = np.zeros((_FINE_BINS, 3))

    def add(self, confidences: np.ndarray, is_right: np.ndarray) -> None:
        """Count some answers in their bins."""
        confidences = np.nan_to_num(confidences)
        bins = np.clip(np.ceil(confidences * _FINE_BINS).astype(int) - 1, 0, _FINE_BINS - 1)
        np.add.at(self.totals, bins, np.stack([np.ones_like(confidences), confidences, is_right], 1))

    @property
    def ece(self) -> float:
        """The expected calibration error: the mean gap between confidence and accuracy."""
        counts, confidences, right = self._coarse_totals().T
        return float(np.abs(confidences - right).sum() / counts.sum())

    def reliability(self) -> list[ReliabilityPoint]:
        """Return a point for each of the `ECE_BINS` bins that has any answers."""
        points = []
        for count, confidence, right in self._coarse_totals().tolist():
            if count:
                points.append(ReliabilityPoint(confidence / count, right / count, int(count)))
        return points

    def coverage(self) -> list[CoveragePoint]:
        """Return a point for each narrow bin that has any answers, from the surest to the least sure."""
        surest_first = self.totals[::-1]
        accepted, _, right = surest_first.cumsum(0).T
        points = []
        for index in np.flatnonzero(surest_first[:, 0]).tolist():
            share = float(accepted[index] / accepted[-1])
            accuracy = float(right[index] / accepted[index])
            points.append(CoveragePoint(share, accuracy, 1 - (index + 1) / _FINE_BINS))
        return points

    def surest(self) -> CoveragePoint:
        """Return the first point of `coverage` that keeps four fifths of the answers."""
        return next(point for point in self.coverage() if point.share >= _SUREST_SHARE)

    def _coarse_totals(self) -> np.ndarray:
        return self.totals.reshape(ECE_BINS, -1, 3).sum(1)


def class_rates(true_positives: int, predicted: int, support: int) -> dict[str, Any]:
    """Return a class's precision, recall and F1, from the numbers of pictures that were given it and that have it."""
    return {
        "precision": true_positives / max(predicted, 1),
        "recall": true_positives / max(support, 1),
        "f1": 2 * true_positives / max(predicted + support, 1),
        "support": support,
    }


class Metrics(ABC):
    """The metrics of some pictures. Those of two disjoint sets of pictures can be added with `+`."""

    # A subclass sets these four, or makes them properties. The last two are None where they have no meaning.
    count: Any
    loss: Any
    top1: Any
    confidence_bins: Any

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        # The pictures are counted by their true and predicted class. It stays empty in a task without such a matrix.
        self.confusions = Counter[tuple[int, int]]()

    @abstractmethod
    def add(self, outputs: np.ndarray, labels: np.ndarray) -> None:
        """Add a batch of pictures."""

    @abstractmethod
    def __add__(self, other: Any) -> "Metrics": ...

    @abstractmethod
    def score(self, balanced: bool = False) -> float:
        """Return the selection metric, of which more is better. With `balanced`, every class counts alike."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Return all the metrics, as metrics.json holds them."""
