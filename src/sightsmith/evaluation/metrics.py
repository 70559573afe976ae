"""Scores gathered batch by batch, in memory that does not grow with the number of pictures."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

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


def wilson_interval(share: float, count: int, z: float = 1.96) -> tuple[float, float]:
    """Where the true share lies, with 95% confidence."""
    centre = share + z**2 / (2 * count)
    reach = z * (share * (1 - share) / count + z**2 / (4 * count**2)) ** 0.5
    return max(0, (centre - reach) / (1 + z**2 / count)), min(1, (centre + reach) / (1 + z**2 / count))


class Tally:
    """Tallies of disjoint pictures add up to the tally of them all."""

    def __init__(self, classes: Sequence[str]) -> None:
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

    def __add__(self, other: "Tally") -> "Tally":
        both = Tally(self.classes)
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

    def merit(self, balanced: bool = False) -> float:
        """What models are chosen by: accuracy, or the mean of the classes' recalls."""
        if not balanced:
            return self.top1
        return float(np.mean([row["recall"] for row in self._per_class().values() if row["support"]]))

    def metrics(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "top1": self.top1,
            "top1_interval": list(wilson_interval(self.top1, self.count)),
            "balanced_accuracy": self.merit(balanced=True),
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
