"""What the seeds can and cannot say of a claim."""

import math
from collections.abc import Sequence
from statistics import mean, variance
from typing import Any

import numpy as np

from sightsmith.studies.definition import MOST_SEEDS, Claim

AGREES, DISAGREES, UNRESOLVED, UNDER_TRAINED = "agrees", "disagrees", "not resolved at this scale", "under-trained"
FAST_FALL = 0.1  # of the whole fall in training loss, where it comes in the last third of the run
BY_HEART = 0.995  # the accuracy on the training pictures from which a network has room to spare for them
_DISAGREEMENT = 0.2  # the usual share of pictures that only one of two small networks gets right


def reach(values: Sequence[float], grain: float = 0.0) -> float | None:
    """Half the width of the mean's 95% interval, by Student's t. Seeds that tie are still unsure by `grain`."""
    if len(values) < 2:
        return None
    return _t(len(values) - 1) * math.sqrt(max(variance(values), grain**2) / len(values))


def least_effect(validated: int, seeds: int) -> float | None:
    """About the smallest difference in accuracy that a study can resolve, before anything is measured."""
    return min(1.0, _t(seeds - 1) * math.sqrt(_DISAGREEMENT / validated / seeds)) if seeds > 1 else None


def still_falling(curve: Sequence[Sequence[float]], classes: int) -> bool:
    """Whether the training loss falls fast at the end. A curve of under three epochs cannot show that it does not."""
    if len(curve) < 3:
        return True
    steps, _, losses = np.array(curve, float).T
    late = np.interp(steps[-1] * 2 / 3, steps, losses) - losses[-1]
    start = max(math.log(classes), losses[0])  # auxiliary heads add to the loss of a guess
    return bool(late > FAST_FALL * (start - losses[-1]))


def judge(
    claim: Claim,
    ours: Sequence[float],
    theirs: Sequence[float],
    grain: float,
    falling: bool = False,
    by_heart: bool = False,
) -> dict[str, Any]:
    """Rows are compared seed by seed, since one seed gives both the same pictures in the same order.

    `falling` says that either row's loss is still falling fast, and `by_heart` that both know their training pictures.
    """
    differences = [our - their for our, their in zip(ours, theirs, strict=False)]
    difference, half = mean(differences), reach(differences, grain)
    early = falling and claim.measure in ("train_loss", "gap")
    too_few = by_heart and claim.measure == "train_loss" and not early  # what is left of the loss is no capacity
    verdict = UNDER_TRAINED if early else UNRESOLVED if too_few else _verdict(claim, difference, half)
    needed = seeds_needed(claim, difference, half, len(differences)) if verdict == UNRESOLVED and not too_few else None
    found = {"difference": difference, "reach": half, "verdict": verdict}
    return vars(claim) | found | {"seeds_needed": needed, "needs_pictures": too_few}


def seeds_needed(claim: Claim, difference: float, half: float | None, seeds: int) -> int | None:
    """To resolve the claim, if the difference and its spread stay as they are. None if `MOST_SEEDS` would not."""
    if half is None:
        return None
    deviation = half * math.sqrt(seeds) / _t(seeds - 1)
    more = range(seeds + 1, MOST_SEEDS + 1)
    return next((n for n in more if _verdict(claim, difference, _t(n - 1) * deviation / n**0.5) != UNRESOLVED), None)


def _verdict(claim: Claim, difference: float, half: float | None) -> str:
    if half is None:
        return UNRESOLVED
    least, most = {
        "above": (0, math.inf),
        "below": (-math.inf, 0),
        "level": (-claim.margin, claim.margin),
        "not-below": (-claim.margin, math.inf),
    }[claim.relation]
    low, high = difference - half, difference + half
    return AGREES if least < low and high < most else DISAGREES if high < least or most < low else UNRESOLVED


def _t(degrees: float) -> float:
    from scipy.stats import t

    return float(t.ppf(0.975, degrees))
