"""The checks that an INT8 export must pass.

Quantising changes every answer a little, so INT8 cannot be held to `predict`'s answer for each picture. It is judged
over the whole check set instead: by its score, by how far its outputs move, and by the share of pictures that it marks
as unknown or for review. `--max-loss` is an allowance in percentage points for each of the three.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sightsmith.exporting.check_set import CheckSet
from sightsmith.exporting.comparison import NamedOutputs
from sightsmith.model.single_model import Model
from sightsmith.support.console import warn
from sightsmith.support.errors import require

# A model tells the pictures of a check set apart if its outputs have at least this spread, and its score goes at least
# this share of the way from guessing to a perfect score.
_MIN_SPREAD = 0.02
_MIN_GAIN_OVER_CHANCE = 0.2

# Before `--max-loss` is counted, INT8 may move the outputs by this much on average, or by this share of their spread
# if that is less.
_ALLOWED_DIFFERENCE = 0.04
_ALLOWED_SHARE_OF_SPREAD = 0.25


def check_classes_are_told_apart(model: Model, check_set: CheckSet) -> None:
    """Refuse pictures that the model cannot classify, since a ruined network would score just as well on them."""
    task = model.task
    outputs = check_set.expected[task.deciding.output_name]
    metrics = model.encoder.metrics()
    metrics.add(outputs, model.encoder.encode(check_set.examples))
    scores = metrics.to_json()

    chance_score = task.scoring.chance_score(scores)
    standard_error = np.sqrt(chance_score * (1 - chance_score) / scores["count"])  # This is the error of guessing.
    min_score = chance_score + max(_MIN_GAIN_OVER_CHANCE * (1 - chance_score), 2 * standard_error)

    outputs_vary = _spread(task.deciding.as_shares(outputs)) >= _MIN_SPREAD
    require(
        outputs_vary and chance_score < 1 and metrics.score(balanced=True) >= min_score,
        "The model does not tell the classes apart on the pictures in --data, so they cannot show what INT8 costs; "
        "give more real pictures, of several of its classes.",
    )


def check_int8(
    model: Model,
    expected: NamedOutputs,
    int8_outputs: NamedOutputs,
    figures: Mapping[str, Mapping[str, Any]],
    max_loss: float,
) -> None:
    """Refuse an INT8 graph that has lost too much. `figures` are those of `GraphChecker.measure`, by precision."""
    task = model.task
    metric = task.scoring.summary_metrics[0]
    expected_shares = task.deciding.as_shares(expected[task.deciding.output_name])

    _check_score(figures["fp32"][metric], figures["int8"][metric], len(expected_shares), max_loss)
    _check_difference(figures["int8"]["difference"], _spread(expected_shares), max_loss)
    _check_marks(expected, int8_outputs, max_loss)
    if model.review_limit is not None:
        warn("The error target was set before quantising; check it with `sightsmith evaluate` on the exported file.")


def _check_score(fp32_score: float, int8_score: float, picture_count: int, max_loss: float) -> None:
    """Refuse INT8 if it loses too much of the task's main score."""
    points_lost = round(100 * (fp32_score - int8_score), 6)  # Rounding lets a loss of exactly `max_loss` pass.
    problem = (
        f"INT8 scores {int8_score:.1%} against {fp32_score:.1%} on {picture_count} pictures, "
        f"a loss of {points_lost:.1f} points"
    )
    _require_within_max_loss(points_lost, max_loss, problem)


def _check_difference(mean_difference: float, spread: float, max_loss: float) -> None:
    """Refuse INT8 if it moves the outputs too far, even where every label stays the same."""
    excess = mean_difference - min(_ALLOWED_DIFFERENCE, _ALLOWED_SHARE_OF_SPREAD * spread)
    problem = f"INT8 moves the probabilities by {mean_difference:.3f} on average"
    _require_within_max_loss(100 * excess, max_loss, problem)


def _check_marks(expected: NamedOutputs, int8_outputs: NamedOutputs, max_loss: float) -> None:
    """Refuse INT8 if it changes the share of pictures that get a mark, such as `unknown`. No score would show that."""
    # A mark is an output with one yes or no for each picture.
    mark_names = [name for name, values in expected.items() if values.dtype == bool and values.ndim == 1]
    for name in mark_names:
        before = expected[name]
        after = int8_outputs[name]
        # Rounding sends pictures near a limit either way, so two standard errors of that are allowed.
        standard_error = np.sqrt((before != after).sum()) / len(before)
        excess = abs(after.mean() - before.mean()) - 2 * standard_error
        problem = f"INT8 marks {after.mean():.1%} of {len(after)} pictures as {name} against {before.mean():.1%}"
        _require_within_max_loss(100 * excess, max_loss, problem)


def _require_within_max_loss(points: float, max_loss: float, problem: str) -> None:
    """Refuse a loss of more than `max_loss` percentage points, and say which `--max-loss` would allow it."""
    require(
        points <= max_loss,
        f"{problem}, so nothing was written; drop --int8, or allow it with --max-loss {np.ceil(points):g}.",
    )


def _spread(shares: np.ndarray) -> float:
    """Return how far the pictures' outputs lie from their mean. It is near 0 if the model cannot tell them apart."""
    return float(np.abs(shares - shares.mean(0)).max(1).mean())
