"""Scores gathered batch by batch, in memory that does not grow with the number of pictures."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

ECE_BINS = 15
DENSE_CONFUSION_CLASSES = 2000  # beyond this, a full matrix is mostly zeros and too large to write


class Tally:
    """Tallies of disjoint pictures add up to the tally of them all."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self.pairs = Counter[tuple[int, int]]()  # (true, predicted)
        self.top5_hits = 0
        self.total_loss = 0.0
        self.overconfidence = np.zeros(ECE_BINS)  # confidence minus hits, summed in each confidence bin

    def add(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        probabilities = probabilities.astype(np.float64)
        predicted, confidence = probabilities.argmax(1), np.nan_to_num(probabilities.max(1))
        true = probabilities[np.arange(len(labels)), labels][:, None]
        # Ties go to the earlier class, as in argmax.
        earlier = np.arange(len(self.classes)) < labels[:, None]
        ranks = ((probabilities > true) | ((probabilities == true) & earlier)).sum(1)
        self.pairs.update(zip(labels.tolist(), predicted.tolist(), strict=True))
        self.top5_hits += int((ranks < 5).sum())
        self.total_loss -= float(np.log(np.maximum(true, 1e-12)).sum())
        bins = np.clip(np.ceil(confidence * ECE_BINS).astype(int) - 1, 0, ECE_BINS - 1)
        np.add.at(self.overconfidence, bins, confidence - (predicted == labels))

    def __add__(self, other: "Tally") -> "Tally":
        both = Tally(self.classes)
        both.pairs = self.pairs + other.pairs
        both.top5_hits = self.top5_hits + other.top5_hits
        both.total_loss = self.total_loss + other.total_loss
        both.overconfidence = self.overconfidence + other.overconfidence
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

    def metrics(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "top1": self.top1,
            "top5": self.top5_hits / self.count,
            "loss": self.loss,
            "ece": float(np.abs(self.overconfidence).sum() / self.count),
            "classes": self.classes,
            "per_class": self._per_class(),
            "confusion": self._confusion(),
        }

    def _per_class(self) -> dict[str, dict[str, float]]:
        support, claimed = Counter[int](), Counter[int]()
        for (true, predicted), n in self.pairs.items():
            support[true] += n
            claimed[predicted] += n
        return {
            name: {
                "precision": self.pairs[i, i] / max(claimed[i], 1),
                "recall": self.pairs[i, i] / max(support[i], 1),
                "f1": 2 * self.pairs[i, i] / max(claimed[i] + support[i], 1),
                "support": support[i],
            }
            for i, name in enumerate(self.classes)
        }

    def _confusion(self) -> list[list[int]] | None:
        """Rows are true classes and columns predicted ones."""
        if len(self.classes) > DENSE_CONFUSION_CLASSES:
            return None
        matrix = np.zeros((len(self.classes), len(self.classes)), int)
        for pair, n in self.pairs.items():
            matrix[pair] = n
        return matrix.tolist()
