"""What the seeds can and cannot say of a claim."""

import math
from collections.abc import Sequence
from statistics import mean, variance
from typing import Any

from sightsmith.studies.definition import Claim

AGREES, DISAGREES, UNRESOLVED = "agrees", "disagrees", "not resolved at this scale"


def reach(values: Sequence[float]) -> float | None:
    """Half the width of the mean's 95% interval, by Student's t. One value has none."""
    return _t(len(values) - 1) * math.sqrt(variance(values) / len(values)) if len(values) > 1 else None


def judge(claim: Claim, ours: Sequence[float], theirs: Sequence[float], grain: float) -> dict[str, Any]:
    """By Welch's interval for the difference. Seeds that happen to tie are still unsure by `grain`."""
    difference, half = mean(ours) - mean(theirs), None
    if min(len(ours), len(theirs)) > 1:
        parts = [(max(variance(values), grain**2) / len(values), len(values) - 1) for values in (ours, theirs)]
        total = sum(part for part, _ in parts)
        half = _t(total**2 / sum(part**2 / degrees for part, degrees in parts)) * math.sqrt(total)
    return {**vars(claim), "difference": difference, "reach": half, "verdict": _verdict(claim, difference, half)}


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
