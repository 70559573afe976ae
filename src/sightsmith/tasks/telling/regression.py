"""What people are told of a model that gives each picture a number."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sightsmith.support.charts import Axis, Chart, Points
from sightsmith.support.formatting import PlainPattern, interval_texts, number_text, plain_number, with_unit
from sightsmith.tasks.figures import Figure
from sightsmith.tasks.metrics.base import Metrics
from sightsmith.tasks.metrics.regression import COVERAGE
from sightsmith.tasks.parts.telling import (
    Caption,
    ShownAnswer,
    Telling,
    Words,
    flag_cell,
    loss_chart,
    refusal_phrases,
    text_cell,
)
from sightsmith.tasks.telling.served import ValueAnswer

VALUE_PATTERN = "{:,.4g}"
_MAX_CHART_POINTS = 600

# A column with such a header does not say what its numbers are of.
_GENERIC_HEADERS = {
    *("label", "target", "value", "number", "class", "tag", "answer", "output", "result", "truth", "y"),
    *("labels", "targets", "values", "numbers", "classes", "tags", "answers", "outputs", "results"),
}
_PLURAL_NOUN = re.compile(r"[a-z]{2,}[^\W\d_sui]s")  # Such as "leaves", but not "mass", "radius" or "axis".


def quantity_name(header: str) -> str:
    """Return the name of what a column's numbers are of, or nothing if its header does not say."""
    name = header.strip()
    return "" if name.isdigit() or name.casefold() in _GENERIC_HEADERS else name


def pattern_with_unit(pattern: str, unit: str) -> str:
    """Return a pattern for `str.format` that also writes a unit, and no exponent."""
    return PlainPattern(with_unit(pattern, unit.replace("{", "{{").replace("}", "}}")))


def _rough_text(value: float) -> str:
    """Write an error with two digits, or with up to four before the point."""
    return plain_number(round(value), ",.4g") if value >= 10 else plain_number(value, ".2g")


