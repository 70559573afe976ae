"""The confidence from which answers can be accepted unseen, so that their errors stay under a target.

This is fixed-sequence testing with exact binomial bounds, from "Learn then Test" (Angelopoulos et al., 2021).
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sightsmith.classifier.prediction_table import Row

RISK = 0.05  # that the true share of errors is above the target after all
_STEPS = 50  # thresholds to try


@dataclass(frozen=True)
class ErrorTarget:
    max_error: float
    threshold: float | None  # None if the pictures support none
    more_pictures: int | None = None  # that would then be needed; None if more would not help


def fit_target(rows: Sequence[Row], max_error: float, novelty_limit: float | None) -> ErrorTarget:
    """Thresholds are tested from a strict one downwards, and the last to pass before any fails is taken."""
    ranked = sorted((row for row in rows if not _is_unknown(row, novelty_limit)), key=lambda row: -row["probability"])
    if not ranked:
        return ErrorTarget(max_error, None)
    confidence = np.array([row["probability"] for row in ranked])
    spaced = np.linspace(0, len(ranked) - 1, _STEPS + 1)[1:].round().astype(int)
    taken = np.unique(np.searchsorted(-confidence, -confidence[spaced], "right"))  # how many each threshold accepts
    counts = _effective_counts(ranked)[taken - 1]
    errors = np.cumsum([row["label"] != row["predicted"] for row in ranked])[taken - 1] / taken
    # The strictest thresholds accept too few pictures to prove anything. So the sequence starts where the model's
    # own probabilities promise the clearest proof, which is chosen without looking at the labels.
    expected = np.cumsum(1 - confidence)[taken - 1] / taken
    start = int(_p_values(expected, counts, max_error).argmin())
    passed = int(np.logical_and.accumulate(_p_values(errors, counts, max_error)[start:] <= RISK).sum())
    if passed:
        return ErrorTarget(max_error, float(confidence[taken[start + passed - 1] - 1]))
    for factor in 1.25 ** np.arange(1, 42):
        # As if the next pictures were like these, of which the fewer are the less to be relied on.
        if (_p_values(errors, factor * counts, max_error)[min(start, len(taken) // 4) :] <= RISK).any():
            return ErrorTarget(max_error, None, math.ceil((factor - 1) * len(rows)))
    return ErrorTarget(max_error, None)


def review_figures(rows: Sequence[Row], max_error: float, limit: float, novelty_limit: float | None) -> dict[str, Any]:
    """What a threshold does on these rows. A `limit` above 1 accepts nothing."""
    accepted = [row for row in rows if row["probability"] >= limit and not _is_unknown(row, novelty_limit)]
    return {
        "max_error": max_error,
        "threshold": limit if limit <= 1 else None,
        "coverage": len(accepted) / len(rows),
        "accepted": len(accepted),
        "error": sum(row["label"] != row["predicted"] for row in accepted) / len(accepted) if accepted else None,
    }


def unknown_share(rows: Sequence[Row], novelty_limit: float | None) -> float | None:
    return None if novelty_limit is None else sum(_is_unknown(row, novelty_limit) for row in rows) / len(rows)


def _is_unknown(row: Row, limit: float | None) -> bool:
    return limit is not None and row["novelty"] is not None and row["novelty"] > limit


def _p_values(errors: np.ndarray, counts: np.ndarray, max_error: float) -> np.ndarray:
    """The binomial chance of so small a share of errors, were the true share at the target."""
    from scipy.special import betainc

    return betainc(np.maximum(counts * (1 - errors), 1e-9), counts * errors + 1, 1 - max_error)


def _effective_counts(rows: Sequence[Row]) -> np.ndarray:
    """`effective_count` of the first row, the first two, and so on."""
    sizes, growth = Counter[str](), []
    for row in rows:
        growth.append(2 * sizes[row["group"]] + 1)
        sizes[row["group"]] += 1
    return np.arange(1, len(rows) + 1) ** 2 / np.cumsum(growth)
