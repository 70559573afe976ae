"""The metrics for pictures that each have any number of labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sightsmith.tasks.metrics.base import ConfidenceBins, Metrics, class_rates


class MultiLabelMetrics(Metrics):
    """Mean average precision, F1 and calibration. It keeps every probability, since average precision ranks them."""

    def __init__(self, classes: Sequence[str], thresholds: np.ndarray | None = None) -> None:
        super().__init__(classes)
        self.thresholds = np.full(len(classes), 0.5) if thresholds is None else thresholds
        self._batches: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, outputs: np.ndarray, labels: np.ndarray) -> None:
        self._batches.append((outputs, labels.astype(bool)))

    def __add__(self, other: Any) -> "MultiLabelMetrics":
        both = MultiLabelMetrics(self.classes, self.thresholds)
        both._batches = self._batches + other._batches
        return both

    @property
    def count(self) -> int:
        return sum(len(labels) for _, labels in self._batches)

    @property
    def top1(self) -> float:
        """The share of the pictures whose likeliest class is among their labels."""
        return self._top_k(1)

    @property
    def loss(self) -> float:
        """The binary cross-entropy, as a mean over the pictures and the classes."""
        probabilities, truth = self._stacked()
        probability_of_truth = np.where(truth, probabilities, 1 - probabilities)
        return float(-np.log(np.maximum(probability_of_truth, 1e-12)).mean())

    @property
    def confidence_bins(self) -> ConfidenceBins:
        """The histogram of confidence, in which every yes or no for a class is one answer."""
        probabilities, truth = self._stacked()
        predicted = probabilities >= self.thresholds
        confidences = np.where(predicted, probabilities, 1 - probabilities)
        bins = ConfidenceBins()
        bins.add(confidences.ravel(), (predicted == truth).ravel())
        return bins

    def score(self, balanced: bool = False) -> float:
        """Return the mean average precision over the classes that have pictures. Each class counts alike anyway."""
        precisions = [precision for precision in self._average_precisions() if precision is not None]
        return float(np.mean(precisions or [0]))

    def to_json(self) -> dict[str, Any]:
        """Return all the metrics, as metrics.json holds them."""
        probabilities, truth = self._stacked()
        predicted = probabilities >= self.thresholds
        per_class = self._per_class(predicted, truth)
        overall = class_rates(int((predicted & truth).sum()), int(predicted.sum()), int(truth.sum()))
        bins = self.confidence_bins
        return {
            "count": self.count,
            "map": self.score(),
            "f1": float(np.mean([rates["f1"] for rates in per_class.values() if rates["support"]] or [0])),
            "micro_f1": overall["f1"],
            "exact_match": float((predicted == truth).all(1).mean()),
            "baseline_map": map_by_guessing(per_class, self.count),
            "answer_accuracy": float((predicted == truth).mean()),
            "surest": bins.surest()._asdict(),
            "top1": self.top1,
            "top5": self._top_k(5),
            "loss": self.loss,
            "ece": bins.ece,
            "classes": self.classes,
            "per_class": per_class,
            "confusion": None,
        }

    def _per_class(self, predicted: np.ndarray, truth: np.ndarray) -> dict[str, dict[str, Any]]:
        """Return each class's rates, with its average precision and its threshold."""
        true_positives = (predicted & truth).sum(0).tolist()
        predictions = predicted.sum(0).tolist()
        supports = truth.sum(0).tolist()
        precisions = self._average_precisions()
        return {
            name: {
                **class_rates(true_positives[number], predictions[number], supports[number]),
                "claimed": predictions[number],
                "average_precision": precisions[number],
                "threshold": float(self.thresholds[number]),
            }
            for number, name in enumerate(self.classes)
        }

    def _stacked(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities and the labels of all the batches, as two N×K arrays."""
        probabilities, truth = zip(*self._batches, strict=True)
        return np.vstack(probabilities).astype(np.float64), np.vstack(truth)

    def _top_k(self, k: int) -> float:
        """Return the share of the pictures that have one of their k likeliest classes."""
        probabilities, truth = self._stacked()
        likeliest = np.argsort(-probabilities, kind="stable")[:, :k]
        return float(np.take_along_axis(truth, likeliest, 1).any(1).mean())

    def _average_precisions(self) -> list[float | None]:
        """Return each class's average precision, or None for a class without pictures."""
        probabilities, truth = self._stacked()
        columns = zip(truth.T, np.nan_to_num(probabilities.T), strict=True)
        return [average_precision(has_class, scores) if has_class.any() else None for has_class, scores in columns]


def average_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    """Return the mean, over the positives, of the precision among the pictures that score at least as high."""
    positives = np.sort(scores[truth > 0])
    true_positives = len(positives) - np.searchsorted(positives, positives)
    predictions = len(scores) - np.searchsorted(np.sort(scores), positives)
    return float(np.mean(true_positives / predictions))


def map_by_guessing(per_class: Mapping[str, Any], picture_count: int) -> float:
    """Return the mean average precision of guessing. A guess's average precision is its class's frequency."""
    supports = [rates["support"] for rates in per_class.values() if rates["support"]]
    return float(np.mean(supports or [0]) / picture_count)
