"""The confidence from which answers can be accepted unseen, so that their errors stay under a target.

This is fixed-sequence testing with exact binomial bounds, from "Learn then Test" (Angelopoulos et al., 2021).
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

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
    rows: Sequence[Row], max_error: float, novelty_limit: float | None, group_size: float = 1.0
) -> ErrorTarget:
    """Thresholds are tested from a strict one downwards, and the last to pass before any fails is taken.

    `group_size` is as for `effective_count`.
    """
    ranked = sorted(compress(rows, ~marks_of(rows, novelty_limit)["unknown"]), key=lambda row: -row["probability"])
    if not ranked:
        return ErrorTarget(max_error, None)
    confidence = np.array([row["probability"] for row in ranked])
    spaced = np.linspace(0, len(ranked) - 1, _STEPS + 1)[1:].round().astype(int)
    taken = np.unique(np.searchsorted(-confidence, -confidence[spaced], "right"))  # how many each threshold accepts
    counts = np.minimum(_effective_counts(ranked)[taken - 1], taken / group_size)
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
    accepted = list(compress(rows, ~marks_of(rows, novelty_limit, limit)["needs_review"]))
    return {
        "max_error": max_error,
        "threshold": limit if limit <= 1 else None,
        "coverage": len(accepted) / len(rows),
        "accepted": len(accepted),
        "error": sum(row["label"] != row["predicted"] for row in accepted) / len(accepted) if accepted else None,
    }


def unknown_share(rows: Sequence[Row], novelty_limit: float | None) -> float | None:
    return None if novelty_limit is None else float(marks_of(rows, novelty_limit)["unknown"].mean())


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


def promise(review: Mapping[str, Any]) -> str:
    """`review` is that key of metrics.json."""
    target = f"{100 * review['max_error']:g}%"
    if review["threshold"] is not None:
        return (
            f"For at most {target} errors, with 95% confidence: answers at least {review['threshold']:.1%} sure are "
            f"accepted, unless the picture is unknown. That automates {review['coverage']:.1%} of the pictures."
        )
    more = review.get("more_pictures")
    way = f"label about {more:,} more independent pictures" if more else "the model must improve first"
    return f"At most {target} errors cannot be promised, so every answer needs review; {way}, or raise --max-error."


def outcome(review: Mapping[str, Any]) -> str:
    """For pictures that were scored under the target."""
    errors = "" if review["error"] is None else f", and {review['error']:.1%} of those are wrong"
    return (
        f"Under the target of {100 * review['max_error']:g}% errors, {review['coverage']:.1%} of these pictures are "
        f"accepted{errors}; the rest need review."
    )
