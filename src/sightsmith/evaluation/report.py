"""report.html, which shows how good a model is and where it goes wrong. Its size is bounded, whatever the data's."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from sightsmith.datasets.examples import Example, path_of
from sightsmith.datasets.grouping.groups import COPIES
from sightsmith.datasets.thumbnails import thumbnail_urls
from sightsmith.evaluation.defects import DefectsSection, defects_section
from sightsmith.evaluation.gallery import CELL_PICTURES, Case, MatrixCell
from sightsmith.evaluation.input_wording import framing_sentences, resizing_clause
from sightsmith.evaluation.method_wording import method_sentences, score_rows
from sightsmith.evaluation.promises import has_set_limits, outcome_text, promise_text
from sightsmith.evaluation.report_pictures import HeatPicture, ReportPictures
from sightsmith.evaluation.score import Score
from sightsmith.evaluation.scorer import Scorer
from sightsmith.evaluation.trade_off import trade_off_charts
from sightsmith.evaluation.verdict import ReportContext, advise, final_epoch_sentence, held_out_promise, weakest_classes
from sightsmith.model.ensemble import members_of
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.predictor import Predictor
from sightsmith.support.charts import Axis, Chart, Points
from sightsmith.support.files import read_text
from sightsmith.support.ownership import write_sealed
from sightsmith.support.pages import render, write_page
from sightsmith.tasks.line import Line
from sightsmith.tasks.parts.telling import Caption, ShownAnswer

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


@dataclass(frozen=True)
class ReviewSection:
    """The section "What goes to a person"."""

    pictures: str  # A phrase such as "500 test pictures".
    unknown_share: float | None
    figures: dict[str, Any] | None  # The `review` key of the score.
    sentences: list[str]
    charts: list[Chart]


class ConfusionSection(NamedTuple):
    """The confusion matrix, and what opens when one of its cells is clicked."""

    classes: list[int]  # The numbers of the classes along each axis.
    counts: Counter[MatrixCell]
    listed: list[tuple[MatrixCell, int]]  # The commonest confusions, if the matrix cannot hold every class.
    pictures: dict[MatrixCell, list[tuple[Case, str]]]  # Some cases with their thumbnails.
    other_names: dict[MatrixCell, list[str]]


def write_report(file: Path, context: ReportContext, model: Predictor, score: Score, scorer: Scorer) -> None:
    """Write the report on a score. For an ensemble, the pictures and heat maps are those of its first member."""
    telling = model.task.telling
    table = scorer.table
    pictures = _report_pictures(context, model, table)
    per_class = _with_claimed_counts(score["per_class"], scorer.metrics.confusions)
    by_f1 = sorted(per_class.items(), key=lambda item: (not (item[1]["support"] or item[1]["claimed"]), item[1]["f1"]))
    shown_groups = context.groups[:: len(context.groups) // GROUPS + 1]
    mistakes = scorer.gallery.mistakes

    def sureness(case: Case) -> Caption:
        return telling.sureness_caption(_shown_answer(model, case))

    write_page(
        file,
        "report.html",
        **_limit_sections(context, model, score, table, pictures, scorer.gallery.cases),
        is_ensemble=pictures.model is not model,
        classes=model.classes,
        name_of=pictures.name,
        sureness=sureness,
        outliers=pictures.thumbnails(context.outliers[:OUTLIERS]),
        learning_charts=_learning_charts(context, model),
        answer_charts=telling.answer_charts(table.true, table.predicted),
        class_rows=by_f1[:TABLE_CLASSES],
        matrix=_confusion_section(scorer, pictures) if scorer.metrics.confusions else None,
        mistakes=[
            _mistake(model, score.line, case, pictures) for case in mistakes[: pictures.affordable(len(mistakes))]
        ],
        confidence_charts=telling.confidence_charts(scorer.metrics),
        groups=[(group, pictures.thumbnails(group[:GROUP_PICTURES])) for group in shown_groups],
        are_groups_copies=all(group[0].grouping_reason == COPIES for group in context.groups),
        framing_sentences=framing_sentences(pictures.model.config),
        resizing_clause=resizing_clause(pictures.model.config),
        layout=pictures.layout(scorer.gallery.samples),
        samples=pictures.samples(scorer.gallery.samples),
    )


def revise_report(
    old: Path, new: Path, context: ReportContext, model: Predictor, score: Score, table: PredictionTable, note: str = ""
) -> None:
    """Copy a report with the sections replaced that depend on the model's limits. The pictures need not be at hand.

    The `note` is added to the section on review.
    """
    if not old.is_file():
        return
    context = replace(context, folds=context.run_metrics.get("folds"))
    values = _limit_sections(context, model, score, table, _report_pictures(context, model, table), cases=[])
    if note:
        values["review"].sentences.append(note)

    page = _with_section(read_text(old), "defects", "")
    page = _with_section(page, "verdict", render("verdict.html", **values))
    page = _with_section(page, "review", render("review.html", **values))
    page = _with_section(page, "method", render("method.html", **values))
    write_sealed(new, page)


def _with_section(page: str, name: str, html: str) -> str:
    """Return a page with one of its sections replaced, if it has that section."""
    before, opening_tag, rest = page.partition(f'<section id="{name}">')
    if not opening_tag:
        return page
    _, _, after = rest.partition("</section>")
    return before + html.strip() + after


def _report_pictures(context: ReportContext, model: Predictor, table: PredictionTable) -> ReportPictures:
    others = [*context.outliers, *(example for group in context.groups for example in group)]
    return ReportPictures(members_of(model)[0], [*table.paths, *map(path_of, others)], context.max_pixels)


def _limit_sections(
    context: ReportContext,
    model: Predictor,
    score: Score,
    table: PredictionTable,
    pictures: ReportPictures,
    cases: list[Case],
) -> dict[str, Any]:
    """Return the values for verdict.html, review.html and method.html, which are all that a new target changes."""
    confusions = _count_confusions(table)
    worst_confusion = None
    if mistaken := _mistaken_cells(confusions):
        (true, predicted), count = mistaken[0]
        worst_confusion = model.classes[true], model.classes[predicted], count

    line = score.line
    defects: DefectsSection | None = None
    if line and line.defects.count:
        defects = defects_section(model, line, table, pictures, cases)
    return {
        "context": context,
        "config": pictures.model.config,
        "telling": model.task.telling,
        "score": score,
        "weakest": weakest_classes(_with_claimed_counts(score["per_class"], confusions)),
        "advice": advise(context, model, score, worst_confusion, has_mistakes=bool(table.is_wrong.any())),
        "defects": defects,
        "review": _review_section(context, model, score, table),
        "method": method_sentences(context.run_plan, context.run_metrics),
        "score_rows": score_rows(context.run_metrics) if context.run_plan and context.run_metrics else [],
    }


def _review_section(context: ReportContext, model: Predictor, score: Score, table: PredictionTable) -> ReviewSection:
    """Return the section on review. For test pictures, it begins with what the held-out ones have promised."""
    figures = score["review"]
    is_test = score.values.get("role") == "test"
    sentences = []
    if is_test and context.run_metrics.get("review"):
        sentences.append(held_out_promise(context.run_metrics["review"]))
    if figures:
        sentences.append(promise_text(figures) if has_set_limits(figures) else outcome_text(figures))

    if "models" in score.values:  # Only a score from `evaluate` has this key, and its pictures are no split of the run.
        kind = "pictures"
    elif is_test:
        kind = "test pictures"
    else:
        kind = "held-out pictures"
    charts = trade_off_charts(model, table, figures)
    return ReviewSection(f"{score['count']:,} {kind}", score["refused"], figures, sentences, charts)


def _count_confusions(table: PredictionTable) -> Counter[MatrixCell]:
    """Count the pictures for each pair of a true and a predicted class, among those with just one of each."""
    numbers = table.encoder.class_numbers
    pairs = zip(table.true, table.predicted, strict=True)
    return Counter((numbers[true], numbers[said]) for true, said in pairs if true in numbers and said in numbers)


def _mistaken_cells(confusions: Counter[MatrixCell]) -> list[tuple[MatrixCell, int]]:
    """Return the cells off the diagonal with their counts, the fullest first."""
    return [(cell, count) for cell, count in confusions.most_common() if cell[0] != cell[1]]


def _with_claimed_counts(per_class: dict[str, Any], confusions: Counter[MatrixCell]) -> dict[str, dict[str, Any]]:
    """Return each class's rates with `claimed`, the number of pictures that the model gave that class."""
    claimed = Counter[int]()
    for (_, predicted), count in confusions.items():
        claimed[predicted] += count
    return {name: {"claimed": claimed[number], **rates} for number, (name, rates) in enumerate(per_class.items())}


