"""The task in which each picture has a number: a count, a grade or a measurement.

Its encoded labels and its outputs are N×1 values in the user's own unit. The network works on standardised values, so
its "logit" is the predicted value less the mean of the training labels, divided by their standard deviation. An answer
is a value with an interval, whose half-width is stored as the model's one threshold.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sightsmith.support.errors import require
from sightsmith.support.formatting import number_text
from sightsmith.tasks.metrics.base import Metrics
from sightsmith.tasks.metrics.regression import COVERAGE, RegressionMetrics
from sightsmith.tasks.numbers import NumberParser, commonest_unit, split_quantities
from sightsmith.tasks.operators import Operate, in_numpy
from sightsmith.tasks.parts.calibrating import Calibrating
from sightsmith.tasks.parts.deciding import Deciding, Decision
from sightsmith.tasks.parts.reading import Reading
from sightsmith.tasks.parts.scoring import ClassClaim, ComparedMetric, Likelihoods, Scoring
from sightsmith.tasks.parts.training import Training
from sightsmith.tasks.task import Task
from sightsmith.tasks.telling.regression import VALUE_PATTERN, RegressionTelling, pattern_with_unit, quantity_name

if TYPE_CHECKING:  # The light runtime has no torch.
    from torch import Tensor

_COVERAGE_DEVIATIONS = 1.645  # A normal distribution has `COVERAGE` within this many standard deviations of its mean.

_NOISE_VARIANCE = 0.1  # The log loss takes this share of the labels' variance to be left unexplained.

# `audit` takes the error of a right label to follow Student's t, since some are large. It measures the size of that
# error within bands of similar values.
_ERROR_DEGREES_OF_FREEDOM = 4
_MAX_BANDS = 20
_PICTURES_PER_BAND = 30
_MIN_STANDARDISED_ERROR = 0.1


@dataclass(frozen=True)
class LabelScale:
    """The mean and the standard deviation of the training labels."""

    mean: float = 0.0
    deviation: float = 1.0

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.mean) / self.deviation).astype(np.float32)

    @property
    def needs_double(self) -> bool:
        """Whether single precision would blur the values, as it does timestamps that lie seconds apart."""
        return abs(self.mean) > 100 * self.deviation or self.deviation < 1e-20

    @property
    def default_half_width(self) -> float:
        """Half the width of the interval for a model that ignores the picture."""
        return _COVERAGE_DEVIATIONS * self.deviation


class RegressionReading(Reading):
    """Reads each label as a number. `unit` is the model's, or None if the labels are yet to give it."""

    def __init__(self, unit: str | None) -> None:
        self.unit = unit

    def option_changes(self, labels_in_paths: bool) -> dict[str, Any]:
        """Keep each cell whole, since a comma in a number does not separate two labels."""
        return {"label_separator": None if labels_in_paths else "none", "labels_are_measurements": True}

    def known_labels(self, classes: Collection[str], scoring: bool) -> Collection[str]:
        return ()

    def number_parser(self, labels: Collection[str], training_labels: Collection[str]) -> NumberParser:
        """Return a parser that holds every split to the unit of the training labels."""
        unit = commonest_unit(split_quantities(training_labels or labels))
        return NumberParser(labels, unit, model_unit=self.unit)

    def check_value(self, value: float, picture: object) -> None:
        """Accept the number."""

    def check_multi_label_data(self, source: object) -> None:
        """Accept it here, so that the first picture with two numbers is refused by its row when it is parsed."""

    def check_class_counts(self, counts: Mapping[str, int], source: object, skip_cause: str) -> None:
        """Accept the data, in which every picture has the same class and only the values differ."""

    def check_unlabelled_are_spare(self, counts: Mapping[str, int], unlabelled_count: int, source: object) -> None:
        """Accept the data, which needs no second class."""

    def answer_numbers(self, class_numbers: list[int], value: float | None) -> Sequence[float]:
        return [] if value is None else [value]

    def encode(self, answer_numbers: Sequence[Sequence[float]], class_count: int) -> np.ndarray:
        return np.array(answer_numbers, np.float64).reshape(-1, 1)


