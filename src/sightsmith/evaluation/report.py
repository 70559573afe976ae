"""report.html: how good a model is, and where it goes wrong. Its size is bounded whatever the data's."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sightsmith.datasets.examples import Example, path_of
from sightsmith.datasets.thumbnails import inline, thumbnails
from sightsmith.evaluation import verdict
from sightsmith.evaluation.answers import Answers
from sightsmith.evaluation.findings import CELL_PICTURES, Findings
from sightsmith.evaluation.promises import outcome, promise, trade_charts
from sightsmith.evaluation.score import Score
from sightsmith.evaluation.verdict import Subject
from sightsmith.model.ensemble import members_of
from sightsmith.model.heat import heat_map, overlaid
from sightsmith.model.predictor import Model, Predictor
from sightsmith.support.charts import Axis, Chart
from sightsmith.support.files import read_text
from sightsmith.support.ownership import write_sealed
from sightsmith.support.pages import render, write_page
from sightsmith.tasks.metrics import Confidences

MATRIX_CLASSES = 20
TABLE_CLASSES = 5000
LISTED_CONFUSIONS = 30
PICTURES = 300  # in all the cells together, but at least one in each
NAMES = 10_000  # of the other pictures in all the cells together
GROUPS, GROUP_PICTURES = 6, 6  # of those that were found
OUTLIERS = 60
_SIDE = 256

Cell = tuple[int, int]  # the true class and the predicted


def write_report(file: Path, subject: Subject, model: Predictor, score: Score, findings: Findings) -> None:
    limit, metrics = subject.max_pixels, score.values
    claims = Counter(guess for _, guess in findings.metrics.pairs.elements())
    rows = {name: {"claimed": claims[number], **row} for number, (name, row) in enumerate(metrics["per_class"].items())}
    metrics = metrics | {"per_class": rows}
    by_f1 = sorted(rows.items(), key=lambda row: (not (row[1]["support"] or row[1]["claimed"]), row[1]["f1"]))
    shown = members_of(model)[0]
    classes, pairs = model.classes, findings.metrics.pairs
    wrong = [(pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]]
    axis = _matrix_classes(len(classes), wrong) if pairs else []
    listed = wrong[:LISTED_CONFUSIONS] if len(axis) < len(classes) else []
    opened = {(true, guess) for true in axis for guess in axis} | {pair for pair, _ in listed}
    promised = subject.delivered.get("review") if score["role"] == "test" else None
    write_page(
        file,
        "report.html",
        subject=subject,
        config=shown.config,
        ensemble=shown is not model,
        metrics=metrics,
        classes=classes,
        score=score,
        weakest=verdict.weakest(metrics),
        advice=verdict.advice(
            subject, score, metrics, [(classes[a], classes[b], count) for (a, b), count in wrong[:1]]
        ),
        curves=_curves(subject.history, verdict.delivered(subject)),
        target=target_section(metrics, promised, findings.answers),
        own_charts=model.task.charts(findings.rows),
        table=by_f1[:TABLE_CLASSES],
        axis=axis,
        pairs=pairs,
        listed=listed,
        cells=(cells := _cells(findings, opened, limit)),
        others=_others(findings, cells),
        mistakes=[
            (case, *_with_heat(shown, _seen(shown, case.example, limit), classes[case.predicted], case.weight))
            for case in findings.mistakes
        ],
        trust=_trust(findings.metrics.confidences, metrics) if model.task.calibrated else [],
        groups=[
            (len(unit), unit[0].grouping_reason, _shots(unit[:GROUP_PICTURES], limit))
            for unit in subject.groups[:: len(subject.groups) // GROUPS + 1]
        ],
        outliers=_shots(subject.outliers[:OUTLIERS], limit),
        samples=[(example, inline(_seen(shown, example, limit), _SIDE)) for example in findings.samples.values()],
    )


def rewrite_target(old: Path, new: Path, target: dict[str, Any]) -> None:
    """Bring a run's report up to date after `calibrate`, which may no longer have the pictures."""
    before, start, rest = (read_text(old) if old.is_file() else "").partition('<section id="review">')
    if start:
        write_sealed(new, before + render("review.html", target=target).strip() + rest.partition("</section>")[2])


def target_section(metrics: dict[str, Any], promised: dict[str, Any] | None, answers: Answers) -> dict[str, Any]:
    """`promised` is what the held-out pictures gave, where `metrics` and `answers` are of others."""
    review = metrics["review"]
    fitted = review and "more_pictures" in review
    sentences = [promise(review)] if fitted else [outcome(review)] if review else []
    sentences = [promise(promised), *sentences] if promised else sentences
    task = answers.model.task
    pictures = (
        "" if "models" in metrics else "test " if metrics.get("role") == "test" else "held-out "
    )  # `evaluate` counts models
    return {
        "pictures": f"{metrics['count']:,} {pictures}pictures",
        "refused": metrics["refused"],
        "review": review,
        "sentences": sentences,
        "charts": trade_charts(answers, review),
        "flag": "--max-error 5%" if task.calibrated else "--catch 95%" * ("catch" not in task.lacks),
    }


