"""What a kind of answer must define: its targets, loss, decision, metrics and words."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from sightsmith.support.charts import Chart
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.intervals import paired_interval, wilson_interval
from sightsmith.tasks.metrics import Figure, Metrics
from sightsmith.tasks.operators import Operate, in_numpy

if TYPE_CHECKING:
    from torch import Tensor

_LOG_SCALES = (-8.0, 3.0)
ANOMALOUS = "anomalous"  # the other class, beside a task's `normal`
Rows = Sequence[Mapping[str, Any]]  # of a table of predictions
# From logits, labels and a factor for the logits: how likely each label is if it is right, and if it is a mistake.
Likelihoods = Callable[[np.ndarray, np.ndarray, float], tuple[np.ndarray, np.ndarray]]
Cells = tuple[str, str, float | None]


class Compared(NamedTuple):
    """The figure that models, or parts of the data, are set against each other by."""

    key: str
    pattern: str
    change: str  # the pattern of a difference, once that is multiplied by `factor`
    factor: float = 1
    higher_is_better: bool = True


@dataclass(frozen=True)
class Task(ABC):
    """`labels` are always as `encode` gives them."""

    name: ClassVar[str]  # as it is stored
    several: ClassVar[bool]  # whether a picture can have any number of labels
    activation: ClassVar[str]  # the operator that turns logits into probabilities
    recipe_changes: ClassVar[Mapping[str, Any]] = {}
    usual_scale: ClassVar[float] = 12.0  # from a ridge regression's outputs to logits
    scored: ClassVar[tuple[str, ...]]  # the metrics that sum a model up, the main one first
    columns: ClassVar[Mapping[str, str]] = {}  # the titles of what each class has beside recall, precision and F1
    gives: ClassVar[str]  # what a picture gets, in words
    right: ClassVar[str]  # the name of the share of pictures whose whole answer is right
    answers: ClassVar[str] = ""  # what counts as one answer in the charts of confidence, if that is not a picture

    output: ClassVar[str] = "probabilities"  # the name of what `activate` gives, in an exported file
    merit: ClassVar[str] = "{:.1%}"  # how `Metrics.score` is shown
    merit_deviation: ClassVar[str] = "{:.1%}"  # and its standard deviation
    compared: ClassVar[Compared] = Compared("top1", "{:.1%}", "{:+.1f} points", 100)
    calibrated: ClassVar[bool] = True  # whether its outputs are probabilities that can be held to their word
    numbers: ClassVar[bool] = False  # whether its labels are numbers
    lacks: ClassVar[tuple[str, ...]] = ()  # the options that make no sense for it
    most_crops: ClassVar[int] = 144  # views of a picture that its answer can be the mean of
    normal: str = field(default="", compare=False)  # the one class that it learns from, if that is how it learns

    def suits(self, several: bool, options: Any) -> "Task | None":
        """The task for some data, if it is of this kind; see `task_for`."""
        return self if several == self.several else None

    def restored(self, values: Mapping[str, Any]) -> "Task":
        """With what `to_json` stored."""
        return self

    def fitted(self, values: Sequence[float]) -> "Task":
        """For training pictures with these values, if they have any."""
        return self

    def check(self, given: Iterable[str]) -> None:
        """Refuse the options, of those named, that make no sense for it."""
        for name in set(given).intersection(self.lacks):
            flag = "--" + name.replace("_", "-")
            raise SightsmithError(f"{flag} makes no sense where each picture gets {self.gives}; leave it out.")

    def check_crops(self, crops: int) -> None:
        """Refuse more views of a picture than its answer can be the mean of."""
        require(
            crops <= self.most_crops,
            f"--crops {crops} makes no sense where each picture gets {self.gives}, which is of the whole picture as it "
            "was taken; leave it out.",
        )

    def to_json(self) -> dict[str, Any]:
        return {"task": self.name, "multi_label": self.several}

    @abstractmethod
    def encode(self, numbers: Sequence[Sequence[Any]], classes: int) -> np.ndarray:
        """Encode the class numbers of each picture, or its value."""

    def activate(self, operate: Operate, logits: Any) -> Any:
        return operate(self.activation, logits)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return self.activate(in_numpy, logits)

    def as_shares(self, probabilities: np.ndarray) -> np.ndarray:
        """From 0 to 1, for judging how far two engines differ."""
        return probabilities

    def logits_of(self, probabilities: np.ndarray) -> np.ndarray:
        """Logits that would give them."""
        return np.log(probabilities.clip(1e-37))

    def expected(self, named: Mapping[int, float], usual: np.ndarray) -> np.ndarray:
        """The shares of all classes, where those of some are named."""
        return np.array([named.get(number, share) for number, share in enumerate(usual.tolist())])

    def temperature(self, logits: np.ndarray, labels: np.ndarray) -> float | None:
        """None if it is to be fitted by the log loss."""
        return None

    def ordinary(self, labels: np.ndarray) -> np.ndarray:
        """Which pictures are those that novelty is measured against."""
        return np.ones(len(labels), bool)

    def outliers(self, novelties: np.ndarray) -> np.ndarray:
        """Return which of the ordinary pictures are too strange to be learnt from, or to set a limit."""
        return np.zeros(len(novelties), bool)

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

    def training_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return the labels in the form that goes to the device, which `smoothed` then takes."""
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

    def fit_thresholds(self, probabilities: np.ndarray, labels: np.ndarray, count: float) -> tuple[float, ...] | None:
        """`count` is the number of independent pictures that these are worth."""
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

    def described(
        self, probabilities: np.ndarray, decided: Mapping[str, Any], classes: Sequence[str]
    ) -> dict[str, Any]:
        """The fields of one picture's prediction. `top` has every class, as a pair of its name and probability."""
        order = np.argsort(-probabilities, kind="stable")
        labels = [classes[i] for i in order[decided["present"][0, order]]] if "present" in decided else None
        top = ((classes[i], float(probabilities[i])) for i in order)
        return {"label": classes[order[0]], "probability": float(probabilities.max()), "top": top, "labels": labels}

    def row(self, probabilities: np.ndarray, label: np.ndarray, thresholds: Any, classes: Sequence[str]) -> Cells:
        """The label, the answer and its probability, for a table of predictions."""
        predicted, confidence = self.answer(probabilities, thresholds)
        true = np.flatnonzero(label).tolist() if label.ndim else [int(label)]
        label_cell, answer_cell = (";".join(sorted(classes[n] for n in numbers)) for numbers in (true, predicted))
        return label_cell, answer_cell, confidence

    def row_scores(self, rows: Rows) -> np.ndarray:
        """What `compared` is the mean of."""
        return np.array([row["label"] == row["predicted"] for row in rows])

    def interval(self, scores: np.ndarray, count: float) -> tuple[float, float]:
        """For the mean of `row_scores`, which are worth `count` independent pictures."""
        return wilson_interval(float(scores.mean()), count)

    def paired_interval(self, scores: np.ndarray, other: np.ndarray, count: float, pairs: int) -> tuple[float, float]:
        return paired_interval(scores, other, count, pairs)

    def of_rows(self, rows: Rows) -> dict[str, Any]:
        """The metrics that only a whole table gives."""
        return {}

    def charts(self, rows: Rows) -> list[Chart]:
        """For the report."""
        return []

    def caption(self, row: Mapping[str, Any]) -> str:
        """For a mistake in the report, if it is not to name a class and its probability."""
        return ""

    def leading(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Figures that go before the main one, because that would mislead."""
        return []

    @abstractmethod
    def claim(self, probabilities: np.ndarray, label: np.ndarray, thresholds: Any) -> tuple[float, int, bool]:
        """What to show of one picture's answer: how sure it is, about which class, and whether it denies that class."""

    @abstractmethod
    def label_chances(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
        """The probability of each label given (a column for each question), and how many other answers there are."""

    def label_likelihoods(self, logits: np.ndarray, labels: np.ndarray) -> Likelihoods:
        """Return a function that judges labels, for a model whose held-out answers are like these."""

        def likelihoods(logits: np.ndarray, labels: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
            own, others = self.label_chances(self.probabilities(scale * logits.astype(float)), labels)
            return own, (1 - own) / others

        return likelihoods

    def suggestion(self, probabilities: np.ndarray, classes: Sequence[str]) -> list[str]:
        """Return the labels that the model would give one picture, as text."""
        return [classes[number] for number in sorted(self.answer(probabilities)[0])]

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
