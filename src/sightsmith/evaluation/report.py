"""report.html, which shows how good a model is and where it goes wrong. Its size is bounded, whatever the data's."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sightsmith.datasets.examples import Example, path_of
from sightsmith.datasets.thumbnails import thumbnail_urls, to_data_url
from sightsmith.evaluation.gallery import CELL_PICTURES, Case, MatrixCell
from sightsmith.evaluation.promises import has_set_limits, outcome_text, promise_text, trade_off_charts
from sightsmith.evaluation.score import Score
from sightsmith.evaluation.scorer import Scorer
from sightsmith.evaluation.verdict import ReportContext, advise, final_epoch_sentence, weakest_classes
from sightsmith.model.ensemble import members_of
from sightsmith.model.heat import heat_map, overlay_heat
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.predictor import Model, Predictor
from sightsmith.support.charts import Axis, Chart, Points
from sightsmith.support.files import read_text
from sightsmith.support.ownership import write_sealed
from sightsmith.support.pages import render, write_page
from sightsmith.tasks.parts.telling import Caption, ShownAnswer, Words

# The page shows at most this many of each thing.
MATRIX_CLASSES = 20
TABLE_CLASSES = 5000
LISTED_CONFUSIONS = 30
MATRIX_PICTURES = 300  # This is for all the cells together, but each has at least one.
MATRIX_NAMES = 10_000  # The pictures that the cells have no room for are listed by name.
GROUPS = 6
GROUP_PICTURES = 6
OUTLIERS = 60
CURVE_POINTS = 500

_PICTURE_SIDE = 256


@dataclass(frozen=True)
class ReviewSection:
    """The section "What goes to a person", which `calibrate` can rewrite by itself."""

    pictures: str  # A phrase such as "500 test pictures".
    unknown_share: float | None
    figures: dict[str, Any] | None  # The `review` key of the score.
    sentences: list[str]
    charts: list[Chart]
    words: Words


class ConfusionSection(NamedTuple):
    """The confusion matrix, and what opens when one of its cells is clicked."""

    classes: list[int]  # The numbers of the classes along each axis.
    counts: Counter[MatrixCell]
    listed: list[tuple[MatrixCell, int]]  # The commonest confusions, if the matrix cannot hold every class.
    pictures: dict[MatrixCell, list[tuple[Case, str]]]  # Some cases with their thumbnails.
    other_names: dict[MatrixCell, list[str]]


class Mistake(NamedTuple):
    """A wrong answer, with the picture as the network saw it and its heat map."""

    name: str
    caption: Caption
    picture: str
    heat: str


def write_report(file: Path, context: ReportContext, model: Predictor, score: Score, scorer: Scorer) -> None:
    """Write the report on a score. For an ensemble, the pictures and heat maps are those of its first member."""
    first_model = members_of(model)[0]
    telling = model.task.telling
    table = scorer.table
    max_pixels = context.max_pixels

    per_class = _with_claimed_counts(score["per_class"], scorer.metrics.confusions)
    by_f1 = sorted(per_class.items(), key=lambda item: (not (item[1]["support"] or item[1]["claimed"]), item[1]["f1"]))
    confusions = [(cell, count) for cell, count in scorer.metrics.confusions.most_common() if cell[0] != cell[1]]
    worst_confusion = None
    if confusions:
        (true, predicted), count = confusions[0]
        worst_confusion = model.classes[true], model.classes[predicted], count
    held_out_review = context.run_metrics.get("review") if score["role"] == "test" else None
    shown_groups = context.groups[:: len(context.groups) // GROUPS + 1]

    write_page(
        file,
        "report.html",
        context=context,
        config=first_model.config,
        is_ensemble=first_model is not model,
        classes=model.classes,
        telling=telling,
        score=score,
        weakest=weakest_classes(per_class),
        advice=advise(context, score, worst_confusion, has_mistakes=bool(scorer.gallery.mistakes)),
        outliers=_with_thumbnails(context.outliers[:OUTLIERS], max_pixels),
        review=review_section(model, score.values, table, held_out_review),
        learning_charts=_learning_charts(context),
        answer_charts=telling.answer_charts(table.true, table.predicted),
        class_rows=by_f1[:TABLE_CLASSES],
        matrix=_confusion_section(scorer, confusions, max_pixels) if scorer.metrics.confusions else None,
        mistakes=[_mistake(first_model, model.classes, case, max_pixels) for case in scorer.gallery.mistakes],
        confidence_charts=telling.confidence_charts(scorer.metrics),
        groups=[(group, _with_thumbnails(group[:GROUP_PICTURES], max_pixels)) for group in shown_groups],
        samples=[
            (example, to_data_url(_network_input(first_model, example, max_pixels), _PICTURE_SIDE))
            for example in scorer.gallery.samples
        ],
    )


def review_section(
    model: Predictor, score: dict[str, Any], table: PredictionTable, held_out_review: dict[str, Any] | None
) -> ReviewSection:
    """Return the section on review for a score and its table.

    If the score is of test pictures, `held_out_review` holds the figures of the held-out ones, which set the limits.
    """
    figures = score["review"]
    sentences = []
    if held_out_review:
        sentences.append(promise_text(held_out_review))
    if figures:
        sentences.append(promise_text(figures) if has_set_limits(figures) else outcome_text(figures))

    if "models" in score:  # Only a score from `evaluate` has this key, and its pictures are no split of the run.
        kind = "pictures"
    elif score.get("role") == "test":
        kind = "test pictures"
    else:
        kind = "held-out pictures"
    charts = trade_off_charts(model, table, figures)
    words = model.task.telling.words
    return ReviewSection(f"{score['count']:,} {kind}", score["refused"], figures, sentences, charts, words)


def rewrite_review_section(old: Path, new: Path, section: ReviewSection) -> None:
    """Copy a report with only its section on review replaced, for which the pictures need not be at hand."""
    if not old.is_file():
        return
    before, opening_tag, rest = read_text(old).partition('<section id="review">')
    if opening_tag:
        _, _, after = rest.partition("</section>")
        write_sealed(new, before + render("review.html", review=section).strip() + after)


def _with_claimed_counts(per_class: dict[str, Any], confusions: Counter[MatrixCell]) -> dict[str, dict[str, Any]]:
    """Return each class's rates with `claimed`, the number of pictures that the model gave that class."""
    claimed = Counter[int]()
    for (_, predicted), count in confusions.items():
        claimed[predicted] += count
    return {name: {"claimed": claimed[number], **rates} for number, (name, rates) in enumerate(per_class.items())}


