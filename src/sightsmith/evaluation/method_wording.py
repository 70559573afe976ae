"""The report's sentences on how a model was made, and on the run's scores that its verdict does not show."""

from collections.abc import Mapping
from typing import Any

from sightsmith.evaluation.score import scores_of
from sightsmith.features.backbone_candidates import common_name, next_best_sentence
from sightsmith.support.errors import join_with_and


def method_sentences(plan: Mapping[str, Any], metrics: Mapping[str, Any]) -> list[str]:
    """Return sentences on a run's network and head. `plan` and `metrics` are its recipe.json and metrics.json."""
    if not plan:
        return []
    name = common_name(plan["model"]["name"])
    if plan["weights"]:
        sentences = [f"The network is {name}. It started from the weights {_weights_name(plan)}."]
    else:
        sentences = [f"The network is {name}. It was trained from scratch."]

    if metrics.get("weights") == "head" and plan["head_blend"]:
        shares = join_with_and([f"{share:.0%} to the {features}" for features, share in plan["head_blend"].items()])
        sentences.append(
            "The network was not changed: only a new last layer was fitted on its features, which is called a linear "
            f"probe. Cross-validation weighed the kinds of feature, and gave {shares}."
        )
    if plan["passed_over"]:
        sentences.append(next_best_sentence(plan["passed_over"]))
    return sentences


def score_rows(metrics: dict[str, Any]) -> list[tuple[str, str, str, str]]:
    """Return a row for each of a run's scores: its name, its figures, its pictures, and its key in metrics.json."""
    return [
        (heading, str(score.main or "–"), score.pictures, key or "the top level")
        for heading, score, key in scores_of(metrics)
    ]


def _weights_name(plan: Mapping[str, Any]) -> str:
    """Return where the weights came from, without the path of a local folder, since a report may be sent to others."""
    if plan["from_run"]:
        return "of an earlier run"
    repository = (plan["base_weights"] or {}).get("repository")
    return f"of {repository} on the Hugging Face hub" if repository else "in a local file"
