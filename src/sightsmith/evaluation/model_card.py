"""A run's README.md, in the hub's format. It holds no picture and no path, so that it can be published."""

import json
from typing import Any

from sightsmith.evaluation.promises import promise
from sightsmith.evaluation.score import scores_of
from sightsmith.model.card import Card
from sightsmith.runs.folder import RunDir
from sightsmith.support.console import warn
from sightsmith.support.ownership import write_sealed
from sightsmith.support.pages import markdown_text, render

_LISTED_CLASSES = 200


def write_model_card(run: RunDir, staged: RunDir, card: Card, metrics: dict[str, Any]) -> None:
    if run.has_foreign_readme():
        warn(f"{run.readme} is yours or has been edited, so it is kept, and no model card is written.")
        return
    plan = run.read_plan()
    text = render(
        "model_card.md",
        card=card,
        quoted=json.dumps,
        text=markdown_text,
        base=plan.get("base_weights"),
        pretrained=bool(plan.get("weights")),
        metrics=metrics,
        scores=scores_of(metrics),
        held_out=metrics | metrics.get("held_out", {}),
        learnt=metrics.get("training_counts", {}),
        listed=[] if card.task.numbers else card.classes[:_LISTED_CLASSES],
        promise=promise(metrics["review"]) if metrics.get("review") else None,
    )
    write_sealed(staged.readme, text)
