"""The task in which each picture has any number of labels. Its encoded labels are N×K zeros and ones.

Each class is a yes-or-no question of its own, with a sigmoid and a threshold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sightsmith.tasks.metrics.base import Metrics
from sightsmith.tasks.metrics.multi_label import MultiLabelMetrics
from sightsmith.tasks.operators import Operate, in_numpy
from sightsmith.tasks.parts.calibrating import Calibrating
from sightsmith.tasks.parts.deciding import Deciding, Decision
from sightsmith.tasks.parts.reading import Reading
from sightsmith.tasks.parts.scoring import ClassClaim, Likelihoods, Scoring
from sightsmith.tasks.parts.training import Training
from sightsmith.tasks.task import Task
from sightsmith.tasks.telling.multi_label import MultiLabelTelling

if TYPE_CHECKING:  # The light runtime has no torch.
    from torch import Tensor

_DEFAULT_THRESHOLD = 0.5
_MIN_POSITIVES = 5  # A class with fewer held-out pictures keeps the default threshold.
# A threshold is bounded, because the best F1 of a class that is hardly learnt comes from giving it to every picture.
_THRESHOLD_BOUNDS = (0.2, 0.9)


class MultiLabelReading(Reading):
    """Joins a table's rows for one picture, and encodes its labels as a row of zeros and ones."""

    multi_label = True

    def option_changes(self, labels_in_paths: bool) -> dict[str, Any]:
        return {"multi_label": True}

    def can_score(self, answer_numbers: Sequence[float]) -> bool:
        """Return True, since a picture without any of the model's classes has a right answer too."""
        return True

    def encode(self, answer_numbers: Sequence[Sequence[int]], class_count: int) -> np.ndarray:
        """Return a row for each picture, with a one for each of its classes."""
        rows = np.zeros((len(answer_numbers), class_count), np.float32)
        for row, class_numbers in zip(rows, answer_numbers, strict=True):
            row[list(class_numbers)] = 1
        return rows


