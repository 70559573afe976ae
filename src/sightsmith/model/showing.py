"""Models, scores and predictions as small HTML, for notebooks."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from markupsafe import Markup

from sightsmith.datasets.thumbnails import inline
from sightsmith.images.decoding import MAX_PIXELS, for_display
from sightsmith.model.heat import drawn, on_whole_picture
from sightsmith.model.predictor import Model
from sightsmith.support.console import frame_name, interval_texts
from sightsmith.support.errors import UnreadablePicture, some
from sightsmith.support.pages import render
from sightsmith.tasks.task import Task

if TYPE_CHECKING:
    from sightsmith.model.prediction import Prediction

MOST_SHOWN = 8  # each heat map takes a pass of the network
_SIDE = 256


class Shown(NamedTuple):
    title: str
    lines: Sequence[str]
    pictures: dict[str, Markup]


def as_html(cards: Sequence[Shown], more: int = 0) -> str:
    return render("notebook.html", cards=cards, more=more)


def score_lines(task: Task, values: dict[str, Any]) -> list[str]:
    figures = [
        f"{f.title}: {f.shown}" + f" ({f.note})" * bool(f.interval) for f in task.leading(values) + task.figures(values)
    ]
    flawed = sorted(
        (row["recall"], name) for name, row in values["per_class"].items() if row["support"] and row["recall"] < 1
    )
    weakest = f"Least often found: {some((f'{name} {recall:.0%}' for recall, name in flawed[:3]))}"
    return [*figures, *[weakest] * bool(flawed), *values.get("doubts", ())]


def model_html(model: Model, metrics: dict[str, Any]) -> str:
    config, score = model.config, metrics.get("test") or metrics | metrics.get("held_out", {})
    lines = [
        f"It gives each picture {config.task.gives}" + f": {some(config.classes, 10)}" * (not config.task.numbers) + "."
    ]
    if score.get("count"):
        lines += [
            f"On {score['count']:,} {'test' if 'test' in metrics else 'held-out'} pictures:",
            *score_lines(config.task, score),
        ]
    return as_html([Shown(config.name, lines, {})])


def predictions_html(predictions: Sequence["Prediction"]) -> str:
    return as_html(list(map(_shown, predictions[:MOST_SHOWN])), max(0, len(predictions) - MOST_SHOWN))


def _shown(prediction: "Prediction") -> Shown:
    place = [frame_name(prediction.path or "", prediction.time)]
    if prediction.error is not None:
        return Shown("Cannot be read", [prediction.error, *place], {})
    chances = {guess.label: f"{guess.label} {guess.probability:.1%}" for guess in prediction.top}
    if prediction.interval:
        title = "{} ({})".format(*interval_texts(prediction.value or 0, prediction.interval))
    else:
        labels = [str(prediction.label)] if prediction.labels is None else prediction.labels
        title = ", ".join(chances.pop(label, label) for label in labels) or "No label"
    marks = ["It is unlike the training pictures."] * bool(prediction.unknown) + ["It needs review."] * bool(
        prediction.needs_review
    )
    return Shown(title, [*marks, ", ".join(list(chances.values())[:2]), *place], _pictures(prediction))


def _pictures(prediction: "Prediction") -> dict[str, Markup]:
    model, source = prediction.origin()
    with suppress(UnreadablePicture):  # it has gone since
        if isinstance(model, Model) and source is not None:
            picture = model.config.preprocessing.read(source)
            heat = on_whole_picture(model, picture, model.classes.index(prediction.label or model.classes[0]))
            return {"The picture": inline(picture, _SIDE), "Heat map": inline(drawn(picture, heat), _SIDE)}
        if source is not None:
            return {"The picture": inline(for_display(source, MAX_PIXELS, _SIDE), _SIDE)}
    return {}
