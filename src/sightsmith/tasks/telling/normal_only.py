"""What people are told of a model that has learnt from normal pictures alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sightsmith.support.charts import Chart
from sightsmith.support.formatting import score_against_limit, score_texts
from sightsmith.tasks.figures import Figure
from sightsmith.tasks.line import Line, line_by_labels
from sightsmith.tasks.metrics.base import Metrics
from sightsmith.tasks.parts.telling import Caption, ShownAnswer, Telling, Words, refusal_phrases
from sightsmith.tasks.telling.served import ScoreAnswer

ANOMALOUS = "anomalous"
_HEAT_SCALE = "It is scaled by the limit, so a part that is well within the limit stays grey."


class NormalOnlyTelling(Telling):
    """Tells a score as what slips through and what is stopped, and an answer as its novelty against the limit.

    People are shown the novelty as the picture's "score", and never the probability, which is not calibrated.
    """

    words = Words(
        answer_kind="a verdict of normal or anomalous",
        compared_name="accuracy",
        main_metric_name="balanced accuracy",
        rough_calibration="the limit is rough",
        mistakes_heading="The worst answers",
        mistakes_note=f"{_HEAT_SCALE} A picture far on the wrong side of the limit often has a wrong label.",
        heat_meaning="it unlike the good parts",
        defect_heat_meaning=f"The heat lies where a part is unlike the good ones. {_HEAT_SCALE}",
        learnt_note=(
            "Each good part was scored as if it were new. The model has since learnt them, so their heat may be "
            "colder than their scores, and predict may pass them."
        ),
        learnt_defects_note="",
        audit_command="",
        target_name="target",
        target_flag="--catch 95%",
        target_need=", from 59 or more independent defects that the run has scored or that --data gives",
        scope="the good parts that it was trained on",
        printed_fields=("label", "novelty"),
        output_meanings=(
            (
                "probabilities",
                "A number for each line of `classes.txt`. The answer is the greater. They are not calibrated.",
            ),
            ("novelty", f"The score: how unlike the good parts this one is. Over the limit, it is `{ANOMALOUS}`."),
            ("features", "The score again."),
            ("heat", "From 0 to 1, where the part is unlike the good ones. A part well within the limit stays at 0."),
        ),
        heat_caption=f"The heat lies where the part is unlike the good ones. {_HEAT_SCALE}",
    )
    answer_words = ScoreAnswer
    table_header = ("label", "score", "limit")
    table_alignment = "<>>"
    explanation_header = table_header

    def __init__(self, normal: str) -> None:
        self.normal = normal

    def script_values(self, thresholds: Sequence[float], novelty_limit: float | None) -> dict[str, Any]:
        return {"scoreLimit": novelty_limit}

    def count_classes(self, count: int) -> str:
        return ""

    def line(self, metrics: Mapping[str, Any]) -> Line:
        """Return the line, which the classes' recalls give for a score that an earlier release stored."""
        line = Line.from_json(metrics["line"]) if metrics.get("line") else line_by_labels(metrics, [ANOMALOUS])
        assert line
        return replace(line, is_of_parts=True, names_defects=False, ignores_review=False)

    def figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Return the AUROC, if both good parts and defects were scored."""
        if metrics.get("auroc") is None:
            return []
        meaning = "the chance that a defect scores higher than a good part, whatever the limit"
        return [Figure("AUROC", "AUROC", metrics["auroc"], meaning, pattern="{:.3f}")]

    def baseline(self, metrics: Mapping[str, Any]) -> Figure:
        return Figure("baseline", "by guessing", 0.5, "the same, without looking at the picture", pattern="{:.3f}")

    def may_be_guessing(self, metrics: Mapping[str, Any]) -> bool:
        return metrics.get("auroc") is not None and super().may_be_guessing(metrics)

    def confusion_advice(self, worst: tuple[str, str, int] | None) -> list[str]:
        return []

    def confidence_charts(self, metrics: Metrics) -> list[Chart]:
        return []

    def mistake_caption(self, answer: ShownAnswer, classes: Sequence[str]) -> Caption:
        return Caption("Called ", answer.predicted, f": {_score_phrase(answer)}; labelled {answer.true[0]}")

    def defect_caption(self, answer: ShownAnswer, defect: str) -> Caption:
        return Caption("Called ", answer.predicted, f": {_score_phrase(answer)}")

    def sureness_caption(self, answer: ShownAnswer) -> Caption:
        return Caption(_score_phrase(answer))

    def shown_limit(self, novelty_limit: float | None) -> float | None:
        return novelty_limit

    def table_cells(self, prediction: Mapping[str, Any], novelty_limit: float | None) -> tuple[str, ...]:
        """Return the label, the score and the limit. Only a part that passes is marked, if it needs review."""
        label, *numbers = self.explanation_cells(prediction, novelty_limit)
        if prediction["needs_review"] and label != ANOMALOUS:
            label += " (review)"
        return label, *numbers

    def explanation_cells(self, explanation: Mapping[str, Any], novelty_limit: float | None) -> tuple[str, ...]:
        """Return the label, the score and the limit. An ensemble has no one limit."""
        if novelty_limit is None:
            return explanation["label"], f"{explanation['novelty']:.3f}", "-"
        return explanation["label"], *score_texts(explanation["novelty"], novelty_limit)

    def calibration_keys(self, task_name: str, novelty_limit: float | None) -> dict[str, Any]:
        return {"task": task_name, "novelty_limit": novelty_limit}

    def calibration_phrases(self, result: Mapping[str, Any]) -> list[str]:
        return [f"the limit for novelty is {result['novelty_limit']:.3f}", *refusal_phrases(result, ANOMALOUS)]

    def calibration_sentences(self, temperature: float, thresholds: Sequence[float] | None) -> list[str]:
        return []

    def novelty_sentences(
        self, limit: float | None, refuse: float, caveat: str, outlier_count: int, escape: Callable[[str], str]
    ) -> list[str]:
        """Return the model card's sentences on the limit, and on the pictures that were not allowed to set it."""
        if limit is None:
            return ["The limit for novelty has not been calibrated."]
        sentences = [
            f"A picture is `{ANOMALOUS}` if its score, which is its `novelty`, is over the limit of {limit:.3f}. "
            "Its `probability` is not calibrated, so read the score instead."
        ]
        if outlier_count:
            normal = escape(self.normal)
            sentences.append(
                f"Some pictures labelled {normal} ({outlier_count:,}) were taken for defects, and did not set that "
                f"limit. The held-out figures still count them as {normal}."
            )
        return sentences


def _score_phrase(answer: ShownAnswer) -> str:
    """Return an answer's score, with the limit if the model has one."""
    assert answer.novelty is not None
    if answer.novelty_limit is None:
        return f"score {answer.novelty:.3f}"
    return score_against_limit(answer.novelty, answer.novelty_limit)