class RegressionTraining(Training):
    """Trains with the squared error of the standardised value."""

    # A crop would cut off what is to be counted or measured.
    recipe_changes: ClassVar = {"loss": "squared", "centre_crop": False, "augmentation": {"crop": "none"}}
    picture_fit = "squash"
    logit_scale = 1.0

    def __init__(self, scale: LabelScale) -> None:
        self.scale = scale

    def targets(self, labels: np.ndarray, class_count: int) -> np.ndarray:
        return self.scale.standardise(labels)

    def tile_poolings(self, labels: np.ndarray) -> tuple[str, ...]:
        """Prefer the sum for counts. Where all pictures are of one size, it does exactly as well as the mean."""
        are_counts = (labels >= 0).all() and (labels == labels.round()).all()
        return ("sum", "mean", "strongest") if are_counts else ("mean", "sum", "strongest")

    def class_frequencies(self, targets: np.ndarray) -> np.ndarray:
        return np.ones(1, np.float32)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return np.zeros(len(labels), int)

    def constant_logits(self, targets: np.ndarray) -> np.ndarray:
        return targets.mean(0)

    def losses_and_gradients(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the negative log-likelihoods under Gaussian noise, without their constant, and the gradients."""
        errors = logits - targets
        return np.square(errors).sum(1) / (2 * _NOISE_VARIANCE), errors / _NOISE_VARIANCE

    def log_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        losses, _ = self.losses_and_gradients(logits, self.scale.standardise(labels))
        return float(losses.mean())

    def fit_logit_scale(self, *_: Any, **__: Any) -> float:
        """Return 1, since a value has no temperature."""
        return 1.0

    def device_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return standardised labels, since not every device has the double precision that raw ones may need."""
        return self.scale.standardise(labels)

    def smoothed_targets(self, labels: "Tensor", prior: "Tensor", smoothing: float) -> "Tensor":
        return labels

    def soft_targets(self, logits: "Tensor") -> "Tensor":
        return logits

    def picture_weights(self, labels: "Tensor", class_weights: "Tensor") -> "Tensor":
        return labels.new_ones(len(labels))


class RegressionDeciding(Deciding):
    """Answers with a value and an interval around it."""

    output_name = "value"
    has_thresholds = True

    def __init__(self, scale: LabelScale, unit: str = "") -> None:
        self.scale = scale
        self.unit = unit

    def activate(self, operate: Operate, logits: Any) -> Any:
        """Return the values in the user's unit."""
        standardised = self._precise(operate, logits)
        deviation = self._precise(operate, self.scale.deviation)
        mean = self._precise(operate, self.scale.mean)
        return operate("Add", operate("Mul", standardised, deviation), mean)

    def _precise(self, operate: Operate, value: Any) -> Any:
        """Return a number or an array in double precision, if the labels need that."""
        return operate("Double", value) if self.scale.needs_double else value

    @property
    def logit_of_zero(self) -> float:
        return -self.scale.mean / self.scale.deviation

    def as_shares(self, outputs: np.ndarray) -> np.ndarray:
        return in_numpy("Sigmoid", self.scale.standardise(outputs))

    def thresholds(self, stored: Sequence[float] | None, class_count: int) -> np.ndarray:
        """Return an array that holds half the interval's width."""
        dtype = np.float64 if self.scale.needs_double else np.float32
        return np.array(stored or [self.scale.default_half_width], dtype)

    def decide(self, operate: Operate, outputs: Any, thresholds: np.ndarray | None) -> Decision:
        """Return the interval around each value. There is no confidence."""
        assert thresholds is not None
        distances_to_ends = self._precise(operate, np.concatenate([-thresholds, thresholds]))
        return {"confidence": None, "interval": operate("Add", outputs, distances_to_ends)}

    def pool_frames(
        self, outputs: np.ndarray, novelties: np.ndarray, background: Sequence[int]
    ) -> tuple[np.ndarray, int]:
        """Answer with the median, which one odd frame cannot move far. The best frame is the nearest to it."""
        pooled = np.median(outputs, axis=0)
        return pooled, int(np.abs(outputs - pooled).argmin())

    def prediction_fields(self, outputs: np.ndarray, decision: Decision, classes: Sequence[str]) -> dict[str, Any]:
        return {"value": float(outputs[0]), "interval": decision["interval"][0].tolist(), "unit": self.unit or None}

    def explanation_fields(
        self, outputs: np.ndarray, decision: Decision, classes: Sequence[str], explained_class: int
    ) -> dict[str, Any]:
        return self.prediction_fields(outputs, decision, classes)


class RegressionCalibrating(Calibrating):
    """Sets the width of the interval."""

    def __init__(self, scale: LabelScale) -> None:
        super().__init__(RegressionDeciding(scale))
        self.scale = scale

    def fit_thresholds(self, outputs: np.ndarray, labels: np.ndarray, count: float) -> tuple[float, ...]:
        """Return half the interval's width, by split conformal prediction.

        A new error is below the k-th smallest of n errors with a probability of k/(n+1).
        """
        errors = np.abs(outputs - labels).ravel()
        level = COVERAGE * (count + 1) / count
        if level > 1:  # The pictures are too few to show the coverage, so the interval is a cautious guess.
            return (float(max(errors.max() * level, self.scale.default_half_width)),)
        return (float(np.quantile(errors, level, method="inverted_cdf")),)


class RegressionScoring(Scoring):
    """Scores an answer by its absolute error."""

    summary_metrics = ("r2", "mae")

    def __init__(self, scale: LabelScale, unit: str) -> None:
        self.scale = scale
        pattern = pattern_with_unit(VALUE_PATTERN, unit)
        self.compared = ComparedMetric("mae", pattern, pattern_with_unit("{:+,.3g}", unit), higher_is_better=False)

    def new_metrics(self, classes: Sequence[str], thresholds: np.ndarray | None = None) -> Metrics:
        half_width = self.scale.default_half_width if thresholds is None else float(thresholds[0])
        return RegressionMetrics(classes, half_width)

    def chance_score(self, metrics: Mapping[str, Any]) -> float:
        """Return the R² of a constant."""
        return 0.0

    def label_cells(self, labels: np.ndarray, classes: Sequence[str]) -> list[str]:
        return [f"{value:.15g}" for value in labels[:, 0]]

    def answer_cells(self, outputs: np.ndarray, thresholds: np.ndarray | None, classes: Sequence[str]) -> list[str]:
        digits = 15 if self.scale.needs_double else 7
        return [f"{value:.{digits}g}" for value in outputs[:, 0]]

    def claim(self, outputs: np.ndarray, label: np.ndarray, thresholds: np.ndarray | None) -> ClassClaim:
        return ClassClaim(float(abs(outputs[0] - label[0])), class_number=0)

    def picture_scores(self, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.abs(true.astype(float) - predicted.astype(float))

    def interval(self, scores: np.ndarray, count: float) -> tuple[float, float]:
        """Return the interval for the mean error. It is symmetric on a log scale, since errors are skewed."""
        mean = float(scores.mean())
        relative_half_width = _t_half_width(scores, count, pairs=1) / (mean or 1.0)
        factor = math.exp(min(relative_half_width, 20))
        return mean / factor, mean * factor

    def paired_interval(self, scores: np.ndarray, others: np.ndarray, count: float, pairs: int) -> tuple[float, float]:
        """Return the paired t-interval for the difference between two models' mean errors."""
        differences = scores - others
        mean = float(differences.mean())
        half_width = _t_half_width(differences, count, pairs)
        return mean - half_width, mean + half_width

    def rows_by_class(self, true: np.ndarray) -> dict[str, list[int]]:
        return {}

    def agrees(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.abs(outputs - labels)[:, 0] <= self.scale.deviation / 2

    def label_likelihoods(self, logits: np.ndarray, labels: np.ndarray) -> Likelihoods:
        """Return a function that takes a right label to lie near the model's value, and a mistake to lie anywhere.

        How near is taken from the pictures with similar values, since large counts and weights have large errors.
        """
        from scipy import stats  # It loads slowly.

        predicted = logits[:, 0]
        errors = np.abs(self.scale.standardise(labels) - logits)[:, 0]
        band_count = min(_MAX_BANDS, max(1, len(predicted) // _PICTURES_PER_BAND))
        bands = np.array_split(np.argsort(predicted), band_count)
        band_values = [np.median(predicted[band]) for band in bands]
        band_deviations = [
            max(np.quantile(errors[band], COVERAGE) / _COVERAGE_DEVIATIONS, _MIN_STANDARDISED_ERROR) for band in bands
        ]

        def likelihoods(logits: np.ndarray, labels: np.ndarray, _: float) -> tuple[np.ndarray, np.ndarray]:
            targets = self.scale.standardise(labels)
            deviations = np.interp(logits, band_values, band_deviations)
            return stats.t.pdf(targets, _ERROR_DEGREES_OF_FREEDOM, logits, deviations), stats.cauchy.pdf(targets)

        return likelihoods

    def suggested_labels(self, outputs: np.ndarray, classes: Sequence[str]) -> list[str]:
        return [number_text(float(outputs[0]), self.scale.deviation).replace(",", "")]


def _t_half_width(values: np.ndarray, count: float, pairs: int) -> float:
    """Return half the width of a mean's 95% interval, by Student's t. That many `pairs` of intervals hold together."""
    from scipy.special import stdtrit  # It loads slowly.

    degrees_of_freedom = max(count - 1, 0.5)
    t = float(stdtrit(degrees_of_freedom, 1 - 0.025 / pairs))
    return t * float(values.std()) / math.sqrt(degrees_of_freedom)


@dataclass(frozen=True)
class Regression(Task):
    """Regression, which `--numeric` asks for."""

    name = "regression"
    unsupported_options = (
        "background",
        "max_error",
        "classes",
        "words",
        "catch",
        "expect",
        "balance",
        "teacher",
        "multi_label",
        "sort_into",
        "label",
        "loss",
    )
    max_crops = 2  # More crops would cut off what is to be counted or measured.

    scale: LabelScale = field(default=LabelScale(), compare=False)
    # The unit of the training labels. It is "" if they have none, and None until they have been read.
    label_unit: str | None = field(default=None, compare=False)
    quantity: str = field(default="", compare=False)  # What the values are of, such as "leaves".

    @property
    def unit(self) -> str:
        return self.label_unit or ""

    @property
    def reading(self) -> RegressionReading:
        return RegressionReading(self.label_unit)

    @property
    def training(self) -> RegressionTraining:
        return RegressionTraining(self.scale)

    @property
    def calibrating(self) -> RegressionCalibrating:
        return RegressionCalibrating(self.scale)

    @property
    def deciding(self) -> RegressionDeciding:
        return RegressionDeciding(self.scale, self.unit)

    @property
    def scoring(self) -> RegressionScoring:
        return RegressionScoring(self.scale, self.unit)

    @property
    def telling(self) -> RegressionTelling:
        return RegressionTelling(self.scale.mean, self.scale.deviation, self.unit, self.quantity)

    def from_options(self, options: Any) -> Task | None:
        return self if options.numeric else None

    def with_unit(self, unit: str) -> Task:
        return replace(self, label_unit=unit)

    def with_quantity(self, name: str) -> Task:
        return replace(self, quantity=quantity_name(name))

    def unit_keys(self) -> dict[str, str]:
        """Return the keys for the unit and for the name of the quantity, as far as there are any."""
        return super().unit_keys() | ({"quantity": self.quantity} if self.quantity else {})

    def with_labels(self, labels: Collection[str]) -> Task:
        """Return this task with the labels' unit, unless it has that of a model or of the training pictures."""
        if self.label_unit is not None:
            return self
        return self.with_unit(commonest_unit(split_quantities(labels)))

    def with_values(self, values: Sequence[float]) -> Task:
        require(min(values) < max(values), f"Every picture has the value {values[0]:.15g}; give some that differ.")
        return replace(self, scale=LabelScale(float(np.mean(values)), float(np.std(values))))

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"centre": self.scale.mean, "spread": self.scale.deviation}

    def from_json(self, values: Mapping[str, Any]) -> Task:
        scale = LabelScale(float(values["centre"]), float(values["spread"]))
        return replace(
            self, scale=scale, label_unit=str(values.get("unit", "")), quantity=str(values.get("quantity", ""))
        )
