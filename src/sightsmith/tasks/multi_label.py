"""Each picture has any number of labels, and each label is a yes-or-no question of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sightsmith.tasks.metrics import Confidences, Figure, Metrics, rates
from sightsmith.tasks.operators import Operate
from sightsmith.tasks.task import Task

if TYPE_CHECKING:
    from torch import Tensor

_FEWEST_POSITIVES = 5  # with fewer, a class keeps the threshold of a half
# Where a class is hardly learnt, the best F1 comes from claiming it for nearly every picture.
_THRESHOLDS = (0.2, 0.9)


@dataclass(frozen=True)
class MultiLabel(Task):
    """Encoded labels are N×K zeros and ones."""

    name = "multi-label"
    several = True
    activation = "Sigmoid"
    recipe_changes: ClassVar = {"loss": "sigmoid"}
    scored = ("map", "f1", "top1")
    columns: ClassVar = {"average_precision": "average precision", "threshold": "threshold"}
    gives = "any number of labels"
    right = "wholly right"
    answers = "Each yes or no for a class counts as an answer."

    def encode(self, numbers: Sequence[Sequence[int]], classes: int) -> np.ndarray:
        rows = np.zeros((len(numbers), classes), np.float32)
        for row, present in zip(rows, numbers, strict=True):
            row[list(present)] = 1
        return rows

    def log_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        return float((np.logaddexp(0, logits) - logits * (labels * (1 - 2 * smoothing) + smoothing)).mean(dtype=float))

    def constant_logits(self, targets: np.ndarray) -> np.ndarray:
        shares = (targets.sum(0) + 0.5) / (len(targets) + 1)
        return np.log(shares / (1 - shares))

    def losses(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (np.logaddexp(0, logits) - logits * targets).sum(1), self.probabilities(logits) - targets

    def logits_of(self, probabilities: np.ndarray) -> np.ndarray:
        return super().logits_of(probabilities) - np.log((1 - probabilities).clip(1e-8))

    def thresholds(self, stored: Sequence[float] | None, classes: int) -> np.ndarray:
        return np.array(stored or [0.5] * classes)

    def fit_thresholds(self, probabilities: np.ndarray, labels: np.ndarray, count: float) -> tuple[float, ...]:
        return tuple(best_threshold(*column) for column in zip(probabilities.T, labels.T, strict=True))

    def decide(self, operate: Operate, probabilities: Any, thresholds: np.ndarray | None) -> dict[str, Any]:
        """A picture's confidence is that of its least sure yes or no."""
        present = operate("GreaterOrEqual", probabilities, thresholds)
        each = operate("Where", present, probabilities, operate("Sub", 1.0, probabilities))
        return {"confidence": operate("ReduceMin", each, [1], keepdims=0), "present": present}

    def claim(self, probabilities: np.ndarray, label: np.ndarray, thresholds: Any) -> tuple[float, int, bool]:
        """The surest of its wrong answers."""
        errors = np.abs(probabilities - label)
        worst = int(np.where((probabilities >= thresholds) != label, errors, -1).argmax())
        return float(errors[worst]), worst, bool(label[worst])

    def label_chances(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
        return 1 - np.abs(probabilities - labels), 1

    def agrees(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.abs(probabilities - labels).max(1) <= 0.5

    def neutral(self, weight: np.ndarray) -> np.ndarray:
        return np.zeros_like(weight[0])

    def smoothed(self, labels: "Tensor", prior: "Tensor", smoothing: float) -> "Tensor":
        return labels.lerp(prior.new_full((), 0.5), smoothing)

    def soft_targets(self, logits: "Tensor") -> "Tensor":
        return logits.sigmoid()

    def picture_weights(self, labels: "Tensor", class_weights: "Tensor") -> "Tensor":
        """The mean weight of the picture's classes, or 1 if it has none."""
        return (labels @ class_weights / labels.sum(1)).where(labels.any(1), 1)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels.argmax(1)

    def metrics(self, classes: Sequence[str], thresholds: np.ndarray | None = None) -> Metrics:
        return MultiLabelMetrics(classes, thresholds)

    def figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        return [
            Figure("mAP", "mean average precision", metrics["map"]),
            Figure("F1", "F1", metrics["f1"], "the mean over classes"),
            Figure(self.right, self.right, metrics["exact_match"], "every label, and no other"),
        ]

    def baseline(self, metrics: Mapping[str, Any]) -> Figure:
        guessed = _guessed_map(metrics["per_class"], metrics["count"])
        return Figure("baseline", "by guessing", guessed, "the same, without looking at the picture")


def _guessed_map(per_class: Mapping[str, Any], count: int) -> float:
    """A guess's average precision is its class's frequency."""
    return float(np.mean([row["support"] for row in per_class.values() if row["support"]] or [0]) / count)


def best_threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The threshold with the best F1, midway between the two probabilities that it divides."""
    if truth.sum() < _FEWEST_POSITIVES:
        return 0.5
    order = np.argsort(-probabilities, kind="stable")
    ranked = np.append(probabilities[order], 0)
    f1 = 2 * truth[order].cumsum() / (np.arange(1, len(order) + 1) + truth.sum())
    cut = int(np.where(ranked[:-1] > ranked[1:], f1, -1).argmax())
    return float(np.clip((ranked[cut] + ranked[cut + 1]) / 2, *_THRESHOLDS))


class MultiLabelMetrics(Metrics):
    """Keeps every probability, since average precision ranks them all."""

    def __init__(self, classes: Sequence[str], thresholds: np.ndarray | None = None) -> None:
        super().__init__(classes)
        self.thresholds = np.full(len(classes), 0.5) if thresholds is None else thresholds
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
            "baseline_map": _guessed_map(per_class, self.count),
            "answer_accuracy": float((said == truth).mean()),
            "surest": self.confidences.surest(),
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
