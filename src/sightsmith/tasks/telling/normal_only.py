"""What people are told of a model that has learnt from normal pictures alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sightsmith.support.charts import Chart
from sightsmith.tasks.figures import Figure, recall_figure
from sightsmith.tasks.metrics.base import Metrics
from sightsmith.tasks.parts.scoring import ClassClaim
from sightsmith.tasks.parts.telling import Caption, Telling, Words, refusal_phrases

ANOMALOUS = "anomalous"


class NormalOnlyTelling(Telling):
    """Tells a score as the defects that are caught and the normal pictures that pass."""

    words = Words(
        answer_kind="a verdict of normal or anomalous",
        compared_name="top-1",
        main_metric_name="balanced accuracy",
        mistakes_heading="The worst answers",
        heat_meaning="it strange",
        target_name="target",
        target_flag="--catch 95%",
        heat_caption="The heat lies where the picture is least like the normal ones, even if it passes.",
    )

    def __init__(self, normal: str) -> None:
        self.normal = normal

    def count_classes(self, count: int) -> str:
        return ""

    def figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Return the AUROC and the recall of each class, as far as the scored pictures give them."""
        normal, _ = metrics["per_class"]
        figures = []
        if metrics.get("auroc") is not None:
            figures.append(Figure("AUROC", "AUROC", metrics["auroc"], "whatever the limit", pattern="{:.3f}"))
        if metrics["per_class"][ANOMALOUS]["support"]:
            figures.append(recall_figure(f"{ANOMALOUS} caught", ANOMALOUS, metrics))
        if metrics["per_class"][normal]["support"]:
            figures.append(recall_figure(f"{normal} passed", normal, metrics))
        return figures

    def baseline(self, metrics: Mapping[str, Any]) -> Figure:
        pattern = "{:.1%}" if metrics.get("auroc") is None else "{:.3f}"
        return Figure("baseline", "by guessing", 0.5, "without looking at the picture", pattern=pattern)

    def confusion_advice(self, metrics: Mapping[str, Any], worst: tuple[str, str, int] | None) -> list[str]:
        return []

    def interval_advice(self, low: float, high: float) -> list[str]:
        return []

    def confidence_charts(self, metrics: Metrics) -> list[Chart]:
        return []

    def mistake_caption(
        self, claim: ClassClaim, classes: Sequence[str], true: Sequence[str], predicted: str, novelty: float | None
    ) -> Caption:
        return Caption(f"Called {predicted}, with a novelty of {novelty:.3f}; labelled {true[0]}")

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
            f"A picture is `{ANOMALOUS}` if its novelty is above {limit:.3f}. "
            "Its probability only shows how far it is from that."
        ]
        if outlier_count:
            normal = escape(self.normal)
            sentences.append(
                f"{outlier_count:,} pictures labelled {normal} were taken for defects, and did not set that limit. "
                f"The held-out figures still count them as {normal}."
            )
        return sentences
