"""The small panels of HTML in which models, scores and predictions show themselves in a notebook."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from sightsmith.model.config import ModelConfig
from sightsmith.model.zero_shot import unmeasured_verdict
from sightsmith.support.errors import short_list
from sightsmith.support.pages import render
from sightsmith.tasks.task import Task

PICTURE_SIDE = 256


class Panel(NamedTuple):
    """A box with a heading, some lines of text, and pictures by their names."""

    heading: str
    lines: Sequence[str]
    pictures: dict[str, Markup]


def panels_html(panels: Sequence[Panel], omitted: int = 0) -> str:
    """Return the HTML of some panels, and a line that counts those that are `omitted`."""
    return render("notebook.html", panels=panels, omitted=omitted)


def score_lines(task: Task, score: Mapping[str, Any]) -> list[str]:
    """Return a score's verdict, a line for each of its figures, and one for the classes with the least recall."""
    telling = task.telling
    figures = telling.leading_figures(score) + telling.figures(score)
    lines = [f"{figure.heading}: {figure.text_with_interval}" for figure in figures]
    if verdict := telling.verdict(score):  # The recalls count labels alone, so they could contradict it.
        return [verdict, *lines]

    recalls = [(rates["recall"], name) for name, rates in score["per_class"].items() if rates["support"]]
    weakest = [f"{name} {recall:.0%}" for recall, name in sorted(recalls)[:3] if recall < 1]
    if weakest:
        lines.append(f"Least often found: {short_list(weakest)}")
    return lines


def model_html(config: ModelConfig, metrics: dict[str, Any]) -> str:
    """Return a model's panel. `metrics` is its run's metrics.json, which is empty for a model that is no run."""
    telling = config.task.telling
    description = f"It gives each picture {telling.answer_kind}"
    if telling.count_classes(len(config.classes)):
        description += f": {short_list(config.classes, 10)}"
    lines = [f"{description}."]

    if verdict := telling.run_verdict(metrics):
        lines += [f"On {verdict.pictures}:", *score_lines(config.task, verdict.score), *verdict.caveats]
    if unmeasured := unmeasured_verdict(metrics):
        lines += unmeasured.lines
    return panels_html([Panel(config.name, lines, {})])
