"""The task in which each picture has exactly one class. Its encoded labels are N class numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sightsmith.support.errors import require
from sightsmith.tasks.metrics.base import Metrics
from sightsmith.tasks.metrics.single_label import SingleLabelMetrics
from sightsmith.tasks.operators import Operate, in_numpy
from sightsmith.tasks.parts.calibrating import Calibrating
from sightsmith.tasks.parts.deciding import Deciding, Decision
from sightsmith.tasks.parts.reading import Reading
from sightsmith.tasks.parts.scoring import ClassClaim, Likelihoods, Scoring
from sightsmith.tasks.parts.training import Training
from sightsmith.tasks.task import Task
from sightsmith.tasks.telling.single_label import SingleLabelTelling

if TYPE_CHECKING:  # The light runtime has no torch.
    from torch import Tensor


class SingleLabelReading(Reading):
    """Encodes each label as the number of its class."""

    def encode(self, answer_numbers: Sequence[Sequence[int]], class_count: int) -> np.ndarray:
        return np.array([number for [number] in answer_numbers], np.int64)


class SingleLabelTraining(Training):
    """Trains with softmax cross-entropy on one-hot targets."""

    def targets(self, labels: np.ndarray, class_count: int) -> np.ndarray:
        return (labels[:, None] == np.arange(class_count)).astype(np.float32)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def constant_logits(self, targets: np.ndarray) -> np.ndarray:
        """Return the centred logs of the class frequencies. A class without pictures counts as half a picture."""
        logs = np.log(targets.mean(0).clip(0.5 / len(targets)))
        return logs - logs.mean()

    def losses_and_gradients(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each picture's cross-entropy, and its gradients: the probabilities less the targets."""
        shifted = logits - logits.max(1, keepdims=True)
        exponentials = np.exp(shifted)
        totals = exponentials.sum(1)
        losses = np.log(totals) - (shifted * targets).sum(1)
        return losses, exponentials / totals[:, None] - targets

    def log_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        """Return the mean cross-entropy, with the targets smoothed towards the uniform distribution."""
        shifted = logits - logits.max(1, keepdims=True)
        true_logits = shifted[np.arange(len(labels)), labels]
        target_logits = (1 - smoothing) * true_logits + smoothing * shifted.mean(1)
        return float((np.log(np.exp(shifted).sum(1)) - target_logits).mean(dtype=float))

    def smoothed_targets(self, labels: "Tensor", prior: "Tensor", smoothing: float) -> "Tensor":
        """Return q′(k) = (1−ε)·δ(k, y) + ε·u(k), from section 7 of the Inception paper."""
        one_hot = prior.new_zeros(len(labels), len(prior)).scatter_(1, labels[:, None], 1)
        return one_hot.lerp(prior, smoothing)

    def soft_targets(self, logits: "Tensor") -> "Tensor":
        return logits.softmax(1)

    def picture_weights(self, labels: "Tensor", class_weights: "Tensor") -> "Tensor":
        return class_weights[labels]


class SingleLabelCalibrating(Calibrating):
    """Treats the classes' shares as one distribution, which adds up to 1."""

    def _check_pool(self, name: str, has_every_class: bool, flag: str) -> None:
        """Refuse a pool of all the classes, to which every picture and every answer belong."""
        require(not has_every_class, f"{flag} '{name}' pools every class; leave out those that are good.")

    def training_shares(self, class_counts: np.ndarray, picture_count: int, balanced: bool) -> np.ndarray:
        """Return the classes' shares of the training pictures, or equal shares if training weighed them alike."""
        if balanced:
            return np.full(len(class_counts), 1 / len(class_counts))
        return class_counts / class_counts.sum()

    def expected_shares(self, named: Mapping[int, float], usual: np.ndarray) -> np.ndarray:
        """Return the share of every class. Those that are not named divide the rest in their usual proportions."""
        shares = super().expected_shares(named, usual)
        is_unnamed = ~np.isin(np.arange(len(usual)), list(named))
        rest = 1 - sum(named.values())
        adds_up = rest > 0 if is_unnamed.any() else abs(rest) < 0.01
        require(adds_up, "The shares in --expect must add up to 100% with any others.")
        shares[is_unnamed] *= rest / max(shares[is_unnamed].sum(), 1e-12)
        return shares / shares.sum()

    def importance_weights(self, labels: np.ndarray, expected: np.ndarray, usual: np.ndarray) -> np.ndarray:
        return expected[labels] / usual[labels]


