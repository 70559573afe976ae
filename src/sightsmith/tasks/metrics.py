"""What the metrics of every task are made of."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sightsmith.support.intervals import wilson_interval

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

    def surest(self) -> dict[str, float]:
        """The point of `coverage` that first keeps four fifths of the answers."""
        point = next(point for point in self.coverage() if point[0] >= 0.8)
        return dict(zip(("share", "accuracy", "confidence"), map(float, point), strict=True))

    def _coarse(self) -> np.ndarray:
        return self.bins.reshape(ECE_BINS, -1, 3).sum(1)


def rates(hits: int, claimed: int, support: int) -> dict[str, Any]:
    return {
        "precision": hits / max(claimed, 1),
        "recall": hits / max(support, 1),
        "f1": 2 * hits / max(claimed + support, 1),
        "support": support,
    }


class Metrics(ABC):
    """Gathered batch by batch. Those of disjoint sets of pictures can be added with `+`."""

    count: Any  # these four may be properties
    top1: Any
    loss: Any
    confidences: Any

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self.pairs = Counter[tuple[int, int]]()  # (true, predicted); empty where there is no confusion matrix

    @abstractmethod
    def add(self, probabilities: np.ndarray, labels: np.ndarray) -> None: ...

    @abstractmethod
    def __add__(self, other: Any) -> "Metrics": ...

    @abstractmethod
    def score(self, balanced: bool = False) -> float:
        """What models are chosen by."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Figure:
    """One number of a score, as it is shown."""

    name: str  # in a line of text
    title: str  # on a page
    value: float
    meaning: str = ""
    interval: Sequence[float] | None = None
    pattern: str = "{:.1%}"

    @property
    def shown(self) -> str:
        return self.pattern.format(self.value)

    @property
    def note(self) -> str:
        return (
            f"95% interval {self.pattern} to {self.pattern}".format(*self.interval) if self.interval else self.meaning
        )

    def __str__(self) -> str:
        return f"{self.name} {self.shown}" + f" ({self.note})" * bool(self.interval)


def rare_recall(metrics: Mapping[str, Any]) -> list[Figure]:
    """Of the rarest class, if the commonest has over twice its pictures, and a constant would so look good."""
    present = {name: row for name, row in metrics["per_class"].items() if row["support"]}
    (name, row), most = (
        min(present.items(), key=lambda item: item[1]["support"]),
        max(r["support"] for r in present.values()),
    )
    if most <= 2 * row["support"] or (most < 0.6 * metrics["count"] and most <= 4 * row["support"]):
        return []
    return [recall_figure(f"recall of {name}", name, metrics)]


def recall_figure(title: str, name: str, metrics: Mapping[str, Any]) -> Figure:
    row = metrics["per_class"][name]
    count = metrics.get("independent", {}).get(name, row["support"])
    return Figure(title, title, row["recall"], interval=wilson_interval(row["recall"], count))
