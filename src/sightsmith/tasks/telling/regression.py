"""What people are told of a model that gives each picture a number."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sightsmith.support.charts import Axis, Chart
from sightsmith.support.formatting import interval_texts, number_text, with_unit
from sightsmith.tasks.figures import Figure
from sightsmith.tasks.metrics.base import Metrics
from sightsmith.tasks.metrics.regression import COVERAGE
from sightsmith.tasks.parts.scoring import ClassClaim
from sightsmith.tasks.parts.telling import Caption, Telling, Words, flag_cell, refusal_phrases, text_cell

VALUE_PATTERN = "{:,.4g}"
_MAX_CHART_POINTS = 600


def pattern_with_unit(pattern: str, unit: str) -> str:
    """Return a pattern for `str.format` that also writes a unit."""
    return with_unit(pattern, unit.replace("{", "{{").replace("}", "}}"))


class RegressionTelling(Telling):
    """Tells a score as the mean absolute error, and a prediction as a value with its interval."""

    words = Words(
        answer_kind="a number",
        compared_name="mean absolute error",
        main_metric_name="R²",
        main_metric_pattern="{:.3f}",
        validation_pattern="R² {:.3f}",
        mistakes_heading="The worst answers",
        heat_meaning="what raises the value",
        target_flag="",
        scope="the range of values that it was trained on",
        printed_fields=("value", "interval", "unknown"),
        example_code=('answer = {"value": outputs["value"].item(), "interval": outputs["interval"].tolist()}',),
        heat_caption="The heat lies on what raises the value.",
        unknown_heading="Unknown",
        unknown_note="so its value would say little",
    )
    table_header = ("value", f"{COVERAGE:.0%} interval")
    table_alignment = "><"
    explanation_header = table_header

    def __init__(self, mean: float, deviation: float, unit: str) -> None:
        self.mean = mean
        self.deviation = deviation
        self.unit = unit
        self._pattern = pattern_with_unit(VALUE_PATTERN, unit)

    @property
    def answer_kind(self) -> str:
        return f"{self.words.answer_kind} in {self.unit}" if self.unit else self.words.answer_kind

    def count_classes(self, count: int) -> str:
        return ""

    def figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Return the mean absolute error, R², and the share of the true values that lie inside their intervals."""
        error = self.words.compared_name
        within = f"within ±{self._pattern.format(metrics['reach'])}"
        return [
            Figure(error, error, metrics["mae"], interval=metrics.get("mae_interval"), pattern=self._pattern),
            Figure("R²", "R²", metrics["r2"], "the share of the variance that is explained", pattern="{:.3f}"),
            Figure(within, "inside the interval", metrics["coverage"], f"{within}, which aims at {COVERAGE:.0%}"),
        ]

    def baseline(self, metrics: Mapping[str, Any]) -> Figure:
        error = metrics["baseline_mae"]
        return Figure("baseline", "a constant's error", error, "always the median", pattern=self._pattern)

    def confusion_advice(self, metrics: Mapping[str, Any], worst: tuple[str, str, int] | None) -> list[str]:
        return []

    def interval_advice(self, low: float, high: float) -> list[str]:
        return []

    def answer_charts(self, true: np.ndarray, predicted: np.ndarray) -> list[Chart]:
        """Return a scatter plot of the predicted values against the true ones."""
        # Ticks such as 1,700,000,004 have no room, so the digits that they share go to the axes' labels.
        origin = 0.0
        less = ""
        if abs(self.mean) > 1000 * self.deviation:
            step = 10 ** math.ceil(math.log10(10 * self.deviation))
            origin = math.floor(self.mean / step) * step
            less = f", less {number_text(origin, self.deviation)}"

        axis_note = f" ({self.unit}){less}" if self.unit else less
        stride = len(true) // _MAX_CHART_POINTS + 1
        pairs = zip(true[::stride], predicted[::stride], strict=True)
        points = [(float(x) - origin, float(y) - origin) for x, y in pairs]
        values = [value for point in points for value in point]
        chart = Chart(
            "Predicted against true",
            "Each dot is a picture. On the diagonal, the answer is exact.",
            Axis.covering(f"true{axis_note}", values),
            Axis.covering(f"predicted{axis_note}", values),
            {"pictures": points},
            diagonal=True,
            dots=True,
        )
        return [chart]

    def confidence_charts(self, metrics: Metrics) -> list[Chart]:
        return []

    def mistake_caption(
        self, claim: ClassClaim, classes: Sequence[str], true: Sequence[str], predicted: str, novelty: float | None
    ) -> Caption:
        said = number_text(float(predicted), self.deviation)
        return Caption(f"Said {with_unit(said, self.unit)}; labelled {with_unit(true[0], self.unit)}")

    def calibration_keys(self, task_name: str, novelty_limit: float | None) -> dict[str, Any]:
        return {"task": task_name, "novelty_limit": novelty_limit}

    def calibration_phrases(self, result: Mapping[str, Any]) -> list[str]:
        return [f"the limit for novelty is {result['novelty_limit']:.3f}", *refusal_phrases(result, "unknown")]

    def calibration_sentences(self, temperature: float, thresholds: Sequence[float] | None) -> list[str]:
        """Return the model card's sentence on the interval."""
        if not thresholds:
            return ["The interval has not been calibrated."]
        half_width = with_unit(f"{thresholds[0]:.4g}", self.unit)
        return [
            f"The interval reaches {half_width} to each side of the value, "
            f"which holds {COVERAGE:.0%} of the held-out ones."
        ]

    def table_cells(self, prediction: Mapping[str, Any]) -> tuple[str, ...]:
        """Return the value and its interval."""
        value, interval = interval_texts(prediction["value"], prediction["interval"], self.unit)
        if prediction["unknown"]:
            interval += " (unknown)"
        return value, interval

    def explanation_cells(self, explanation: Mapping[str, Any]) -> tuple[str, str]:
        """Return the value and its interval."""
        return interval_texts(explanation["value"], explanation["interval"], self.unit)

    def csv_columns(self, top: int) -> list[str]:
        columns = ["path", "value", "low", "high", "unknown", "novelty", "error"]
        return [*columns, "unit"] if self.unit else columns

    def csv_cells(self, prediction: Mapping[str, Any]) -> dict[str, object]:
        """Return the value, the ends of its interval, and its novelty."""
        low, high = prediction["interval"]
        unknown = flag_cell(prediction["unknown"])
        return {
            "value": prediction["value"],
            "low": low,
            "high": high,
            "unknown": unknown,
            "novelty": prediction["novelty"],
            "unit": text_cell(self.unit),
        }
