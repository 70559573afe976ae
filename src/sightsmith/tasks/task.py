"""What a kind of answer must define: its targets, loss, decision, metrics and words."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sightsmith.tasks.metrics import Figure, Metrics
from sightsmith.tasks.operators import Operate, in_numpy

if TYPE_CHECKING:
    from torch import Tensor

_LOG_SCALES = (-8.0, 3.0)


@dataclass(frozen=True)
class Task(ABC):
    """`labels` are always as `encode` gives them."""

    name: ClassVar[str]  # as it is stored
    several: ClassVar[bool]  # whether a picture can have any number of labels
    activation: ClassVar[str]  # the operator that turns logits into probabilities
    recipe_changes: ClassVar[Mapping[str, str]] = {}
    usual_scale: ClassVar[float] = 12.0  # from a ridge regression's outputs to logits
    scored: ClassVar[tuple[str, ...]]  # the metrics that sum a model up, the main one first
    columns: ClassVar[Mapping[str, str]] = {}  # the titles of what each class has beside recall, precision and F1
    gives: ClassVar[str]  # what a picture gets, in words
    right: ClassVar[str]  # the name of the share of pictures whose whole answer is right
    answers: ClassVar[str] = ""  # what counts as one answer in the charts of confidence, if that is not a picture

    def suits(self, several: bool, options: Any) -> bool:
        """Whether this is the task for some data; see `task_for`."""
        return several == self.several

    def to_json(self) -> dict[str, Any]:
        return {"task": self.name, "multi_label": self.several}

    @abstractmethod
    def encode(self, numbers: Sequence[Sequence[int]], classes: int) -> np.ndarray:
        """Encode the class numbers of each picture."""

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return in_numpy(self.activation, logits)

    @abstractmethod
    def log_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float: ...

    def best_scale(
        self, logits: np.ndarray, labels: np.ndarray, bounds: tuple[float, float] = _LOG_SCALES, pull: float = 0.0
    ) -> float:
        """The factor for the logits with the least log loss.

        As in Platt's scaling, n pictures without a mistake are taken to show an error rate of 1/(n+2), not 0.
        """
        from scipy.optimize import minimize_scalar

        smoothing = 1 / (labels.size + 2)

        def loss(log_scale: float) -> float:
            return self.log_loss(logits * np.float32(np.exp(log_scale)), labels, smoothing) + pull * log_scale**2

        return float(np.exp(minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-3}).x))

    def calibrated_losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each picture's log loss at the best temperature. It is far less noisy than being right or wrong."""
        return self.losses(logits * self.best_scale(logits, labels), self.targets(labels, logits.shape[1]))[0]

    def targets(self, labels: np.ndarray, classes: int) -> np.ndarray:
        """N×K: what a perfect model's probabilities would be."""
        return labels

    def frequencies(self, targets: np.ndarray) -> np.ndarray:
        return targets.mean(0)

    @abstractmethod
    def constant_logits(self, targets: np.ndarray) -> np.ndarray:
        """Those of a model that knows these targets, and ignores the picture."""

    @abstractmethod
    def losses(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each picture's log loss, and its slope by each logit."""

    def lead(self, operate: Operate, logits: Any) -> Any:
        """For each picture, a number that is lower for strangers; None if its logits say nothing of that."""
        return None

    def thresholds(self, stored: Sequence[float] | None, classes: int) -> np.ndarray | None:
        """The probability from which each class is predicted, or None where the likeliest class is."""
        return None

    def fit_thresholds(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[float, ...] | None:
        return None

    @abstractmethod
    def decide(self, operate: Operate, probabilities: Any, thresholds: np.ndarray | None) -> dict[str, Any]:
        """Each picture's `confidence`, and any other outputs. Of those, `present` marks its labels."""

    def answer(self, probabilities: np.ndarray, thresholds: np.ndarray | None = None) -> tuple[list[int], float]:
        """For one picture: the classes predicted, the likeliest first, and how sure the model is of that."""
        thresholds = self.thresholds(None, len(probabilities)) if thresholds is None else thresholds
        decided = self.decide(in_numpy, probabilities[None], thresholds)
        found = np.flatnonzero(decided["present"][0]) if "present" in decided else [probabilities.argmax()]
        return sorted(map(int, found), key=lambda number: -probabilities[number]), float(decided["confidence"][0])

    @abstractmethod
    def claim(self, probabilities: np.ndarray, label: np.ndarray, thresholds: Any) -> tuple[float, int, bool]:
        """What to show of one picture's answer: how sure it is, about which class, and whether it denies that class."""

    @abstractmethod
    def label_chances(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
        """The probability of each label given (a column for each question), and how many other answers there are."""

    @abstractmethod
    def agrees(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each picture, whether its labels are the likeliest."""

    @abstractmethod
    def neutral(self, weight: np.ndarray) -> np.ndarray:
        """What a class's row of the last layer is set against, to give the direction that raises its probability."""

    @abstractmethod
    def smoothed(self, labels: "Tensor", prior: "Tensor", smoothing: float) -> "Tensor":
        """N×K training targets."""

    @abstractmethod
    def soft_targets(self, logits: "Tensor") -> "Tensor":
        """A teacher's probabilities."""

    @abstractmethod
    def picture_weights(self, labels: "Tensor", class_weights: "Tensor") -> "Tensor": ...

    @abstractmethod
    def strata(self, labels: np.ndarray) -> np.ndarray:
        """One class number for each picture, to stratify folds by."""

    @abstractmethod
    def metrics(self, classes: Sequence[str], thresholds: np.ndarray | None = None) -> Metrics:
        """Empty ones."""

    @abstractmethod
    def figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Those that are worth showing, the main one first."""

    @abstractmethod
    def baseline(self, metrics: Mapping[str, Any]) -> Figure:
        """The main figure of a model that ignores the picture."""
