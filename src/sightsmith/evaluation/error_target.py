"""Finding the confidence from which answers can be accepted unseen, so that their errors stay under a target.

This is fixed-sequence testing with exact binomial bounds, from "Learn then Test" (Angelopoulos et al., 2021).
Thresholds are tested from a strict one downwards, and the last to pass before any fails is taken.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from sightsmith.model.prediction_table import PredictionTable

RISK = 0.05  # This is the probability that the true share of errors is above the target after all.
_THRESHOLDS_TRIED = 50
_GROWTH_FACTORS = 1.25 ** np.arange(1, 42)  # The table is imagined this many times as large, up to about 10,000.


@dataclass(frozen=True)
class ErrorThreshold:
    """The outcome of the search."""

    confidence: float | None  # It is None if the pictures support no threshold.
    more_pictures: int | None = None  # About this many more would then be needed. It is None if more would not help.


def fit_error_threshold(
    table: PredictionTable, max_error: float, group_size: float = 1.0, weights: np.ndarray | None = None
) -> ErrorThreshold:
    """Return the least confidence at which these predictions show that the errors stay under `max_error`.

    `group_size` is the usual size of a group in the data that the table stands for. `weights` weigh its rows.
    """
    if not table:
        return ErrorThreshold(None)
    assert table.confidences is not None
    order = np.argsort(-table.confidences, kind="stable")
    confidences = table.confidences[order]
    weights = np.ones(len(order)) if weights is None else weights[order]

    # Each threshold accepts the surest rows, up to the one at an index in `last`.
    evenly_spaced = np.linspace(0, len(order) - 1, _THRESHOLDS_TRIED + 1)[1:].round().astype(int)
    accepted = np.unique(np.searchsorted(-confidences, -confidences[evenly_spaced], "right"))
    last = accepted - 1
    counts = np.minimum(_running_effective_counts(table.groups[order], weights)[last], accepted / group_size)
    errors = _running_means(table.is_wrong[order], weights)[last]

    # The strictest thresholds accept too few pictures to prove anything. So the sequence starts where the model's
    # own probabilities promise the clearest proof, which is chosen without looking at the labels.
    promised_errors = _running_means(1 - confidences, weights)[last]
    start = int(p_values(promised_errors, counts, max_error).argmin())
    passes = p_values(errors, counts, max_error)[start:] <= RISK
    passed_in_a_row = int(np.logical_and.accumulate(passes).sum())
    if passed_in_a_row:
        return ErrorThreshold(float(confidences[last[start + passed_in_a_row - 1]]))

    # Further pictures are taken to be like these. The strictest thresholds rest on too few to go by.
    first = min(start, len(accepted) // 4)
    for factor in _GROWTH_FACTORS:
        if (p_values(errors, factor * counts, max_error)[first:] <= RISK).any():
            return ErrorThreshold(None, more_pictures=math.ceil((factor - 1) * len(table)))
    return ErrorThreshold(None)


def p_values(errors: np.ndarray, counts: np.ndarray | float, max_error: float) -> np.ndarray:
    """Return the binomial probability of so small a share of errors, were the true share at the target."""
    from scipy.special import betainc  # It loads slowly.

    return betainc(np.maximum(counts * (1 - errors), 1e-9), counts * errors + 1, 1 - max_error)


def _running_means(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of the first value, of the first two, and so on."""
    return np.cumsum(weights * values) / weights.cumsum()


def _running_effective_counts(groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return Kish's effective sample size of the first row, of the first two, and so on.

    That is the square of the total weight, divided by the sum of the squares of the groups' weights.
    """
    group_weights = defaultdict[str, float](float)
    growth_of_squares = []
    for group, weight in zip(groups, weights.tolist(), strict=True):
        growth_of_squares.append(weight * (2 * group_weights[group] + weight))
        group_weights[group] += weight
    return weights.cumsum() ** 2 / np.cumsum(growth_of_squares)
