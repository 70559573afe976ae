"""From held-out predictions to a model's temperature, thresholds and error target."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from sightsmith.datasets.labels import Labels
from sightsmith.datasets.reader import group_of
from sightsmith.evaluation.error_target import fit_target, review_figures, unknown_share
from sightsmith.evaluation.findings import Findings
from sightsmith.features.held_out import HeldOut, HeldOutRow
from sightsmith.model.card import Calibration
from sightsmith.model.novelty import fit_lead, novelty
from sightsmith.model.prediction import Answer, Row
from sightsmith.model.predictor import Model
from sightsmith.support.console import warn
from sightsmith.support.intervals import effective_count
from sightsmith.tasks.operators import in_numpy
from sightsmith.tasks.task import Task

_LOG_TEMPERATURES = (-3.0, 3.0)
FEW_PICTURES = 50
_USUAL_LOG_TEMPERATURE = 0.4  # the deviation of a normal prior around 0
CALIBRATION_PICTURES = 5000  # of the validation pictures, for the temperature


def calibrate(labels: Labels, rows: Sequence[HeldOutRow], refuse: float) -> Calibration:
    task, count = labels.task, effective_count(group_of(row.example) for row in rows)
    logits, truth = np.stack([row.logits for row in rows]), labels.encode([row.example for row in rows])
    if count < FEW_PICTURES:
        warn(f"{count:.0f} independent held-out pictures are too few to calibrate on, so probabilities are rough.")
    temperature, apart = fit_temperature(task, logits, truth, count), np.array([row.distance for row in rows])
    novelties = novelty(in_numpy, task, apart, logits, lead := fit_lead(task, apart, logits))
    # Weibull's positions give the share that a new picture will exceed, also in a small sample.
    percentiles = np.percentile(novelties, range(101), method="weibull") + 1e-5
    return Calibration(
        temperature=temperature,
        thresholds=task.fit_thresholds(task.probabilities(logits / temperature), truth),
        novelty_percentiles=tuple(percentiles.tolist()),
        novelty_tail=tuple(float(v) + 1e-5 for v in sorted(novelties, reverse=True)[: max(10, len(rows) // 20)]),
        novelty_lead=lead,
        pictures=len(rows),
        independent=count,
        refuse=refuse,
    )


def fit_temperature(task: Task, logits: np.ndarray, labels: np.ndarray, count: float | None = None) -> float:
    """Drawn towards 1, the more so the fewer independent pictures (`count`) there are."""
    pull = 1 / (2 * _USUAL_LOG_TEMPERATURE**2 * (count or len(labels)))
    return 1 / task.best_scale(logits, labels, _LOG_TEMPERATURES, pull)


@dataclass(frozen=True)
class Results:
    validation: Findings
    whole: Findings  # with the cross-validated training pictures too
    uncalibrated: dict[str, float]  # the validation loss and ECE without the temperature
    target: dict[str, Any] = field(default_factory=dict)  # from `set_error_target`


def fit_calibration(model: Model, held_out: HeldOut, refuse: float) -> Results:
    """Give the model its temperature, thresholds and test for unknown pictures. Any error target is dropped."""
    stream, task, encode = iter(held_out.validation), model.task, model.labels.encode
    first = list(islice(stream, CALIBRATION_PICTURES))
    calibration = calibrate(model.labels, [*first, *held_out.crossed], refuse)
    model.adopt(replace(model.card, calibration=calibration, references=held_out.references))

    validation, raw = Findings(model), model.labels.metrics()
    whole = Findings(model) if held_out.crossed else validation
    for crossed, rows in enumerate((chain(first, stream), held_out.crossed)):
        for row in rows:
            [probabilities] = task.probabilities(row.logits[None] / calibration.temperature)
            [strange] = novelty(in_numpy, task, np.array([row.distance]), row.logits[None], calibration.novelty_lead)
            for findings in [whole] if crossed else {validation, whole}:
                findings.add(row.example, Answer(probabilities, np.empty(0), float(strange)), row.weight)
            if not crossed:
                raw.add(task.probabilities(row.logits[None]), encode([row.example]))
    return Results(validation, whole, {"loss": raw.loss, "ece": raw.confidences.ece})


def set_error_target(model: Model, rows: list[Row], max_error: float | None, group_size: float = 1.0) -> dict[str, Any]:
    """Give the model its threshold for review. Returns the figures of these rows that depend on it."""
    review = None
    if note := model.card.calibration.refusal_note:
        warn(note)
    if max_error:
        target = fit_target(rows, max_error, model.novelty_limit, group_size)
        calibration = replace(model.card.calibration, max_error=max_error, review_threshold=target.threshold)
        model.adopt(replace(model.card, calibration=calibration))
        assert model.review_limit is not None
        review = review_figures(rows, max_error, model.review_limit, model.novelty_limit)
        review["more_pictures"] = target.more_pictures
    return {"refused": unknown_share(rows, model.novelty_limit), "review": review}