def _confusion_section(scorer: Scorer, pictures: ReportPictures) -> ConfusionSection:
    """Return the matrix of all the classes, or of those in the commonest confusions if they are too many."""
    confusions = _mistaken_cells(scorer.metrics.confusions)
    class_count = len(scorer.model.classes)
    most_confused_first = [number for cell, _ in confusions for number in cell]
    candidates = dict.fromkeys([*most_confused_first, *range(min(class_count, MATRIX_CLASSES))])
    classes = sorted(list(candidates)[:MATRIX_CLASSES])
    listed = confusions[:LISTED_CONFUSIONS] if len(classes) < class_count else []

    shown_cells = {(true, predicted) for true in classes for predicted in classes} | {cell for cell, _ in listed}
    cases = {cell: cases for cell, cases in scorer.gallery.cells.items() if cell in shown_cells}
    shown = _cell_pictures(cases, pictures.max_pixels)
    other_names = {
        cell: list(map(pictures.name, examples)) for cell, examples in _other_examples(scorer.table, shown).items()
    }
    return ConfusionSection(classes, scorer.metrics.confusions, listed, shown, other_names)


def _cell_pictures(cases: dict[MatrixCell, list[Case]], max_pixels: int) -> dict[MatrixCell, list[tuple[Case, str]]]:
    """Return the first cases of each cell with their thumbnails, as many as the page has room for."""
    per_cell = CELL_PICTURES
    while per_cell > 1 and sum(min(per_cell, len(cell_cases)) for cell_cases in cases.values()) > MATRIX_PICTURES:
        per_cell -= 1
    shown = {cell: cell_cases[:per_cell] for cell, cell_cases in cases.items()}
    sources = [case.example.source for cell_cases in shown.values() for case in cell_cases]
    pictures = iter(thumbnail_urls(sources, max_pixels))
    return {cell: [(case, next(pictures)) for case in cell_cases] for cell, cell_cases in shown.items()}


