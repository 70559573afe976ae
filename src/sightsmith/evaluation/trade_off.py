"""The charts of what catching more defects would cost, on which the point that the model works at is marked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sightsmith.evaluation.promises import scored_entries
from sightsmith.evaluation.review_figures import Outcome, listed_pools, picture_weights, target_outcome, weights_within
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.predictor import Predictor
from sightsmith.support.charts import Axis, Chart, Points
from sightsmith.support.sampling import evenly_spaced_indices
from sightsmith.tasks.parts.pools import Pool

_CURVE_POINTS = 100


class _Curve(NamedTuple):
    """A figure against the share that is caught: as the limit falls, and under the model's own limits."""

    points: Points
    chosen: tuple[float, float]


def trade_off_charts(model: Predictor, table: PredictionTable, review: Mapping[str, Any] | None) -> list[Chart]:
    """Return the charts for each watched class or pool, or for the defects of a good-only model without a target."""
    if table.outputs is None:
        return []
    false_alarms = {}
    precisions = {}
    for pool in _charted_pools(model, review):
        outcome = target_outcome(model, table, pool)
        if outcome.is_defect.any() and outcome.is_good.any():
            false_alarms[pool.name], precisions[pool.name] = _curves(model, table, pool, outcome)
    if not false_alarms:
        return []

    quoted = ", ".join(f"“{name}”" for name in false_alarms)
    cost_caption = f"A stricter limit catches more of {quoted}, and stops more good parts."
    precision_caption = "Precision is the share of the stopped pictures that are defects; recall, the share caught."
    return [
        _chart("What catching costs", cost_caption, "defects caught", "good parts stopped", false_alarms),
        _chart("Precision against recall", precision_caption, "recall", "precision", precisions),
    ]


def likeliest_first(table: PredictionTable, pool: Pool, is_unknown: np.ndarray | None = None) -> np.ndarray:
    """Return the rows in the order in which a falling limit for a pool would stop them. Unknown ones come first."""
    likelihoods = np.zeros(len(table)) if table.outputs is None else table.outputs[:, list(pool.numbers)].sum(1)
    if is_unknown is not None:
        likelihoods[is_unknown] = np.inf
    # The novelty orders the probabilities that were rounded to 0 or 1.
    novelties = np.zeros(len(table)) if table.novelties is None else table.novelties
    return np.lexsort((-novelties, -likelihoods))


def _charted_pools(model: Predictor, review: Mapping[str, Any] | None) -> list[Pool]:
    """Return the classes and pools that get a curve."""
    if not review:
        return [model.defects] if model.defects else []
    pools = {pool.name: pool for pool in listed_pools(model)}
    names = [entry["class"] for entry in scored_entries(review)]
    return [pools.get(name) or Pool(name, (model.classes.index(name),)) for name in names]


def _curves(model: Predictor, table: PredictionTable, pool: Pool, outcome: Outcome) -> tuple[_Curve, _Curve]:
    """Return the share of the good parts that is stopped, and the precision."""
    weights = picture_weights(model, table)
    order = likeliest_first(table, pool, table.is_unknown(model.novelty_limit))

    # Each point lowers the limit to one of the pool's pictures.
    ranks = np.flatnonzero(outcome.is_defect[order])
    cuts = ranks[evenly_spaced_indices(len(ranks), _CURVE_POINTS)]

    def stopped(values: np.ndarray) -> np.ndarray:
        """Return the sum of some values over the stopped pictures at each point, and last under the model's limits."""
        return np.append(np.cumsum(values[order])[cuts], values[outcome.is_stopped].sum())

    defect_weights = outcome.is_defect * weights_within(pool, weights)
    good_weights = outcome.is_good * weights
    recalls = stopped(defect_weights) / defect_weights.sum()

    def curve(shares: np.ndarray) -> _Curve:
        *points, chosen = zip(recalls.tolist(), shares.tolist(), strict=True)
        return _Curve(points, chosen)

    precisions = stopped(outcome.is_defect * weights) / stopped(weights).clip(1e-12)
    return curve(stopped(good_weights) / good_weights.sum()), curve(precisions)


def _chart(title: str, caption: str, x_title: str, y_title: str, curves: dict[str, _Curve]) -> Chart:
    """Return the chart of some curves, with a mark at each one's chosen point."""
    caption += " The large circle marks where the model works now"
    if len(curves) == 1:
        [(_, (x, y))] = curves.values()
        caption += f": {x_title} {x:.1%}, {y_title} {y:.1%}"
    return Chart(
        title,
        f"{caption}.",
        Axis.percentages(x_title),
        Axis.percentages(y_title),
        {name: curve.points for name, curve in curves.items()},
        marks=[curve.chosen for curve in curves.values()],
    )
