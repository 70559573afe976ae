"""The confidence from which answers can be accepted unseen, so that their errors stay under a target.

This is fixed-sequence testing with exact binomial bounds, from "Learn then Test" (Angelopoulos et al., 2021).
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sightsmith.model.decision import marks_of
from sightsmith.model.prediction import Row

RISK = 0.05  # that the true share of errors is above the target after all
_STEPS = 50  # thresholds to try


@dataclass(frozen=True)
class ErrorTarget:
    max_error: float
    threshold: float | None  # None if the pictures support none
    more_pictures: int | None = None  # that would then be needed; None if more would not help


def fit_target(
    rows: Sequence[Row],
    max_error: float,
    novelty_limit: float | None,
    group_size: float = 1.0,
    weights: np.ndarray | None = None,
) -> ErrorTarget:
    """Thresholds are tested from a strict one downwards, and the last to pass before any fails is taken.

    `group_size` is as for `effective_count`, and `weights` say how much each row counts.
    """
    known = np.flatnonzero(~marks_of(rows, novelty_limit)["unknown"])
    if not len(known):
        return ErrorTarget(max_error, None)
    confidence = np.array([row["probability"] for row in rows])
    order = known[np.argsort(-confidence[known], kind="stable")]
    ranked, confidence = [rows[index] for index in order], confidence[order]
    weights = np.ones(len(order)) if weights is None else weights[order]
    spaced = np.linspace(0, len(ranked) - 1, _STEPS + 1)[1:].round().astype(int)
    taken = np.unique(np.searchsorted(-confidence, -confidence[spaced], "right"))  # how many each threshold accepts
    counts = np.minimum(_effective_counts(ranked, weights)[taken - 1], taken / group_size)
    errors = (np.cumsum(weights * [row["label"] != row["predicted"] for row in ranked]) / weights.cumsum())[taken - 1]
    # The strictest thresholds accept too few pictures to prove anything. So the sequence starts where the model's
    # own probabilities promise the clearest proof, which is chosen without looking at the labels.
    expected = (np.cumsum(weights * (1 - confidence)) / weights.cumsum())[taken - 1]
    start = int(p_values(expected, counts, max_error).argmin())
    passed = int(np.logical_and.accumulate(p_values(errors, counts, max_error)[start:] <= RISK).sum())
    if passed:
        return ErrorTarget(max_error, float(confidence[taken[start + passed - 1] - 1]))
    for factor in 1.25 ** np.arange(1, 42):
        # As if the next pictures were like these, of which the fewer are the less to be relied on.
        if (p_values(errors, factor * counts, max_error)[min(start, len(taken) // 4) :] <= RISK).any():
            return ErrorTarget(max_error, None, math.ceil((factor - 1) * len(rows)))
    return ErrorTarget(max_error, None)


def unknown_share(rows: Sequence[Row], novelty_limit: float | None) -> float | None:
    return None if novelty_limit is None else float(marks_of(rows, novelty_limit)["unknown"].mean())


def p_values(errors: np.ndarray, counts: np.ndarray | float, max_error: float) -> np.ndarray:
    """The binomial chance of so small a share of errors, were the true share at the target."""
    from scipy.special import betainc

    return betainc(np.maximum(counts * (1 - errors), 1e-9), counts * errors + 1, 1 - max_error)


def _effective_counts(rows: Sequence[Row], weights: np.ndarray) -> np.ndarray:
    """`effective_count` of the first row, the first two, and so on."""
    sizes, growth = defaultdict[str, float](float), []
    for row, weight in zip(rows, weights.tolist(), strict=True):
        growth.append(weight * (2 * sizes[row["group"]] + weight))
        sizes[row["group"]] += weight
    return weights.cumsum() ** 2 / np.cumsum(growth)
