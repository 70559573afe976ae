"""The part of a task that measures answers against labels."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sightsmith.support.intervals import paired_interval, wilson_interval
from sightsmith.tasks.metrics.base import Metrics

# A function of logits, labels and a factor for the logits. It returns the likelihood of each label if the label is
# right, and its likelihood if it is a mistake.
Likelihoods = Callable[[np.ndarray, np.ndarray, float], tuple[np.ndarray, np.ndarray]]


class ComparedMetric(NamedTuple):
    """The metric by which models, or parts of the data, are compared."""

    key: str  # The JSON calls it this.
    pattern: str
    difference_pattern: str
    difference_factor: float = 1  # A difference is multiplied by this before it is formatted.
    difference_unit: str = ""
    higher_is_better: bool = True

    def format_difference(self, difference: float) -> str:
        return self.difference_pattern.format(self.difference_factor * difference)


class ClassClaim(NamedTuple):
    """The part of one picture's answer that the report shows, and by which it ranks the mistakes."""

    confidence: float  # In regression, this is the size of the error.
    class_number: int
    missed: bool = False  # True where the model says that the class is absent, although the picture has it.


class Scoring(ABC):
    """How the answers of a task are scored.

    Methods that take `true` and `predicted` work on those two columns of a table of predictions, which hold text.
    """

    summary_metrics: ClassVar[tuple[str, ...]]  # The JSON keys that sum a model up, with the main one first.
    compared: ComparedMetric = ComparedMetric("top1", "{:.1%}", "{:+.1f}", 100, " points")

    @abstractmethod
    def new_metrics(self, classes: Sequence[str], thresholds: np.ndarray | None = None) -> Metrics:
        """Return metrics to which no picture has been added yet."""

    def main_score(self, metrics: Metrics) -> float:
        """Return the value of the first of the summary metrics."""
        return metrics.score()

    def chance_score(self, metrics: Mapping[str, Any]) -> float:
        """Return the balanced score that guessing would get on the same pictures."""
        supports = [row["support"] for row in metrics["per_class"].values() if row["support"]]
        if not supports:
            return 1.0
        return float(np.mean(supports)) / metrics["count"]

    def calibration_error(self, metrics: Mapping[str, Any]) -> float | None:
        """Return the expected calibration error, or None if the outputs are not meant to be true probabilities."""
        return metrics["ece"]

    @abstractmethod
    def label_cells(self, labels: np.ndarray, classes: Sequence[str]) -> list[str]:
        """Return each picture's right answer as the text of a table's cell."""

    @abstractmethod
    def answer_cells(self, outputs: np.ndarray, thresholds: np.ndarray | None, classes: Sequence[str]) -> list[str]:
        """Return the model's answer for each picture as the text of a table's cell."""

    @abstractmethod
    def claim(self, outputs: np.ndarray, label: np.ndarray, thresholds: np.ndarray | None) -> ClassClaim:
        """Return what the report shows of one picture's answer."""

    def picture_scores(self, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return the number for each picture whose mean is the compared metric."""
        return true == predicted

    def interval(self, scores: np.ndarray, count: float) -> tuple[float, float]:
        """Return the 95% interval for the mean of picture scores that are worth `count` independent pictures."""
        return wilson_interval(float(scores.mean()), count)

    def paired_interval(self, scores: np.ndarray, others: np.ndarray, count: float, pairs: int) -> tuple[float, float]:
        """Return the 95% interval for the difference between two models' mean scores on the same pictures.

        The intervals of that many `pairs` of models hold together.
        """
        return paired_interval(scores, others, count, pairs)

    def rows_by_class(self, true: np.ndarray) -> dict[str, list[int]]:
        """Return the row numbers for each right answer, in the order of the answers' names."""
        rows = defaultdict(list)
        for row, label in enumerate(true):
            rows[label].append(row)
        return dict(sorted(rows.items()))

    def novelty_metrics(self, true: np.ndarray, novelties: np.ndarray | None) -> dict[str, Any]:
        """Return any metrics that are computed from the pictures' novelties."""
        return {}

    @abstractmethod
    def agrees(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Tell for each picture whether uncalibrated outputs agree with its label."""

    @abstractmethod
    def label_likelihoods(self, logits: np.ndarray, labels: np.ndarray) -> Likelihoods:
        """Return a function that judges labels for `audit`, for a model whose held-out logits are like these."""

    @abstractmethod
    def suggested_labels(self, outputs: np.ndarray, classes: Sequence[str]) -> list[str]:
        """Return the labels that `audit` suggests for one picture."""