def _other_examples(
    table: PredictionTable, pictures: dict[MatrixCell, list[tuple[Case, str]]]
) -> dict[MatrixCell, list[Example]]:
    """Return the pictures that each cell has no room to show."""
    assert table.examples is not None
    shown_paths = {path_of(case.example) for cases in pictures.values() for case, _ in cases}
    numbers = table.encoder.class_numbers
    others = defaultdict(list)
    for example, path, true, predicted in zip(table.examples, table.paths, table.true, table.predicted, strict=True):
        cell = numbers[true], numbers[predicted]
        if cell in pictures and path not in shown_paths:
            others[cell].append(example)
    per_cell = max(1, MATRIX_NAMES // max(1, len(others)))
    return {cell: others[cell][:per_cell] for cell in pictures}


def _mistake(model: Predictor, line: Line | None, case: Case, pictures: ReportPictures) -> HeatPicture:
    """Draw the heat map for a wrong answer. On a defect that was taken for good, it is the evidence for the defect."""
    telling = model.task.telling
    answer = _shown_answer(model, case)
    label = case.example.label
    if line and label in line.defect_classes and case.predicted in line.good_classes:
        caption = telling.defect_caption(answer, label)
    else:
        label = model.classes[case.claim.class_number]
        caption = telling.mistake_caption(answer, model.classes)
    return pictures.with_heat(case.example, label, caption, case.head_weight)


def _shown_answer(model: Predictor, case: Case) -> ShownAnswer:
    return ShownAnswer(case.claim, case.example.answer, case.predicted, case.novelty, model.calibration.novelty_limit)


def _learning_charts(context: ReportContext, model: Predictor) -> list[Chart]:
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
    epoch_axis = Axis.covering("epoch", [epoch["epoch"] for epoch in epochs], least_step=1)
    telling = model.task.telling
    score_axis = telling.score_axis([score for curve in scores.values() for _, score in curve])
    losses = curves(validation="val_loss", training="train_loss")
    return [
        Chart("Validation score", final_epoch_sentence(context.run_metrics), epoch_axis, score_axis, scores),
        telling.loss_chart(epoch_axis, losses["validation"], losses["training"], len(model.classes)),
    ]
