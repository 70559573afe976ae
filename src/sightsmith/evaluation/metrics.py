"""Metrics, gathered batch by batch."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from sightsmith.data.labels import Labels
from sightsmith.data.tasks import MULTI_LABEL, SINGLE_LABEL, Task
from sightsmith.evaluation.intervals import wilson_interval

ECE_BINS = 15
DENSE_CONFUSION_CLASSES = 2000  # beyond this, a full matrix is mostly zeros and too large to write
_FINE_BINS = 20 * ECE_BINS


class Confidences:
    """For each narrow band of confidence: the number of answers, their summed confidence, and how many were right."""

    def __init__(self) -> None:
        self.bins = np.zeros((_FINE_BINS, 3))

    def add(self, confidence: np.ndarray, right: np.ndarray) -> None:
        confidence = np.nan_to_num(confidence)
        bands = np.clip(np.ceil(confidence * _FINE_BINS).astype(int) - 1, 0, _FINE_BINS - 1)
        np.add.at(self.bins, bands, np.stack([np.ones_like(confidence), confidence, right], 1))

    @property
    def ece(self) -> float:
        count, confidence, right = self._coarse().T
        return float(np.abs(confidence - right).sum() / count.sum())

    def reliability(self) -> list[tuple[float, float, int]]:
        """Mean confidence, accuracy and number of answers, in each bin that has any."""
        return [(confidence / n, right / n, int(n)) for n, confidence, right in self._coarse().tolist() if n]

    def coverage(self) -> list[tuple[float, float, float]]:
        """The share answered, the accuracy among those, and the least confidence accepted; the surest first."""
        answered, _, right = self.bins[::-1].cumsum(0).T
        filled = np.flatnonzero(self.bins[::-1, 0])
        return [(answered[i] / answered[-1], right[i] / answered[i], 1 - (i + 1) / _FINE_BINS) for i in filled]

    def _coarse(self) -> np.ndarray:
        return self.bins.reshape(ECE_BINS, -1, 3).sum(1)


def rates(hits: int, claimed: int, support: int) -> dict[str, Any]:
    return {
        "precision": hits / max(claimed, 1),
        "recall": hits / max(support, 1),
        "f1": 2 * hits / max(claimed + support, 1),
        "support": support,
    }


class SingleLabelMetrics:
    """The metrics of disjoint sets of pictures can be added with `+`."""

    def __init__(self, classes: Sequence[str], thresholds: None = None) -> None:
        self.classes = list(classes)
        self.pairs = Counter[tuple[int, int]]()  # (true, predicted)
        self.top5_hits = 0
        self.total_loss = 0.0
        self.confidences = Confidences()

    def add(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        probabilities = probabilities.astype(np.float64)
        predicted, confidence = probabilities.argmax(1), probabilities.max(1)
        true = probabilities[np.arange(len(labels)), labels][:, None]
        # Ties go to the earlier class, as in argmax.
        earlier = np.arange(len(self.classes)) < labels[:, None]
        ranks = ((probabilities > true) | ((probabilities == true) & earlier)).sum(1)
        self.pairs.update(zip(labels.tolist(), predicted.tolist(), strict=True))
        self.top5_hits += int((ranks < 5).sum())
        self.total_loss -= float(np.log(np.maximum(true, 1e-12)).sum())
        self.confidences.add(confidence, predicted == labels)

    def __add__(self, other: "SingleLabelMetrics") -> "SingleLabelMetrics":
        both = SingleLabelMetrics(self.classes)
        both.pairs = self.pairs + other.pairs
        both.top5_hits = self.top5_hits + other.top5_hits
        both.total_loss = self.total_loss + other.total_loss
        both.confidences.bins = self.confidences.bins + other.confidences.bins
        return both

    @property
    def count(self) -> int:
        return self.pairs.total()

    @property
    def top1(self) -> float:
        return sum(n for (true, predicted), n in self.pairs.items() if true == predicted) / self.count

    @property
    def loss(self) -> float:
        return self.total_loss / self.count

    def score(self, balanced: bool = False) -> float:
        """What models are chosen by: accuracy, or the mean of the classes' recalls."""
        if not balanced:
            return self.top1
        return float(np.mean([row["recall"] for row in self._per_class().values() if row["support"]]))

    def to_json(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "top1": self.top1,
            "top1_interval": list(wilson_interval(self.top1, self.count)),
            "balanced_accuracy": self.score(balanced=True),
            "top5": self.top5_hits / self.count,
            "loss": self.loss,
            "ece": self.confidences.ece,
            "classes": self.classes,
            "per_class": self._per_class(),
            "confusion": self._confusion(),
        }

    def _per_class(self) -> dict[str, dict[str, float]]:
        support, claimed = Counter[int](), Counter[int]()
        for (true, predicted), n in self.pairs.items():
            support[true] += n
            claimed[predicted] += n
        return {name: rates(self.pairs[i, i], claimed[i], support[i]) for i, name in enumerate(self.classes)}

    def _confusion(self) -> list[list[int]] | None:
        """Rows are true classes and columns predicted ones."""
        if len(self.classes) > DENSE_CONFUSION_CLASSES:
            return None
        matrix = np.zeros((len(self.classes), len(self.classes)), int)
        for pair, n in self.pairs.items():
            matrix[pair] = n
        return matrix.tolist()


