"""What a model's limits do on a table of predictions: how much is automated, what slips through and what is stopped.

A "defect" is a picture of a class that must not be missed, and any other picture is a "good part". A picture is
"stopped" if it gets a defect's label or goes to a person.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sightsmith.model.config import ModelConfig
from sightsmith.model.decision import mark_answers
from sightsmith.model.options import ClassShares
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.predictor import Predictor
from sightsmith.support.intervals import weighted_effective_count, wilson_interval
from sightsmith.tasks.operators import in_numpy
from sightsmith.tasks.parts.pools import Pool


@dataclass(frozen=True)
class Outcome:
    """What happens to the pictures of a table. Each array has a yes or no for each row."""

    is_defect: np.ndarray
    is_good: np.ndarray
    is_stopped: np.ndarray

    @property
    def is_caught(self) -> np.ndarray:
        """Whether each picture is a defect that is stopped."""
        return self.is_defect & self.is_stopped

    @property
    def slips_through(self) -> np.ndarray:
        """Whether each picture is a defect that is not stopped."""
        return self.is_defect & ~self.is_stopped

    @property
    def is_false_alarm(self) -> np.ndarray:
        """Whether each picture is a good part that is stopped."""
        return self.is_good & self.is_stopped


def expected_shares(model: Predictor | ModelConfig, expect: ClassShares, usual: np.ndarray) -> np.ndarray:
    """Return every class's share in use, from the shares that `--expect` names and the usual ones."""
    named = model.task.calibrating.expected_by_class(expect, model.classes, usual)
    return model.task.calibrating.expected_shares(named, usual)


def needs_review(model: Predictor, table: PredictionTable) -> np.ndarray:
    """Tell for each picture whether its answer needs review under the model's present limits."""
    if model.review_limit is None:
        return np.zeros(len(table), bool)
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


def weights_within(pool: Pool, weights: np.ndarray) -> np.ndarray:
    """Return the weights for the share of a pool that is caught. `--expect` changes only the mix of several classes."""
    return np.ones(len(weights)) if pool.is_single else weights


def line_outcome(model: Predictor, table: PredictionTable) -> Outcome | None:
    """Return what a model does with each picture under its own targets, or None if it knows of no defects."""
    return None if model.defects is None else defects_outcome(model, table, model.defects)


def defects_outcome(
    model: Predictor, table: PredictionTable, defects: Pool, is_marked: np.ndarray | None = None
) -> Outcome:
    """Return what a model does with each picture, if these classes are the defects.

    `is_marked` says which answers need review, if that is known already.
    """
    is_defect = np.zeros(len(table), bool)
    is_stopped = needs_review(model, table) if is_marked is None else is_marked
    for number in defects.numbers:
        is_defect[table.rows_of_class(number)] = True
        is_stopped = is_stopped | table.is_predicted_as(number)
    if defects.is_open:
        is_defect |= table.is_of_new_class
    return Outcome(is_defect, ~is_defect & ~table.is_of_new_class, is_stopped)


def line_figures(model: Predictor, table: PredictionTable) -> dict[str, Any] | None:
    """Return the `line` key of a score: how many defects slip through, and how many good parts are stopped.

    It is None for a model that does not know which of its classes are defects.
    """
    defects = model.defects
    if defects is None:
        return None
    outcome = defects_outcome(model, table, defects)
    return {
        "defect_classes": defects.members(model.classes),
        "good_classes": [name for number, name in enumerate(model.classes) if number not in defects.numbers],
        "defects": int(outcome.is_defect.sum()),
        **_outcome_figures(table, defects, outcome, picture_weights(model, table)),
    }


def limit_figures(model: Predictor, table: PredictionTable) -> dict[str, Any]:
    """Return all the keys of a score that depend on the model's limits."""
    return {
        "refused": table.unknown_share(model.novelty_limit),
        "review": review_figures(model, table),
        "line": line_figures(model, table),
    }


def review_figures(model: Predictor, table: PredictionTable, also_list: Iterable[int] = ()) -> dict[str, Any] | None:
    """Return the `review` key of a score, or None for a model that marks no answer for review.

    It has an entry for each of `listed_pools`, to which `also_list` adds classes.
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
    if pools := listed_pools(model, also_list):
        figures["catch"] = [_catch_entry(model, table, pool, ~is_accepted, weights) for pool in pools]
    if calibration.score_limit is not None:
        figures["labels_only"] = True  # The labels keep the target, and no answer goes to a person.
    if calibration.expect:
        figures["expect"] = dict(calibration.expect)
    return figures


def listed_pools(model: Predictor, also_list: Iterable[int] = ()) -> list[Pool]:
    """Return the classes and pools that have a target or a limit of their own, in the order of the model's classes."""
    pools = [Pool(model.classes[number], (number,)) for number in also_list]
    pools += [watch.pool for watch in model.watches]
    pools += model.catch_targets
    by_numbers = {pool.numbers: pool for pool in pools}
    return [by_numbers[numbers] for numbers in sorted(by_numbers)]


def target_outcome(
    model: Predictor, table: PredictionTable, pool: Pool, is_marked: np.ndarray | None = None
) -> Outcome:
    """Return what a model does with each picture for one of its pools. Another target's defects are no good parts."""
    outcome = defects_outcome(model, table, pool, is_marked)
    if model.defects is None or pool not in model.catch_targets:
        return outcome
    return replace(outcome, is_good=defects_outcome(model, table, model.defects, is_marked).is_good)


def _catch_entry(
    model: Predictor, table: PredictionTable, pool: Pool, is_marked: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    """Return the share of a class or a pool that is caught, and the false alarms that this costs."""
    outcome = target_outcome(model, table, pool, is_marked)
    other_alarms = float(weights[outcome.is_stopped & ~outcome.is_defect].sum())
    return {
        "class": pool.name,
        "classes": pool.members(model.classes),
        "target": model.catch_targets.get(pool),
        "count": int(outcome.is_defect.sum()),
        "false_alarms": 1000 * other_alarms / len(table),
        **_outcome_figures(table, pool, outcome, weights),
    }


def _outcome_figures(table: PredictionTable, defects: Pool, outcome: Outcome, weights: np.ndarray) -> dict[str, Any]:
    """Return the counts and the shares of the defects and of the good parts that are stopped."""
    caught, caught_interval = _stopped_share(table, outcome, outcome.is_defect, weights_within(defects, weights))
    false_alarm_rate, false_alarm_interval = _stopped_share(table, outcome, outcome.is_good, weights)
    return {
        "slipped": int(outcome.slips_through.sum()),
        "caught": caught,
        "caught_interval": caught_interval,
        "good": int(outcome.is_good.sum()),
        "stopped": int(outcome.is_false_alarm.sum()),
        "false_alarm_rate": false_alarm_rate,
        "false_alarm_rate_interval": false_alarm_interval,
    }


def _stopped_share(
    table: PredictionTable, outcome: Outcome, rows: np.ndarray, weights: np.ndarray
) -> tuple[float | None, list[float] | None]:
    """Return the share of some rows that is stopped, and its 95% interval. Both are None if there is no such row."""
    if not rows.any():
        return None, None
    share = float(np.average(outcome.is_stopped[rows], weights=weights[rows]))
    count = weighted_effective_count(table.group_numbers[rows], weights[rows])
    return share, list(wilson_interval(share, count))
