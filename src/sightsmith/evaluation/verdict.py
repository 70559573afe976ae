"""The top of the report: the weakest classes, and advice on what to do next."""

from dataclasses import dataclass, field
from typing import Any

from sightsmith.datasets.examples import Example
from sightsmith.evaluation.promises import promise_text
from sightsmith.evaluation.score import Score
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.model.predictor import Predictor
from sightsmith.model.zero_shot import ZERO_SHOT_KEY
from sightsmith.support.errors import short_list
from sightsmith.support.formatting import command_text
from sightsmith.tasks.line import Line
from sightsmith.tasks.parts.pools import all_but

_FEW_PICTURES = 20  # With fewer pictures than this, a class's score is mostly chance.
_CLEAR_IMPROVEMENT = 0.005
_MAX_ADVICE = 4
_MAX_WEAKEST = 3
_MANY_FALSE_ALARMS = 0.2
_WEAK_SHARE = 0.85  # A score is weak if it has come less than this share of the way from guessing to perfect.

# Each share that --catch may be advised with, and the number of independent defects that it takes to show it.
_CATCH_SHARES = ((0.95, 59), (0.9, 29), (0.8, 14))


@dataclass(frozen=True, kw_only=True)
class ReportContext:
    """What a report says beside the score."""

    name: str  # The name of the run.
    data: str  # A few words for the pictures that were scored.
    history: list[dict[str, Any]] = field(default_factory=list)
    run_metrics: dict[str, Any] = field(default_factory=dict)  # The content of the run's metrics.json.
    run_plan: dict[str, Any] = field(default_factory=dict)  # The content of its recipe.json.
    refitted_since: bool = False  # True if the final model has learnt these pictures since they were answered.
    folds: dict[str, Any] | None = None
    groups: list[list[Example]] = field(default_factory=list)  # The groups that were found among the pictures.
    outliers: list[Example] = field(default_factory=list)  # These are labelled normal, but were taken for defects.
    max_pixels: int = MAX_PIXELS  # The pictures were read under this limit.


def final_epoch_sentence(run_metrics: dict[str, Any]) -> str:
    """Return a sentence that says which of a run's epochs is the final model."""
    if run_metrics.get("weights") == "head":
        return (
            "Training the whole network did not beat training only its last layer, which is called the head, "
            "so that head is the model."
        )
    if "epoch" not in run_metrics:
        return ""
    sentence = f"Epoch {run_metrics['epoch']} is the final model"
    if run_metrics.get("refitted"):
        sentence += ", after some more training on the validation pictures too"
    return f"{sentence}."


def held_out_promise(review: dict[str, Any]) -> str:
    """Return what a run's targets promise, and say whose figures those are, since a test score's may stand beside."""
    return f"From the held-out pictures, which set the limits: {promise_text(review)}"


