"""What people are told of a model that gives each picture any number of labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sightsmith.support.charts import Axis, Chart, Points
from sightsmith.tasks.figures import Figure
from sightsmith.tasks.line import Line
from sightsmith.tasks.metrics.multi_label import map_by_guessing
from sightsmith.tasks.parts.telling import Telling, Words, loss_chart, text_cell
from sightsmith.tasks.telling.served import SeveralLabelsAnswer

_MAP_MEANING = "how well it ranks the pictures that have a label above those that lack it; 100% is perfect"


class MultiLabelTelling(Telling):
    """Tells a score as mean average precision, and a prediction as its list of labels."""

    words = Words(
        answer_kind="any number of labels",
        compared_name="wholly right",
        main_metric_name="mAP",
        confidence_note="Each yes or no for a class counts as an answer.",
        classes_note=(
            "Average precision is 100% if every picture with the label ranks above every one without it, and the "
            "verdict gives its mean over the classes. A label is given if its probability reaches its threshold."
        ),
        extra_class_columns=(("average_precision", "average precision"), ("threshold", "threshold")),
        example_code=(
            *Words.example_code,
            'likeliest_first = np.argsort(-outputs["probabilities"], kind="stable")',
            'answer["labels"] = [classes[number] for number in likeliest_first if outputs["present"][number]]',
        ),
        output_meanings=(
            ("probabilities", "The probability of each label, in the order of `classes.txt`. They need not add to 1."),
            ("present", "The answer: true for each label whose probability reaches its own threshold."),
        ),
    )
    answer_words = SeveralLabelsAnswer

    def script_values(self, thresholds: Sequence[float], novelty_limit: float | None) -> dict[str, Any]:
        return {"thresholds": thresholds}

    def figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Return the mean average precision, the F1, and the share of the pictures that are wholly right."""
        wholly_right = self.words.compared_name
        return [
            Figure("mAP", "mean average precision", metrics["map"], _MAP_MEANING),
            Figure("F1", "F1", metrics["f1"], "from 0 to 100%: how few labels it misses, and how few it adds wrongly"),
            Figure(wholly_right, wholly_right, metrics["exact_match"], "every label, and no other"),
        ]

    def baseline(self, metrics: Mapping[str, Any]) -> Figure:
        by_guessing = map_by_guessing(metrics["per_class"], metrics["count"])
        return Figure("baseline", "by guessing", by_guessing, "the same, without looking at the picture")

    def line(self, metrics: Mapping[str, Any]) -> Line | None:
        """Return the line without good classes, since a picture passes for the labels that it lacks."""
        line = super().line(metrics)
        return replace(line, good_classes=()) if line else None

    def confusion_advice(self, worst: tuple[str, str, int] | None) -> list[str]:
        return []

    def loss_chart(self, epochs: Axis, validation: Points, training: Points, class_count: int) -> Chart:
        """Return the chart of the mean loss for a label. Training records the sum over the labels."""
        per_label = [(epoch, loss / class_count) for epoch, loss in training]
        return loss_chart("loss for each label", epochs, validation, per_label)

    def _label_text(self, prediction: Mapping[str, Any]) -> str:
        return "; ".join(prediction["labels"]) or "(none)"

    def csv_columns(self, top: int) -> list[str]:
        columns = super().csv_columns(top)
        columns.insert(columns.index("unknown"), "labels")
        return columns

    def csv_cells(self, prediction: Mapping[str, Any]) -> dict[str, object]:
        return super().csv_cells(prediction) | {"labels": ";".join(map(text_cell, prediction["labels"]))}
