"""Scores where a picture may have any number of labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sightsmith.evaluation.metrics import Confidences, Tally, rates


class MultiLabelTally:
    """Keeps every probability, since average precision ranks them all."""

    def __init__(self, classes: Sequence[str], thresholds: np.ndarray | None = None) -> None:
        self.classes = list(classes)
        self.thresholds = np.full(len(classes), 0.5) if thresholds is None else thresholds
        self._batches: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        self._batches.append((probabilities, labels.astype(bool)))

    def __add__(self, other: Any) -> "MultiLabelTally":
        both = MultiLabelTally(self.classes, self.thresholds)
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

    def merit(self, balanced: bool = False) -> float:
        """Mean average precision, over the classes that have pictures."""
        return float(np.mean([value for value in self._average_precisions() if value is not None] or [0]))

    @property
    def confidences(self) -> Confidences:
        """Of every yes or no."""
        chances, truth = self._all()
        said, confidences = chances >= 0.5, Confidences()
        confidences.add(np.where(said, chances, 1 - chances).ravel(), (said == truth).ravel())
        return confidences

    def metrics(self) -> dict[str, Any]:
        chances, truth = self._all()
        said = chances >= self.thresholds
        counts = np.stack([(said & truth).sum(0), said.sum(0), truth.sum(0)], 1)
        rows = zip(self.classes, counts.tolist(), self._average_precisions(), self.thresholds.tolist(), strict=True)
        per_class = {name: {**rates(*n), "average_precision": ap, "threshold": limit} for name, n, ap, limit in rows}
        return {
            "count": self.count,
            "map": self.merit(),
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
        from sklearn.metrics import average_precision_score

        chances, truth = self._all()
        columns = zip(truth.T, np.nan_to_num(chances.T), strict=True)
        return [float(average_precision_score(*column)) if column[0].any() else None for column in columns]


AnyTally = Tally | MultiLabelTally


def tally_for(classes: Sequence[str], multi_label: bool, thresholds: np.ndarray | None = None) -> Any:
    return MultiLabelTally(classes, thresholds) if multi_label else Tally(classes)
