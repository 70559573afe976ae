"""The metrics for pictures that each have a number."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sightsmith.tasks.metrics.base import Metrics

COVERAGE = 0.9  # The interval is to hold this share of the true values.
_ROUNDING = 1e-6  # An error this little beyond the interval counts as inside it.


class RegressionMetrics(Metrics):
    """Mean absolute error, R², and how often the true value lies within `half_width` of the predicted one."""

    top1 = None
    confidence_bins = None

    def __init__(self, classes: Sequence[str], half_width: float) -> None:
        super().__init__(classes)
        self.half_width = half_width
        self._batches: list[np.ndarray] = []  # Each has a column of predicted values, and one of true values.

    def add(self, outputs: np.ndarray, labels: np.ndarray) -> None:
        self._batches.append(np.hstack([outputs, labels]).astype(float))

    def __add__(self, other: Any) -> "RegressionMetrics":
        both = RegressionMetrics(self.classes, self.half_width)
        both._batches = self._batches + other._batches
        return both

    @property
    def count(self) -> int:
        return sum(map(len, self._batches))

    @property
    def loss(self) -> float:
        """The mean squared error."""
        predicted, true = np.vstack(self._batches).T
        return float(np.square(true - predicted).mean())

    def score(self, balanced: bool = False) -> float:
        """Return R², the share of the variance that is explained."""
        _, true = np.vstack(self._batches).T
        variance = float(true.var())
        return 1 - self.loss / variance if variance else 0.0

    def to_json(self) -> dict[str, Any]:
        """Return all the metrics, as metrics.json holds them."""
        predicted, true = np.vstack(self._batches).T
        errors = np.abs(predicted - true)
        return {
            "count": self.count,
            "mae": float(errors.mean()),
            "baseline_mae": float(np.abs(true - np.median(true)).mean()),
            "r2": self.score(),
            "coverage": float((errors <= self.half_width * (1 + _ROUNDING)).mean()),
            "reach": self.half_width,
            "loss": self.loss,
            "ece": None,
            "classes": [],
            "per_class": {},
            "confusion": None,
        }