class MultiLabelMetrics:
    """Keeps every probability, since average precision ranks them all."""

    def __init__(self, classes: Sequence[str], thresholds: np.ndarray | None = None) -> None:
        self.classes = list(classes)
        self.thresholds = np.full(len(classes), 0.5) if thresholds is None else thresholds
        self.pairs = Counter[tuple[int, int]]()  # stays empty: several labels have no confusion matrix
        self._batches: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        self._batches.append((probabilities, labels.astype(bool)))

    def __add__(self, other: Any) -> "MultiLabelMetrics":
        both = MultiLabelMetrics(self.classes, self.thresholds)
        both._batches = self._batches + other._batches
        return both

    @property
    def count(self) -> int:
        return sum(len(labels) for _, labels in self._batches)

    @property
    def top1(self) -> float:
        """How often the likeliest class is among the labels."""
        return self._top(1)

    @property
    def loss(self) -> float:
        chances, truth = self._all()
        return float(-np.log(np.maximum(np.where(truth, chances, 1 - chances), 1e-12)).mean())

    def score(self, balanced: bool = False) -> float:
        """Mean average precision, over the classes that have pictures."""
        return float(np.mean([value for value in self._average_precisions() if value is not None] or [0]))

    @property
    def confidences(self) -> Confidences:
        """Of every yes or no, as the thresholds decide it."""
        chances, truth = self._all()
        said, confidences = chances >= self.thresholds, Confidences()
        confidences.add(np.where(said, chances, 1 - chances).ravel(), (said == truth).ravel())
        return confidences

    def to_json(self) -> dict[str, Any]:
        chances, truth = self._all()
        said = chances >= self.thresholds
        counts = np.stack([(said & truth).sum(0), said.sum(0), truth.sum(0)], 1)
        rows = zip(self.classes, counts.tolist(), self._average_precisions(), self.thresholds.tolist(), strict=True)
        per_class = {
            name: {**rates(*n), "claimed": n[1], "average_precision": ap, "threshold": limit}
            for name, n, ap, limit in rows
        }
        return {
            "count": self.count,
            "map": self.score(),
            "f1": float(np.mean([row["f1"] for row in per_class.values() if row["support"]] or [0])),
            "micro_f1": rates(*counts.sum(0).tolist())["f1"],
            "exact_match": float((said == truth).all(1).mean()),
            "top1": self.top1,
            "top5": self._top(5),
            "loss": self.loss,
            "ece": self.confidences.ece,
            "classes": self.classes,
            "per_class": per_class,
            "confusion": None,
        }

    def _all(self) -> tuple[np.ndarray, np.ndarray]:
        chances, truth = zip(*self._batches, strict=True)
        return np.vstack(chances).astype(np.float64), np.vstack(truth)

    def _top(self, count: int) -> float:
        chances, truth = self._all()
        return float(np.take_along_axis(truth, np.argsort(-chances, kind="stable")[:, :count], 1).any(1).mean())

    def _average_precisions(self) -> list[float | None]:
        chances, truth = self._all()
        columns = zip(truth.T, np.nan_to_num(chances.T), strict=True)
        return [average_precision(*column) if column[0].any() else None for column in columns]


def average_precision(truth: np.ndarray, chances: np.ndarray) -> float:
    """The mean, over the positives, of the precision among the pictures that score at least as high."""
    positives, everything = np.sort(chances[truth > 0]), np.sort(chances)
    right, claimed = (len(among) - np.searchsorted(among, positives) for among in (positives, everything))
    return float(np.mean(right / claimed))


Metrics = SingleLabelMetrics | MultiLabelMetrics
_METRICS: dict[Task, Any] = {SINGLE_LABEL: SingleLabelMetrics, MULTI_LABEL: MultiLabelMetrics}


def new_metrics(labels: Labels, thresholds: np.ndarray | None = None) -> Any:
    """Empty metrics for the task."""
    return _METRICS[labels.task](labels.classes, thresholds)
