"""Each picture has one class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sightsmith.support.errors import require
from sightsmith.support.intervals import wilson_interval
from sightsmith.tasks.metrics import DENSE_CONFUSION_CLASSES, Confidences, Figure, Metrics, rare_recall, rates
from sightsmith.tasks.operators import Operate
from sightsmith.tasks.task import Task

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class SingleLabel(Task):
    """Encoded labels are N class numbers."""

    name = "single-label"
    several = False
    activation = "Softmax"
    scored = ("top1", "balanced_accuracy")
    gives = "one label"
    right = "top-1"

    def encode(self, numbers: Sequence[Sequence[int]], classes: int) -> np.ndarray:
        return np.array([number for [number] in numbers], np.int64)

    def log_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        shifted = logits - logits.max(1, keepdims=True)
        expected = (1 - smoothing) * shifted[np.arange(len(labels)), labels] + smoothing * shifted.mean(1)
        return float((np.log(np.exp(shifted).sum(1)) - expected).mean(dtype=float))

    def targets(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return (labels[:, None] == np.arange(classes)).astype(np.float32)

    def constant_logits(self, targets: np.ndarray) -> np.ndarray:
        logs = np.log(targets.mean(0).clip(0.5 / len(targets)))
        return logs - logs.mean()

    def losses(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shifted = logits - logits.max(1, keepdims=True)
        totals = (raised := np.exp(shifted)).sum(1)
        return np.log(totals) - (shifted * targets).sum(1), raised / totals[:, None] - targets

    def lead(self, operate: Operate, logits: Any) -> Any:
        """Of the likeliest class over the mean."""
        return operate("Sub", *(operate(name, logits, [1], keepdims=0) for name in ("ReduceMax", "ReduceMean")))

    def decide(self, operate: Operate, probabilities: Any, thresholds: np.ndarray | None) -> dict[str, Any]:
        return {"confidence": operate("ReduceMax", probabilities, [1], keepdims=0)}

    def claim(self, probabilities: np.ndarray, label: np.ndarray, thresholds: Any) -> tuple[float, int, bool]:
        return float(probabilities.max()), int(probabilities.argmax()), False

    def label_chances(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
        return np.take_along_axis(probabilities, labels[:, None], 1), probabilities.shape[1] - 1

    def agrees(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return probabilities[np.arange(len(labels)), labels] >= probabilities.max(1)

    def neutral(self, weight: np.ndarray) -> np.ndarray:
        return weight.mean(0)  # raising every logit alike does not change a softmax

    def smoothed(self, labels: "Tensor", prior: "Tensor", smoothing: float) -> "Tensor":
        """q′(k) = (1−ε)·δ(k, y) + ε·u(k), from section 7 of the Inception paper."""
        return prior.new_zeros(len(labels), len(prior)).scatter_(1, labels[:, None], 1).lerp(prior, smoothing)

    def soft_targets(self, logits: "Tensor") -> "Tensor":
        return logits.softmax(1)

    def picture_weights(self, labels: "Tensor", class_weights: "Tensor") -> "Tensor":
        return class_weights[labels]

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def metrics(self, classes: Sequence[str], thresholds: np.ndarray | None = None) -> Metrics:
        return SingleLabelMetrics(classes)

    def figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        supports = [row["support"] for row in metrics["per_class"].values() if row["support"]]
        top1 = Figure("top-1", "accuracy", metrics["top1"], interval=metrics["top1_interval"])
        top5 = Figure("top-5", "top-5", metrics["top5"], "among the five likeliest")
        even = Figure("balanced accuracy", "balanced accuracy", metrics["balanced_accuracy"], "each class counts alike")
        return [top1] + [top5] * (len(metrics["per_class"]) > 5) + [even] * (max(supports) > 1.2 * min(supports))

    def leading(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Among many classes, the rarest is only one of a long tail."""
        return rare_recall(metrics) if len(metrics["per_class"]) <= 20 else []

    def expected(self, named: Mapping[int, float], usual: np.ndarray) -> np.ndarray:
        """The classes that are not named share the rest as they usually do."""
        shares, rest = super().expected(named, usual), ~np.isin(np.arange(len(usual)), list(named))
        left = 1 - sum(named.values())
        require(
            left > 0 if rest.any() else abs(left) < 0.01, "The shares in --expect must add up to 100% with any others."
        )
        shares[rest] *= left / max(shares[rest].sum(), 1e-12)
        return shares / shares.sum()

    def baseline(self, metrics: Mapping[str, Any]) -> Figure:
        commonest = max(row["support"] for row in metrics["per_class"].values())
        return Figure("baseline", "baseline", commonest / metrics["count"], "always the commonest class")


class SingleLabelMetrics(Metrics):
    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__(classes)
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
        """The accuracy, or the mean of the classes' recalls."""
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
