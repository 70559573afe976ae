"""The top of the report: the weakest classes, and advice on what to do next."""

from dataclasses import dataclass, field
from typing import Any

from sightsmith.datasets.examples import Example
from sightsmith.evaluation.score import Score
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.support.errors import short_list

_FEW_PICTURES = 20  # With fewer pictures than this, a class's score is mostly chance.
_CLEAR_IMPROVEMENT = 0.005
_MAX_ADVICE = 4
_MAX_WEAKEST = 3


@dataclass(frozen=True, kw_only=True)
class ReportContext:
    """What a report says beside the score."""

    name: str  # The name of the run.
    data: str  # A few words for the pictures that were scored.
    history: list[dict[str, Any]] = field(default_factory=list)
    run_metrics: dict[str, Any] = field(default_factory=dict)  # The content of the run's metrics.json.
    refitted_since: bool = False  # True if the final model has learnt these pictures since they were answered.
    folds: dict[str, Any] | None = None
    groups: list[list[Example]] = field(default_factory=list)  # The groups that were found among the pictures.
    outliers: list[Example] = field(default_factory=list)  # These are labelled normal, but were taken for defects.
    max_pixels: int = MAX_PIXELS  # The pictures were read under this limit.


def final_epoch_sentence(run_metrics: dict[str, Any]) -> str:
    """Return a sentence that says which of a run's epochs is the final model."""
    if run_metrics.get("weights") == "head":
        return "Fine-tuning did not beat the head on the frozen network, so that head is the model."
    if "epoch" not in run_metrics:
        return ""
    sentence = f"Epoch {run_metrics['epoch']} is the final model"
    if run_metrics.get("refitted"):
        sentence += ", after some more training on the validation pictures too"
    return f"{sentence}."


def weakest_classes(per_class: dict[str, dict[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    """Return the names and rates of the few classes with the lowest F1, among those with any mistake."""
    imperfect = [
        (name, rates) for name, rates in per_class.items() if (rates["support"] or rates["claimed"]) and rates["f1"] < 1
    ]
    imperfect.sort(key=lambda item: (item[1]["f1"], -item[1]["claimed"]))
    return imperfect[:_MAX_WEAKEST]


def advise(
    context: ReportContext, score: Score, worst_confusion: tuple[str, str, int] | None, has_mistakes: bool
) -> list[str]:
    """Return the next steps, the most pressing first. `Telling.confusion_advice` explains `worst_confusion`."""
    telling = score.task.telling
    advice = []
    if telling.may_be_guessing(score.values):
        advice.append("It is not clearly better than guessing. Check the labels, and what it sees.")
    if score.caveats:
        advice.append("Score it on pictures that it has never seen before you rely on it.")
    advice += telling.confusion_advice(worst_confusion)
    if _was_still_improving(context):
        advice.append("It was still improving when it stopped. Train for longer.")
    advice += telling.interval_advice(score.values)

    scarce = [name for name, rates in score["per_class"].items() if rates["support"] < _FEW_PICTURES]
    if scarce:
        advice.append(
            f"Fewer than {_FEW_PICTURES} pictures were scored for {short_list(scarce, 3)}, so those figures are rough."
        )
    if has_mistakes:
        heading = telling.words.mistakes_heading.lower()
        advice.append(f"Check {heading} for wrong labels; sightsmith audit looks in all data.")
    return advice[:_MAX_ADVICE] or ["Export it, and watch how often it says unknown."]


def _was_still_improving(context: ReportContext) -> bool:
    """Tell whether the last epoch of a fine-tuned model was clearly its best."""
    if len(context.history) < 2 or context.run_metrics.get("weights") == "head":
        return False
    *earlier, last = (epoch["val_score"] for epoch in context.history)
    return last > max(earlier) + _CLEAR_IMPROVEMENT
