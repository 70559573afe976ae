"""What the server's page says of the model and of each answer. The words are the task's; scripts only lay them out."""

from dataclasses import asdict
from typing import Any

from markupsafe import Markup

from sightsmith.model.locating import locatable_classes
from sightsmith.model.prediction import Prediction
from sightsmith.model.single_model import Model
from sightsmith.model.zero_shot import unmeasured_verdict
from sightsmith.support.pages import render
from sightsmith.tasks.telling.served import LabelAnswer


def verdict_html(model: Model) -> Markup:
    """Return the page's first section: the verdict on the scores that hold for the model's present limits."""
    if unmeasured := unmeasured_verdict(model.current_metrics(), public=True):
        return Markup(render("serve/unmeasured.html", verdict=unmeasured))
    telling = model.task.telling
    verdict = telling.run_verdict(model.current_metrics())
    has_line = bool(verdict and telling.line(verdict.score))
    finds_defects = has_line or model.defects is not None
    return Markup(render("serve/verdict.html", verdict=verdict, has_line=has_line, finds_defects=finds_defects))


def answer_words(model: Model, prediction: Prediction) -> dict[str, Any]:
    """Return the texts and bars in which the page shows a prediction.

    They go with each answer, so that they hold even if the server was given another model since the page was opened.
    """
    words = _task_words(model, prediction)
    notes = []
    if prediction.needs_review:
        notes.append(f"A person should look at it: {prediction.reason}.")
    elif prediction.unknown:
        notes.append("It is unlike the training pictures.")
    if prediction.unknown:
        notes.append(words.unknown_note)

    review_mark = " (needs review)" if prediction.needs_review else ""
    return {
        "heading": words.heading() + review_mark,
        "summary": words.summary() + review_mark,
        "notes": notes,
        "bars": [asdict(bar) for bar in words.bars()],
        "bars_note": words.bars_note,
        "heat_caption": model.task.telling.words.heat_caption.format(label=label_to_locate(model, prediction)),
        "close_up_caption": _close_up_caption(prediction),
    }


def _close_up_caption(prediction: Prediction) -> str:
    """Return the words under the close-up, which only a model with tiles or a region gives."""
    if prediction.box is None:
        return "The last picture is the region alone."
    left, top, right, bottom = prediction.box
    return (
        "The last picture enlarges the blue box, where the evidence is strongest, however weak: "
        f"{left:,} to {right:,} pixels from the left, and {top:,} to {bottom:,} from the top."
    )


def _task_words(model: Model, prediction: Prediction) -> LabelAnswer:
    """Return the task's words for a prediction, given what they need to know of the model."""
    telling = model.task.telling
    answer = prediction.to_json()
    limit = model.calibration.novelty_limit
    thresholds = [] if model.thresholds is None else model.thresholds.tolist()
    return telling.answer_words(
        prediction=answer,
        cells=telling.explanation_cells(answer, limit),
        thresholds=dict(zip(model.classes, thresholds, strict=False)),
        novelty_limit=limit,
        quantity=model.task.unit_keys().get("quantity", ""),
    )


def label_to_locate(model: Model, prediction: Prediction) -> str | None:
    """Return the class whose heat map the page shows.

    For a part that is stopped, that is its likeliest defect: the evidence that it is good would not say where to look.
    For a tiled model, it is the class that the box is for.
    """
    if prediction.box is not None:
        has_place = dict(zip(model.classes, locatable_classes(model), strict=True))
        return next((guess.label for guess in prediction.top if has_place[guess.label]), prediction.label)
    if model.defects is None:
        return prediction.label
    defect_names = {model.classes[number] for number in model.defects.numbers}
    candidates = list(prediction.labels or ())
    if prediction.needs_review:
        candidates += [guess.label for guess in prediction.top]
    return next((label for label in candidates if label in defect_names), prediction.label)
