"""A run's README.md, in the hub's format. It holds no picture and no path, so that it can be published."""

import json
from typing import Any

from sightsmith.evaluation.promises import promise
from sightsmith.evaluation.score import scores_of
from sightsmith.model.config import ModelConfig
from sightsmith.runs.folder import RunDir
from sightsmith.support.console import warn
from sightsmith.support.ownership import write_sealed
from sightsmith.support.pages import markdown_text, render

_LISTED_CLASSES = 200


def write_model_card(run: RunDir, staged: RunDir, config: ModelConfig, metrics: dict[str, Any]) -> None:
    if run.has_foreign_readme():
        warn(f"{run.readme} is yours or has been edited, so it is kept, and no model card is written.")
        return
    write_sealed(staged.readme, model_card(config, run.read_plan(), metrics))


def model_card(config: ModelConfig, plan: dict[str, Any], metrics: dict[str, Any], exported: str = "") -> str:
    """A model that is no run has neither plan nor metrics. `exported` is the form of the file that it describes."""
    return render(
        "model_card.md",
        config=config,
        exported=exported,
        quoted=json.dumps,
        text=markdown_text,
        plan=plan,
        base=plan.get("base_weights"),
        metrics=metrics,
        scores=scores_of(metrics) if metrics else {},
        held_out=metrics | metrics.get("held_out", {}),
        learnt=metrics.get("training_counts", {}),
        listed=[] if config.task.numbers or not metrics else config.classes[:_LISTED_CLASSES],
        promise=promise(metrics["review"]) if metrics.get("review") else None,
    )
