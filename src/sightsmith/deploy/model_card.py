"""A run's README.md, in the hub's format. It holds no picture and no path, so that it can be published."""

import json
from typing import Any

from sightsmith.classifier.card import Card
from sightsmith.console import warn
from sightsmith.evaluation.target_words import promise
from sightsmith.files import read_json
from sightsmith.ownership import write_sealed
from sightsmith.report.pages import markdown_text, render
from sightsmith.training.run_dir import RunDir

_LISTED_CLASSES = 200


def write_model_card(run: RunDir, staged: RunDir, card: Card, metrics: dict[str, Any]) -> None:
    if run.has_foreign_readme():
        warn(f"{run.readme} is yours or has been edited, so it is kept, and no model card is written.")
        return
    plan = read_json(run.plan) if run.plan.exists() else {}
    held_out = metrics | metrics.get("held_out", {})
    scores = {"Held out": held_out} | ({"Test": metrics["test"]} if "test" in metrics else {})
    text = render(
        "model_card.md",
        card=card,
        quoted=json.dumps,
        text=markdown_text,
        base=plan.get("base_weights"),
        pretrained=bool(plan.get("weights")),
        metrics=metrics,
        scores=scores,
        held_out=held_out,
        learnt=metrics.get("training_counts", {}),
        listed=card.classes[:_LISTED_CLASSES],
        promise=promise(metrics["review"]) if metrics.get("review") else None,
    )
    write_sealed(staged.readme, text)