class SingleLabelDeciding(Deciding):
    """Answers with the likeliest class."""

    has_exclusive_classes = True

    def activate(self, operate: Operate, logits: Any) -> Any:
        return operate("Softmax", logits)

    def decide(self, operate: Operate, outputs: Any, thresholds: np.ndarray | None) -> Decision:
        return {"confidence": operate("ReduceMax", outputs, [1], keepdims=0)}

    def pool_frames(
        self, outputs: np.ndarray, novelties: np.ndarray, background: Sequence[int]
    ) -> tuple[np.ndarray, int]:
        """Let the least empty frame say whether anything is there, and all the frames together say what it is.

        Without a background, frames of nothing are known only by being unsure, so the mean is weighted by confidence.
        The best frame is the surest of the answer.
        """
        weights = None if background else outputs.max(1)
        pooled = np.average(outputs.astype(float), axis=0, weights=weights)
        is_background = np.isin(np.arange(len(pooled)), background)
        if is_background.any():
            least_empty = outputs[outputs[:, ~is_background].sum(1).argmax()]
            for classes in (is_background, ~is_background):
                pooled[classes] *= least_empty[classes].sum() / max(pooled[classes].sum(), 1e-300)
            # Frames that differ on what they show must not divide the vote against the background.
            if not is_background[least_empty.argmax()] and is_background[pooled.argmax()]:
                pooled = least_empty
        return pooled.astype(outputs.dtype), int(outputs[:, pooled.argmax()].argmax())

    def logit_margin(self, operate: Operate, logits: Any) -> Any:
        """Return how far the greatest logit lies above the mean logit."""
        greatest = operate("ReduceMax", logits, [1], keepdims=0)
        mean = operate("ReduceMean", logits, [1], keepdims=0)
        return operate("Sub", greatest, mean)

    def heat_baseline(self, weight: np.ndarray) -> np.ndarray:
        """Return the mean row, since raising every logit alike does not change a softmax."""
        return weight.mean(0)

    def defect_heat_baseline(self, weight: np.ndarray, is_good: np.ndarray) -> np.ndarray:
        """Return the good parts' baseline, since what tells a defect from another kind need not lie where it is."""
        return self.heat_baseline(weight[is_good])


class SingleLabelScoring(Scoring):
    """Counts an answer as right if its likeliest class is the label."""

    summary_metrics = ("top1", "balanced_accuracy")

    def new_metrics(self, classes: Sequence[str], thresholds: np.ndarray | None = None) -> Metrics:
        return SingleLabelMetrics(classes)

    def label_cells(self, labels: np.ndarray, classes: Sequence[str]) -> list[str]:
        return [classes[number] for number in labels]

    def answer_cells(self, outputs: np.ndarray, thresholds: np.ndarray | None, classes: Sequence[str]) -> list[str]:
        return self.label_cells(outputs.argmax(1), classes)

    def claim(self, outputs: np.ndarray, label: np.ndarray, thresholds: np.ndarray | None) -> ClassClaim:
        return ClassClaim(float(outputs.max()), int(outputs.argmax()))

    def agrees(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return outputs[np.arange(len(labels)), labels] >= outputs.max(1)

    def label_likelihoods(self, logits: np.ndarray, labels: np.ndarray) -> Likelihoods:
        """Return a function that takes a mistaken label to be any one of the other classes, with equal probability."""

        def likelihoods(logits: np.ndarray, labels: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
            probabilities = in_numpy("Softmax", scale * logits.astype(float))
            if_right = np.take_along_axis(probabilities, labels[:, None], 1)
            other_classes = probabilities.shape[1] - 1
            return if_right, (1 - if_right) / other_classes

        return likelihoods

    def suggested_labels(self, outputs: np.ndarray, classes: Sequence[str]) -> list[str]:
        return [classes[int(outputs.argmax())]]


@dataclass(frozen=True)
class SingleLabel(Task):
    """Ordinary classification."""

    name = "single-label"
    reading = SingleLabelReading()
    training = SingleLabelTraining()
    deciding = SingleLabelDeciding()
    calibrating = SingleLabelCalibrating(deciding)
    scoring = SingleLabelScoring()
    telling = SingleLabelTelling()