def weakest_classes(per_class: dict[str, dict[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    """Return the names and rates of the few classes with the lowest F1, among those with any mistake."""
    imperfect = [
        (name, rates) for name, rates in per_class.items() if (rates["support"] or rates["claimed"]) and rates["f1"] < 1
    ]
    imperfect.sort(key=lambda item: (item[1]["f1"], -item[1]["claimed"]))
    return imperfect[:_MAX_WEAKEST]


def advise(
    context: ReportContext,
    model: Predictor,
    score: Score,
    worst_confusion: tuple[str, str, int] | None,
    has_mistakes: bool,
) -> list[str]:
    """Return the next steps, the most pressing first. `Telling.confusion_advice` explains `worst_confusion`."""
    telling = score.task.telling
    advice = []
    if shrinking := shrinking_advice(context.run_metrics, score):
        advice.append(shrinking)
    if names := names_advice(context.run_metrics, score):
        advice.append(names)
    elif telling.may_be_guessing(score.values):
        advice.append("It is not clearly better than guessing. Check the labels, and “What the network sees” below.")
    if score.independence_caveat:
        advice.append("Score it on pictures that it has never seen before you rely on it.")
    if score.line:
        advice += _line_advice(context, model, score.line)
    if "words_advice" in context.run_metrics:
        advice.append(context.run_metrics["words_advice"])
    advice += telling.confusion_advice(worst_confusion)
    has_learnt_labels = ZERO_SHOT_KEY not in context.run_metrics
    if has_learnt_labels and telling.is_carried_by_large_classes(score.values) and not model.calibration.catch:
        fix = "" if context.run_metrics.get("balanced") else ", or train with --balance"
        advice.append(f"The score comes mostly from the large classes. Add pictures of the small ones{fix}.")
    if _was_still_improving(context):
        advice.append("It was still improving when it stopped. Train for longer.")
    advice += telling.interval_advice(score.values)

    scarce = [name for name, rates in score["per_class"].items() if 0 < rates["support"] < _FEW_PICTURES]
    if scarce:
        advice.append(
            f"Fewer than {_FEW_PICTURES} pictures were scored for {short_list(scarce, 3)}, so those figures are rough."
        )
    if has_mistakes:
        words = telling.words
        audit = f"; {words.audit_command} looks in all data" if words.audit_command else ""
        advice.append(f"Check “{words.mistakes_heading}” below for wrong labels{audit}.")
    return advice[:_MAX_ADVICE] or ["Put it to use, and score it again as new labelled pictures come in."]


def shrinking_advice(run_metrics: dict[str, Any], score: Score) -> str:
    """Return the advice for a weak score of a run whose pictures are shrunk far, and otherwise nothing."""
    if "shrunk" in run_metrics and _is_weak(score):
        return run_metrics["shrunk"]["advice"]
    return ""


def names_advice(run_metrics: dict[str, Any], score: Score) -> str:
    """Return the advice for a weak score of a run that was made from its classes' names, and otherwise nothing."""
    if ZERO_SHOT_KEY not in run_metrics or not _is_weak(score):
        return ""
    is_guessing = score.task.telling.may_be_guessing(score.values)
    finding = "are not clearly better than guessing" if is_guessing else "leave much to gain"
    command = command_text("train", "LABELS", "--words", "--out", "RUN")
    return f"On these pictures the names alone {finding}. Let it learn from the labels too: {command}"


def _is_weak(score: Score) -> bool:
    """Tell whether a score leaves much to gain. One without a main figure does not show that."""
    if score.main is None:
        return False
    perfect = 1 if score.task.scoring.compared.higher_is_better else 0
    is_far_from_perfect = abs(perfect - score.main.value) > (1 - _WEAK_SHARE) * abs(perfect - score.baseline.value)
    return is_far_from_perfect or score.task.telling.may_be_guessing(score.values)


def _line_advice(context: ReportContext, model: Predictor, line: Line) -> list[str]:
    """Return advice on an unknown catch, on a low one that no target holds up, and on what a target costs."""
    if line.defects.share is None:
        return [f"Run sightsmith evaluate on some {line.defect_noun}, to learn how many slip through."]
    if model.calibration.catch:
        if (line.good.share or 0) <= _MANY_FALSE_ALARMS:
            return []
        return [f"Many {line.good_noun} are stopped. To stop fewer, add more {line.defect_noun}, or aim to catch less."]

    best_share, needed = _CATCH_SHARES[0]
    if line.defects.share >= best_share or not context.run_metrics:  # Only a run can be given a target.
        return []
    share = _provable_catch(context.run_metrics, line)
    if share <= line.defects.share:
        return [
            f"Collect more {line.defect_noun}: {needed} independent ones can set a target to catch {best_share:.0%}."
        ]
    name = ",".join(line.defect_classes)
    if len(line.defect_classes) > 1 and len(line.good_classes) == 1:
        name = all_but(line.good_classes[0])
    command = command_text("calibrate", "RUN", "--catch", f"{name}={share:.0%}")
    return [f"To let fewer slip through, and stop more {line.good_noun} in return, run {command}."]


def _provable_catch(run_metrics: dict[str, Any], line: Line) -> float:
    """Return the highest of the usual targets that the run has enough defects to show, or 0."""
    # Test defects serve only a model that has no others, which is a good-only one.
    counts = [
        sum(run_metrics.get(split, {}).get("independent", {}).get(name, 0) for name in line.defect_classes)
        for split in ("held_out", "test")
    ]
    count = next(filter(None, counts), 0)
    return next((share for share, needed in _CATCH_SHARES if count >= needed), 0.0)


def _was_still_improving(context: ReportContext) -> bool:
    """Tell whether the last epoch of a fine-tuned model was clearly its best."""
    if len(context.history) < 2 or context.run_metrics.get("weights") == "head":
        return False
    *earlier, last = (epoch["val_score"] for epoch in context.history)
    return last > max(earlier) + _CLEAR_IMPROVEMENT
