"""Each picture has a number: a count, a grade or a measurement. The answer is a value and an interval."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sightsmith.support.charts import Axis, Chart
from sightsmith.support.console import number_text
from sightsmith.support.errors import require
from sightsmith.tasks.metrics import Figure, Metrics
from sightsmith.tasks.operators import Operate, in_numpy
from sightsmith.tasks.task import Cells, Compared, Likelihoods, Rows, Task

if TYPE_CHECKING:
    from torch import Tensor

COVERAGE = 0.9  # of the true values, by the interval
_NOISE = 0.1  # the variance that is taken to be left, as a share of the labels'
_SINGLE_REACH = 100  # spreads from zero, up to which single precision keeps a value's differences well
_SINGLE_LEAST_SPREAD = 1e-20
_ERROR_FREEDOM = 4  # of the t distribution that an honest label's error is taken to follow, since some are large
_MOST_BANDS, _BAND_PICTURES = 20, 30  # of similar values, within which that error is measured
_LEAST_DEVIATION = 0.1  # of that error, in spreads
_PATTERN = "{:,.4g}"


@dataclass(frozen=True)
class Regression(Task):
    """Encoded labels and "probabilities" are N×1 values. The network's own output is that, standardised."""

    name = "regression"
    several = False
    activation = "Identity"
    output = "value"
    # A crop would cut off what is to be counted or measured.
    recipe_changes: ClassVar = {"loss": "squared", "centre_crop": False, "augmentation": {"crop": "none"}}
    usual_scale = 1.0
    scored = ("r2", "mae")
    merit, merit_deviation = "R² {:.3f}", "{:.3f}"
    compared = Compared("mae", _PATTERN, "{:+,.3g}", higher_is_better=False)
    gives = "a number"
    right = "mean absolute error"
    calibrated = False
    numbers = True
    lacks = ("max_error", "catch", "expect", "balance", "teacher", "multi_label", "sort_into", "label", "loss")
    most_crops = 2  # more would cut off what is to be counted or measured
    centre: float = field(default=0.0, compare=False)
    spread: float = field(default=1.0, compare=False)

    def suits(self, several: bool, options: Any) -> Task | None:
        return self if getattr(options, "numeric", False) else None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"centre": self.centre, "spread": self.spread}

    def restored(self, values: Mapping[str, Any]) -> Task:
        return replace(self, centre=float(values["centre"]), spread=float(values["spread"]))

    def fitted(self, values: Sequence[float]) -> Task:
        require(min(values) < max(values), f"Every picture has the value {values[0]:.15g}; give some that differ.")
        return replace(self, centre=float(np.mean(values)), spread=float(np.std(values)))

    @property
    def needs_double(self) -> bool:
        """Whether single precision would blur the values, as it does timestamps that lie seconds apart."""
        return abs(self.centre) > _SINGLE_REACH * self.spread or self.spread < _SINGLE_LEAST_SPREAD

    def encode(self, numbers: Sequence[Sequence[float]], classes: int) -> np.ndarray:
        return np.array(numbers, np.float64).reshape(-1, 1)

    def activate(self, operate: Operate, logits: Any) -> Any:
        logits, spread, centre = (self._precise(operate, value) for value in (logits, self.spread, self.centre))
        return operate("Add", operate("Mul", logits, spread), centre)

    def _precise(self, operate: Operate, value: Any) -> Any:
        return operate("Double", value) if self.needs_double else value

    def as_shares(self, probabilities: np.ndarray) -> np.ndarray:
        return in_numpy("Sigmoid", self.targets(probabilities, 1))

    def targets(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return ((labels - self.centre) / self.spread).astype(np.float32)

    def training_labels(self, labels: np.ndarray) -> np.ndarray:
        return self.targets(labels, 1)  # not every device has double precision

    def frequencies(self, targets: np.ndarray) -> np.ndarray:
        return np.ones(1, np.float32)

    def constant_logits(self, targets: np.ndarray) -> np.ndarray:
        return targets.mean(0)

    def losses(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.square(logits - targets).sum(1) / (2 * _NOISE), (logits - targets) / _NOISE

    def log_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        return float(self.losses(logits, self.targets(labels, 1))[0].mean())

    def best_scale(self, *_: Any, **__: Any) -> float:
        return 1.0

    def thresholds(self, stored: Sequence[float] | None, classes: int) -> np.ndarray:
        """Half the interval's width. Without calibration, it is that of a model that ignores the picture."""
        return np.array(stored or [1.645 * self.spread], np.float64 if self.needs_double else np.float32)

    def fit_thresholds(self, probabilities: np.ndarray, labels: np.ndarray, count: float) -> tuple[float, ...]:
        """Split conformal prediction: a new error is below the k-th of n with a chance of k/(n+1)."""
        errors, level = np.abs(probabilities - labels).ravel(), COVERAGE * (count + 1) / count
        if level > 1:  # too few pictures to show it
            return (float(max(errors.max() * level, self.thresholds(None, 1)[0])),)
        return (float(np.quantile(errors, level, method="inverted_cdf")),)

    def decide(self, operate: Operate, probabilities: Any, thresholds: np.ndarray | None) -> dict[str, Any]:
        assert thresholds is not None
        ends = self._precise(operate, np.concatenate([-thresholds, thresholds]))
        return {"confidence": None, "interval": operate("Add", probabilities, ends)}

    def described(
        self, probabilities: np.ndarray, decided: Mapping[str, Any], classes: Sequence[str]
    ) -> dict[str, Any]:
        return {"value": float(probabilities[0]), "interval": decided["interval"][0].tolist()}

    def row(self, probabilities: np.ndarray, label: np.ndarray, thresholds: Any, classes: Sequence[str]) -> Cells:
        digits = 15 if self.needs_double else 7
        return f"{label[0]:.15g}", f"{probabilities[0]:.{digits}g}", None

    def row_scores(self, rows: Rows) -> np.ndarray:
        return np.array([abs(float(row["label"]) - float(row["predicted"])) for row in rows])

    def interval(self, scores: np.ndarray, count: float) -> tuple[float, float]:
        """On a log scale, since errors are skewed."""
        reach = _reach(scores, count, 1) / (float(scores.mean()) or 1.0)
        return float(scores.mean()) / math.exp(min(reach, 20)), float(scores.mean()) * math.exp(min(reach, 20))

    def paired_interval(self, scores: np.ndarray, other: np.ndarray, count: float, pairs: int) -> tuple[float, float]:
        mean, reach = float((scores - other).mean()), _reach(scores - other, count, pairs)
        return mean - reach, mean + reach

    def claim(self, probabilities: np.ndarray, label: np.ndarray, thresholds: Any) -> tuple[float, int, bool]:
        return float(abs(probabilities[0] - label[0])), 0, False

    def caption(self, row: Mapping[str, Any]) -> str:
        return f"Said {number_text(float(row['predicted']), self.spread)}; labelled {row['label']}"

    def charts(self, rows: Rows) -> list[Chart]:
        points = [(float(row["label"]), float(row["predicted"])) for row in rows[:: len(rows) // 600 + 1]]
        # Ticks such as 1,700,000,004 have no room, so the digits that they share go to the axes' titles.
        start, less = 0.0, ""
        if abs(self.centre) > 1000 * self.spread:
            step = 10 ** math.ceil(math.log10(10 * self.spread))
            start = math.floor(self.centre / step) * step
            less = f", less {number_text(start, self.spread)}"
        points = [(true - start, said - start) for true, said in points]
        axis = Axis.over(f"true{less}", [value for point in points for value in point])
        caption = "Each dot is a picture. On the diagonal, the answer is exact."
        title, said = "Predicted against true", replace(axis, title=f"predicted{less}")
        return [Chart(title, caption, axis, said, {"pictures": points}, diagonal=True, dots=True)]

    def label_chances(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
        return np.exp(-self.losses(self.targets(probabilities, 1), self.targets(labels, 1))[0])[:, None], 1

    def label_likelihoods(self, logits: np.ndarray, labels: np.ndarray) -> Likelihoods:
        """A right label lies near the model's value. A mistake, such as a slipped decimal point, can lie anywhere.

        How near is taken from the pictures with similar values, since large counts and weights have large errors.
        """
        from scipy import stats

        said, errors = logits[:, 0], np.abs(self.targets(labels, 1) - logits)[:, 0]
        bands = np.array_split(np.argsort(said), min(_MOST_BANDS, max(1, len(said) // _BAND_PICTURES)))
        middles = [np.median(said[band]) for band in bands]
        deviations = [max(np.quantile(errors[band], COVERAGE) / 1.645, _LEAST_DEVIATION) for band in bands]

        def likelihoods(logits: np.ndarray, labels: np.ndarray, _: float) -> tuple[np.ndarray, np.ndarray]:
            targets = self.targets(labels, 1)
            if_right = stats.t.pdf(targets, _ERROR_FREEDOM, logits, np.interp(logits, middles, deviations))
            return if_right, stats.cauchy.pdf(targets)

        return likelihoods

    def suggestion(self, probabilities: np.ndarray, classes: Sequence[str]) -> list[str]:
        return [number_text(float(probabilities[0]), self.spread).replace(",", "")]

    def agrees(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.abs(probabilities - labels)[:, 0] <= self.spread / 2

    def neutral(self, weight: np.ndarray) -> np.ndarray:
        return np.zeros_like(weight[0])

    def smoothed(self, labels: "Tensor", prior: "Tensor", smoothing: float) -> "Tensor":
        return labels

    def soft_targets(self, logits: "Tensor") -> "Tensor":
        return logits

    def picture_weights(self, labels: "Tensor", class_weights: "Tensor") -> "Tensor":
        return labels.new_ones(len(labels))

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return np.zeros(len(labels), int)

    def metrics(self, classes: Sequence[str], thresholds: np.ndarray | None = None) -> Metrics:
        return RegressionMetrics(classes, float((self.thresholds(None, 1) if thresholds is None else thresholds)[0]))

    def figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        within = f"within ±{_PATTERN.format(metrics['reach'])}"
        return [
            Figure(self.right, self.right, metrics["mae"], "", metrics.get("mae_interval"), _PATTERN),
            Figure("R²", "R²", metrics["r2"], "the share of the variance that is explained", pattern="{:.3f}"),
            Figure(within, "inside the interval", metrics["coverage"], f"{within}, which aims at {COVERAGE:.0%}"),
        ]

    def baseline(self, metrics: Mapping[str, Any]) -> Figure:
        return Figure("baseline", "a constant's error", metrics["baseline_mae"], "always the median", pattern=_PATTERN)


def _reach(values: np.ndarray, count: float, pairs: int) -> float:
    """Return half the width of a mean's interval, by Student's t. The intervals of so many `pairs` hold together."""
    from scipy.special import stdtrit

    freedom = max(count - 1, 0.5)
    return float(stdtrit(freedom, 1 - 0.025 / pairs)) * float(values.std()) / math.sqrt(freedom)


class RegressionMetrics(Metrics):
    top1, confidences = None, None

    def __init__(self, classes: Sequence[str], reach: float) -> None:
        super().__init__(classes)
        self.reach, self._parts = reach, list[np.ndarray]()

    def add(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        self._parts.append(np.hstack([probabilities, labels]).astype(float))

    def __add__(self, other: Any) -> "RegressionMetrics":
        both = RegressionMetrics(self.classes, self.reach)
        both._parts = self._parts + other._parts
        return both

    @property
    def count(self) -> int:
        return sum(map(len, self._parts))

    @property
    def loss(self) -> float:
        """The mean squared error."""
        return float(np.square(np.diff(np.vstack(self._parts))).mean())

    def score(self, balanced: bool = False) -> float:
        variance = float(np.vstack(self._parts)[:, 1].var())
        return 1 - self.loss / variance if variance else 0.0

    def to_json(self) -> dict[str, Any]:
        said, true = np.vstack(self._parts).T
        return {
            "count": self.count,
            "mae": float(np.abs(said - true).mean()),
            "baseline_mae": float(np.abs(true - np.median(true)).mean()),
            "r2": self.score(),
            "coverage": float((np.abs(said - true) <= self.reach * (1 + 1e-6)).mean()),
            "reach": self.reach,
            "loss": self.loss,
            "ece": None,
            "classes": [],
            "per_class": {},
            "confusion": None,
        }