class RegressionTelling(Telling):
    """Tells a score as the mean absolute error, and a prediction as a value with its interval."""

    words = Words(
        answer_kind="a number",
        compared_name="mean absolute error",
        main_metric_name="R²",
        main_metric_pattern="{:.3f}",
        validation_pattern="R² {:.3f}",
        rough_calibration="intervals are rough",
        mistakes_heading="The worst answers",
        mistakes_note="A large error is often a wrong label.",
        heat_meaning="what raises the value",
        audit_command="sightsmith audit --numeric",
        target_flag="",
        scope="the range of values that it was trained on",
        printed_fields=("value", "interval", "unknown"),
        example_code=('answer = {"value": outputs["value"].item(), "interval": outputs["interval"].tolist()}',),
        output_meanings=(
            ("value", "The answer, in the unit of the training labels."),
            ("interval", f"The low and the high end of a range that aims to hold {COVERAGE:.0%} of the true values."),
            ("heat", "From 0 to 1, where the picture raises the value. Each picture's hottest spot is 1."),
        ),
        heat_caption="The heat lies on what raises the value.",
    )
    answer_words = ValueAnswer
    table_header = ("value", f"{COVERAGE:.0%} interval")
    table_alignment = "><"
    explanation_header = table_header

    def __init__(self, mean: float, deviation: float, unit: str, quantity: str = "") -> None:
        self.mean = mean
        self.deviation = deviation
        self.unit = unit
        self.quantity = quantity
        # A name in the plural reads as a unit does: "9 leaves".
        self.shown_unit = unit
        if not unit and _PLURAL_NOUN.fullmatch(quantity.lower()):
            self.shown_unit = quantity.lower()
        self._pattern = pattern_with_unit(VALUE_PATTERN, self.shown_unit)

    @property
    def answer_kind(self) -> str:
        """What each picture gets, such as "a number in g" or "a number of leaves"."""
        kind = self.words.answer_kind
        if self.unit:
            return f"{kind} in {self.unit}"
        if self.shown_unit:
            return f"{kind} of {self.shown_unit}"
        return f"{kind} for “{self.quantity}”" if self.quantity else kind

    def verdict(self, metrics: Mapping[str, Any]) -> str:
        """Return a sentence such as "It is off by 0.91 leaves on average; guessing is off by 2.8"."""
        subject = f"Its “{self.quantity}”" if self.quantity and not self.shown_unit else "It"
        error = with_unit(_rough_text(metrics["mae"]), self.shown_unit)
        by_guessing = with_unit(_rough_text(metrics["baseline_mae"]), self.unit)
        return f"{subject} is off by {error} on average; guessing is off by {by_guessing}."

    def script_values(self, thresholds: Sequence[float], novelty_limit: float | None) -> dict[str, Any]:
        """Return the patterns for the value and for each end of its interval, in which {} stands for the number."""
        value_pattern = with_unit("{}", self.shown_unit)
        if self.quantity and self.shown_unit != self.quantity.lower():
            value_pattern = f"{self.quantity} {value_pattern}"
        return {"valuePattern": value_pattern, "endPattern": with_unit("{}", self.unit)}

    def count_classes(self, count: int) -> str:
        return ""

    def figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Return the mean absolute error, R², and the share of the true values that lie inside their intervals."""
        error = self.words.compared_name
        within = f"within ±{self._pattern.format(metrics['reach'])}"
        return [
            Figure(error, error, metrics["mae"], interval=metrics.get("mae_interval"), pattern=self._pattern),
            Figure("R²", "R²", metrics["r2"], "1 is perfect, and 0 is no better than guessing", pattern="{:.3f}"),
            Figure(within, "inside the interval", metrics["coverage"], f"{within}, which aims at {COVERAGE:.0%}"),
        ]

    def baseline(self, metrics: Mapping[str, Any]) -> Figure:
        error = metrics["baseline_mae"]
        return Figure("baseline", "by guessing", error, "always the middle value", pattern=self._pattern)

    def may_be_guessing(self, metrics: Mapping[str, Any]) -> bool:
        """Tell whether the error may be as large as that of guessing. Pictures of one value can show nothing."""
        _, high = metrics.get("mae_interval") or (None, metrics["mae"])
        return 0 < metrics["baseline_mae"] <= high

    def interval_advice(self, metrics: Mapping[str, Any]) -> list[str]:
        return []

    def score_axis(self, scores: Sequence[float]) -> Axis:
        return Axis.covering(self.words.main_metric_name, scores)

    def loss_chart(self, epochs: Axis, validation: Points, training: Points, class_count: int) -> Chart:
        """Return the chart of the root mean squared error, in the unit of the labels.

        Validation records the mean squared error, and training half of that of the standardised values.
        """
        validation = [(epoch, math.sqrt(loss)) for epoch, loss in validation]
        training = [(epoch, math.sqrt(2 * loss) * self.deviation) for epoch, loss in training]
        return loss_chart(f"root mean squared error{self._axis_unit}", epochs, validation, training)

    @property
    def _axis_unit(self) -> str:
        """What follows the title of an axis, such as " (g)"."""
        name = self.shown_unit or self.quantity
        return f" ({name})" if name else ""

    def answer_charts(self, true: np.ndarray, predicted: np.ndarray) -> list[Chart]:
        """Return a scatter plot of the predicted values against the true ones."""
        # Ticks such as 1,700,000,004 have no room, so the digits that they share go to the axes' labels.
        origin = 0.0
        less = ""
        if abs(self.mean) > 1000 * self.deviation:
            step = 10 ** math.ceil(math.log10(10 * self.deviation))
            origin = math.floor(self.mean / step) * step
            less = f", less {number_text(origin, self.deviation)}"

        axis_note = self._axis_unit + less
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

    def mistake_caption(self, answer: ShownAnswer, classes: Sequence[str]) -> Caption:
        said = with_unit(number_text(float(answer.predicted), self.deviation), self.shown_unit)
        labelled = with_unit(plain_number(float(answer.true[0]), ",.15g"), self.unit)
        return Caption(f"Said {said}; labelled {labelled}")

    def calibration_keys(self, task_name: str, novelty_limit: float | None) -> dict[str, Any]:
        return {"task": task_name, "novelty_limit": novelty_limit}

    def calibration_phrases(self, result: Mapping[str, Any]) -> list[str]:
        return [f"the limit for novelty is {result['novelty_limit']:.3f}", *refusal_phrases(result, "unknown")]

    def calibration_sentences(self, temperature: float, thresholds: Sequence[float] | None) -> list[str]:
        """Return the model card's sentence on the interval."""
        if not thresholds:
            return ["The interval has not been calibrated."]
        half_width = self._pattern.format(thresholds[0])
        return [
            f"The interval reaches {half_width} to each side of the value, "
            f"which holds {COVERAGE:.0%} of the held-out ones."
        ]

    def table_cells(self, prediction: Mapping[str, Any], novelty_limit: float | None) -> tuple[str, ...]:
        """Return the value and its interval."""
        value, interval = self.explanation_cells(prediction, novelty_limit)
        if prediction["unknown"]:
            interval += " (unknown)"
        return value, interval

    def explanation_cells(self, explanation: Mapping[str, Any], novelty_limit: float | None) -> tuple[str, str]:
        """Return the value and its interval."""
        value, interval = interval_texts(explanation["value"], explanation["interval"], self.unit)
        return (value if self.unit else with_unit(value, self.shown_unit)), interval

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