def _confusion_section(scorer: Scorer, confusions: list[tuple[MatrixCell, int]], max_pixels: int) -> ConfusionSection:
    """Return the matrix of all the classes, or of those in the commonest confusions if they are too many."""
    class_count = len(scorer.model.classes)
    most_confused_first = [number for cell, _ in confusions for number in cell]
    candidates = dict.fromkeys([*most_confused_first, *range(min(class_count, MATRIX_CLASSES))])
    classes = sorted(list(candidates)[:MATRIX_CLASSES])
    listed = confusions[:LISTED_CONFUSIONS] if len(classes) < class_count else []

    shown_cells = {(true, predicted) for true in classes for predicted in classes} | {cell for cell, _ in listed}
    cases = {cell: cases for cell, cases in scorer.gallery.cells.items() if cell in shown_cells}
    pictures = _cell_pictures(cases, max_pixels)
    return ConfusionSection(classes, scorer.metrics.confusions, listed, pictures, _other_names(scorer.table, pictures))


def _cell_pictures(cases: dict[MatrixCell, list[Case]], max_pixels: int) -> dict[MatrixCell, list[tuple[Case, str]]]:
    """Return the first cases of each cell with their thumbnails, as many as the page has room for."""
    per_cell = CELL_PICTURES
    while per_cell > 1 and sum(min(per_cell, len(cell_cases)) for cell_cases in cases.values()) > MATRIX_PICTURES:
        per_cell -= 1
    shown = {cell: cell_cases[:per_cell] for cell, cell_cases in cases.items()}
    sources = [case.example.source for cell_cases in shown.values() for case in cell_cases]
    pictures = iter(thumbnail_urls(sources, max_pixels))
    return {cell: [(case, next(pictures)) for case in cell_cases] for cell, cell_cases in shown.items()}


def _other_names(
    table: PredictionTable, pictures: dict[MatrixCell, list[tuple[Case, str]]]
) -> dict[MatrixCell, list[str]]:
    """Return the names of the pictures that each cell has no room to show."""
    assert table.examples is not None
    shown_paths = {path_of(case.example) for cases in pictures.values() for case, _ in cases}
    numbers = table.encoder.class_numbers
    names = defaultdict(list)
    for example, path, true, predicted in zip(table.examples, table.paths, table.true, table.predicted, strict=True):
        cell = numbers[true], numbers[predicted]
        if cell in pictures and path not in shown_paths:
            names[cell].append(example.name)
    per_cell = max(1, MATRIX_NAMES // max(1, len(names)))
    return {cell: names[cell][:per_cell] for cell in pictures}


def _mistake(model: Model, classes: list[str], case: Case, max_pixels: int) -> Mistake:
    """Draw the heat map for a wrong answer. The case's class is a number among the given `classes`."""
    picture = _network_input(model, case.example, max_pixels)
    class_number = model.classes.index(classes[case.claim.class_number])
    heat = heat_map(model, np.asarray(picture), class_number, case.head_weight)
    answer = ShownAnswer(case.claim, case.example.answer, case.predicted, case.novelty, model.calibration.novelty_limit)
    caption = model.task.telling.mistake_caption(answer, classes)
    return Mistake(
        case.example.name,
        caption,
        to_data_url(picture, _PICTURE_SIDE),
        to_data_url(overlay_heat(picture, heat), _PICTURE_SIDE),
    )


def _network_input(model: Model, example: Example, max_pixels: int) -> Image.Image:
    preprocessing = model.config.preprocessing
    return Image.fromarray(preprocessing.pixels(preprocessing.read(example.source, max_pixels)))


def _with_thumbnails(examples: list[Example], max_pixels: int) -> list[tuple[Example, str]]:
    pictures = thumbnail_urls([example.source for example in examples], max_pixels)
    return list(zip(examples, pictures, strict=True))


def _learning_charts(context: ReportContext) -> list[Chart]:
    """Return the charts of the score and the loss by epoch, or none for a run without epochs."""
    if not context.history:
        return []
    epochs = context.history[:: len(context.history) // CURVE_POINTS + 1]

    def curves(**keys: str) -> dict[str, Points]:
        return {
            name: [(epoch["epoch"], epoch[key]) for epoch in epochs if epoch[key] is not None]
            for name, key in keys.items()
            if key in epochs[0]
        }

    scores = curves(validation="val_score", averaged="averaged_score")
    losses = curves(validation="val_loss", training="train_loss")
    epoch_axis = Axis.covering("epoch", [epoch["epoch"] for epoch in epochs], least_step=1)
    score_axis = Axis.percentages("score", [score for curve in scores.values() for _, score in curve])
    loss_axis = Axis.covering("loss", [loss for curve in losses.values() for _, loss in curve])
    return [
        Chart("Validation score", final_epoch_sentence(context.run_metrics), epoch_axis, score_axis, scores),
        Chart("Loss", "Training loss includes augmentation and label smoothing.", epoch_axis, loss_axis, losses),
    ]
