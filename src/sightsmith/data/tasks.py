"""Everything that differs between one label to a picture and several."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

_FEWEST_POSITIVES = 5  # with fewer, a class keeps the threshold of a half
# Where a class is hardly learnt, the best F1 comes from claiming it for nearly every picture.
_THRESHOLDS = (0.2, 0.9)


@dataclass(frozen=True)
class Task(ABC):
    """Encoded labels are N class numbers for a single-label task, and N×K zeros and ones for a multi-label one."""

    multi_label: ClassVar[bool]  # as files and flags name the task
    activation: ClassVar[str]  # the ONNX operator that turns logits into probabilities
    recipe_changes: ClassVar[Mapping[str, str]]

    @abstractmethod
    def encode(self, numbers: Sequence[Sequence[int]], classes: int) -> np.ndarray:
        """Encode the class numbers of each picture."""

    @abstractmethod
    def can_score(self, numbers: Sequence[int]) -> bool:
        """Whether a picture can be scored when these are its only labels that the model knows."""

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def log_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float: ...

    @abstractmethod
    def thresholds(self, stored: Sequence[float] | None, classes: int) -> np.ndarray | None:
        """The probability from which each class is predicted, or None where the likeliest class is."""

    @abstractmethod
    def fit_thresholds(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[float, ...] | None: ...

    @abstractmethod
    def predicted(self, probabilities: np.ndarray, thresholds: np.ndarray | None) -> list[int]:
        """The classes predicted for one picture, the likeliest first."""

    @abstractmethod
    def confidence(self, probabilities: np.ndarray, thresholds: np.ndarray | None) -> float:
        """How sure the model is of what it predicts for one picture."""

    @abstractmethod
    def label_chances(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
        """The probability of each label given (a column for each question), and how many other answers there are."""

    @abstractmethod
    def agrees(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each picture, whether its labels are the likeliest."""

    @abstractmethod
    def evidence(self, weight: np.ndarray, target: int) -> np.ndarray:
        """The direction in feature space that raises the probability of a class."""

    @abstractmethod
    def smoothed(self, labels: "Tensor", prior: "Tensor", smoothing: float) -> "Tensor":
        """N×K training targets."""

    @abstractmethod
    def picture_weights(self, labels: "Tensor", class_weights: "Tensor") -> "Tensor": ...

    @abstractmethod
    def strata(self, labels: np.ndarray) -> np.ndarray:
        """One class number for each picture, to stratify folds by."""

    @abstractmethod
    def subproblems(self, labels: np.ndarray, classes: int) -> list[tuple[np.ndarray, int]]:
        """The multinomial regressions that a linear head consists of: the targets and the class count of each."""

    @abstractmethod
    def join(self, fitted: Sequence[np.ndarray]) -> np.ndarray:
        """The head's weights or biases, from those of its subproblems."""