def _others(findings: Findings, cells: dict[Cell, list[tuple[Any, str]]]) -> dict[Cell, list[str]]:
    """The names of the pictures that a cell has no room to show."""
    shown = {path_of(case.example) for cases in cells.values() for case, _ in cases}
    paths, numbers = defaultdict(list), findings.labels.numbers
    for row, name in zip(findings.rows, findings.names, strict=True) if cells else ():
        if (pair := (numbers[row["label"]], numbers[row["predicted"]])) in cells and row["path"] not in shown:
            paths[pair].append(name)
    each = max(1, NAMES // max(1, len(paths)))
    return {pair: paths[pair][:each] for pair in cells}


def _matrix_classes(count: int, wrong: list[tuple[tuple[int, int], int]]) -> list[int]:
    """All of them, or those in the commonest confusions."""
    confused = dict.fromkeys([number for pair, _ in wrong for number in pair] + [*range(min(count, MATRIX_CLASSES))])
    return sorted(list(confused)[:MATRIX_CLASSES])


def _cells(findings: Findings, opened: set[Cell], max_pixels: int) -> dict[Cell, list[tuple[Any, str]]]:
    cells = {pair: cases for pair, cases in findings.cells.items() if pair in opened and cases}
    each = next((n for n in range(CELL_PICTURES, 1, -1) if sum(len(c[:n]) for c in cells.values()) <= PICTURES), 1)
    made = iter(thumbnails((case.example.source for cases in cells.values() for case in cases[:each]), max_pixels))
    return {pair: [(case, next(made)) for case in cases[:each]] for pair, cases in cells.items()}


def _shots(unit: list[Example], max_pixels: int) -> list[tuple[Example, str]]:
    return list(zip(unit, thumbnails((example.source for example in unit), max_pixels), strict=True))


def _seen(model: Model, example: Example, max_pixels: int) -> Image.Image:
    preprocessing = model.config.preprocessing
    return Image.fromarray(preprocessing.pixels(preprocessing.read(example.source, max_pixels)))


def _with_heat(model: Model, seen: Image.Image, label: str, weight: np.ndarray | None) -> tuple[str, str]:
    heat = heat_map(model, np.asarray(seen), model.classes.index(label), weight)
    return inline(seen, _SIDE), inline(overlaid(seen, heat), _SIDE)


def _curves(history: list[dict[str, Any]], delivered: str) -> list[Chart]:
    if not history:
        return []
    rows = history[:: len(history) // 500 + 1]
    epochs = Axis.over("epoch", [row["epoch"] for row in rows], least_step=1)

    def lines(**columns: str) -> dict[str, Any]:
        return {
            name: [(row["epoch"], row[key]) for row in rows if row[key] is not None]
            for name, key in columns.items()
            if key in rows[0]
        }

    scores, losses = (
        lines(validation="val_score", averaged="averaged_score"),
        lines(validation="val_loss", training="train_loss"),
    )
    score_axis = Axis.shares("score", [y for line in scores.values() for _, y in line])
    loss_axis = Axis.over("loss", [y for line in losses.values() for _, y in line])
    return [
        Chart("Validation score", delivered, epochs, score_axis, scores),
        Chart("Loss", "Training loss includes augmentation and label smoothing.", epochs, loss_axis, losses),
    ]


def _trust(confidences: Confidences, metrics: dict[str, Any]) -> list[Chart]:
    bins, coverage = confidences.reliability(), confidences.coverage()
    answered, right, least = confidences.surest().values()
    return [
        Chart(
            "Reliability",
            f"On the diagonal, 80% sure means right 80% of the time. The mean gap (ECE) is {metrics['ece']:.3f}. "
            "Larger dots hold more answers.",
            Axis.shares("confidence"),
            Axis.shares("right"),
            {"answers": [point[:2] for point in bins]},
            diagonal=True,
            weights=[point[2] for point in bins],
        ),
        Chart(
            "Accuracy against coverage",
            f"Keeping only answers over {least:.1%} sure keeps {answered:.0%}, and {right:.1%} of those are right; "
            f"of all answers, {coverage[-1][1]:.1%} are.",
            Axis.shares("answers kept, the surest first"),
            Axis.shares("right", [1, *(point[1] for point in coverage)]),
            {"answers": [point[:2] for point in coverage]},
        ),
    ]
