"""A run's README.md, which is a model card in the hub's format.

It holds no picture and no path, so that it can be published.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sightsmith.evaluation.input_wording import framing_sentences, resizing_clause
from sightsmith.evaluation.promises import promise_text
from sightsmith.evaluation.score import scores_of
from sightsmith.model.config import ModelConfig
from sightsmith.model.zero_shot import ZERO_SHOT_KEY, unmeasured_verdict
from sightsmith.runs.folder import RunDir
from sightsmith.support.console import warn
from sightsmith.support.ownership import write_sealed
from sightsmith.support.pages import escape_markdown, render

_LISTED_CLASSES = 200


class ExportedFile(NamedTuple):
    """What the card in an exported folder says of the ONNX file and of the web page beside it."""

    int8: bool
    fixed_size: bool
    outputs: list[tuple[str, str, str]]  # Each output's name, its type and shape, and its meaning in Markdown.
    reasons: Sequence[str | None]  # The output "reason" is a position in this list.
    library: str  # The npm package that the page runs on, with its version.
    library_files: list[str]


def write_model_card(run: RunDir, staged: RunDir, config: ModelConfig, metrics: dict[str, Any]) -> None:
    """Write the model card among a run's staged files, unless the run's README.md is the user's own."""
    if run.has_foreign_readme():
        warn(f"{run.readme} is yours or has been edited, so it is kept, and no model card is written.")
        return
    write_sealed(staged.readme, model_card(config, run.read_plan(), metrics))


def model_card(
    config: ModelConfig, plan: dict[str, Any], metrics: dict[str, Any], exported: ExportedFile | None = None
) -> str:
    """Return the text of a model card.

    For a model that is no run, the plan and the metrics are empty.
    """
    held_out = metrics | metrics.get("held_out", {})
    return render(
        "model_card.md",
        config=config,
        telling=config.task.telling,
        exported=exported,
        framing_sentences=framing_sentences(config),
        resizing_clause=resizing_clause(config),
        quoted=json.dumps,
        text=escape_markdown,
        plan=plan,
        bases=_public_bases(plan),
        is_zero_shot=ZERO_SHOT_KEY in metrics,
        unmeasured=unmeasured_verdict(metrics, public=True),
        named_classes=plan["options"]["classes"][:_LISTED_CLASSES] if ZERO_SHOT_KEY in metrics else [],
        metrics=metrics,
        scores=scores_of(metrics) if metrics else [],
        verdict=config.task.telling.run_verdict(metrics),
        held_out=held_out,
        training_counts=metrics.get("training_counts", {}),
        listed_classes=list(held_out.get("per_class", ()))[:_LISTED_CLASSES],
        threshold_sentences=_threshold_sentences(config, metrics, len(held_out.get("outliers", ()))),
    )


def _public_bases(plan: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the record of each public repository whose weights the model descends from."""
    base = plan.get("base_weights") or {}
    return [record for record in (base.get("partner", {}), base) if record.get("repository")]


def _threshold_sentences(config: ModelConfig, metrics: dict[str, Any], outlier_count: int) -> list[str]:
    """Return the sentences on the model's calibration and its limits, in Markdown."""
    calibration = config.calibration
    telling = config.task.telling
    if metrics and not scores_of(metrics):
        return ["The probabilities are uncalibrated.", "No picture is called `unknown`, or marked for review."]
    sentences = telling.calibration_sentences(calibration.temperature, calibration.thresholds)
    for name, share in calibration.expect:
        sentences.append(f"{escape_markdown(name)} is expected in {share:.1%} of the pictures.")
    sentences += telling.novelty_sentences(
        calibration.novelty_limit, calibration.refuse, calibration.refusal_caveat, outlier_count, escape_markdown
    )
    if metrics.get("review"):
        sentences.append(escape_markdown(promise_text(metrics["review"])))
    elif config.task.supports("max_error"):
        sentences.append("No error target is set, so no answer is marked for review.")
    return sentences
