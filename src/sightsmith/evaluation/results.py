"""From held-out predictions to a model's calibration, its error target and its figures."""

from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from sightsmith.classifier.model import Model
from sightsmith.classifier.prediction_table import Row
from sightsmith.classifier.predictor import Answer
from sightsmith.evaluation.calibration import calibrate
from sightsmith.evaluation.error_target import fit_target, review_figures, unknown_share
from sightsmith.evaluation.findings import Findings
from sightsmith.evaluation.held_out import HeldOut
from sightsmith.evaluation.metrics import new_metrics

CALIBRATION_PICTURES = 5000  # of the validation pictures, for the temperature


@dataclass(frozen=True)
class Results:
    validation: Findings
    whole: Findings  # with the cross-validated training pictures too
    uncalibrated: dict[str, float]  # the validation loss and ECE without the temperature


def fit_calibration(model: Model, held_out: HeldOut, refuse: float) -> Results:
    """Give the model its temperature, thresholds and test for unknown pictures. Any error target is dropped."""
    stream, task, encode = iter(held_out.validation), model.task, model.labels.encode
    first = list(islice(stream, CALIBRATION_PICTURES))
    calibration = calibrate(model.labels, [*first, *held_out.crossed], refuse)
    model.adopt(replace(model.card, calibration=calibration, references=held_out.references))

    validation, raw = Findings(model), new_metrics(model.labels)
    whole = Findings(model) if held_out.crossed else validation
    for crossed, rows in enumerate((chain(first, stream), held_out.crossed)):
        for row in rows:
            [probabilities] = task.probabilities(row.logits[None] / calibration.temperature)
            for findings in [whole] if crossed else {validation, whole}:
                findings.add(row.example, Answer(probabilities, np.empty(0), row.novelty), row.weight)
            if not crossed:
                raw.add(task.probabilities(row.logits[None]), encode([row.example]))
    return Results(validation, whole, {"loss": raw.loss, "ece": raw.confidences.ece})


def set_error_target(model: Model, rows: list[Row], max_error: float | None) -> dict[str, Any]:
    """Give the model its threshold for review. Returns the figures of these rows that depend on it."""
    review = None
    if max_error:
        target = fit_target(rows, max_error, model.novelty_limit)
        calibration = replace(model.card.calibration, max_error=max_error, review_threshold=target.threshold)
        model.adopt(replace(model.card, calibration=calibration))
        assert model.review_limit is not None
        review = review_figures(rows, max_error, model.review_limit, model.novelty_limit)
        review["more_pictures"] = target.more_pictures
    return {"refused": unknown_share(rows, model.novelty_limit), "review": review}