class MultiLabelTraining(Training):
    """Trains with binary cross-entropy for each class."""

    recipe_changes: ClassVar = {"loss": "sigmoid"}

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels.argmax(1)

    def constant_logits(self, targets: np.ndarray) -> np.ndarray:
        """Return the log-odds of each class. Half a picture is added on each side, so that none is infinite."""
        shares = (targets.sum(0) + 0.5) / (len(targets) + 1)
        return np.log(shares / (1 - shares))

    def losses_and_gradients(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        losses = (np.logaddexp(0, logits) - logits * targets).sum(1)
        return losses, in_numpy("Sigmoid", logits) - targets

    def log_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        targets = labels * (1 - 2 * smoothing) + smoothing
        return float((np.logaddexp(0, logits) - logits * targets).mean(dtype=float))

    def smoothed_targets(self, labels: "Tensor", prior: "Tensor", smoothing: float) -> "Tensor":
        return labels.lerp(prior.new_full((), 0.5), smoothing)

    def soft_targets(self, logits: "Tensor") -> "Tensor":
        return logits.sigmoid()

    def picture_weights(self, labels: "Tensor", class_weights: "Tensor") -> "Tensor":
        """Return the mean weight of each picture's classes, or 1 for a picture that has none."""
        mean_weights = labels @ class_weights / labels.sum(1)
        return mean_weights.where(labels.any(1), 1)


class MultiLabelCalibrating(Calibrating):
    """Gives each class the threshold with the best F1."""

    def fit_thresholds(self, outputs: np.ndarray, labels: np.ndarray, count: float) -> tuple[float, ...]:
        columns = zip(outputs.T, labels.T, strict=True)
        return tuple(best_threshold(probabilities, truth) for probabilities, truth in columns)


def best_threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """Return one class's threshold with the best F1. It lies midway between the two probabilities that it divides."""
    if truth.sum() < _MIN_POSITIVES:
        return _DEFAULT_THRESHOLD
    order = np.argsort(-probabilities, kind="stable")
    ranked = np.append(probabilities[order], 0)

    # This is the F1 if the class is given to the likeliest picture, to the two likeliest, and so on.
    f1 = 2 * truth[order].cumsum() / (np.arange(1, len(order) + 1) + truth.sum())
    can_cut = ranked[:-1] > ranked[1:]
    last_accepted = int(np.where(can_cut, f1, -1).argmax())
    midway = (ranked[last_accepted] + ranked[last_accepted + 1]) / 2
    return float(np.clip(midway, *_THRESHOLD_BOUNDS))


class MultiLabelDeciding(Deciding):
    """Answers with every class whose probability reaches its threshold."""

    has_thresholds = True

    def activate(self, operate: Operate, logits: Any) -> Any:
        return operate("Sigmoid", logits)

    def logits_of(self, outputs: np.ndarray) -> np.ndarray:
        return super().logits_of(outputs) - np.log((1 - outputs).clip(1e-8))

    def thresholds(self, stored: Sequence[float] | None, class_count: int) -> np.ndarray:
        return np.array(stored or [_DEFAULT_THRESHOLD] * class_count)

    def decide(self, operate: Operate, outputs: Any, thresholds: np.ndarray | None) -> Decision:
        """Return which classes are present. A picture's confidence is that of its least sure yes or no."""
        present = operate("GreaterOrEqual", outputs, thresholds)
        confidences = operate("Where", present, outputs, operate("Sub", 1.0, outputs))
        return {"confidence": operate("ReduceMin", confidences, [1], keepdims=0), "present": present}

    def pool_frames(
        self, outputs: np.ndarray, novelties: np.ndarray, background: Sequence[int]
    ) -> tuple[np.ndarray, int]:
        """Give a group each label that any frame has, but the background only if all have it."""
        pooled = outputs.max(0)
        pooled[list(background)] = outputs.min(0)[list(background)]
        return pooled, int((outputs @ pooled).argmax())

    def prediction_fields(self, outputs: np.ndarray, decision: Decision, classes: Sequence[str]) -> dict[str, Any]:
        """Return the usual fields, and as `labels` the classes that are present, the likeliest first."""
        [present] = decision["present"]
        order = np.argsort(-outputs, kind="stable")
        labels = [classes[number] for number in order[present[order]]]
        return super().prediction_fields(outputs, decision, classes) | {"labels": labels}


class MultiLabelScoring(Scoring):
    """Counts a picture as right if it gets all of its labels and no other."""

    summary_metrics = ("map", "f1", "top1")

    def new_metrics(self, classes: Sequence[str], thresholds: np.ndarray | None = None) -> Metrics:
        return MultiLabelMetrics(classes, thresholds)

    def label_cells(self, labels: np.ndarray, classes: Sequence[str]) -> list[str]:
        """Return each picture's labels, sorted and joined by semicolons."""
        return [";".join(sorted(classes[number] for number in np.flatnonzero(row).tolist())) for row in labels]

    def answer_cells(self, outputs: np.ndarray, thresholds: np.ndarray | None, classes: Sequence[str]) -> list[str]:
        assert thresholds is not None
        return self.label_cells(outputs >= thresholds, classes)

    def claim(self, outputs: np.ndarray, label: np.ndarray, thresholds: np.ndarray | None) -> ClassClaim:
        """Return the surest of the picture's wrong answers."""
        assert thresholds is not None
        errors = np.abs(outputs - label)
        is_wrong = (outputs >= thresholds) != label
        worst = int(np.where(is_wrong, errors, -1).argmax())
        return ClassClaim(float(errors[worst]), worst, missed=bool(label[worst]))

    def agrees(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.abs(outputs - labels).max(1) <= 0.5

    def label_likelihoods(self, logits: np.ndarray, labels: np.ndarray) -> Likelihoods:
        """Return a function that takes a mistake to be a yes in place of a no, or the reverse."""

        def likelihoods(logits: np.ndarray, labels: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
            probabilities = in_numpy("Sigmoid", scale * logits.astype(float))
            if_right = 1 - np.abs(probabilities - labels)
            return if_right, 1 - if_right

        return likelihoods

    def suggested_labels(self, outputs: np.ndarray, classes: Sequence[str]) -> list[str]:
        return [classes[number] for number in np.flatnonzero(outputs >= _DEFAULT_THRESHOLD).tolist()]


@dataclass(frozen=True)
class MultiLabel(Task):
    """Classification with any number of labels for a picture."""

    name = "multi-label"
    reading = MultiLabelReading()
    training = MultiLabelTraining()
    deciding = MultiLabelDeciding()
    calibrating = MultiLabelCalibrating(deciding)
    scoring = MultiLabelScoring()
    telling = MultiLabelTelling()
