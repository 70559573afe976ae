"""The metrics for pictures that each have one class."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from sightsmith.support.intervals import wilson_interval
from sightsmith.tasks.metrics.base import DENSE_CONFUSION_CLASSES, ConfidenceBins, Metrics, class_rates


class SingleLabelMetrics(Metrics):
    """Accuracy, log loss and calibration. It keeps only counts, so its memory does not grow with the pictures."""

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__(classes)
        self.top5_hits = 0
        self.total_loss = 0.0
        self.confidence_bins = ConfidenceBins()

    def add(self, outputs: np.ndarray, labels: np.ndarray) -> None:
        """Add a batch of pictures."""
        probabilities = outputs.astype(np.float64)
        predicted = probabilities.argmax(1)
        self.confusions.update(zip(labels.tolist(), predicted.tolist(), strict=True))
        self.confidence_bins.add(probabilities.max(1), predicted == labels)

        true_probability = probabilities[np.arange(len(labels)), labels][:, None]
        self.total_loss -= float(np.log(np.maximum(true_probability, 1e-12)).sum())

        # Of two classes that are equally likely, the earlier ranks first, as in argmax.
        is_earlier = np.arange(len(self.classes)) < labels[:, None]
        outranks_truth = (probabilities > true_probability) | ((probabilities == true_probability) & is_earlier)
        self.top5_hits += int((outranks_truth.sum(1) < 5).sum())

    def __add__(self, other: "SingleLabelMetrics") -> "SingleLabelMetrics":
        both = SingleLabelMetrics(self.classes)
        both.confusions = self.confusions + other.confusions
        both.top5_hits = self.top5_hits + other.top5_hits
        both.total_loss = self.total_loss + other.total_loss
        both.confidence_bins.totals = self.confidence_bins.totals + other.confidence_bins.totals
        return both

    @property
    def count(self) -> int:
        return self.confusions.total()

    @property
    def top1(self) -> float:
        right = sum(count for (true, predicted), count in self.confusions.items() if true == predicted)
        return right / self.count

    @property
    def loss(self) -> float:
        return self.total_loss / self.count

    def score(self, balanced: bool = False) -> float:
        """Return the accuracy, or with `balanced` the mean of the classes' recalls."""
        if not balanced:
            return self.top1
        return float(np.mean([rates["recall"] for rates in self._per_class().values() if rates["support"]]))

    def to_json(self) -> dict[str, Any]:
        """Return all the metrics, as metrics.json holds them."""
        return {
            "count": self.count,
            "top1": self.top1,
            "top1_interval": list(wilson_interval(self.top1, self.count)),
            "balanced_accuracy": self.score(balanced=True),
            "top5": self.top5_hits / self.count,
            "loss": self.loss,
            "ece": self.confidence_bins.ece,
            "classes": self.classes,
            "per_class": self._per_class(),
            "confusion": self._confusion_matrix(),
        }

    def _per_class(self) -> dict[str, dict[str, float]]:
        """Return each class's precision, recall, F1 and support."""
        supports = Counter[int]()
        predictions = Counter[int]()
        for (true, predicted), count in self.confusions.items():
            supports[true] += count
            predictions[predicted] += count
        return {
            name: class_rates(self.confusions[number, number], predictions[number], supports[number])
            for number, name in enumerate(self.classes)
        }

    def _confusion_matrix(self) -> list[list[int]] | None:
        """Return the matrix with a row for each true class, or None if there are too many classes."""
        if len(self.classes) > DENSE_CONFUSION_CLASSES:
            return None
        matrix = np.zeros((len(self.classes), len(self.classes)), int)
        for cell, count in self.confusions.items():
            matrix[cell] = count
        return matrix.tolist()