@dataclass(frozen=True)
class SingleLabel(Task):
    multi_label = False
    activation = "Softmax"
    recipe_changes: ClassVar = {}

    def encode(self, numbers: Sequence[Sequence[int]], classes: int) -> np.ndarray:
        return np.array([number for [number] in numbers], np.int64)

    def can_score(self, numbers: Sequence[int]) -> bool:
        return bool(numbers)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        raised = np.exp(logits - logits.max(1, keepdims=True))
        return raised / raised.sum(1, keepdims=True)

    def log_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        shifted = logits - logits.max(1, keepdims=True)
        expected = (1 - smoothing) * shifted[np.arange(len(labels)), labels] + smoothing * shifted.mean(1)
        return float((np.log(np.exp(shifted).sum(1)) - expected).mean(dtype=float))

    def thresholds(self, stored: Sequence[float] | None, classes: int) -> None:
        return None

    def fit_thresholds(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        return None

    def predicted(self, probabilities: np.ndarray, thresholds: np.ndarray | None) -> list[int]:
        return [int(probabilities.argmax())]

    def confidence(self, probabilities: np.ndarray, thresholds: np.ndarray | None) -> float:
        return float(probabilities.max())

    def label_chances(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
        return np.take_along_axis(probabilities, labels[:, None], 1), probabilities.shape[1] - 1

    def agrees(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return probabilities[np.arange(len(labels)), labels] >= probabilities.max(1)

    def evidence(self, weight: np.ndarray, target: int) -> np.ndarray:
        return weight[target] - weight.mean(0)  # raising every logit alike does not change a softmax

    def smoothed(self, labels: "Tensor", prior: "Tensor", smoothing: float) -> "Tensor":
        """q′(k) = (1−ε)·δ(k, y) + ε·u(k), from section 7 of the Inception paper."""
        return prior.new_zeros(len(labels), len(prior)).scatter_(1, labels[:, None], 1).lerp(prior, smoothing)

    def picture_weights(self, labels: "Tensor", class_weights: "Tensor") -> "Tensor":
        return class_weights[labels]

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def subproblems(self, labels: np.ndarray, classes: int) -> list[tuple[np.ndarray, int]]:
        return [(labels, classes)]

    def join(self, fitted: Sequence[np.ndarray]) -> np.ndarray:
        return fitted[0]


@dataclass(frozen=True)
class MultiLabel(Task):
    """Each class is a yes-or-no question of its own."""

    multi_label = True
    activation = "Sigmoid"
    recipe_changes: ClassVar = {"loss": "sigmoid"}

    def encode(self, numbers: Sequence[Sequence[int]], classes: int) -> np.ndarray:
        rows = np.zeros((len(numbers), classes), np.float32)
        for row, present in zip(rows, numbers, strict=True):
            row[list(present)] = 1
        return rows

    def can_score(self, numbers: Sequence[int]) -> bool:
        return True

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits))

    def log_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        return float((np.logaddexp(0, logits) - logits * (labels * (1 - 2 * smoothing) + smoothing)).mean(dtype=float))

    def thresholds(self, stored: Sequence[float] | None, classes: int) -> np.ndarray:
        return np.array(stored or [0.5] * classes)

    def fit_thresholds(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[float, ...]:
        return tuple(best_threshold(*column) for column in zip(probabilities.T, labels.T, strict=True))

    def predicted(self, probabilities: np.ndarray, thresholds: np.ndarray | None) -> list[int]:
        present = probabilities >= (0.5 if thresholds is None else thresholds)
        return [int(number) for number in np.argsort(-probabilities, kind="stable") if present[number]]

    def confidence(self, probabilities: np.ndarray, thresholds: np.ndarray | None) -> float:
        """That of its least sure yes or no."""
        present = probabilities >= (0.5 if thresholds is None else thresholds)
        return float(np.where(present, probabilities, 1 - probabilities).min())

    def label_chances(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
        return 1 - np.abs(probabilities - labels), 1

    def agrees(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.abs(probabilities - labels).max(1) <= 0.5

    def evidence(self, weight: np.ndarray, target: int) -> np.ndarray:
        return weight[target]

    def smoothed(self, labels: "Tensor", prior: "Tensor", smoothing: float) -> "Tensor":
        return labels.lerp(prior.new_full((), 0.5), smoothing)

    def picture_weights(self, labels: "Tensor", class_weights: "Tensor") -> "Tensor":
        """The mean weight of the picture's classes, or 1 if it has none."""
        return (labels @ class_weights / labels.sum(1)).where(labels.any(1), 1)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels.argmax(1)

    def subproblems(self, labels: np.ndarray, classes: int) -> list[tuple[np.ndarray, int]]:
        return [(column, 2) for column in labels.T]

    def join(self, fitted: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack([yes - no for no, yes in fitted])


SINGLE_LABEL, MULTI_LABEL = SingleLabel(), MultiLabel()


def task_for(multi_label: bool) -> Task:
    return MULTI_LABEL if multi_label else SINGLE_LABEL


def best_threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The threshold with the best F1, midway between the two probabilities that it divides."""
    if truth.sum() < _FEWEST_POSITIVES:
        return 0.5
    order = np.argsort(-probabilities, kind="stable")
    ranked = np.append(probabilities[order], 0)
    f1 = 2 * truth[order].cumsum() / (np.arange(1, len(order) + 1) + truth.sum())
    cut = int(np.where(ranked[:-1] > ranked[1:], f1, -1).argmax())
    return float(np.clip((ranked[cut] + ranked[cut + 1]) / 2, *_THRESHOLDS))
