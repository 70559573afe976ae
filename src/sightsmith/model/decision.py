"""The rule that marks an answer as `unknown` or as `needs_review` and gives the `reason`, whatever the task.

It runs in NumPy, and is also written into an exported file; see `tasks/operators.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sightsmith.model.calibration import Calibration
from sightsmith.support.errors import short_list
from sightsmith.tasks.operators import Operate
from sightsmith.tasks.parts.deciding import Decision
from sightsmith.tasks.parts.pools import Pool

# A decision's `reason` is a position in the list of `reason_texts`. Each watch has one of its own, from the last on.
_NO_REASON = 0
_UNKNOWN = 1
_UNSURE = 2
_FIRST_WATCH = 3

_TARGET_RANK = 2.0  # This is added to a probability, so that a class of `--catch` is named before any other.


@dataclass(frozen=True)
class Watch:
    """A limit on the probability of a class or a pool, from which any other answer needs review."""

    pool: Pool
    limit: float
    is_target: bool  # It is False for a class that only the error target protects.


def list_watches(calibration: Calibration, classes: Sequence[str], targets: Sequence[Pool]) -> list[Watch]:
    """Return a model's watches, with those on single classes first. `targets` are the pools of its `--catch`."""
    named = {pool.numbers for pool in targets}
    watches = [
        Watch(Pool(classes[number], (number,)), limit, is_target=(number,) in named)
        for number, limit in enumerate(calibration.watch)
        if limit <= 1
    ]
    # While a model is being calibrated, its pools have no limits yet.
    pools = [pool for pool in targets if not pool.is_single]
    watches += [Watch(pool, limit, is_target=True) for pool, limit in zip(pools, calibration.pool_limits, strict=False)]
    return watches


def reason_texts(calibration: Calibration, classes: Sequence[str], watches: Sequence[Watch]) -> list[str | None]:
    """Return the words for each number that a decision can have as its `reason`."""
    if not calibration.max_error:
        unsure = "the model is too unsure to rule out a class that must not be missed"
    elif calibration.review_threshold is None:
        unsure = "the error target cannot be promised for any answer"
    else:
        unsure = "the model is too unsure for the error target"
    unknown = "it is an unknown picture, unlike the training ones"
    return [None, unknown, unsure, *(_watch_reason(watch, classes) for watch in watches)]


def _watch_reason(watch: Watch, classes: Sequence[str]) -> str:
    """Return the words for an answer that a watch has sent to review."""
    pool = watch.pool
    if not watch.is_target:
        return f"it may be {pool.name}, which the error target protects"
    members = pool.members(classes)
    name = f"{pool.name} ({short_list(members)})" if pool.is_open else " or ".join(members)
    return f"it may be {name}, which must not be missed"


def mark_answers(
    operate: Operate, confidence: Any, novelty: Any, novelty_limit: float | None, review_limit: float | None
) -> Decision:
    """Return the two marks for each picture, and the reason for review. A mark whose limit is None is left out.

    A picture is `unknown` if its novelty is above the limit. It `needs_review` if it is unknown, or if the model's
    confidence is below the review limit.
    """
    marks = {}
    if novelty is not None and novelty_limit is not None:
        marks["unknown"] = operate("Greater", novelty, novelty_limit)
    if review_limit is not None:
        # Whatever is not "at least" the limit needs review, and so does a confidence of NaN.
        reason = operate("Where", operate("GreaterOrEqual", confidence, review_limit), _NO_REASON, _UNSURE)
        marks |= _review_marks(operate, reason, marks)
    return marks


def mark_watched(
    operate: Operate, marks: Decision, probabilities: Any, present: Any, watches: Sequence[Watch]
) -> Decision:
    """Return the marks with review also for each picture that may be of a watched class, but was not given it.

    `present` marks the classes that each picture was given. If it is None, a picture was given its likeliest class.
    """
    if present is None:
        greatest = operate("ReduceMax", probabilities, [1], keepdims=1)
        present = operate("GreaterOrEqual", probabilities, greatest)
    labels_given = _sums_by_watch(operate, operate("Where", present, 1.0, 0.0), watches)
    likelihoods = _sums_by_watch(operate, probabilities, watches)
    limits = np.array([watch.limit for watch in watches], np.float32)

    # A watch that does not send the picture to review gets the rank -1.
    ranks = operate("Add", likelihoods, np.array([_TARGET_RANK * watch.is_target for watch in watches], np.float32))
    ranks = operate("Where", operate("GreaterOrEqual", likelihoods, limits), ranks, -1.0)
    ranks = operate("Where", operate("Greater", labels_given, 0.5), -1.0, ranks)

    is_watched = operate("GreaterOrEqual", operate("ReduceMax", ranks, [1], keepdims=0), 0.0)
    watch_reason = operate("Add", operate("ArgMax", ranks, axis=1, keepdims=0), _FIRST_WATCH)
    reason = operate("Where", is_watched, watch_reason, marks["reason"])
    return marks | _review_marks(operate, reason, marks)


def _sums_by_watch(operate: Operate, values: Any, watches: Sequence[Watch]) -> Any:
    """Return a column for each watch, with the sum of its classes' columns."""
    single_classes = [watch.pool.numbers[0] for watch in watches if watch.pool.is_single]
    columns = [operate("Gather", values, single_classes, axis=1)] if single_classes else []
    for watch in watches[len(single_classes) :]:
        members = operate("Gather", values, list(watch.pool.numbers), axis=1)
        columns.append(operate("ReduceSum", members, [1], keepdims=1))
    return operate("Concat", *columns, axis=1)


def _review_marks(operate: Operate, reason: Any, marks: Decision) -> Decision:
    """Return `needs_review` and the `reason`. That a picture is unknown comes before the given reason."""
    if "unknown" in marks:
        reason = operate("Where", marks["unknown"], _UNKNOWN, reason)
    return {"needs_review": operate("Greater", reason, _NO_REASON), "reason": reason}
