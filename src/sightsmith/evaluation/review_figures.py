"""What a model's limits for review do on a table of predictions: how much is automated, and what slips through."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sightsmith.model.config import ModelConfig
from sightsmith.model.decision import mark_answers
from sightsmith.model.options import ClassShares
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.predictor import Predictor
from sightsmith.tasks.operators import in_numpy


def catch_shares(model: Predictor | ModelConfig, catch: ClassShares) -> dict[int, float]:
    """Return the shares of `--catch` by class number."""
    return model.task.calibrating.shares_by_class(catch, model.classes, "--catch")


def expected_shares(model: Predictor | ModelConfig, expect: ClassShares, usual: np.ndarray) -> np.ndarray:
    """Return every class's share in use, from the shares that `--expect` names and the usual ones."""
    named = model.task.calibrating.shares_by_class(expect, model.classes, "--expect")
    return model.task.calibrating.expected_shares(named, usual)


def needs_review(model: Predictor, table: PredictionTable) -> np.ndarray:
    """Tell for each picture whether its answer needs review under the model's present limits."""
    if table.outputs is not None:
        return model.decide(in_numpy, table.outputs, table.novelties)["needs_review"]
    marks = mark_answers(in_numpy, table.confidences, table.novelties, model.novelty_limit, model.review_limit)
    return marks["needs_review"]


def picture_weights(model: Predictor, table: PredictionTable) -> np.ndarray:
    """Return weights with a mean of 1, under which the classes have the shares that are expected in use."""
    if not model.calibration.expect:
        return np.ones(len(table))
    usual = model.task.training.targets(table.labels, len(model.classes)).mean(0, dtype=float)
    expected = expected_shares(model, model.calibration.expect, usual)
    weights = model.task.calibrating.importance_weights(table.labels, expected, usual)
    return weights / weights.mean()


def review_figures(model: Predictor, table: PredictionTable, also_list: Iterable[int] = ()) -> dict[str, Any] | None:
    """Return the `review` key of a score, or None for a model that marks no answer for review.

    It has an entry for each class that has a target or a limit of its own, and for the classes in `also_list`.
    """
    if model.review_limit is None:
        return None
    calibration = model.calibration
    weights = picture_weights(model, table)
    is_accepted = ~needs_review(model, table)

    error = None
    if is_accepted.any():
        error = float(np.average(table.is_wrong[is_accepted], weights=weights[is_accepted]))
    figures: dict[str, Any] = {
        "max_error": calibration.max_error,
        "threshold": model.review_limit if model.review_limit <= 1 else None,
        "coverage": float(np.mean(is_accepted * weights)),
        "accepted": int(is_accepted.sum()),
        "error": error,
    }

    targets = catch_shares(model, calibration.catch)
    watched = [number for number, limit in enumerate(calibration.watch) if limit <= 1]
    for number in sorted({*targets, *watched, *also_list}):
        entry = {"class": model.classes[number], "target": targets.get(number)}
        figures.setdefault("catch", []).append(entry | _catch_figures(table, number, is_accepted, weights))
    if calibration.expect:
        figures["expect"] = dict(calibration.expect)
    return figures


def _catch_figures(
    table: PredictionTable, class_number: int, is_accepted: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    """Return the share of a class that is caught, and the false alarms in 1,000 pictures that this costs.

    A picture raises an alarm if it is given the class or goes to a person.
    """
    is_alarm = table.is_predicted_as(class_number) | ~is_accepted
    rows = table.rows_of_class(class_number)
    false_alarms = float(np.delete(is_alarm * weights, rows).sum())
    return {
        "count": len(rows),
        "caught": float(is_alarm[rows].mean()) if len(rows) else None,
        "false_alarms": 1000 * false_alarms / len(table),
    }
